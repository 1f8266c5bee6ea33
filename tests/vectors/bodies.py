"""Receipts whose entry, signature or state is at issue."""

import hashlib
import hmac

import rfc8785
from nacl import bindings

from moorlog.evidence.seals import seal_entry
from moorlog.tlog.head import parse_head
from moorlog.tlog.keys import PublicKey
from moorlog.tlog.note import Signature, join_note
from moorlog.tlog.proof import Proof
from tests.dishonest import ALICE, AUDITOR, BOB, OWNER, WITNESS, cannot_check, draft, genesis
from tests.saved import SAVINGS, flipped
from tests.support import ORIGIN
from tests.vectors.parts import FIRST, body_of, cosigned, fails, passes, receipt, signed

SIGNER = {"signer": [str(ALICE.key)]}
GOOD = receipt()
_ORDER = 2**252 + 27742317777372353535851937790883648493
_IDENTITY = (1).to_bytes(32, "little")
_SMALL_ORDER = {
    "1": _IDENTITY,
    "1, spelled another way": (2**255 - 18).to_bytes(32, "little"),
    "2": (2**255 - 20).to_bytes(32, "little"),
    "4": bytes(32),
    "8": bytes.fromhex("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05"),
    "8, the other y": bytes.fromhex("c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a"),
}


def _with_evidence(changes, **more):
    return receipt(signed(body_of(FIRST, evidence=body_of(FIRST)["evidence"] | changes, **more)))


def _receipts():
    yield "a checkpoint", passes(GOOD, run="a", checkpoint="checkpoint:a:1")
    yield "its signer and state", passes(GOOD, "signed state", **SIGNER, state="a 1")
    audited = receipt(sign=cosigned(WITNESS, AUDITOR))
    yield "audited", passes(audited, "audited", auditor=[str(AUDITOR.key)])
    yield "a later format", fails(GOOD.replace(b"proof@v1", b"proof@v2"), "unsupported")
    yield "a later format that starts like ours", fails(GOOD.replace(b"proof@v1", b"proof@v10"), "unsupported")
    yield "another signer", fails(GOOD, "claim_missing", signer=[str(BOB.key)])
    yield "an owner, which it cannot show", fails(GOOD, "claim_missing", owner=str(OWNER.key))
    yield "a claim that takes a history", fails(GOOD, "claim_missing", require=["linked"])
    yield "another run", fails(GOOD, "wrong_subject", run="b")
    yield "another checkpoint", fails(GOOD, "wrong_subject", checkpoint="checkpoint:a:2")
    yield "taken for absence", fails(GOOD, "wrong_subject", absent=True)
    yield "genesis", passes(receipt(genesis(OWNER).leaf, 0, 1))
    yield "genesis in another place", fails(receipt(genesis(OWNER).leaf), "bad_entry")
    yield "a checkpoint in the place of genesis", fails(receipt(index=0), "bad_entry")
    seal = seal_entry(ORIGIN, 1, bytes(32)).leaf
    yield "a seal", passes(receipt(seal))._replace(outcome="proved")
    yield "a seal with a state", cannot_check(receipt(seal), "verification_failed", state="")
    yield "a seal in another place", fails(receipt(seal, 2, 3), "bad_entry")
    yield "the largest tree", passes(receipt(index=2**63 - 2, size=2**63 - 1))
    large = receipt(index=2**53, size=2**54)
    yield "an index of 2^53", passes(large)
    next_index = large.replace(b"index %d" % 2**53, b"index %d" % (2**53 + 1))
    yield "the next index, which is the same as a double", fails(next_index, "verification_failed")
    yield "a size of 2^63", fails(receipt(size=2**63), "malformed")
    yield "an index past the end", fails(receipt(index=3), "verification_failed")
    yield "an index just past the end, whose path gives the root", fails(_past_the_end(), "verification_failed")
    yield "an index with a leading zero", fails(GOOD.replace(b"index 1", b"index 01"), "malformed")
    lines = GOOD.splitlines(keepends=True)
    yield "no entry", fails(b"".join([lines[0], *lines[2:]]), "verification_failed")
    yield (
        "another entry",
        fails(GOOD.replace(lines[1], receipt(draft("b").leaf).splitlines(True)[1]), "verification_failed"),
    )
    yield "a hash too many", fails(GOOD.replace(lines[3], lines[3] * 2), "verification_failed")
    yield "a hash in a second spelling", fails(GOOD.replace(lines[3], _respelled(lines[3])), "malformed")
    yield "cut short", fails(b"".join(lines[:5]), "malformed")
    yield "an empty file", cannot_check(b"", "malformed")
    for name, save in SAVINGS.items():
        yield f"saved as {name}", passes(save(GOOD.decode()))


def _past_the_end():
    """The root is that of four leaves, and the head says that there are three."""
    proof = Proof.parse(receipt(index=3, size=4))
    state, _ = parse_head(proof.head)
    smaller = state._replace(size=3)
    return bytes(proof._replace(head=join_note(smaller.text, cosigned(WITNESS)(smaller))))


def _respelled(line):
    """The last digit of base64 has spare bits."""
    return line[:-3] + bytes([line[-3] + 1]) + line[-2:]


def _entries():
    text = rfc8785.dumps(body_of(FIRST))
    for name, old, new in [
        ("a key given twice", b'"sequence":1', b'"sequence":2,"sequence":1'),
        ("keys out of order", b'"sequence":1,"writer":"alice"', b'"writer":"alice","sequence":1'),
        ("a space", b'"sequence":1', b'"sequence": 1'),
        ("a needless escape", b'"writer"', b'"\\u0077riter"'),
        ("a whole number with a fraction", b'"sequence":1', b'"sequence":1.0'),
        ("a sequence of 2^53", b'"sequence":1', b'"previous":"%s","sequence":%d' % (b"0" * 64, 2**53)),
        ("a lone surrogate", b"aep/v0.1", b"\\ud800"),
        ("bytes that are not UTF-8", b"aep/v0.1", b"\xff"),
        ("a byte-order mark", b'{"evidence"', b'\xef\xbb\xbf{"evidence"'),
        ("a field named __proto__", b'{"evidence"', b'{"__proto__":{},"evidence"'),
        ("a field named constructor", b'{"evidence"', b'{"constructor":1,"evidence"'),
        ("a null for a field", b'"writer"', b'"status":null,"writer"'),
        ("an empty computation", b'{"evidence"', b'{"computation":{},"evidence"'),
        ("fresh set to false", b'{"evidence"', b'{"computation":{"fresh":false,"reads":[{"id":"x"}]},"evidence"'),
        ("a time of minus zero", b"1737600000000", b"-0"),
        ("a digest that ends in a newline", b'"},"origin"', b'\\n"},"origin"'),
    ]:
        yield name, fails(receipt(signed(text.replace(old, new))), "malformed")
    yield "a fraction of a millisecond", passes(_with_evidence({"created_at_ms": 1e-7}))
    yield "a null fork_of, and a beacon", passes(_with_evidence({"fork_of": None}, beacon="0" * 64))
    odd = "<b>\u2028\x7f\0\U0001f980:"
    yield (
        "odd characters",
        passes(_with_evidence({"parent_run_id": odd, "checkpoint_id": f"checkpoint:{odd}:0"}), run=odd),
    )
    yield "an id of 1,024 bytes", passes(_with_evidence({"checkpoint_id": "é" * 512}))
    yield "an id of 1,026 bytes", fails(_with_evidence({"checkpoint_id": "é" * 513}), "malformed")
    longest_source = {"fork_of": f"checkpoint:{'x' * 1024}"}
    yield "a fork_of of 1,035 bytes", passes(_with_evidence(longest_source))
    yield "a fork_of of 1,036 bytes", fails(_with_evidence({"fork_of": "x" * 1036}), "malformed")
    yield "an id numbered 2^53 - 1", passes(_with_evidence({"checkpoint_id": f"checkpoint:a:{2**53 - 1}"}))
    yield "another run's id", fails(_with_evidence({"checkpoint_id": "checkpoint:b:1"}), "bad_entry")
    yield "an id numbered 2^53", fails(_with_evidence({"checkpoint_id": f"checkpoint:a:{2**53}"}), "bad_entry")
    yield "a second with no previous", fails(_with_evidence({}, sequence=2), "bad_entry")
    yield "a previous that is no entry id", fails(_with_evidence({}, sequence=2, previous="A" * 64), "malformed")
    revocation = {"access": "NONE", "name": "bob", "origin": ORIGIN, "previous": "0" * 64, "writer": "alice"}
    yield "a revocation", passes(receipt(signed(revocation, "grant/v1")))
    for what, name in {"empty": "", "two lines": "a\nb", "two words": "a b", "256 bytes": "é" * 128}.items():
        leaf = signed(body_of(FIRST, writer=name)).replace(b" alice ", b" %s " % name.encode())
        yield f"a writer that is {what}", fails(receipt(leaf), "malformed")
    yield (
        "a revocation of what is no name",
        fails(receipt(signed(revocation | {"name": "a+b"}, "grant/v1")), "malformed"),
    )
    yield "for another log", fails(_with_evidence({}, origin="example.com/other"), "verification_failed")
    yield "of a later kind", fails(receipt(signed(text, "checkpoint/v2")), "unsupported")
    yield "signed under another name", fails(receipt(signed(text, signer=BOB)), "malformed")
    yield "signed twice", fails(receipt(FIRST.leaf + FIRST.leaf.splitlines(True)[-1]), "malformed")


def _signed_with(key, signature, entry=FIRST):
    leaf = join_note(entry.text, [Signature(key.name, key.id, signature)])
    return receipt(leaf), {"signer": [str(key)]}


def _challenge(commitment, key, entry):
    return int.from_bytes(hashlib.sha512(commitment + key.material + entry.text).digest(), "little") % _ORDER


def _signatures():
    """Each is a signature that some Ed25519 library accepts."""

    def refused(*parts):
        file, demands = _signed_with(*parts)
        return fails(file, "claim_missing", **demands)

    def scalar(number):
        return (number % _ORDER).to_bytes(32, "little")

    times_base = bindings.crypto_scalarmult_ed25519_base_noclamp
    point = times_base(scalar(7))
    for order, material in _SMALL_ORDER.items():
        weak = PublicKey("alice", material)
        entries = (draft("a", state=str(attempt)) for attempt in range(1000))
        entry = next(entry for entry in entries if _challenge(point, weak, entry) % 8 == 0)
        yield f"a key of order {order}", refused(weak, point + scalar(7), entry)

    own = PublicKey("alice", times_base(scalar(11)))
    mixed = bindings.crypto_core_ed25519_add(point, _SMALL_ORDER["8"])
    file, demands = _signed_with(own, point + scalar(7 + 11 * _challenge(point, own, FIRST)))
    yield "a sound one", passes(file, "signed", **demands)
    yield "an R of small order", refused(own, _IDENTITY + scalar(11 * _challenge(_IDENTITY, own, FIRST)))
    yield "one that holds only with the cofactor", refused(own, mixed + scalar(7 + 11 * _challenge(mixed, own, FIRST)))
    unreduced = (int.from_bytes(FIRST.signature[32:], "little") + _ORDER).to_bytes(32, "little")
    yield "an S that is not reduced", refused(ALICE.key, FIRST.signature[:32] + unreduced)
    other_id = join_note(FIRST.text, [Signature("alice", flipped(ALICE.key.id, 0), FIRST.signature)])
    yield "a sound one under another key id", fails(receipt(other_id), "claim_missing", **SIGNER)
    yield "a changed bit", refused(ALICE.key, flipped(FIRST.signature, 40))


def _states():
    salt = bytes(range(16))
    for name in ("sha384", "sha512"):
        digest = hashlib.new(name, b"s").hexdigest().upper()
        yield f"{name} in capitals", passes(_with_evidence({"state_digest": f"{name}:{digest}"}), "state", state="s")
    yield "an empty one", passes(_with_evidence({"state_digest": _digest(b"")}), "state", state="")
    yield "another", fails(GOOD, "state_mismatch", state="a 2")
    yield "an empty one for another", fails(GOOD, "state_mismatch", state="")
    for name, digest in [("cut short", _digest(b"s")[:-2]), ("of md5", f"md5:{hashlib.md5(b's').hexdigest()}")]:
        file = _with_evidence({"state_digest": digest})
        yield f"a digest {name}", cannot_check(file, "verification_failed", state="s")
    salted = _with_evidence({"state_digest": f"hmac-sha256:{hmac.digest(salt, b's', 'sha256').hex()}"})
    yield "salted", passes(salted, "state", state="s", salt=salt.hex())
    yield "another salt", fails(salted, "state_mismatch", state="s", salt=salt[::-1].hex())
    yield "no salt", cannot_check(salted, "verification_failed", state="s")
    yield "a receipt in its place", cannot_check(GOOD, "state_mismatch", state=GOOD.decode())
    yield "a receipt for the salt", cannot_check(salted, "state_mismatch", state="s", salt=GOOD.hex())

    canonical = '{"a":[1,1e+21,9007199254740992],"\U0001f980":null,"\ufb33":true}'
    anchored = {"state_digest": _digest(canonical.encode())}
    as_json = _with_evidence(anchored, state_format="json/rfc8785/v1")
    relaid = '\ufeff{"\ufb33": true,\r\n "\\ud83e\\udd80": null, "a": [1.0, 1E21, 9007199254740992.0]}\n'
    yield "JSON in another layout", passes(as_json, "state", state=relaid)
    yield "another layout of what is not JSON", fails(_with_evidence(anchored), "state_mismatch", state=relaid)
    yield "JSON with a key twice", fails(as_json, "state_mismatch", state=relaid.replace("{", '{"\\u0061": 0,'))
    yield "JSON with an integer that rounds", fails(as_json, "state_mismatch", state=relaid.replace("992.0", "993"))
    yield "JSON with infinity for null", fails(as_json, "state_mismatch", state=relaid.replace("null", "1e999"))


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


GROUPS = {"receipt": _receipts, "entry": _entries, "Ed25519": _signatures, "state": _states}
