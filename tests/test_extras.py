"""What needs an extra says how to install it."""

import sys
import tomllib
from pathlib import Path

import pytest

import pptpp
from pptpp.models import LanguageModel

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("transformers", "huggingface", lambda: LanguageModel("any")),
        ("distributed", "dask", lambda: pptpp.Cluster(workers=1)),
    ],
)
def test_a_missing_extra_is_named(module, extra, use, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(pptpp.Error, match=rf'pip install "\.\[{extra}\]"'):
        use()
    assert module in " ".join(PROJECT["optional-dependencies"][extra])
