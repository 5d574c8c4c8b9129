import pptpp
from pptpp.cli.answer_list import answer_list
from pptpp.models.helpdesk import Helpdesk


def test_ids_stay_text_and_like_notes_are_given_once():
    log = pptpp.read_log({case: [(0, "open")] for case in ("007", "08", "x\ny")}, unit="h")
    table = pptpp.ask(Helpdesk(), "X[1] = close", log, budget=50, seed=0)
    lines = answer_list(
        table.sort_values("case").assign(notes=["Size 15.", "Size 2.5.", "Other."]), None
    ).splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["007", "08", r'"x\ny"']
    assert [line.split()[-1] for line in lines[1:4]] == ["[1]", "[1]", "[2]"]
    assert lines[-2:] == ["[1] Size 15. (The figures are the first row's.)", "[2] Other."]
    assert "not known" in answer_list(table.assign(value=float("nan"), answer=None), None)
    assert answer_list(table[:0], None) == "No case is open."
