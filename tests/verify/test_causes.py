"""States and other files that fail for an ordinary cause, and directories with several copies of a state."""

import json

import pytest

import moorlog
from moorlog.evidence.canonical import canonical_json
from moorlog.tlog.keyfile import load_public_key
from tests.saved import mishandled

TEXT = "café\nau lait\n"
SALT = bytes(range(100, 132))


def failure(proof, policy, **demands):
    with pytest.raises(moorlog.VerificationError) as caught:
        moorlog.verify(proof, policy, **demands)
    assert caught.value.code == "state_mismatch"
    return caught.value.details


def test_a_state_that_was_saved_again_fails_with_that_cause(log, policy):
    savings = [
        ("line_endings", TEXT.replace("\n", "\r\n").encode()),
        ("line_endings", TEXT.rstrip().encode()),
        ("byte_order_mark", TEXT.encode("utf-8-sig")),
        ("encoding", TEXT.encode("cp1252")),
        ("encoding", TEXT.replace("\n", "\r\n").encode("utf-16")),
        (None, TEXT.replace("lait", "thé").encode("utf-16")),
    ]
    run = log.run("r")
    receipt = run.checkpoint(TEXT.encode())
    for cause, saved in savings:
        assert failure(receipt, policy, state=saved).get("cause") == cause
        assert failure(run.checkpoint(saved), policy, state=TEXT.encode()).get("cause") == cause


def test_the_state_of_another_checkpoint_is_named(log, policy):
    for number in (1, 2):
        log.run("r").checkpoint({"n": number})
    details = failure(log.history("r"), policy, state=b'{ "n": 1 }')
    assert details == {"cause": "other_checkpoint", "state_of": "checkpoint:r:1"}


def test_a_state_that_cannot_be_read_as_json_says_so(log, policy):
    receipt = log.run("r").checkpoint({"n": 1})
    for cause, state in [("not_json", b'{"n": 1,}'), ("not_json", b'```\n{"n": 1}\n```'), ("empty_state", b"")]:
        assert failure(receipt, policy, state=state) == {"cause": cause}
    assert failure(receipt, policy, state=b'{"n": 2}') == {}


def test_a_spoiled_salt_is_named(log, policy):
    receipt = log.run("r").checkpoint(b"state", salt=SALT)
    for cause, salt in [
        ("empty_salt", b""),
        ("short_salt", SALT[:5]),
        ("salt_saved_as_text", SALT + b"\r\n"),
        ("salt_saved_as_text", SALT.hex().encode()),
        ("wrong_kind", bytes(receipt)),
        (None, bytes(32)),
    ]:
        assert failure(receipt, policy, state=b"state", salt=salt).get("cause") == cause


def test_a_file_of_the_wrong_kind_is_named_in_every_position(log, log_dir, policy, tmp_path):
    receipt = log.run("r").checkpoint(b"state")
    files = {
        "receipt": bytes(receipt),
        "history": bytes(log.history("r")),
        "head": bytes(receipt.head),
        "policy": policy.text.encode("utf-16"),
        "private key": (log_dir / "keys/writer.key").read_bytes(),
        "public key": (log_dir / "keys/writer.pub").read_bytes(),
    }
    readers = {
        "proof": lambda path: moorlog.verify(path, policy),
        "state": lambda path: moorlog.verify(receipt, policy, state=path),
        "policy": moorlog.Policy.load,
        "private key": moorlog.PrivateKey.load,
        "public key": load_public_key,
        "trust file": moorlog.Trust.load,
    }
    for kind, data in files.items():
        (tmp_path / "file").write_bytes(data)
        for role, read in readers.items():
            if kind == role or (role == "proof" and kind in ("receipt", "history")):
                continue
            with pytest.raises(moorlog.MoorlogError) as caught:
                read(tmp_path / "file")
            assert caught.value.details.items() >= {"cause": "wrong_kind", "given_as": role, "looks_like": kind}.items()


def test_what_mail_and_editors_make_of_a_file_is_named(log, log_dir, policy, tmp_path):
    log.run("order/17").checkpoint(b"state")
    trust = moorlog.Trust.make(policy, owner=log_dir / "keys/owner.pub")
    for data, kind in mishandled(bytes(log.case("order/17")), bytes(trust)):
        (tmp_path / "file").write_bytes(data)
        with pytest.raises(moorlog.InputError) as caught:
            moorlog.Trust.load(tmp_path / "file")
        assert caught.value.details["looks_like"] == kind


@pytest.mark.parametrize("number", [1.7e18, -(2.0**53), 2.0**60, 9.99e20])
def test_a_large_float_matches_in_the_form_that_was_stored(log, policy, number):
    receipt = log.run("r").checkpoint({"at": [number]})
    parsed = json.loads(canonical_json({"at": [number]}))
    for state in (parsed, json.dumps(parsed, indent=2).encode()):
        assert "state" in moorlog.verify(receipt, policy, state=state).established
    # The next integer rounds to the same float, and is another state.
    neighbour = {"at": [parsed["at"][0] - 1]}
    for state in (neighbour, json.dumps(neighbour).encode()):
        with pytest.raises(moorlog.MoorlogError):
            moorlog.verify(receipt, policy, state=state)


@pytest.fixture
def states(tmp_path):
    (tmp_path / "states/.cache").mkdir(parents=True)
    (tmp_path / "states/zz").mkdir()
    return tmp_path / "states"


@pytest.mark.parametrize(
    "other",
    ["checkpoint_r_1.orig", "checkpoint_r_1.json.bak", ".cache/checkpoint_r_1.json", "zz/checkpoint%3Ar%3A1", "DIGEST"],
)
def test_every_file_that_is_named_for_a_checkpoint_must_match(log, policy, states, other):
    receipt = log.run("r").checkpoint(b"true", salt=SALT)
    history = log.history("r")
    other = other.replace("DIGEST", receipt.evidence.state_digest.replace(":", "-"))
    copies = [states / "checkpoint_r_1.json", states / other]
    (states / "checkpoint_r_1.json.salt").write_bytes(SALT)
    for copy in copies:
        copy.write_bytes(b"true")
    assert "state" in moorlog.verify(history, policy, state=states).established
    for copy in copies:
        copy.write_bytes(b"forged")
        assert failure(history, policy, state=states, allow_missing=True) == {"states": {"checkpoint:r:1": "differ"}}
        copy.write_bytes(b"true")


def test_similar_ids_keep_their_own_files(log, policy, states):
    for checkpoint_id in ("v1", "v1.2", "a:b", "a_b"):
        log.run("r").checkpoint(checkpoint_id.encode(), checkpoint_id=checkpoint_id)
        (states / f"{checkpoint_id}.json").write_text(checkpoint_id)
    assert "state" in moorlog.verify(log.history("r"), policy, state=states).established


def test_a_slip_in_one_file_does_not_excuse_a_forgery_in_another(log, policy, states):
    for number in (1, 2):
        log.run("r").checkpoint(b"%d\n" % number)
        (states / f"checkpoint_r_{number}").write_bytes(b"%d\r\n" % number)
    history = log.history("r")
    assert failure(history, policy, state=states)["cause"] == "line_endings"
    for forged in ("checkpoint_r_2.z", "checkpoint_r_2"):
        (states / forged).write_bytes(b"forged")
        details = failure(history, policy, state=states)
        assert details["causes"] == {"checkpoint:r:1": "line_endings"} and "cause" not in details
        (states / forged).unlink()


def test_a_check_that_could_not_be_made_is_not_shown_as_tampering(log, policy):
    receipt = log.run("r").checkpoint(b"state", salt=SALT)
    for proof, demands, outcome in [
        (receipt, {"state": b"state"}, "cannot_check"),
        (receipt, {"state": bytes(receipt), "salt": SALT}, "cannot_check"),
        (log.receipt(index=0), {"state": b"state"}, "cannot_check"),
        (receipt, {"state": b"forged", "salt": SALT}, "failed"),
    ]:
        with pytest.raises(moorlog.VerificationError) as caught:
            moorlog.verify(proof, policy, **demands)
        assert moorlog.outcome_of(caught.value) == outcome
        assert "do not rely" not in moorlog.summary_of(caught.value)


@pytest.mark.parametrize("name", ["Checkpoint_R_1.json", "checkpoint_r_1 (1).json", "checkpoint_r_2.json", "link"])
def test_a_file_beside_the_states_is_not_left_to_pass_for_one(log, policy, states, name):
    log.run("r").checkpoint(b"true")
    (states / ".cache/original").write_bytes(b"true")
    (states / f"sha256-{'0' * 64}").write_bytes(b"another run's")
    assert moorlog.verify(log.history("r"), policy, state=states).warnings == []
    if name == "link":
        (states / name).symlink_to(states / "zz")
    else:
        (states / name).write_bytes(b"forged")
    verdict = moorlog.verify(log.history("r"), policy, state=states)
    assert repr(name) in verdict.warnings[0] and "warning" in verdict.summary
