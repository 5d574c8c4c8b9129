"""`-o` as a page or a workbook."""

import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp.cli import main

NASTY = ["<script>alert(1)</script>", "=cmd|x", "--></text><a>$x^$", "bell\x07 \u202e 検査"]
MARK = "</pre><img src=x>"
QUERY = f'T("{MARK}") <= 2h'
QUICK = ["--budget", "60", "--seed", "0"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(Path(path).read_text("utf-8"))
        self.text = " ".join(self.texts)
        svgs = [
            base64.b64decode(s.removeprefix("data:image/svg+xml;base64,")) for s in self.sources
        ]
        self.pictures = [" ".join(ElementTree.fromstring(svg).itertext()) for svg in svgs]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    random = np.random.default_rng(0)
    for name, ids in (("past", range(30)), ("log", [*NASTY, *range(30, 50)])):
        rows = pd.DataFrame({"case": np.repeat(np.array(ids, object), 4)})
        rows["time"] = random.exponential(1, (len(ids), 4)).cumsum(1).ravel()
        rows["mark"] = random.choice(["a", MARK], len(rows))
        rows.to_csv(folder / f"{name}.csv", index=False)
    log = pptpp.read_log(folder / "past.csv", unit="h", until="last")
    pptpp.save(pptpp.fit(log, "semi-markov", epochs=3), folder / "model")
    return folder


def test_a_page_of_answers_is_whole_and_keeps_text_as_text(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("pptpp.output.page.MOST_ROWS", 4)
    pd.read_csv("log.csv").head(16).to_csv("few.csv", index=False)
    line = ["ask", "model", QUERY, "--log", str(folder / "few.csv"), *QUICK, "-o"]
    assert main([*line, "a.html"]) == main([*line, "a.html"]) == main([*line, "a.csv"]) == 0
    page = Page("a.html")
    assert not page.tags & {"script", "a", "link"} and str(folder) not in page.text
    assert "The probability that" in page.text and "fitted on 30 cases" in page.text
    assert QUERY in page.texts and set(NASTY[:3]) <= set(page.texts)
    assert all(f"{value:.3g}" in page.texts for value in pd.read_csv("a.csv")["value"])
    (picture,) = page.pictures
    assert all(name in picture for name in [*NASTY[:3], "検査"])
    monkeypatch.setattr("pptpp.output.page.MOST_ROWS", 3)
    assert main([*line, "a.html"]) == 0 and "first 3 of 4 rows" in Page("a.html").text

    assert main([*line, "a.xlsx"]) == 0
    sheets = pd.read_excel("a.xlsx", sheet_name=None, engine="calamine")
    assert sorted(sheets["Data"]["case"]) == sorted(NASTY)
    np.testing.assert_allclose(sheets["Data"]["value"], pd.read_csv("a.csv")["value"])
    assert QUERY in sheets["About"]["text"].tolist()


def test_each_query_of_a_file_has_its_section(folder, monkeypatch):
    monkeypatch.chdir(folder)
    Path("q.pq").write_text("soon: T(a) <= 1h\nwait: T(a)\n")
    assert main(["ask", "model", "q.pq", "--log", "log.csv", *QUICK, "-o", "q.html"]) == 0
    page = Page("q.html")
    assert {"soon", "wait"} <= set(page.texts) and len(page.pictures) == 2
    assert main(["ask", "model", "T(a)", *QUICK, "-o", "one.html"]) == 0
    assert len(Page("one.html").pictures) == 1


def test_totals_and_differences_have_their_pages(folder, monkeypatch):
    monkeypatch.chdir(folder)
    fan = ["total(N(a, 2h))", "--every", "1h", "--log", "log.csv"]
    assert main(["ask", "model", *fan, *QUICK, "-o", "t.html"]) == 0
    page = Page("t.html")
    assert {"period end", "95%"} <= set(page.texts) and "end of the period" in page.pictures[0]
    gain = "P(T(a) <= 1h | do(rate(a) * 2)) - P(T(a) <= 1h)"
    assert main(["ask", "model", gain, *QUICK, "-o", "d.html"]) == 0
    page = Page("d.html")
    assert "The difference" in page.text and len(page.pictures) == 1
    assert "causal effect only if" in page.texts[page.texts.index("Plan") + 1]


def test_a_backtest_has_its_scores_and_replaces_no_other_page(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    line = ["backtest", "model", "log.csv", "T(a) <= 0.5h", "--finished", *QUICK, "-o"]
    assert main([*line, "b.html"]) == main([*line, "b.xlsx"]) == 0
    brier = pd.read_excel("b.xlsx", "Scores", index_col="score", engine="calamine").iloc[0]
    page = Page("b.html")
    assert brier.name in page.texts and len(page.pictures) == 1
    assert any(text.startswith(f"{brier['model']:.3f}"[:4]) for text in page.texts)
    Path("own.html").write_text("<p>mine</p>")
    for path in ("b.html", "own.html"):
        assert main(["ask", "model", QUERY, "-o", path]) == 2
        assert "is not a table of answers" in capsys.readouterr().err


def test_a_critique_is_a_page_a_workbook_or_a_table(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    rows = pd.read_csv("past.csv")
    rows.assign(time=rows["time"] / 5).to_csv("fast.csv", index=False)
    line = ["critique", "model", "fast.csv", "--budget", "2000", "-o"]
    assert main([*line, "c.html"]) == main([*line, "c.xlsx"]) == main([*line, "c.xlsx"]) == 0
    sheets, page = pd.read_excel("c.xlsx", None, engine="calamine"), Page("c.html")
    misses = sheets["Data"].query("miss")["query"]
    assert list(sheets) == ["Data", "Drift", "About"] and misses.str.contains("<img").any()
    assert misses[0] in capsys.readouterr().out and all(query in page.text for query in misses)
    assert "probabilities miss" in page.pictures[0] and len(page.sources) == 1
    assert main([*line, "past.csv"]) == 2
