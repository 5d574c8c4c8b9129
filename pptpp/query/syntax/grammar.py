"""Run the grammar on one statement, and put its complaints in a user's words."""

import functools
import re
from importlib import resources

import lark

from pptpp.errors import quoted, suggestion
from pptpp.query.syntax.source import Span
from pptpp.query.syntax.tree import RESERVED

_TERM = "a term such as τ(a), T(a) or N(a, 10)"
# The name of a mark that was made by binning a number.
_BIN = re.compile(r"\s*((?:<|>=|[\d.]+-)[\d.]+)")
_SHOWN = {
    "NAME": "a mark",
    "WORD": "a field, a level",
    "_TAU": _TERM,
    "NUMBER": "a number",
    "UNIT": "a unit (ms, s, min, h, d, w, mo, y, bd, bh or t)",
    "RELATION": "a comparison such as <=",
    "DIRECTION": '"followed" or "preceded"',
    "$END": "the end of the query",
    **{name: quoted(sign) for name, sign in [("LPAR", "("), ("LSQB", "["), ("EQUAL", "=")]},
    **{name: quoted(sign) for name, sign in [("COMMA", ","), ("RPAR", ")"), ("RSQB", "]")]},
    "RBRACE": '"}"',
    "DOT": '"." and a field',
    "_P": "a summary such as P(…) or E[…]",
    "TIMES": '"*"',
    "_AT": '"at" and a time',
    **{
        f"_{word.upper()}": quoted(word)
        for word in ("and", "or", "in", "then", "after", "before", "by", "no", "between", "within")
    },
}
_FORMS = ["tau", "T", "N", "X", "P", "E", "min", "median", "quantile", "every", "never", "not"]
_FORMS += ["sum", "max", "first", "last", "coalesce", "total", "date"]
_FOREIGN = {"&": "and", "&&": "and", "∧": "and", "||": "or", "∨": "or", "!": "not", "¬": "not"}
_FOREIGN |= {"~": "not", "inf": "never", "=<": "<=", "=>": ">=", "<>": "!="}
_FOREIGN |= {"mean": "E", "count": "N", "time": "T", "prob": "P"}
_UNITS = {"mil": "ms", "ms": "ms", "s": "s", "mi": "min", "h": "h", "d": "d", "w": "w"}
_UNITS |= {"mo": "mo", "y": "y"}


@functools.cache
def _grammar() -> lark.Lark:
    text = resources.files(__package__).joinpath("grammar.lark").read_text(encoding="utf-8")
    return lark.Lark(
        text,
        parser="lalr",
        start=["start", "plan"],
        propagate_positions=True,
        maybe_placeholders=True,
    )


def parse_statement(place: Span, text: str, start: str = "start") -> lark.Tree:
    """Lark's tree for `text`, which stands at `place`."""
    parser = _grammar().parse_interactive(text, start)
    done = 0
    try:
        for token in parser.iter_parse():
            last, done = done, token.end_pos or 0
        last = done
        return parser.feed_eof()
    except lark.UnexpectedInput as fault:
        # The lexer fails before a token is handed out, and the parser after.
        taken = done > 0 and isinstance(fault, lark.UnexpectedToken) and fault.token is token
        good = text[: last if taken else done]
    found = re.compile(r"\s*(\"[^\"]*\"|\w+|[&|<>=]+|\S?)").match(text, len(good))
    assert found
    if good.rstrip().endswith(("(", "{", ",")):
        found = _BIN.match(text, len(good)) or found
    raise place.within(*found.span(1)).error(_complaint(good, found[1], start))


def _complaint(good: str, found: str, start: str) -> str:
    """What is wrong with `found`, given the `good` text before it."""
    parser = _grammar().parse_interactive(good, start)
    parser.exhaust_lexer()
    expected = parser.accepts()
    # Wherever a term or a sum may stand, these would only lengthen the list.
    expected -= {"_P"} if "_TAU" in expected else {"TIMES"} if "OVER" in expected else set()
    wanted = [words for name, words in _SHOWN.items() if name in expected]
    either = " or ".join(filter(None, [", ".join(wanted[:-1]), *wanted[-1:]]))
    if not found:
        return f"the query stops early: expected {either}."
    return f"expected {either}.{_advice(good, found, expected)}"


def _advice(good: str, found: str, expected: set[str]) -> str:
    if "NAME" in expected:
        if found in RESERVED or found[0].isdigit() or _BIN.match(found):
            return f" To mean the mark, put it in quotes: {quoted(found)}."
        if found in ("[", "("):
            return " A set of marks takes braces, as in {a, b}."
        return ' Marks take plain double quotes, as in "ER Triage".' * (found in "'‘’“”„`")
    if "DOT" in expected and found in "(),":
        return " An aggregate takes a set of marks and a field, as in sum(order.amount)."
    if found == ":" or ("WORD" in expected and found not in ("]", "}", ")")):
        return ' A name with spaces or signs in it goes in quotes, as in "org:resource".'
    if found in ("P", "E", "+", "*") and re.match(r"\s*[PE]\s*[(\[]", good):
        return " Two summaries make a difference or a ratio, as in P(F) - P(G) or E[x] / E[y]."
    if "DAY" in expected and re.match(r'"\d{4}-', found):
        return " A date takes no quotes."
    if found == "do":
        return " A plan follows a bar, as in P(T(pay) <= 7d | do(remind at 2h))."
    if "UNIT" in expected and found.lower() in ("business", "working"):
        return ' Business days are "bd", and business hours "bh".'
    if found in ("P", "E") and re.search(r"[*/+-]\s*$", good):
        return " Arithmetic goes inside a summary, as in E[100 * N(a)]."
    if found == "mean" and good.strip():
        return " For a field's mean, write E[sum(order.amount)] / E[N(order)]."
    glued = good[-1:] + found
    if meant := _FOREIGN.get(glued) or _FOREIGN.get(found):
        return f" Did you mean {quoted(meant)}?"
    if found.lower() in RESERVED and found not in RESERVED:
        return f" Did you mean {quoted(found.lower())}?"
    if "UNIT" in expected and re.match(r"[a-z]+\d", found):
        return " A duration has one unit, as in 90min."
    if "UNIT" in expected:
        for start, unit in _UNITS.items():
            if found.lower().startswith(start) or (found, unit) == ("m", "min"):
                return f" Did you mean {quoted(unit)}?"
    if "_TAU" in expected and found[0].isalpha():
        return suggestion(found, set(_FORMS) - {found}) or (
            f" To ask whether {found} occurs, write τ({found}) < never."
        )
    if found == "before":
        return " To put two events in order, compare their numbers: τ(a) < τ(b)."
    after_word = re.search(r"[^\W\d]\w*$", good[-40:])
    if after_word and found not in "[(" and {"_THEN", "RBRACE", "COMMA", "_AND"} & expected:
        return ' A mark with spaces or signs in it goes in quotes, as in "ER Triage".'
    return ""
