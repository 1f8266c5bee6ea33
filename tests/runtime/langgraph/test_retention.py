"""Rows that were deleted on purpose, and rows whose anchors were lost with their machine."""

import json
import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.types import Command

import moorlog
from moorlog.runtime.langgraph import load
from moorlog.runtime.langgraph.audit.comparison import Comparison
from tests.runtime.langgraph.graphs import THREAD, line, sql

OTHER = {"configurable": {"thread_id": "other"}}


@pytest.fixture
def saver(sqlite, machine):
    saver = machine(sqlite)
    for config in (THREAD, THREAD, OTHER):
        line(saver, "a").invoke({"log": []}, config)
    saver.flush()
    return saver


@pytest.fixture
def ids(saver, sqlite):
    """The thread's checkpoint ids, oldest first."""
    return sorted(it.checkpoint["id"] for it in sqlite.list(THREAD))


@pytest.fixture
def run(command, store, log_dir):
    def run_command(name, *arguments, code=0, location=store):
        done = command("langgraph", name, location, "--log", log_dir, "--json", *arguments, code=code)
        return json.loads(done.stdout)

    return run_command


def test_a_deleted_thread_is_declared_once_and_can_start_again(saver, store, sqlite, run, audit):
    sqlite.delete_thread("t")
    assert len(audit(code=1)) == 6
    assert [run("declare-deleted", "--thread", "t")["declared"] for _ in range(2)] == [6, 0]
    assert audit() == []
    assert line(saver, "a").invoke({"log": []}, THREAD) == {"log": ["a"]}


@pytest.mark.parametrize("flags", [(), ("--thread", "t")])
@pytest.mark.parametrize("is_whole_thread", [True, False])
def test_only_accept_anchors_what_was_deleted_and_put_back(
    is_whole_thread, flags, saver, sqlite, store, ids, run, audit, tmp_path, monkeypatch
):
    monkeypatch.setattr(load, "GRACE_SECONDS", 0)
    with closing(sqlite3.connect(tmp_path / "backup")) as backup:
        sqlite.conn.backup(backup)
        if is_whole_thread:
            saver.delete_thread("t")
        else:
            sql(store, "DELETE FROM checkpoints WHERE thread_id = 't' AND checkpoint_id < ?", ids[2])
            saver.declare_deleted("t", before=ids[2])
        saver.flush()
        backup.backup(sqlite.conn)
    restored = audit(code=1)
    assert len(restored) == (6 if is_whole_thread else 2)
    report = run("backfill", *flags, code=1)
    assert report["anchored"] == report["changes"] == 0 and "deleted" in report["problems"][0]["detail"]
    assert audit(code=1) == restored
    assert run("backfill", *flags, "--accept")["problems"] == audit() == []


def test_a_new_thread_under_a_deleted_ones_id_needs_no_accept(saver, sqlite, run, audit):
    saver.delete_thread("t")
    saver.flush()
    line(sqlite, "a").invoke({"log": []}, THREAD)
    assert run("backfill")["anchored"] == 3 and audit() == []


def test_only_what_the_job_names_is_declared(saver, store, ids, run, audit):
    sql(store, "DELETE FROM checkpoints WHERE thread_id = 't' AND checkpoint_id <= ?", ids[3])
    assert saver.declare_deleted("t", before=ids[2]) == 2
    assert run("declare-deleted", "--thread", "t", "--checkpoint", ids[2])["declared"] == 1
    assert audit(code=1) == [("missing", ids[3])]
    assert saver.declare_deleted("t", checkpoint_ids=[ids[3]]) == 1
    assert audit() == []
    assert len(list(saver.list(THREAD))) == 2


def test_a_rollback_cannot_be_declared(saver, store, ids, audit):
    sql(store, "DELETE FROM checkpoints WHERE thread_id = 't' AND checkpoint_id >= ?", ids[3])
    for named in ({}, {"before": "z"}, {"checkpoint_ids": ids[3:]}):
        with pytest.raises(moorlog.InputError):
            saver.declare_deleted("t", **named)
    assert len(audit(code=1)) == 3


def test_another_writers_declaration_counts_for_nothing(saver, sqlite, log, run, audit, command, tmp_path):
    command("keygen", "stranger", "--out", tmp_path / "stranger.key")
    log.grant(moorlog.PrivateKey.load(tmp_path / "stranger.key").key)
    sqlite.delete_thread("t")
    assert run("declare-deleted", "--thread", "t", "--key", tmp_path / "stranger.key")["declared"] == 0
    assert len(audit(code=1)) == 6
    with pytest.raises(moorlog.VerificationError):
        saver.get(THREAD)


def test_what_a_lost_machine_wrote_is_unanchored_and_one_thread_is_mended(saver, sqlite, store, run, audit):
    asking = {"configurable": {"thread_id": "asking"}}
    line(saver).invoke({"log": []}, asking)
    saver.flush()
    line(sqlite).invoke(Command(resume="yes"), asking)
    line(sqlite, "a").invoke({"log": []}, OTHER)
    assert {kind for kind, _ in audit(code=1)} == {"unanchored"}

    assert run("backfill", "--thread", "asking")["anchored"] == 2
    assert audit("--thread", "asking") == []
    assert line(saver).get_state(asking).values == {"log": ["a", "yes", "c"]}
    assert len(audit(code=1)) == 3
    assert run("backfill", "--thread", "typo", code=1)["code"] == "not_found"


def test_a_new_child_is_no_cover_for_writes_added_to_the_past(saver, sqlite, run, audit):
    past = list(sqlite.list(THREAD))[2].config
    sqlite.put_writes(past, [("log", ["forged"])], "task")
    sqlite.put(past, empty_checkpoint(), {}, {})
    assert ("modified", past["configurable"]["checkpoint_id"]) in audit(code=1)
    assert run("backfill", "--thread", "t", code=1)["changes"] == 0


def test_a_new_child_is_no_cover_for_reordered_writes(saver, sqlite, store, run, audit):
    newest = saver.get_tuple(THREAD).config
    for task in ("first", "second"):
        saver.put_writes(newest, [("log", [task])], task)
    saver.flush()
    sql(store, "UPDATE writes SET task_path = 'z' WHERE task_id = 'first'")
    sqlite.put(newest, empty_checkpoint(), {}, {})
    assert ("modified", newest["configurable"]["checkpoint_id"]) in audit(code=1)
    assert run("backfill", "--thread", "t", code=1)["changes"] == 0


def test_a_backfill_leaves_alone_what_an_agent_delivers_meanwhile(saver, run, audit, monkeypatch):
    look = Comparison.rows

    def look_during_a_turn(comparison, thread_id):
        line(saver, "a").invoke({"log": []}, THREAD)
        saver.flush()
        comparison._database.renew()
        return look(comparison, thread_id)

    monkeypatch.setattr(Comparison, "rows", look_during_a_turn)
    report = run("backfill", "--thread", "t", "--accept")
    monkeypatch.setattr(Comparison, "rows", look)
    assert (report["anchored"], report["changes"]) == (0, 0)
    assert audit() == []


@pytest.mark.peers
def test_a_postgres_thread_is_backfilled_and_declared_deleted(postgres, run, audit):
    with PostgresSaver.from_conn_string(postgres) as bare:
        line(bare, "a").invoke({"log": []}, THREAD)
        assert run("backfill", "--thread", "t", location=postgres)["anchored"] == 3
        bare.delete_thread("t")
    assert run("declare-deleted", "--thread", "t", location=postgres)["declared"] == 3
    assert audit(location=postgres) == []
