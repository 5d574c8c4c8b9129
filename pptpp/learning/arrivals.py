"""When new cases will open, learnt from when the log's own cases did.

The number that open on day d is negative binomial, with

    mean      μ_d = e_d × Σ_j π_j × level_j(d)        variance  μ_d (1 + a + b μ_d)
    level_j(d)    = Σ_{s<d} δ_j^(d-s) n_s / Σ_{s<d} δ_j^(d-s) e_s

where n_s cases opened on day s, and the exposure e_d is the factor of d's weekday. Each level has
its own half-life. The weights π and the over-dispersion a, b maximise the likelihood of the past
days. A drawn day feeds the levels of the next, so busy days come in runs, as in an INGARCH model
(Ferland, Latour and Oraichi 2006). The hour is drawn from that weekday's profile.

Times are in hours. Without a calendar, an "hour" is any short step, and all hours are alike.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, signal, special, stats

_DAY, _WEEK = 24, 7
_DECAY = 0.5 ** (1 / np.array([1, 4, 16, 64, math.inf]))
_MOST_DAYS = 730
# The weekly profile forgets with this half-life in days. A weekday's hours are those of all days
# until it has had about this many openings.
_PROFILE_HALF_LIFE, _OWN_HOURS = 180, 50

# For each new case, in order of the first: its draw, and the wait from now until it opens.
Openings = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Arrivals:
    """The model as it stands at `now`.

    `profile` [7, 24] is each hour's exposure, and `minutes` are places within an hour. The levels
    are `counted` / `exposed`.
    """

    now: float
    profile: np.ndarray
    minutes: np.ndarray
    counted: np.ndarray
    exposed: np.ndarray
    weights: np.ndarray
    dispersion: np.ndarray

    @staticmethod
    def fit(opened: np.ndarray, now: float, *, calendar: bool = True) -> "Arrivals":
        """Learn from the times at which cases `opened`, which are all up to `now`.

        >>> model = Arrivals.fit(np.arange(0.5, 2400, 6), now=2400)
        >>> round(model.expected(7 * 24))
        28
        """
        # The first opening is where the log begins, and so says nothing of the rate.
        since = max(opened.min(), now - _MOST_DAYS * _DAY)
        times = opened[opened > since]
        days = np.arange(since // _DAY, now // _DAY + 1).astype(int)
        counts = np.bincount((times // _DAY).astype(int) - days[0], minlength=len(days))
        minutes = np.sort(times % 1) if calendar else np.linspace(0, 1, 1000, endpoint=False)
        profile = np.full((_WEEK, _DAY), 1 / _DAY)
        if calendar:
            profile = _profile(times, minutes, days, since, now)
        exposure = _exposure(profile, minutes, days, since, now).sum(1)
        # Every level starts as one day at the mean rate.
        counted, exposed = (
            np.stack([signal.lfilter([1], [1, -each], np.append(first, rest)) for each in _DECAY])
            for first, rest in ((counts.sum() / exposure.sum(), counts), (1, exposure))
        )
        seen = exposure > 0
        means = (counted / exposed)[:, :-1] * exposure
        weights, dispersion = _likeliest(counts[seen], means[:, seen])
        return Arrivals(now, profile, minutes, counted[:, -1], exposed[:, -1], weights, dispersion)

    def expected(self, span: float) -> float:
        """How many cases open within `span` if the level stays as it is."""
        days = self._days(span)
        exposure = _exposure(self.profile, self.minutes, days, self.now, self.now + span)
        return float(self.weights @ (self.counted / self.exposed) * exposure.sum())

    def draw(self, span: float, draws: int, random: np.random.Generator) -> Openings:
        """The cases that open after now, up to and including `span` later, in each of `draws`."""
        days, until = self._days(span), self.now + span
        hours = _exposure(self.profile, self.minutes, days, self.now, until)
        counted, exposed = np.tile(self.counted, (draws, 1)), self.exposed
        counts = np.zeros((draws, len(days)), dtype=np.int64)
        for at, exposure in enumerate(hours.sum(1)):
            mean = (counted / exposed) @ self.weights * exposure
            counts[:, at] = random.negative_binomial(*_size_and_chance(mean, self.dispersion))
            counted, exposed = counted * _DECAY + counts[:, [at]], exposed * _DECAY + exposure
        draw, day = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(days))
        through = np.append(0, hours.cumsum())
        along = through[day * _DAY] + random.random(len(day)) * hours.sum(1)[day]
        hour = days[0] * _DAY + np.searchsorted(through, along, "right") - 1
        low, high = (_minutes_up_to(self.minutes, end - hour) for end in (self.now, until))
        minute = self.minutes[(low + random.random(len(day)) * (high - low)).astype(int)]
        return draw, hour - self.now + minute

    def _days(self, span: float) -> np.ndarray:
        return np.arange(self.now // _DAY, (self.now + span) // _DAY + 1).astype(int)


def _profile(
    times: np.ndarray, minutes: np.ndarray, days: np.ndarray, since: float, now: float
) -> np.ndarray:
    """[7, 24]: each hour's rate of openings, in units of a mean day's."""
    weight = 0.5 ** ((days[-1] - days) / _PROFILE_HALF_LIFE)
    hour = np.floor(times).astype(int)
    own = weight[hour // _DAY - days[0]]
    counts = np.bincount(hour % (_WEEK * _DAY), own, _WEEK * _DAY).reshape(_WEEK, _DAY)
    watched = np.zeros((_WEEK, _DAY))
    each_day = _exposure(np.ones((_WEEK, _DAY)), minutes, days, since, now)
    np.add.at(watched, days % _WEEK, each_day * weight[:, None])
    usual = counts.sum(0) / watched.sum(0).clip(1e-9)
    expected = watched * usual
    # Half an opening is added, so that a weekday that was hardly watched is an average one.
    weekday = ((counts.sum(1) + 0.5) / (expected.sum(1) + 0.5))[:, None]
    prior = _OWN_HOURS / usual.sum()
    rates = (counts + prior * usual) / (watched + prior / weekday)
    return rates * _WEEK / rates.sum()


def _exposure(
    profile: np.ndarray, minutes: np.ndarray, days: np.ndarray, since: float, until: float
) -> np.ndarray:
    """[days, 24]: the part of each hour's exposure that lies in (`since`, `until`]."""
    hour = days[:, None] * _DAY + np.arange(_DAY)
    inside = _minutes_up_to(minutes, until - hour) - _minutes_up_to(minutes, since - hour)
    return profile[days % _WEEK] * inside / len(minutes)


def _minutes_up_to(minutes: np.ndarray, place: np.ndarray) -> np.ndarray:
    return np.searchsorted(minutes, place, "right")


def _size_and_chance(mean: np.ndarray, dispersion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The usual parameters of the negative binomial distribution."""
    excess = dispersion[0] + dispersion[1] * mean
    return np.maximum(mean / excess, 1e-300), 1 / (1 + excess)


def _likeliest(counts: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """π and (a, b), given the mean of each day's count under each level [levels, days]."""
    start = np.append(np.zeros(len(means)), np.log([0.1, 0.1 / counts.mean()]))

    def loss(free: np.ndarray) -> float:
        mean = special.softmax(free[:-2]) @ means
        likelihood = stats.nbinom.logpmf(counts, *_size_and_chance(mean, np.exp(free[-2:]))).sum()
        # A wide normal prior keeps a few days from driving a parameter to its edge.
        return float(np.square(free - start).sum() / 18 - likelihood)

    bounds = [(each - 12, each + 12) for each in start]
    free = optimize.minimize(loss, start, method="L-BFGS-B", bounds=bounds, options={"eps": 1e-5}).x
    return special.softmax(free[:-2]), np.exp(free[-2:])
