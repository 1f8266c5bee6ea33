"""The verifier against an operator who holds the log's key and obeys no rule."""

from datetime import timedelta

import pytest

from moorlog import Entry, InputError, Policy, PrivateKey, Unsupported, VerificationError, verify
from moorlog.evidence.models import Genesis
from moorlog.evidence.seals import seal_entry
from moorlog.tlog.keys import Algorithm
from moorlog.tlog.proof import MAX_PROOF_BYTES, Proof
from moorlog.verify.verdict import CLAIMS
from tests.saved import each_saving, flipped
from tests.support import ORIGIN, chain
from tests.verify.receipts import ALONE, AUDITOR, BOTH, ENTRY, LOG, ONE, STATE, TWO, WRITER, receipt


def failure(proof, policy=ALONE, cause=None, **demands):
    with pytest.raises(VerificationError, match=cause) as failed:
        verify(proof, policy, **demands)
    return failed.value.code


def test_a_verdict_names_its_subject_and_claims_only_what_was_checked():
    verdict = verify(receipt(ages={ONE: 0, AUDITOR: 0}), ALONE)
    assert (verdict.origin, verdict.size, verdict.index, verdict.entry_id) == (ORIGIN, 2, 1, ENTRY.id)
    assert (verdict.run_id, verdict.checkpoint_id, verdict.sequence) == ("run", "checkpoint:run:1", 1)
    assert (set(verdict.established), set(verdict.not_checked)) == ({"logged"}, set(CLAIMS) - {"logged"})


def test_the_most_that_a_receipt_establishes():
    proof = receipt(ages={ONE: 0, TWO: 0, AUDITOR: 0})
    demands = {"state": STATE, "signer": WRITER.key, "auditor": AUDITOR.key, "max_age": 3600}
    verdict = verify(proof, BOTH, **demands)
    assert set(verdict.established) == {"logged", "witnessed", "signed", "state", "audited"}
    assert set(verdict.not_checked) == {"linked", "sealed", "complete", "provenance"}
    assert set(verdict.witnesses) == {"a", "b"}
    for claim in verdict.not_checked:
        assert failure(proof, BOTH, claim, require=claim, **demands) == "claim_missing"


@pytest.mark.parametrize("claim", [claim for claim in CLAIMS if claim != "logged"])
def test_a_required_claim_that_was_not_checked_fails(claim):
    assert failure(receipt(), require=["logged", claim]) == "claim_missing"


def test_no_changed_bit_verifies():
    proof = receipt(ages={ONE: 0, TWO: 0})
    for at in range(len(proof)):
        for bit in (1, 32, 128):
            with pytest.raises((VerificationError, InputError)):
                verify(flipped(proof, at, bit), BOTH)


def test_no_part_of_a_receipt_can_be_left_out():
    proof = receipt(ages={ONE: 0, TWO: 0})
    lines = proof.splitlines(keepends=True)
    without_a_line = [b"".join(lines[:at] + lines[at + 1 :]) for at, line in enumerate(lines) if line.strip()]
    for cut in [proof[:end] for end in range(len(proof) - 1)] + without_a_line:
        with pytest.raises((VerificationError, InputError)):
            verify(cut, BOTH)


def test_a_head_vouches_only_for_its_own_tree():
    ours, theirs = Proof.parse(receipt()), Proof.parse(receipt(chain(WRITER, "other", 1)[0].leaf))
    for change in ({"head": theirs.head}, {"extra": theirs.extra}, {"leaf_index": 0}, {"leaf_index": 2}, {"path": []}):
        assert failure(bytes(ours._replace(**change))) == "verification_failed"


def test_key_name_head_origin_and_entry_origin_must_all_agree():
    other = PrivateKey.generate("example.com/other")
    assert failure(receipt(log=other)) == "unknown_log"
    failure(receipt(log=PrivateKey.generate(ORIGIN)), cause="not signed by a key that the policy has")
    failure(receipt(log=other), Policy(f"log {LOG.key}\nlog {other.key}\nquorum none"), "written for the log")
    failure(receipt(extensions=("more",)), cause="extension lines")


def test_a_logged_leaf_must_be_an_entry_and_an_unknown_kind_is_no_failure():
    assert failure(receipt(b"anything")) == failure(receipt(ENTRY.leaf.replace(b'":', b'": '))) == "malformed"
    with pytest.raises(Unsupported):
        verify(receipt(ENTRY.leaf.replace(b"checkpoint/v1", b"checkpoint/v2")), ALONE)


def test_the_file_must_be_about_what_was_asked():
    verify(receipt(), ALONE, run="run", checkpoint="checkpoint:run:1")
    for subject in ({"run": "other"}, {"run": ""}, {"checkpoint": "checkpoint:run:2"}, {"checkpoint": "run"}):
        assert failure(receipt(), **subject) == "wrong_subject"


def test_an_entry_that_cannot_be_at_its_index_is_the_logs_fault():
    genesis = Entry.sign(Genesis(key=str(WRITER.key), origin=ORIGIN, writer="writer"), WRITER)
    for proof in (receipt(index=0), receipt(genesis.leaf), receipt(seal_entry(ORIGIN, 2, bytes(32)).leaf)):
        assert failure(proof) == "bad_entry"


def test_an_entry_that_is_no_checkpoint_stands_for_none():
    proof = receipt(Entry.sign(Genesis(key=str(WRITER.key), origin=ORIGIN, writer="writer"), WRITER).leaf, index=0)
    verdict = verify(proof, ALONE, signer=WRITER.key)
    assert (verdict.entry_kind, verdict.run_id) == ("genesis", None)
    assert failure(proof, run="run") == failure(proof, checkpoint="checkpoint:run:1") == "wrong_subject"
    failure(proof, cause="anchors no state", state=STATE)


@pytest.mark.parametrize("state", [b"run 2", b"", "", 0, False, [], {}])
def test_a_given_state_is_checked_even_if_it_is_empty(state):
    assert failure(receipt(), state=state) == "state_mismatch"


def test_signed_takes_a_valid_signature_by_a_pinned_key(tmp_path):
    impostor = PrivateKey.generate("writer")
    (tmp_path / "writer.pub").write_text(str(WRITER.key))
    for signer in (str(WRITER.key), tmp_path / "writer.pub", [impostor.key, WRITER.key]):
        assert WRITER.key.label in verify(receipt(), ALONE, signer=signer).established["signed"]
    altered = ENTRY.leaf.replace(b"aep/v0.1", b"aep/v0.2")
    for forged in (Entry.sign(ENTRY.body, impostor).leaf, altered):
        assert "signed" in verify(receipt(forged), ALONE).not_checked
        assert failure(receipt(forged), signer=WRITER.key) == "claim_missing"


def test_an_owner_does_not_establish_signed_on_a_receipt():
    assert failure(receipt(), owner=WRITER.key) == "claim_missing"


@pytest.mark.parametrize("ages", [{}, {ONE: 0}, {ONE: 0, AUDITOR: 0}, {ONE: 0, TWO: -3600}])
def test_the_quorum_must_hold_without_being_asked_for(ages):
    assert failure(receipt(ages=ages), BOTH) == "no_quorum"


def test_the_maximum_age_holds_for_the_whole_quorum():
    proof = receipt(ages={ONE: 0, TWO: 7200})
    for max_age in (None, timedelta(hours=3)):
        assert "witnessed" in verify(proof, BOTH, max_age=max_age).established
    assert failure(proof, BOTH, max_age=3600) == "stale"
    failure(proof, cause="maximum age cannot be checked", max_age=3600)
    with pytest.raises(InputError, match="number of seconds"):
        verify(proof, BOTH, max_age="1h")


def test_every_pinned_auditor_must_have_cosigned_in_time():
    for ages in ({}, {ONE: 0}, {AUDITOR: -3600}):
        assert failure(receipt(ages=ages), auditor=AUDITOR.key) == "claim_missing"
    proof = receipt(ages={AUDITOR: 7200})
    assert set(verify(proof, ALONE, auditor=AUDITOR.key).established) == {"logged", "audited"}
    assert failure(proof, auditor=[AUDITOR.key, ONE.key]) == "claim_missing"
    assert failure(proof, auditor=AUDITOR.key, max_age=3600) == "stale"


def test_a_log_is_not_its_own_auditor():
    log = PrivateKey.generate(ORIGIN, Algorithm.ML_DSA_44)
    assert failure(receipt(log=log), Policy(f"log {log.key}\nquorum none"), auditor=log.key) == "claim_missing"


@each_saving
def test_a_receipt_verifies_however_it_was_saved(save, tmp_path):
    (tmp_path / "receipt").write_bytes(save(receipt(ages={ONE: 0, TWO: 0}).decode()))
    assert set(verify(tmp_path / "receipt", BOTH, state=STATE).established) == {"logged", "witnessed", "state"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"proof": "receipt.tlog-proof"}, "pathlib.Path"),
        ({"proof": 7}, "as bytes"),
        ({"proof": b""}, "not a receipt"),
        ({"proof": receipt() + b"\n" * MAX_PROOF_BYTES}, "over the limit"),
        ({"policy": "./log/policy"}, "Policy.load"),
        ({"signer": []}, "empty"),
        ({"signer": ONE.key}, "no signer has"),
        ({"auditor": LOG.key}, "no auditor has"),
        ({"require": "Signed"}, "not a claim"),
        ({"max_age": 0}, "more than zero"),
        ({"max_age": float("nan")}, "more than zero"),
        ({"state": {1, 2}}, "cannot be digested"),
    ],
    ids=range(12),
)
def test_a_callers_mistake_is_not_blamed_on_the_receipt(change, cause):
    with pytest.raises(InputError, match=cause):
        verify(**{"proof": receipt(), "policy": ALONE, **change})
