"""The explanation that a user reads, in a terminal or a notebook."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any

from pptpp.display.markup import untypeset
from pptpp.query.automaton.network import to_networkx
from pptpp.query.calendar import Calendar
from pptpp.query.compiled import Compiled, Contrast
from pptpp.query.compiling import QueryLike, as_query, compile_query, single
from pptpp.query.explanation import picture
from pptpp.query.explanation.any_model import implied_fields, implied_marks, implied_unit
from pptpp.query.explanation.english import in_english
from pptpp.query.explanation.examples import examples, reach, verdict_text
from pptpp.query.explanation.product_sets import product_sets, size
from pptpp.query.explanation.samples import sample_case
from pptpp.query.explanation.traps import traps
from pptpp.query.setting import Kinds
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import speaks_of_time

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SETS_LISTED = 8
_NODES_LISTED = 12
_EDGES_LISTED = 12  # for one node


class Explanation:
    """What a query means. Print it, show it in a notebook, or call `plot`.

    Attributes:
        english: the query in words.
        warnings: ways in which it may not say what was meant, each with a suggestion.
        examples: short futures, each with its `events`, whether it `ended`, and its `outcome`.
        product_sets: the shortest few sets of the decomposition.
        size: how many sets there are and what enumeration costs; None for a very large graph.
        graph: the decomposition graph in networkx, or the first nodes of a very large one.

    For a total, all but the words are about one case; for two summaries, about the first.
    """

    def __init__(
        self,
        query: QueryLike,
        marks: Sequence[str] | None = None,
        *,
        unit: str | None = None,
        timed: bool = True,
        ends: bool = True,
        scope: str | None = None,
        fields: Kinds | None = None,
        calendar: Calendar | None = None,
    ) -> None:
        parsed = as_query(query)
        self._any_model = marks is None
        if marks is None:
            marks, unit, fields = (
                implied_marks(parsed),
                implied_unit(parsed),
                implied_fields(parsed),
            )
        known: dict[str, Any] = {"unit": unit, "timed": timed, "ends": ends}
        known |= {"marks": marks, "fields": fields, "calendar": calendar}

        def compiler(query: tree.Query) -> Compiled:
            return single(compile_query(query, **known), "explain")

        whole = compile_query(query, scope=scope, **known)
        first, *others = whole.parts if isinstance(whole, Contrast) else [whole]
        self._of_a_total = first.total is not None
        self._compiled = compiled = first.total.each if first.total else first
        self._timed = any(map(speaks_of_time, replace(compiled.query, plan=None).walk()))
        self._model_timed = timed and not self._any_model
        model = known | {"marks": None} if self._any_model else known
        seconds = [Explanation(other.query, scope=scope, **model) for other in others]
        # Two sides that differ only in their plans have one graph.
        self._second = [
            each
            for each in seconds
            if replace(each._compiled.query, plan=None) != replace(compiled.query, plan=None)
        ]

        graph = compiled.graph
        self.text = whole.text
        self.english = in_english(parsed, compiled.scope)
        self.graph = to_networkx(graph, reach(graph))
        self.examples = examples(graph, self._timed)
        found = traps(compiled, self.examples, compiler)
        self.warnings: list[str] = list(
            dict.fromkeys([*found, *(w for each in seconds for w in each.warnings)])
        )
        self.product_sets = [
            *islice(product_sets(self.graph, ending=False), _SETS_LISTED),
            *islice(product_sets(self.graph, ending=True), _SETS_LISTED // 2),
        ]
        self.size = size(self.graph) if self.graph.graph["whole"] else None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the graph, or its first nodes, and return the matplotlib axes."""
        return picture.draw(self.graph, self.text, ax)

    def __repr__(self) -> str:
        blocks = [self.text, textwrap.fill(self.english, 100)]
        for warning in self.warnings:
            trap, _, suggestion = f"Warning: {warning}".partition(" You may mean ")
            # A suggested query stays on one line, to be copied.
            blocks.append(
                textwrap.fill(trap, 100) + (suggestion and f"\nYou may mean {suggestion}")
            )
        for heading, lines in self._sections():
            blocks.append("\n".join([textwrap.fill(heading, 100), *(f"  {x}" for x in lines)]))
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        def tag(name: str, text: str) -> str:
            return f"<{name}>{html.escape(text)}</{name}>"

        blocks = [tag("pre", self.text), tag("p", self.english)]
        blocks += [f"<p><b>Warning:</b> {html.escape(warning)}</p>" for warning in self.warnings]
        for heading, lines in self._sections():
            blocks += [tag("p", heading), tag("pre", "\n".join(lines))]
        return untypeset("".join(blocks))

    def _sections(self) -> list[tuple[str, list[str]]]:
        verdicts = [verdict_text(self._compiled.graph, example) for example in self.examples]
        wide = max(map(len, verdicts), default=0)
        futures = [f"{v:{wide}}  {e.text}" for v, e in zip(verdicts, self.examples, strict=True)]
        sets = [f"{'∪' if i else ' '} {each}" for i, each in enumerate(self.product_sets)]
        if self.size is None or self.size.sets + self.size.ending_sets > len(sets):
            sets.append("∪ …" if sets else "(none is short enough to list)")
        case = sample_case(self._compiled.graph)[1]
        heading = "Example futures" + " of one case" * self._of_a_total + f" ({case})" * bool(case)
        return [
            (f"{heading}:", futures or ["(none is short enough to list)"]),
            (f"Decomposition: {self._count()} {self._cost()}", sets),
            self._graph_section(),
            *(
                (f"For {each.text}. {title}", lines)
                for each in self._second
                for title, lines in each._sections()
            ),
        ]

    def _count(self) -> str:
        if self.size is None:
            return "a disjoint union of product sets, from a graph too large to count them."
        sets, ending = self.size.sets, self.size.ending_sets
        if ending and not sets:
            return f"a disjoint union of {_many(ending)} product sets, in which the case ends."
        text = f"a disjoint union of {_many(sets)} product set{'s' * (sets != 1)}"
        return text + (f", and {_many(ending)} more in which the case ends." if ending else ".")

    def _cost(self) -> str:
        if self._timed or self._model_timed:
            return "Gaps are continuous, so these are sampled and cannot be enumerated."
        graph = self._compiled.graph
        if graph.splits:
            return "Fields are sampled, and cannot be enumerated."
        if graph.horizon[graph.start] == math.inf:
            return "No number of events is sure to decide it, so enumeration may never finish."
        if self.size is None:
            return f"Enumeration may have to go {graph.horizon[graph.start]:,.0f} events deep."
        calls = self.size.prefixes
        text = f"Enumeration takes {_many(calls)} model call{'s' * (calls != 1)}"
        if self._any_model:
            return f"{text} on a model with one mark besides those named, and more on a larger one."
        return f"{text}."

    def _graph_section(self) -> tuple[str, list[str]]:
        network, lines = self.graph, []
        label = dict(network.nodes(data="label"))
        open_nodes = [node for node in network if network.out_degree(node)]
        for node in open_nodes[:_NODES_LISTED]:
            edges = [f"{text} → {label[t]}" for _, t, text in network.out_edges(node, data="label")]
            if len(edges) > _EDGES_LISTED:
                edges[_EDGES_LISTED:] = ["…"]
            lines += [f"{'' if i else label[node]:>3}  {edge}" for i, edge in enumerate(edges)]
        whole = network.graph["whole"]
        if len(open_nodes) > _NODES_LISTED or not whole:
            more = f"{len(open_nodes) - _NODES_LISTED:,}" if whole else "many"
            lines.append(f"  …  and {more} more open nodes")
        count = f"{len(network):,} node{'s' * (len(network) != 1)}"
        legend = ' "end" is the case\'s ending.' * self._compiled.graph.can_end
        legend += " t is the time of the event." * bool(len(self._compiled.graph.timer_offset))
        heading = f"Graph: {count if whole else 'expanded as an engine reaches it'}."
        if not open_nodes:
            return heading, [label[network.graph["start"]]]
        return f"{heading} It starts at node 0.{legend}", lines


def _many(count: float) -> str:
    if count == math.inf:
        return "infinitely many"
    return f"{count:,}" if count < 10**12 else f"{Decimal(count):.2e}"
