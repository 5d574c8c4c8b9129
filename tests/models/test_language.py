"""Tiny random language models, against their plain forward pass."""

import itertools

import pytest
import torch

import pptpp
from pptpp import learning
from pptpp.models import LanguageModel, tempered
from pptpp.models.language import sharing
from pptpp.protocol import Event

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
WORDS = ["<s>", "a", "b", "c", "."]
SIZES = {"vocab_size": 6, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


GROUPED = {"num_key_value_heads": 1, "intermediate_size": 16}
GEMMA = {**GROUPED, "head_dim": 8, "sliding_window": 5}
ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
# From some size on, or at any, a shortcut is wrong on each of these.
AWKWARD = {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 8},
    "gemma3": GEMMA,
    "gemma2": {**GEMMA, "final_logit_softcapping": 2.0},
    "phi3": {**GROUPED, "original_max_position_embeddings": 6, "rope_parameters": ROPE},
    "bloom": {},
}


def tiny(kind="gpt2", tokenizer=None, **options):
    if tokenizer is None:
        tokenizer = tokenizers.Tokenizer(
            tokenizers.models.BPE({w: i for i, w in enumerate(WORDS)}, [])
        )
        tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>")
    tokens = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    options = {
        "initializer_range": 0.4,
        "max_position_embeddings": 24,
        **SIZES,
        **tokens,
        **options,
    }
    if kind == "gemma3":
        vision = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1}
        vision |= {"num_attention_heads": 1, "image_size": 4, "patch_size": 2}
        options = {"text_config": options, "vision_config": vision, "mm_tokens_per_image": 1}
        options["initializer_range"] = 0.4
    config = transformers.AutoConfig.for_model(kind, **options)
    torch.manual_seed(0)
    return LanguageModel(transformers.AutoModelForCausalLM.from_config(config), tokenizer)


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def model(request):
    return tiny(request.param, **(GROUPED if request.param == "llama" else {}))


@torch.no_grad()
def chances(model, texts):
    """The probability of each token of each text, by a plain pass over the tokens before it."""
    tokens = torch.tensor([[0, *text] for text in texts])
    logits = [model.network(tokens[:, :stop]).logits[:, -1] for stop in range(1, tokens.shape[1])]
    return torch.stack(logits, 1).double().softmax(-1).gather(2, tokens[:, 1:, None])[..., 0]


def test_marks_are_unique_texts(model):
    assert model.marks == (*WORDS, "<token 5>")
    assert model.split("ab.") == ["a", "b", "."]


@pytest.mark.filterwarnings("error:.*cannot share its work")
@pytest.mark.parametrize("tokens", [2048, 3])
def test_exact_equals_enumeration(model, tokens, monkeypatch):
    monkeypatch.setattr(sharing, "TOKENS", tokens)
    futures = [f for f in itertools.product(range(6), repeat=4) if f.count(4) == 1]
    truth = chances(model, [(1, 2, 3, *f) for f in futures])[:, 3:].prod(1).sum().item()
    answer = pptpp.ask(model, 'N(".", 4) = 1', "abc", engine="exact")
    assert answer.value == pytest.approx(truth, rel=1e-4)
    sampled = pptpp.ask(model, 'N(".", 4) = 1', "abc", budget=150, seed=0)
    assert abs(sampled.value - truth) < 4 * sampled.stderr + 1e-6


@pytest.mark.filterwarnings("error:.*cannot share its work")
def test_evaluate_equals_the_forward_pass(model):
    scores = pptpp.evaluate(model, pptpp.read_log([list("abc."), list("cb")]))
    truth = [-chances(model, [text]).log().sum().item() for text in ([1, 2, 3, 4], [3, 2])]
    assert scores.per_case["nll_mark"].tolist() == pytest.approx(truth, rel=1e-4)
    assert pptpp.check(tempered(model, 2)) is None


def test_rows_share_the_history(model):
    state = model.absorb(learning.encode(model, pptpp.read_log([list("abcabcabc")])))
    rows = torch.zeros(100, dtype=torch.long)
    state = model.update(
        model.select(state, rows), Event(gap=rows + 1.0, mark=rows, time=rows + 1.0)
    )
    stored = {run.untyped_storage().data_ptr(): run for text in state for run in text.runs}
    token = state[0].runs[1].numel() * 4
    assert sum(run.untyped_storage().nbytes() for run in stored.values()) == (10 + 100) * token


def test_refusals(model):
    with pytest.raises(pptpp.Error, match="at most 23 tokens"):
        pptpp.ask(model, "X[9] = a", "a" * 20, engine="naive", budget=100)


@pytest.mark.filterwarnings("ignore:.*cannot share its work")
@pytest.mark.parametrize("kind", AWKWARD)
def test_where_a_shortcut_is_wrong_the_plain_pass_takes_over(kind):
    model = tiny(kind, **AWKWARD[kind])
    futures = [f for f in itertools.product(range(6), repeat=3) if f.count(4) == 1]
    # The longest comes first: to be right there is not to be right on the way there.
    histories = [[1, 2, 3] * 4, [2], [3, 1, 2, 2], [1, 3] * 3]
    texts = [[WORDS[token] for token in each] for each in histories]
    truths = [
        chances(model, [(*each, *f) for f in futures])[:, -3:].prod(1).sum().item()
        for each in histories
    ]
    query, log = 'N(".", 3) = 1', pptpp.read_log(texts, until="last")
    alone = [pptpp.ask(model, query, text, engine="exact").value for text in texts]
    assert alone == pytest.approx(truths, rel=2e-3)
    together = pptpp.ask(model, query, log, engine="exact")["value"]
    assert together.tolist() == pytest.approx(truths, rel=2e-3)
    truths = [-chances(model, [each]).log().sum().item() for each in histories]
    assert pptpp.evaluate(model, log).per_case["nll_mark"].tolist() == pytest.approx(
        truths, rel=1e-3
    )


def test_a_character_is_its_ordinary_token_and_not_its_fallback_byte():
    words = ["<s>", "<0x0A>", "<0x2E>", "<0xC3>", "<0xA9>", "a", "."]
    pieces = tokenizers.models.BPE({w: i for i, w in enumerate(words)}, [], byte_fallback=True)
    tokenizer, decoders = tokenizers.Tokenizer(pieces), tokenizers.decoders
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    model = tiny(tokenizer=tokenizer, vocab_size=7)
    assert model.marks == ("<s>", "\n", "<token 2>", "<token 3>", "<token 4>", "a", ".")
    assert model.split("a.é\n") == ["a", ".", "<token 3>", "<token 4>", "\n"]
