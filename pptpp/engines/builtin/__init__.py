"""Engines by name, and what "auto" picks."""

from collections.abc import Sequence

from pptpp.engines.builtin.beam import Beam
from pptpp.engines.builtin.exact import Exact, enumeration_calls
from pptpp.engines.builtin.hybrid import Hybrid
from pptpp.engines.builtin.importance import Importance
from pptpp.engines.builtin.naive import Naive
from pptpp.engines.builtin.tree import Tree
from pptpp.engines.engine import Engine
from pptpp.errors import Error, quoted, suggestion
from pptpp.protocol import Sites
from pptpp.query import Compiled

ENGINES: dict[str, Engine] = {
    engine.name: engine for engine in (Exact(), Naive(), Importance(), Beam(), Hybrid(), Tree())
}


def choose(engine: str | Engine, queries: Sequence[Compiled], sites: Sites, budget: int) -> Engine:
    """The engine that a user named. "auto" is `Exact` where that surely fits, and else `Tree`."""
    if isinstance(engine, Engine):
        return engine
    if isinstance(engine, str) and engine in ENGINES:
        return ENGINES[engine]
    if engine != "auto":
        names = ["auto", *ENGINES]
        raise Error(
            f"There is no engine {quoted(str(engine))}.{suggestion(str(engine), names)} Give one "
            f"of {', '.join(names)}, or an instance of your own subclass of pptpp.Engine."
        )
    room = min(budget, 2**24 // len(queries[0].graph.marks))
    if not sites.random and sum(enumeration_calls(query.graph) for query in queries) <= room:
        return ENGINES["exact"]
    return ENGINES["tree"]
