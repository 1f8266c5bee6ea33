"""Making, opening and writing a log in a directory."""

import shutil
from contextlib import contextmanager

import pytest

import moorlog
from moorlog import Accepted, Damaged, Entry, InputError, PrivateKey, Unavailable
from moorlog.log.local import LocalLog
from moorlog.log.recovery.check import check
from moorlog.log.store.hashes import NearbyHashes
from moorlog.log.store.store import Store
from tests.saved import flipped
from tests.support import ORIGIN, Vault, chain


def test_init_writes_the_documented_files(log_dir):
    keys = {path.name: path.stat().st_mode & 0o777 for path in (log_dir / "keys").iterdir()}
    assert set(keys) == {f"{role}.{half}" for role in ("log", "owner", "writer") for half in ("key", "pub")}
    assert {mode for name, mode in keys.items() if name.endswith(".key")} == {0o600}
    assert (log_dir / "policy").read_text() == f"log {(log_dir / 'keys' / 'log.pub').read_text()}quorum none\n"


def test_init_never_overwrites_and_opening_never_creates(log_dir, tmp_path):
    for taken in (log_dir, tmp_path, log_dir / "policy"):
        with pytest.raises(InputError, match="not empty"):
            moorlog.init(taken, ORIGIN)
    for origin in ("", "two words", "a+b", "x" * 256):
        with pytest.raises(InputError, match="origin"):
            moorlog.init(tmp_path / "new", origin)
    with pytest.raises(InputError) as refused:
        moorlog.connect(tmp_path / "new")
    assert refused.value.code == "not_a_log"
    assert not (tmp_path / "new").exists() and check(log_dir).size == 2


def test_an_init_that_found_the_directory_empty_a_moment_ago_still_loses(log_dir, monkeypatch):
    with monkeypatch.context() as earlier, pytest.raises(InputError, match="not empty"):
        earlier.setattr(type(log_dir), "iterdir", lambda _: iter(()))
        moorlog.init(log_dir, ORIGIN)


def test_making_or_opening_a_log_says_that_it_needs_posix(log_dir, tmp_path, monkeypatch):
    monkeypatch.setattr("moorlog.storage.posix.IS_POSIX", False)
    with pytest.raises(InputError) as making:
        moorlog.init(tmp_path / "new", ORIGIN)
    with pytest.raises(InputError) as opening:
        LocalLog(log_dir)
    assert making.value.code == opening.value.code == "needs_posix"
    assert not (tmp_path / "new").exists()


def test_every_key_can_be_held_elsewhere_and_a_bad_signature_writes_nothing(tmp_path):
    owner = Vault("owner")
    log_key = Vault(ORIGIN)
    agent = Vault("agent")
    policy = moorlog.init(tmp_path, ORIGIN, owner_key=owner, log_key=log_key)
    assert [path.name for path in tmp_path.rglob("*.key")] == ["writer.key"]
    with moorlog.connect(tmp_path, key=owner, log_key=log_key) as log:
        log.grant(agent.key)
    with moorlog.connect(tmp_path, key=agent, log_key=log_key) as log:
        run = log.run("run")
        for vault, error in [(agent, moorlog.Refused), (log_key, Unavailable)]:
            vault.faulty = True
            with pytest.raises(error):
                run.checkpoint(b"lost")
            vault.faulty = False
        assert moorlog.verify(run.checkpoint(b"kept"), policy, signer=agent.key).size == 4
    with moorlog.connect(tmp_path) as log, pytest.raises(InputError) as refused:
        log.run("other").checkpoint(b"")
    assert refused.value.code == "no_log_key"


def test_a_head_with_ml_dsa_verifies_under_either_key_alone(tmp_path):
    policy = moorlog.init(tmp_path, ORIGIN, ml_dsa=True)
    with moorlog.connect(tmp_path) as log:
        receipt = log.run("run").checkpoint(b"")
    assert len(policy.logs) == 2
    for party in policy.logs:
        moorlog.verify(receipt, moorlog.Policy(f"log {party.key}\nquorum none"))


@pytest.mark.parametrize(("name", "code"), [("keys/log.key", "wrong_log_key"), ("policy", "wrong_policy")])
def test_a_store_is_bound_to_its_key(log_dir, tmp_path, name, code):
    moorlog.init(tmp_path / "twin", ORIGIN)
    shutil.copy(tmp_path / "twin" / name, log_dir / name)
    with pytest.raises(InputError) as refused, moorlog.connect(log_dir) as log:
        log.run("run").checkpoint(b"")
    assert refused.value.code == code


@pytest.mark.parametrize(("keep", "cause"), [(None, "missing"), (0, "empty"), (100, "damaged"), (8192, "cut short")])
def test_a_lost_or_cut_store_is_damage_and_not_an_empty_log(log_dir, keep, cause):
    data = log_dir / "data" / "data.mdb"
    content = data.read_bytes()
    data.unlink()
    if keep is not None:
        data.write_bytes(content[:keep])
    with pytest.raises(Damaged, match=cause):
        moorlog.connect(log_dir)


def test_closing_twice_leaves_other_connections_open(log, log_dir):
    with moorlog.connect(log_dir) as other:
        other.close()
    assert log.run("run").checkpoint(b"").index == 2
    log.close()
    with pytest.raises(moorlog.MoorlogError, match="closed"):
        log.head()


def test_every_use_of_a_closed_log_says_that_it_is_closed(log, writer):
    run = log.run("run")
    run.checkpoint(b"")
    log.close()
    for use in (
        log.head,
        lambda: run.checkpoint(b""),
        lambda: log.history("run"),
        lambda: log.case("group"),
        lambda: log.receipt(index=0),
        lambda: list(log.runs()),
        lambda: log.revoke("writer"),
        lambda: log.submit(chain(writer, "other", 2)),
    ):
        with pytest.raises(moorlog.Unavailable, match=r"^the log .* is closed; connect again$"):
            use()


@pytest.mark.parametrize("persisted", [False, True])
def test_a_run_goes_on_after_a_failed_commit_whether_or_not_it_persisted(log, log_dir, monkeypatch, persisted):
    append = Store.append
    run = log.run("run")

    @contextmanager
    def failing(store, then):
        with append(store, then) as appender:
            yield appender
            if not persisted:
                raise Unavailable("the disk is full")
        raise Unavailable("the sync failed")

    before = run.checkpoint(b"before")
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(Store, "append", failing)
        run.checkpoint(b"in doubt")
    assert run.checkpoint(b"after").entry.checkpoint.sequence == 2 + persisted
    assert log.head(since=before.head).size == check(log_dir).size == 4 + persisted


def test_the_tree_of_a_failed_commit_is_forgotten(log, writer):
    with pytest.raises(Unavailable), log.backend.sequencer.transaction() as appender:
        appender.add(*chain(writer, "lost", 1))
        appender.flush()
        lost = appender.frontier(3).root
        raise Unavailable("the disk is full")
    log.submit(chain(writer, "kept", 2))
    with log.backend.store.snapshot() as snapshot:
        assert snapshot.size == 4 and not snapshot.has_tree(3, lost)


@pytest.mark.parametrize("private", [False, True])
def test_guessing_an_entrys_text_finds_it_only_on_a_public_log(tmp_path, private):
    moorlog.init(tmp_path, ORIGIN, private=private)
    with moorlog.connect(tmp_path) as log:
        entry = log.run("run").checkpoint(b"").entry
        log.revoke("writer")
        again, guessed = log.submit([entry, Entry.sign(entry.body, PrivateKey.generate("writer"))])
    assert again.duplicate and isinstance(guessed, Accepted) != private


def test_a_head_of_another_log_in_the_policy_says_nothing_about_this_one(log_dir, tmp_path):
    other = moorlog.init(tmp_path / "other", "example.com/other")
    with (log_dir / "policy").open("a") as policy:
        print("log", other.logs[0].key, file=policy)
    with moorlog.connect(tmp_path / "other") as theirs:
        head = theirs.head()
    with moorlog.connect(log_dir) as log, pytest.raises(moorlog.VerificationError, match="is of the log"):
        log.head(since=head)


def test_a_seal_is_never_taken_from_outside(log):
    seal = b'moorlog/seal/v1\n{"index":2,"origin":"%s","root":"%s"}\n' % (ORIGIN.encode(), b"0" * 64)
    assert [result.code for result in log.submit([seal])] == ["foreign_seal"]


@pytest.mark.parametrize("workers", [True, False], ids=["worker-processes", "no-python-to-spawn"])
def test_a_bulk_load_checks_every_signature_under_the_key_of_its_moment(log, log_dir, writer, monkeypatch, workers):
    if not workers:
        monkeypatch.setattr("sys.executable", "/no/such/python")
    monkeypatch.setattr("moorlog.log.sequencing.intake.GROUP", 1000)
    rotated = PrivateKey.generate("writer")
    shutil.copytree(log_dir, log_dir.parent / "copy")
    with moorlog.connect(log_dir.parent / "copy") as copy:
        rotation = copy.grant(rotated.key).entry.leaf
    leaves = [b"junk"]
    valid = [False]
    for number in range(1200):
        if number == 600:
            leaves.append(rotation)
            valid.append(True)
        key = rotated if number % 2 else writer
        (entry,) = chain(key, f"run-{number}", 1)
        forged = number % 7 == 0
        leaves.append(entry.leaf.replace(b"aep/v0.1", b"aep/v0.2") if forged else entry.leaf)
        valid.append(not forged and (key is rotated) == (number >= 600))
    assert [isinstance(result, Accepted) for result in log.submit(leaves)] == valid
    assert log.head().size == 2 + sum(valid)


def test_a_checked_entry_cannot_vouch_for_other_bytes(log, writer):
    (entry,) = chain(writer, "run", 1)
    forged = Entry.parse(flipped(entry.leaf, entry.leaf.index(b"aep/")))
    forged.checked = (writer.key.material, True)
    assert [result.code for result in log.submit([forged])] == ["unauthorized"]


def test_indexes_and_proofs_hold_across_the_stores_blocks_and_segments(log, log_dir, writer):
    entries = chain(writer, "run", 4200)
    heads = [log.head()]
    for size in (63, 64, 65, 1023, 1025, 4095, 4096, 4097, 4202):
        log.submit(entries[heads[-1].size - 2 : size - 2])
        assert {log.head(since=old).size for old in heads} == {size}
        heads.append(log.head())
    for sequence in [*range(1, 4200, 61), 15, 16, 17, 4094, 4095, 4200]:
        entry = entries[sequence - 1]
        assert log.receipt(entry_id=entry.id).index == log.receipt(f"checkpoint:run:{sequence}").index == sequence + 1
        assert [it.index for it in log.find_state(entry.body.evidence.state_digest.upper())] == [sequence + 1]
    assert [index for index, _ in log.checkpoints("run", 4150)] == list(range(4152, 4202))
    assert check(log_dir, cross_check=True).size == 4202


def test_receipts_of_a_whole_group_share_reads_and_stay_right(log, writer):
    log.submit(chain(writer, "run", 200))
    with log.backend.store.snapshot() as snapshot:
        for size in (1, 64, 65, 131, 202):
            tree = snapshot.frontier(size)
            nearby = NearbyHashes(snapshot.txn, snapshot.tables["hashes"])
            for index in (*range(size), *range(size)[::-7]):
                assert tree.prove_inclusion(nearby, index) == tree.prove_inclusion(snapshot.hashes, index)
