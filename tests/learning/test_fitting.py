import math
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroParam

import pptpp
from pptpp.learning import fit, processes
from pptpp.learning.pieces import Pieces, hold_out
from tests.learning.samples import Rates, plain, tickets, window

LOG = pptpp.read_log(tickets())
SMALL = {"options": {"width": 8, "hidden": 8, "components": 2}}


def weights(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def test_every_event_weighs_the_same():
    log = window([0.5], np.linspace(0.1, 0.9, 9).tolist(), until=1)
    assert fit(log, "poisson").rate.item() == pytest.approx(5, rel=2e-3)
    assert fit(log, Rates()).log_rates.exp().item() == pytest.approx(5, rel=2e-3)
    apart = fit(log, Rates(), batch_events=5)
    assert apart.log_rates.exp().item() == pytest.approx(5, rel=0.02)


def test_two_models_in_one_process_both_learn_and_the_first_is_unchanged():
    class Constrained(Rates):
        def __init__(self):
            super().__init__()
            self.rate = PyroParam(torch.tensor(1.0), constraint=dist.constraints.positive)

        def gaps(self):
            return dist.Exponential(self.rate)

    stored = set(pyro.get_param_store().keys())
    first, second = (fit(window([1, 2], until=until), Constrained()) for until in (4, 100))
    assert [first.rate.item(), second.rate.item()] == pytest.approx([0.5, 0.02], rel=5e-3)
    assert set(pyro.get_param_store().keys()) == stored


def test_the_seed_settles_the_model_and_the_callers_random_state_is_left_alone():
    state = torch.get_rng_state()
    first, again, other = (weights(fit(LOG, seed=seed, epochs=2, **SMALL)) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_fit_takes_the_seeds_that_every_verb_takes():
    assert pptpp.fit(window([1], until=2), Rates(), seed=-1, epochs=1).prepared
    with pytest.raises(pptpp.Error, match="seed is a whole number, not 'one'"):
        pptpp.fit(LOG, seed="one")


def test_ties_keep_the_likelihood_bounded():
    log = pptpp.read_log([[(1, "a"), (1, "a"), (1, "a"), (1.001, "a")]])
    model = fit(log, "condlognormmix", epochs=300, **SMALL)
    assert model.conventions.resolution == pytest.approx(0.001)
    # The one positive gap can get at most the density of the narrowest log-normal.
    assert -pptpp.evaluate(model, log).nll < -math.log(0.001 * 0.01 * math.sqrt(2 * math.pi))


def test_a_users_model_takes_the_logs_conventions_and_is_told_of_ignored_endings():
    log = pptpp.read_log([[(3, "a"), (3, "a"), (5, "a"), (6, "a")]], unit="min")
    with pytest.warns(UserWarning, match='no "end" site'):
        model = fit(log, Rates(unit="s"))
    assert (model.conventions.opens_with_event, model.conventions.resolution) == (True, 60)
    with pytest.raises(pptpp.Error, match="without start="):
        pptpp.evaluate(model, window([1], until=2))


def test_windows_score_each_event_once():
    lengths, random = np.array([1000, 0, 70]), np.random.default_rng(0)
    seen = np.zeros((3, 1000), int)
    for part in hold_out(lengths, 0 * lengths, 0.2, random):
        for batch in part.cut(32).batches(100, random):
            for case, first, stop in zip(batch.case, batch.first, batch.stop, strict=True):
                seen[case, first:stop] += 1
    assert (seen == (np.arange(1000) < lengths[:, None])).all()
    assert Pieces.whole(lengths).cut(32).read.max() <= 64


def test_a_long_stream_gives_the_same_fit_in_windows():
    times = np.random.default_rng(0).exponential(size=300).cumsum().tolist()
    model = fit(window(times, until=600), "poisson", window=16)
    assert model.rate.item() == pytest.approx(0.5, rel=2e-3)


class Brittle(Rates):
    """Gives NaN once its rate passes 3."""

    def gaps(self):
        rate = self.log_rates.exp().sum()
        return dist.Exponential(rate + 0 * (3 - rate).log())


def test_a_diverging_fit_says_so_and_keeps_its_best_weights():
    log = window(np.linspace(0.1, 0.9, 9).tolist(), until=1)
    with pytest.warns(UserWarning, match="diverged.*keeps its best weights"):
        model = fit(log, Brittle([1.0]), learning_rate=0.02)
    assert 1.2 < model.log_rates.exp().item() < 3
    model = Brittle([1.0])
    with pytest.raises(pptpp.Error, match=r"diverged.*starting weights"):
        fit(log, model, learning_rate=5.0)
    assert model.log_rates.item() == 0


def test_a_scale_is_fitted_up_to_the_edge_of_its_support():
    class Waits(Rates):
        def gaps(self):
            return dist.Pareto(self.log_rates.exp().sum(), 2.0)

    gaps = 1 + np.random.default_rng(0).pareto(2, 200)
    log = pptpp.read_log([[(time, "a") for time in gaps.cumsum()]], start=0, until="last")
    scale = fit(log, Waits([0.3]), validation=0.0).log_rates.exp().item()
    assert 0.98 * gaps.min() < scale <= gaps.min()


class Penalised(Rates):
    """A penalty of 10 times the rate, for the whole log."""

    def forward(self, *args, **kwargs):
        pyro.factor("penalty", -10 * self.log_rates.exp().sum())
        super().forward(*args, **kwargs)


@pytest.mark.parametrize("options", [{}, {"batch_events": 10}])
def test_a_penalty_counts_once_and_moves_a_model_from_its_likeliest_weights(options):
    log = window(*[[0.2, 0.7]] * 10, until=1)
    model = fit(log, Penalised([2.0]), **options)
    assert model.log_rates.exp().item() == pytest.approx(20 / (10 + 10), rel=5e-3)


def test_a_penalty_in_start_counts_once_for_a_case_that_is_cut_into_windows():
    class Wary(Rates):
        def start(self, cases):
            pyro.factor("penalty", -self.log_rates.exp().sum())
            return super().start(cases)

    model = fit(window(np.linspace(0.01, 0.99, 64).tolist(), until=1), Wary([64.0]), window=8)
    assert model.log_rates.exp().item() == pytest.approx(64 / (1 + 1), rel=5e-3)


class Slowing(Rates):
    """The rate is a weight divided by one more than the number of all events so far."""

    def emit(self, state):
        pyro.sample("gap", dist.Exponential(self.log_rates.exp() / (1 + state)))
        pyro.sample("mark", dist.Categorical(torch.ones(1)))

    def update(self, state, event):
        return state + 1

    def unroll(self, histories, case, position):
        return position.float()


@pytest.mark.parametrize("rate", [1.0, 3.0])
def test_windows_grow_until_they_cut_no_memory(rate):
    counts = np.arange(1, 601)
    gaps = np.random.default_rng(0).exponential(counts)
    log = window(gaps.cumsum().tolist(), until="last")
    fitted = fit(log, Slowing([rate]), window=8).log_rates.exp().item()
    assert fitted == pytest.approx(1 / (gaps / counts).mean(), rel=5e-3)
    assert fit(log, Slowing([rate]), widest_window=8).log_rates.exp().item() < fitted / 10


def test_a_fit_says_why_it_stopped():
    log = window([1, 2], until=4)
    model = fit(log, Rates())
    assert model.stopped == "converged" and "it converged" in repr(model)
    assert fit(log, Rates(), epochs=2).stopped == "epochs"
    with pytest.warns(UserWarning, match="ran out of time"):
        assert fit(log, Rates(), time_limit=1e-9).stopped == "time_limit"


def test_parameters_may_be_local_to_their_module():
    usual = weights(fit(LOG, epochs=2, **SMALL))
    with pyro.settings.context(module_local_params=True):
        assert torch.equal(weights(fit(LOG, epochs=2, **SMALL)), usual)
        with pytest.raises(pptpp.Error, match=r'pyro.param\("rate"\)'):
            fit(window([1], until=2), Global())


def test_a_torch_without_distributed_fits_and_saves(monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "distributed", SimpleNamespace(is_available=lambda: False))
    pptpp.save(fit(window([1, 2], until=4), "poisson"), tmp_path / "model")
    assert pptpp.load(tmp_path / "model").rate.item() == pytest.approx(0.5, rel=2e-3)


def test_two_processes_reach_the_weights_of_one(tmp_path):
    tickets().to_csv(tmp_path / "log.csv", index=False)
    launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
    launch += " --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    command = "-m pptpp fit log.csv -o two.pptpp --model condlognormmix-paper --epochs 10"
    done = subprocess.run(
        [sys.executable, *launch.split(), *command.split()],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
        check=True,
        timeout=300,
        stdout=subprocess.PIPE,
    )
    # Two processes that had each trained alone would both report.
    assert done.stdout.count(b"Fitted") == 1
    one = fit(tmp_path / "log.csv", "condlognormmix-paper", epochs=10)
    two = pptpp.load(tmp_path / "two.pptpp")
    torch.testing.assert_close(weights(two), weights(one), atol=1e-3, rtol=0)


class Global(Rates):
    def gaps(self):
        return dist.Exponential(pyro.param("rate", torch.tensor(1.0)))


@pytest.mark.parametrize(
    ("log", "model", "options", "message"),
    [
        (LOG, None, {"epoch": 3}, 'no option epoch. Did you mean "epochs"'),
        (LOG, None, {"epochs": -1}, "epochs must be a positive number"),
        (LOG, None, {"validation": 1.5}, "validation must be a share"),
        (LOG, None, {"options": {"wdth": 3}}, "wdth"),
        (LOG, None, {"device": "abacus"}, 'device "abacus" cannot be used'),
        (LOG, 3, {}, "3 is not a model"),
        (LOG, Rates(end=0.1), {}, 'Case "0": The model has no mark "open"'),
        ([list("abab")], "poisson", {}, "this log has none"),
        (window([1], until=2), Global(), {}, r'pyro.param\("rate"\)'),
        ([[(0, "a"), (1, "a")]], Rates(end=1.0), {}, r'probability 0 to event 2 \("a"\)'),
    ],
)
def test_what_cannot_be_fitted_is_explained(log, model, options, message):
    with pytest.raises(pptpp.Error, match=message):
        fit(log, model, **options)


@pytest.mark.parametrize(
    "cases",
    [[[(0, "a")]], [[(0, "a")], [(0, "b")]], [[(1, "a"), (1, "b")]], [[(0, "a"), (1, "a")]]],
)
def test_the_least_of_logs_can_be_fitted(cases):
    model = fit(cases, epochs=5, **SMALL)
    assert model.learning_curve[-1][1] <= model.learning_curve[0][1]


def test_progress_is_shown_only_on_request_or_to_a_person(capsys, monkeypatch):
    monkeypatch.setattr("pptpp.display.progress._QUIET", 0)
    fit(plain(tickets(5)), "poisson", epochs=1)
    assert capsys.readouterr() == ("", "")
    fit(plain(tickets(5)), "poisson", epochs=1, progress=True)
    assert "Fitting" in capsys.readouterr().err
