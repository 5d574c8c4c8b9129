"""The handler around `emit`, which reads a step's distributions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from pyro.distributions.torch_distribution import MaskedDistribution
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor, distributions

from pptpp.errors import Error, quoted
from pptpp.protocol.gaps import Gap, given_probs
from pptpp.protocol.isolation import Fixed
from pptpp.protocol.states import State
from pptpp.protocol.stepwise import Stepwise
from pptpp.protocol.ticks import recorded_gap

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
    """What kind of model this is, as `probe` found at the cost of `calls` model calls.

    Of its `latent` sites, `dynamic` says whether `update` draws any. `static` names those that only
    `start` draws, each with its count of continuous numbers. They are `invertible` if all can be
    drawn from a case's own stream. `observes` says whether any site but an event's is evidence.
    `fixed` holds the sites that the caller has given a value.
    """

    ends: bool
    timed: bool
    priors: bool
    latent: bool
    dynamic: bool
    static: Mapping[str, int]
    invertible: bool
    observes: bool
    fixed: Mapping[str, Fixed]
    gap_dtype: torch.dtype
    calls: int

    @property
    def random(self) -> bool:
        """Whether anything but marks has to be sampled, so that no answer is certain."""
        return self.timed or self.latent or self.priors


def is_statement(msg: Any) -> bool:
    """Whether a message is a real draw or observation, and not a `pyro.deterministic`."""
    return not msg["infer"].get("_deterministic")


def unsupported(msg: Any) -> str | None:
    """Why a site cannot mean here what it means in Pyro, if it cannot."""
    if site_is_subsample(msg) or msg["cond_indep_stack"]:
        return (
            "is a pyro.plate, or inside one. The rows are already a plate, so leave it out; for "
            "several values a row, use .expand([count]).to_event(1)."
        )
    scaled = msg["mask"] is not None or isinstance(msg["scale"], Tensor) or msg["scale"] != 1
    if (scaled or isinstance(msg["fn"], MaskedDistribution)) and not msg["is_observed"]:
        return (
            "is masked or scaled, which changes its score but not its draws, so that fitting and "
            "answers would disagree. Only an observed site in start may be."
        )
    return None


class _Step(Messenger):
    def __init__(self, model: Stepwise, rows: int, choose: Chooser | None) -> None:
        super().__init__()
        self.model, self.rows, self.choose = model, rows, choose
        self.seen: dict[str, Any] = {}

    def _pyro_sample(self, msg: Any) -> None:
        name, fn = msg["name"], msg["fn"]
        if not is_statement(msg):
            return
        if problem := unsupported(msg):
            raise self.fault(name, problem)
        if msg["value"] is not None:
            raise self.fault(
                name,
                "is given a value (by obs=, pyro.factor or a handler). Events come from the log or "
                "the engine, and evidence about a case belongs in start.",
            )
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
            return fn, torch.ones(self.rows, dtype=gap_dtype(fn, self.model), device=self.device)
        gap = self.choose(self.seen.get("end"), recorded_gap(fn, self.model.conventions.tick))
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


def gap_dtype(fn: Any, model: Stepwise) -> torch.dtype:
    """The precision that a gap distribution works in, by torch's rules of promotion."""
    return fn.log_prob(torch.ones(fn.batch_shape or (1,), device=model.device)).dtype


def emit(model: Stepwise, state: State, rows: int, choose: Chooser | None = None) -> Emission:
    """Run `model.emit` on `rows` rows, which costs that many model calls.

    `choose` picks the gaps; without it they are 1.
    """
    with _Step(model, rows, choose) as step:
        model.emit(state)
    if "mark" not in step.seen:
        raise step.fault("mark", "is never sampled.")
    return Emission(step.seen.get("end"), step.seen.get("gap"), step.seen["mark"])
