"""Simulate a help desk, fit a model to its log, and compare answers with the truth."""

import argparse
import math

QUESTIONS = {
    "Is a new ticket escalated before it is closed?": "τ(escalate) < τ(close)",
    "Does it get a second reply?": "τ(reply, 2) < never",
    "How many replies does it take?": "E[N(reply)]",
    "Is it closed within 8 hours?": "T(close) <= 8h",
    "And if it is escalated?": "P(T(close) <= 8h | τ(escalate) < never)",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")


def run(args: argparse.Namespace) -> None:
    import pptpp
    from pptpp.models.helpdesk import Helpdesk

    desk = Helpdesk()
    log = pptpp.simulate(desk, 4000, seed=args.seed)
    print(f"Simulated {len(log):,} tickets with {len(log.mark):,} events. Fitting…", flush=True)
    model = pptpp.fit(log, seed=args.seed, epochs=30)
    print(f"\n{'':44}{'fitted model':>18}{'truth':>9}")
    for words, query in QUESTIONS.items():
        answer = pptpp.ask(model, query, seed=args.seed)
        truth = pptpp.ask(desk, query, seed=args.seed, atol=0.0005, budget=2_000_000)
        error = 10**-4 * math.ceil(answer.stderr * 10**4)
        print(f"{words}\n  {query:42}{answer.value:9.3f} ± {error:.4f}{truth.value:9.3f}")
    print(
        "\nThe truth is the simulated desk's own answer, to within 0.0005. The ± is the error of "
        "sampling\nthe fitted model; the rest of any difference comes from learning it from a log."
    )
