from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import pytest
import torch

import pptpp
from pptpp.learning import fit
from pptpp.learning.checkpoints import Checkpoint, Progress
from pptpp.learning.optimiser import AveragedAdam
from pptpp.learning.settings import Settings
from tests.learning.samples import Rates, tickets, window

FRAME = tickets(30)
SMALL = {"options": {"width": 8, "hidden": 8, "components": 2}}


def read(frame):
    return pptpp.read_log(frame, attributes=["priority", "age"], closing="close")


def test_an_interrupted_fit_resumes_to_the_same_weights(tmp_path, monkeypatch):
    settings = {"epochs": 50, "patience": 99, "checkpoint": tmp_path / "state", **SMALL}
    whole = fit(read(FRAME), **settings | {"checkpoint": None})
    step, calls = AveragedAdam.step, []

    def interrupted(self):
        calls.append(None)
        if len(calls) == 30:
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(AveragedAdam, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(read(FRAME), **settings)
    resumed = fit(read(FRAME), **settings)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert resumed.learning_curve == whole.learning_curve
    assert len(calls) == 30 + 30


def swapped(column, one, other):
    """Two cases trade a value, which leaves every summary of the log as it was."""
    values = FRAME.groupby("case")[column].first()
    assert values[one] != values[other]
    values[one], values[other] = values[other], values[one]
    return FRAME.assign(**{column: FRAME["case"].map(values)})


@pytest.mark.parametrize(
    ("frame", "changes", "what"),
    [
        (swapped("age", 0, 1), {}, "log"),
        (FRAME.replace({"priority": {"high": "low", "low": "high"}}), {}, "log"),
        (
            FRAME.assign(
                time=FRAME["time"] + (FRAME["case"] == 3).astype(int) * np.timedelta64(1, "D")
            ),
            {},
            "log",
        ),
        (FRAME.replace({"mark": {"reply": "respond"}}), {}, "log"),
        (FRAME, {"validation": read(tickets(5, seed=1))}, "log"),
        (FRAME, {"seed": 1}, "seed"),
        (FRAME, {"learning_rate": 0.1}, "learning_rate"),
        (FRAME, {"options": {"width": 4}}, "model"),
    ],
)
def test_the_checkpoint_of_another_fit_is_refused_and_kept(frame, changes, what, tmp_path):
    settings = {"epochs": 1, "checkpoint": tmp_path / "state", **SMALL}
    fit(read(FRAME), **settings)
    before = (tmp_path / "state").read_bytes()
    with pytest.raises(pptpp.Error, match=f"checkpoint of a fit with another {what}"):
        fit(read(frame), **settings | changes)
    assert (tmp_path / "state").read_bytes() == before


def test_a_model_whose_code_has_changed_is_trained_again(tmp_path):
    log, model = window([1, 2], until=4), Rates()
    fit(log, Rates(), checkpoint=tmp_path / "state")
    model.gaps = lambda: dist.Exponential(2 * model.log_rates.exp().sum())
    with pytest.warns(UserWarning, match="counts epochs from 0"):
        fit(log, model, checkpoint=tmp_path / "state")
    assert model.log_rates.exp().item() == pytest.approx(0.25, rel=5e-3)


def test_progress_is_not_trusted_once_the_data_have_gained_a_field(tmp_path):
    @dataclass
    class Before:
        gap: torch.Tensor

    @dataclass
    class After(Before):
        amount: torch.Tensor

    def file(data):
        return Checkpoint(tmp_path / "state", Rates(), Settings(0.1, 8, 0.0), 0, {"events": data})

    file(Before(torch.ones(2))).write(Progress(8, steps=3), {}, {}, {})
    assert file(Before(torch.ones(2))).read({})[0] == Progress(8, steps=3)
    assert file(After(torch.ones(2), torch.ones(2))).read({})[0] is None
