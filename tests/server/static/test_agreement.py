"""The JavaScript verifier, in a browser, says what Python says: of the published vectors, and of random files."""

import json
import random
from base64 import b64decode, b64encode
from hashlib import sha256

import msgspec
import pytest

from moorlog.cli.report.inline import bundle
from moorlog.errors import MoorlogError
from moorlog.evidence.models import Address, Computation, Labels, Read
from moorlog.evidence.records.commit import MAX_RECORD_BYTES
from moorlog.verify.cases.file import is_case
from moorlog.verify.wording import outcome_of, summary_of
from tests.dishonest import ALICE, BOB, POLICY, Operator, draft
from tests.documents import PLACES, visible
from tests.saved import flipped
from tests.vectors import content, published, python_verdict, quotes, vector, verdicts
from tests.vectors.parts import FIRST, NOW, body_of, receipt, signed

pytestmark = pytest.mark.peers
# These tests are slow, and try our own rules. The published vectors try what differs between browsers.
in_one_browser = pytest.mark.parametrize("browser", ["chromium"], indirect=True)

_VERIFY_ALL = """async function verifyAll(text) {
  const results = [];
  for (const { file, policy, trust, demands, now } of JSON.parse(text)) {
    if (demands.state !== undefined) demands.state = utf8(demands.state);
    if (demands.salt !== undefined) demands.salt = fromHex(demands.salt);
    try {
      results.push(await verify(fromBase64(file), utf8(trust ?? policy), { ...demands, now }));
    } catch (error) {
      const { code, outcome, summary, details } = error;
      results.push({ error: code ?? error.stack, outcome, summary, details });
    }
  }
  return JSON.stringify(results, (_, value) => (typeof value === "bigint" ? JSON.rawJSON(`${value}`) : value));
}"""
_RUN = f"""async (text) => {{
  const {{ verify }} = await import("./static/verifier/verify.js");
  const {{ fromBase64, fromHex, utf8 }} = await import("./static/verifier/bytes.js");
  {_VERIFY_ALL}
  return verifyAll(text);
}}"""
# The browser takes no directory of states and no credential.
_PYTHON_ONLY_FIELDS = ("states", "rules", "issuer")
# The two verifiers say the same of these refusals, word for word. Of others, each has its own parser's complaint.
_SAME_WORDS = ("absent", "keyed_name", "no_quorum", "split_view", "stale", "unknown_log", "written_late")
_SAME_WORDS += ("claim_missing", "wrong_status", "wrong_subject")


@pytest.fixture
def in_browser(page, site):
    page.goto(f"{site.url}/#/verify")
    return lambda vectors: json.loads(page.evaluate(_RUN, json.dumps(vectors)))


def assert_same_refusal(name, theirs, error):
    assert (theirs.get("error"), theirs["outcome"]) == (error.code, outcome_of(error)), (name, error, theirs)
    assert theirs["details"].get("cause") == error.details.get("cause"), (name, error, theirs)
    if error.code in _SAME_WORDS:
        assert theirs["summary"] == summary_of(error), name


def assert_agreement(vectors, in_browser):
    """Verdicts agree in every field, and so in every word. Returns how many passed."""
    passed = 0
    for given, theirs in zip(vectors, in_browser(vectors), strict=True):
        ours = python_verdict(given)
        if isinstance(ours, MoorlogError):
            assert_same_refusal(given["name"], theirs, ours)
            continue
        fields = json.loads(msgspec.json.encode(ours))
        for name in _PYTHON_ONLY_FIELDS:
            del fields[name]
        theirs.pop("skipped", None)
        if "attested" in fields["not_checked"]:
            assert theirs["not_checked"].pop("attested").startswith("not checked here")
            del fields["not_checked"]["attested"]
        assert theirs == fields, given["name"]
        passed += 1
    return passed


def test_the_published_vectors(in_browser):
    vectors = published()
    assert assert_agreement(vectors, in_browser) == sum("claims" in it for it in vectors)


def test_it_works_as_one_script_in_a_saved_page(page, tmp_path):
    script = bundle("verifier/verify.js")
    script += 'const { verify } = modules["verifier/verify.js"];'
    script += 'const { fromBase64, fromHex, utf8 } = modules["verifier/bytes.js"];'
    file = tmp_path / "verifier.html"
    exposed = f"window.verifyAll = {_VERIFY_ALL};"
    file.write_text(f'<!doctype html><meta charset="utf-8"><script type="module">{script}{exposed}</script>', "utf-8")
    page.goto(file.as_uri())

    def from_disk(vectors):
        return json.loads(page.evaluate("(text) => verifyAll(text)", json.dumps(vectors)))

    vectors = [it for it in published() if it["name"].startswith(("ML-DSA-44:", "content:"))]
    assert assert_agreement(vectors, from_disk) == sum("claims" in it for it in vectors)
    assert {request.url for request in page.requests} <= {file.as_uri()}


def test_names_that_mean_something_to_javascript_stay_data(in_browser):
    names = ["__proto__", "constructor", "toString", "hasOwnProperty", "length", "0", "$$withheld", "$_sd"]
    names.append('$"\\ud800\\u00e9\\u007f\\n"')
    inner = [content.disclosure(name, 1) for name in names]
    outer = [content.disclosure(name, {"_sd": []}) for name in names[1:]]
    outer.append(content.disclosure("__proto__", {"_sd": sorted(map(content.digest, inner))}))
    top = content.top(content.event("state", *outer))
    entry = content.salted(content.RUN, commits_to=top)
    files = [content.case([entry], [(entry, top, [*outer, *shown])]) for shown in (inner, inner[1:])]
    assert assert_agreement([vector("odd names", file, POLICY, {}) for file in files], in_browser) == 2


def test_a_text_may_have_millions_of_escapes(page, site):
    page.goto(f"{site.url}/#/verify")
    read_back = """async (count) => {
      const { readJson } = await import("./static/verifier/json.js");
      const text = "\\n".repeat(count) + '"{[\\\\';
      return readJson(JSON.stringify({ text }), "it").text === text;
    }"""
    assert page.evaluate(read_back, MAX_RECORD_BYTES // 4)


def test_nothing_passes_where_an_enclave_is_demanded(in_browser):
    case = quotes.case([b"a quote"])
    asked = [
        vector("", case, quotes.ENCLAVE_TRUST, {"as_of": 1}),
        vector("", content.case([draft("order/17/a")]), quotes.ENCLAVE_TRUST, {"as_of": 1}),
        vector("", case, POLICY, {"require": ["attested"]}),
        vector("", verdicts.ABSENT, quotes.ENCLAVE_TRUST, {"absent": True, "as_of": NOW}),
        vector("", receipt(signed(body_of(FIRST))), quotes.ENCLAVE_TRUST, {}),
    ]
    *of_cases, of_receipt = in_browser(asked)
    for answer in of_cases:
        assert answer["outcome"] == "cannot_check" and "not checked here" in answer["summary"], answer
    assert (of_receipt["error"], of_receipt["outcome"]) == ("claim_missing", "failed")


def test_what_it_cannot_check_is_named(in_browser):
    file = receipt(signed(body_of(FIRST, state_format="x/v1")))
    verdict, misspelt = in_browser([vector("", file, POLICY, it) for it in ({"state": "a 1"}, {"signers": ["x"]})])
    assert verdict["skipped"] == ["any rules of the state's format, x/v1"]
    assert (misspelt["error"], misspelt["outcome"]) == ("malformed", "cannot_check")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_the_cause_of_a_state_that_was_saved_otherwise(in_browser, encoding):
    vectors = []
    for anchored in ("é€\nb", "é€\r\nb\r\n"):
        body = body_of(FIRST)
        body["evidence"]["state_digest"] = f"sha256:{sha256(anchored.encode(encoding)).hexdigest()}"
        for state in ("é€\nb", "\ufeffé€\r\nb", "é€\nb\n\n", "other", "", POLICY):
            vectors.append(vector(f"{anchored!r} as {state!r}", receipt(signed(body)), POLICY, {"state": state}))
    assert assert_agreement(vectors, in_browser) <= 1


def test_files_in_the_wrong_place(in_browser):
    texts = [POLICY, verdicts.TRUST, str(ALICE.key), "<html>", '{"a": 1}', "%PDF-1.7", "moorlog/case/v1", ""]
    vectors = [vector(text[:20], text.encode(), POLICY, {}) for text in texts]
    assert assert_agreement(vectors, in_browser) == 0


def _changed_bytes(dice, sound, count):
    """Copies of sound vectors, each with a bit flipped, a byte dropped or doubled, or its end cut off."""
    vectors = []
    for given in dice.choices(sound, k=count):
        file = b64decode(given["file"])
        at = dice.randrange(len(file))
        changes = {
            "flipped": flipped(file, at, 1 << dice.randrange(8)),
            "dropped": file[:at] + file[at + 1 :],
            "doubled": file[: at + 1] + file[at:],
            "cut": file[:at],
        }
        (how,) = dice.choices(list(changes), weights=[12, 1, 1, 1])
        vectors.append(given | {"name": f"{given['name']}, {how} at {at}", "file": b64encode(changes[how]).decode()})
    return vectors


def _sound_vectors(of_cases):
    sound = [it for it in published() if "claims" in it and "saved as" not in it["name"]]
    return [it for it in sound if is_case(b64decode(it["file"])) == of_cases]


@in_one_browser
@pytest.mark.parametrize("of_cases", [False, True], ids=["receipts and histories", "cases"])
def test_changed_bytes(in_browser, of_cases):
    vectors = _changed_bytes(random.Random(1), _sound_vectors(of_cases), 600)
    assert assert_agreement(vectors, in_browser) < 60


_VALUES = [None, True, False, 0, 1, 2, -1, 1.5, "", "a", "0" * 64, "A" * 64, "é" * 513, "sha256:0", [], {}, ["a"]]
_VALUES += [["b", "a"], ["a", "a"], [""], ["a"] * 17, {"id": "a"}, [{"id": "a"}], "OWNER", "NONE", "READ", "failed"]


def _places(value):
    for name, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, name
        yield from _places(item)


@in_one_browser
def test_changed_fields(in_browser):
    """Each field of a body that has them all, left out or given each odd value in turn."""
    entry_id = "1" * 64
    digest = f"hmac-sha256:{'2' * 64}"
    address = {"id": "d", "path": ["p"], "type": "t"}
    computation = {
        **dict.fromkeys(("attestation", "policy"), digest),
        "code": {"digest": digest, "handler": "h", "version": "v"},
        "commitments": [{"digest": digest, "format": "f", "name": name} for name in "ab"],
        "fresh": True,
        "inputs": [entry_id, "0" * 64],
        "labels": {"confidentiality": ["a"], "declassified": ["b"], "endorsed": ["c"], "integrity": ["c"]},
        "reads": [{**address, "saw": [entry_id, "0" * 64]}],
        "writes": [address, {"id": "a"}],
    }
    full = body_of(FIRST, beacon=entry_id, computation=computation, state_format="f", status="completed")
    full["fork"] = {"reason": "retry", "source": entry_id}
    full["evidence"] |= {"fork_of": "x", "trace_id": "t", "signature": {"alg": "a", "key_id": "k", "sig": "s"}}
    log = Operator(NOW, writers=())
    log.grant(BOB, prefix="p", clearance=("a",), declassify=("a",), endorse=("a",), by=ALICE)
    seal = {"index": 1, "origin": full["origin"], "root": entry_id}
    vectors = []

    def add(name, kind, body):
        leaf = signed(body, f"{kind}/v1")
        if kind in ("index", "seal"):
            leaf, _, _ = leaf.partition("\n—".encode())
        vectors.append(vector(name, receipt(leaf), POLICY, {}))

    for kind, body in {"checkpoint": full, "grant": body_of(log.entries[1]), "index": seal, "seal": seal}.items():
        for holder, name in list(_places(body)):
            kept = holder[name]
            for holder[name] in _VALUES:
                add(f"{kind}: {name} = {holder[name]!r}", kind, body)
            if isinstance(holder, dict):
                del holder[name]
                add(f"{kind}: no {name}", kind, body)
            holder[name] = kept
    assert 100 < assert_agreement(vectors, in_browser) < len(vectors) / 2


def _random_history(dice):
    def some(items, chance=0.15):
        return tuple(item for item in items if dice.random() < chance)

    log = Operator(NOW, writers=())
    tips = {}
    made = []
    log.grant(ALICE, **{right: some("xy", 0.9) for right in ("clearance", "declassify", "endorse")})
    for _ in range(dice.randint(1, 5)):
        run = dice.choice("abc")
        paths = [(), ("p",), ("p", "q"), ("r",)]
        kept = some("xy", 0.6)
        vouched = some("x", 0.5)
        sets = (kept, some({*"x"} - {*kept}, 0.8) + some({*"y"} - {*kept}, 0.8), some(vouched, 0.7), vouched)
        reads = tuple(Read("d", path, tuple(it.id for it in some(made, 0.5))) for path in some(paths, 0.1))
        computation = Computation(
            inputs=tuple(it.id for it in some(made, 0.4)),
            reads=reads,
            fresh=bool(reads) and dice.random() < 0.6,
            writes=(Address("d", dice.choice(paths)),),
            **({"labels": Labels(*sets)} if any(sets) else {}),
        )
        source = dice.choice(made) if made and run not in tips and dice.random() < 0.6 else None
        tips[run] = draft(run, tips.get(run), source=source, computation=computation)
        made.append(tips[run])
    log.add(*made)
    log.seal()
    scope = dice.choice(["whole", "inputs", "inputs", "latest"])
    return log.history(run, ancestry=some(range(2, log.sealed), 0.8), without=some(log.of(run), 0.1), scope=scope)


def _random_reads(dice):
    """Writes, and a fresh read that names most of those that it overlaps. All are inputs, so all are in the file."""
    log = Operator(NOW)
    place = dice.choice(PLACES[:4])
    made = []
    saw = []
    for number in range(dice.randint(2, 6)):
        writes = tuple(dice.sample(PLACES[:5], dice.randint(1, 2)))
        made.append(draft(f"w{number}", computation=Computation(writes=writes)))
        saw += visible({made[-1].id: writes}, place) if dice.random() < 0.6 else []
    reads = (Read(place.id, place.path, tuple(saw)),)
    inputs = tuple(it.id for it in made)
    first = len(log.entries)
    log.add(*made, draft("a", computation=Computation(fresh=True, inputs=inputs, reads=reads)))
    log.seal()
    return log.history("a", ancestry=range(first, first + len(made)), scope="inputs")


@in_one_browser
def test_random_reads(in_browser):
    dice = random.Random(2)
    vectors = [vector(f"reads {number}", _random_reads(dice), POLICY, {}) for number in range(200)]
    assert 50 < assert_agreement(vectors, in_browser) < 150


@in_one_browser
def test_random_histories(in_browser):
    dice = random.Random(1)
    vectors = [vector(f"history {number}", _random_history(dice), POLICY, {}) for number in range(400)]
    assert 50 < assert_agreement(vectors, in_browser) < 350
