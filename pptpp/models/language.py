"""A Hugging Face causal language model as a model of marks without time."""

import inspect
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pptpp.errors import Error, import_extra
from pptpp.protocol import Cases, Event, Histories, Model

# One pass takes at most this many rows, and stops adding rows at this many cached tokens.
_ROWS, _TOKENS = 64, 2048


@dataclass(frozen=True)
class _Texts:
    """Each row's last `hidden` vector, and its cache as `runs` of tokens that rows share.

    A run is [layers, key or value, heads, tokens, width]: a whole history, or one later token.
    """

    hidden: Tensor
    runs: list[tuple[Tensor, ...]]


class LanguageModel(Model):
    """Marks are tokens, named by their text, and a history may be given as text.

    `network` is a model's name or folder, or a loaded model with its `tokenizer`. Every text
    starts with the tokenizer's opening token. It needs the extra `huggingface`.
    """

    def __init__(self, network: Any, tokenizer: Any = None) -> None:
        if isinstance(network, str | os.PathLike):
            network, tokenizer = _load(os.fspath(network), tokenizer)
        elif tokenizer is None:
            raise Error("A LanguageModel takes a name, or else a loaded model and its tokenizer.")
        super().__init__(_names(tokenizer, network.get_output_embeddings().weight.shape[0]))
        self.network, self.tokenizer = network.eval(), tokenizer
        openers = [tokenizer.bos_token_id, tokenizer.eos_token_id]
        self.opener = next((token for token in openers if token is not None), None)
        if self.opener is None:
            raise Error("The tokenizer has neither a bos_token nor an eos_token to start a text.")
        limits = ("max_position_embeddings", "sliding_window")
        self.longest = min(getattr(network.config, name, None) or math.inf for name in limits)
        # transformers renamed this argument in the course of version 5.
        renamed = "cache" in inspect.signature(network.base_model.forward).parameters
        self.cache_argument = "cache" if renamed else "past_key_values"
        self._verify()

    def split(self, text: str) -> list[str]:
        """The tokens of `text`."""
        tokens = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return [self.marks[token] for token in tokens]

    def start(self, cases: Cases) -> _Texts:
        opened = self._read(torch.zeros(0, dtype=torch.long, device=self.device))
        return _Texts(opened.hidden.expand(len(cases), -1), opened.runs * len(cases))

    def emit(self, state: _Texts) -> None:
        pyro.sample("mark", dist.Categorical(logits=self._logits(state)))

    def update(self, state: _Texts, event: Event) -> _Texts:
        parts = [self._extend(state.runs[rows], event.mark[rows]) for rows in _chunks(state.runs)]
        return self.join(parts) if parts else state

    def select(self, state: _Texts, rows: Tensor) -> _Texts:
        return _Texts(state.hidden[rows], [state.runs[row] for row in rows.tolist()])

    def join(self, states: Sequence[_Texts]) -> _Texts:
        runs = [row for state in states for row in state.runs]
        return _Texts(torch.cat([state.hidden for state in states]), runs)

    def absorb(self, histories: Histories) -> _Texts:
        texts = zip(histories.events.mark, histories.length.tolist(), strict=True)
        return self.join([self._read(tokens[:length]) for tokens, length in texts])

    def unroll(self, histories: Histories, case: Tensor, position: Tensor) -> _Texts:
        output = self.network.base_model(self._opened(histories.events.mark), use_cache=False)
        return _Texts(output.last_hidden_state[case, position], [])

    def _logits(self, state: _Texts) -> Tensor:
        return self.network.get_output_embeddings()(state.hidden).float()

    def _opened(self, tokens: Tensor) -> Tensor:
        self._check_length(tokens.shape[1] + 1)
        return torch.nn.functional.pad(tokens, (1, 0), value=self.opener)

    def _check_length(self, tokens: int) -> None:
        if tokens > self.longest:
            raise Error(
                f"This language model reads at most {self.longest - 1:,} tokens. Shorten the "
                "history, or give the query a horizon."
            )

    def _read(self, tokens: Tensor) -> _Texts:
        """One row that has read `tokens`."""
        cache = import_extra("transformers", "huggingface").DynamicCache()
        hidden = self._hidden(self._opened(tokens[None]), cache)
        return _Texts(hidden[-1:].clone(), [(_run(cache, 0),)])

    def _hidden(self, tokens: Tensor, cache: Any, **inputs: Tensor) -> Tensor:
        """The last layer's vectors for one sequence, whose keys and values go into `cache`."""
        inputs[self.cache_argument] = cache
        return self.network.base_model(tokens, use_cache=True, **inputs).last_hidden_state[0]

    def _extend(self, rows: list[tuple[Tensor, ...]], tokens: Tensor) -> _Texts:
        """One more token a row, as one sequence in which each attends only to its own runs."""
        runs = {id(run): run for row in rows for run in row}
        number = {key: at for at, key in enumerate(runs)}
        owns = torch.zeros(len(rows), len(runs), dtype=torch.bool, device="cpu")
        for at, row in enumerate(rows):
            owns[at, [number[id(run)] for run in row]] = True
        sizes = torch.tensor([run.shape[3] for run in runs.values()], device="cpu")
        seen = owns.repeat_interleave(sizes, 1).to(tokens.device)
        position, past = seen.sum(1), torch.cat(list(runs.values()), 3)
        self._check_length(int(position.max()) + 1)
        seen = torch.cat([seen, torch.eye(len(rows), dtype=torch.bool, device=seen.device)], 1)
        mask = past.new_zeros(seen.shape).masked_fill_(~seen, torch.finfo(past.dtype).min)
        cache = import_extra("transformers", "huggingface").DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys[None], values[None], layer)
        inputs = {"attention_mask": mask[None, None], "position_ids": position[None]}
        hidden = self._hidden(tokens[None], cache, **inputs)
        added = _run(cache, past.shape[3]).split(1, 3)
        longer = [(*row, run) for row, run in zip(rows, added, strict=True)]
        return _Texts(hidden, longer)

    @torch.no_grad()
    def _verify(self) -> None:
        """Refuse a network on which the shared cache does not give the plain forward pass."""
        tokens = torch.arange(6, device=self.device).view(2, 3) % len(self.marks)
        plain = self.network(self._opened(tokens)).logits[:, -1].float()
        refusal = (
            f"{type(self.network).__name__} cannot share its cache between rows. That needs plain "
            "attention that takes a mask and position_ids, and logits straight from its last layer."
        )
        try:
            state = self.start(Cases(2))
            for column in tokens.T:
                state = self.update(state, Event(column, column, column))
        except (TypeError, ValueError, RuntimeError, AttributeError, IndexError) as problem:
            raise Error(refusal) from problem
        tolerance = max(1e-3, 8 * torch.finfo(state.hidden.dtype).eps) * plain.abs().max()
        if not (self._logits(state) - plain).abs().max() <= tolerance:
            raise Error(refusal)


def _load(name: str, tokenizer: Any) -> tuple[Any, Any]:
    library, safely = import_extra("transformers", "huggingface"), {"trust_remote_code": False}
    try:
        network = library.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **safely)
        return network, tokenizer or library.AutoTokenizer.from_pretrained(name, **safely)
    except (OSError, ValueError) as problem:
        raise Error(f"Cannot load the language model {name}: {problem}") from problem


def _names(tokenizer: Any, count: int) -> list[str]:
    """Each token's text; where that is not unique, as for part of a character, `<token 123>`."""
    # Some tokenizers drop the space at the start of a text, so each token follows another.
    lead = tokenizer.encode("a", add_special_tokens=False)
    known = range(min(count, len(tokenizer)))
    skipped, *texts = (
        tokenizer.decode(lead + more, clean_up_tokenization_spaces=False)
        for more in [[], *([token] for token in known)]
    )
    texts = [text[len(skipped) :] for text in texts] + [""] * (count - len(known))
    uses = Counter(texts)
    return [text if text and uses[text] == 1 else f"<token {at}>" for at, text in enumerate(texts)]


def _run(cache: Any, first: int) -> Tensor:
    """The tokens of a cache of one sequence, from `first` on."""
    pairs = [(layer.keys[0, :, first:], layer.values[0, :, first:]) for layer in cache.layers]
    return torch.stack([torch.stack(pair) for pair in pairs])


def _chunks(rows: list[tuple[Tensor, ...]]) -> Iterator[slice]:
    """Neighbouring rows that are worth one pass. What the first has cached comes free."""
    first, tokens = 0, 0
    seen: set[int] = set()
    for at, row in enumerate(rows):
        tokens += sum(run.shape[3] for run in row if id(run) not in seen) * (at > first)
        if at - first == _ROWS or tokens > _TOKENS:
            yield slice(first, at)
            first, tokens, seen = at, 0, set()
        seen.update(map(id, row))
    if rows:
        yield slice(first, None)
