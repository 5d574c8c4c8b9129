import re

import pandas as pd
import pytest

from pptpp import Error, read_log

XES = """<?xml version="1.0" encoding="UTF-8"?>
<log xmlns="http://www.xes-standard.org/">
<global scope="event"><string key="concept:name" value="UNKNOWN"/></global>
<trace>
  <event>
    <string key="concept:name" value="a &amp; b"><string key="concept:name" value="no"/></string>
    <string key="lifecycle:transition" value="START"/>
    <date key="time:timestamp" value="2024-03-01T10:00:00.000+01:00"/>
  </event>
  <event>
    <string key="concept:name" value="a &amp; b"/>
    <string key="lifecycle:transition" value="COMPLETE"/>
    <date key="time:timestamp" value="2024-03-01T12:00:00.000+02:00"/>
  </event>
  <string key="concept:name" value="007"/><int key="Age" value="40"/>
</trace>
</log>"""


def test_xes_with_attributes_and_lifecycles(write):
    path = write(XES, "log.xes")
    log = read_log(path, attributes="Age", lifecycle="all")
    assert (list(log.ids), log.marks, list(log.time)) == (["007"], ("a & b",), [0, 1])
    assert list(log.attributes["Age"]) == [40]
    assert read_log(path, lifecycle="join").marks == ("a & b+complete", "a & b+start")
    assert list(read_log(path, lifecycle="complete").to_frame().time) == [
        pd.Timestamp("2024-03-01T10:00Z")
    ]
    with pytest.raises(Error, match='Did you mean "complete"'):
        read_log(path, lifecycle="complet")


def test_xes_that_is_cut_short_or_declares_entities_is_refused(write):
    with pytest.raises(Error, match="cut short"):
        read_log(write(XES.removesuffix("</log>"), "log.xes"))
    declared = XES.replace("<log ", '<!DOCTYPE log [<!ENTITY x "more">]><log ')
    with pytest.raises(Error, match="entities are not expanded"):
        read_log(write(declared.replace("&amp;", "&x;"), "log.xes"))


def test_xes_without_times_is_marks_alone(write):
    log = read_log(write(re.sub("<date.*", "", XES), "log.xes"))
    assert (log.time, log.marks) == (None, ("a & b",))


@pytest.mark.parametrize(
    ("keys", "mark"),
    [
        ("concept:name lifecycle:transition", "a & b"),
        ("concept:name 'the code'", "a & b+157"),
        ("the code", "157"),
        ("absent", "a & b"),
    ],
)
def test_a_classifier_gives_the_marks_and_a_string_is_a_category(write, keys, mark):
    content = XES.replace("<event>", '<event><string key="the code" value="157"/>')
    path = write(
        content.replace("<trace>", f'<classifier name="c" keys="{keys}"/><trace>'), "a.xes"
    )
    log = read_log(path, attributes="the code")
    assert (log.marks, list(log.attributes["the code"])) == ((mark,), ["157"])
