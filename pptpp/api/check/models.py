"""The contract that every model must keep.

A few cases are drawn from the model, each alone and by the plain loop. Batches and every faster
way to the same states must then give the same predictions.
"""

from typing import Any

import torch

from pptpp.api.check.gaps import check_gap
from pptpp.api.check.paths import draw_paths
from pptpp.api.check.shortcuts import check_batches, check_rows, check_whole_histories
from pptpp.api.check.stepping import Stepper
from pptpp.errors import Error
from pptpp.learning.attributes import cases_in
from pptpp.learning.reading import as_log
from pptpp.protocol import Cases, Model, outer_handlers, probe, running
from pptpp.protocol.draws import parameter_draws
from pptpp.protocol.priors import hold
from pptpp.protocol.states import shapes_of

_CASES = 6


def check_model(model: Model, log: Any) -> None:
    """Raise an error that explains the first way in which `model` breaks the contract."""
    if "marks" not in vars(model):
        raise Error(f"{type(model).__name__}.__init__ must call super().__init__(marks=...).")
    outer_handlers()
    with running(model, seed=0), hold(model, parameter_draws(model, {}, 0, 1)[0][0]):
        cases, stepper = _cases(model, log), Stepper(model)
        paths = draw_paths(stepper, cases)
        for path in paths:
            for state in path.states[:2]:
                check_gap(stepper, state)
        check_batches(stepper, cases, paths)
        # No verb joins the states of a model that cannot pad them to one shape.
        shapes = {tuple(shapes_of(state)) for path in paths for state in path.states}
        if len(shapes) == 1 or model.overrides("join"):
            check_rows(stepper, paths)
            if not stepper.latent:
                check_whole_histories(stepper, cases, paths)
    probe(model)


def _cases(model: Model, log: Any) -> Cases:
    if log is None:
        return model.blank_cases(_CASES)
    log = as_log(model, log)
    if not len(log):
        raise Error("The log has no cases to check the model on.")
    return cases_in(model, log).take(torch.arange(_CASES, device=model.device) % len(log))
