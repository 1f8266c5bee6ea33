"""Files whose head or policy is at issue."""

import json

import msgspec

from moorlog.tlog.head import sign_head
from moorlog.tlog.keys import Algorithm, PublicKey
from moorlog.verify.fraud import FORMAT, FraudFile
from tests.dishonest import ALICE, AUDITOR, FALSE_LOG, HOUR, LOG, NO_QUORUM, POLICY, WITNESS, cannot_check
from tests.saved import flipped
from tests.support import ORIGIN
from tests.vectors.parts import NOW, cosigned, fails, key, passes, receipt
from tests.witness.world import Tree

X, Y, Z = map(key, "xyz")
_THREE = f"log {LOG.key}\n" + "".join(f"witness {it.key.name} {it.key}\n" for it in (X, Y, Z))


def _under(*cosigners, **when):
    return receipt(sign=cosigned(*cosigners, **when))


def _broken(*cosigners):
    """The last cosignature has a changed bit."""

    def sign(state):
        *lines, last = cosigned(*cosigners)(state)
        return [*lines, last._replace(value=flipped(last.value, 20))]

    return receipt(sign=sign)


def _heads():
    yield "a stranger's bad cosignature", passes(_broken(WITNESS, X))
    yield "a bad cosignature outside the quorum", fails(_broken(WITNESS, AUDITOR), "verification_failed")
    yield "a bad cosignature after a good one", fails(_broken(WITNESS, WITNESS), "verification_failed")
    yield "a bad signature by the log", fails(_broken(), "verification_failed", NO_QUORUM)
    yield (
        "a cosignature alone",
        cannot_check(receipt(sign=lambda state: [state.sign(WITNESS, NOW)]), "verification_failed"),
    )
    yield "cosigned 60 s ahead", passes(_under(WITNESS, at=NOW + 60))
    yield "cosigned 61 s ahead", fails(_under(WITNESS, at=NOW + 61), "no_quorum")
    yield "cosigned at the maximum age", passes(_under(WITNESS, at=NOW - HOUR), max_age=HOUR)
    yield "cosigned just before it", fails(_under(WITNESS, at=NOW - HOUR - 1), "stale", max_age=HOUR)
    yield "cosigned long before the claimed time", passes(_under(WITNESS, at=1000))
    yield "cosigned at time 0", passes(_under(WITNESS, at=0))
    yield "audited at time 0", fails(_under(WITNESS, AUDITOR, at=0), "claim_missing", auditor=[str(AUDITOR.key)])
    yield "cosigned at time 2^63", fails(_under(WITNESS, at=2**63), "verification_failed")
    yield "an auditor outside the policy", passes(_under(WITNESS, X), "audited", auditor=[str(X.key)])
    yield "one of two auditors", fails(_under(WITNESS, X), "claim_missing", auditor=[str(X.key), str(Y.key)])
    yield "the log as its own auditor", cannot_check(_under(WITNESS), "malformed", auditor=[str(LOG.key)])
    long_named = receipt(sign=lambda state: [*cosigned(WITNESS)(state), state.sign(X, NOW)._replace(name="n" * 256)])
    yield "a stranger with a name of 256 bytes", passes(long_named)
    yield "101 signatures", fails(_under(*[WITNESS] * 100), "malformed")


def _policies():
    two, nested = f"{_THREE}group g 2 x y z\nquorum g\n", f"{_THREE}group g any x y\ngroup h all g z\nquorum h\n"
    yield "two of three", passes(_under(X, Z), policy=two)
    yield "one of three, twice", fails(_under(X, X), "no_quorum", two)
    yield "nested groups", passes(_under(Y, Z), policy=nested)
    yield "half of nested groups", fails(_under(X, Y), "no_quorum", nested)
    yield "no quorum, where one is required", fails(_under(WITNESS), "claim_missing", NO_QUORUM, require=["witnessed"])
    yield "comments, tabs and URLs", passes(_under(X), policy=f" # c\nlog\t{LOG.key} u\nwitness x {X.key} u\n quorum x")
    named = f"log {LOG.key}\nwitness __proto__ {X.key}\nwitness constructor {Y.key}\n"
    yield "a witness named __proto__", passes(_under(X), policy=f"{named}quorum __proto__\n")
    yield "a silent witness named constructor", fails(_under(X), "no_quorum", f"{named}quorum constructor\n")
    yield "a rotated log key", passes(receipt(), policy=f"log {FALSE_LOG.key}\n{POLICY}")
    yield "another log", fails(receipt(), "unknown_log", f"log {ALICE.key}\nquorum none\n")
    twin = PublicKey("twin", X.key.material, X.key.algorithm)
    for name, ending in [
        ("no quorum line", ""),
        ("two quorum lines", "quorum y\nquorum none\n"),
        ("an undefined quorum", "quorum toString\n"),
        ("one key under two names", f"witness twin {twin}\ngroup g 2 x twin\nquorum g\n"),
        ("one name for two keys", f"witness y {WITNESS.key}\nquorum x\n"),
        ("a member twice", "group g 2 x x\nquorum g\n"),
        ("a threshold of 0", "group g 0 y\nquorum g\n"),
        ("a writer as a witness", f"witness w {ALICE.key}\nquorum x\n"),
        ("a key with another id", f"witness w {str(WITNESS.key).replace('witness', 'other')}\nquorum x\n"),
    ]:
        yield name, cannot_check(_under(X), "malformed", _THREE + ending)


def _ml_dsa():
    lattice, log = key("lattice", Algorithm.ML_DSA_44), key(ORIGIN, Algorithm.ML_DSA_44)
    policy = f"{_THREE}witness lattice {lattice.key}\ngroup g all x lattice\nquorum g\n"
    yield "in the quorum", passes(_under(X, lattice), policy=policy)
    yield "a bad cosignature in the quorum", fails(_broken(X, lattice), "verification_failed", policy)
    yield "an auditor", passes(_under(WITNESS, lattice), "audited", auditor=[str(lattice.key)])
    alone = receipt(sign=lambda state: [state.sign(log, NOW)])
    yield "the log's only signature", passes(alone, policy=f"log {log.key}\nquorum none\n")


def _frauds():
    true = Tree(key=LOG, size=13)
    false = true.fork(3)

    def accusation(smaller, size, larger_size, **changes):
        proof, notes = true.proof(size, larger_size), (smaller.note(size).decode(), true.note(larger_size).decode())
        file = FraudFile(FORMAT, ORIGIN, *notes, true.head(size).root, proof)
        return json.dumps(msgspec.to_builtins(file) | changes).encode()

    for size, larger_size in [(5, 5), (4, 13), (6, 7), (7, 8), (12, 13)]:
        yield f"sizes {size} and {larger_size}", fails(accusation(false, size, larger_size), "split_view")
    yield "in a list", fails(b"[%s]" % accusation(false, 5, 9), "split_view")
    later = b'{"format": "moorlog/fraud/v2"}'
    yield "a later format", fails(later, "unsupported")
    yield "a later format after a false one", fails(b"[%s,%s]" % (accusation(true, 6, 13), later), "unsupported")
    yield "a later format before a true one", fails(b"[%s,%s]" % (later, accusation(false, 5, 9)), "split_view")
    listed = true.head(5).state._replace(origin="a log with another name")
    notes = [sign_head(listed._replace(root=bytes([byte]) * 32), [LOG]).decode() for byte in (1, 2)]
    file = msgspec.json.encode(FraudFile(FORMAT, listed.origin, *notes, bytes([2]) * 32, []))
    yield "an origin that is not its key's name", fails(file, "false_accusation")
    made_up = msgspec.to_builtins(false.head(6).root)
    for name, file in [
        ("heads that agree", accusation(true, 6, 13)),
        ("a made-up prefix", accusation(true, 6, 13, prefix_root=made_up)),
        ("a made-up prefix at one size", accusation(true, 6, 6, prefix_root=made_up)),
        ("no proof", accusation(false, 4, 13, proof=[])),
        ("a head by another key", accusation(Tree(key=FALSE_LOG, leaves=false.leaves), 6, 13)),
        ("another origin", accusation(false, 6, 13, origin="example.com/other")),
    ]:
        yield name, fails(file, "false_accusation")


GROUPS = {"head": _heads, "policy": _policies, "ML-DSA-44": _ml_dsa, "fraud": _frauds}
