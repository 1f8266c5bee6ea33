"""Cases with records: honest ones, and every way in which a sender could change or hide what an agent did.

The disclosures are made here from docs/reference/formats-records.md, and share no code with the product's.
"""

import hmac
import json
from base64 import urlsafe_b64encode
from hashlib import sha256

from msgspec.structs import replace

from moorlog.evidence.entry import Entry
from moorlog.evidence.models import Commitment, Computation, Labels
from moorlog.verify.cases.file import CarriedRecord
from tests.dishonest import ALICE, AUDITOR, BOB, OWNER, POLICY, WITNESS, Case, draft
from tests.dishonest_index import IndexingOperator, run_of
from tests.vectors.cases import GROUP, fails
from tests.vectors.parts import NOW
from tests.vectors.verdicts import STATEMENT, TRUST

RUN = "order/17/a"
_WITHOUT_CONTENT = "logged witnessed signed linked sealed audited exhaustive branches"
_COUNTS = "disclosed withheld erased never_recorded withheld_fields backfilled incomplete confidential"
_PINS = {"owner": str(OWNER.key), "statements": [bytes(STATEMENT).decode()]}
KEY = sha256(b"vector record key").digest()


def _json(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _base64url(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def disclosure(*content):
    """That of a value, or of a name and a value. The salt follows from them, so that the vectors are steady."""
    return _base64url(_json([_base64url(sha256(_json(content)).digest()[:16]), *content]))


def digest(disclosed):
    return _base64url(sha256(disclosed.encode()).digest())


def event(kind, *members):
    return {"type": kind, "_sd": sorted(map(digest, members))}


def array(*elements):
    return [{"...": digest(element)} for element in elements]


def top(*events, **marks):
    return _json({**marks, "events": events})


def salted(run, after=None, *, commits_to=None, record_format="moorlog/record/v1", labels=None, **changes):
    """A checkpoint with a salted state, which commits to a top object if one is given."""
    computation = {} if labels is None else {"labels": labels}
    if commits_to is not None:
        value = f"hmac-sha256:{hmac.digest(KEY, commits_to, 'sha256').hex()}"
        computation["commitments"] = (Commitment(digest=value, format=record_format, name="moorlog/record"),)
    if computation:
        changes["computation"] = Computation(**computation)
    body = draft(run, after, **changes).body
    evidence = replace(body.evidence, state_digest=f"hmac-{body.evidence.state_digest}")
    return Entry.sign(replace(body, evidence=evidence), changes.get("signer", ALICE))


def declaration(tip, signer=ALICE, **changes):
    """The checkpoint that declares a run's records erased up to `tip`, and its state."""
    state = _json({"erased": [{"entry_id": tip.id, "run_id": run_of(tip), "sequence": tip.body.sequence, **changes}]})
    run = f"{run_of(tip)}/moorlog-erasure-{sha256(state).hexdigest()[:16]}"
    return draft(run, signer=signer, state=state.decode(), state_format="moorlog/erasure/v1"), state


def case(entries, records=(), erasures=(), log=None, earlier=()):
    """The group's case in a log of these entries. A record is an entry, a top object, disclosures and perhaps a key."""
    log = log or IndexingOperator(NOW)
    log.add(*(entry for entry in entries if entry not in log.entries))
    log.seal()

    def carried(entry, top_object, disclosures, key=KEY):
        return CarriedRecord(log.entries.index(entry), key, top_object, "~".join(disclosures).encode("latin-1"))

    runs = dict.fromkeys(map(run_of, entries))
    members = [run for run in runs if run.startswith(GROUP)]
    return log.case(
        GROUP,
        members,
        included=[run for run in runs if run not in members],
        earlier_heads=[log.earlier(note) for note in earlier],
        records=[carried(*record) for record in records],
        erasures=[(log.entries.index(entry), state) for entry, state in erasures],
    )


def passes(file, *, content, gap=True, warnings=0, trusted=True, require=(), **counts):
    """The file is proved, under the trust file or under the same keys given one by one."""
    claims = f"{_WITHOUT_CONTENT} content" if content else _WITHOUT_CONTENT
    fields = {"gaps": ["content"] if gap else [], "warnings": warnings}
    fields["records"] = dict.fromkeys(_COUNTS.split(), 0) | counts
    demands = {"group": GROUP, "as_of": NOW}
    if require:
        demands["require"] = require
    if not trusted:
        demands |= _PINS
    return Case(
        file, TRUST if trusted else POLICY, demands, frozenset(claims.split()), None, outcome="proved", fields=fields
    )


def refused_by_trust(file):
    return fails(file, "claim_missing", TRUST, as_of=NOW)


# A refund of three items, its approval, and a retry for ten times as much.
CENTS = disclosure("cents", 400)
IBAN = disclosure("iban", "DE89 3704")
ITEMS = [disclosure(name) for name in ("hat", "scarf", "gloves")]
LIST = disclosure("items", array(*ITEMS))
APPROVER = disclosure("approver", "lead")
MORE_CENTS = disclosure("cents", 4000)
_CALL = event("tool_call", CENTS, IBAN, LIST)
_APPROVAL = event("approval", APPROVER)
FIRST_TOP = top(_CALL, _APPROVAL)
SECOND_TOP = top(event("tool_call", MORE_CENTS))
ALL = [CENTS, IBAN, *ITEMS, LIST, APPROVER]

STEP1 = salted(RUN, commits_to=FIRST_TOP)
STEP2 = salted(RUN, STEP1, commits_to=SECOND_TOP)
RETRY = salted("order/17/retry", commits_to=SECOND_TOP)
STEPS = [STEP1, STEP2]
FIRST = (STEP1, FIRST_TOP, ALL)
SECOND = (STEP2, SECOND_TOP, [MORE_CENTS])


def _without(*withheld):
    return [it for it in ALL if it not in withheld]


def _with_first(disclosures=ALL, top_object=FIRST_TOP, key=KEY):
    return case(STEPS, [(STEP1, top_object, disclosures, key), SECOND])


def _honest():
    yield "every record", passes(_with_first(), content=True, gap=False, require=["content"], disclosed=2)
    yield "disclosures in any order", passes(_with_first(ALL[::-1]), content=True, gap=False, disclosed=2)
    for name, shown, count in [
        ("a member withheld", _without(IBAN), 1),
        ("an element withheld", _without(ITEMS[1]), 1),
        ("an array withheld", _without(LIST, *ITEMS), 1),
        ("every field withheld", [], 4),
    ]:
        yield name, passes(_with_first(shown), content=True, require=["content"], disclosed=2, withheld_fields=count)

    unrecorded = salted(RUN, STEP1)
    file = case([STEP1, unrecorded], [FIRST])
    yield "a step that never had a record", passes(file, content=True, gap=False, disclosed=1, never_recorded=1)
    file = case([draft(RUN)])
    yield "a log with no records", passes(file, content=False, never_recorded=1)
    yield "a log with no records, with content required", fails(file, "claim_missing", require=["content"])

    deep_top, disclosures = _nested(31, in_arrays=False)
    deep = salted(RUN, commits_to=deep_top)
    file = case([deep], [(deep, deep_top, disclosures)])
    yield "objects nested 32 deep", passes(file, content=True, gap=False, disclosed=1)

    later_top = top(_APPROVAL, backfilled=True)
    later = salted(RUN, commits_to=later_top)
    file = case([later], [(later, later_top, [APPROVER])])
    yield "a backfilled record", passes(file, content=True, gap=False, disclosed=1, backfilled=1)
    passed_off = case([later], [(later, top(_APPROVAL), [APPROVER])])
    yield "a backfilled record passed off as made at the time", fails(passed_off, "record_mismatch")

    partial_top = top(_APPROVAL, incomplete=True)
    partial = salted(RUN, commits_to=partial_top)
    file = case([partial], [(partial, partial_top, [APPROVER])])
    yield "an incomplete record", passes(file, content=True, gap=False, disclosed=1, incomplete=1)
    passed_off = case([partial], [(partial, top(_APPROVAL), [APPROVER])])
    yield "an incomplete record passed off as whole", fails(passed_off, "record_mismatch")


def _changed():
    def mismatch(file):
        return fails(file, "record_mismatch")

    lower = disclosure("cents", 40)
    yield "a changed amount", mismatch(_with_first([lower, *_without(CENTS)]))
    rehashed = top(event("tool_call", lower, IBAN, LIST), _APPROVAL)
    yield "a changed amount, with its digest", mismatch(_with_first([lower, *_without(CENTS)], rehashed))
    yield "an amount from another step", mismatch(_with_first([MORE_CENTS, *_without(CENTS)]))
    swapped = [(STEP1, *SECOND[1:]), (STEP2, *FIRST[1:])]
    yield "records moved to each other's steps", mismatch(case(STEPS, swapped))
    yield "a record moved to another run", mismatch(case([STEP1, RETRY], [FIRST, (RETRY, *FIRST[1:])]))
    unrecorded = salted(RUN, STEP1)
    yield "a record for a step that had none", mismatch(case([STEP1, unrecorded], [FIRST, (unrecorded, *SECOND[1:])]))
    log = IndexingOperator(NOW)
    yield "a record for a grant", mismatch(case(STEPS, [(log.entries[1], *FIRST[1:])], log=log))
    yield "a dropped event", mismatch(_with_first(_without(APPROVER), top(_CALL)))
    yield "events in another order", mismatch(_with_first(top_object=top(_APPROVAL, _CALL)))
    yield "an event of another type", mismatch(_with_first(top_object=top(_CALL, event("message", APPROVER))))
    no_trace = top(event("tool_call", CENTS, LIST), _APPROVAL)
    yield "a withheld member's digest removed", mismatch(_with_first(_without(IBAN), no_trace))
    closed_up = disclosure("items", array(ITEMS[0], ITEMS[2]))
    yield "an array's gap closed up", mismatch(_with_first([closed_up, *_without(LIST, ITEMS[1])]))
    yield "a disclosure repeated", mismatch(_with_first([*ALL, CENTS]))
    yield "a disclosure unused", mismatch(_with_first([*ALL, disclosure("approver", "director")]))
    yield "an element of a withheld array", mismatch(_with_first(_without(LIST)))
    yield "an empty disclosure", mismatch(_with_first([*ALL, ""]))
    yield "a disclosure that is not ASCII", mismatch(_with_first([*ALL, "é"]))
    yield "another key", mismatch(_with_first(key=bytes(32)))
    yield "the key with a zero added", mismatch(_with_first(key=KEY + b"\0"))
    yield "a record given twice", fails(case(STEPS, [FIRST, FIRST, SECOND]), "malformed")
    yield "records out of order", fails(case(STEPS, [SECOND, FIRST]), "malformed")


def _nested(levels, *, in_arrays):
    """The top object and the disclosures of an event whose one member has this many levels inside it."""
    disclosures = []
    value = 0
    for _ in range(levels):
        if in_arrays:
            disclosures.append(disclosure(value))
            value = array(disclosures[-1])
        else:
            disclosures.append(disclosure("inner", value))
            value = {"_sd": [digest(disclosures[-1])]}
    disclosures.append(disclosure("value", value))
    return top(event("state", disclosures[-1])), disclosures


def _badly_written():
    """Here the writer itself committed to something that two readers could take in two ways."""
    second_type = disclosure("type", "error")
    element = disclosure("hat")
    twice = disclosure("items", array(element, element))
    plain = disclosure("customer", {"iban": "DE89"})
    for name, top_object, disclosures in [
        ("one digest twice", top(event("state", CENTS), event("state", CENTS)), [CENTS]),
        ("one withheld digest twice", top(event("state", twice)), [twice]),
        ("two members with one name", top(event("state", CENTS, MORE_CENTS)), [CENTS, MORE_CENTS]),
        ("an event with a second type", top(event("state", second_type)), [second_type]),
        ("an element in a member's place", top(event("state", element)), [element]),
        ("an object with plain members", top(event("state", plain)), [plain]),
        ("an unknown type of event", top(event("thought")), []),
        ("a backfill mark that is false", top(backfilled=False), []),
        ("a mark of incompleteness that is false", top(incomplete=False), []),
        ("a top object with another member", top(note="approved"), []),
        ("a top that is no object", b"[]", []),
        ("an event with a plain member", top(event("state") | {"cents": 40}), []),
        ("a digest that is cut short", top({"type": "state", "_sd": [digest(CENTS)[:-1]]}), []),
        ("objects nested 33 deep", *_nested(32, in_arrays=False)),
        ("arrays nested 33 deep", *_nested(32, in_arrays=True)),
        ("two lists of events", b'{"events":[],"events":[]}', []),
    ]:
        step = salted(RUN, commits_to=top_object)
        yield name, fails(case([step], [(step, top_object, disclosures)]), "record_mismatch")

    step = salted(RUN, commits_to=FIRST_TOP, record_format="moorlog/record/v2")
    yield "a record of a later format", fails(case([step], [(step, *FIRST[1:])]), "unsupported")


def _left_out():
    file = case(STEPS, [FIRST])
    yield "a record left out", passes(file, content=False, trusted=False, disclosed=1, withheld=1)
    yield "a record left out, with content required", fails(file, "claim_missing", require=["content"])
    yield "a record left out, under a trust file", refused_by_trust(file)
    yield "every record left out, under a trust file", refused_by_trust(case(STEPS))

    other = salted("other", commits_to=SECOND_TOP)
    file = case([STEP1, other], [FIRST])
    yield "another run's record left out", passes(file, content=True, gap=False, disclosed=1)
    file = case([draft(RUN), other], [(other, *SECOND[1:])])
    yield "only another run's record", passes(file, content=False, never_recorded=1)
    yield "another run's record changed", fails(case([STEP1, other], [FIRST, (other, *FIRST[1:])]), "record_mismatch")

    labelled = salted(RUN, STEP1, commits_to=SECOND_TOP, labels=Labels(confidentiality=("pii",)))
    file = case([STEP1, labelled], [FIRST])
    yield "a labelled record left out", passes(file, content=False, disclosed=1, withheld=1, confidential=1)
    yield "a labelled record left out, with content required", fails(file, "claim_missing", require=["content"])
    yield "a labelled record excuses no other", refused_by_trust(case([STEP1, labelled]))

    unsalted = draft("order/17/b")
    file = case([STEP1, unsalted], [FIRST])
    yield "an unsalted state and no gap", passes(file, content=True, gap=False, disclosed=1, never_recorded=1)
    file = case([STEP1, unsalted], [(STEP1, FIRST_TOP, _without(IBAN))])
    counts = {"disclosed": 1, "never_recorded": 1, "withheld_fields": 1}
    yield "an unsalted state beside a gap", passes(file, content=True, warnings=1, **counts)


def _later_notices():
    def with_later(entry, erasures=()):
        log = IndexingOperator(NOW)
        log.add(*STEPS)
        log.seal()
        earlier = log.head([WITNESS, AUDITOR], age=50)
        return case([*STEPS, entry], erasures=erasures, log=log, earlier=[earlier])

    deadline = {"written_by": NOW - 49}
    entry, state = declaration(STEP2)
    erased = passes(with_later(entry, [(entry, state)]), content=False, erased=2)
    yield "erased after the time of writing", erased._replace(demands=erased.demands | deadline)
    removal = {"state_format": "langgraph/removed/v1", "status": "completed"}
    file = with_later(draft(RUN, STEP2, **removal))
    deleted = passes(file, content=False, trusted=False, withheld=2, never_recorded=1)
    yield "deleted after the time of writing", deleted._replace(demands=deleted.demands | deadline)
    for state_format in ("langgraph/removed/v1", "moorlog/erasure/v1"):
        file = with_later(salted(RUN, STEP2, commits_to=top(), state_format=state_format))
        yield f"a late record in a step that claims to be {state_format}", fails(file, "written_late", **deadline)
    file = with_later(draft(RUN, STEP2, state_format="moorlog/erasure/v1", status="completed"))
    yield "a run that is completed late, by what claims to be an erasure", fails(file, "written_late", **deadline)


def _erasures():
    def declared(*arguments, **changes):
        entry, state = declaration(*arguments, **changes)
        return case([*STEPS, entry], erasures=[(entry, state)])

    file = declared(STEP2)
    yield "erased by the run's writer", passes(file, content=False, erased=2)
    yield "erased, with content required", fails(file, "claim_missing", require=["content"])
    yield "erased by an owner", passes(declared(STEP2, OWNER), content=False, erased=2)
    file = declared(STEP2, BOB)
    yield "erased by a stranger", passes(file, content=False, trusted=False, warnings=1, withheld=2)
    yield "erased by a stranger, under a trust file", refused_by_trust(file)
    file = declared(STEP1)
    yield "a step after the erased ones", passes(file, content=False, trusted=False, erased=1, withheld=1)
    one_by_one = [declaration(STEP1), declaration(STEP2)]
    third = salted(RUN, STEP2, commits_to=SECOND_TOP)
    file = case([*STEPS, third, *(entry for entry, _ in one_by_one)], erasures=one_by_one)
    yield "a step after two declarations", passes(file, content=False, trusted=False, erased=2, withheld=1)
    yield "a declaration with too long a run id", fails(declared(STEP2, run_id="a" * 1025), "bad_erasure")
    for name, changes in [
        ("a later step than there is", {"sequence": 3}),
        ("another entry", {"entry_id": STEP1.id}),
        ("another run", {"run_id": "order/17/b"}),
    ]:
        yield f"a declaration that names {name}", refused_by_trust(declared(STEP2, **changes))

    entry, state = declaration(STEP2)
    yield "a declaration from before the step", refused_by_trust(case([STEP1, entry, STEP2], erasures=[(entry, state)]))
    yield "a declaration without its state", refused_by_trust(case([*STEPS, entry]))
    file = case([*STEPS, entry], [FIRST, SECOND], [(entry, state)])
    yield "records that were disclosed before their erasure", passes(file, content=True, gap=False, disclosed=2)
    yield "a declaration given twice", fails(case([*STEPS, entry], erasures=[(entry, state)] * 2), "malformed")
    earlier, _ = declaration(STEP1)
    yield "a declaration widened", fails(case([*STEPS, earlier], erasures=[(earlier, state)]), "bad_erasure")
    spaced = b" " + state
    loose = draft("order/17/b", state=spaced.decode(), state_format="moorlog/erasure/v1")
    yield "a declaration that is not canonical", fails(case([*STEPS, loose], erasures=[(loose, spaced)]), "bad_erasure")
    later = draft("order/17/b", state="{}", state_format="moorlog/erasure/v2")
    yield "a declaration of a later format", fails(case([*STEPS, later], erasures=[(later, b"{}")]), "unsupported")
    ordinary = draft("order/17/b", state=state.decode())
    file = case([*STEPS, ordinary], erasures=[(ordinary, state)])
    yield "an agent's state as a declaration", fails(file, "bad_erasure")

    entry, state = declaration(STEP2, BOB)
    promoted = IndexingOperator(NOW)
    promoted.add(*STEPS, entry)
    promoted.grant(BOB, "OWNER")
    file = case([*STEPS, entry], erasures=[(entry, state)], log=promoted)
    yield "erased by one who became an owner later", refused_by_trust(file)
    demoted = IndexingOperator(NOW)
    demoted.grant(BOB, "OWNER")
    demoted.add(*STEPS, entry)
    demoted.grant(BOB, "NONE")
    file = case([*STEPS, entry], erasures=[(entry, state)], log=demoted)
    yield "erased by one who was an owner then", passes(file, content=False, erased=2)

    outside = draft("elsewhere", signer=OWNER, state=state.decode(), state_format="moorlog/erasure/v1")
    file = case([*STEPS, outside], erasures=[(outside, state)])
    yield "erased from outside the group", passes(file, content=False, erased=2)
    yield "erased by a key that is not the pinned signer", fails(file, "claim_missing", signer=[str(ALICE.key)])


def _all():
    for vectors in (_honest, _changed, _badly_written, _left_out, _erasures, _later_notices):
        yield from vectors()


GROUPS = {"content": _all}
