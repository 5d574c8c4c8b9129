"""`LanguageModel`, whose next token is that of the network's plain forward pass over the text.

Two shortcuts are far faster: a shared cache, and one pass for all the beginnings of a text. Local
attention, or a rope that changes with the length, breaks them from some size on. So each is held
against the plain pass whenever it meets a new size, and gives way to that pass where they differ.
"""

import inspect
import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pptpp.errors import Error, import_extra
from pptpp.models.language import sharing
from pptpp.models.language.sharing import Text
from pptpp.models.language.vocabulary import token_names
from pptpp.protocol import Cases, Event, Histories, Model

# A shortcut may differ from the plain pass by this much in any log probability, or by this many
# roundings of the largest logit.
_TOLERANCE, _ROUNDINGS = 5e-4, 8
# What a network raises when it cannot take a shortcut's arguments.
_UNSUPPORTED = (TypeError, ValueError, RuntimeError, AttributeError, IndexError)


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
        super().__init__(token_names(tokenizer, network.get_output_embeddings().weight.shape[0]))
        self.network, self.tokenizer = network.eval(), tokenizer
        openers = [tokenizer.bos_token_id, tokenizer.eos_token_id]
        self.opener = next((token for token in openers if token is not None), None)
        if self.opener is None:
            raise Error("The tokenizer has neither a bos_token nor an eos_token to start a text.")
        config = network.config.get_text_config()
        self.longest = getattr(config, "max_position_embeddings", None) or math.inf
        # The sizes at which the shortcuts have been right. For the cache: by the shortest and the
        # longest text of a pass, the furthest that a token looked back.
        self._shared: dict[tuple[int, int], int] = {}
        self._unrolled = 0

    def split(self, text: str) -> list[str]:
        """The tokens of `text`."""
        tokens = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return [self.marks[token] for token in tokens]

    def start(self, cases: Cases) -> list[Text]:
        return [self._read(torch.zeros(0, dtype=torch.long, device=self.device))] * len(cases)

    def emit(self, state: list[Text]) -> None:
        pyro.sample("mark", dist.Categorical(logits=self._logits(state)))

    def update(self, state: list[Text], event: Event) -> list[Text]:
        self._check_length(max((len(text.tokens) + 1 for text in state), default=0))
        cached = [row for row, text in enumerate(state) if text.runs]
        longer: dict[int, Text] = {}
        for part in sharing.passes([state[row] for row in cached]):
            rows = cached[part]
            with suppress(*_UNSUPPORTED):
                texts, reach = sharing.extend(
                    self.network, [state[r] for r in rows], event.mark[rows]
                )
                if self._shares_rightly(texts, reach):
                    longer.update(zip(rows, texts, strict=True))
        pairs = enumerate(zip(state, event.mark.tolist(), strict=True))
        return [longer.get(row) or Text((*text.tokens, token)) for row, (text, token) in pairs]

    def select(self, state: list[Text], rows: Tensor) -> list[Text]:
        return [state[row] for row in rows.tolist()]

    def join(self, states: Sequence[list[Text]]) -> list[Text]:
        return [text for state in states for text in state]

    def absorb(self, histories: Histories) -> list[Text]:
        texts = zip(histories.events.mark, histories.length.tolist(), strict=True)
        return [self._read(tokens[:length]) for tokens, length in texts]

    def unroll(self, histories: Histories, case: Tensor, position: Tensor) -> list[Text]:
        tokens = self._opened(histories.events.mark)
        with suppress(*_UNSUPPORTED):
            if self._unrolls_rightly(tokens[histories.length.argmax()]):
                return [Text((), hidden) for hidden in self._hidden(tokens)[case, position]]
        texts, steps = tokens.tolist(), zip(case.tolist(), position.tolist(), strict=True)
        return [Text(tuple(texts[row][: at + 1])) for row, at in steps]

    def _opened(self, tokens: Tensor) -> Tensor:
        self._check_length(tokens.shape[-1] + 1)
        return torch.nn.functional.pad(tokens, (1, 0), value=self.opener)

    def _check_length(self, tokens: int) -> None:
        if tokens > self.longest:
            raise Error(
                f"This language model reads at most {self.longest - 1:,} tokens. Shorten the "
                "history, or give the query a horizon."
            )

    def _read(self, tokens: Tensor) -> Text:
        opened = self._opened(tokens)
        with suppress(*_UNSUPPORTED):
            text = sharing.read(self.network, opened)
            if self._shares_rightly([text], [0]):
                return text
        return Text(tuple(opened.tolist()))

    def _hidden(self, tokens: Tensor) -> Tensor:
        return self.network.base_model(tokens, use_cache=False).last_hidden_state

    def _logits(self, texts: Sequence[Text]) -> Tensor:
        """The next token's, as [texts, marks]."""
        vectors = [text.hidden for text in texts if text.hidden is not None]
        if vectors and len(vectors) == len(texts):
            return self._head(torch.stack(vectors))
        logits = torch.empty(len(texts), len(self.marks), device=self.device)
        by_length = defaultdict(list)
        for row, text in enumerate(texts):
            by_length[len(text.tokens) if text.hidden is None else 0].append(row)
        if vectors:
            logits[by_length.pop(0)] = self._head(torch.stack(vectors))
        for length, rows in by_length.items():
            warnings.warn(
                f"{type(self.network).__name__} cannot share its work on texts like these, so each "
                "is read from its start. That is right, but slow: a smaller budget may do.",
                stacklevel=1,
            )
            for part in torch.tensor(rows).split(max(sharing.TOKENS // length, 1)):
                logits[part] = self._plain([texts[row].tokens for row in part.tolist()])
        return logits

    def _head(self, hidden: Tensor) -> Tensor:
        return self.network.get_output_embeddings()(hidden).float()

    def _plain(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """The network's own logits after `texts`, which have one length."""
        takes = inspect.signature(self.network.forward).parameters
        last = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        tokens = torch.tensor(texts, device=self.device)
        return self.network(tokens, use_cache=False, **last).logits[:, -1].float()

    def _shares_rightly(self, texts: Sequence[Text], reach: Sequence[int]) -> bool:
        """Check the shortest and longest text of a pass, and the one that looked furthest back."""
        lengths = [len(text.tokens) for text in texts]
        sizes, rows = (min(lengths), max(lengths)), sorted(range(len(texts)), key=reach.__getitem__)
        if max(reach) <= self._shared.get(sizes, -1):
            return True
        furthest = {lengths[row]: row for row in rows}
        with _checking(self.network):
            if not all(
                self._agrees(texts[row]) for row in {rows[-1], *(furthest[each] for each in sizes)}
            ):
                return False
        self._shared[sizes] = max(reach)
        return True

    def _unrolls_rightly(self, tokens: Tensor) -> bool:
        """Check one pass over `tokens` after all of them, after half, after a quarter, …"""
        if len(tokens) <= self._unrolled:
            return True
        with _checking(self.network):
            hidden, text = self._hidden(tokens[None])[0], tuple(tokens.tolist())
            stops = [len(text) >> halvings for halvings in range(len(text).bit_length())]
            if not all(self._agrees(Text(text[:stop], hidden[stop - 1])) for stop in stops):
                return False
        self._unrolled = len(text)
        return True

    def _agrees(self, text: Text) -> bool:
        assert text.hidden is not None
        (plain,), quick = self._plain([text.tokens]), self._head(text.hidden)
        rounding = _ROUNDINGS * torch.finfo(text.hidden.dtype).eps * float(plain.abs().max())
        error = (quick.log_softmax(0) - plain.log_softmax(0)).abs().max()
        return bool(error <= max(_TOLERANCE, rounding))


@contextmanager
def _checking(network: Any) -> Iterator[None]:
    """No dropout and no gradients."""
    training = network.training
    try:
        with torch.no_grad():
            network.eval()
            yield
    finally:
        network.train(training)


def _load(name: str, tokenizer: Any) -> tuple[Any, Any]:
    library, safely = import_extra("transformers", "huggingface"), {"trust_remote_code": False}
    try:
        network = library.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **safely)
        return network, tokenizer or library.AutoTokenizer.from_pretrained(name, **safely)
    except (OSError, ValueError) as problem:
        raise Error(f"Cannot load the language model {name}: {problem}") from problem
