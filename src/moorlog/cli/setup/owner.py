"""The owner's commands: `moorlog genesis` and `moorlog add`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moorlog.cli import options, output
from moorlog.cli.setup.join import LogKeyOption, LogUrlOption
from moorlog.cli.verifier.trust import show_trust, trust_facts
from moorlog.errors import InputError
from moorlog.parties.card import Card
from moorlog.parties.introduction import log_fingerprint
from moorlog.parties.owner import OwnerDirectory, add_parties, make_genesis
from moorlog.parties.quorums import quorum_in_words
from moorlog.tlog.keyfile import load_public_key

DirArgument = Annotated[Path, Argument(metavar="DIR", help="The owner's directory.")]
# `MOORLOG_KEY` is usually a writer's, so it is not read here.
OwnerKeyOption = Annotated[
    str | None,
    Option("--key", metavar="KEY", help="An owner's key that is kept outside DIR: a file, PKCS#11 or Vault."),
]


def genesis(
    directory: DirArgument,
    origin: Annotated[str, Option(help="The log's name for good, such as example.com/log.")],
    key: OwnerKeyOption = None,
    key_name: options.KeyNameOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """As a log's owner, sign its first entry, for an operator to start from."""
    home = OwnerDirectory(directory)
    entry = make_genesis(home, origin, options.load_key(key, key_name) if key else None)
    fingerprint = log_fingerprint(entry)
    output.warn_of_url_as_origin(origin)
    if as_json:
        output.print_json({"ok": True, "origin": origin, "genesis": str(home.genesis), "fingerprint": fingerprint})
        return
    output.line(f"give the operator {home.genesis}")
    output.line(f"give everyone else the log's fingerprint: {fingerprint}")


def add(
    directory: DirArgument,
    log: LogUrlOption,
    files: Annotated[list[Path] | None, Argument(metavar="[CARD]...", help="What `moorlog join` wrote.")] = None,
    quorum: Annotated[int | None, Option(help="How many witnesses must cosign. More than half by default.")] = None,
    prefix: Annotated[str | None, Option(help="Limit these writers to runs whose id starts with this.")] = None,
    remove: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Drop this witness or auditor, or this retired key of the log. Repeatable."),
    ] = None,
    log_key: LogKeyOption = None,
    key: OwnerKeyOption = None,
    key_name: options.KeyNameOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """As a log's owner, add writers, witnesses and auditors by their cards, and write the trust file."""
    home = OwnerDirectory(directory)
    cards = [Card.load(file) for file in files or []]
    if prefix and not any(card.terms.role == "writer" for card in cards):
        raise InputError("--prefix limits writers, and none of the cards is a writer's")
    signer = options.load_key(key, key_name) if key else None
    added = add_parties(
        home,
        cards,
        log,
        key=signer,
        quorum=quorum,
        prefix=prefix,
        remove=remove or [],
        log_keys=[load_public_key(each) for each in log_key or []],
        retry_for=options.retry_for(),
    )

    if as_json:
        listed = [{"role": card.terms.role, "key": str(card.terms.key), "card": card.fingerprint} for card in cards]
        facts = {"trust": str(home.trust), "added": listed, "replaced_quorum": added.replaced_quorum}
        output.print_json({**trust_facts(added.trust), **facts})
        return
    output.table([_row(card) for card in cards])
    for name in remove or []:
        output.line(f"removed {name}")
    if added.replaced_quorum is not None:
        new_quorum = quorum_in_words(added.trust.policy)
        output.line(f"replaced the log's quorum, which was {added.replaced_quorum}, with {new_quorum}")
    needed = f", which needs {added.quorum} of {added.witnesses} witnesses" if added.witnesses else ""
    output.line(f"give verifiers {home.trust}{needed}")
    show_trust(added.trust)


def _row(card: Card) -> tuple[str, ...]:
    terms = card.terms
    return "added", terms.role, terms.key.name, f"card {card.fingerprint}", terms.url or ""
