"""Slips that must not pass for a check that was made, or cost a file."""

from pathlib import Path

import pytest
from msgspec.structs import replace

import moorlog
from tests.support import ORIGIN, Vault
from tests.verify.receipts import ALONE, ENTRY, WRITER, receipt

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--signer log/keys/writer.pub --owner log/keys/log.pub", 1),
        ("--state r --state state", 2),
        ("--run other --run run", 2),
    ],
)
def test_no_demand_is_silently_dropped(command, options, code):
    command("anchor", "state", "--run", "run", "--out", "r")
    command("verify", "r", *options.split(), code=code)


def test_an_entry_cannot_carry_another_runs_id():
    body = replace(ENTRY.body, evidence=replace(ENTRY.body.evidence, parent_run_id="other"))
    with pytest.raises(moorlog.VerificationError):
        moorlog.verify(receipt(moorlog.Entry.sign(body, WRITER).leaf), ALONE, checkpoint="checkpoint:run:1")


@pytest.mark.parametrize(("arguments", "code"), [("anchor state --run run", 2), ("export --run missing", 1)])
def test_out_does_not_destroy_a_file_for_nothing(command, arguments, code):
    command(*arguments.split(), "--out", "state", code=code)
    assert Path("state").read_bytes() == b"state"


def test_a_salt_in_hex_is_the_same_in_a_file(command):
    Path("salt").write_bytes(b"ab" * 32 + b"\r\n")
    command("anchor", "state", "--run", "run", "--salt", "salt", "--out", "r")
    command("verify", "r", "--state", "state", "--salt", "ab" * 32)


def test_init_refuses_a_signer_that_does_not_work():
    vault = Vault(ORIGIN)
    vault.faulty = True
    with pytest.raises(moorlog.MoorlogError):
        moorlog.init("new", ORIGIN, log_key=vault)
    assert not Path("new/data").exists()


@pytest.mark.parametrize("blank", [("--state", ""), ("--state=",)])
def test_an_unset_variable_does_not_stand_for_the_current_directory(command, blank):
    command("anchor", "state", "--run", "run")
    command("history", "run", "--out", "h")
    command("verify", "h", "--state", ".")
    assert "after '--state' is empty" in command("verify", "h", *blank, code=2).stderr
    assert "run" in command("runs", "--prefix", "").stdout
