import json
import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from moorlog.cli.options import duration
from moorlog.cli.registry import COMMANDS
from moorlog.errors import InputError
from tests.runtime.aep.samples import json_lines, record
from tests.support import cli, shared

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def report(command):
    return lambda *arguments, **options: json.loads(command(*arguments, "--json", **options).stdout)


def test_the_demo_catches_its_lies_and_the_commands_that_it_suggests_work(command, monkeypatch):
    monkeypatch.delenv("MOORLOG_POLICY")
    shown = command("demo", "kept").stdout
    assert "Proved: this is every run" in shown and "refunded  4.00" in shown and "refunded 40.00" in shown
    assert "Caught: `exhaustive` fails" in shown and "the record was altered" in shown
    page = Path("kept/timeline.html").resolve()
    assert page.as_uri() in shown
    assert "<h2>Proved</h2>" in page.read_text("utf-8") and "Yes, all that was logged" in page.read_text("utf-8")
    assert "1 field withheld" in page.read_text("utf-8") and "DE89 3704" not in page.read_text("utf-8")
    assert "not empty" in command("demo", "kept", code=2).stderr
    suggested = [line.split()[1:] for line in shown.splitlines() if line.startswith("  moorlog ")]
    assert suggested and all(command(*arguments).stdout for arguments in suggested)


def test_help_lists_every_command_and_each_has_its_own(command):
    overview = command("--help").stdout
    assert len(overview.splitlines()) <= 24 and max(map(len, overview.splitlines())) <= 80
    for name in COMMANDS:
        assert name in overview.replace(",", "").split() and f"moorlog {name}" in command(name, "--help").stdout
    assert command("help", "witness", "init").stdout == command("witness", "init", "-h").stdout
    assert command("--version").stdout.startswith("moorlog 0.")


def test_anchor_then_verify(command, report):
    assert command("anchor", "state", "--run", "run", "--out", "r").stdout == "checkpoint:run:1\n"
    assert command("prove", "checkpoint:run:1").stdout == Path("r").read_text()
    title, *claims = command("verify", "r", "--state", "state", "--run", "run").stdout.splitlines()
    assert title.startswith("Proved on the operator's word: ") and "'checkpoint:run:1' of run 'run'" in title
    assert [line.split()[0] for line in claims if " established " in line] == ["logged", "state"]
    assert report("anchor", "state", "--run", "run", "--id", "last", "--status", "failed")["sequence"] == 2
    assert report("anchor", "state", "--run", "run", code=1)["code"] == "run_closed"


@pytest.mark.slow
def test_states_and_receipts_go_through_pipes():
    receipt = cli("anchor", "-", "--run", "run", "--out", "-", stdin="state").stdout
    assert "state      established" in cli("verify", "-", "--state", "state", stdin=receipt).stdout


def test_a_salt_is_a_file_or_hex(command):
    Path("salt").write_bytes(bytes(range(16)))
    command("anchor", "state", "--run", "run", "--salt", "salt", "--out", "r")
    command("verify", "r", "--state", "state", "--salt", bytes(range(16)).hex())
    assert "--salt" in command("verify", "r", "--state", "state", code=1).stderr


def test_a_key_is_made_granted_rotated_and_revoked(command, report):
    vkey = command("keygen", "agent", "--out", "old.key").stdout
    assert Path("old.pub").read_text() == vkey
    anchor = ("anchor", "state", "--run", "team/run", "--out", "r", "--key")
    assert report(*anchor, "old.key", code=1)["code"] == "unauthorized"
    assert "granted WRITE to agent+" in command("grant", vkey.strip(), "--prefix", "team/").stdout
    command(*anchor, "old.key")
    command("keygen", "agent", "--out", "new.key")
    assert report("grant", "new.pub", "--key", "old.key", code=1)["code"] == "forbidden"
    assert "this replaces WRITE" in command("grant", "new.pub").stderr
    command(*anchor, "old.key", code=1)
    command(*anchor, "new.key")
    assert report("revoke", "agent")["grant"]["access"] == "NONE"
    command(*anchor, "new.key", code=1)
    command("verify", "r", "--signer", "old.pub", "--signer", "new.pub")
    command("verify", "r", "--signer", "old.pub", code=1)


def test_an_owners_encrypted_pem_key_stays_outside_the_log(command, monkeypatch):
    monkeypatch.delenv("MOORLOG_POLICY")
    encryption = pem.BestAvailableEncryption(b"secret")
    key = Ed25519PrivateKey.generate().private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, encryption)
    Path("boss.pem").write_bytes(key)
    init = ("init", "new", "--origin", "example.com/new", "--owner-key", "boss.pem")
    assert "MOORLOG_KEY_PASSWORD" in command(*init, code=2).stderr
    monkeypatch.setenv("MOORLOG_KEY_PASSWORD", "secret")
    command(*init)
    assert Path("new/keys/owner.pub").read_text().startswith("boss+") and not Path("new/keys/owner.key").exists()
    assert "--key" in command("revoke", "writer", "--log", "new", code=2).stderr
    command("revoke", "writer", "--log", "new", "--key", "boss.pem")


def test_head_proves_growth_and_catches_a_rollback_and_a_rewrite(command, report):
    shutil.copytree("log", "rewritten")
    Path("old").write_text(command("head").stdout)
    command("anchor", "state", "--run", "run", "--out", "r")
    assert "from size 2 to 3" in command("head", "--since", "old").stderr
    assert report("head", "--since", "r")["consistent_with"] == 3
    for _ in range(3):
        assert report("head", "--since", "r", "--log", "rewritten", code=1)["code"] == "misbehaviour"
        command("anchor", "state", "--run", "other", "--log", "rewritten")


def test_runs_and_show(command, report):
    def at(run_id, number, **changes):
        return record(run_id, number, state_digest="sha256:" + "ab" * 32, **changes)

    assert "no runs yet" in command("runs").stderr
    forks = [at("b", 1, fork_of="checkpoint:a:1"), at("c", 1, fork_of="checkpoint:b:1")]
    command("import", "-", stdin=json_lines(at("a", 1), at("a", 2), *forks))
    assert command("show", "a").stdout.replace("  sha256:abababababab  2025-01-23 02:40:00 UTC", "").splitlines() == [
        "a (open, by writer)",
        "├── checkpoint:a:1",
        "│   └── fork b (open, by writer)",
        "│       └── checkpoint:b:1",
        "│           └── fork c (open, by writer)",
        "│               └── checkpoint:c:1",
        "└── checkpoint:a:2",
    ]
    command("anchor", "state", "--run", "d", "--fork-of", "checkpoint:c:1", "--reason", "retry", "--status", "failed")
    assert "fork d (failed, by writer), retry" in command("show", "c").stdout
    assert [run["run_id"] for run in report("show", "b")["runs"]] == ["b", "c", "d"]
    assert command("runs", "--prefix", "d").stdout.splitlines()[1].split() == [
        "d",
        "1",
        "failed",
        "writer",
        "checkpoint:c:1",
    ]
    assert [tip["sequence"] for tip in report("runs", "--limit", "2")] == [2, 1]


def test_deep_forks_are_drawn_in_parts_of_bounded_width(command):
    records = [record("r0", 1)]
    records += [record(f"r{depth}", 1, fork_of=f"checkpoint:r{depth - 1}:1") for depth in range(1, 30)]
    command("import", "-", stdin=json_lines(*records))
    lines = command("show", "r0").stdout.splitlines()
    assert max(map(len, lines)) < 140
    drawn = [line.split("── ")[1].split()[0] for line in lines if "── checkpoint:" in line]
    assert drawn == [f"checkpoint:r{depth}:1" for depth in range(30)]
    assert lines[18].endswith("fork r9 (open, by writer), drawn below")
    assert lines[19:21] == ["", "r9 (open, by writer), a fork of checkpoint:r8:1"]


def test_import_and_export(command, report):
    good = record("good", 1, state_digest="sha256:dddd4444")
    Path("in.jsonl").write_bytes(json_lines(good, record("bad", 1, state_digest=...)))
    assert "in.jsonl, record 2 (line 2)" in command("import", "in.jsonl", code=2).stderr
    assert command("export").stdout == ""
    partial = command("import", "in.jsonl", "--skip-invalid", code=1)
    assert partial.stdout.startswith("imported 1,") and "warning: in.jsonl, record 1" in partial.stderr
    command("export", "--out", "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text()) == good
    assert report("import", "out.jsonl")["skipped"] == 1
    assert json.loads(command("export", "--kind", "checkpoint").stdout)["created_at"] == "2025-01-23T02:40:00.001000Z"


def test_import_checks_a_records_own_signature(command):
    sample = json.loads(shared("samples/aep-signed.json").read_bytes())
    signed = json_lines(sample["records"][0]["record"])
    assert "does not match" in command("import", "-", "--record-key", "log/keys/log.pub", stdin=signed, code=1).stderr
    command("import", "-", "--record-key", sample["public_key_hex"], stdin=signed)


def test_check(command, report):
    assert command("check", "log", "--cross-check").stdout.endswith("; pymerkle agrees\n")
    data = Path("log/data/data.mdb")
    data.write_bytes(data.read_bytes().replace(b'"WRITE"', b'"OWNER"'))
    assert "entry 1 breaks the rules" in report("check", "log", code=3)["error"]


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("init log --origin other", 2, "not empty"),
        ("keygen agent --out state", 2, "never overwritten"),
        ("anchor missing --run run", 2, "cannot read the state missing"),
        ("anchor state --run run --log missing", 2, "not a log"),
        ("anchor state --run run --key log/keys/writer.pub", 2, "not a private key"),
        ("anchor state --run run --out missing/r", 2, "nothing was anchored"),
        ("anchor state --run run --salt password", 2, "--salt"),
        ("anchor state --run new --reason retry", 2, "--fork-of"),
        ("anchor state --run new --fork-of missing", 1, "no checkpoint 'missing'"),
        ("grant log/keys/writer.key", 2, "this is a private key"),
        ("revoke owner", 1, "last owner"),
        ("import missing", 2, "missing"),
        ("import log/data/data.mdb", 2, "data.mdb"),
        ("export --run missing", 1, "no run 'missing'"),
        ("show missing", 1, "no run 'missing'"),
        ("prove missing", 1, "no checkpoint 'missing'"),
        ("prove checkpoint:run:1 --out log/keys/owner.key", 2, "never overwritten"),
        ("head --since state", 2, "state:"),
        ("verify missing", 2, "cannot read"),
        ("verify state", 2, "not a receipt"),
        ("verify r --policy state", 2, "state: line 1"),
        ("verify r --state missing", 2, "cannot read the state"),
        ("verify r --max-age soon", 2, "not a duration"),
        ("verify r --require signed", 1, "--signer"),
        ("verify r --run other", 1, "about run 'run'"),
    ],
)
def test_a_mistake_gets_its_exit_code_and_cause_and_changes_nothing(command, log, arguments, code, cause):
    Path("r").write_bytes(bytes(log.run("run").checkpoint(b"state")))
    failed = command(*arguments.split(), code=code)
    assert (
        failed.stderr.startswith(("error: ", "Failed: ", "Cannot check: "))
        and cause in failed.stderr
        and not failed.stdout
    )
    assert log.head().size == 3 and log.signer("owner").key.name == "owner"


def test_durations():
    assert [duration(text) for text in ("90", "1h30m", "1.5d", "500ms")] == [90, 5400, 129_600, 0.5]
    in_words = ("1 day", "2 Hours, 30 mins", " 1w 1d ", "1h30", "5 milliseconds")
    assert [duration(text) for text in in_words] == [86_400, 9000, 691_200, 3630, 0.005]
    for unclear in ("6M", "1 month", "1 hour 30", "1,5d", "1 2s", "day", ""):
        with pytest.raises(InputError):
            duration(unclear)
