"""Slips that must not pass for a check that was made, or cost a file."""

from pathlib import Path

import pytest
from msgspec.structs import replace

import moorlog
from moorlog.tlog.keys import Algorithm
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


@pytest.mark.parametrize("name", ["init", "genesis"])
def test_a_url_as_an_origin_gets_a_warning(command, name):
    assert "as in 'example.com/log'" in command(name, "one", "--origin", "https://example.com/log/").stderr
    assert command(name, "other", "--origin", "example.com/log").stderr == ""


def test_a_restore_into_a_backup_does_not_offer_to_sign_there(command):
    command("backup", "log", "monday")
    printed = command("restore", "log", "monday").stderr
    assert "stays one" in printed and "to sign" not in printed


def test_an_audit_says_when_a_watched_run_is_not_in_the_log(command):
    command("anchor", "state", "--run", "run")
    # An entry is reported only once, so silence alone does not tell the two runs apart.
    for _ in range(2):
        printed = command("audit", "--state", "kept", "--run", "run", "--run", "rnu").stderr
        assert "no run 'rnu'" in printed and "no run 'run'" not in printed


def test_an_empty_case_does_not_rule_out_keyed_names(command):
    Path("secret").write_bytes(bytes(range(32)))
    command("anchor", "state", "--run", "order/17/a", "--secret", "secret")
    assert "--secret" in command("case", "order/17", "--out", "case").stderr
    first_line = command("verify", "case", "--group", "order/17", "--absent").stdout.splitlines()[0]
    assert "keyed names" in first_line


@pytest.mark.parametrize(
    ("rule", "shown"),
    [
        ("quorum none", "none"),
        ("quorum b", "b.example"),
        ("group g any a b\ngroup h all g c\nquorum h", "2 of (1 of (a.example, b.example), c.example)"),
    ],
)
def test_a_trust_file_shows_which_of_its_witnesses_it_demands(command, rule, shown):
    lines = [f"log {Path('log/keys/log.pub').read_text().strip()}"]
    for name in "abc":
        key = moorlog.PrivateKey.generate(f"{name}.example", Algorithm.ED25519_COSIGNATURE).key
        lines.append(f"witness {name} {key}")
    Path("mine").write_text("\n".join([*lines, rule, ""]))
    printed = command("trust", "--policy", "mine", "--owner", "log/keys/owner.pub", "--out", "trust").stdout
    assert f"quorum       {shown}" in printed.splitlines()
