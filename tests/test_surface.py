"""The public surface of docs/api.md is as surface.txt has it.

After a release, a line there may gain an optional argument or a flag, and may lose nothing.
`python -m tests.test_surface > tests/surface.txt` writes the file anew.
"""

import inspect
import pkgutil
from dataclasses import fields, is_dataclass
from pathlib import Path

import pptpp
from pptpp import cli, models, plots
from pptpp.engines.registry import ENGINES

NAMES = {
    "pptpp": pptpp.__all__,
    "pptpp.plots": plots.__all__,
    "pptpp.models": [name for name in models.__all__ if name not in ("MODELS", "TimeScale")],
    "pptpp.query": [
        *("E", "N", "P", "T", "X", "end", "every", "marks", "median", "never", "quantile", "tau"),
        *("parse", "read_queries"),
    ],
    "pptpp.engines": ["Beam"],
    "pptpp.learning": ["record"],
    "pptpp.models.helpdesk": ["Helpdesk"],
}
REPORT = "query calls engine stopped unit scope now notes undecided to_dict"
# Users receive these and do not build them, so only the members named are pinned.
RECEIVED = {
    "pptpp:Answer": f"{REPORT} value stderr interval lower upper doubt",
    "pptpp:Distribution": f"{REPORT} cdf quantile never pmf",
    "pptpp:Log": "ids marks unit lengths last finished attributes dropped "
    "to_frame take select elapsed cut split split_at windows",
    "pptpp.learning:Evaluation": "cases events nll nll_stderr nll_per_event nll_time nll_mark "
    "nll_end accuracy f1 ece ece_paper time_calibration per_case to_dict plot_reliability "
    "plot_time_rescaling",
    "pptpp.api.backtest:Backtest": "query scores cuts counts censoring unit notes to_dict plot",
    "pptpp.query.explanation:Explanation": "plot",
    "pptpp.query.syntax.building:Occurrence": "then nth after",
    "pptpp.query.syntax.building:Term": "cap given",
    "pptpp.query.syntax.building:Formula": "given",
    "pptpp.engines.children:Children": "weight draw sample",
    "pptpp.protocol:Cases": "attributes known origin device",
    "pptpp.protocol:Event": "gap mark time",
    "pptpp.protocol:Histories": "cases events length",
    "pptpp.models:TimeScale": "centre spread",
}
MEMBERS = RECEIVED | {
    "pptpp:Model": "start emit update select join absorb unroll adapt fit_options forward "
    "blank_cases device",
    "pptpp:Engine": "name select",
    "pptpp:Cluster": "ask backtest",
    "pptpp.models:Encoder": "step",
    "pptpp.models:IntensityModel": "intensity",
    "pptpp.models:LanguageModel": "split",
    "pptpp.models:CondLogNormMix": "encoder_type gap_head_type mark_head_type",
}


def arguments(thing):
    """A signature without its annotations."""
    if not (inspect.isfunction(thing) or inspect.isclass(thing)) or thing is pptpp.Error:
        return ""
    plain = [
        each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()
    ]
    return str(inspect.Signature(plain))


def surface():
    for module, names in NAMES.items():
        for name in names:
            path = f"{module}:{name}"
            yield path + ("" if path in RECEIVED else arguments(pkgutil.resolve_name(path)))
    for path, names in MEMBERS.items():
        kind = pkgutil.resolve_name(path)
        stored = [each.name for each in fields(kind)] if is_dataclass(kind) else []
        for name in names.split():
            member = None if name in stored else getattr(kind, name)
            yield f"{path}.{name}{arguments(member) if inspect.isfunction(member) else ''}"
    yield f"models: {' '.join(sorted(models.MODELS))}"
    yield f"engines: {' '.join(sorted(ENGINES))}"
    for name, command in cli.make_parser()._actions[-1].choices.items():
        for action in command._actions[1:]:
            yield f"pptpp {name} {' '.join(action.option_strings) or action.dest.upper()}"


def test_the_surface_is_the_pinned_one():
    assert list(surface()) == Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_the_manual_lists_every_public_name():
    manual = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    names = [name for names in NAMES.values() for name in names]
    assert [name for name in names if f"`{name}`" not in manual and f"`{name}(" not in manual] == []


if __name__ == "__main__":
    print(*surface(), sep="\n")
