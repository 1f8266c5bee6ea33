"""Every role's key in a real SoftHSM token, and in a real Vault."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import moorlog
from moorlog.log.recovery.check import check
from tests.support import MOORLOG, ORIGIN, chain, cli, service
from tests.witness.world import reserved_url

pytestmark = pytest.mark.peers


def command_lines(pid):
    """Those of a process and its descendants."""
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return Path(f"/proc/{pid}/cmdline").read_bytes() + b"".join(command_lines(child) for child in children)


def test_a_served_log_with_every_key_outside(device, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("init", "log", "--origin", ORIGIN, "--log-key", device.at("log"), "--owner-key", device.at("owner"))
    witness_key = command("witness", "init", "w", "--name", "w.example.com", "--key", device.at("witness")).stdout
    command("keygen", "agent", "--from", device.at("writer"), "--out", "agent.key")
    policy = Path("log/policy")
    with reserved_url() as witness_url, Path("stderr").open("w") as errors:
        witness_line = f"witness w {witness_key.strip()} {witness_url}\n"
        policy.write_text(policy.read_text().replace("quorum none", f"{witness_line}quorum w"))
        listen = witness_url.removeprefix("http://")
        with (
            service("witness", "serve", "w", "--policy", policy, listen=listen, stderr=errors) as witness,
            service("serve", "log", "--workers", "2", stderr=errors) as server,
        ):
            command("grant", "agent.pub", "--log", server.url, "--policy", policy, "--key", device.at("owner"))
            with moorlog.connect(server.url, key="agent.key", policy=policy) as log:
                # A batch of this size has its signatures checked by worker processes.
                results = log.submit(chain(log.signer(), "batch", 80))
                assert not any(isinstance(result, moorlog.Refused) for result in results)
                assert log.run("run").checkpoint(b"1", wait="witnessed").head.witnessed()
                moorlog.verify(log.history("run"), log.policy, run="run", owner="log/keys/owner.pub")
            listing = command_lines(server.pid) + command_lines(witness.pid)
    command("backup", "log", "saved", "--keys")
    check("log")

    assert b"serve" in listing and device.secret.encode() not in listing
    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert [path for path, data in files.items() if device.secret.encode() in data] == []
    assert {path.name for path, data in files.items() if b"PRIVATE+KEY" in data} == {"writer.key"}


def test_forked_children_and_their_parent_sign_together(device, tmp_path):
    moorlog.init(tmp_path / "log", ORIGIN, log_key=moorlog.open_key(device.at("log"), name=ORIGIN))
    writer = moorlog.open_key(device.at("writer"))

    def write(run_id):
        with moorlog.connect(tmp_path / "log", key=writer) as log:
            run = log.run(run_id)
            for step in range(5):
                run.checkpoint(bytes([step]))

    with moorlog.connect(tmp_path / "log") as owner:
        owner.grant(writer.key)
    write("before")
    forking = multiprocessing.get_context("fork")
    logging_in = forking.Lock()
    all_logged_in = forking.Barrier(3)

    def log_in_and_write(run_id):
        # SoftHSM can fail to read its token while another process logs in.
        with logging_in:
            writer.sign(b"the first signature after a fork logs in")
        all_logged_in.wait(60)
        write(run_id)

    children = [forking.Process(target=log_in_and_write, args=[name]) for name in "ab"]
    for child in children:
        child.start()
    all_logged_in.wait(60)
    with ThreadPoolExecutor() as threads:
        list(threads.map(write, "cd"))
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0]
    write("after")
    with moorlog.connect(tmp_path / "log") as log:
        assert [tip.sequence for tip in log.runs()] == [5] * 6


def test_the_logs_key_moves_into_a_device_and_is_rotated_there(device, command, log, log_dir):
    run = log.run("run")
    for name in ("log", "log-2"):
        command("rotate", log_dir, "--log-key", device.at(name))
        command("rotate", log_dir, "--retire")
        assert run.checkpoint(name.encode()).head.log_keys == [moorlog.open_key(device.at(name), name=ORIGIN).key]
        assert "--key" in command("rotate", log_dir, code=2).stderr, "the key must not fall back into a file"


def test_a_writers_next_key_is_in_a_device(device, log, log_dir):
    with moorlog.connect(log_dir, next_key=device.at("writer-2")) as holder:
        key = moorlog.open_key(device.at("writer-2"), name="writer").key
        log.grant(key)
        assert holder.run("run").checkpoint(b"1").entry.is_signed_by(key)


def test_a_key_that_is_not_there_is_named(device):
    with pytest.raises(moorlog.Unavailable, match="no such") as raised:
        moorlog.open_key(device.at("absent"))
    assert raised.value.code == "signer_unavailable" and "absent" in str(raised.value)


def test_a_wrong_secret_is_not_shown_even_in_a_traceback(device, tmp_path, monkeypatch):
    for name in ("MOORLOG_PKCS11_PIN", "VAULT_TOKEN"):
        monkeypatch.setenv(name, "wrong-and-secret")
    printed = run_debugging("init", tmp_path / "log", "--origin", ORIGIN, "--log-key", device.at("log"))
    assert "the PIN is wrong" in printed or "refused the token" in printed
    assert "wrong-and-secret" not in printed
    assert not (tmp_path / "log").exists()


def run_debugging(*arguments):
    done = subprocess.run(
        [*MOORLOG, *arguments], env={**os.environ, "MOORLOG_DEBUG": "1"}, capture_output=True, text=True
    )
    assert done.returncode != 0
    return done.stdout + done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_secrets_file_is_found_from_any_directory(device, encoding, command, tmp_path, monkeypatch):
    for name in ("MOORLOG_PKCS11_PIN", "VAULT_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    Path("my secret").write_bytes(f"{device.secret}\r\n  \r\n".encode(encoding))
    location = device.at("log")
    location += "&pin-source=my%20secret" if location.startswith("pkcs11") else "?token-file=my%20secret"
    command("init", "log", "--origin", ORIGIN, "--log-key", location)
    cli("anchor", "policy", "--log", ".", "--run", "run", cwd="log")


def test_a_space_after_a_pin_is_named(token, tmp_path, monkeypatch):
    monkeypatch.setenv("MOORLOG_PKCS11_PIN", f"{token.secret} ")
    assert "white space" in run_debugging("init", tmp_path / "log", "--origin", ORIGIN, "--log-key", token.at("log"))


def test_a_pin_in_a_uri_is_used_but_never_kept(token, tmp_path):
    program = "import moorlog, sys; key = moorlog.open_key(input()); key.sign(b''); key.save('saved'); print(key)"
    environment = {name: value for name, value in os.environ.items() if name != "MOORLOG_PKCS11_PIN"}
    uri = f"{token.at('writer')}&pin-value={token.secret}"
    printed = subprocess.check_output(
        [sys.executable, "-c", program], input=uri, env=environment, cwd=tmp_path, text=True
    )
    assert "object=writer" in printed and token.secret not in printed + (tmp_path / "saved").read_text()


def test_rotating_a_key_inside_vault_does_not_change_the_one_that_signs(vault, command, tmp_path):
    vault.api.post("/v1/transit/keys/versioned", json={"type": "ed25519"}).raise_for_status()
    command("init", tmp_path / "log", "--origin", ORIGIN, "--log-key", vault.at("versioned"))
    vault.api.post("/v1/transit/keys/versioned/rotate").raise_for_status()
    with moorlog.connect(tmp_path / "log") as log:
        first_keys = log.run("run").checkpoint(b"1").head.log_keys
        # The old version signs no more, and the log is rotated without it.
        vault.api.post("/v1/transit/keys/versioned/config", json={"min_encryption_version": 2}).raise_for_status()
        with pytest.raises(moorlog.Unavailable, match="version"):
            log.run("run").checkpoint(b"2")
        command("rotate", tmp_path / "log", "--log-key", vault.at("versioned"))
        command("rotate", tmp_path / "log", "--retire")
        assert log.run("run").checkpoint(b"2").head.log_keys != first_keys


def test_a_vault_key_of_another_type_is_refused(vault):
    vault.api.post("/v1/transit/keys/ecdsa", json={"type": "ecdsa-p256"}).raise_for_status()
    with pytest.raises(moorlog.InputError, match="ed25519"):
        moorlog.open_key(vault.at("ecdsa"))


def test_separate_parties_keep_their_keys_outside(vault, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fingerprint = command("genesis", "owner", "--origin", ORIGIN, "--key", vault.at("owner")).stdout.split(": ")[-1]
    command("init", "log", "--genesis", next(Path("owner").glob("*genesis*")), "--log-key", vault.at("log"))
    with service("serve", "log") as server:
        joining = ["--log", server.url, "--fingerprint", fingerprint.strip(), "--as", "writer", "--name", "agent"]
        command("join", "agent", *joining, "--key", vault.at("writer"), "--out", "card")
        command("add", "owner", "card", "--log", server.url, "--key", vault.at("owner"))
        (key_file,) = Path("agent").rglob("*.key")
        command("anchor", "card", "--run", "run", "--log", server.url, "--key", key_file)
    assert not any(b"PRIVATE+KEY" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize("right, wrong", [("token=test", "token=unplugged"), ("libsofthsm2.so", "absent.so")])
def test_an_absent_token_or_library_is_named_and_spoils_no_other_key(token, right, wrong):
    present = moorlog.open_key(token.at("writer"))
    with pytest.raises(moorlog.Unavailable, match=wrong) as raised:
        moorlog.open_key(token.at("writer").replace(right, wrong))
    assert raised.value.code == "signer_unavailable"
    assert present.key.verifies(b"message", present.sign(b"message"))


def test_a_session_that_has_gone_stale_costs_no_signature(token):
    import pkcs11

    key = moorlog.open_key(token.at("writer"))
    key.sign(b"before")
    library = pkcs11.lib(token.at("writer").rpartition("=")[2])
    library.finalize()
    library.initialize()
    assert key.key.verifies(b"after", key.sign(b"after"))
