"""Credentials, read and forged with JOSE and COSE libraries that moorlog does not use."""

import json
import sys
from base64 import urlsafe_b64decode, urlsafe_b64encode
from pathlib import Path

import cbor2
import pytest
from joserfc import jws
from joserfc.jwk import OKPKey
from pycose.keys import OKPKey as CoseKey
from pycose.keys.curves import Ed25519
from pycose.messages import Sign1Message

import moorlog
from moorlog.verify.credential import did_key, issue
from moorlog.verify.credential_file import envelopes
from moorlog.verify.credential_file.did_key import key_id
from tests.dishonest import WITNESS
from tests.pages import follow_page
from tests.saved import each_saving, flipped

pytestmark = pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
ISSUER = moorlog.PrivateKey("issuer", bytes(32))
# The did:key specification's first Ed25519 vector, whose seed is all zeros.
DID = "did:key:z6MkiTBz1ymuepAQ4HEHYSF1H8quG5GLVVQR3djdX3mDooWp"
each_envelope = pytest.mark.parametrize("envelope", ["jwt", "cose"])


def url64(data):
    return urlsafe_b64encode(data).decode().rstrip("=")


def unsigned_jwt(header, payload):
    return f"{url64(json.dumps(header).encode())}.{url64(payload)}"


@pytest.fixture
def receipt(log):
    return log.run("trip é").checkpoint(b"state")


@pytest.fixture
def payload(receipt, policy):
    return urlsafe_b64decode(issue(receipt, policy, ISSUER).split(b".")[1] + b"==")


@each_envelope
def test_it_establishes_what_its_receipt_does(receipt, policy, writer, envelope):
    credential, demands = issue(receipt, policy, ISSUER, envelope), {"state": b"state", "signer": writer.key}
    verdict = moorlog.verify(credential, policy, **demands)
    assert verdict.issuer == did_key(ISSUER.key) == DID
    verdict.issuer = None
    assert verdict == moorlog.verify(receipt, policy, **demands)
    for wrong in ({"state": b"other"}, {"run": "other"}, {"signer": ISSUER.key}, {"require": "witnessed"}):
        with pytest.raises(moorlog.VerificationError):
            moorlog.verify(credential, policy, **wrong)


def test_other_libraries_verify_both_envelopes(receipt, policy):
    jwk = OKPKey.import_key({"kty": "OKP", "crv": "Ed25519", "x": url64(ISSUER.key.material)})
    token = jws.deserialize_compact(issue(receipt, policy, ISSUER), jwk, ["EdDSA"])
    assert token.protected == {"alg": "EdDSA", "cty": "vc", "kid": f"{DID}#{DID[8:]}", "typ": "vc+jwt"}
    data = issue(receipt, policy, ISSUER, "cose")
    for given, holds in ((data, True), (flipped(data, -100), False)):
        message = Sign1Message.decode(given)
        message.key = CoseKey(Ed25519, x=ISSUER.key.material)
        assert message.verify_signature() is holds
    assert Sign1Message.decode(data).payload == token.payload
    document = json.loads(token.payload)
    assert document["@context"][0] == "https://www.w3.org/ns/credentials/v2" and document["issuer"] == DID
    assert document["evidence"][0]["receipt"].encode() == bytes(receipt)
    assert document["credentialSubject"] == {
        "id": f"ni:///sha-256;{url64(bytes.fromhex(receipt.entry_id))}",
        "checkpointId": "checkpoint:trip é:1",
        "runId": "trip é",
        "sequence": 1,
        "stateDigest": receipt.evidence.state_digest,
        "logOrigin": "example.com/log",
        "logIndex": receipt.index,
    }


LIES = {
    "stateDigest` is": lambda it: it["credentialSubject"].update(stateDigest="sha256:00"),
    "sequence` is true": lambda it: it["credentialSubject"].update(sequence=True),
    "asserts `credentialSubject.approved": lambda it: it["credentialSubject"].update(approved=True),
    "lacks `credentialSubject.runId": lambda it: it["credentialSubject"].pop("runId"),
    "`credentialSubject` is": lambda it: it.update(credentialSubject=[it["credentialSubject"], {}]),
    "asserts `validFrom": lambda it: it.update(validFrom="2001-01-01T00:00:00Z"),
    "`issuer` is": lambda it: it.update(issuer="did:web:example.com"),
    "`type` is": lambda it: it["type"].append("AuditedCredential"),
    "`@context` is": lambda it: it["@context"].append({"runId": "urn:other"}),
    "`evidence` is": lambda it: it["evidence"][0].update(audited=True),
    "not one receipt": lambda it: it["evidence"].append({}),
    "first line": lambda it: it["evidence"][0].update(receipt="trust me"),
}


@pytest.mark.parametrize("cause", LIES)
def test_an_issuer_cannot_say_more_than_the_receipt(payload, policy, cause):
    LIES[cause](document := json.loads(payload))
    for seal in (envelopes.seal_jwt, envelopes.seal_cose):
        with pytest.raises(moorlog.VerificationError, match=cause):
            moorlog.verify(seal(json.dumps(document).encode(), ISSUER), policy)


def test_a_later_format_cannot_be_checked_and_accuses_nobody(payload, policy):
    later_type = payload.replace(b"LoggedCheckpointCredential", b"LoggedCheckpointCredentialV2")
    later_receipt = payload.replace(b"tlog-proof@v1", b"tlog-proof@v2")
    files = [f"{unsigned_jwt({'alg': 'ML-DSA-44'}, later_type)}.AAAA".encode()]
    for seal in (envelopes.seal_jwt, envelopes.seal_cose):
        files += [seal(later_type, ISSUER), seal(later_receipt, ISSUER)]
    for file in files:
        with pytest.raises(moorlog.Unsupported):
            moorlog.verify(file, policy)


def test_a_payload_that_two_readers_could_read_differently_is_refused(payload, policy):
    for text in (b'{"issuer":"did:web:example.com",' + payload[1:], b'{"\xff":1,' + payload[1:], payload + b"{}", b"1"):
        with pytest.raises(moorlog.VerificationError) as caught:
            moorlog.verify(envelopes.seal_jwt(text, ISSUER), policy)
        assert caught.value.code == "malformed"


def test_a_header_cannot_say_more_or_choose_the_algorithm(payload, policy):
    header = {"alg": "EdDSA", "cty": "vc", "kid": key_id(ISSUER.key), "typ": "vc+jwt"}

    def signed(**changes):
        text = unsigned_jwt(header | changes, payload)
        return f"{text}.{url64(ISSUER.sign(text.encode()))}".encode()

    assert moorlog.verify(signed(), policy).issuer == DID
    for changes in ({"alg": "none"}, {"alg": "HS256"}, {"iss": "x"}, {"typ": "JWT"}, {"kid": "did:web:a#b"}):
        with pytest.raises(moorlog.VerificationError, match=r"header|kid"):
            moorlog.verify(signed(**changes), policy)


def test_a_key_of_small_order_signs_nothing(payload, policy):
    weak = moorlog.PublicKey("weak", b"\1" + bytes(31))
    header = {"alg": "EdDSA", "cty": "vc", "kid": key_id(weak), "typ": "vc+jwt"}
    text = unsigned_jwt(header, payload.replace(DID.encode(), did_key(weak).encode()))
    with pytest.raises(moorlog.VerificationError) as caught:
        moorlog.verify(f"{text}.{url64(weak.material + bytes(32))}".encode(), policy)
    assert caught.value.code == "bad_credential"


@each_envelope
def test_white_space_after_a_credential_is_ignored(receipt, policy, envelope):
    data = issue(receipt, policy, ISSUER, envelope)
    assert moorlog.verify(data + b"\r\n", policy).summary == moorlog.verify(data, policy).summary


def test_cose_holds_nothing_unsigned(receipt, policy):
    data = issue(receipt, policy, ISSUER, "cose")
    protected, _, payload, signature = cbor2.loads(data).value
    for forged in (data + b"\0", cbor2.dumps(cbor2.CBORTag(18, [protected, {15: {1: "x"}}, payload, signature]))):
        with pytest.raises(moorlog.VerificationError, match="does not cover"):
            moorlog.verify(forged, policy)


@each_envelope
def test_no_flipped_or_cut_credential_passes(receipt, policy, envelope):
    data = issue(receipt, policy, ISSUER, envelope)
    for at in [*range(260), *range(260, len(data) - 1, 7)]:
        for damaged in (flipped(data, at), flipped(data, at, 0x80), data[:at]):
            with pytest.raises(moorlog.MoorlogError):
                moorlog.verify(damaged, policy)


@each_saving
def test_a_jwt_is_read_as_people_save_it(receipt, policy, save):
    text = issue(receipt, policy, ISSUER).decode()
    assert moorlog.verify(save(f"{text[:76]}\n{text[76:]}\n"), policy).issuer == DID


def test_a_receipt_is_wrapped_from_its_file(receipt, policy, tmp_path):
    (path := tmp_path / "receipt").write_bytes(bytes(receipt))
    assert issue(path, policy, ISSUER) == issue(receipt, policy, ISSUER)


def test_only_a_checkpoints_receipt_that_meets_the_policy_is_wrapped(log, receipt, policy):
    stricter = moorlog.Policy(f"log {policy.logs[0].key}\nwitness w {WITNESS.key}\nquorum w\n")
    for cause, *arguments in (
        ("quorum", receipt, stricter, ISSUER),
        ("not a checkpoint", log.receipt(index=0), policy, ISSUER),
        ("wraps a receipt", log.history("trip é"), policy, ISSUER),
        ("wraps a receipt", issue(receipt, policy, ISSUER), policy, ISSUER),
        ("plain Ed25519", receipt, policy, WITNESS),
        ("envelope", receipt, policy, ISSUER, "xml"),
    ):
        with pytest.raises(moorlog.MoorlogError, match=cause):
            issue(*arguments)
    with pytest.raises(moorlog.VerificationError) as caught:
        moorlog.verify(issue(receipt, policy, ISSUER), stricter)
    assert caught.value.code == "no_quorum"


def test_the_module_can_be_imported_under_another_name():
    import moorlog.verify.credential as credential

    assert credential.issue is issue
    assert callable(moorlog.verify)


def test_the_page_and_a_missing_extra(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("state.json").write_text("{}")
    exec(follow_page("credentials.md", command), {})
    flags = ["--policy", "log/policy", "--key", "log/keys/writer.key"]
    assert (
        "would replace" in command("credential", "trip.tlog-proof", *flags, "--out", "trip.tlog-proof", code=2).stderr
    )

    for name in [name for name in sys.modules if name.startswith("moorlog.verify.credential")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "jwt", None)
    monkeypatch.delattr(sys.modules["moorlog.verify"], "credential")
    assert "moorlog[credentials]" in command("verify", "trip.jwt", *flags[:2], code=2).stderr
    assert "moorlog[credentials]" in command("credential", "trip.tlog-proof", *flags, code=2).stderr
