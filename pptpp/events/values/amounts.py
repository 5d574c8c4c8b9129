"""Amounts as accounts write them: with a currency or per cent sign, and debits in brackets."""

import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import quoted
from pptpp.events.values.numerals import is_number
from pptpp.events.values.table import BadValue, flags

_CODES = "USD EUR GBP CHF JPY CNY RMB INR CAD AUD NZD BRL MXN SEK NOK DKK PLN CZK HUF RON TRY ZAR"
_CODES += r" SGD HKD KRW RUB AED ILS kr\.? zł Kč Ft Fr\. Rs\.? 円 元"
_SIGN = rf"(?:US|AU|CA|NZ|HK|[ACRS])?\$|[\p{{Sc}}%]|{'|'.join(_CODES.split())}"
_BLANKS = r"[\s\pZ]*"


def plain_numbers(text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Each amount as a plain numeral, and the sign that it had, if any. Other text is unchanged.

    >>> written = pa.chunked_array([["($1,200.50)", "5-", "12,- €", "$ -", "A-1"]])
    >>> plain_numbers(written)[0].to_pylist()
    ['-1,200.50', '-5', '12', '0', 'A-1']
    """
    if is_number(text).sum() == len(text) - text.null_count:
        return text, pa.chunked_array([pa.nulls(len(text), text.type)])
    signs = pc.struct_field(pc.extract_regex(text, f"(?P<sign>{_SIGN})"), "sign")
    plain = pc.replace_substring_regex(
        text, f"{_BLANKS}(?:{_SIGN}){_BLANKS}", "", max_replacements=1
    )
    for written, meant in (
        (r"^[-–]$", "0"),
        (r"(\d)[.,][-–]+$", r"\1"),
        (rf"^\({_BLANKS}(.*\d){_BLANKS}\)$", r"-\1"),
        (rf"^(.*\d){_BLANKS}-$", r"-\1"),
        (rf"^[-–−]{_BLANKS}", "-"),
    ):
        plain = pc.replace_substring_regex(plain, written, meant)
    numbers = is_number(plain)
    return pc.if_else(numbers, plain, text), pc.if_else(numbers, signs, None)


def refuse_mixed_signs(text: pa.ChunkedArray, signs: pa.ChunkedArray) -> None:
    """Dollars and euros cannot be added up, and nor can 5% and 0.05."""
    if not len(found := pc.drop_null(signs)):
        return
    differs = flags(pc.not_equal(signs, found[0]))
    if found[0].as_py() == "%":
        differs |= flags(signs.is_null()) & is_number(text) & flags(pc.not_equal(text, "0"))
    if differs.any():
        row, first = int(differs.argmax()), int(flags(signs.is_valid()).argmax())
        raise BadValue(
            row,
            f"{quoted(text[row].as_py())} is not in the unit of {quoted(text[first].as_py())}, "
            "in the same column. Convert them to one unit.",
        )
