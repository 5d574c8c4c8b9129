"""The built-in engines, made of the same public parts as a user's, and what "auto" picks."""

from collections.abc import Sequence

from pptpp.engines.budget.allocation import Independent
from pptpp.engines.builtin.beam import Beam
from pptpp.engines.builtin.exact import EXACT, enumeration_calls
from pptpp.engines.builtin.hybrid import HYBRID
from pptpp.engines.builtin.tree import TREE
from pptpp.engines.engine import Engine, Proposal
from pptpp.engines.rounds import MOST_CELLS
from pptpp.errors import Error, quoted, suggestion
from pptpp.protocol import Sites
from pptpp.query import Compiled

NAIVE = Engine(proposal=Proposal(restricts=False), allocation=Independent(), name="naive")
IMPORTANCE = Engine(allocation=Independent(), name="importance")
ENGINES = {engine.name: engine for engine in (EXACT, NAIVE, IMPORTANCE, Beam(), HYBRID, TREE)}


def choose(engine: str | Engine, queries: Sequence[Compiled], sites: Sites, budget: int) -> Engine:
    """The engine that a user named. "auto" is `Exact` where that surely fits, and else `Tree`."""
    if isinstance(engine, Engine):
        return engine
    if isinstance(engine, str) and engine in ENGINES:
        return ENGINES[engine]
    if engine == "instant":
        raise Error('The engine "instant" serves only ask and backtest. Leave the engine out here.')
    if engine != "auto":
        names = ["auto", *ENGINES, "instant"]
        raise Error(
            f"There is no engine {quoted(str(engine))}.{suggestion(str(engine), names)} Give one "
            f"of {', '.join(names)}, or a pptpp.Engine."
        )
    room = min(budget, MOST_CELLS // len(queries[0].graph.marks))
    if not sites.random and sum(enumeration_calls(query.graph) for query in queries) <= room:
        return EXACT
    return TREE
