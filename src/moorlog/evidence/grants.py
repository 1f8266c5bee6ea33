"""The rules about who may write: genesis, grants and revocations."""

from typing import NamedTuple, Protocol

from msgspec import Struct

from moorlog.errors import Refused
from moorlog.evidence.entry import Entry
from moorlog.evidence.models import Access, Genesis, Grant, entry_key
from moorlog.tlog.keys import PublicKey

# For each level of access, all that it allows.
_INCLUDES = {"READ": ("READ",), "WRITE": ("READ", "WRITE"), "OWNER": ("READ", "WRITE", "OWNER")}


class Rights(NamedTuple):
    """What one name holds now, by its newest grant.

    Attributes:
        key: The name's public key.
        access: What it may do. WRITE includes READ, and an OWNER may also grant access.
        prefix: The access is only to runs whose ids start with this. If it is empty, there is no such limit.
        clearance: The labels that its checkpoints may take in from other runs.
        declassify: The confidentiality labels that its checkpoints may remove.
        endorse: The integrity labels that its checkpoints may vouch for.
    """

    key: PublicKey
    access: Access
    prefix: str = ""
    clearance: tuple[str, ...] = ()
    declassify: tuple[str, ...] = ()
    endorse: tuple[str, ...] = ()

    def allows(self, access: Access) -> bool:
        """Return whether these rights include `access`. The prefix is not considered."""
        return access in _INCLUDES[self.access]


class GrantTip(Struct, frozen=True, array_like=True):
    """The end of the grant chain, whose first link is the genesis entry."""

    entry_id: str
    length: int
    owners: int


class GrantView(Protocol):
    """The grants of the log named `origin`, as they stand before the entry being checked."""

    origin: str

    def grant_tip(self) -> GrantTip | None:
        """Return the end of the grant chain, or None before the genesis entry."""
        ...

    def rights(self, name: str) -> Rights | None:
        """Return what `name` holds, or None if it has no grant or was revoked."""
        ...


def granted(body: Genesis | Grant) -> tuple[str, Rights | None]:
    """Return the name that an entry of the grant chain is about, and what it holds afterwards: None if revoked."""
    if isinstance(body, Genesis):
        return body.writer, Rights(entry_key(body.key), "OWNER")
    if not body.key:
        return body.name, None
    rights = Rights(
        key=entry_key(body.key),
        access=body.access,
        prefix=body.prefix or "",
        clearance=body.clearance,
        declassify=body.declassify,
        endorse=body.endorse,
    )
    return body.name, rights


def check_origin(entry: Entry, origin: str) -> None:
    """Raise `Refused` unless the entry is meant for the log named `origin`."""
    if entry.body.origin != origin:
        raise Refused(f"the entry is meant for the log {entry.body.origin[:255]!r}, not {origin!r}", "wrong_origin")


def authorize(entry: Entry, rights: Rights | None, access: Access) -> Rights:
    """Raise `Refused` unless the entry is signed by the key in `rights` and they allow `access`. Return them.

    `rights` are those that the entry's writer holds, or None if it holds none.
    """
    if rights is None or not entry.is_signed_by(rights.key):
        # One answer for all of these, so that a stranger learns nothing of who holds what.
        raise Refused(
            f"the entry is not signed by a key that {str(entry.writer)[:255]!r} holds on this log: the name has "
            "no grant, its key was rotated or revoked, or the signature is wrong (see `moorlog grant`)",
            "unauthorized",
        )
    # The comparison comes first because it settles nearly every entry without a call.
    if access != rights.access and not rights.allows(access):
        raise Refused(f"{entry.writer!r} holds {rights.access}, and this entry takes {access}", "forbidden")
    return rights


def admit_grant(entry: Entry, body: Genesis | Grant, view: GrantView) -> GrantTip:
    """Return the grant chain's tip after this entry. Raises `Refused` if it cannot be the chain's next."""
    check_origin(entry, view.origin)
    tip = view.grant_tip()
    name, new_rights = granted(body)
    if isinstance(body, Genesis):
        if tip is not None:
            raise Refused("a log has one genesis entry, at index 0", "second_genesis")
        # A genesis entry is signed by the key that it makes the owner.
        authorize(entry, new_rights, "OWNER")
        return GrantTip(entry_id=entry.id, length=1, owners=1)

    authorize(entry, view.rights(body.writer), "OWNER")
    if tip is None or body.previous != tip.entry_id:
        raise Refused("the grant does not follow the log's newest grant; make it again", "stale_grant")
    old_rights = view.rights(name)
    if old_rights is None and new_rights is None:
        raise Refused(f"{name!r} holds nothing that could be revoked", "nothing_to_revoke")
    owners = tip.owners
    if _is_owner(old_rights):
        owners -= 1
    if _is_owner(new_rights):
        owners += 1
    if owners == 0:
        raise Refused(f"{name!r} is the last owner; grant OWNER to another name first", "last_owner")
    return GrantTip(entry_id=entry.id, length=tip.length + 1, owners=owners)


def _is_owner(rights: Rights | None) -> bool:
    return rights is not None and rights.access == "OWNER"


class GrantChain:
    """A `GrantView` in memory, which checks each link as it is added."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.holders: dict[str, Rights] = {}
        self._tip: GrantTip | None = None

    def grant_tip(self) -> GrantTip | None:
        return self._tip

    def rights(self, name: str) -> Rights | None:
        return self.holders.get(name)

    def add(self, entry: Entry) -> None:
        """Apply the chain's next entry. Raises `Refused`, and changes nothing, if the rules do not allow it."""
        if not isinstance(entry.body, Genesis | Grant):
            raise Refused(f"this {entry.kind} entry is no part of the grant chain")
        self._tip = admit_grant(entry, entry.body, self)
        name, rights = granted(entry.body)
        if rights is None:
            del self.holders[name]
        else:
            self.holders[name] = rights
