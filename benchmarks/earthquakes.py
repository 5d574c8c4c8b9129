"""The San Jacinto catalogue of the EarthquakeNPP benchmark: log-likelihood per event.

    PPTPP_DATA=... python benchmarks/earthquakes.py [--model NAME] [--split test]

2008 is history only, 2009-13 trains, 2014-15 validates and 2016-17 tests. Each event is scored
given all before it, with time in days. Scores are on validation unless `--split test` is given.
"""

import argparse
import os
import time
from pathlib import Path

import pptpp

PUBLISHED = 1.1325  # ETAS with places, for the time of each test event


def splits():
    """The training, validation and test logs."""
    path = Path(os.environ["PPTPP_DATA"]) / "logs" / "san_jacinto.csv.gz"
    reading = {"case": False, "time": "time", "fields": ["magnitude"], "unit": "d"}
    log = pptpp.read_log(path, **reading, since="2009-01-01", until="2018-01-01")
    train, rest = log.split_at("2014-01-01")
    return train, *rest.split_at("2016-01-01")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="etas", help="a built-in model (default: etas)")
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    train, validation, test = splits()
    began = time.process_time()
    # ETAS has too few weights to need early stopping.
    held_out = None if args.model == "etas" else validation
    model = pptpp.fit(train, args.model, validation=held_out, seed=args.seed)
    fitted = time.process_time()
    scores = pptpp.evaluate(model, test if args.split == "test" else validation)
    print(f"{args.model} on {scores.events:,} events of {args.split}, log-likelihood per event")
    print(f"  time       {-scores.nll_time / scores.events:.4f}", end="")
    print(f"  (published ETAS: {PUBLISHED})" * (args.split == "test"))
    for name, nll in scores.nll_fields.items():
        print(f"  {name:<11}{-nll / scores.events:.4f}")
    if args.model == "etas":
        names = ("background", "productivity", "alpha", "c", "p", "beta")
        print("  " + ", ".join(f"{name} {getattr(model, name).item():.4g}" for name in names))
    print(f"CPU seconds: fit {fitted - began:.0f}, evaluate {time.process_time() - fitted:.1f}")


if __name__ == "__main__":
    main()
