"""Cases and parts of cases, dealt into training and validation and then into batches."""

from dataclasses import dataclass

import numpy as np

# A log with fewer cases than this, of at least `LONG` events each on average, is validated on the
# end of each case: there are too few to hold any out whole.
FEW, LONG = 10, 50
# More validation events than this would cost time and settle nothing.
ENOUGH = 100_000
SMALL_LOG = 30_000


@dataclass(frozen=True)
class Pieces:
    """Of each `case`, the events `begin:stop` are read and `first:stop` are scored."""

    case: np.ndarray
    begin: np.ndarray
    first: np.ndarray
    stop: np.ndarray

    @classmethod
    def whole(cls, lengths: np.ndarray) -> "Pieces":
        """Every case, whole."""
        zeros = np.zeros_like(lengths)
        return cls(np.arange(len(lengths)), zeros, zeros, lengths)

    def __len__(self) -> int:
        return len(self.case)

    def take(self, rows: np.ndarray | slice) -> "Pieces":
        """The pieces at `rows`."""
        return Pieces(self.case[rows], self.begin[rows], self.first[rows], self.stop[rows])

    @property
    def read(self) -> np.ndarray:
        """How many events each piece reads."""
        return self.stop - self.begin

    @property
    def scored(self) -> np.ndarray:
        """How many events each piece scores."""
        return self.stop - self.first

    def cut(self, window: int) -> "Pieces":
        """Pieces of over two windows, cut to about one; each reads half a window before it."""
        counts = np.where(self.scored > 2 * window, self.scored // window, 1)
        rows = np.repeat(np.arange(len(self)), counts)
        number = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        first, stop = (
            self.first[rows] + self.scored[rows] * edge // counts[rows]
            for edge in (number, number + 1)
        )
        return Pieces(self.case[rows], np.maximum(first - window // 2, 0), first, stop)

    def batches(
        self, events: int, random: np.random.Generator | None = None, alike: int = 0
    ) -> list["Pieces"]:
        """Batches of about `events` scored events and of like lengths, shuffled by `random`.

        All lengths up to `alike` count as one.
        """
        size = np.log1p(self.read.clip(alike))
        # Cases of one length all end at the same step; a batch of only those would mislead.
        # Mixing them costs padding, which a small log can afford.
        blur = 1.0 if self.read.sum() < SMALL_LOG else 0.2
        order = np.argsort(size if random is None else size + blur * random.normal(size=len(self)))
        cost = self.scored[order] + 1
        batch = (cost.cumsum() - cost / 2) * max(round(cost.sum() / events), 1) // cost.sum()
        groups = np.split(order, np.flatnonzero(np.diff(batch)) + 1)
        turns = range(len(groups)) if random is None else random.permutation(len(groups))
        return [self.take(groups[turn]) for turn in turns]


def hold_out(
    lengths: np.ndarray, unwatched: np.ndarray, share: float, random: np.random.Generator
) -> tuple[Pieces, Pieces | None]:
    """The pieces to train on, and about `share` of the events to validate on, if there is room.

    The first `unwatched` events of each case are history, and count for neither.
    """
    whole, scored = Pieces.whole(lengths), (lengths - unwatched).clip(0)
    share = min(share, ENOUGH / max(scored.sum(), 1))
    if share and len(whole) < FEW and scored.mean() >= LONG:
        edge = lengths - (share * scored).astype(np.int64)
        tails = Pieces(whole.case, whole.begin, edge, lengths).take(edge < lengths)
        return Pieces(whole.case, whole.begin, whole.first, edge), tails if len(tails) else None
    if not share or len(whole) < FEW // 2:
        return whole, None
    order = random.permutation(len(whole))
    count = min(max(round(share * len(whole)), 1), len(whole) - 1)
    return whole.take(order[count:]), whole.take(order[:count])
