"""Simulate a help desk, fit a model to its log, and compare answers with the truth."""

import argparse

from pptpp.cli.model_options import add_device_option

QUESTIONS = {
    "Is a new ticket escalated before it is closed?": "τ(escalate) < τ(close)",
    "Does it get a second reply?": "τ(reply, 2) < never",
    "How many replies does it take?": "E[N(reply)]",
    "Is it closed within 8 hours?": "T(close) <= 8h",
    "And if it is escalated?": "P(T(close) <= 8h | τ(escalate) < never)",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    add_device_option(parser)


def run(args: argparse.Namespace) -> None:
    import pptpp
    from pptpp.display.tables import text_table
    from pptpp.estimates import plus_minus
    from pptpp.models.helpdesk import Helpdesk

    desk = Helpdesk()
    log = pptpp.simulate(desk, 4000, seed=args.seed)
    print(f"Simulated {len(log):,} tickets with {len(log.mark):,} events. Fitting…", flush=True)
    model = pptpp.fit(log, seed=args.seed, epochs=30, device=args.device)
    rows = []
    for words, query in QUESTIONS.items():
        answer = pptpp.ask(model, query, seed=args.seed)
        truth = pptpp.ask(desk, query, seed=args.seed, atol=0.0005, budget=2_000_000)
        rows.append(
            (f"{words}\n  {query}", plus_minus(answer.value, answer.stderr), f"{truth.value:.3f}")
        )
    print("", text_table(rows, ("question", "fitted model", "truth")), sep="\n")
    print(
        "\nThe truth is the simulated desk's own answer, to within 0.0005. The ± is the error of "
        "sampling\nthe fitted model; the rest of any difference comes from learning it from a log."
    )
