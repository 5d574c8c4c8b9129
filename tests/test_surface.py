"""The API page and the public names agree."""

import importlib
import re
from pathlib import Path

import pptpp

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")


def names_in(text):
    return set(re.findall(r"`(\w+)[`(]", text))


def test_the_page_lists_exactly_the_names_of_the_package():
    table = PAGE.split("## `pptpp`")[1].strip().split("\n\n")[0]
    first_column = " ".join(row.split("|")[1] for row in table.splitlines())
    assert names_in(first_column) == set(pptpp.__all__)
    assert all(getattr(pptpp, name) is not None for name in pptpp.__all__)


def test_each_name_that_the_page_gives_to_a_module_is_in_it():
    rows = re.findall(r"^\| `(pptpp\.[\w.]+)` \|(.*)", PAGE, re.M)
    assert rows
    for module, cell in rows:
        assert names_in(cell) <= set(dir(importlib.import_module(module))), module
