"""Tiny random language models, against their plain forward pass."""

import itertools

import pytest
import torch

import pptpp
from pptpp import learning
from pptpp.models import LanguageModel, language, tempered
from pptpp.protocol import Event

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["<s>", "a", "b", "c", "."]
SIZES = {"vocab_size": 6, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def tiny(kind="gpt2", **options):
    core = tokenizers.Tokenizer(tokenizers.models.BPE({w: i for i, w in enumerate(WORDS)}, []))
    core.decoder = tokenizers.decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>")
    tokens = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        kind, initializer_range=0.4, max_position_embeddings=24, **SIZES, **tokens, **options
    )
    torch.manual_seed(0)
    return LanguageModel(transformers.AutoModelForCausalLM.from_config(config), tokenizer)


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def model(request):
    grouped = {"num_key_value_heads": 1, "intermediate_size": 16}
    return tiny(request.param, **(grouped if request.param == "llama" else {}))


@torch.no_grad()
def chances(model, texts):
    """The plain forward pass: the probability of each token of each text."""
    tokens = torch.tensor([[0, *text] for text in texts])
    table = model.network(tokens).logits[:, :-1].double().softmax(-1)
    return table.gather(2, tokens[:, 1:, None])[..., 0]


def test_marks_are_unique_texts(model):
    assert model.marks == (*WORDS, "<token 5>")
    assert model.split("ab.") == ["a", "b", "."]


@pytest.mark.parametrize("tokens", [2048, 3])
def test_exact_equals_enumeration(model, tokens, monkeypatch):
    monkeypatch.setattr(language, "_TOKENS", tokens)
    futures = [f for f in itertools.product(range(6), repeat=4) if f.count(4) == 1]
    truth = chances(model, [(1, 2, 3, *f) for f in futures])[:, 3:].prod(1).sum().item()
    answer = pptpp.ask(model, 'N(".", 4) = 1', "abc", engine="exact")
    assert answer.value == pytest.approx(truth, rel=1e-4)
    sampled = pptpp.ask(model, 'N(".", 4) = 1', "abc", budget=150, seed=0)
    assert abs(sampled.value - truth) < 4 * sampled.stderr + 1e-6


def test_evaluate_equals_the_forward_pass(model):
    scores = pptpp.evaluate(model, pptpp.read_log([list("abc."), list("cb")]))
    truth = [-chances(model, [text]).log().sum().item() for text in ([1, 2, 3, 4], [3, 2])]
    assert scores.per_case["nll_mark"].tolist() == pytest.approx(truth, rel=1e-4)
    assert pptpp.check(tempered(model, 2)) is None


def test_rows_share_the_history(model):
    state = model.absorb(learning.encode(model, pptpp.read_log([list("abcabcabc")])))
    rows = torch.zeros(100, dtype=torch.long)
    state = model.update(model.select(state, rows), Event(rows + 1.0, rows, rows + 1.0))
    stored = {run.untyped_storage().data_ptr(): run for row in state.runs for run in row}
    token = state.runs[0][1].numel() * 4
    assert sum(run.untyped_storage().nbytes() for run in stored.values()) == (10 + 100) * token


def test_refusals(model):
    with pytest.raises(pptpp.Error, match="at most 23 tokens"):
        pptpp.ask(model, "X[9] = a", "a" * 20, engine="naive", budget=100)
    with pytest.raises(pptpp.Error, match="cannot share its cache"):
        tiny("bloom")
