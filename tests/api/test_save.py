import os

import numpy as np
import pytest
import safetensors.torch
import torch

import pptpp
from pptpp import learning
from pptpp.models import MODELS
from tests.learning.samples import Rates, suited, tickets, window

LOG = pptpp.read_log(tickets(12), attributes=["priority", "age"], closing="close")


@pytest.fixture
def path(tmp_path):
    pptpp.save(learning.fit(window([1], until=4), Rates()), tmp_path / "own.pptpp")
    return tmp_path / "own.pptpp"


@pytest.mark.parametrize("kind", MODELS)
def test_a_built_in_model_comes_back_whole(kind, tmp_path):
    log = suited(LOG, kind)
    model = learning.fit(log, kind, epochs=1)
    model.prepared = {"table": torch.arange(6).view(2, 3).T, "none": torch.zeros(0)}
    pptpp.save(model, tmp_path / "model")
    state = torch.get_rng_state()
    loaded = pptpp.load(tmp_path / "model")
    assert torch.equal(torch.get_rng_state(), state)
    assert (loaded.conventions, loaded.unit) == (model.conventions, model.unit)
    assert loaded.stopped == "epochs"
    torch.testing.assert_close(loaded.prepared, model.prepared)
    assert pptpp.evaluate(loaded, log).nll == pptpp.evaluate(model, log).nll


@pytest.mark.parametrize("kind", MODELS)
def test_a_float64_model_comes_back_as_one(kind, tmp_path):
    log = suited(LOG, kind)
    model = learning.fit(log, kind, epochs=1).double()
    next(model.parameters()).data += 1e-12
    pptpp.save(model, tmp_path / "model")
    loaded = pptpp.load(tmp_path / "model")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert pptpp.evaluate(loaded, log).nll == pptpp.evaluate(model, log).nll


def test_options_may_be_numpy_numbers_and_other_things_are_refused(tmp_path):
    model = learning.fit(LOG, "lstm", options={"width": np.int64(4)}, epochs=1)
    model.options["layers"] = np.int32(2)
    pptpp.save(model, tmp_path / "model")
    assert pptpp.load(tmp_path / "model").options == model.options
    model.options["activation"] = torch.tanh
    with pytest.raises(pptpp.Error, match="options must be numbers"):
        pptpp.save(model, tmp_path / "model")


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "shaped",
    [
        lambda x: x[::2, 1],
        lambda x: x[:1, 1],
        lambda x: x[0].expand(3, 4),
        lambda x: x.to_sparse(),
        lambda x: x.to_sparse(1),
        lambda x: x.to_sparse_csr(),
        lambda x: x.to_sparse_bsc((2, 2)),
        lambda x: (x.double() * (1 + 2j)).conj(),
        lambda x: (x * 1j).to_sparse(),
    ],
)
def test_any_kind_of_buffer_is_fitted_with_and_comes_back(shaped, tmp_path):
    def holding(values):
        model = Rates()
        model.register_buffer("table", shaped(values))
        return model

    values = torch.arange(16.0).view(4, 4).triu()
    model = learning.fit(window([1], until=4), holding(values), epochs=2, checkpoint=tmp_path / "c")
    pptpp.save(model, tmp_path / "model")
    loaded = pptpp.load(tmp_path / "model", holding(torch.eye(4)))
    torch.testing.assert_close(loaded.table, shaped(values), rtol=0, atol=0)


def test_a_model_without_tensors_comes_back(tmp_path):
    pptpp.save(pptpp.Model(["a"], unit="d"), tmp_path / "model")
    assert pptpp.load(tmp_path / "model", pptpp.Model(["a"])).unit == "d"


def test_a_users_model_loads_into_its_class_or_an_instance(path):
    for into in (Rates, Rates()):
        assert pptpp.load(path, into).log_rates.exp().item() == pytest.approx(0.25, rel=2e-3)
    with pytest.raises(pptpp.Error, match="into=Rates"):
        pptpp.load(path)
    with pytest.raises(pptpp.Error, match="saved with the marks"):
        pptpp.load(path, Rates([1.0, 1.0]))
    with pytest.raises(pptpp.Error, match=r"do not fit this Poisson.*log_rate"):
        pptpp.load(path, pptpp.models.Poisson)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[:-2], "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b"4.0", b"5.0"), "checksum"),
        (lambda data: data.replace(b'"format":"2"', b'"format":"9"'), "format 9"),
        (lambda data: b"case,time,mark\n1,2,a\n", "not a pptpp model"),
        (lambda data: safetensors.torch.save({"x": torch.ones(1)}), "not a pptpp model"),
    ],
)
def test_a_damaged_file_is_named(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(pptpp.Error, match=f"own.pptpp.*{message}"):
        pptpp.load(path, Rates)


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(pptpp.Error, match="No space left"):
        pptpp.save(Rates([9.0]), path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
