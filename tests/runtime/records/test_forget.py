import json
import time
from datetime import timedelta

import pytest

import moorlog
from moorlog.evidence.digest import digest_state
from moorlog.evidence.records.erasure import ErasedTip, Erasure, is_declaration_run
from moorlog.runtime.erasing import outboxes
from moorlog.runtime.erasing.declarations import Declarer
from moorlog.runtime.missing_salts import why_no_salt
from moorlog.runtime.outbox import Outbox
from moorlog.runtime.records.store import RecordStore
from tests.records import code_of, files_holding, recorded, state

SECRET = {"iban": "DE-SECRET"}
KEPT = {"iban": "DE-KEPT"}


def run_ids(result):
    return [run.run_id for run in result.runs]


def declarations(log):
    return [tip for tip in log.runs() if is_declaration_run(tip.run_id)]


def add_writer(log, log_dir, name, prefix=None):
    key = moorlog.PrivateKey.generate(name)
    log.grant(key.key, prefix=prefix)
    return moorlog.connect(log_dir, key=key, records=log.records)


def test_a_group_is_erased_and_declared_and_its_proofs_hold(recording, tmp_path):
    erased = ["order/17", "order/17/a", "order/17/b/c/d/e@f/g"]
    for run_id in erased:
        recording.run(run_id).checkpoint(SECRET, status="completed", confidentiality=["pii"])
    for run_id in ("order/170/a", "order/18"):
        recording.run(run_id).checkpoint(KEPT)

    size = recording.head().size
    assert run_ids(moorlog.forget(recording, "order/17", dry_run=True)) == erased
    assert recording.head().size == size
    assert len(files_holding(b"DE-SECRET", tmp_path)) == 3

    result = moorlog.forget(recording, "order/17/")
    assert run_ids(result) == erased
    assert not files_holding(b"DE-SECRET", tmp_path)
    assert recorded(recording, "order/170/a") == recorded(recording, "order/18") == [state(KEPT)]
    for run in result.runs:
        assert code_of(recording.resume, run.run_id, SECRET) == "erased"
        assert code_of(recorded, recording, run.run_id) == "erased"
        moorlog.verify(recording.history(run.run_id), recording.policy)

        (tombstone,) = recording.records.read(recording.origin, run.run_id).tombstones()
        assert Erasure.parse(tombstone).run_id == run.declaration
        assert run.declaration.startswith("order/17/")
        ((_, entry),) = recording.checkpoints(run.declaration)
        tip = recording.tip(run.run_id)
        assert Erasure.open(entry.checkpoint, tombstone).erased == (ErasedTip(tip.entry_id, run.run_id, 1),)
        assert code_of(Erasure.open, entry.checkpoint, tombstone + b" ") == "state_mismatch"
    assert moorlog.forget(recording, "order/17").runs == []


@pytest.mark.parametrize("run_id", ["order/17", "order/17/a"])
def test_the_wrong_store_does_not_pass_for_an_erasure(run_id, recording, log_dir, tmp_path, caplog):
    recording.run(run_id).checkpoint(SECRET)
    with moorlog.connect(log_dir, records=tmp_path / "other") as other:
        assert code_of(moorlog.forget, other, "order/17") == "no_record"

        other.run("order/17/b").checkpoint(KEPT)
        assert run_ids(moorlog.forget(other, "order/17")) == ["order/17/b"]
        assert f"run {run_id!r} has records that are not in" in caplog.text


def test_runs_that_were_erased_or_never_recorded_need_no_other_store(recording, caplog):
    recording.run("order/17").checkpoint(SECRET)
    recording.run("order/17/a").checkpoint(SECRET)
    recording.run("order/17/b").checkpoint(digest_state(b"no record"))
    assert run_ids(moorlog.forget(recording, "order/17")) == ["order/17", "order/17/a"]
    assert moorlog.forget(recording, "order/17").runs == []
    assert not caplog.records


def test_a_key_for_one_group_of_a_private_log_can_forget_it(private_site, tmp_path):
    key = moorlog.PrivateKey.generate("agent")
    policy = private_site.directory / "policy"
    with moorlog.connect(private_site.url, key=private_site.key("owner"), policy=policy) as log:
        log.grant(key.key, prefix="order/17/")
    with moorlog.connect(private_site.url, key=key, policy=policy, records=tmp_path / "records") as log:
        log.run("order/17/a").checkpoint(SECRET)
        assert run_ids(moorlog.forget(log, "order/17/")) == ["order/17/a"]


def test_the_longest_run_id_can_be_declared(recording):
    recording.run("g/" + "é" * 511).checkpoint(SECRET, checkpoint_id="long")
    assert moorlog.forget(recording, "g").runs[0].declaration == declarations(recording)[0].run_id


def test_by_age_a_run_goes_whole_once_all_of_it_is_old(recording, monkeypatch):
    two_days_ago = time.time_ns() - 2 * 86_400 * 10**9
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: two_days_ago)
        recording.run("old").checkpoint(SECRET)
        recording.run("active").checkpoint(KEPT)
    recording.run("active").checkpoint(KEPT)
    assert moorlog.forget(recording, older_than=timedelta(days=3)).runs == []
    assert run_ids(moorlog.forget(recording, older_than=86_400)) == ["old"]
    assert len(recorded(recording, "active")) == 2


def test_a_record_whose_entry_was_refused_is_erased_too(recording, log_dir, store_dir):
    recording.run("other").checkpoint(KEPT, checkpoint_id="taken")
    assert code_of(recording.run("g/a").checkpoint, SECRET, checkpoint_id="taken") == "duplicate_id"
    assert files_holding(b"DE-SECRET", store_dir)
    assert [run.declaration for run in moorlog.forget(recording, "g").runs] == [None]
    assert not files_holding(b"DE-SECRET", store_dir)


def test_only_a_runs_writer_or_an_owner_erases_it(recording, log_dir):
    with add_writer(recording, log_dir, "shop", "order/1") as shop, add_writer(recording, log_dir, "eve") as eve:
        shop.run("order/17").checkpoint(SECRET)
        shop.run("order/18").checkpoint(SECRET)
        eve.run("order/17/eve").checkpoint(KEPT)
        assert code_of(moorlog.forget, eve, "order/17") == "not_run_owner"
        assert declarations(recording) == []

        result = moorlog.forget(shop, older_than=0)
        assert run_ids(result) == ["order/17", "order/18"]
        assert result.skipped == ["order/17/eve"]
    moorlog.forget(recording, "order")
    assert [tip.writer for tip in declarations(recording)] == ["owner", "shop", "shop"]


def test_another_log_in_the_same_store_is_left_alone(recording, store_dir, tmp_path):
    moorlog.init(tmp_path / "second", "example.com/second")
    with moorlog.connect(tmp_path / "second", records=store_dir) as second:
        second.run("g/a").checkpoint(KEPT)
        recording.run("g/a").checkpoint(SECRET)
        moorlog.forget(recording, older_than=0)
        assert recorded(second, "g/a") == [state(KEPT)]


@pytest.mark.parametrize(
    ("owner", "name"),
    [(Declarer, "log_all"), (RecordStore, "add_tombstones"), (outboxes, "clear"), (RecordStore, "erase")],
)
def test_an_attempt_that_stops_after_any_step_can_be_rerun(recording, tmp_path, monkeypatch, owner, name):
    with Outbox(recording, tmp_path / "outbox") as outbox:
        outbox.run("g/a").checkpoint(SECRET)
        outbox.run("g/b").checkpoint(SECRET)
    step = getattr(owner, name)

    def step_and_stop(*arguments):
        step(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, step_and_stop)
        moorlog.forget(recording, "g")
    moorlog.forget(recording, "g")
    assert not files_holding(b"DE-SECRET", tmp_path)
    assert [tip.sequence for tip in declarations(recording)] == [1, 1]
    assert len(recording.records.read(recording.origin, "g/a").tombstones()) == 1


def write_around_erasing(monkeypatch, before, after):
    erase = RecordStore.erase

    def erase_meanwhile(store, run):
        before()
        erase(store, run)
        after()

    monkeypatch.setattr(RecordStore, "erase", erase_meanwhile)


@pytest.mark.parametrize("was_logged", [True, False])
def test_a_step_that_is_logged_and_erased_meanwhile_is_declared(recording, monkeypatch, caplog, was_logged):
    run = recording.run("g/a")
    if was_logged:
        run.checkpoint(SECRET)
    else:
        recording.run("other").checkpoint(KEPT, checkpoint_id="taken")
        assert code_of(run.checkpoint, SECRET, checkpoint_id="taken") == "duplicate_id"
    late = []
    write_around_erasing(monkeypatch, lambda: late.append(run.checkpoint(SECRET)), lambda: run.checkpoint(KEPT))

    (forgotten,) = moorlog.forget(recording, "g").runs
    assert why_no_salt(recording, late[0].entry.checkpoint).code == "erased"
    # The step that came after the erasing is kept, so it is not declared.
    newest = Erasure.parse(recording.records.read(recording.origin, "g/a").tombstones()[-1])
    assert (newest.run_id, newest.erased[0].entry_id) == (forgotten.declaration, late[0].entry_id)
    assert "forget it again" in caplog.text


@pytest.mark.parametrize("run_id", ["g", "g/a"])
def test_forgetting_again_declares_a_step_that_was_on_its_way(recording, monkeypatch, run_id):
    run = recording.run(run_id)
    run.checkpoint(SECRET)
    add = RecordStore.add

    def add_and_forget(store, steps):
        add(store, steps)
        moorlog.forget(recording, "g")

    with monkeypatch.context() as patch:
        patch.setattr(RecordStore, "add", add_and_forget)
        late = run.checkpoint(SECRET).entry.checkpoint
    error = why_no_salt(recording, late)
    assert error.code == "damaged"
    assert "run `moorlog forget` on the group again" in str(error)

    assert moorlog.forget(recording, older_than=0).runs == []
    assert run_ids(moorlog.forget(recording, "g")) == [run_id]
    assert why_no_salt(recording, late).code == "erased"
    assert moorlog.forget(recording, "g").runs == []


def test_queued_and_held_records_leave_the_outbox(recording, store_dir, tmp_path):
    with Outbox(recording, tmp_path / "outbox") as outbox:
        held = outbox.run("g/held")
        recording.run("g/held").checkpoint(b"got there first")
        held.checkpoint(SECRET)
        assert code_of(outbox.flush) == "conflict"
        store_dir.rename(tmp_path / "away")
        outbox.run("g/queued").checkpoint(SECRET)
    (tmp_path / "away").rename(store_dir)
    assert len(files_holding(b"DE-SECRET", tmp_path / "outbox")) == 2

    assert run_ids(moorlog.forget(recording, "g")) == ["g/held", "g/queued"]
    assert not files_holding(b"DE-SECRET", tmp_path)
    assert recording.tip("g/queued").sequence == 1


def test_another_writers_queued_steps_stop_it(recording, log_dir, store_dir, tmp_path):
    store_dir.rmdir()
    with add_writer(recording, log_dir, "shop") as shop, Outbox(shop, tmp_path / "outbox") as outbox:
        outbox.run("g/a").checkpoint(SECRET)
    store_dir.mkdir()
    assert code_of(moorlog.forget, recording, "g") == "not_flushed"
    assert files_holding(b"DE-SECRET", tmp_path / "outbox")


def test_a_live_journal_is_wiped_and_goes_on_working(recording, tmp_path):
    recording.run("g/a").checkpoint(SECRET)
    with Outbox(recording, tmp_path / "outbox") as outbox:
        writer = outbox.queue_writer()
        journal = writer.open_journal("custom")
        journal.append(b"DE-SECRET", sync=True)
        assert code_of(moorlog.forget, recording, "g") == "not_flushed"
        with writer.write() as txn:
            journal.drain(txn)
        assert files_holding(b"DE-SECRET", tmp_path / "outbox")

        moorlog.forget(recording, "g")
        assert not files_holding(b"DE-SECRET", tmp_path)
        journal.append(b"later", sync=True)
        with writer.write() as txn:
            assert journal.drain(txn).records == [b"later"]


def test_the_command(recording, log_dir, store_dir, tmp_path, command, monkeypatch):
    recording.run("order/17/a").checkpoint(SECRET)
    forget = ["forget", "--log", log_dir]
    command(*forget, "order/17", code=2)
    command(*forget, "order/17", "--records", tmp_path / "slip", code=2)
    monkeypatch.setenv("MOORLOG_RECORDS", str(store_dir))
    command(*forget, code=2)
    command(*forget, "", code=2)
    command(*forget, "order/17", "--older-than", "1d", code=2)
    command(*forget, "order/17", "--outbox", tmp_path / "slip", code=2)
    command(*forget, "order/71", code=1)
    assert "would erase" in command(*forget, "order/17", "--dry-run").stdout
    assert json.loads(command(*forget, "--older-than", "1d", "--json").stdout)["runs"] == []
    assert files_holding(b"DE-SECRET", store_dir)

    assert "order/17/a" in command(*forget, "order/17").stdout
    assert not files_holding(b"DE-SECRET", tmp_path)
    assert "nothing to erase" in command(*forget, "order/17").stdout
