"""Records in cases, on a real log and a real record store. tests/vectors/content.py has the cheats."""

import asyncio
import base64
import hashlib
import hmac
import json
import os
import shutil
import stat
from pathlib import Path

import pytest

import moorlog
from moorlog.evidence.canonical import canonical_json
from moorlog.runtime.outbox import Outbox
from moorlog.verify.cases.file import CaseFile
from tests.support import ORIGIN

IBAN = "DE89 3704 0044 0532 0130 00"
STATE = {"cents": 400, "customer": {"iban": IBAN, "name": "Zoë"}}
GROUP = "order/17/"


def steps(case, policy, **demands):
    verdict = moorlog.verify(bytes(case), policy, **demands)
    return [step for run in verdict.runs for step in run.checkpoints]


def values(case, policy):
    """The value of each step's `state` event or, if its record is not disclosed, why not."""
    return [
        step.record["events"][0].get("value") if step.record else step.record_status for step in steps(case, policy)
    ]


def readable(case):
    """All that a reader can get from a file: its bytes, and what its disclosures decode to."""
    disclosures = [it for record in CaseFile.parse(bytes(case)).records for it in record.disclosed.disclosures]
    return bytes(case) + b"".join(base64.urlsafe_b64decode(it + "==") for it in disclosures)


def refusal(make, *arguments, **options):
    with pytest.raises(moorlog.MoorlogError) as raised:
        make(*arguments, **options)
    return raised.value.code


@pytest.fixture
def order(recording):
    first = recording.run("order/17/a").checkpoint(STATE)
    recording.fork(first, "order/17/b", reason="retry").checkpoint({"cents": 4000})
    return recording


def test_a_case_discloses_the_records_but_for_a_withheld_field(order, log_dir):
    case = order.case(GROUP, withhold=["$..iban"])
    verdict = moorlog.verify(bytes(case), order.policy, group=GROUP, owner=log_dir / "keys" / "owner.pub")

    assert "content" in verdict.established
    assert verdict.records == moorlog.RecordCounts(disclosed=2, withheld_fields=1)
    assert "1 field withheld" in verdict.summary
    assert verdict.warnings == []
    assert values(case, order.policy) == [{"cents": 400, "customer": {"name": "Zoë", "$withheld": 1}}, {"cents": 4000}]
    assert [case.records.of(logged).opened.withheld for logged in case.checkpoints] == [1, 0]


def test_the_async_twin_withholds(order, log_dir, store_dir):
    async def fetch():
        async with moorlog.connect_async(log_dir, records=store_dir) as log:
            return await log.case(GROUP, only=["$..cents"])

    assert values(asyncio.run(fetch()), order.policy) == [{"cents": 400, "$withheld": 1}, {"cents": 4000}]


def test_a_right_guess_cannot_be_confirmed_from_the_file(order):
    whole = order.case(GROUP)
    case = whole.narrow(withhold=["$..iban"])
    body = case.checkpoints[0].entry.checkpoint
    line = order.records.read(ORIGIN, "order/17/a").find_step(body)
    opened = whole.records.of(whole.checkpoints[0]).opened
    hidden = opened.events[0].fields.members["value"].value.members["customer"].value.members["iban"].disclosure
    field_salt = json.loads(base64.urlsafe_b64decode(hidden + "=="))[0]

    shown = readable(case)
    assert field_salt.encode() in readable(whole)
    for secret in (line.salt, line.seed, base64.urlsafe_b64decode(field_salt + "=="), IBAN.encode()):
        spellings = [
            secret,
            secret.hex().encode(),
            base64.b64encode(secret)[:20],
            base64.urlsafe_b64encode(secret)[:20],
        ]
        assert not any(spelling in shown for spelling in spellings)

    # No 32 bytes of the file are the state's salt, nor the seed from which the fields' salts come.
    guess = canonical_json(STATE)
    digest = bytes.fromhex(body.evidence.state_digest.partition(":")[2])
    assert hmac.digest(line.salt, guess, "sha256") == digest
    assert hashlib.sha256(guess).digest() != digest
    assert all(hmac.digest(shown[at : at + 32], guess, "sha256") != digest for at in range(len(shown)))


@pytest.mark.parametrize(
    ("choice", "code"),
    [
        ({"withhold": ["$..iban", "$..ibna"]}, "no_match"),
        ({"only": ["$..cent"]}, "no_match"),
        ({"withhold": ["iban"]}, "bad_path"),
        ({"withhold_text": ["DE89-3704"]}, "no_match"),
        ({"withhold_text": ["order/17/B"]}, "text_remains"),
        ({"withhold_text": ["retry"]}, "text_remains"),
        ({"withhold_text": ["events"]}, "text_remains"),
        ({"withhold": ""}, "bad_path"),
    ],
)
def test_a_choice_that_could_leak_is_refused(order, choice, code):
    assert refusal(order.case, GROUP, **choice) == code


def test_a_text_is_found_in_a_percent_encoded_run_id(recording):
    recording.run("order/17/zoe%40example.com").checkpoint({"mail": "zoe@example.com"})
    assert refusal(recording.case, GROUP, withhold_text=["zoe@example.com"]) == "text_remains"


def test_a_short_text_is_not_found_by_chance_in_signatures_and_hashes(recording):
    run = recording.run("order/17/a")
    for _ in range(40):
        run.checkpoint({"initials": "QZ", "number": "ff"})
    case = recording.case(GROUP, withhold_text=["QZ", "ff"])
    assert case.records.of(case.checkpoints[0]).opened.withheld == 2


def test_a_whole_hash_is_found_in_an_entry(recording):
    run = recording.run("order/17/a")
    first = run.checkpoint({"cents": 400})
    run.checkpoint({"after": first.entry_id})
    assert refusal(recording.case, GROUP, withhold_text=[first.entry_id]) == "text_remains"


def test_a_text_is_withheld_wherever_it_is(order):
    order.run("order/17/c").checkpoint({"note": f"paid to {IBAN.lower()}", IBAN: 1, "kept": True})
    case = order.case(GROUP, withhold_text=[IBAN])
    assert b"3704 0044" not in readable(case)
    assert values(case, order.policy)[2] == {"kept": True, "$withheld": 2}


def test_a_text_matches_inside_what_a_path_withholds(order):
    case = order.case(GROUP, withhold=["$..customer"], withhold_text=[IBAN])
    assert values(case, order.policy)[0] == {"cents": 400, "$withheld": 1}


def test_narrowing_twice_is_narrowing_once(order):
    whole = order.case(GROUP)
    first = moorlog.narrow(bytes(whole), withhold=["$..iban"])
    second = moorlog.narrow(first, withhold_text=["Zoë"])

    assert first.withheld == [("checkpoint:order/17/a:1", "$.events[0].value.customer.iban")]
    assert second.disclosed_names == ["cents", "customer", "value"]
    assert bytes(second) == bytes(whole.narrow(withhold=["$..iban", "$..name"]))
    assert refusal(moorlog.narrow, first, withhold=["$..iban"]) == "no_match"
    assert refusal(moorlog.narrow, order.history("order/17/a"), withhold=["$..iban"]) == "malformed"


def test_other_runs_and_labelled_steps_are_disclosed_only_on_request(recording):
    source = recording.run("other/a").checkpoint("source")
    recording.run("other/b").checkpoint("included", confidentiality=["pii"])
    run = recording.fork(source, "order/17/a")
    run.checkpoint("member")
    run.checkpoint("labelled", confidentiality=["pii"])

    def shown(**choice):
        return values(recording.case(GROUP, include_runs=["other/b"], **choice), recording.policy)

    assert shown() == ["withheld", "withheld", "member", "withheld"]
    assert shown(other_records=True) == ["source", "withheld", "member", "withheld"]
    assert shown(labelled_records=True) == ["withheld", "withheld", "member", "labelled"]
    assert shown(other_records=True, labelled_records=True) == ["source", "included", "member", "labelled"]


def test_a_record_that_the_store_lacks_is_never_a_silent_gap(order, log_dir, tmp_path, caplog):
    with moorlog.connect(log_dir, records=tmp_path / "elsewhere") as elsewhere:
        elsewhere.run("order/17/c").checkpoint("kept elsewhere")
    assert refusal(order.case, GROUP) == "no_record"

    case = order.case(GROUP, allow_missing=True)
    assert "lacks 1 record" in caplog.text
    assert values(case, order.policy)[2] == "withheld"
    assert refusal(moorlog.verify, case, order.policy, require="content") == "claim_missing"

    with moorlog.connect(log_dir) as without_store:
        assert values(without_store.case(GROUP), order.policy) == ["withheld"] * 3
        assert "leaves out 3 records" in caplog.text
        assert refusal(without_store.case, GROUP, withhold=["$..iban"]) == "no_record_store"


def test_an_altered_store_makes_no_case(order, store_dir):
    for path in store_dir.glob("*.records"):
        path.write_bytes(path.read_bytes().replace(b":400,", b":401,"))
    with pytest.raises(moorlog.Damaged):
        order.case(GROUP)


def test_erased_records_are_declared_so(order):
    moorlog.forget(order, "order/17/a")
    verdict = moorlog.verify(order.case(GROUP), order.policy)
    erased, kept, declaration = (run.checkpoints[0] for run in verdict.runs)

    assert [step.record_status for step in (erased, kept, declaration)] == ["erased", "disclosed", "declaration"]
    assert (erased.erased.by, erased.erased.checkpoint_id) == (verdict.runs[0].writer, declaration.checkpoint_id)
    assert "1 record declared erased" in verdict.summary
    assert "content" in verdict.not_checked
    assert verdict.warnings == []


def test_a_declaration_does_not_excuse_a_later_loss(order, store_dir):
    moorlog.forget(order, GROUP)
    order.run("order/17/a").checkpoint("later")
    assert values(order.case(GROUP), order.policy)[:3] == ["erased", "later", "erased"]
    for path in store_dir.glob("*.records"):
        path.unlink()
    assert refusal(order.case, GROUP) == "no_record"


def test_a_declaration_from_outside_the_group_is_included(recording):
    recording.run("thread").checkpoint("the namesake of thread@")
    moorlog.forget(recording, "thread")
    assert values(recording.case("thread@"), recording.policy) == ["erased", "declaration"]


def test_a_gap_beside_an_unsalted_state_warns_the_sender(order, log_dir, caplog):
    with moorlog.connect(log_dir) as unsalted:
        unsalted.run("order/17/c").checkpoint(STATE)
    assert moorlog.verify(order.case(GROUP), order.policy).warnings == []
    assert caplog.text == ""
    (warning,) = moorlog.verify(order.case(GROUP, withhold=["$..iban"]), order.policy).warnings
    assert "checkpoint:order/17/c:1" in warning
    assert warning in caplog.text


@pytest.fixture
def case_command(command, order, log_dir, store_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MOORLOG_RECORDS", str(store_dir))

    def run(*arguments, **options):
        return command("case", "order/17", "--log", log_dir, "--out", "order.case", *arguments, **options)

    return run


def test_the_command_says_what_it_disclosed_and_withheld(case_command, command, log_dir):
    Path("order.case").write_bytes(b"an older file that all may read")
    printed = case_command("--withhold", "$..iban").stdout
    assert "disclosed 2 records, with these fields: 'cents', 'customer', 'name', 'value'" in printed
    assert "$.events[0].value.customer.iban in 1 record" in printed
    if os.name != "nt":
        assert stat.S_IMODE(Path("order.case").stat().st_mode) == 0o600

    verdict = json.loads(command("verify", "order.case", "--policy", log_dir / "policy", "--json").stdout)
    shown = {run["run_id"]: run["checkpoints"][0]["record"]["events"][0]["value"] for run in verdict["runs"]}
    assert shown["order/17/a"]["customer"] == {"name": "Zoë", "$withheld": 1}
    assert shown["order/17/b"] == {"cents": 4000}


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--withhold", "$..ibna"], "no_match"),
        (["--withhold-text", "order/17/a"], "text_remains"),
        (["--records", "recrods"], "no_record_store"),
    ],
)
def test_a_refused_command_writes_nothing(case_command, flags, code):
    Path("order.case").write_bytes(b"older")
    before = sorted(Path().iterdir())
    assert json.loads(case_command(*flags, "--json", code=2).stdout)["code"] == code
    assert Path("order.case").read_bytes() == b"older"
    assert sorted(Path().iterdir()) == before


def test_a_holder_narrows_a_case_with_nothing_else(case_command, command, order, store_dir):
    case_command()
    shutil.rmtree(store_dir)
    facts = json.loads(command("narrow", "order.case", "--only", "$..cents", "--out", "less.case", "--json").stdout)

    assert facts["withheld"] == [{"checkpoint_id": "checkpoint:order/17/a:1", "path": "$.events[0].value.customer"}]
    assert values(Path("less.case").read_bytes(), order.policy) == [{"cents": 400, "$withheld": 1}, {"cents": 4000}]
    command("narrow", "order.case", "--out", "same.case", code=2)
    command("narrow", "order.case", "--only", "$..cents", "--out", "order.case", code=2)


def test_a_threads_case_takes_the_same_flags(command, recording, log_dir, store_dir, tmp_path):
    recording.run("langgraph/t@0").checkpoint(STATE)
    out = tmp_path / "t.case"
    command("langgraph", "case", "t", "--log", log_dir, "--records", store_dir, "--withhold-text", IBAN, "--out", out)
    assert values(out.read_bytes(), recording.policy)[0]["customer"] == {"name": "Zoë", "$withheld": 1}


def test_a_reader_with_a_trust_file_from_disclosure_to_erasure(case_command, command, log_dir, monkeypatch):
    command("trust", "--policy", log_dir / "policy", "--owner", log_dir / "keys" / "owner.pub", "--out", "trust.txt")

    def verdict(code=0):
        checked = command("verify", "order.case", "--trust", "trust.txt", "--group", "order/17", "--json", code=code)
        return json.loads(checked.stdout)

    case_command("--withhold-text", IBAN)
    assert "content" in verdict()["established"]

    with monkeypatch.context() as without_store:
        without_store.delenv("MOORLOG_RECORDS")
        assert "leaves out 2 records" in case_command().stderr
    assert verdict(code=1)["code"] == "claim_missing"

    command("forget", "order/17", "--log", log_dir)
    assert "left out 2 records declared erased" in case_command().stdout
    assert verdict()["records"]["erased"] == 2


def test_a_case_that_was_saved_as_text_is_refused_with_that_cause(order):
    data = bytes(order.case(GROUP))
    for saved in (
        data.replace(b"\n", b"\r\n"),
        data[:-10],
        b"\xef\xbb\xbf" + data,
        data.decode("latin-1").encode(),
        data.decode("latin-1").encode("utf-16"),
    ):
        with pytest.raises(moorlog.InputError, match="saved as text"):
            moorlog.narrow(saved, withhold=["$..iban"])


@pytest.mark.parametrize(
    ("run_id", "event", "place"),
    [
        ("b", {"type": "error", "message": f"ValueError('no account {IBAN.replace(' ', '')}')"}, "$.events[0].message"),
        ("b", {"type": "tool_call", "arguments": json.dumps({"iban": IBAN})}, "$.events[0].arguments"),
        (IBAN.replace(" ", "%20"), {"type": "state"}, "the id 'order/17/DE89"),
    ],
)
def test_the_sender_is_told_where_a_withheld_value_can_still_be_read(recording, caplog, run_id, event, place):
    recording.run("order/17/a").checkpoint(STATE)
    recording.run(f"order/17/{run_id}").checkpoint(1, record=[event])
    (warning,) = moorlog.narrow(recording.case(GROUP), withhold=["$..iban"]).warnings
    assert place in warning
    recording.case(GROUP, withhold=["$..iban"])
    assert caplog.messages == [warning]
    assert moorlog.narrow(recording.case(GROUP), withhold=["$..cents"]).warnings == []


def test_the_sender_is_told_of_a_withheld_value_in_an_address(recording):
    recording.run("order/17/a").checkpoint(STATE, writes=[moorlog.Address("accounts", (IBAN,))])
    (warning,) = moorlog.narrow(recording.case(GROUP), withhold=["$..iban"]).warnings
    assert "cannot be withheld" in warning


def test_a_case_has_what_was_just_queued_on_its_connection(recording, tmp_path):
    Outbox(recording, tmp_path / "closed").close()
    with Outbox(recording, tmp_path / "outbox") as outbox:
        run = outbox.run("order/17/a")
        for count in (1, 2, 3):
            run.checkpoint(STATE)
            assert len(recording.case(GROUP).checkpoints) == count


def test_a_case_is_made_with_a_warning_if_the_log_refused_a_queued_step(recording, tmp_path, caplog):
    recording.run("order/17/a").checkpoint(STATE, checkpoint_id="taken")
    with Outbox(recording, tmp_path / "outbox") as outbox:
        outbox.run("order/17/b").checkpoint(STATE, checkpoint_id="taken")
        recording.case("order/18/")
        assert "may lack steps" not in caplog.text
        assert len(recording.case(GROUP).checkpoints) == 1
        assert "may lack steps" in caplog.text


def test_the_sender_is_told_if_the_agent_kept_no_records(recording, log_dir, command, tmp_path):
    recording.run("order/17/a").checkpoint(b"bytes have no record")
    make_case = ["case", GROUP, "--log", log_dir, "--records", recording.records.name, "--out", tmp_path / "case"]
    assert "kept no record" in command(*make_case).stderr
    recording.run("order/17/a").checkpoint(STATE)
    assert "kept no record" not in command(*make_case).stderr
