"""Stores in a process that forks, that has several writing threads, or that opens very many."""

import os
import threading
import time
from contextlib import ExitStack, closing

import pytest

from moorlog import process_forks
from moorlog.errors import InputError, Unavailable
from moorlog.storage import lmdb_env
from moorlog.storage.lmdb_env import Database
from tests.forking import in_child


@pytest.fixture
def database(tmp_path):
    with closing(Database.open(tmp_path, ["table"], create=True, durable=False)) as opened:
        yield opened


def put(path, key):
    with closing(Database.open(path, ["table"])) as database, database.write() as txn:
        txn.put(key, b"", db=database.tables["table"])


@pytest.mark.parametrize("kind", ["read", "write"])
def test_a_fork_waits_for_another_threads_transaction(database, kind):
    began = threading.Event()

    def work():
        with getattr(database, kind)():
            began.set()
            time.sleep(0.05)
            with database.read():  # The fork is waiting by now, and must let this through.
                pass

    thread = threading.Thread(target=work)
    thread.start()
    began.wait()
    in_child(lambda: put(database.path, b"child"))
    thread.join()
    with database.read() as txn:
        assert txn.get(b"child", None, database.tables["table"]) == b""


def test_a_fork_lets_through_a_thread_that_a_transaction_waits_for(database):
    began = threading.Event()

    def work():
        with database.read():
            began.set()
            time.sleep(0.05)
            helper = threading.Thread(target=put, args=[database.path, b"helper"])
            helper.start()
            helper.join()

    thread = threading.Thread(target=work)
    thread.start()
    began.wait()
    in_child(lambda: put(database.path, b"child"))
    thread.join()


@pytest.mark.parametrize("whose", ["own", "another's"])
def test_a_child_forked_inside_a_transaction_is_told_so_and_leaves_it_alone(database, monkeypatch, whose):
    monkeypatch.setattr(process_forks, "MAX_WAIT_SECONDS", 0)
    reading = ExitStack()
    if whose == "own":
        reading.enter_context(database.read())
    else:
        thread = threading.Thread(target=reading.enter_context, args=[database.read()])
        thread.start()
        thread.join()

    def child():
        with pytest.raises(InputError, match="spawn"):
            put(database.path, b"child")
        reading.close()
        database.close()

    with reading:
        in_child(child)
        assert str(os.getpid()) in database._env.readers().split()


def test_a_process_can_open_more_stores_than_full_maps_would_fit(tmp_path):
    with ExitStack() as stack:
        for number in range(140):
            opened = Database.open(tmp_path / str(number), ["table"], create=True, durable=False)
            stack.callback(opened.close)
        put(opened.path, b"key")


def test_a_store_that_outgrows_a_small_map_goes_on_once_it_is_opened_again(tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_env, "_MAX_FULL_MAPS", 0)
    monkeypatch.setattr(lmdb_env, "_GROWTH_BYTES", 1 << 20)

    def grow(database, key):
        with database.write() as txn:
            txn.put(key, bytes(700_000), db=database.tables["table"])

    with closing(Database.open(tmp_path, ["table"], create=True, durable=False)) as database:
        grow(database, b"first")
        with pytest.raises(Unavailable, match="open it again"):
            grow(database, b"second")
    with closing(Database.open(tmp_path, ["table"])) as database:
        grow(database, b"second")


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_NOFILE"])
def test_a_limit_of_the_process_is_not_blamed_on_the_disk(database, limit):
    import resource

    def child():
        if limit == "RLIMIT_AS":
            resource.setrlimit(resource.RLIMIT_AS, (1 << 39, 1 << 39))
        else:
            first_free = os.dup(0)
            os.close(first_free)
            resource.setrlimit(resource.RLIMIT_NOFILE, (first_free + 1, first_free + 1))
        # Which file is one too many depends on the descriptors that the child inherits and closes.
        with pytest.raises(Unavailable, match=r"ulimit|Too many open files"):
            put(database.path, b"key")

    in_child(child)


def test_a_thread_that_writes_again_at_once_does_not_pass_one_that_waits(database, monkeypatch):
    import fcntl

    flock = fcntl.flock
    is_waiting = threading.Event()
    waiter = threading.Thread(target=put, args=[database.path, b"waiter"])

    def flock_on_a_busy_machine(descriptor, kind):
        if threading.current_thread() is waiter and kind == fcntl.LOCK_EX:
            is_waiting.set()
            time.sleep(0.05)
        flock(descriptor, kind)

    monkeypatch.setattr(fcntl, "flock", flock_on_a_busy_machine)
    with database.write():
        waiter.start()
        assert is_waiting.wait(60)
    with database.write() as txn:
        written_meanwhile = txn.get(b"waiter", None, database.tables["table"])
    waiter.join()
    assert written_meanwhile == b""
