"""The class that every model extends."""

from collections import Counter
from collections.abc import Sequence

import torch
from pyro.nn import PyroModule
from torch import Tensor

from pptpp.errors import Error, quoted
from pptpp.protocol.records import Cases, Conventions, Event, Histories
from pptpp.protocol.states import State, map_states
from pptpp.units import check_unit


class Model(PyroModule):
    """A model of marked events in time. Write `start`, `emit` and `update`; the rest is optional.

    `marks` names the kinds of event, and `unit` is the unit of the gaps (`"h"`, `"min"`, ...), or
    None for plain numbers.
    """

    def __init__(self, marks: Sequence[str], unit: str | None = None) -> None:
        super().__init__()
        self.marks = tuple(str(mark) for mark in marks)
        if not self.marks:
            raise Error("A model needs at least one mark.")
        mark, count = Counter(self.marks).most_common(1)[0]
        if count > 1:
            raise Error(f"The model's marks name {quoted(mark)} {count} times.")
        self.unit = check_unit(unit)
        self.conventions = Conventions()
        # What `prepare` worked out, as named tensors. It is saved with the model.
        self.prepared: dict[str, Tensor] = {}

    def start(self, cases: Cases) -> State:
        """The state before any event, one row a case."""
        raise Error(f"{type(self).__name__} has no start(self, cases) method.")

    def emit(self, state: State) -> None:
        """Sample one step: the sites "end" (optional), "gap" (optional) and "mark", in order."""
        raise Error(f"{type(self).__name__} has no emit(self, state) method.")

    def update(self, state: State, event: Event) -> State:
        """The state after `event`. It must leave `state` as it was."""
        raise Error(f"{type(self).__name__} has no update(self, state, event) method.")

    def select(self, state: State, rows: Tensor) -> State:
        """The rows of `state` at the indices `rows`, which may repeat."""
        return map_states(lambda tensor: tensor.index_select(0, rows), state)

    def join(self, states: Sequence[State]) -> State:
        """The rows of all `states`, in order."""
        return map_states(lambda *tensors: torch.cat(tensors), *states)

    def absorb(self, histories: Histories) -> State:
        """The state after each whole history. Override it where a faster way exists."""
        length = histories.length
        state = self.start(histories.cases)
        rows = torch.arange(len(length), device=length.device)
        done: list[tuple[Tensor, State]] = []
        position = 0
        for stop in length.unique().tolist():
            for step in range(position, stop):
                state = self.update(state, histories.event(rows, step))
            position = stop
            over = length[rows] == stop
            if over.all():
                done.append((rows, state))
                break
            done.append((rows[over], self.select(state, over.nonzero()[:, 0])))
            rows, state = rows[~over], self.select(state, (~over).nonzero()[:, 0])
        if len(done) == 1:
            return state
        order = torch.cat([rows for rows, _ in done]).argsort()
        return self.select(self.join([state for _, state in done]), order)

    def blank_cases(self, size: int) -> Cases:
        """`size` new cases of which nothing is known."""
        return Cases(size, device=self.device)

    @property
    def device(self) -> torch.device:
        """Where the model's tensors are."""
        tensor = next(self.parameters(), None)
        tensor = next(self.buffers(), None) if tensor is None else tensor
        return torch.device("cpu") if tensor is None else tensor.device
