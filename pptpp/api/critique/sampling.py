"""Which cases of a log are checked, or which windows of a few long ones, within a budget."""

from dataclasses import dataclass

import numpy as np

from pptpp.api.replicas import PARTICLES, Trials
from pptpp.errors import Error, quoted
from pptpp.events import Log
from pptpp.events.splits import are_streams
from pptpp.learning import unreadable
from pptpp.learning.encoding import encode_flat
from pptpp.protocol import Model, Sites

# The fewest and the most replicas. The noise of four takes 11% off a z: less than is lost by
# leaving out cases to pay for more.
_COPIES = (4, 200)
# With priors each replica has a draw of its own, and their spread must be measured.
_DRAWS = 40
# Fewer long cases than this are cut into windows. There are at least as many of those, given events
# enough, and they have from so few to so many events.
_FEW, _WINDOW = 50, (5, 100)
# A case is followed for at most this many events.
_LONGEST = 1000
# The windows' histories may hold this many events for each call of the budget, and each at least
# so many, since reading one is cheaper than drawing one.
_READ, _REACH = 10, 200


@dataclass(frozen=True)
class Sample:
    """`trials`, each to be drawn `copies` times: cases, or windows of `window` events."""

    trials: Trials
    copies: int
    window: int | None
    notes: tuple[str, ...]


def sample(
    model: Model, sites: Sites, log: Log, unwatched: np.ndarray, budget: int, seed: int
) -> Sample:
    """The first `unwatched` events of each case are history, and are not checked."""
    faults, notes = unreadable(model, log, sites), []
    readable = ~np.isin(np.arange(len(log)), list(faults))
    if faults:
        fault = f"case {quoted(log.ids[min(faults)])}: {faults[min(faults)]}"
        if not readable.any():
            raise Error(f"The model can read no case of this log. The first is {fault}")
        notes.append(f"Left out, as the model cannot read them: {len(faults):,}, such as {fault}")
    usable = readable & (unwatched <= log.lengths)
    if not (log.lengths - unwatched)[usable].any():
        raise Error("The log has no watched event to check the model against.")
    new = usable & (unwatched == 0)
    fewest, most = (_DRAWS, _DRAWS) if sites.priors else _COPIES
    whole = new.sum() >= _FEW or (2 * new.sum() > usable.sum() and not are_streams(log.lengths))
    if whole and (begun := readable.sum() - new.sum()):
        notes.append(f"Left out, as they began before the watch did: {begun:,}.")
    cases = np.random.default_rng(seed).permutation(np.flatnonzero(new if whole else usable))
    cost = (log.lengths - unwatched)[cases].clip(max=_LONGEST) + 1
    # Their number does not depend on which come first, or short cases would be favoured.
    count = max(int(budget / fewest / cost.mean()), _FEW)
    if count < len(cases):
        notes.append(f"Checked {count:,} of {len(cases):,} cases. Raise the budget for more.")
    cases = np.sort(cases[:count])
    log = log.take(cases)
    data = encode_flat(model, log, sites, model.conventions.resolution)
    trials, window = Trials.of(model, sites, log, data, seed), None
    if whole:
        # A replica that is far longer than any real case has made its point.
        trials = trials.cut(np.inf, min(2 * log.lengths.max() + 20, _LONGEST))
    else:
        trials, window = _windows(trials, unwatched[cases], budget, fewest)
    if len(trials) < _FEW / 2:
        notes.append("So little data can show only the grossest of misses.")
    copies = np.clip(budget // (len(trials.log.mark) + len(trials)), fewest, most)
    return Sample(trials, int(copies), window, tuple(notes))


def _windows(whole: Trials, unwatched: np.ndarray, budget: int, copies: int) -> tuple[Trials, int]:
    """Windows that do not overlap, spread evenly over the watched events, and their length.

    Each is drawn given what really came before it, so their misses are uncorrelated.
    """
    sites, lengths = whole.sites, whole.log.lengths
    passes = (PARTICLES if sites.latent else 1) * (copies if sites.priors else 1)
    read, watched = _READ * budget // passes, lengths - unwatched
    reach = max(read // _FEW, _REACH)
    history = np.minimum(unwatched + watched / 2, reach) @ watched / watched.sum()
    count = max(int(min(read / (history + 1), budget / copies / _WINDOW[0])), _FEW)
    wanted = min(watched.sum() // min(count, 4 * _FEW), budget // copies // count)
    events = int(np.clip(wanted, *_WINDOW))
    # Where time is watched, so is the silence after a case's last event.
    counts = (watched - np.isfinite(whole.most)) // events + 1
    case = np.arange(len(whole)).repeat(counts)
    first = unwatched[case] + events * (np.arange(len(case)) - (counts.cumsum() - counts)[case])
    kept = np.linspace(0, len(case) - 1, min(count, len(case))).round().astype(int)
    return whole.windows(case[kept], first[kept], events, reach), events
