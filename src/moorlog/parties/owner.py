"""The owner's part: signing the genesis entry, and adding parties by their cards.

The trust file is made here, from the owner's own genesis entry and the cards that it was handed. All that it takes
from the server is the log's own keys. Each new card must have seen the same ones, and the owner confirms any later key.
"""

import logging
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from moorlog.client.session import Session
from moorlog.errors import InputError, VerificationError
from moorlog.evidence.entry import Entry
from moorlog.evidence.grants import Rights
from moorlog.files import claim_directory, replace_file, sync_directory, write_new
from moorlog.log.create import check_origin
from moorlog.log.genesis import load_genesis, sign_genesis
from moorlog.parties.card import Card, Terms, check_url
from moorlog.parties.fingerprints import fingerprint
from moorlog.parties.introduction import MetLog, keys_fingerprint, log_fingerprint, log_lines, meet
from moorlog.parties.quorums import is_met_by_any, is_same_quorum, quorum_in_words
from moorlog.protocol.joining import WitnessList, witness_list_text
from moorlog.protocol.wire import LogInfo
from moorlog.runtime.connect import connect
from moorlog.runtime.log import Log
from moorlog.signers.locations import open_key, save_key
from moorlog.tlog.keyfile import PrivateKey
from moorlog.tlog.keys import PublicKey, Signer
from moorlog.tlog.policy import Policy
from moorlog.verify.trust import Trust

# No key's name has a `+`, so no witness can have this one.
QUORUM_GROUP = "+witnesses"
logger = logging.getLogger("moorlog")


class OwnerDirectory:
    """The paths in an owner's directory. Only the key is secret."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.key = path / "owner.key"
        self.public_key = path / "owner.pub"
        self.genesis = path / "genesis"
        # The card of each witness and auditor that has been added.
        self.cards = path / "cards"
        # The policy, with its URLs, and the trust file. Both are made anew whenever a card is added.
        self.policy = path / "policy"
        self.trust = path / "trust.txt"

    def card_file(self, name: str) -> Path:
        # A name may hold a slash, be too long for a file, or differ from another only in case.
        readable = re.sub(r"[^A-Za-z0-9.-]|^[.-]", "_", name)[:64]
        return self.cards / f"{readable}.{fingerprint(name.encode())}.card"


class Added(NamedTuple):
    """The trust file, and how many of its plain witnesses must cosign."""

    trust: Trust
    quorum: int
    witnesses: int
    # In words, the quorum that the log had, if someone else had set it and it is now replaced.
    replaced_quorum: str | None = None


def make_genesis(directory: OwnerDirectory, origin: str, key: Signer | None = None) -> Entry:
    """Make an owner's directory, and return the genesis entry in it. A `key` that is given stays where it is.

    The same call can be made again, and then changes nothing. Raises `InputError` if the directory holds anything else.
    """
    check_origin(origin)
    if directory.genesis.exists() and directory.cards.is_dir():
        return _kept_genesis(directory, origin, key)
    owner = key or PrivateKey.generate("owner")
    genesis = sign_genesis(origin, owner)
    files = [directory.key, directory.public_key, directory.genesis]
    with claim_directory(directory.path, "genesis entry", directory.cards.name, files):
        if key is None:
            save_key(owner, directory.key)
        write_new(directory.public_key, f"{owner.key}\n".encode())
        write_new(directory.genesis, bytes(genesis))
        sync_directory(directory.path.absolute().parent)
    return genesis


def _kept_genesis(directory: OwnerDirectory, origin: str, key: Signer | None) -> Entry:
    """Return the genesis entry that a directory has. Raises `InputError` if the caller means another."""
    genesis = load_genesis(directory.genesis)
    if key is None and directory.key.exists():
        key = open_key(directory.key)
    if key is None or sign_genesis(origin, key).id != genesis.id:
        raise InputError(f"{directory.path} has the genesis entry of another origin or key; use a new directory")
    return genesis


def add_parties(
    directory: OwnerDirectory,
    cards: Sequence[Card],
    log_url: str,
    *,
    key: Signer | None = None,
    quorum: int | None = None,
    prefix: str | None = None,
    remove: Sequence[str] = (),
    log_keys: Sequence[PublicKey] = (),
    retry_for: float = 10,
) -> Added:
    """Grant the cards' writers, give the log their witnesses and auditors, and write the trust file.

    `quorum` is how many plain witnesses must cosign. Without it, a quorum that the operator has set is never weakened.
    `prefix` limits the writers to some runs.
    `remove` names witnesses and auditors, and retired keys of the log, that verifiers are to trust no more.
    `log_keys` confirms keys to which the log has rotated since the last call.
    Every card is checked before anything changes, and after a failure the same call can be made again.
    """
    if not directory.genesis.exists() or not directory.cards.is_dir():
        raise InputError(f"{directory.path} is not an owner's directory; `moorlog genesis` makes one")
    if key is None and not directory.key.exists():
        raise InputError(f"the owner's key is not in {directory.path}; give it with --key", "no_key")
    owner = key or open_key(directory.key)
    check_url(log_url)

    with closing(Session(log_url, retry_for, None, None)) as session:
        # 1. Check the log and the cards, and work out what the verifiers will pin.
        log = meet(session, log_fingerprint(load_genesis(directory.genesis)))
        for card in cards:
            _check_is_for(card.terms, log)
        earlier = Trust.load(directory.trust) if directory.trust.exists() else None
        known_keys = earlier.policy.log_keys(log.origin) if earlier else []
        log.check_keys(known_keys, log_keys)
        everyone = _cosigners(directory, cards)
        _check_removals(remove, cards, earlier, everyone, log)
        cosigners = [terms for terms in everyone if terms.key.name not in remove]
        removed = [terms for terms in everyone if terms.key.name in remove]
        # Retired keys stay, or the files that they signed could no longer be checked.
        trusted_keys = [each for each in dict.fromkeys([*known_keys, *log.keys]) if each.label not in remove]
        witnesses = [terms.key.name for terms in cosigners if terms.role == "witness"]
        needed = _choose_quorum(len(witnesses), quorum, earlier)
        witness_lines = _witness_lines(cosigners, witnesses, needed)
        policy = Policy(log_lines(trusted_keys, log_url) + witness_lines)
        statements = [terms.statement for terms in cosigners if terms.statement is not None]
        make_trust = Trust.make if earlier is None else earlier.with_policy
        trust = make_trust(policy, owner=log.owner, auditors=statements)
        unwitnessed = Policy(log_lines(log.keys) + "quorum none\n")
        # A writer's card alone is no reason to override a quorum that the operator has set.
        before = earlier.policy if earlier else unwitnessed
        has_changed = _witness_part(policy) != _witness_part(before)
        sends_witnesses = has_changed or quorum is not None or any(card.terms.role != "writer" for card in cards)
        by_hand = _quorum_set_by_hand(session, before, policy) if sends_witnesses else None
        if by_hand is not None and quorum is None:
            _check_not_weakened(by_hand, policy, witnesses, needed)

        # 2. Grant first, since an auditor of a private log cannot cosign until it may read.
        with connect(log_url, key=owner, policy=unwitnessed, retry_for=retry_for) as held:
            for rights in _missing_grants(held, cards, prefix or ""):
                held.grant(rights.key, rights.access, prefix=rights.prefix or None)
            for terms in removed:
                if terms.reader is not None and held.rights(terms.key.name) == Rights(terms.reader, "READ"):
                    held.revoke(terms.key.name)
        if sends_witnesses:
            _send_witnesses(session, log, owner, witness_lines)

    # 3. The trust file comes last, so it never demands a witness that the log was not given.
    for card in cards:
        if card.terms.role != "writer":
            replace_file(directory.card_file(card.terms.key.name), str(card).encode())
    for terms in removed:
        directory.card_file(terms.key.name).unlink(missing_ok=True)
    replace_file(directory.policy, policy.text.encode())
    replace_file(directory.trust, bytes(trust))
    return Added(trust, needed, len(witnesses), quorum_in_words(by_hand) if by_hand else None)


def _check_is_for(terms: Terms, log: MetLog) -> None:
    if terms.log != log.fingerprint:
        raise InputError(f"the card of {terms.key.name!r} is for another log, or for one with another owner")
    if terms.log_keys != keys_fingerprint(log.keys):
        raise VerificationError(
            f"the log showed {terms.key.name!r} other keys than it shows now; unless it has rotated its key since, "
            "one of you is not talking to the real log",
            "other_log_key",
        )


def _cosigners(directory: OwnerDirectory, cards: Sequence[Card]) -> list[Terms]:
    """Return the witnesses and auditors of the kept cards and the new ones, by name. A new card may change a URL."""
    by_name: dict[str, Terms] = {}
    for card in [*map(Card.load, sorted(directory.cards.glob("*.card"))), *cards]:
        terms = card.terms
        if terms.role == "writer":
            continue
        known = by_name.get(terms.key.name, terms)
        if (known.key, known.role) != (terms.key, terms.role):
            raise InputError(f"the name {terms.key.name!r} belongs to another {known.role}; a new key takes a new name")
        by_name[terms.key.name] = terms
    return [by_name[name] for name in sorted(by_name)]


def _check_removals(
    remove: Sequence[str], cards: Sequence[Card], earlier: Trust | None, everyone: list[Terms], log: MetLog
) -> None:
    """Raise `InputError` unless all that is named can be removed, and nobody else would leave the trust file."""
    trusted = set()
    retired = set()
    if earlier is not None:
        trusted = {witness.key.name for witness in earlier.policy.witnesses.values()}
        retired = {key.label for key in earlier.policy.log_keys(log.origin) if key not in log.keys}
    with_cards = {terms.key.name for terms in everyone}
    removable = (trusted | with_cards | retired) - {card.terms.key.name for card in cards}
    for name in remove:
        if name not in removable:
            choice = f"--remove takes one of {sorted(removable)}" if removable else "there is no witness to remove"
            raise InputError(f"{name!r} cannot be removed; {choice}, and `moorlog revoke` removes a writer")
    lost = trusted - with_cards - set(remove)
    if lost:
        raise InputError(
            f"the trust file has {min(lost)!r}, whose card is missing; give its card again, or name it with --remove"
        )


def _witness_part(policy: Policy) -> list[str]:
    """Return what a policy says of witnesses and the quorum, without their URLs."""
    return [line for line in policy.public_text().split("\n") if not line.startswith("log ")]


def _quorum_set_by_hand(session: Session, before: Policy, wanted: Policy) -> Policy | None:
    """Return the log's policy if it has a quorum that is neither the owner's last one nor the one that it wants."""
    current = Policy(session.document(LogInfo, "v1/log").policy)
    if current.quorum is None or is_same_quorum(current, before) or is_same_quorum(current, wanted):
        return None
    return current


def _check_not_weakened(current: Policy, wanted: Policy, witnesses: list[str], needed: int) -> None:
    """Raise `InputError` if a head could meet the wanted quorum and not the log's current one."""
    keys = [wanted.witnesses[name].key for name in witnesses]
    if not is_met_by_any(current, needed, keys):
        raise InputError(
            f"the log's quorum is {quorum_in_words(current)}, and these cards would make it {quorum_in_words(wanted)}, "
            "which accepts heads that it now refuses; nothing was changed. Give the cards of its witnesses too, "
            f"or replace it on purpose with --quorum {needed}",
            "weaker_quorum",
        )


def _choose_quorum(witnesses: int, wanted: int | None, earlier: Trust | None) -> int:
    """Return how many witnesses must cosign: `wanted`, or else more than half and no fewer than before."""
    majority = witnesses // 2 + 1
    if wanted is None:
        group = earlier.policy.groups.get(QUORUM_GROUP) if earlier else None
        return min(max(majority, group.threshold if group else 0), witnesses)
    if wanted == witnesses == 0:
        return 0
    if not 1 <= wanted <= witnesses:
        raise InputError(f"--quorum must be between 1 and the number of witnesses, which is {witnesses}")
    if wanted < majority:
        logger.warning("%d of %d is no majority, so the log could split even honest witnesses", wanted, witnesses)
    return wanted


def _witness_lines(cosigners: list[Terms], witnesses: list[str], needed: int) -> str:
    """Return a policy with no `log` line. Auditors stay outside its quorum, since a trust file demands each anyway."""
    lines = [f"witness {terms.key.name} {terms.key} {terms.url or ''}".rstrip() for terms in cosigners]
    if witnesses:
        lines.append(f"group {QUORUM_GROUP} {needed} {' '.join(witnesses)}")
        lines.append(f"quorum {QUORUM_GROUP}")
    else:
        lines.append("quorum none")
    return "".join(f"{line}\n" for line in lines)


def _missing_grants(log: Log, cards: Sequence[Card], prefix: str) -> list[Rights]:
    """Return the grants that the cards need and the log lacks.

    Raises `InputError` if one would replace what a name holds. A card chooses its own name, which could be the owner's.
    """
    missing: dict[str, Rights] = {}
    for card in cards:
        if card.terms.role == "writer":
            wanted = Rights(card.terms.key, "WRITE", prefix)
        elif card.terms.reader is not None:
            wanted = Rights(card.terms.reader, "READ")
        else:
            continue
        name = wanted.key.name
        held = missing.get(name) or log.rights(name)
        if held is None:
            missing[name] = wanted
        elif (held.key, held.access) != (wanted.key, wanted.access) or wanted.prefix not in ("", held.prefix):
            raise InputError(
                f"the name {name!r} already holds {held.access} with the key {held.key.label!r}; a card needs a new "
                "name, and `moorlog grant` changes what a name holds"
            )
    return list(missing.values())


def _send_witnesses(session: Session, log: MetLog, owner: Signer, lines: str) -> None:
    signature = owner.sign(witness_list_text(log.origin, log.nonce, lines))
    session.call("v1/witnesses", body=msgspec.json.encode(WitnessList(owner.key.name, log.nonce, lines, signature)))
