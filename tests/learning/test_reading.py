"""A model reads later logs as it read its training log, and keeps no more of that than it needs."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pptpp
from pptpp import learning
from pptpp.cli import main
from pptpp.learning.reading import as_log
from tests.exports import FIRST, export

QUERY, QUICK = "T(close) <= 7d", {"budget": 200, "seed": 0}
TINY = {"options": {"width": 4, "hidden": 4, "components": 2}, "epochs": 1}
FRAME = export("still open", a_day=2)
FRAME = FRAME.assign(priority=np.where(FRAME["case"] % 2, "high", "low"))


def values(model, source, **options):
    table = pptpp.ask(model, QUERY, source, **QUICK, **options)
    return table.set_index("case")["value"]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A file that a guess would misread, and a model of it that has been saved and loaded."""
    folder = tmp_path_factory.mktemp("desk")
    rows = FRAME.rename(columns={"case": "ref", "time": "changed"})
    rows = rows.assign(customer=rows["ref"] % 7, time=FIRST, lifecycle="complete")
    rows = pd.concat([rows, rows.assign(lifecycle="schedule", mark="plan")])
    rows.to_csv(folder / "desk.csv", index=False, date_format="%d/%m/%Y %H:%M:%S")
    reading = {"case": "ref", "time": "changed", "lifecycle": "complete", "until": "2025-05-01"}
    log = pptpp.read_log(folder / "desk.csv", attributes="priority", **reading)
    pptpp.save(pptpp.fit(log, **TINY), folder / "model")
    return pptpp.load(folder / "model"), log, folder


def test_a_file_gives_the_same_answers_with_nothing_but_its_name(desk, capsys):
    model, log, folder = desk
    truth = values(model, log)
    pd.testing.assert_series_equal(values(model, folder / "desk.csv"), truth)
    pd.testing.assert_series_equal(values(model, log.to_frame()), truth)
    flags = ["--log", str(folder / "desk.csv"), "--open", "--json", "--budget=200", "--seed", "0"]
    main(["ask", str(folder / "model"), QUERY, *flags])
    listed = {row["case"]: row["value"] for row in json.loads(capsys.readouterr().out)}
    assert listed == pytest.approx(truth[~log.finished].to_dict(), rel=1e-4)


def test_a_few_live_cases_are_read_in_the_training_logs_way(desk, tmp_path, capsys):
    rows = "9,03/06/2025 10:00:00,open,low,complete\n8,04/06/2025 10:00:00,open,low,complete\n"
    (tmp_path / "live.csv").write_text(f"ref,changed,mark,priority,lifecycle\n{rows}")
    main(
        [
            "ask",
            str(desk[2] / "model"),
            QUERY,
            "--log",
            str(tmp_path / "live.csv"),
            "--open",
            "--json",
        ]
    )
    listed = json.loads(capsys.readouterr().out)
    assert [row["now"][:10] for row in listed] == ["2025-06-04"] * 2


def test_a_log_that_was_read_otherwise_is_refused(desk):
    model, _, folder = desk
    with pytest.raises(pptpp.Error, match=r'attribute "priority".*read without it'):
        values(model, pptpp.read_log(FRAME))
    assert values(model, pptpp.read_log(FRAME), attributes={"priority": None}).notna().all()
    both = pd.read_csv(folder / "desk.csv").rename(columns={"customer": "case"})
    options = {"time": "changed", "lifecycle": "complete", "attributes": "priority"}
    with pytest.raises(pptpp.Error, match='read with case="ref"'):
        values(model, pptpp.read_log(both, **options))


def test_a_misspelt_level_is_an_error_in_its_row_and_a_new_one_is_noted(desk):
    frame = FRAME[FRAME["mark"] == "open"][:3].assign(priority=["high", "High", "urgent"])
    table = pptpp.ask(desk[0], QUERY, frame, **QUICK)
    assert table["error"].notna().tolist() == [False, True, False]
    assert 'Did you mean "high"' in table["error"][1] and '"urgent"' in table["notes"][2]


def test_one_instant_gets_one_answer_in_any_zone():
    frame = FRAME[["case", "time", "mark"]]
    utc = frame.assign(time=frame["time"].dt.tz_localize("UTC"))
    local = utc.assign(time=utc["time"].dt.tz_convert("America/New_York").map(str))
    log = pptpp.read_log(local[utc["time"].dt.hour > 8])
    utc = utc[utc["time"].dt.hour > 8]
    model = pptpp.fit(log, **TINY)
    assert model.conventions.calendar
    truth = values(model, log)
    for source in (utc, log.to_frame()):
        pd.testing.assert_series_equal(values(model, source), truth)
    noon = pd.Timestamp("2025-07-01 16:00Z")
    assert noon.tz_convert(model.conventions.zone).hour == 12


def test_a_now_long_after_a_busy_log_is_refused_unless_it_was_watched(desk):
    frame = export("still open", a_day=10).assign(priority="low")
    few = pptpp.read_log(frame, attributes="priority").take([0, 1, 2, -1])
    assert values(desk[0], few, now="2025-04-30 01:00").notna().all()
    with pytest.raises(pptpp.Error, match="use a newer export"):
        values(desk[0], pptpp.read_log(frame, attributes="priority"), now="2025-05-07")
    watched = pptpp.read_log(frame, attributes="priority", until="2025-05-07").take([0, 1])
    assert values(desk[0], watched, now="2025-05-07").notna().all()


def test_a_saved_model_holds_no_pooled_mark_and_no_level_of_one_case(tmp_path):
    frame = FRAME.assign(email=FRAME["case"].map("client{}@example.org".format))
    notes = frame[frame["mark"] == "assign"][:5]
    frame = pd.concat([frame, notes.assign(mark=notes["case"].map("rang client{}".format))])
    model = pptpp.fit(pptpp.read_log(frame, pool=3, attributes=["email", "priority"]), **TINY)
    pptpp.save(model, tmp_path / "model")
    assert b"client" not in (tmp_path / "model").read_bytes()
    assert values(pptpp.load(tmp_path / "model"), frame).notna().all()


def test_what_a_small_file_cannot_show_of_its_columns_is_remembered(tmp_path):
    days = pd.date_range("2025-03-13", periods=40).strftime("%d/%m/%Y")
    events = pd.DataFrame(
        [
            (f"u{n % 5}", n // 5, day, clock, activity, stage, ("7", "157", "7a", "7b")[n % 4])
            for n, day in enumerate(days)
            for clock, activity, stage in (
                ("01:00", "open", "complete"),
                ("01:30", "work", "start"),
                ("04:00", "work", "complete"),
            )
        ],
        columns=["user", "session", "date", "time", "activity", "lifecycle", "article"],
    )
    log = pptpp.read_log(events, case=["user", "session"], timezone="CET", attributes="article")
    pptpp.save(pptpp.fit(log, "poisson", epochs=1), tmp_path / "model.pptpp")
    model = pptpp.load(tmp_path / "model.pptpp")
    live = events[events["date"] == "02/04/2025"][:2]
    again = as_log(model, live).to_frame()
    opened = pd.Timestamp("2025-04-01 23:00Z")
    assert again.to_numpy().tolist() == [["u0/4", opened, "open", "7"]]
    answers = pptpp.ask(model, "T(work) <= 1h", pl.from_pandas(live).lazy(), now="2025-04-02 03:00")
    assert list(answers["now"]) == [opened + pd.Timedelta("2h")]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A model of orders whose amounts have decimal commas, and whose shops are numbered."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"case": np.arange(90) // 3, "time": random.uniform(0, 9, 90)})
    rows["amount"] = [f"{cents / 100:.2f}".replace(".", ",") for cents in range(99_000, 99_090)]
    rows["shop"] = random.choice(["7", "8", "web", "app", "mail"], 90)
    log = pptpp.read_log(rows, fields=["amount", "shop"], unit="d", finished=True)
    path = tmp_path_factory.mktemp("shop") / "model"
    pptpp.save(learning.fit(log, **TINY), path)
    return pptpp.load(path), log


def test_fields_are_read_in_a_small_file_as_they_were_in_training(shop):
    model, log = shop
    rows = pd.DataFrame({"case": 1, "time": [0, 2], "amount": ["1.250", "9"], "shop": [7, 8]})
    small = as_log(model, rows)
    assert small.fields["amount"].tolist() == [1250, 9]
    assert small.field_kinds["shop"] == ("7", "8")
    assert pptpp.evaluate(model, log.to_frame()).nll == pptpp.evaluate(model, log).nll
    with pytest.raises(pptpp.Error, match='row 1, column "amount": "soon" is not a number'):
        as_log(model, rows.assign(amount=["5", "soon"]))
    with pytest.raises(pptpp.Error, match='no column "shop"'):
        as_log(model, rows.drop(columns="shop"))
    with pytest.raises(pptpp.Error, match='field "shop", and this log was read without it'):
        as_log(model, pptpp.read_log(rows, fields={"amount": float}, decimal=",", mark=False))
    assert as_log(model, [[(0, "event", {"amount": 5})]]).fields["shop"].tolist() == [-1]


def test_a_history_with_fields_is_answered_as_the_same_case_of_a_log(shop):
    model, query = shop[0], "T(event) <= 1d"
    history = [(0, "event", {"amount": 990.5, "shop": 7}), (1, "event"), (2, "event", {"shop": 9})]
    answer = pptpp.ask(model, query, history, **QUICK)
    assert 'no value "9" of "shop"' in answer.notes[0]
    row = pptpp.ask(model, query, pptpp.read_log([history], unit="d", until=2), **QUICK).iloc[0]
    assert row["value"] == pytest.approx(answer.value, rel=1e-5) and '"9"' in row["notes"]
    bare = pptpp.ask(model, query, [event[:2] for event in history], **QUICK)
    assert bare.value != answer.value
    for fields, message in [
        ({"amout": 5}, 'Event 1 .* "amout", which the model lacks. Did you mean "amount"'),
        ({"amount": "much"}, 'Event 1 .* "much" is not a number'),
        ({"shop": "Web"}, 'Did you mean "web"'),
    ]:
        with pytest.raises(pptpp.Error, match=message):
            pptpp.ask(model, query, [(0, "event", fields)], **QUICK)
