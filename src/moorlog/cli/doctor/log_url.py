"""Examining a served log from outside, with a few GET requests to that server alone."""

import shlex
import time
from collections.abc import Iterator
from contextlib import closing, suppress

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from moorlog.cli.doctor.findings import Finding, Step
from moorlog.cli.doctor.policies import Joining, examine_policy
from moorlog.cli.doctor.seen_log import SET_CLOCK, SeenLog, cosignatures_ahead, examine_log, newest_cosignatures
from moorlog.client.session import Session
from moorlog.errors import Damaged, Misbehaviour, MoorlogError, Unavailable
from moorlog.log.genesis import owner_of
from moorlog.protocol.wire import LogInfo
from moorlog.sources.heads import compare_with_remembered
from moorlog.tlog.head import CLOCK_SKEW_SECONDS, Head
from moorlog.tlog.keys import PublicKey
from moorlog.tlog.policy import Policy
from moorlog.verify.fraud import Fraud
from moorlog.verify.receipt import Receipt
from moorlog.verify.trust import Trust
from moorlog.witness.client import logs_only
from moorlog.witness.politeness import is_local


class _Standing(msgspec.Struct):
    name: str
    cosigned_at: int | None = None
    fraud: msgspec.Raw = msgspec.Raw(b"null")


class _Overview(msgspec.Struct):
    """What is used here of `/v1/overview`."""

    now: int
    witnesses: list[_Standing]


def examine_log_url(url: str, trust: Trust | None, max_age: float, token: str | None) -> Iterator[Finding]:
    """Yield what a log's server shows. Raises `Unavailable` if there is none, and `VerificationError` on a bad head."""
    with closing(Session(url, 0, token, None)) as session:
        info = session.document(LogInfo, "v1/log")
        policy = Policy(info.policy)
        heads = [Head(session.call("v1/head"), policy)]
        # A mirror, an older server or a proxy may withhold any of the rest.
        if published := _optional(session, "checkpoint"):
            heads.append(Head(published, policy))
        owner = _owner(session, trust.policy if trust else policy)
        asked_at = time.time()
        overview = _overview(session)
        answered_at = time.time()
        slow_clocks = _slow_clocks(session)
        health = _health(session)
        joining = Joining(shlex.quote(session.http.name), _steps_before_joining(session, info.origin))
        name = session.http.name

    standings = overview.witnesses if overview else []
    reported = {standing.name: standing.cosigned_at or 0 for standing in standings}
    seen = SeenLog(heads[0], owner, info.private, info.indexed, newest_cosignatures(heads), reported)

    if trust is None:
        text = "The keys and the quorum in this report are the server's word."
        yield Finding("trust", "unknown", text, "Give the owner's trust file with --trust.")
    yield from examine_policy(policy, trust, joining)
    yield from _frauds(standings, trust.policy if trust else policy)
    yield from _against_remembered(url, heads[0])
    yield from examine_log(seen, trust, max_age, "$DIR")
    yield from cosignatures_ahead(seen)
    yield _server_clock(overview, asked_at, answered_at)
    yield from slow_clocks
    yield health
    yield _tls(name)
    on_server = (Step("operator", "moorlog doctor $DIR"),)
    yield Finding("keys", "unknown", "Which keys lie on the server cannot be seen from its URL.", steps=on_server)
    yield Finding("backup", "unknown", "A backup or a bucket cannot be seen from the log's URL.")
    yield Finding("native", "unknown", "The server says in its own log, as it starts, if it uses the native module.")


def _optional(session: Session, path: str) -> bytes | None:
    try:
        return session.call(path)
    except MoorlogError:
        return None


def _owner(session: Session, policy: Policy) -> PublicKey | None:
    """Return the key that signed the first entry, or None unless the server proves that entry under this policy."""
    with suppress(MoorlogError):
        receipt = session.call("v1/receipt", {"index": 0})
        return owner_of(Receipt.open(receipt, logs_only(policy)).entry)
    return None


def _overview(session: Session) -> _Overview | None:
    with suppress(MoorlogError):
        return session.document(_Overview, "v1/overview")
    return None


def _steps_before_joining(session: Session, origin: str) -> tuple[Step, ...]:
    if _optional(session, "v1/join") is not None:
        return ()
    return (
        Step("owner", f"moorlog genesis owner --origin {shlex.quote(origin)} --key $FIRST_OWNER_KEY"),
        Step("operator", "cp owner/genesis $DIR/genesis"),
    )


def _frauds(standings: list[_Standing], policy: Policy) -> Iterator[Finding]:
    """Yield a finding if the server passes on a fraud proof that holds. A dishonest one would pass on none."""
    for standing in standings:
        try:
            Fraud.open(bytes(standing.fraud), policy)
        except MoorlogError:
            continue
        text = f"The log has signed two histories. The witness {standing.name} holds the proof, which was verified."
        yield Finding("split-view", "risk", text, "Nothing mends that. Keep the proof, and start a new log.")
        return


def _against_remembered(url: str, head: Head) -> Iterator[Finding]:
    """Yield a finding unless the head is of the history that this user has seen before."""
    try:
        compare_with_remembered(url, head, 0)
    except Misbehaviour as error:
        text = f"This is not the log that this machine saw before: {error}."
        yield Finding("split-view", "risk", text, "Unless this is a mirror that is behind, keep that file as evidence.")
    except Unavailable as error:
        yield Finding("split-view", "unknown", f"The head could not be compared with the one seen before: {error}.")


def _server_clock(overview: _Overview | None, asked_at: float, answered_at: float) -> Finding:
    if overview is None:
        return Finding("clock", "unknown", "The server does not say what time it has.")
    if asked_at - CLOCK_SKEW_SECONDS <= overview.now <= answered_at + CLOCK_SKEW_SECONDS:
        return Finding("clock", "ok", "The server's clock is within a minute of this machine's.")
    text = (
        f"The server's clock and this machine's differ by {abs(overview.now - int(answered_at))} s. "
        "Past a minute, tokens and cosignatures can be refused."
    )
    return Finding("clock", "risk", text, SET_CLOCK)


def _slow_clocks(session: Session) -> list[Finding]:
    """Return a finding for each witness whose clock the server has found to be behind its own."""
    metrics = _optional(session, "metrics") or b""
    try:
        families = list(text_string_to_metric_families(metrics.decode()))
    except ValueError:
        families = []
    if not families:
        return [Finding("clock", "unknown", "The metrics, which would name a witness with a slow clock, are hidden.")]
    findings = []
    for family in families:
        for sample in family.samples:
            if sample.name == "moorlog_witness_clock_behind_seconds" and sample.value > 0:
                text = f"The server finds the clock of {sample.labels.get('witness')} {sample.value:.0f} s behind."
                findings.append(Finding("clock", "risk", text, SET_CLOCK))
    return findings


def _health(session: Session) -> Finding:
    try:
        session.call("healthz")
    except MoorlogError as error:
        if not isinstance(error, Unavailable | Damaged) or error.code == "not_moorlog":
            return Finding("store", "unknown", "The server's health check is hidden.")
        return Finding("store", "risk", f"The server's health check fails: {error}", "Its own log has the cause.")
    return Finding("store", "ok", "The server says that it is healthy.")


def _tls(url: str) -> Finding:
    if url.startswith("https://"):
        return Finding("tls", "ok", "The connection has TLS, which keeps entries and tokens from the network.")
    if is_local(url):
        return Finding("tls", "note", "The connection has no TLS, and the address is local.")
    return Finding(
        "tls",
        "risk",
        "The connection has no TLS, so the network sees entries and tokens. Proofs do not depend on it.",
        "Serve HTTPS, directly or behind a proxy.",
        (Step("operator", "moorlog serve $DIR --listen $ADDRESS --tls-cert $CERTIFICATE --tls-key $TLS_KEY &"),),
    )
