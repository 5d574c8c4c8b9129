"""A report as one HTML file that needs no other, and runs no script."""

import base64
import html
import io
import json
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from pptpp import __version__
from pptpp.errors import Error
from pptpp.output.report import Report

# A browser grows slow on more rows than this, and no one reads them.
MOST_ROWS = 1000
_COLUMNS = re.compile(r'<meta name="pptpp-columns" content="([^"]*)">')
# XML forbids the controls, and the others would reorder the text around them.
_UNSEEN = re.compile("[\0-\x08\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FIGURES = re.compile(r"[-+]?\.?\d|never$|not known$|$")


def page_of(report: Report, columns: Sequence[str]) -> bytes:
    """The page in UTF-8. It keeps the `columns` of the data, which tell what kind it is."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pptpp.output", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        report=report,
        columns=json.dumps(columns),
        drawn=_drawn,
        cells=_cells,
        version=__version__,
    )
    return _spelt_out(page).encode()


def page_columns(path: Path) -> set[str]:
    """The columns of the data behind a page; none for any other file."""
    with path.open(encoding="utf-8") as file:
        found = _COLUMNS.search(file.read(10_000))
    return set(json.loads(html.unescape(found[1]))) if found else set()


def _cells(table: pd.DataFrame) -> dict[str, Any]:
    """The rows that are shown, as text, and which columns mostly hold figures."""
    text = table.head(MOST_ROWS).astype(object).fillna("").map(str)
    figures = [
        name != "case" and column.map(_FIGURES.match).notna().mean() > 0.5
        for name, column in text.items()
    ]
    return {"rows": text.to_numpy().tolist(), "figures": figures}


def _drawn(pictures: Sequence[Callable[[], Any]]) -> Iterator[dict[str, str]]:
    """Each picture as the address of an image, in which a browser runs nothing, and its title."""
    from matplotlib import pyplot

    for draw in pictures:
        try:
            ax = draw()
        except Error:
            continue
        svg = io.StringIO()
        # Text stays text, so that the browser's fonts show letters that matplotlib's lack.
        with (
            pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            ax.figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
        pyplot.close(ax.figure)
        content = base64.b64encode(_spelt_out(svg.getvalue()).encode()).decode()
        yield {"source": f"data:image/svg+xml;base64,{content}", "title": ax.get_title()}


def _spelt_out(text: str) -> str:
    return _UNSEEN.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
