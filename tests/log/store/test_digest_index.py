"""The digest index has the same pages however its entries arrive, and however its segments are merged.

Its filter changes no answer.
"""

from array import array
from contextlib import closing
from zlib import crc32

import pytest

from moorlog.errors import Damaged
from moorlog.log.recovery.check import check
from moorlog.log.store import digest_filter, digest_index
from moorlog.storage.lmdb_env import Database
from tests.saved import flipped

SEGMENTS = [(0, 1024), (1024, 2048), (2048, 2112), (2112, 2120)]
# Many entries have the same state, so one CRC fills several pages.
COLUMNS = [f"id {index}" for index in range(2120)], [f"state {max(index, 700)}" for index in range(2120)]


def plain_pages():
    for start, end in SEGMENTS:
        words = sorted(crc32(column[at].encode()) << 32 | at - start for column in COLUMNS for at in range(start, end))
        for at in range(0, len(words), 508):
            page = words[at : at + 508]
            yield start.to_bytes(8) + page[-1].to_bytes(8), array("Q", page).tobytes()


@pytest.mark.parametrize("step", [53, 1060, 2120])
@pytest.mark.parametrize("words_per_sort", [7, 600, 8192])
def test_pages_are_those_of_one_plain_sort(tmp_path, monkeypatch, step, words_per_sort):
    monkeypatch.setattr(digest_index, "_WORDS_PER_SORT", words_per_sort)
    database = Database.open(tmp_path / "store", ["table", "shadow"], create=True, durable=False)
    with closing(database), database.write() as txn:
        tables = database.tables["table"], database.tables["shadow"]
        index = digest_index.DigestIndex(txn, *tables)
        for size in range(0, 2120, step):
            index.append(size, *(column[size : size + step] for column in COLUMNS))
        for table in tables:
            assert list(txn.cursor(table)) == list(plain_pages())


@pytest.mark.parametrize("bit", [0, 5, 31, 32, 62])
def test_a_page_whose_segment_is_misnumbered_is_damage_even_with_no_shadow(tmp_path, bit):
    database = Database.open(tmp_path / "store", ["table"], create=True, durable=False)
    with closing(database), database.write() as txn:
        table = database.tables["table"]
        index = digest_index.DigestIndex(txn, table)
        index.append(0, COLUMNS[0][:40])
        ((key, page),) = txn.cursor(table)
        txn.delete(key, db=table)
        txn.put((1 << bit).to_bytes(8) + key[8:], page, db=table)
        with pytest.raises(Damaged):
            index.append(40, COLUMNS[0][40:50])


@pytest.fixture
def small_bands(monkeypatch):
    """A band has 64 entries, and its 8 rows take 4 appends."""
    monkeypatch.setattr(digest_index, "_SEGMENT_SIZES", (4, 2))
    monkeypatch.setattr(digest_index, "_WORDS_PER_PAGE", 3)
    monkeypatch.setattr(digest_filter, "_BUCKET_BITS", 3)
    monkeypatch.setattr(digest_filter, "_ROWS_PER_STEP", 2)


@pytest.fixture
def tables(tmp_path, small_bands):
    """A write transaction, then the index's table, its shadow and its filter."""
    names = ["table", "shadow", "filter"]
    database = Database.open(tmp_path / "store", names, create=True, durable=False)
    with closing(database), database.write() as txn:
        yield txn, *(database.tables[name] for name in names)


def fill(index, start, end):
    for size in range(start, end, 10):
        index.append(size, *(column[size : size + 10] for column in COLUMNS))


def assert_finds_all(index, size, first=0):
    for value in [*COLUMNS[0][: size + 3], COLUMNS[1][0]]:
        expected = [at for at in range(first, size) if value in (COLUMNS[0][at], COLUMNS[1][at])]
        assert list(index.candidates(value, size, first)) == expected


def test_the_filter_hides_no_entry_while_it_is_being_built(tables):
    index = digest_index.DigestIndex(*tables)
    for size in range(10, 170, 10):
        fill(index, size - 10, size)
        assert_finds_all(index, size)
    for first in (1, 63, 64, 66, 127, 128, 159, 160, 1 << 63):
        assert_finds_all(index, 160, first)


def test_the_filter_catches_up_with_a_store_that_lacked_it_and_leaves_one_segment_to_search(tables):
    txn, table, shadow, filter_table = tables
    fill(digest_index.DigestIndex(txn, table, shadow), 0, 130)
    fill(digest_index.DigestIndex(*tables), 130, 210)
    stored = digest_filter.DigestFilter(txn, filter_table)
    for at in range(128):
        assert stored.segments(at // 64, crc32(COLUMNS[0][at].encode())) == [at // 4]
    assert stored.segments(0, crc32(b"absent")) == []


@pytest.mark.parametrize("fault", ["flipped", "lost", "swapped"])
def test_a_damaged_filter_hides_no_entry(tables, fault):
    txn, _, _, filter_table = tables
    index = digest_index.DigestIndex(*tables)
    fill(index, 0, 110)
    stored = digest_filter.DigestFilter(txn, filter_table)
    assert stored.is_whole()
    *rows, (_, last_row) = txn.cursor(filter_table)
    for key, row in rows:
        if fault == "lost":
            txn.delete(key, db=filter_table)
        else:
            txn.put(key, flipped(row, len(row) - 5) if fault == "flipped" else last_row, db=filter_table)
    assert not stored.is_whole()
    assert_finds_all(index, 110)


def test_no_filter_is_made_from_a_damaged_page(tables):
    txn, table, _, _ = tables
    index = digest_index.DigestIndex(*tables)
    fill(index, 0, 60)
    key, page = next(iter(txn.cursor(table)))
    txn.put(key, flipped(page, 4), db=table)
    with pytest.raises(Damaged):
        fill(index, 60, 100)


def test_a_log_finds_entries_through_its_filter_and_check_reads_it(small_bands, log):
    run = log.run("run")
    entries = [run.checkpoint(b"").entry for _ in range(70)]
    assert [log.receipt(entry_id=entry.id).entry.id for entry in entries] == [entry.id for entry in entries]
    assert log.backend.receipt("entry", "0" * 64) is None
    check(log.backend.directory.path)

    with log.backend.store.append() as appender:
        row = appender.txn.get(bytes(8), db=appender.tables["finder_filter"])
        appender.put("finder_filter", bytes(8), flipped(row, 3))
    with pytest.raises(Damaged, match="finder_filter"):
        check(log.backend.directory.path)
