import json
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

import moorlog
from moorlog import Damaged, Unavailable
from moorlog.cli.operator import replicate
from moorlog.log.local import LocalLog
from moorlog.log.recovery.rebuild import catch_up
from moorlog.log.replication.publish import publish
from moorlog.sources.copies import open_copy
from moorlog.storage.object_store import Folder
from tests.saved import flipped
from tests.support import ORIGIN, chain


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.fixture
def audit(command, log_dir, site):
    return lambda: json.loads(command("audit", "--log", site, "--policy", log_dir / "policy", "--json").stdout)["size"]


def files(site):
    return sorted(str(path.relative_to(site)) for path in site.rglob("*") if path.is_file())


def test_a_published_log_is_audited_as_it_grows(command, audit, log, log_dir, writer, site):
    for run, count in enumerate((1, 253, 1, 300)):
        log.submit(chain(writer, f"run-{run}", count))
        command("publish", log_dir, site)
        assert audit() == log.head().size
    tiles = [f"tile/{level}/{name}" for level in ("0", "entries") for name in ("000", "001", "002.p/45")]
    assert files(site) == sorted(["checkpoint", "tile/1/000.p/1", "tile/1/000.p/2", *tiles])


def test_wherever_publishing_stops_the_copy_is_whole(audit, log, log_dir, writer, site):
    class Failing(Folder):
        def swap(self, path, data, version):
            if path not in failed:
                failed.append(path)
                raise Unavailable("stopped")
            return super().swap(path, data, version)

    with closing(LocalLog(log_dir)) as local:
        failed = []
        _ = publish(local, Folder(site))
        log.submit(chain(writer, "run", 300))
        while "checkpoint" not in failed:
            with pytest.raises(Unavailable):
                publish(local, Failing(site))
            assert audit() == 2
        assert publish(local, Failing(site)).size == audit() == 302


@pytest.mark.parametrize(("table", "row"), [("entries", 7), ("entries", 299), ("hashes", 1), ("hashes", 4)])
def test_a_flipped_bit_is_never_published(log, log_dir, writer, site, table, row):
    log.submit(chain(writer, "run", 300))
    with closing(LocalLog(log_dir)) as local:
        with local.store.append() as appender:
            key = row.to_bytes(8)
            appender.put(table, key, flipped(appender.txn.get(key, db=appender.tables[table]), 100))
        with pytest.raises(Damaged):
            publish(local, Folder(site))
    assert not files(site)


def test_a_private_log_is_not_exposed_unasked(command, tmp_path, site):
    moorlog.init(tmp_path / "secret", ORIGIN, private=True)
    assert "--expose-private" in command("publish", tmp_path / "secret", site, code=2).stderr
    assert not site.exists()
    command("publish", tmp_path / "secret", site, "--expose-private")


def test_another_logs_files_are_left_alone(command, log_dir, tmp_path, site):
    moorlog.init(tmp_path / "twin", ORIGIN)
    command("publish", tmp_path / "twin", site)
    assert "not this log's" in command("publish", log_dir, site, code=1).stderr
    (site / "checkpoint").unlink()
    assert "left alone" in command("publish", log_dir, site, code=1).stderr
    assert "holds a store" in command("publish", log_dir, log_dir, code=2).stderr


@pytest.mark.parametrize("place", ["owner.key", "keys/writer.key"])
def test_tiles_are_not_put_beside_a_private_key(command, log_dir, tmp_path, place):
    (tmp_path / "party" / "keys").mkdir(parents=True)
    command("keygen", "someone", "--out", tmp_path / "party" / place)
    assert "private key" in command("publish", log_dir, tmp_path / "party", code=2).stderr
    assert not (tmp_path / "party" / "checkpoint").exists()


def test_a_restore_does_not_drop_ml_dsa_unnoticed(command, grow, tmp_path, site):
    policy = moorlog.init(log_dir := tmp_path / "hybrid", ORIGIN, ml_dsa=True)
    command("restore", log_dir, tmp_path / "old")
    grow(path=log_dir)
    command("publish", log_dir, site)
    (tmp_path / "half").write_text(f"log {policy.logs[0].key}\nquorum none\n")
    assert "the policy lacks" in command("restore", site, tmp_path / "plain", "--policy", tmp_path / "half").stderr
    (site / "checkpoint").write_bytes(b"".join((site / "checkpoint").read_bytes().splitlines(True)[:-1]))
    for target in (tmp_path / "new", tmp_path / "old"):
        assert "stripped" in command("restore", site, target, "--policy", log_dir / "policy", code=1).stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("marker", ["bucket", "copy"], ids=["standby", "mirror"])
def test_publishing_with_follow_waits_for_a_store_that_lags(
    command, grow, log_dir, tmp_path, site, monkeypatch, marker
):
    def pause(_):
        if not pauses:
            raise KeyboardInterrupt
        pauses.pop(0)()

    def follow():
        grow()
        with closing(LocalLog(standby)) as local, open_copy(str(log_dir), local.policy) as look:
            catch_up(local.store, look())

    standby = shutil.copytree(log_dir, tmp_path / "standby")
    (standby / marker).write_text("s3://logs/example\n")
    grow()
    command("publish", log_dir, site)
    pauses = [lambda: None, follow]
    monkeypatch.setattr(replicate, "time", SimpleNamespace(sleep=pause))
    done = command("publish", standby, site, "--follow", code=130)
    assert done.stderr.count("not caught up") == 1 and "published 8 entries" in done.stdout


def test_an_old_store_catches_up_from_tiles_unless_they_are_altered(command, grow, log_dir, tmp_path, site):
    command("backup", log_dir, tmp_path / "saved", "--keys")
    command("restore", tmp_path / "saved", tmp_path / "old")
    grow(3)
    command("publish", log_dir, site)
    assert "this store lacks" in command("publish", tmp_path / "old", site, code=1).stderr
    sound = (bundle := site / "tile/entries/000.p/7").read_bytes()
    bundle.write_bytes(flipped(sound, -450))
    assert "entry 4" in command("restore", site, tmp_path / "old", code=1).stderr
    bundle.write_bytes(sound)
    head = (site / "sealed").read_bytes()
    (site / "sealed").write_bytes(head.replace(b"\n", b"\r\n"))
    assert "line ends" in command("restore", site, tmp_path / "old", code=2).stderr
    (site / "sealed").write_bytes(head)
    assert "5 of them" in command("restore", site, tmp_path / "old").stdout
    assert grow(path=tmp_path / "old").checkpoint_id == "checkpoint:run:4"
