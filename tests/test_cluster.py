"""A real cluster of two processes on loopback gives what one process gives."""

import ipaddress
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp.cli import main
from pptpp.models.helpdesk import Helpdesk
from tests.known import steady_shop

dask = pytest.importorskip("dask")
psutil = pytest.importorskip("psutil")
pytest.importorskip("distributed")

DESK, NAME = Helpdesk(), "pptpp.models.helpdesk:Helpdesk"
QUICK = {"budget": 200, "seed": 3}
QUERY = "T(close) <= 4h"


@pytest.fixture(scope="module")
def cluster():
    with pptpp.Cluster(2) as started:
        yield started


@pytest.fixture
def large(monkeypatch):
    """Makes a few hundred rows too many for one process to read."""
    monkeypatch.setattr("pptpp.cluster.partitions.ROWS_A_READ", 150)


def tickets(cases):
    """An export in order of time, on a clock of whole hours so that events tie."""
    frame = pptpp.simulate(DESK, cases, seed=0).to_frame()
    hours = (
        frame["time"] + np.random.default_rng(0).uniform(0, 40, cases)[frame["case"].astype(int)]
    )
    frame["time"] = pd.Timestamp("2025-03-11 09:00") + pd.to_timedelta(hours.round(), "h")
    frame = frame.sort_values("time", kind="stable")
    # One row alone falls on a day above 12, which settles the order of day and month.
    return frame.iloc[: (frame["time"] < "2025-03-13").sum() + 1].reset_index(drop=True)


def partitioned(frame, folder, files=5):
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
        (folder / f"batch={number}").mkdir(parents=True)
        part = folder / f"batch={number}" / "rows.parquet"
        frame.iloc[rows].to_parquet(part, index=False, row_group_size=100)
    return folder


def assert_same(one, other):
    columns = ["case", "value", "stderr", "calls", "now", "error"]
    one, other = (
        frame[columns]
        .astype({"case": str, "error": "string"})
        .sort_values("case", kind="stable", ignore_index=True)
        for frame in (one, other)
    )
    pd.testing.assert_frame_equal(one, other, check_dtype=False, atol=1e-5)


VARIATIONS = {
    "typed": lambda frame: frame.astype({"case": int, "mark": "category"}),
    "day first": lambda frame: frame.assign(time=frame["time"].dt.strftime("%d/%m/%Y %H:%M")),
    "newest first": lambda frame: frame[::-1],
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "numbers": lambda frame: frame.assign(time=frame["time"].astype("int64") % 1e12 / 3.6e9 + 0.1),
    "unknown mark": lambda frame: frame.assign(mark=frame["mark"].mask(frame.index == 0, "odd")),
}


@pytest.mark.parametrize("variation", VARIATIONS)
def test_cases_spread_over_files_get_the_answers_of_one_process(
    cluster, large, tmp_path, variation
):
    folder = partitioned(VARIATIONS[variation](tickets(120)), tmp_path / "log")
    cluster.ask(DESK, QUERY, folder, output=tmp_path / "answers", **QUICK)
    assert len(list((tmp_path / "answers").iterdir())) > 1
    assert_same(pd.read_parquet(tmp_path / "answers"), pptpp.ask(DESK, QUERY, folder, **QUICK))


def test_many_shards_and_any_other_source_give_the_same_table(cluster, tmp_path, monkeypatch):
    frame, queries = tickets(30), {"next": "X[1]", "soon": QUERY}
    expected = pptpp.ask(DESK, queries, frame, now="2025-03-12", **QUICK)
    assert_same(cluster.ask(DESK, queries, frame, now="2025-03-12", **QUICK), expected)
    monkeypatch.setattr("pptpp.cluster.sharding.EVENTS_A_SHARD", 5)
    monkeypatch.setattr("pptpp.cluster.partitions.ROWS_A_READ", 30)
    found = cluster.ask(DESK, queries, partitioned(frame, tmp_path), now="2025-03-12", **QUICK)
    assert found["case"].tolist() == expected["case"].tolist()
    assert_same(found, expected)


@pytest.mark.parametrize("rows", [150, 10**7])
def test_what_was_watched_is_that_of_the_whole_log(cluster, tmp_path, monkeypatch, rows):
    monkeypatch.setattr("pptpp.cluster.partitions.ROWS_A_READ", rows)
    frame = tickets(200).assign(ref=lambda rows: rows["case"], case="all")
    model = pptpp.fit(pptpp.read_log(frame, case="ref"), "semi-markov", epochs=2)
    folder = partitioned(frame, tmp_path / "log")
    expected = pptpp.ask(model, QUERY, folder, **QUICK)
    cluster.ask(model, QUERY, folder, only_open=True, output=tmp_path / "open", **QUICK)
    assert set(expected["status"]) == {"open", "lapsed"}
    assert_same(pd.read_parquet(tmp_path / "open"), expected[expected["status"] == "open"])
    with pytest.raises(pptpp.Error, match="use a newer export"):
        cluster.ask(model, QUERY, folder, now="2025-04-01", **QUICK)


def test_fields_are_read_alike_in_every_shard(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("pptpp.cluster.partitions.ROWS_A_READ", 20)
    frame = tickets(16)
    # One row alone shows that the comma is the decimal sign.
    frame["amount"] = [f"{1 + row % 90},500" for row in range(len(frame) - 1)] + ["0,5"]
    frame["team"] = np.resize(["north", "south", "west"], len(frame))
    frame["mark"] = np.resize(["a", "b"], len(frame))
    folder, model = partitioned(frame, tmp_path), steady_shop()
    assert len(frame) > 20
    expected = pptpp.ask(model, "T(a) <= 1h", folder, **QUICK)
    assert expected["error"].isna().all()
    assert_same(cluster.ask(model, "T(a) <= 1h", folder, **QUICK), expected)


def test_shards_without_an_open_case_leave_the_others_whole(cluster, tmp_path):
    frame = pptpp.simulate(DESK, 20, seed=0).to_frame().iloc[:-1]
    options = {"only_open": True, "reading": {"closing": "close"}, **QUICK}
    cluster.ask(DESK, QUERY, frame, output=tmp_path / "open", **options)
    table = cluster.ask(DESK, QUERY, frame, **options)
    assert table["case"].tolist() == ["19"]
    assert_same(pd.read_parquet(tmp_path / "open"), table)


def test_marks_are_pooled_by_their_count_in_the_whole_log(cluster, large, tmp_path):
    frame = tickets(60)
    folder, reading = partitioned(frame, tmp_path), {"pool": frame["mark"].value_counts().min()}
    assert isinstance(reading["pool"], np.integer)
    found = cluster.ask(DESK, QUERY, folder, reading=reading, **QUICK)
    assert_same(found, pptpp.ask(DESK, QUERY, folder, **QUICK))


def test_a_backtest_is_that_of_one_process(cluster, large, tmp_path):
    folder, reading = partitioned(tickets(300), tmp_path), {"closing": "close"}
    expected = pptpp.backtest(DESK, pptpp.read_log(folder, **reading), QUERY, cuts=300, **QUICK)
    found = cluster.backtest(DESK, folder, QUERY, reading=reading, cuts=300, **QUICK)
    assert found.counts == expected.counts and found.counts["undecided"] > 0
    pd.testing.assert_frame_equal(found.scores, expected.scores, atol=1e-5)


def test_a_bad_row_is_named_and_nothing_is_written(cluster, large, tmp_path):
    frame = tickets(60)
    frame.loc[[0, 150], "mark"] = None
    folder = partitioned(frame.drop(index=0), tmp_path / "log")
    with pytest.raises(pptpp.Error, match="log, row 150: there is no mark"):
        cluster.ask(DESK, QUERY, folder, output=tmp_path / "answers", **QUICK)
    with pytest.raises(pptpp.Error, match="is the input"):
        cluster.ask(DESK, QUERY, folder, output=folder, **QUICK)
    assert os.listdir(tmp_path) == ["log"]
    folder = partitioned(frame, tmp_path / "other")
    with pytest.warns(UserWarning, match=r"bad rows left out: 2\."):
        cluster.ask(DESK, QUERY, folder, reading={"drop_bad_rows": True}, **QUICK)


def test_the_commands_join_a_scheduler(cluster, tmp_path, capsys):
    folder = partitioned(tickets(40), tmp_path / "log")
    shared = ["--scheduler", cluster._client.scheduler.address, "--budget", "200", "--seed", "3"]
    assert (
        main(["ask", NAME, QUERY, "--log", str(folder), "-o", str(tmp_path / "out"), *shared]) == 0
    )
    assert_same(pd.read_parquet(tmp_path / "out"), pptpp.ask(DESK, QUERY, folder, **QUICK))
    assert main(["backtest", NAME, str(folder), QUERY, *shared]) == 0
    assert "brier" in capsys.readouterr().out
    assert main(["ask", NAME, QUERY, *shared]) == 2


def test_a_scheduler_that_does_not_answer_is_an_error():
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(pptpp.Error, match="Cannot join"):
            pptpp.Cluster(scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


def test_a_local_cluster_listens_on_loopback_only(cluster):
    pids = [os.getpid(), *cluster._client.run(os.getpid).values()]
    sockets = [each for pid in pids for each in psutil.Process(pid).net_connections()]
    hosts = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts)


def test_a_worker_that_is_killed_loses_and_doubles_no_case(cluster, tmp_path):
    folder, options = partitioned(tickets(600), tmp_path / "log"), {"budget": 1000, "seed": 3}
    victim = min(cluster._client.run(os.getpid).values())
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(cluster.ask, DESK, QUERY, folder, output=tmp_path / "out", **options)
        while not (written := list(tmp_path.glob(".*/part-*"))) and not run.done():
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        run.result(timeout=120)
    assert 0 < len(written) < len(os.listdir(tmp_path / "out"))
    assert victim not in cluster._client.run(os.getpid).values()
    assert_same(pd.read_parquet(tmp_path / "out"), pptpp.ask(DESK, QUERY, folder, **options))
