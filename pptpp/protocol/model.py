"""The class that every model extends."""

from pptpp.display.markup import verbatim
from pptpp.protocol.description import describe
from pptpp.protocol.program import run
from pptpp.protocol.records import Cases, Record
from pptpp.protocol.stepwise import Stepwise


class Model(Stepwise):
    """A model of marked events in time. Write `start`, `emit` and `update`; the rest is optional.

    `marks` names the kinds of event, and `unit` is the unit of the gaps (`"h"`, `"min"`, ...), or
    None for plain numbers. `fields` names the values that events carry, each a number or one of
    some levels: `{"amount": float, "team": ["north", "south"]}`.
    """

    def forward(
        self, data: Record | Cases, steps: int = 1, *, weight: float = 1.0, unrolled: bool = False
    ) -> None:
        """The whole-sequence Pyro program, with the sites "end_0", "gap_0", "mark_0", "end_1", ...

        Given a `Record` it observes them, with the log-likelihood multiplied by `weight`. Given
        `Cases` it draws `steps` steps. `unrolled` gives the same likelihood faster, as the one
        site "likelihood", with any latent sites summed over.
        """
        run(self, data, steps, weight, unrolled)

    def __repr__(self) -> str:
        return describe(self)

    def _repr_html_(self) -> str:
        return verbatim(repr(self))
