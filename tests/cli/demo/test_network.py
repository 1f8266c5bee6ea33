"""The network demo, and the examples in the page about witnessing, run as they are printed."""

import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.pages import BLOCK, activated, pattern, read_page, steps
from tests.support import cli
from tests.witness.world import reserved_url


@pytest.mark.slow
def test_the_demo_catches_the_split_view_and_leaves_its_proof(tmp_path, command, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    home = tmp_path / "network"
    shown = cli("demo", "--network", home).stdout
    assert (shown.count("holds the proof"), shown.count("Caught:")) == (3, 2)
    status, verify = (line.split()[1:] for line in shown.splitlines()[-2:])
    assert "SPLIT VIEW" in command(*status).stdout
    assert "has shown a split view" in command(*verify, code=1).stderr
    assert not (tmp_path / "state").exists()
    assert "not empty" in command("demo", "--network", home, code=2).stderr


@pytest.mark.slow
def test_the_page(tmp_path):
    page = read_page("witnessing.md")
    here = {"cwd": tmp_path, "env": activated(), "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with ExitStack() as stack:
        for address in set(re.findall(r"127\.0\.0\.1:\d+", page)):
            page = page.replace(address, stack.enter_context(reserved_url()).removeprefix("http://"))
        blocks = BLOCK.findall(page)
        assert {"console", "python"} <= {language for _, language, _ in blocks}
        for _, language, text in blocks:
            if language == "python":
                subprocess.run([sys.executable, "-c", text], check=True, **here)
            for command, shown in steps(text) if language == "console" else ():
                if command.endswith(" &"):
                    server = stack.enter_context(subprocess.Popen(["sh", "-c", f"exec {command[:-2]}"], **here))
                    stack.callback(server.kill)
                    printed = server.stdout.readline()
                else:
                    printed = subprocess.run(["sh", "-c", command], check=True, **here).stdout
                assert re.match(pattern(shown), printed), printed
