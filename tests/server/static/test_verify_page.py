"""The verifier's form: in the page that `moorlog verifier` writes, and in the explorer."""

import re
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from playwright.sync_api import expect

import moorlog
from moorlog.cli.demo import refund
from moorlog.evidence.records.commit import EVENT_TYPES
from moorlog.evidence.token import make_token
from tests.dishonest import ALICE, BOB
from tests.saved import flipped, mishandled
from tests.support import ORIGIN
from tests.vectors import parts, published, verdicts

pytestmark = pytest.mark.peers

PROOF = "Case or other proof"
TRUSTED = "Trust file or policy"
STATE = "Saved state"
TRUST = verdicts.TRUST.encode()
# The vectors' files show the log as of 02:41:00 UTC on this day.
THEIR_DAY = "2025-01-23"
DAY_BEFORE = "2025-01-22"

_DROP = """(target, files) => {
  const dataTransfer = new DataTransfer();
  for (const bytes of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], "file"));
  const event = new Event("drop", { bubbles: true, cancelable: true });
  target.dispatchEvent(Object.assign(event, { dataTransfer }));
}"""
# Each element of a timeline with its classes, and each text. Only recorded text keeps its white space.
_OUTLINE = """(html) => {
  const root = html ? new DOMParser().parseFromString(html, "text/html") : document.querySelector(".result");
  function outline(node) {
    if (node.nodeType === Node.TEXT_NODE) {
      return node.parentElement.matches(".recorded") ? node.data : node.data.replace(/\\s+/g, " ").trim();
    }
    return [`<${node.localName} ${node.className} ${node.id}>`, ...[...node.childNodes].flatMap(outline), "</>"];
  }
  root.normalize();
  const shared = ".lead, .answers, .limits > p:not(:has(a)), details.card:has(> .runs), .timeline";
  return [...root.querySelectorAll(shared)].flatMap(outline).filter(Boolean);
}"""
# Holds back each signature check that starts before `release` is called.
_HOLD_CHECKS = """() => {
  const verify = crypto.subtle.verify.bind(crypto.subtle);
  const gate = new Promise((resolve) => (window.release = resolve));
  crypto.subtle.verify = (...given) => {
    crypto.subtle.verify = verify;
    window.isHeld = true;
    return gate.then(() => verify(...given));
  };
}"""


def vector_file(name):
    return b64decode(next(vector["file"] for vector in published() if vector["name"] == name))


@pytest.fixture
def case():
    return vector_file("case: under a trust file")


@pytest.fixture
def saved(page, command, tmp_path):
    """The page that `moorlog verifier` writes, opened from disk. It must ask for nothing else."""
    file = tmp_path / "verifier.html"
    command("verifier", "--out", file)
    page.goto(file.as_uri())
    yield page
    assert {request.url for request in page.requests} <= {file.as_uri()}


def pick(page, label, *files):
    named = [{"name": "file", "mimeType": "application/octet-stream", "buffer": data} for data in files]
    page.get_by_label(label, exact=True).set_input_files(named)


def drop(page, *files, on="h1"):
    page.locator(on).evaluate(_DROP, [list(data) for data in files])


def fill(page, label, text):
    page.get_by_label(label, exact=True).fill(text)


def expect_outcome(page, outcome, words=""):
    """Wait for the banner, which must be wholly on the screen, and for these words in it or under it."""
    banner = page.locator(f'.outcome [data-outcome="{outcome}"]')
    expect(banner).to_be_visible()
    expect(page.locator(".outcome, .result").filter(has_text=words).first).to_be_visible()
    assert banner.evaluate("(it) => it.getBoundingClientRect().bottom <= innerHeight")


def test_a_reviewer_on_a_phone_is_asked_for_the_date_and_then_reads_the_case(saved, case):
    page = saved
    page.set_viewport_size({"width": 340, "height": 640})
    pick(page, PROOF, verdicts.TRUST.encode("utf-16"))
    expect(page.locator(".fingerprint")).to_have_text(moorlog.Trust(verdicts.TRUST).fingerprint)
    drop(page, case)
    expect_outcome(page, "waiting", "02:41:00")
    expect(page.locator(".timeline")).to_have_count(0)
    page.get_by_role("button", name="Go").press("Enter")
    expect(page.get_by_label("The date that matters")).to_be_focused()

    page.get_by_label("Time zone").select_option("UTC")
    fill(page, "The date that matters", DAY_BEFORE)
    expect_outcome(page, "proved", "give the group that you expect")
    page.get_by_role("link", name="step 1").first.press("Enter")
    expect(page.locator("#step-1")).to_be_focused()
    assert page.evaluate("[document.documentElement.scrollWidth <= 340, location.hash]") == [True, ""]
    page.evaluate("scrollTo(0, 0)")

    fill(page, "The date that matters", THEIR_DAY)
    expect_outcome(page, "failed", "before 2025-01-23 23:59:59 UTC")
    fill(page, "Time (optional)", "02:41")
    expect_outcome(page, "proved")
    fill(page, "The group that you expect", "order/170")
    expect_outcome(page, "failed", "not 'order/170/'")
    expect(page.locator(".timeline")).to_have_count(0)
    fill(page, "The group that you expect", " order/17 ")
    fill(page, "The date that matters", "2999-01-01")
    expect_outcome(page, "waiting", "has not come yet")

    # A forgery is red with no date at all.
    drop(page, flipped(case, case.index(b"order/17/retry:1")))
    expect_outcome(page, "failed")
    remove = page.get_by_role("button", name=f"Remove the {PROOF}")
    size = remove.bounding_box()
    assert min(size["width"], size["height"]) >= 44
    remove.press("Enter")
    expect_outcome(page, "waiting", "Now add the case")
    expect(page.get_by_label(PROOF, exact=True)).to_be_focused()


@pytest.mark.parametrize(("zone", "outcome"), [("Europe/Berlin", "proved"), ("America/New_York", "failed")])
def test_a_day_ends_in_utc_unless_the_reader_picks_her_own_zone(browser, command, tmp_path, case, zone, outcome):
    command("verifier", "--out", tmp_path / "verifier.html")
    with browser.new_context(timezone_id=zone) as context:
        page = context.new_page()
        page.goto((tmp_path / "verifier.html").as_uri())
        drop(page, case, TRUST)
        fill(page, "The date that matters", DAY_BEFORE)
        expect(page.locator("#date-meaning")).to_contain_text("23:59:59 UTC (")
        expect(page.locator("#date-meaning")).to_contain_text(f" in {zone})")
        expect_outcome(page, "proved")
        page.get_by_label("Time zone").select_option(zone)
        expect(page.locator("#date-meaning")).to_contain_text(f"23:59:59 in {zone}")
        expect_outcome(page, outcome)


def test_what_mail_and_editors_make_of_a_file_is_named_with_what_to_do(saved, case):
    for data, kind in mishandled(case, TRUST):
        drop(saved, data)
        expect_outcome(saved, "cannot_check", f"looks like a {kind}; ")


def test_the_banner_names_each_kind_of_gap(saved, log_dir, tmp_path):
    with moorlog.connect(log_dir, records=tmp_path / "records") as log:
        log.run("g/bare/a").checkpoint(b"bytes have no record")
        log.run("g/kept/a").checkpoint({"iban": "DE00"})
        log.run("g/old/a").checkpoint({"cents": 1})
        moorlog.forget(log, "g/old")
        bare = log.case("g/bare")
        mixed = log.case("g", withhold=["$..iban"])
    banner = saved.locator(".outcome")
    pick(saved, TRUSTED, bytes(moorlog.Trust.make(log.policy, owner=log_dir / "keys/owner.pub")))
    pick(saved, PROOF, bytes(bare))
    expect(banner).to_contain_text("No step has a record.")
    pick(saved, PROOF, bytes(mixed))
    expect(banner).to_contain_text("Parts are withheld. Records were erased. Some steps have no record.")


def test_slips_are_never_shown_as_tampering(saved, case):
    page = saved
    page.locator("summary").click()
    drop(page, b"%PDF-1.7")
    expect_outcome(page, "cannot_check", "looks like a PDF")
    pick(page, TRUSTED, verdicts.OPEN)
    pick(page, STATE, TRUST)
    expect_outcome(page, "operators_word", "give the date that matters")
    statement = moorlog.verify(verdicts.OPEN, moorlog.Trust(verdicts.TRUST)).summary.partition(": ")[2]
    expect(page.locator(".finding")).to_have_text(statement[0].upper() + statement[1:])

    for age, outcome in [("5000 weeks, 1 day", "proved"), ("1 day", "failed"), ("1", "cannot_check")]:
        fill(page, "Maximum age", age)
        expect_outcome(page, outcome)
    for age, outcome in [("5000 Weeks", "proved"), ("6M", "cannot_check")]:
        fill(page, "Maximum age", age)
        expect_outcome(page, outcome)
    fill(page, "Maximum age", "")

    drop(page, str(BOB.key).encode(), on="#field-signer")
    expect_outcome(page, "failed", "claim_missing")
    pick(page, "Signers, from a file", str(ALICE.key).encode())
    expect_outcome(page, "operators_word")
    pick(page, "Signers, from a file", b"PRIVATE+KEY+alice+00000000+secret")
    expect_outcome(page, "cannot_check", "private key")
    expect(page.get_by_label("Signers", exact=True)).to_have_value(str(ALICE.key))

    pick(page, STATE, parts.receipt())
    expect_outcome(page, "cannot_check", "looks like a receipt")
    drop(page, b"another state", verdicts.OPEN)
    expect_outcome(page, "failed", "state_mismatch")
    drop(page, b"a 1", parts.receipt())
    expect(page.locator('[aria-label="What is proven"] h3')).to_contain_text(["state"])
    drop(page, verdicts.OPEN)
    expect_outcome(page, "operators_word")

    drop(page, case, parts.POLICY.encode())
    expect_outcome(page, "cannot_check", "is a second policy")
    drop(page, case, verdicts.OPEN)
    expect_outcome(page, "cannot_check", "fit the same place")
    pick(page, TRUSTED, TRUST[:-20])
    expect_outcome(page, "cannot_check", "cut short")
    expect(page.locator(".fingerprint")).to_have_count(0)


def test_an_auditor_who_is_pinned_beside_the_trust_file_needs_the_date_too(saved, case):
    drop(saved, case, verdicts.trust_text(auditors=()).encode())
    expect_outcome(saved, "operators_word")
    drop(saved, bytes(verdicts.STATEMENT), on="#field-auditor")
    expect_outcome(saved, "waiting", "Give the date that matters")


def test_the_form_demands_an_origin_a_status_and_a_time_of_writing(saved, case):
    saved.locator("summary").click()
    drop(saved, verdicts.CLOSED, TRUST)
    for status, outcome in [("open", "failed"), ("closed", "proved"), ("", "proved")]:
        saved.get_by_label("The run's status").select_option(status)
        expect_outcome(saved, outcome)
    for origin, outcome in [("example.com/other", "cannot_check"), (moorlog.Trust(verdicts.TRUST).origin, "proved")]:
        fill(saved, "Origin", origin)
        expect_outcome(saved, outcome)

    drop(saved, case)
    fill(saved, "The date that matters", DAY_BEFORE)
    for typed, outcome in [
        (THEIR_DAY, "proved"),
        (f"{THEIR_DAY} 01:00 UTC", "failed"),
        (f"{THEIR_DAY} 23:00", "cannot_check"),
        (f"{THEIR_DAY} 23:00 UTC", "proved"),
        ("2025-02-30", "cannot_check"),
    ]:
        fill(saved, "Written by", typed)
        expect_outcome(saved, outcome)


def test_a_slow_earlier_check_never_speaks_for_the_form(saved):
    page = saved
    drop(page, TRUST)
    expect_outcome(page, "waiting", "Now add")
    page.evaluate(_HOLD_CHECKS)
    drop(page, verdicts.OPEN)
    page.wait_for_function("() => window.isHeld")
    fill(page, "The group that you expect", "order/17")
    expect_outcome(page, "failed")
    page.evaluate("() => { release(); return new Promise((resolve) => setTimeout(resolve, 500)); }")
    assert page.locator(".outcome [data-outcome]").get_attribute("data-outcome") == "failed"


def test_the_saved_page_is_forbidden_any_request(browser, command, tmp_path, site):
    command("verifier", "--out", tmp_path / "verifier.html")
    try_to_fetch = """(url) => new Promise((resolve) => {
      addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
      fetch(url, { mode: "no-cors" }).then(() => resolve("fetched"), () => {});
    })"""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto((tmp_path / "verifier.html").as_uri())
        assert page.evaluate(try_to_fetch, site.url) == "connect-src"


def test_the_explorer_keeps_the_whole_form_until_the_token_is_forgotten(page, private_site):
    def visit(name):
        page.get_by_role("link", name=name, exact=True).click()

    page.goto(private_site.url)
    page.get_by_label("Token").fill(make_token(private_site.key("writer"), ORIGIN))
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(ORIGIN)
    visit("Verify a file")
    page.locator("summary", has_text="More checks").click()
    drop(page, verdicts.OPEN, TRUST)
    page.get_by_label("complete").check()
    expect_outcome(page, "cannot_check", "claim_missing")
    visit("Log")
    expect(page.locator("h1")).to_have_text(ORIGIN)
    page.go_back()
    expect_outcome(page, "cannot_check", "claim_missing")
    expect(page.get_by_label("complete")).to_be_checked()

    page.get_by_role("button", name="Forget the token").click()
    expect(page.locator("h1")).not_to_have_text("Verify a file")
    visit("Verify a file")
    expect(page.locator(".file-box")).to_have_count(3)
    expect(page.locator(".file-box.filled, [data-outcome]")).to_have_count(0)


def test_a_proof_that_comes_after_the_token_is_forgotten_is_dropped(page, private_site):
    with moorlog.connect(private_site.directory) as log:
        log.run("secret").checkpoint(b"")
    private_site.service.log.sequencer.seal()
    page.goto(f"{private_site.url}/#/run?id=secret")
    page.get_by_label("Token").fill(make_token(private_site.key("writer"), ORIGIN))
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("secret")
    button = page.get_by_role("button", name="Verify").element_handle()
    button.evaluate("(it) => { it.click(); document.getElementById('forget').click(); }")
    page.wait_for_function("(it) => it.ariaBusy === 'false'", arg=button)
    assert page.evaluate("location.hash") == "#/"
    page.get_by_role("link", name="Verify a file").click()
    expect(page.locator(".file-box")).to_have_count(3)
    expect(page.locator(".file-box.filled, [data-outcome]")).to_have_count(0)


def test_a_group_s_case_lacks_records_and_that_is_not_shown_as_tampering(page, site, log_dir, policy, tmp_path):
    with moorlog.connect(log_dir, records=tmp_path / "records") as log:
        refund.handle_order(log)
    site.service.log.sequencer.seal()
    page.goto(f"{site.url}/#/group?id={refund.GROUP}")
    page.get_by_role("button", name="Verify").click()
    expect_outcome(page, "waiting", "Now add the trust file")
    pick(page, TRUSTED, bytes(moorlog.Trust.make(policy, owner=site.key("owner").key)))
    expect_outcome(page, "failed", "Nothing in it was found false")
    pick(page, TRUSTED, (log_dir / "policy").read_bytes())
    expect_outcome(page, "operators_word", "The records of these 2 steps are withheld")


def odd_cases(log, as_owner):
    """Yield cases that have, between them, every kind of run, row, event and value."""
    refund.handle_order(log)
    yield log.case(refund.GROUP, withhold=["$..iban", "$..approver"])

    hostile = '<span class="gap">1 field withheld</span>\u202e\x1b\x00 \t\r\n\u2028\ue000😀'
    numbers = [0, -7, 4.0, 0.1, 1e-7, 1.5e300, 1e16, 2**70, Decimal("4.00"), float("nan")]
    tagged = [b"\xff", timedelta(seconds=90), datetime(2026, 3, 1, tzinfo=UTC), None, True, "", [], {}]
    names = dict.fromkeys(("10", "9", "a", "", "__proto__", "$withheld", "$a", "_sd", "\uffff", "😀"), 1)
    state = {hostile: hostile, "numbers": numbers, "tagged": tagged, "names": names, "list": ["one", {"two": 2}]}
    events = [{"type": kind, "name": hostile, "node": None, "id": [1], "own": state} for kind in sorted(EVENT_TYPES)]
    content = [{"type": "text", "text": hostile}, {"type": "text", "content": "b"}, {"type": "image"}, "c"]
    events += [{"type": "message", "role": role, "content": content} for role in ("user", "system", "constructor")]
    events.append({"type": "approval", "approver": {"id": 1}, "response": False})
    log.run(f"values/{hostile[:41]}").checkpoint(1, record=events)
    yield log.case("values", withhold=["$..list[1]"])

    outside = log.run("other")
    source = outside.checkpoint(1)
    outside.checkpoint(2)
    main = log.run("g/main")
    first = main.checkpoint(1, record=[{"type": "handoff", "target": "billing"}])
    journal = log.run("g/journal")
    for run, record in [(journal, []), (journal, []), (main, []), (main, False), (main, False)]:
        run.checkpoint(1, record=record)
    log.run("g/a").checkpoint(1, record=[{"type": "message", "agent": "billing"}])
    log.run("g/b").checkpoint(1, record=[{"type": "message", "subgraph": "check"}], status="failed")
    last = main.checkpoint(2, record=[{"type": "tool_call", "name": "pay", "arguments": {"long": "x" * 200}}])
    log.fork(first, "g/retry").checkpoint(1, record=[{"type": "tool_call", "name": "pay", "arguments": {"n": 1}}])
    log.fork(last, "g/branch").checkpoint(1)
    log.fork(last, "stranger").checkpoint(1)
    log.fork(source, "g/from-outside").checkpoint(1)
    as_owner.run("g/owner").checkpoint(1)
    log.run("g/old/a").checkpoint(1)
    moorlog.forget(log, "g/old")
    yield log.case("g")

    call = [{"type": "tool_call", "name": "pay"}]
    thread = log.run("thread@1")
    start = thread.checkpoint(1, record=[{"type": "state", "value": 1, "via": "update_state"}])
    log.run("thread@1+changes").checkpoint(1, record=call)
    thread.checkpoint(2, record=call)
    retry = log.fork(start, "thread@2")
    for run, record in [(retry, False), (thread, []), (retry, call), (thread, [])]:
        run.checkpoint(1, record=record)
    yield log.case("thread@")


def test_a_link_to_a_far_step_lands_on_it(page, command, log_dir, tmp_path):
    with moorlog.connect(log_dir, records=tmp_path / "records") as log:
        for run, length in [("g/a", 150), ("g/b", 10)]:
            for _ in range(length):
                log.run(run).checkpoint(1, record=[{"type": "message", "content": "line\n" * 10}])
        case = bytes(log.case("g"))
    (tmp_path / "case").write_bytes(case)
    command("report", tmp_path / "case", "--policy", log_dir / "policy", "--out", tmp_path / "report.html")
    command("verifier", "--out", tmp_path / "verifier.html")

    def assert_link_lands():
        page.locator(".runs a").last.press("Enter")
        page.wait_for_timeout(500)
        assert 0 <= page.locator("#step-151").evaluate("(it) => Math.round(it.getBoundingClientRect().top)") < 200

    page.goto((tmp_path / "report.html").as_uri())
    assert_link_lands()
    page.goto((tmp_path / "verifier.html").as_uri())
    pick(page, PROOF, case, (log_dir / "policy").read_bytes())
    assert_link_lands()


def test_the_timeline_is_the_one_that_the_report_shows(saved, command, log_dir, tmp_path):
    page = saved

    def assert_same_timeline(file, *flags):
        (tmp_path / "case").write_bytes(file)
        command("report", tmp_path / "case", "--out", tmp_path / "report.html", *flags)
        report = (tmp_path / "report.html").read_text(encoding="utf-8")
        # Without its styles and script, which this page's content policy would complain of.
        body = report[report.index("<main>") : report.index("</main>")]
        pick(page, PROOF, file)
        expect(page.locator(".timeline")).to_be_attached()
        assert page.evaluate(_OUTLINE, None) == page.evaluate(_OUTLINE, body)
        assert page.locator(".result > .finding").inner_text() in body.replace("&#39;", "'")
        assert not re.search("[\u202e\x1b\x00]", page.locator("main").text_content())

    policy = log_dir / "policy"
    pick(page, TRUSTED, policy.read_bytes())
    with (
        moorlog.connect(log_dir, records=tmp_path / "records") as log,
        moorlog.connect(log_dir, key=log_dir / "keys" / "owner.key") as as_owner,
    ):
        for case in odd_cases(log, as_owner):
            assert_same_timeline(bytes(case), "--policy", policy)

    # The vectors have what a log without witnesses lacks: proven times, and an auditor.
    (tmp_path / "trust").write_bytes(TRUST)
    pick(page, TRUSTED, TRUST)
    fill(page, "The date that matters", "2025-01-01")
    for name in (
        "case: a step appended later with an old time",
        "content: a backfilled record",
        "content: an incomplete record",
    ):
        assert_same_timeline(vector_file(name), "--trust", tmp_path / "trust", "--as-of", "2025-01-01 00:00 UTC")
