"""Checking that the entries which a log gives in a writer's name are really that writer's.

An operator can log anything. A runtime that built on such an entry would vouch for it with its own signature.
"""

import logging

from moorlog.errors import NotFound, Refused, VerificationError
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.fields import check_id
from moorlog.evidence.grants import GrantChain
from moorlog.evidence.rules import Tip, check_writer
from moorlog.protocol.backend import Backend
from moorlog.runtime.paging import all_entries
from moorlog.signers.held_keys import HeldKeys
from moorlog.tlog.keys import PublicKey

_ADVICE = "pin the log's owner with connect(owner=) or --owner"
logger = logging.getLogger("moorlog")


class SignerCheck:
    """Checks entries of one log. `owner` is the pinned key that began its grants, if there is one."""

    def __init__(self, backend: Backend, owner: PublicKey | None, held_keys: HeldKeys) -> None:
        self.held_keys = held_keys
        self._backend = backend
        self._owner = owner
        # An index, and all the grants up to it. Threads share this, so the two are replaced together.
        self._known_grants: tuple[int, list[LoggedEntry]] = (-1, [])

    def checked_tip(self, run_id: str, key: PublicKey) -> Tip | None:
        """Return the log's tip of a run once `check_tip` has passed it, or None if there is no such run."""
        check_id(run_id, "a run id")
        tip = self._backend.tip(run_id)
        if tip is not None:
            self.check_tip(tip, key)
        return tip

    def check_tip(self, tip: Tip, key: PublicKey) -> None:
        """Raise `VerificationError` unless `key` may build on this tip: its writer, or a granted key, signed it.

        A tip in another's name needs no check, since the rules let nobody else extend that run.
        """
        if tip.writer != key.name:
            return
        receipt = self._backend.receipt("entry", tip.entry_id)
        if receipt is None:
            raise NotFound(f"the log has no entry {tip.entry_id!r}")
        if self._is_own(receipt.entry, key):
            return
        self.check([LoggedEntry(receipt.index, receipt.entry)], None)
        if self._owner is None:
            logger.warning(
                "another key signed the tip of run %r, and that it was granted is the operator's word; %s",
                tip.run_id,
                _ADVICE,
            )

    def check(self, entries: list[LoggedEntry], key: PublicKey | None, grants: list[LoggedEntry] | None = None) -> None:
        """Raise `VerificationError` unless each entry is signed by `key`, or by a key that the owner had granted.

        With no `key` and no pinned owner, any grant counts. The log is asked for its `grants` unless they are given.
        """
        if key is None:
            by_others = entries
        else:
            by_others = [logged for logged in entries if not self._is_own(logged.entry, key)]
        if not by_others:
            return
        if key is not None and self._owner is None:
            raise VerificationError(
                f"the log's entry {by_others[0].index} is in your name, but not signed by your key {key.label!r}; "
                f"if that was rotated, {_ADVICE}",
                "foreign_entry",
            )
        if not grants:
            grants = self._grants_up_to(max(logged.index for logged in by_others))
        self._check_owner(grants)
        self._check_granted(by_others, grants)

    def was_owner(self, logged: LoggedEntry) -> bool:
        """Return whether a checkpoint's writer was an owner when it was logged. Call `check` on it first."""
        chain = GrantChain(self._backend.origin)
        for index, grant in self._grants_up_to(logged.index):
            if index < logged.index:
                chain.add(grant)
        rights = chain.rights(logged.entry.checkpoint.writer)
        return rights is not None and rights.allows("OWNER")

    def _is_own(self, entry: Entry, key: PublicKey) -> bool:
        """Return whether `key` signed an entry or, with no pinned owner to judge by, a key that is held with it."""
        held = self.held_keys.public_keys()
        own_keys = held if self._owner is None and key in held else [key]
        return any(entry.is_signed_by(own_key) for own_key in own_keys)

    def _check_owner(self, grants: list[LoggedEntry]) -> None:
        if self._owner is None:
            return
        if not grants or not grants[0].entry.is_signed_by(self._owner):
            raise VerificationError(
                f"the log's first entry is not signed by the pinned owner {self._owner.label!r}; pin the key that "
                "began the log, even if it has since been replaced (a directory pins its keys/owner.pub)",
                "foreign_entry",
            )

    def _check_granted(self, entries: list[LoggedEntry], grants: list[LoggedEntry]) -> None:
        """Replay the grants and the entries in the log's order, so that each is judged by the grants before it."""
        chain = GrantChain(self._backend.origin)
        for index, entry in sorted(grants + entries, key=lambda logged: logged.index):
            try:
                if entry.kind == "checkpoint":
                    check_writer(entry, entry.checkpoint, chain.rights(entry.checkpoint.writer))
                else:
                    chain.add(entry)
            except Refused as refusal:
                message = f"the log should never have taken its entry {index}: {refusal}"
                raise VerificationError(message, "foreign_entry") from refusal

    def _grants_up_to(self, index: int) -> list[LoggedEntry]:
        known_up_to, grants = self._known_grants
        if known_up_to < index:
            grants = list(all_entries(self._backend.grants))
            self._known_grants = (index, grants)
        return grants
