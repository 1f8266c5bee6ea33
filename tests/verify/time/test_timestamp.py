"""Time-stamps, with `openssl ts` as the authority."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import ExtendedKeyUsageOID as Purpose
from cryptography.x509 import load_der_x509_certificate

import moorlog
from moorlog.client.tsa import request_timestamp
from moorlog.verify.attestation.inputs import read_test_root
from moorlog.verify.time import timestamp
from tests.certificates import certify
from tests.loopback import web_server
from tests.pages import follow_page
from tests.saved import each_saving, flipped
from tests.support import missing_peer, service

pytestmark = pytest.mark.peers


def openssl(*arguments, stdin=b""):
    if not shutil.which("openssl"):
        missing_peer("openssl")
    return subprocess.run(["openssl", *map(str, arguments)], input=stdin, capture_output=True, check=True).stdout


class Authority:
    def __init__(self, directory):
        self.directory, self.root = directory, certify(directory, "tsa-root")
        self.middle = certify(directory, "middle", self.root)
        self.signer = certify(directory, "tsa.test", self.middle, purpose=Purpose.TIME_STAMPING)

    def reply(self, query, signer=None, **settings):
        signer, config = signer or self.signer, self.directory / "tsa.cnf"
        settings = {
            "digests": "sha256, sha512, sha1",
            "signer_digest": "sha256",
            "default_policy": "1.2.3.4",
        } | settings
        settings |= {"serial": self.directory / "serial", "signer_cert": signer.pem, "signer_key": signer.key_pem}
        config.write_text("[tsa]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items()))
        flags = ["-config", config, "-section", "tsa", "-chain", self.middle.pem]
        return openssl("ts", "-reply", *flags, "-queryfile", "/dev/stdin", stdin=query)

    def stamp(self, receipt, flags=("-sha256", "-cert"), **settings):
        return self.reply(openssl("ts", "-query", *flags, stdin=receipt.entry.text), **settings)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def receipt(log):
    return log.run("run").checkpoint(b"")


@pytest.fixture
def check(receipt, policy, authority):
    return lambda token, root=authority.root.pem: moorlog.verify(receipt, policy, timestamp=token, tsa_root=root).time


def test_a_token_that_we_ask_for_is_openssls_too_and_bounds_the_time(authority, receipt, check, tmp_path):
    before = time.time()
    with web_server(lambda path, query: (200, authority.reply(query))) as port:
        token = request_timestamp(receipt.entry, f"http://127.0.0.1:{port}", authority.root.pem)
    found = check(token)
    assert before - 1 < found.not_after <= time.time() + 1 and found.claim_outside is None
    assert found.not_after_by == "time-stamped by CN=tsa.test"
    (tmp_path / "token").write_bytes(token)
    flags = ["-digest", receipt.entry_id, "-in", tmp_path / "token", "-CAfile", authority.root.pem]
    assert b"OK" in openssl("ts", "-verify", *flags)


@pytest.mark.parametrize("accuracy", ["secs:600, millisecs:500", "secs:601"])
def test_the_authoritys_own_doubt_widens_the_bound(authority, receipt, check, accuracy):
    before = time.time()
    token = authority.stamp(receipt, ["-sha512", "-cert"], accuracy=accuracy, clock_precision_digits=3)
    assert before + 600.5 < check(token).not_after <= time.time() + 602


def test_a_bad_token_is_refused_with_its_cause(authority, receipt, check, log, tmp_path):
    def signer(name, days):
        return certify(tmp_path, name, authority.middle, purpose=Purpose.TIME_STAMPING, days=days)

    good = authority.stamp(receipt)
    for cause, token in {
        "for another entry": authority.stamp(log.run("other").checkpoint(b"")),
        "Unsupported hash": authority.stamp(receipt, ["-sha1", "-cert"]),
        "does not hold its authority's certificate": authority.stamp(receipt, ["-sha256"]),
        "refused it, with status 2": authority.stamp(receipt, digests="sha512"),
        "had expired": authority.stamp(receipt, signer=signer("old.test", (-9, -8))),
        "not yet valid": authority.stamp(receipt, signer=signer("new.test", (8, 9))),
        "does not match": flipped(good, -1),
        "not an RFC 3161 response": good[:-1],
    }.items():
        with pytest.raises(moorlog.VerificationError, match=cause):
            check(token)
    with pytest.raises(moorlog.VerificationError, match="pinned root"):
        check(good, certify(tmp_path, "another-root").pem)
    with pytest.raises(moorlog.VerificationError, match="in the future"):
        timestamp.not_after(receipt.entry, good, [authority.root.certificate], time.time() - 3600)
    for token, root in ((good, b"junk"), (tmp_path / "none", authority.root.pem), (good, tmp_path / "none")):
        with pytest.raises(moorlog.InputError) as caught:
            check(token, root)
        assert caught.value.code == "unreadable"


def der(tag, content):
    return bytes([tag, 0x82]) + len(content).to_bytes(2) + content


def test_the_signer_must_have_the_right_to_stamp_and_no_false_twin(authority, receipt, check, tmp_path):
    (tmp_path / "good").write_bytes(authority.stamp(receipt))
    token = openssl("ts", "-reply", "-in", tmp_path / "good", "-token_out")
    content = openssl("cms", "-verify", "-noverify", "-inform", "DER", "-binary", stdin=token)
    (tmp_path / "false").mkdir()
    false_root = certify(tmp_path / "false", "tsa-root")

    def signed(signer, *flags):
        how = ["-signer", signer.pem, "-inkey", signer.key_pem, "-econtent_type", "id-smime-ct-TSTInfo", *flags]
        token = openssl("cms", "-sign", "-nodetach", "-binary", "-outform", "DER", *how, stdin=content)
        return der(0x30, b"\x30\3\2\1\0" + token)

    assert check(signed(authority.signer, "-certfile", authority.middle.pem)).not_after
    with pytest.raises(moorlog.VerificationError, match="not one for time-stamping"):
        check(signed(certify(tmp_path, "mail.test", authority.root, purpose=Purpose.EMAIL_PROTECTION)))
    real = certify(tmp_path, "real.test", authority.root, purpose=Purpose.TIME_STAMPING, serial=7)
    twin = certify(tmp_path, "a-more-famous-name.test", false_root, purpose=Purpose.TIME_STAMPING, serial=7)
    with pytest.raises(moorlog.VerificationError, match="more than one"):
        check(signed(real, "-certfile", twin.pem))

    # Nothing signs the name by which a token points to its signer, and OpenSSL ignores that name's letter case.
    false_root = certify(tmp_path / "false", "TSA-ROOT")
    twin = certify(tmp_path, "a-more-famous-name.test", false_root, purpose=Purpose.TIME_STAMPING, serial=7)
    before, _, after = signed(real, "-certfile", twin.pem).rpartition(b"tsa-root")
    with pytest.raises(moorlog.VerificationError, match="more than one"):
        check(before + b"TSA-ROOT" + after)

    # A pinned certificate must not sign for a token that holds only its twin.
    alone = certify(tmp_path, "alone.test", purpose=Purpose.TIME_STAMPING, serial=7)
    false_root = certify(tmp_path / "false", "alone.test")
    twin = certify(tmp_path, "famous.test", false_root, purpose=Purpose.TIME_STAMPING, serial=7)
    assert check(signed(alone), alone.pem).not_after_by == "time-stamped by CN=alone.test"
    with pytest.raises(moorlog.VerificationError, match="more than one"):
        check(signed(alone, "-nocerts", "-certfile", twin.pem), alone.pem)


def test_no_flipped_bit_moves_the_time(authority, receipt):
    token, roots = authority.stamp(receipt), [authority.root.certificate]
    good, refused = timestamp.not_after(receipt.entry, token, roots, time.time()), 0
    for at in range(len(token)):
        try:
            assert timestamp.not_after(receipt.entry, flipped(token, at, 1 << at % 8), roots, time.time()) == good
        except moorlog.VerificationError:
            refused += 1
    assert refused > 0.9 * len(token)


@each_saving
def test_a_root_is_read_as_people_save_it(authority, save):
    root = authority.root
    assert timestamp.load_roots(save(root.pem.read_text())) == [root.certificate]
    assert timestamp.load_roots(root.certificate.public_bytes(Encoding.DER)) == [root.certificate]
    assert read_test_root(save(root.pem.read_text())) == root.certificate.public_bytes(Encoding.DER)


def test_an_authority_that_fails_or_replays_gives_no_token(authority, receipt):
    for cause, answer in {"answered 500": (500, b""), "another request": (200, authority.stamp(receipt))}.items():
        with web_server(lambda *_, it=answer: it) as port, pytest.raises(moorlog.MoorlogError, match=cause):
            request_timestamp(receipt.entry, f"http://127.0.0.1:{port}", authority.root.pem)


def test_the_page_and_a_missing_extra(authority, command, log_dir, policy, monkeypatch):
    monkeypatch.chdir(log_dir.parent)
    Path("state.json").write_text("{}")
    vkey = command("witness", "init", "witness", "--name", "witness.test").stdout.strip()
    with (
        service("witness", "serve", "witness", "--policy", "log/policy") as witness,
        web_server(lambda path, query: (200, authority.reply(query))) as port,
    ):
        Path("log/policy").write_text(f"log {policy.logs[0].key}\nwitness w1 {vkey} {witness.url}\nquorum w1\n")
        monkeypatch.setenv("MOORLOG_TSA", f"http://127.0.0.1:{port}")
        exec(follow_page("time.md", command), {})
        with service("serve", "log") as server:
            remote = ["--log", server.url, "--key", "log/keys/writer.key", "--policy", "log/policy"]
            command(
                "anchor", "state.json", *remote, "--run", "r", "--beacons", "b", "--wait", "witnessed", "--out", "r"
            )
    assert "a beacon cosigned by w1" in command("verify", "r", "--policy", "log/policy", "--beacons", "b").stdout

    flags = ["trip.tlog-proof", "--policy", "log/policy", "--tsa-root", "tsa-root.pem"]
    assert "cannot be had again" in command("timestamp", *flags, "--out", "trip.tsr", code=2).stderr
    monkeypatch.delitem(sys.modules, "moorlog.verify.time.timestamp")
    monkeypatch.setitem(sys.modules, "rfc3161_client", None)
    assert "moorlog[timestamps]" in command("verify", *flags, "--timestamp", "trip.tsr", code=2).stderr


def test_white_space_after_a_token_is_ignored(authority, receipt, check):
    token = authority.stamp(receipt)
    assert check(token + b"\r\n") == check(token)


def test_a_token_that_was_granted_with_modifications_is_checked_like_any_other(authority, receipt, check):
    granted = authority.stamp(receipt)
    with_mods = granted.replace(b"\x30\x03\x02\x01\x00", b"\x30\x03\x02\x01\x01", 1)
    assert with_mods[8] == 1
    assert check(with_mods) == check(granted)
    with pytest.raises(moorlog.VerificationError, match="does not match"):
        check(flipped(with_mods, -1))


def test_a_token_and_a_root_in_each_others_place_are_named(authority, receipt, check):
    token = authority.stamp(receipt)
    root = authority.root.certificate.public_bytes(Encoding.DER)
    for given, kind in (((token, token), "time-stamp"), ((root, root), "certificate")):
        with pytest.raises(moorlog.MoorlogError) as caught:
            check(*given)
        assert caught.value.details["looks_like"] == kind


def test_a_root_with_a_damaged_name_is_refused(authority, receipt, check):
    root = authority.root.certificate.public_bytes(Encoding.DER)
    with pytest.raises(moorlog.InputError) as caught:
        check(authority.stamp(receipt), root.replace(b"tsa-root", b"tsa\xffroot"))
    assert caught.value.code == "unreadable"


def test_a_panic_in_the_library_is_a_failure_like_any_other(authority, receipt):
    root = authority.root.certificate.public_bytes(Encoding.DER)
    damaged = load_der_x509_certificate(root.replace(b"tsa-root", b"tsa\xffroot"))
    with pytest.raises(moorlog.VerificationError) as caught:
        timestamp.not_after(receipt.entry, authority.stamp(receipt), [damaged], time.time())
    assert caught.value.code == "bad_timestamp"
