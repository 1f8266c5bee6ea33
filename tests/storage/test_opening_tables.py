"""Opening more tables of a store that other threads are using."""

import subprocess
import sys

# It runs in a process of its own, since a thread that hangs with the interpreter lock would stop the test's clock too.
OPEN_BESIDE_A_WRITER = """
import sys, threading, time
from pathlib import Path
from moorlog.storage.lmdb_env import Database

path = Path(sys.argv[1])
Database.open(path, ["first", "second"], create=True).close()
database = Database.open(path, ["first"])
is_writing = threading.Event()

def write():
    with database.write() as txn:
        is_writing.set()
        time.sleep(0.1)
        txn.put(b"key", b"value", db=database.tables["first"])

threading.Thread(target=write).start()
is_writing.wait()
database.open_more_tables(["second"])
with database.read() as txn:
    print(txn.get(b"key", db=database.tables["first"]), txn.get(b"key", db=database.tables["second"]))
"""


def test_a_table_opens_while_another_thread_writes(tmp_path):
    command = [sys.executable, "-c", OPEN_BESIDE_A_WRITER, tmp_path / "store"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    assert finished.stdout.strip() == "b'value' None"
