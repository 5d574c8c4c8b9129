"""What every built-in model must do."""

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine

import pptpp
from pptpp import learning
from pptpp.learning.conventions import conventions_of
from pptpp.learning.fields.values import kinds_to_learn
from pptpp.models import MODELS, CondLogNormMix, Encoder, MarkLSTM, TallyMix
from pptpp.models.registry import build, name_of
from pptpp.protocol import Model, emit, probe, running
from pptpp.protocol.states import map_states
from tests.learning.samples import plain, suited, tickets, with_values

FRAME = with_values(tickets(24))
READING = {"attributes": ["priority", "age"], "fields": ["cost", "team", "total"]}
LOG = pptpp.read_log(FRAME, **READING)

pytestmark = pytest.mark.filterwarnings("ignore:.* has no field")


class Leaky(Encoder):
    def __init__(self, inputs, width):
        super().__init__(inputs, width)
        self.linear = torch.nn.Linear(inputs, width)

    def step(self, memory, inputs):
        return (0.8 * memory[0] + self.linear(inputs).tanh(),)


class WeibullHead(torch.nn.Module):
    def __init__(self, width, components):
        super().__init__()
        self.linear = torch.nn.Linear(width, 2)

    def forward(self, vector, scale):
        size, shape = self.linear(vector).unbind(-1)
        return pyro.distributions.Weibull((scale.centre + size).exp(), shape.sigmoid() + 0.2)


class SwappedPaper(CondLogNormMix):
    encoder_type, gap_head_type = Leaky, WeibullHead


class SwappedDefault(TallyMix):
    encoder_type, gap_head_type = Leaky, WeibullHead


class WithFields:
    def __init__(self, marks, unit):
        super().__init__(marks, unit, fields=kinds_to_learn(LOG))

    def adapt(self, conventions):
        super().adapt(conventions)
        # The heads of fields start at zero, which would hide any fault in what they read.
        for head in self.values.heads.heads:
            torch.nn.init.normal_(head.linear.weight, std=0.1)


class DefaultWithFields(WithFields, TallyMix):
    pass


class LSTMWithFields(WithFields, MarkLSTM):
    pass


KINDS = [*MODELS, SwappedPaper, SwappedDefault, DefaultWithFields, LSTMWithFields]


def untrained(kind, log=LOG):
    torch.manual_seed(0)
    own = suited(log, kind)
    model = build(kind, log.marks, log.unit, {}, {} if own is log else own.field_kinds)
    model.adapt(conventions_of(own, 1.0, model.fields))
    return model.eval()


@pytest.fixture(params=KINDS)
def model(request):
    model = untrained(request.param)
    with running(model, seed=0):
        yield model


@pytest.fixture
def log(model):
    return suited(LOG, name_of(model))


def likelihood(model, log, **options):
    trace = poutine.trace(model).get_trace(learning.record(model, log), **options)
    return trace.log_prob_sum().item()


def test_one_likelihood_alone_in_a_batch_and_step_by_step(model, log):
    log = log.take(np.arange(5))
    together = pptpp.evaluate(model, log).per_case.sum(axis=1)
    alone = [likelihood(model, log.take([case])) for case in range(len(log))]
    assert alone == pytest.approx(-together.to_numpy(), rel=1e-4)
    assert likelihood(model, log) == pytest.approx(sum(alone), rel=1e-4)
    assert likelihood(model, log, unrolled=True) == pytest.approx(sum(alone), rel=1e-4)


@pytest.mark.parametrize("moments", [[-1, 0, 2, 1e9, 5], [-1, -1], [1e9]])
def test_absorb_equals_the_plain_loop(model, log, moments):
    histories = learning.encode(model, log.take(np.arange(len(moments))).cut(moments))

    def same(fast, slow):
        torch.testing.assert_close(fast, slow, atol=1e-5, rtol=1e-4, equal_nan=True)

    map_states(same, model.absorb(histories), Model.absorb(model, histories))


def test_features_are_a_row_of_numbers_for_each_case_whatever_its_batch(model, log):
    if probe(model).latent:
        pytest.skip("no query's value is learnt on a model with latent sites")
    together, alone = (
        model.state_features(model.absorb(learning.encode(model, log.take(cases))))
        for cases in ([0, 1, 2], [2])
    )
    assert together.dim() == 2 and len(together) == 3
    torch.testing.assert_close(together[2:], alone, atol=1e-5, rtol=1e-4, equal_nan=True)


def test_a_later_event_changes_no_earlier_prediction(model, log):
    histories = learning.encode(model, log.take([LOG.lengths.argmax()]))
    position = torch.arange(LOG.lengths.max() - 1)

    def predictions():
        emission = emit(model, model.unroll(histories, position * 0, position), len(position))
        gaps = [] if emission.gap is None else [emission.gap.log_prob(torch.ones(len(position)))]
        return [emission.end, emission.marks, *gaps]

    before = predictions()
    histories.events.gap[0, -2:] *= 7
    histories.events.time[0, -2:] += 9
    histories.events.mark[0, -2:] = 2
    for values in histories.events.fields.values():
        values[0, -2:] = 1
    torch.testing.assert_close(predictions(), before)


def test_an_empty_batch_probes_it_for_free(model):
    assert (probe(model).calls, probe(model).ends) == (0, True)


@pytest.mark.parametrize("kind", KINDS)
def test_no_end_site_for_a_log_without_endings(kind):
    assert not probe(untrained(kind, pptpp.read_log(FRAME, until="last", **READING))).ends


@pytest.mark.parametrize("kind", MODELS)
def test_the_unit_of_time_changes_nothing_but_the_density(kind):
    def nll(factor):
        log = suited(plain(FRAME, factor), kind)
        model = learning.fit(log, kind, epochs=3)
        shift = (log.gaps > 0).sum() * np.log(factor) * probe(model).timed
        return pptpp.evaluate(model, log).nll * len(log) - shift

    assert [nll(1e4), nll(1e-4)] == pytest.approx([nll(1.0)] * 2, rel=1e-3)


def test_the_default_keeps_a_small_state_for_thousands_of_marks():
    marks = np.random.default_rng(0).permutation(5000)
    log = pptpp.Log.from_arrays(
        [50] * 100, marks, list(map(str, range(5000))), np.arange(5000) % 50
    )
    model = learning.fit(log, epochs=0.2, validation=0.02)
    assert model.start(model.blank_cases(1)).counts.numel() == 5000
    assert model.learning_curve[-1][1] < model.learning_curve[0][1]


def test_the_paper_preset_has_the_papers_weights():
    model = build("condlognormmix-paper", list("abcde"), None, {})
    shapes = {name: tuple(weight.shape) for name, weight in model.named_parameters()}
    assert shapes["embedding.weight"] == (5, 4)
    assert shapes["encoder.network.weight_ih_l0"] == (3 * 16, 4 + 4)
    assert shapes["gap_head.linear.weight"] == (3 * 16, 16)
    assert shapes["mark_head.second.weight"] == (5, 16)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(pptpp.Error, match='Did you mean "poisson"'):
        learning.fit(LOG, "poison")
