"""The effect handler that steps a model: all that an engine knows of one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor, distributions

from pptpp.errors import Error, quoted
from pptpp.protocol.gaps import Gap, gap_of, given_probs
from pptpp.protocol.isolation import running
from pptpp.protocol.model import Model
from pptpp.protocol.priors import draw_priors, hold, priors
from pptpp.protocol.records import Event
from pptpp.protocol.states import State

SITES = ("end", "gap", "mark")

# Given the chance of ending (None without an "end" site) and the gap's distribution, a chooser
# returns the gap that the rest of `emit` is to see.
Chooser = Callable[[Tensor | None, Gap], Tensor]


@dataclass(frozen=True)
class Emission:
    """One step's distributions. `end` is [rows] and `marks` is [rows, marks], both float64.

    `marks` is given the chosen gap; `gap` is the Pyro distribution. Absent sites are None.
    """

    end: Tensor | None
    gap: Any
    marks: Tensor


@dataclass(frozen=True)
class Sites:
    """What kind of model this is, as `probe` found at the cost of `calls` model calls."""

    ends: bool
    timed: bool
    latent: bool
    priors: bool
    gap_dtype: torch.dtype
    calls: int

    @property
    def random(self) -> bool:
        """Whether anything but marks has to be sampled, so that no answer is certain."""
        return self.timed or self.latent or self.priors


class _Step(Messenger):
    def __init__(self, model: Model, rows: int, choose: Chooser | None) -> None:
        super().__init__()
        self.model, self.rows, self.choose = model, rows, choose
        self.seen: dict[str, Any] = {}

    def _pyro_sample(self, msg: Any) -> None:
        name, fn = msg["name"], msg["fn"]
        if msg["infer"].get("_deterministic"):
            return
        if name not in SITES or any(site in self.seen for site in SITES[SITES.index(name) :]):
            raise self.fault(
                name,
                'is out of place. emit samples "end" (optional), "gap" (optional) and "mark", once '
                "each and in that order; latent sites belong in start or update.",
            )
        if tuple(fn.batch_shape) not in ((), (1,), (self.rows,)) or fn.event_shape:
            shape = list(fn.batch_shape + fn.event_shape)
            raise self.fault(name, f"has shape {shape} for {self.rows} rows; give it one a row.")
        self.seen[name], msg["value"] = getattr(self, name)(fn)
        msg["done"] = msg["stop"] = True

    def end(self, fn: Any) -> tuple[Tensor, Tensor]:
        if not isinstance(fn, distributions.Bernoulli):
            raise self.fault("end", f"is a {type(fn).__name__}, and must be a Bernoulli.")
        chance = fn.probs.double() if given_probs(fn) else fn.logits.double().sigmoid()
        if not ((chance >= 0) & (chance <= 1)).all():
            raise self.fault("end", "has a probability that is NaN or outside 0 to 1.")
        return chance.expand(self.rows), chance.new_zeros(self.rows, dtype=torch.float32)

    def gap(self, fn: Any) -> tuple[Any, Tensor]:
        if self.choose is None:
            return fn, torch.ones(self.rows, dtype=_gap_dtype(fn, self.model), device=self.device)
        gap = self.choose(self.seen.get("end"), gap_of(fn))
        if gap.isnan().any():
            raise self.fault("gap", "gave NaN. Look for a NaN or negative parameter.")
        return fn, gap

    def mark(self, fn: Any) -> tuple[Tensor, Tensor]:
        if not isinstance(fn, distributions.Categorical):
            raise self.fault("mark", f"is a {type(fn).__name__}, and must be a Categorical.")
        count = len(self.model.marks)
        if fn.param_shape[-1] != count:
            raise self.fault("mark", f"has {fn.param_shape[-1]} classes for {count} marks.")
        chance = (fn.probs if "probs" in vars(fn) else fn.logits.exp()).double()
        if self.rows and not chance.min() >= 0:
            raise self.fault("mark", "has a probability that is NaN or negative.")
        chance = (chance / chance.sum(-1, keepdim=True)).expand(self.rows, count)
        return chance, chance.new_zeros(self.rows, dtype=torch.long)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def fault(self, site: str, problem: str) -> Error:
        return Error(f"In {type(self.model).__name__}.emit, the site {quoted(site)} {problem}")


def _gap_dtype(fn: Any, model: Model) -> torch.dtype:
    """The precision that a gap distribution works in, by torch's rules of promotion."""
    return fn.log_prob(torch.ones(fn.batch_shape or (1,), device=model.device)).dtype


def emit(model: Model, state: State, rows: int, choose: Chooser | None = None) -> Emission:
    """Run `model.emit` on `rows` rows, which costs that many model calls.

    `choose` picks the gaps; without it they are 1.
    """
    with _Step(model, rows, choose) as step:
        model.emit(state)
    if "mark" not in step.seen:
        raise step.fault("mark", "is never sampled.")
    return Emission(step.seen.get("end"), step.seen.get("gap"), step.seen["mark"])


class per_row(Messenger):
    """Around `start` and `update`: draw each latent site once a row, as a plate would."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows = rows
        self.sampled = False

    def _pyro_sample(self, msg: Any) -> None:
        if not msg["is_observed"]:
            self.sampled = True
            if tuple(msg["fn"].batch_shape) in ((), (1,)):
                msg["fn"] = msg["fn"].expand((self.rows,))


def probe(model: Model) -> Sites:
    """Find which sites a model has, by stepping it once."""
    with running(model, seed=0), hold(model, draw_priors(model)):
        try:
            return _probe(model, rows=0)
        except Exception:
            # An empty batch costs no call, but not every program takes one. A real fault
            # shows again here.
            return _probe(model, rows=1)


def _probe(model: Model, rows: int) -> Sites:
    with per_row(rows) as latent:
        state = model.start(model.blank_cases(rows))
    emission = emit(model, state, rows)
    timed = emission.gap is not None
    dtype = _gap_dtype(emission.gap, model) if timed else torch.get_default_dtype()
    ones = torch.ones(rows, device=model.device)
    with latent:
        model.update(state, Event(ones.to(dtype), ones.long() - 1, ones.double()))
    return Sites(emission.end is not None, timed, latent.sampled, bool(priors(model)), dtype, rows)
