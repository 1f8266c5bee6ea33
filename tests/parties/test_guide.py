"""docs/operators/setup.md runs as it is printed, with a directory for each party, and meets the bar that it sets.

docs/disputes/auditing.md goes on from where it ends.
"""

import re
import select
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pytest

import moorlog
from moorlog.tlog.keyfile import holds_private_key
from tests.pages import BLOCK, activated, pattern, read_page
from tests.witness.world import reserved_url

pytestmark = pytest.mark.slow
STEP = re.compile(r"^(?:(\w+)\$ (.*)|# (\w+) hands (\S+) to (\w+))\n((?:(?!\w+\$ |# ).*\n)*)", re.MULTILINE)


class World:
    """The parties' directories, and all that they have run and handed over."""

    def __init__(self, root, stack):
        self.root, self.stack = root, stack
        self.commands, self.servers, self.handed, self.exports = [], [], [], {}
        self.fingerprint = ""

    def home(self, party):
        (self.root / party).mkdir(exist_ok=True)
        return self.root / party

    def options(self, party):
        state = str(self.home(party) / ".state")
        env = {**activated(), **self.exports.get(party, {}), "FINGERPRINT": self.fingerprint, "XDG_STATE_HOME": state}
        return {"cwd": self.home(party), "env": env, "stdout": subprocess.PIPE, "encoding": "utf-8"}

    def follow(self, text):
        for _, language, block in BLOCK.findall(text):
            if language == "python":
                subprocess.run([sys.executable, "-c", block], check=True, **self.options("writer"))
                continue
            for party, line, giver, file, taker, shown in STEP.findall(block):
                if giver:
                    self.handed.append((self.home(giver) / file).read_bytes())
                    shutil.copy(self.home(giver) / file, self.home(taker))
                else:
                    printed = self.run(party, line)
                    assert re.fullmatch(pattern(shown), printed, re.DOTALL), printed

    def run(self, party, line):
        self.commands.append((party, line))
        if line.startswith("export "):
            self.exports[party] = dict(word.split("=") for word in line.split()[1:])
            return ""
        if line.endswith(" &"):
            errors = self.stack.enter_context((self.root / f"{party}.stderr").open("a"))
            server = subprocess.Popen(shlex.split(line)[:-1], stderr=errors, **self.options(party))
            self.stack.enter_context(server)
            self.stack.callback(server.terminate)
            self.servers.append(server)
            assert select.select([server.stdout], [], [], 60)[0]
            return server.stdout.readline()
        done = subprocess.run(["sh", "-c", line], stderr=subprocess.STDOUT, **self.options(party))
        assert done.returncode == 0, done.stdout
        if found := re.search(r"the log's fingerprint: (\S+)", done.stdout):
            self.fingerprint = found[1]
        return done.stdout


def test_the_guide(tmp_path):
    with ExitStack() as stack:
        ports = {str(port): stack.enter_context(reserved_url()).rpartition(":")[2] for port in range(8080, 8084)}

        def with_ports(name):
            return re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: ports[port[0]], read_page(name))

        setting_up, using = with_ports("setup.md").split("## Using it")
        world = World(tmp_path, stack)
        world.follow(setting_up)

        # At most two commands each, and all are moorlog's own, so no file is edited by hand.
        counts = Counter(party for party, _ in world.commands)
        assert counts == {"owner": 2, "operator": 2, "w1": 2, "w2": 2, "auditor": 2, "writer": 1}
        assert all(re.fullmatch(r"moorlog [^;|<>&`]+( &)?", line) for _, line in world.commands)
        assert not any(".." in line or " /" in line for _, line in world.commands)

        world.follow(using)
        # No restart: the four processes that were started first did all of it.
        assert [server.poll() for server in world.servers] == [None] * 4
        with moorlog.connect(f"http://127.0.0.1:{ports['8080']}", trust=tmp_path / "reviewer/trust.txt") as log:
            assert len(list(log.runs())) == 2
            assert not any(b"order" in bytes(logged.entry) for logged in log.entries())

        world.follow(with_ports("auditing.md"))
    assert [server.returncode for server in world.servers] == [0] * 5
    assert not any("Traceback" in errors.read_text() for errors in tmp_path.glob("*.stderr"))

    # Each party has one private key, whose secret is in no other file and in nothing that was handed over.
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    keys = [path for path in files if holds_private_key(path)]
    assert Counter(path.relative_to(tmp_path).parts[0] for path in keys) == dict.fromkeys(counts, 1)
    for key in keys:
        secret = key.read_bytes().strip()[-40:]
        assert [path for path in files if secret in path.read_bytes()] == [key]
        assert not any(secret in handed for handed in world.handed)
