"""Score how well a model predicts each next event of a log."""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING

from pptpp.atomic import replacing
from pptpp.cli.log_options import add_log_options, read_log_from
from pptpp.cli.model_options import add_model_argument, load_model, plain_warnings
from pptpp.errors import Error

if TYPE_CHECKING:
    from pptpp.learning import Evaluation

PICTURES = (".png", ".svg", ".pdf")


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("log", metavar="LOG", help="cases that the model was not fitted on")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the calibration plots here")
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    from pptpp.learning import evaluate

    if args.plot and args.plot.suffix.lower() not in PICTURES:
        raise Error(f"{args.plot}: a plot's name must end in one of {', '.join(PICTURES)}.")
    model = load_model(args)
    log = read_log_from(args.log, args, **model.conventions.reading)
    with plain_warnings():
        evaluation = evaluate(model, log)
    scores = {name: None if math.isnan(x) else x for name, x in evaluation.to_dict().items()}
    print(json.dumps(scores) if args.json else evaluation)
    if args.plot:
        _draw(evaluation, args.plot)


def _draw(evaluation: Evaluation, path: Path) -> None:
    from matplotlib.figure import Figure

    plots = [evaluation.plot_reliability]
    if not math.isnan(evaluation.time_calibration):
        plots.append(evaluation.plot_time_rescaling)
    figure = Figure(figsize=(4.2 * len(plots), 4.2), layout="constrained")
    for number, plot in enumerate(plots, 1):
        plot(figure.add_subplot(1, len(plots), number))
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
