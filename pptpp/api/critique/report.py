"""The result of a critique, and how it is shown."""

from collections.abc import Iterable
from typing import Any, ClassVar

import pandas as pd

from pptpp.display.markup import verbatim
from pptpp.display.tables import text_table
from pptpp.errors import quoted
from pptpp.events.batches import Batch

COLUMNS = ("query", "observed", "predicted", "z", "miss", "cases", "kind")
# A printed list has so many of the worst of each kind, as one fault shows in many like queries.
_OF_A_KIND, _DRIFTS = 3, 5


class Critique(pd.DataFrame):
    """A row a query, the worst first. Anything made from it is a plain DataFrame.

    `observed` is the query's mean over the `cases` that have decided it, and `predicted` the same
    over the model's. `z` is their difference in standard errors, and a `miss` is beyond chance.
    The `kind` is "rule", "length", "count", "order", "delay" or "field".

    Attributes:
        threshold: the |z| beyond which a row is a miss.
        checked: how many cases or windows were checked, in words.
        drift: the queries whose `early` and `late` values differ beyond chance, with their `z`.
        thirds: what those two are, in words; None if the log has no early and late to compare.
        batches: the marks that come in batches.
    """

    _metadata: ClassVar = ["threshold", "checked", "drift", "thirds", "batches", "notes"]
    threshold: float
    checked: str
    drift: pd.DataFrame
    thirds: str | None
    batches: tuple[Batch, ...]
    notes: tuple[str, ...]

    @property
    def misses(self) -> pd.DataFrame:
        """The rows that chance does not explain."""
        return self[self["miss"]]

    def tally(self) -> str:
        """How many queries miss."""
        count = len(self.misses)
        verb = "misses" if count <= 1 else "miss"
        return f"{count or 'none'} of {len(self)} queries {verb}, on {self.checked}"

    def line(self, batched: Iterable[str]) -> str:
        """All in one line, with the marks that are `batched`."""
        text = f"{self.tally()}."
        for row in self.misses.head(1).itertuples():
            figures = f"observed {_number(row.observed)}, predicted {_number(row.predicted)}"
            text += f" The worst is {row.query} ({figures})."
        text += " The process has drifted." * bool(len(self.drift))
        marks = ", ".join(map(quoted, batched))
        return text + f" In batches: {marks}." * bool(marks)

    def on_misses(self) -> str:
        """The tally, and what makes a miss."""
        kinds = self.misses["kind"].value_counts().items()
        listed = f" ({', '.join(f'{kind} {count}' for kind, count in kinds)})"
        return (
            f"{self.tally().capitalize()}{listed * bool(len(self.misses))}. A miss has |z| over "
            f"{self.threshold:.1f}, which a true model reaches in about one critique of fifty."
        )

    def on_drift(self) -> str:
        """What was compared, and whether it differs."""
        if self.thirds is None:
            return "Drift was not checked: the log is too short, or its cases share no clock."
        if count := len(self.drift):
            differ = "query differs" if count == 1 else "queries differ"
            return f"The process has drifted: {count} {differ}, comparing {self.thirds}."
        return f"No drift shows, comparing {self.thirds}."

    def parts(self) -> dict[str, Any]:
        """Everything, as plain values."""
        return {
            "checked": self.checked,
            "threshold": self.threshold,
            "queries": self.to_dict("records"),
            "drift": self.drift.to_dict("records"),
            "batches": [each._asdict() for each in self.batches],
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        worst = self.misses.groupby("kind").head(_OF_A_KIND)
        heading = self.on_misses() + " The worst of each kind:" * (len(worst) < len(self.misses))
        blocks = [heading, _printed(worst[list(COLUMNS[:4])]), self.on_drift()]
        blocks += [_printed(self.drift.head(_DRIFTS)), *map(str, self.batches)]
        return "\n\n".join(filter(None, [*blocks, "\n".join(self.notes)]))

    def _repr_html_(self) -> str:
        return verbatim(repr(self))


def cells(table: pd.DataFrame) -> pd.DataFrame:
    """Rows of a critique, or of its drift, as a reader should see them."""
    styles = dict.fromkeys(["observed", "predicted", "early", "late"], _number)
    styles |= {"z": "{:+.1f}".format, "cases": "{:,}".format}
    return table.assign(**{name: table[name].map(styles[name]) for name in styles if name in table})


def _printed(table: pd.DataFrame) -> str:
    """The query comes last, as it may be long."""
    figures = [name for name in table if name != "query"]
    rows = cells(table)[[*figures, "query"]].to_numpy().tolist()
    return text_table(rows, [*figures, "query"], right=figures) if rows else ""


def _number(value: float) -> str:
    """Three digits, and more for a probability that would otherwise look certain."""
    if 0.99 < value < 1:
        return f"{min(value, 0.9999):.4f}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
