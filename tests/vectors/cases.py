"""Case files: honest ones, and every way in which an operator with the log's real key could hide a run."""

from msgspec.structs import replace

from moorlog.evidence.entry import Entry
from moorlog.evidence.models import Computation, Labels
from moorlog.verify.cases.file import CaseFile
from tests.dishonest import (
    ALICE,
    AUDITOR,
    BOB,
    FALSE_ALICE,
    FALSE_LOG,
    FALSE_OWNER,
    HOUR,
    NO_QUORUM,
    OWNER,
    POLICY,
    WITNESS,
    Case,
    draft,
    genesis,
)
from tests.dishonest_index import IndexingOperator, branches_key, group_key
from tests.vectors.parts import NOW
from tests.vectors.verdicts import STATEMENT, TRUST

GROUP = "order/17/"
_OWNER = {"owner": str(OWNER.key)}
_AUDITOR = {"statements": [bytes(STATEMENT).decode()]}
_PINS = {**_OWNER, **_AUDITOR}
_ALL = {**_PINS, "max_age": HOUR}
_SOUND = "logged witnessed linked sealed branches"
_EXHAUSTIVE = f"{_SOUND} signed audited exhaustive"

# A first attempt, its retry and a sub-agent. Then another order, and a stranger's fork of the first attempt.
_A1 = draft("order/17/a")
_A2 = draft("order/17/a", _A1)
_RETRY1 = draft("order/17/retry", source=_A1)
_RETRY2 = draft("order/17/retry", _RETRY1, status="completed")
_HELPER = draft("order/17/a/helper", computation=Computation(inputs=tuple(sorted([_A1.id, _A2.id]))))
_OTHER = draft("order/170/a")
_STRANGER = draft("stranger", signer=BOB, source=_A2)
_AT_A1, _AT_A2, _AT_RETRY1, _AT_RETRY2, _AT_HELPER, _AT_OTHER, _AT_STRANGER = range(3, 10)
_MEMBERS = ["order/17/a", "order/17/retry", "order/17/a/helper"]
_WITHOUT_RETRY = ["order/17/a", "order/17/a/helper"]


def _log(*entries, **seal):
    log = IndexingOperator(NOW)
    log.add(*entries or (_A1, _A2, _RETRY1, _RETRY2, _HELPER, _OTHER, _STRANGER))
    log.seal(**seal)
    return log


def passes(file, claims, gaps="", trusted=POLICY, fields=(), **demands):
    outcome = "proved" if "exhaustive" in claims else "operators_word"
    if not demands.get("absent"):
        gaps += " content"  # No step here has a record.
    fields = {"gaps": gaps.split(), "warnings": 0, **dict(fields)}
    demands = {name: value for name, value in {"group": GROUP, **demands}.items() if value is not None}
    return Case(file, trusted, demands, frozenset(claims.split()), None, outcome=outcome, fields=fields)


def fails(file, error, trusted=POLICY, **demands):
    return Case(file, trusted, demands, None, error)


def _changed_run(file, position, **changes):
    parts = CaseFile.parse(file)
    parts.runs[position] = parts.runs[position]._replace(**changes)
    return bytes(parts)


def _demands():
    file = _log().case(GROUP, _MEMBERS)
    facts = {"group": GROUP, "outside_branches": 1, "as_of": NOW}
    yield "every run of an order", passes(file, _EXHAUSTIVE, fields=facts, **_ALL)
    yield "a newline after the end", passes(file + b"\n", _EXHAUSTIVE, **_ALL)
    yield "CRLF and a space after the end", passes(file + b"\r\n ", _EXHAUSTIVE, **_ALL)
    yield "text after the end", fails(file + b"\nRegards\n", "malformed")
    yield "every LF made CRLF", fails(file.replace(b"\n", b"\r\n"), "malformed")._replace(outcome="cannot_check")
    yield "the group without its last slash", passes(file, _EXHAUSTIVE, group="order/17", **_ALL)
    yield "the sender chose the group", passes(file, _EXHAUSTIVE, "exhaustive", group=None, **_ALL)
    yield "as of a time", passes(file, _EXHAUSTIVE, **_PINS, as_of=NOW)
    yield "under a pinned signer", passes(file, _EXHAUSTIVE, signer=[str(ALICE.key)], **_AUDITOR, as_of=NOW)
    yield "under a trust file", passes(file, _EXHAUSTIVE, trusted=TRUST, as_of=NOW)
    yield "under a trust file, with no time", fails(file, "claim_missing", TRUST)._replace(outcome="cannot_check")
    yield "with nothing pinned", passes(file, _SOUND, "signed audited exhaustive")
    yield "with no time", passes(file, f"{_SOUND} signed audited", "exhaustive", **_PINS)
    yield "with no auditor", passes(file, f"{_SOUND} signed", "audited", **_OWNER, max_age=HOUR)
    yield "with no owner", passes(file, f"{_SOUND} audited", "signed", **_AUDITOR, max_age=HOUR)
    timeless = fails(file, "claim_missing", **_PINS, require=["exhaustive"])
    yield "exhaustive required with no time", timeless._replace(outcome="cannot_check")
    yield "a claim that no case has", fails(file, "claim_missing", **_ALL, require=["complete"])
    yield "another signer", fails(file, "claim_missing", signer=[str(BOB.key)])
    yield "another owner", fails(file, "claim_missing", owner=str(FALSE_OWNER.key))
    yield "another group", fails(file, "wrong_subject", group="order/170/")
    yield "a wider group", fails(file, "wrong_subject", group="order/")
    yield "a member", passes(file, _EXHAUSTIVE, **_ALL, run="order/17/a", checkpoint="checkpoint:order/17/a:2")
    yield "a run that is no member", fails(file, "wrong_subject", run="stranger")
    yield "a checkpoint of no member", fails(file, "wrong_subject", checkpoint="checkpoint:stranger:1")
    yield "a state", fails(file, "wrong_subject", state="order/17/a 2")
    yield "runs where absence was expected", fails(file, "wrong_subject", absent=True)

    history = _log().history("order/17/a")
    yield "a history in place of the case", fails(history, "wrong_subject", group=GROUP)
    yield "a history, with exhaustive required", fails(history, "claim_missing", **_ALL, require=["exhaustive"])
    yield "a history, with a time of writing", fails(history, "wrong_subject", written_by=NOW + 1)


def _members():
    log = _log()
    file = log.case(GROUP, _MEMBERS)
    runs = CaseFile.parse(file).runs
    entries = CaseFile.parse(file).entries
    yield "a member dropped", fails(log.case(GROUP, _WITHOUT_RETRY), "not_exhaustive")
    yield "a member cut short", fails(log.case(GROUP, _MEMBERS, without=[_AT_RETRY2]), "not_sealed")
    yield "a member without its start", fails(log.case(GROUP, _MEMBERS, without=[_AT_RETRY1]), "not_linked")
    yield "a member listed twice", fails(log.case(GROUP, _MEMBERS, runs=[runs[0], *runs]), "not_linked")
    doubled = [*entries[:4], *entries[3:]]
    yield "a member's entry given twice", fails(log.case(GROUP, _MEMBERS, entries=doubled), "verification_failed")
    swapped = log.case(GROUP, [*_WITHOUT_RETRY, "order/170/a"])
    yield "a member swapped with another group's", fails(swapped, "not_exhaustive")
    yield "another group's run as a member", fails(log.case(GROUP, [*_MEMBERS, "order/170/a"]), "not_linked")
    yield "members out of order", fails(log.case(GROUP, _MEMBERS, runs=runs[::-1]), "not_linked")
    yield "a member with no proofs", fails(log.case(GROUP, _MEMBERS, runs=runs[:-1]), "not_linked")
    as_source = log.case(GROUP, _MEMBERS[1:], sources=["order/17/a"], more=[_AT_A1])
    yield "a member cut short as a source", fails(as_source, "not_linked")
    yield "a member as an included run", fails(_changed_run(file, 1, role="included"), "not_linked")
    yield "a grant dropped", fails(log.case(GROUP, _MEMBERS, without=[2]), "not_sealed")
    yield "an entry that nothing accounts for", fails(log.case(GROUP, _MEMBERS, more=[_AT_OTHER]), "not_linked")
    other_proof = CaseFile.parse(log.case("order/17/a/", [])).group_proof
    yield "a subgroup's list", fails(log.case(GROUP, _MEMBERS[2:], group_proof=other_proof), "not_exhaustive")

    with_namesake = log.case("order/17/a/", _WITHOUT_RETRY)
    outside = {"outside_branches": 2}
    yield "a namesake", passes(with_namesake, _EXHAUSTIVE, group="order/17/a", fields=outside, **_ALL)
    yield "a namesake dropped", fails(log.case("order/17/a/", _MEMBERS[2:]), "not_exhaustive")
    only_namesake = log.case("order/170/a/", ["order/170/a"])
    yield "a namesake alone", passes(only_namesake, _EXHAUSTIVE, group="order/170/a", **_ALL)

    twice = _log(_A1, _A1)
    yield "a member logged twice", fails(twice.case(GROUP, _MEMBERS[:1]), "not_linked")
    forged = _log(Entry.sign(_A1.body, FALSE_ALICE))
    yield "a member by a key with no grant", fails(forged.case(GROUP, _MEMBERS[:1]), "not_linked")

    late_genesis = IndexingOperator(NOW)
    late_genesis.entries.insert(0, genesis(FALSE_OWNER))
    late_genesis.add(_A1)
    late_genesis.seal(without=[0])
    hidden_first = late_genesis.case(GROUP, _MEMBERS[:1], without=[0])
    yield "a genesis that is not the log's first entry", fails(hidden_first, "not_linked")
    yield "nothing but an index entry and a seal", fails(log.case(GROUP, [], without=[0, 1, 2]), "not_linked")

    yield "cut short", fails(file[:-1], "malformed")
    yield "a group with no separator", fails(log.case("order/17", _MEMBERS), "malformed")
    yield "an unknown role", fails(_changed_run(file, 0, role="guest"), "malformed")
    yield "a later format", fails(log.case(GROUP, _MEMBERS, format="moorlog/case/v2"), "unsupported")


def _empty_groups():
    log = _log()
    empty = log.case("order/18/", [])
    yield "an empty group", passes(empty, _EXHAUSTIVE, group="order/18/", absent=True, **_ALL)
    no_grant = IndexingOperator(NOW, writers=())
    no_grant.seal()
    yield "a log with no grant", passes(no_grant.case(GROUP, []), _EXHAUSTIVE, absent=True, **_ALL)
    yield "an empty group that was not expected", fails(empty, "absent", group="order/18/")
    yield "an empty group, which no signer signed", fails(empty, "claim_missing", absent=True, signer=[str(ALICE.key)])
    keyed = f"langgraph/#{'ab' * 20}@"
    yield "an empty group with a keyed name", fails(log.case(keyed, []), "keyed_name", absent=True)
    proofs = {"its own": CaseFile.parse(log.case(GROUP, [])).group_proof, "an empty": b""}
    proofs["an empty group's"] = CaseFile.parse(empty).group_proof
    for name, proof in proofs.items():
        forged = log.case(GROUP, [], group_proof=proof)
        yield f"a false empty group, with {name} proof", fails(forged, "not_exhaustive", absent=True)

    eighth = "1/2/3/4/5/6/7/8/"
    deep = _log(draft(f"{eighth}9/a"))
    yield "an eighth-level group", passes(deep.case(eighth, [f"{eighth}9/a"]), _EXHAUSTIVE, group=eighth, **_ALL)
    yield "a ninth-level group", fails(deep.case(f"{eighth}9/", []), "group_too_deep", absent=True, **_ALL)


def _index_entries():
    log = _log(_A1, _A2)
    log.add(_RETRY1)
    log.seal_alone()
    yield "an earlier index entry under a later seal", fails(log.case(GROUP, _MEMBERS[:1]), "not_sealed")
    yield "no index entry", fails(_log().case(GROUP, _MEMBERS, without=[_AT_STRANGER + 1]), "not_sealed")
    log = _log(_A1, _A2)
    del log.entries[-2:]
    log.index(place=len(log.entries) + 1)
    log.add(_RETRY1)
    log.seal_alone()
    yield "an index entry that comes before its place", fails(log.case(GROUP, _MEMBERS[:1]), "not_sealed")
    for name, change in [("another place", {"place": 5}), ("another log", {"origin": "example.com/other"})]:
        yield f"an index entry for {name}", fails(_log(**change).case(GROUP, _MEMBERS), "not_sealed")

    # These files hold together, so they pass as the operator's word. No auditor cosigns their heads.
    lies = [
        ("a false index root", _log(hiding=["order/17/retry"]), _WITHOUT_RETRY, {}),
        ("a group left out of the index", _log(lists={group_key(GROUP): []}), [], {"absent": True}),
        ("a branch left out of the index", _log(hiding=["stranger"]), _MEMBERS, {}),
    ]
    for name, log, members, demands in lies:
        file = log.case(GROUP, members, head=log.head())
        yield f"{name}, unaudited", passes(file, f"{_SOUND} signed", "audited", **_OWNER, max_age=HOUR, **demands)
        yield name, fails(file, "claim_missing", **_ALL, **demands)._replace(log=log, bad_entry=log.indexed)


def _branches():
    log = _log()
    file = log.case(GROUP, _MEMBERS)
    branch_ids = CaseFile.parse(file).runs[0].branch_ids
    for name, listed in [
        ("a branch left out", branch_ids[:-32]),
        ("every branch left out", b""),
        ("a branch replaced", branch_ids[:-32] + bytes(32)),
        ("a branch added", branch_ids + bytes(32)),
    ]:
        yield name, fails(_changed_run(file, 0, branch_ids=listed), "not_exhaustive")
    yield "a branch's id cut short", fails(_changed_run(file, 0, branch_ids=branch_ids[:-1]), "malformed")

    included = log.case(GROUP, _MEMBERS, included=["stranger"])
    yield "a branch included", passes(included, _EXHAUSTIVE, fields={"outside_branches": 1}, **_ALL)
    yield "ids for an included run", fails(_changed_run(included, 3, branch_ids=bytes(32)), "not_exhaustive")
    cut = log.case("order/170/", ["order/170/a"], included=["order/17/a"], without=[_AT_A2])
    yield "an included run cut short", fails(cut, "not_sealed")

    key = branches_key("order/17/a")
    for name, listed in [
        ("an index without a branch that the file holds", [_HELPER.id]),
        ("an index with a branch twice", [_RETRY1.id, _HELPER.id, _STRANGER.id, _STRANGER.id]),
        ("an index with a branch that is none", [_A1.id, _RETRY1.id, _HELPER.id]),
    ]:
        yield name, fails(_log(lists={key: listed}).case(GROUP, _MEMBERS), "not_exhaustive")

    def unlisted(count):
        return _log(lists={key: []}, leaves={key: (count, bytes(32))}).case(GROUP, _MEMBERS)

    without_branches = _EXHAUSTIVE.replace("branches", "")
    facts = {"outside_branches": None}
    yield "too many branches to list", passes(unlisted(100_001), without_branches, "branches", fields=facts, **_ALL)
    under_trust = passes(unlisted(100_001), without_branches, "branches", TRUST, facts, as_of=NOW)
    yield "too many branches, under a trust file", under_trust
    required = fails(unlisted(100_001), "claim_missing", TRUST, as_of=NOW, require=["branches"])
    yield "too many branches, with branches required", required
    yield "just few enough branches to list", fails(unlisted(100_000), "not_exhaustive")


def _sources():
    """The retry alone is the group, so the first attempt is a source."""
    log = _log()
    group = "order/17/retry/"

    def case(**parts):
        return log.case(group, ["order/17/retry"], **parts)

    file = case(sources=["order/17/a"], more=[_AT_A1])
    yield "a member forked from outside", passes(file, _EXHAUSTIVE, group=group, **_ALL)
    yield "a source included whole", passes(case(included=["order/17/a"]), _EXHAUSTIVE, group=group, **_ALL)
    yield "a fork's ancestry dropped", fails(case(), "not_linked")
    yield "a source with no proofs", fails(case(more=[_AT_A1]), "not_linked")
    yield "a source past its fork", fails(case(sources=["order/17/a"], more=[_AT_A1, _AT_A2]), "not_linked")
    member = CaseFile.parse(file).runs[1]
    yield "a source with another run's length", fails(_changed_run(file, 0, map_proof=member.map_proof), "not_sealed")
    false_count = _changed_run(file, 0, branches_proof=member.branches_proof)
    yield "a source with another run's branches", fails(false_count, "not_exhaustive")

    other = draft("order/17/a", state="other")
    log = _log(_A1, other, _RETRY1, without=[3])
    mismatch = log.case(group, ["order/17/retry"], sources=["order/17/a"], more=[3])
    yield "a source that the seal ends with another entry", fails(mismatch, "not_sealed")

    log = _log(_A1, _A2, _STRANGER, draft("order/18/a", source=_STRANGER))
    older = log.case("order/18/", ["order/18/a"], sources=["stranger"], more=[3, 4, 5])
    yield "a source that is a fork itself", passes(older, _EXHAUSTIVE, group="order/18/", **_ALL)


def _labels():
    secret = draft("order/17/a", computation=Computation(labels=Labels(confidentiality=("pii",))))
    unearned = draft("order/17/a", computation=Computation(labels=Labels(integrity=("checked",))))
    for name, log, members in [
        ("a label dropped in a run", _log(secret, draft("order/17/a", secret)), _MEMBERS[:1]),
        ("a label dropped in a fork", _log(secret, draft("order/17/retry", source=secret)), _MEMBERS[:2]),
        ("integrity from nowhere", _log(unearned), _MEMBERS[:1]),
    ]:
        yield name, fails(log.case(GROUP, members), "not_linked")


def _times():
    log = _log(_A1, _A2)
    before_retry = log.case(GROUP, _MEMBERS[:1], head=log.head([WITNESS, AUDITOR], age=50))
    yield "made before the retry, as of then", passes(before_retry, _EXHAUSTIVE, **_PINS, as_of=NOW - 50)
    yield "made before the retry, as of after it", fails(before_retry, "stale", **_PINS, as_of=NOW - 49)
    yield "made before the retry, with a maximum age", fails(before_retry, "stale", **_PINS, max_age=49)

    first = log.head([WITNESS, AUDITOR], age=50)
    by_another_key = log.head(age=50, key=FALSE_LOG)
    by_auditor_alone = log.head([AUDITOR], age=50)
    log.add(_OTHER)
    log.seal()
    second = log.head(age=40)

    def case(*notes):
        return log.case(GROUP, _MEMBERS[:1], earlier_heads=[log.earlier(note) for note in notes])

    in_time = {**_ALL, "written_by": NOW - 49}
    yield "dated by an earlier head", passes(case(first), _EXHAUSTIVE, **in_time)
    yield "dated a second too late", fails(case(first), "written_late", written_by=NOW - 50)
    yield "dated by its own head, as first cosigned", passes(case(second), _EXHAUSTIVE, **_ALL, written_by=NOW - 39)
    yield "with no earlier head", fails(case(), "written_late", **in_time)
    yield "an earlier head by an unknown key", passes(case(by_another_key), _EXHAUSTIVE, **_ALL)
    yield "an earlier head by an unknown key gives no time", fails(case(by_another_key), "written_late", **in_time)
    yield "an earlier head with no quorum gives no time", fails(case(by_auditor_alone), "written_late", **in_time)
    audited_only = _EXHAUSTIVE.replace("witnessed", "")
    yield "dated by the auditor", passes(case(by_auditor_alone), audited_only, trusted=NO_QUORUM, **in_time)
    too_late = fails(case(by_auditor_alone), "written_late", NO_QUORUM, **_ALL, written_by=NOW - 50)
    yield "dated by the auditor, a second too late", too_late
    unaudited = fails(case(second), "written_late", NO_QUORUM, **_ALL, written_by=NOW - 39)
    yield "an earlier head that the auditor did not cosign gives no time", unaudited
    undated = fails(case(first), "verification_failed", NO_QUORUM, written_by=NOW + 1)
    yield "a time of writing that nothing dates", undated._replace(outcome="cannot_check")
    yield "an earlier head that dates nothing more", fails(case(first, second), "bad_earlier_head")
    helped = case(by_auditor_alone, second)
    yield "dated by a later head that has the witness", passes(helped, _EXHAUSTIVE, **_ALL, written_by=NOW - 39)
    yield "a later head that has the witness, too late", fails(helped, "written_late", written_by=NOW - 40)
    yield "a smaller head that adds a cosigner", fails(case(second, first), "bad_earlier_head")
    yield "a head of the same size that adds a cosigner", fails(case(by_auditor_alone, first), "bad_earlier_head")
    before_any_step = IndexingOperator(NOW).head(age=60)
    yield "an earlier head over no step", fails(case(before_any_step), "bad_earlier_head")
    yield "an earlier head given twice", fails(case(first, first), "bad_earlier_head")
    another_history = _log(_A1, draft("order/17/a", _A1, state="other")).head(age=50)
    yield "an earlier head that is not consistent", fails(case(another_history), "bad_earlier_head")

    # The new step claims the same time as the others.
    log.add(draft("order/17/a", _A2))
    log.seal()
    yield "a step appended later with an old time", fails(case(first), "written_late", **in_time)

    log = _log(_A1)
    over_one = log.head(age=50)
    log.add(_A2)
    log.seal()
    yield "an earlier head over one step", passes(case(over_one), _EXHAUSTIVE, **_ALL)

    old = Entry.sign(replace(_A1.body, evidence=replace(_A1.body.evidence, created_at_ms=0)), ALICE)
    file = _log(old).case(GROUP, _MEMBERS[:1])
    yield "a step that claims a much earlier time", passes(file, _EXHAUSTIVE, fields={"warnings": 1}, **_ALL)


def _all():
    for vectors in (_demands, _members, _empty_groups, _index_entries, _branches, _sources, _labels, _times):
        yield from vectors()


GROUPS = {"case": _all}
