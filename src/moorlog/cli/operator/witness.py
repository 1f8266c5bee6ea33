"""`moorlog witness` and `moorlog gossip`.

`gossip` works on any system. The others import the witness after `require_posix`, so that their help does too.
"""

import math
import signal
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from moorlog.cli import options, output
from moorlog.cli.operator.serve import (
    AccessLogOption,
    ListenOption,
    RequestTimeoutOption,
    TlsCertOption,
    TlsKeyOption,
    announce,
)
from moorlog.cli.verifier.prove import read_head
from moorlog.errors import InputError, MoorlogError, Unavailable
from moorlog.storage.posix import require_posix
from moorlog.text import iso_time
from moorlog.tlog.head import Head
from moorlog.tlog.policy import Policy

app = typer.Typer(help="Cosign logs' heads, and catch split views.", no_args_is_help=True)
DirArgument = Annotated[Path, Argument(metavar="DIR", help="The witness's directory.")]
PolicyOption = Annotated[
    Path | None,
    Option(envvar="MOORLOG_POLICY", help="Its logs, and the peers that it gossips with. DIR/policy by default."),
]
GossipIntervalOption = Annotated[str, Option(metavar="DURATION", help="The time between gossip rounds.")]
WebhookOption = Annotated[str | None, Option(metavar="URL", help="POST each new fraud proof here.")]
ReaderOption = Annotated[
    str | None, Option(help="For an auditor of private logs: a key that holds READ. DIR/reader.key by default.")
]


@app.command()
def init(
    directory: DirArgument,
    name: Annotated[str, Option(help="The name of its key, such as witness.example.com.")],
    audit: Annotated[bool, Option("--audit", help="Replay each log before cosigning it, always.")] = False,
    ml_dsa: Annotated[bool, Option("--ml-dsa", help="Cosign with ML-DSA-44, not Ed25519.")] = False,
    key: Annotated[str | None, Option(help="Cosign with this PKCS#11 URI or Vault key, not a new file.")] = None,
) -> None:
    """Make a witness and print its vkey."""
    require_posix("making a witness")
    from moorlog.witness.service.store import init_witness

    public_key = init_witness(directory, name, audit=audit, ml_dsa=ml_dsa, key=key)
    output.line(str(public_key))


@app.command()
def statement(directory: DirArgument, out: options.OutOption = None) -> None:
    """Print an auditor's signed statement that its key audits, which `moorlog trust` takes."""
    require_posix("reading a witness's directory")
    from moorlog.witness.service.store import WitnessStore

    with closing(WitnessStore(directory)) as store:
        output.write_result(bytes(store.statement()), out)


@app.command()
def serve(
    directory: DirArgument,
    policy: PolicyOption = None,
    listen: ListenOption = "127.0.0.1:8081",
    gossip_interval: GossipIntervalOption = "2s",
    poll: Annotated[bool, Option("--poll", help="Also fetch each log's head, for logs that do not push.")] = False,
    webhook: WebhookOption = None,
    key: ReaderOption = None,
    key_name: options.KeyNameOption = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
    request_timeout: RequestTimeoutOption = "30s",
    access_log: AccessLogOption = False,
    log_list: Annotated[
        list[str] | None, Option(metavar="URL|FILE", help="Also serve, for good, each log of this list. Repeatable.")
    ] = None,
    log_list_interval: Annotated[str, Option(metavar="DURATION", help="The time between loads of a list.")] = "1h",
) -> None:
    """Serve a witness over HTTP."""
    require_posix("serving a witness")
    from moorlog.server.http.listener import Listener, log_as_json
    from moorlog.server.http.listener import serve as serve_http
    from moorlog.server.witness_app import WitnessRoutes, witness_app
    from moorlog.witness.service.cosigner import Witness
    from moorlog.witness.service.duties import Duties
    from moorlog.witness.service.list_follower import ListFollower

    listener = Listener(listen, tls_cert, tls_key, options.period(request_timeout), access_log)
    policy = policy or _own_policy(directory)
    if policy is None and not log_list:
        raise InputError("say which logs to witness, with --policy FILE or --log-list URL")
    trusted = Policy.load(policy) if policy else Policy("quorum none\n")
    interval = options.period(gossip_interval)
    list_interval = options.period(log_list_interval)
    reader = options.load_key(key, key_name) if key else None
    log_as_json()
    with (
        listener.bind() as bound,
        closing(Witness(directory, trusted, reader, follows_lists=bool(log_list))) as witness,
        closing(ListFollower(witness, log_list or [])) as lists,
        closing(Duties(witness, trusted, policy, interval, poll=poll, webhook=webhook)) as duties,
        closing(WitnessRoutes(witness)) as routes,
    ):

        def start(url: str) -> None:
            lists.start(list_interval)
            duties.start()
            announce(witness.signer.key.name, url)

        http_app = witness_app(witness, duties, routes, lists)[0]
        serve_http(http_app, listener, bound, start, lambda: None)


@app.command()
def follow(
    directory: DirArgument,
    policy: PolicyOption = None,
    gossip_interval: GossipIntervalOption = "2s",
    webhook: WebhookOption = None,
    key: ReaderOption = None,
    key_name: options.KeyNameOption = None,
) -> None:
    """Run a witness or an auditor that opens no port: it fetches each head, and posts its cosignature."""
    require_posix("running a witness")
    from moorlog.server.http.listener import log_as_json
    from moorlog.witness.service.cosigner import Witness
    from moorlog.witness.service.duties import Duties

    policy = policy or _own_policy(directory)
    if policy is None:
        raise InputError("say which logs to follow, with `moorlog join` or --policy FILE")
    trusted = Policy.load(policy)
    interval = options.period(gossip_interval)
    reader = options.load_key(key, key_name) if key else None
    log_as_json()
    with (
        closing(Witness(directory, trusted, reader)) as witness,
        closing(Duties(witness, trusted, policy, interval, webhook=webhook, outbound=True)) as duties,
    ):
        # Threads inherit this mask, so the signals stay pending until `sigwait` takes one.
        stopping = {signal.SIGTERM, signal.SIGINT}
        signal.pthread_sigmask(signal.SIG_BLOCK, stopping)
        duties.start()
        print(f"following {', '.join(witness.origins)} as {witness.signer.key.name}", flush=True)
        signal.sigwait(stopping)


@app.command()
def peers(
    directory: DirArgument,
    files: Annotated[list[Path], Argument(metavar="CARD...", help="What `moorlog join` wrote for other witnesses.")],
) -> None:
    """Have a witness gossip with the witnesses of these cards. A running witness follows at once."""
    from moorlog.parties.card import Card
    from moorlog.parties.peers import add_peers

    added = add_peers(directory, [Card.load(file) for file in files])
    output.table([("peer", card.terms.key.name, card.terms.url or "") for card in added])


def _own_policy(directory: Path) -> Path | None:
    """Return the policy that `moorlog join` puts in a witness's directory, or None if it is not there."""
    path = directory / "policy"
    return path if path.exists() else None


@app.command()
def status(directory: DirArgument, as_json: options.JsonOption = False) -> None:
    """Say what a witness has cosigned and found."""
    require_posix("reading a witness's directory")
    from moorlog.witness.service.store import WitnessStore

    with closing(WitnessStore(directory)) as store:
        found = store.status()
    if as_json:
        output.print_json(found)
        return
    role = "auditor" if found.audit else "witness"
    output.line(f"{role} {found.key}")
    if not found.logs:
        output.line("nothing cosigned yet")
        return
    rows = [("LOG", "SIZE", "COSIGNED", "STANDING")]
    for log in found.logs:
        if log.cosigned_at:
            rows.append((log.origin, str(log.size), iso_time(log.cosigned_at), log.summary()))
        else:
            rows.append((log.origin, "-", "-", log.summary()))
    output.table(rows)


@app.command()
def rate(
    directory: Annotated[Path, Argument(metavar="DIR", help="The directory of a log, not of a witness.")],
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A witness of the log's policy.")] = None,
    limit: Annotated[
        str | None, Argument(metavar="[RATE]", help="Such as 288/d, 6/m or 1/s; or `unlimited`, or `default`.")
    ] = None,
) -> None:
    """Show how often a log asks each witness, or set that for one. A running log follows at once."""
    require_posix("reading a log's directory")
    from moorlog.log.directory import Directory
    from moorlog.witness.client import names_by_url
    from moorlog.witness.collect.pace import Pace
    from moorlog.witness.collect.rates import parse_rate, set_rate

    log = Directory(directory)
    log.check_is_log()
    places = names_by_url(Policy.load(log.policy))
    if name is not None:
        known = [each for names in places.values() for each in names]
        if name not in known:
            raise InputError(f"{log.policy} has no witness {name!r} with a URL, but only {known}")
        places = {url: names for url, names in places.items() if name in names}
        if limit is not None:
            set_rate(log, name, parse_rate(limit))
    rows = [("WITNESS", "RATE", "NEXT REQUEST")]
    for url, names in places.items():
        pace = Pace(log, url, names)
        if limit is not None:
            pace.resume()
        hold = pace.hold()
        when = f"in {math.ceil(hold.seconds)} s: {hold.reason}" if hold else "whenever needed"
        rows += [(each, f"{pace.per_day}/d" if pace.per_day else "unlimited", when) for each in names]
    output.table(rows)


def gossip(
    file: Annotated[Path, Argument(help="A head, a receipt, a history or a case that the log gave you.")],
    policy: options.OptionalPolicyOption = None,
    trust: options.PolicyOfTrustOption = None,
    witness: Annotated[
        list[str] | None, Option(metavar="NAME=URL", help="Where a witness is; a trust file has no URLs. Repeatable.")
    ] = None,
    out: Annotated[Path | None, Option(help="If a split view is found, write the fraud proof to this file.")] = None,
    timeout: Annotated[str, Option(metavar="DURATION", help="How long to wait for the witnesses.")] = "10s",
    as_json: options.JsonOption = False,
) -> None:
    """Show a head to the policy's witnesses, to learn if they saw the same log."""
    from moorlog.witness.sharing import first_fraud, share

    trusted = options.require_policy(policy, trust)
    if trust is not None and not witness:
        raise InputError("a trust file has no URLs; say where each witness is with --witness NAME=URL")
    if witness:
        trusted = _with_witness_urls(trusted, witness)
    head = Head(read_head(file), trusted)
    replies = share(head, options.period(timeout))
    listed = {name: {"result": reply.result, "detail": reply.detail} for name, reply in replies.items()}
    if not as_json:
        output.table([(name, reply.result, reply.detail) for name, reply in replies.items()])
    unasked = [name for name in trusted.witnesses if name not in replies]
    if unasked:
        output.notice("note", f"these witnesses have no URL, and were not asked: {', '.join(unasked)}")
    results = {reply.result for reply in replies.values()}
    fraud = first_fraud(replies)
    error: MoorlogError
    if fraud is not None:
        if out:
            try:
                output.write_result(bytes(fraud), out)
            except InputError as write_error:
                # The split view is the graver news, so it stays the command's outcome.
                output.notice("error", str(write_error))
        error = fraud.error()
    elif "unresolved" in results:
        error = Unavailable("the hashes needed to decide could not be had; that accuses nobody", "unresolved")
    elif "consistent" not in results:
        error = Unavailable("no witness could compare the head with its own", "unresolved")
    else:
        if as_json:
            output.print_json({"ok": True, "origin": head.origin, "size": head.size, "witnesses": listed})
        return
    error.details["witnesses"] = listed
    raise error


def _with_witness_urls(policy: Policy, places: list[str]) -> Policy:
    """Return a policy with the same keys, and URLs for some witnesses. Raise `InputError` for an unknown one.

    Each of `places` is NAME=URL, with a witness's name in the policy or the name of its key.
    """
    urls = {name: witness.url for name, witness in policy.witnesses.items()}
    for place in places:
        given_name, _, url = place.partition("=")
        names = [name for name, witness in policy.witnesses.items() if given_name in (name, witness.key.name)]
        is_one_word = url.split() == [url]
        if len(names) != 1 or not is_one_word:
            raise InputError(f"--witness takes NAME=URL, where NAME is one of {list(policy.witnesses)}")
        urls[names[0]] = url

    lines = [f"log {log.key} {log.url or ''}" for log in policy.logs]
    for name, witness in policy.witnesses.items():
        lines.append(f"witness {name} {witness.key} {urls[name] or ''}")
    # Gossip asks each witness alone, so the quorum plays no part.
    lines.append("quorum none")
    return Policy("".join(f"{line}\n" for line in lines))
