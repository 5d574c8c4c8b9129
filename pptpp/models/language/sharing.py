"""A key-value cache that texts with a common beginning share.

Many texts take their next token in one pass, packed into one sequence whose mask lets each attend
to its own past alone.
"""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pptpp.errors import import_extra

# One pass takes at most this many texts, and stops adding texts at this many cached tokens.
ROWS, TOKENS = 64, 2048


@dataclass(frozen=True)
class Text:
    """Some `tokens`, with the last layer's `hidden` vector after them, and their cache as `runs`.

    A run is [layers, key or value, heads, tokens, width]: a whole history, or one later token.
    Without `hidden`, only the network's plain pass over the tokens tells what comes next.
    """

    tokens: tuple[int, ...]
    hidden: Tensor | None = None
    runs: tuple[Tensor, ...] = ()


def read(network: Any, tokens: Tensor) -> Text:
    """The text of `tokens`."""
    cache = import_extra("transformers", "huggingface").DynamicCache()
    hidden = _hidden(network, tokens, cache)
    return Text(tuple(tokens.tolist()), hidden[-1].clone(), (_run(cache, 0),))


def extend(network: Any, texts: Sequence[Text], tokens: Tensor) -> tuple[list[Text], list[int]]:
    """Each text with one more token, and how far back in the packed sequence that token looked."""
    runs = {id(run): run for text in texts for run in text.runs}
    number = {key: at for at, key in enumerate(runs)}
    owns = torch.zeros(len(texts), len(runs), dtype=torch.bool, device="cpu")
    for at, text in enumerate(texts):
        owns[at, [number[id(run)] for run in text.runs]] = True
    sizes = torch.tensor([run.shape[3] for run in runs.values()], device="cpu")
    seen = owns.repeat_interleave(sizes, 1).to(tokens.device)
    position, past = seen.sum(1), torch.cat(list(runs.values()), 3)
    firsts = seen.byte().argmax(1).tolist()
    seen = torch.cat([seen, torch.eye(len(texts), dtype=torch.bool, device=seen.device)], 1)
    mask = past.new_zeros(seen.shape).masked_fill_(~seen, torch.finfo(past.dtype).min)
    cache = import_extra("transformers", "huggingface").DynamicCache()
    for layer, (keys, values) in enumerate(past):
        cache.update(keys[None], values[None], layer)
    inputs = {"attention_mask": mask[None, None], "position_ids": position[None]}
    hidden = _hidden(network, tokens, cache, **inputs)
    added = zip(texts, tokens.tolist(), hidden, _run(cache, past.shape[3]).split(1, 3), strict=True)
    longer = [Text((*text.tokens, new), last, (*text.runs, run)) for text, new, last, run in added]
    return longer, [past.shape[3] + at - first for at, first in enumerate(firsts)]


def passes(texts: Sequence[Text]) -> Iterator[slice]:
    """Neighbouring texts that are worth one pass. What the first has cached comes free."""
    first, tokens = 0, 0
    seen: set[int] = set()
    for at, text in enumerate(texts):
        tokens += sum(run.shape[3] for run in text.runs if id(run) not in seen) * (at > first)
        if at - first == ROWS or tokens > TOKENS:
            yield slice(first, at)
            first, tokens, seen = at, 0, set()
        seen.update(map(id, text.runs))
    if texts:
        yield slice(first, None)


def _hidden(network: Any, tokens: Tensor, cache: Any, **inputs: Tensor) -> Tensor:
    """The last layer's vectors for one sequence, whose keys and values go into `cache`."""
    # transformers renamed this argument in the course of version 5.
    renamed = "cache" in inspect.signature(network.base_model.forward).parameters
    inputs["cache" if renamed else "past_key_values"] = cache
    return network.base_model(tokens[None], use_cache=True, **inputs).last_hidden_state[0]


def _run(cache: Any, first: int) -> Tensor:
    """The tokens of a cache of one sequence, from `first` on."""
    pairs = [(layer.keys[0, :, first:], layer.values[0, :, first:]) for layer in cache.layers]
    return torch.stack([torch.stack(pair) for pair in pairs])
