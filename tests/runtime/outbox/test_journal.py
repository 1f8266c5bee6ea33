import pytest

from moorlog.runtime.outbox import journal
from moorlog.runtime.outbox.journal import Journal


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 4096)


@pytest.fixture
def drain(outbox):
    reader = Journal(outbox._spool)

    def run(fail=False):
        with outbox._spool.write() as page:
            records, alive = reader.drain(page)
            if fail:
                raise RuntimeError
        return records, alive - {reader.owner}

    return run


def test_records_are_drained_once_and_in_order_across_segments_which_are_then_deleted(outbox, drain):
    writer, records = (
        Journal(outbox._spool),
        [bytes([size % 256]) * size for size in (1, 4000, 90, 9000, 1, 2000, 3000)],
    )
    directory = outbox.path / "journal" / writer.owner
    for record in records[:2]:
        writer.append(record, sync=True)
    assert drain() == (records[:2], {writer.owner})
    for record in records[2:]:
        writer.append(record, sync=False)
    with pytest.raises(RuntimeError):
        drain(fail=True)
    assert drain()[0] == records[2:] and drain()[0] == []
    assert len(list(directory.iterdir())) == 1


def test_a_dead_writers_journal_is_read_up_to_a_torn_record_and_removed(outbox, drain):
    writer = Journal(outbox._spool)
    directory = outbox.path / "journal" / writer.owner
    writer.append(b"whole", sync=True)
    writer.append(b"torn", sync=True)
    del writer
    (directory / "0").write_bytes((directory / "0").read_bytes().replace(b"torn", b"to\0\0"))
    assert drain() == ([b"whole"], set()) and directory.exists()
    assert drain() == ([], set()) and not directory.exists()
