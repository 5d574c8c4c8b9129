"""The manual's tables. Its Python blocks run with those of the other pages."""

import re
from pathlib import Path

import pytest

from pptpp.query import compile_query
from tests.query.random_queries import random_cases

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
WRAPPERS = {"Set": "X[1] in {}", "Occurrence": "τ({})"}
WRAPPERS |= dict.fromkeys(["Term", "Formula", "Query", "Question"], "{}")


def _examples():
    for table in re.findall(r"(?:^\|.*\n)+", PAGE, re.MULTILINE):
        header, _, *rows = [re.split(r"(?<!\\)\|", row)[1:] for row in table.splitlines()]
        wrapper = WRAPPERS.get(header[0].strip())
        for cells in rows if wrapper else []:
            for text in re.findall(r"`(.+?)`", cells[0] + "".join(cells[2:]).replace("\\", "")):
                text = text.replace("\\|", "|")
                yield f"{text}; X[1]" if text.startswith("let ") else wrapper.format(text)


def test_the_tables_were_found():
    assert len(list(_examples())) > 50


@pytest.mark.parametrize("text", list(_examples()))
def test_every_example_in_a_table_runs(text):
    marks = ["a", "b", "c", "ER Triage", "7", "CRP", "Leucocytes"]
    fields = {"amount": float, "team": ("north", "south"), "org:resource": ("Team 7",)}
    compiled = compile_query(text, marks, unit="h", timed=True, ends=True, fields=fields)
    case = random_cases(1)
    for part in getattr(compiled, "parts", [compiled]):
        node, _ = part.graph.follow(case.mark, case.time, True, facts=case.facts)
        assert part.graph.decided[node]
