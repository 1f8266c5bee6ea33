"""A log as its users see it, wherever it is."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from functools import cached_property, partial
from itertools import islice
from typing import Protocol, Self, SupportsBytes
from weakref import WeakSet

from msgspec import UNSET

from moorlog.errors import InputError, Misbehaviour, NotFound, NotLatest, Refused, Unavailable
from moorlog.evidence.computation import label_set
from moorlog.evidence.digest import State
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.fields import check_id
from moorlog.evidence.grants import Rights
from moorlog.evidence.index import as_group
from moorlog.evidence.models import Access, Address, ForkReason, Grant, Read
from moorlog.evidence.rules import Tip
from moorlog.files import StrPath
from moorlog.log.directory import Directory
from moorlog.protocol.backend import PAGE, TIMEOUT, Backend, By, Wait, head_since
from moorlog.protocol.results import Result
from moorlog.protocol.run_search import RunFilter, RunStatus
from moorlog.runtime import provenance
from moorlog.runtime.audited import fetch_audited
from moorlog.runtime.case_records import RecordChoice, fetch_with_records, warn_of_guessing
from moorlog.runtime.next_key import add_entry, submit_entries
from moorlog.runtime.paging import all_entries, all_matches, all_pages
from moorlog.runtime.provenance import Staleness, Subject
from moorlog.runtime.records.steps import no_record_store
from moorlog.runtime.records.store import RecordStore
from moorlog.runtime.resume import check_latest
from moorlog.runtime.run import Run
from moorlog.runtime.signer_check import SignerCheck
from moorlog.signers.held_keys import HeldKeys
from moorlog.signers.locations import open_key
from moorlog.tlog.head import Head
from moorlog.tlog.keyfile import load_public_key
from moorlog.tlog.keys import PublicKey, Signer
from moorlog.tlog.policy import Policy
from moorlog.verify import KeySource, verify
from moorlog.verify.cases.case import Case
from moorlog.verify.histories.history import History
from moorlog.verify.receipt import Receipt
from moorlog.verify.time.typed_time import TimeSource, posix_time
from moorlog.verify.trust import Trust

logger = logging.getLogger("moorlog")

# How long one request of an endless iterator waits for news, in seconds.
_POLL_SECONDS = 10


class _Outbox(Protocol):
    """What a connection needs of an outbox that was opened on it."""

    @property
    def closed(self) -> bool: ...

    def flush(self, timeout: float, *, prefix: str) -> None: ...


class Log:
    """A connection to one log, as `connect` returns it. Threads may share it.

    A server can omit items from a list, such as `runs` or `checkpoints`. Use `history` to prove that a run is complete,
    and `case` to prove that a group is.

    Attributes:
        records: The `RecordStore` in which this connection keeps records and salts, or None.
    """

    def __init__(
        self,
        backend: Backend,
        key: Signer | None,
        owner: KeySource | None = None,
        directory: Directory | None = None,
        records: RecordStore | None = None,
        trust: Trust | None = None,
    ) -> None:
        if owner is None and directory is not None:
            owner_file = directory.keys / "owner.pub"
            if owner_file.exists():
                owner = owner_file
        self.backend = backend
        self.records = records
        self._key = key
        # A remote log reads with the same keys that write.
        self.held_keys: HeldKeys = getattr(backend, "held_keys", None) or HeldKeys()
        self._owner = owner
        self._trust = trust
        # Where `trust` was read from, if from a file.
        self.trust_file: StrPath | None = None
        self._directory = directory
        self._outboxes: WeakSet[_Outbox] = WeakSet()
        self._outboxes_lock = threading.Lock()
        self._closing = ExitStack()
        self._closing.callback(backend.close)

    @property
    def origin(self) -> str:
        """The log's name, which is the first line of its heads."""
        return self.backend.origin

    @property
    def policy(self) -> Policy:
        """The keys and witnesses by which this connection judges the log's heads."""
        return self.backend.policy

    def close(self) -> None:
        """Close the connection, and first every outbox that was opened on it."""
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def signer(self, role: str = "writer") -> Signer:
        """Return the key given to `connect`, or else the directory's key for this role. Raises `InputError`.

        Once the log has accepted a next key, this is that key.
        """
        if self._key is not None:
            return self.held_keys.in_use(self._key)
        if self._directory is None or not os.path.lexists(self._directory.key_file(role)):
            raise InputError(f"this takes the key of a {role}; give it with --key, or key= in Python", "no_key")
        return self.held_keys.in_use(open_key(self._directory.key_file(role)))

    def hold_next_key(self, key: Signer | StrPath) -> None:
        """Hold the key that will replace this connection's, and change to it once the log refuses the old one.

        Open runs and outboxes change too, and no write fails. Raises `InputError` if the key has another name.
        """
        current = self.signer()
        self.held_keys.hold(current, open_key(key, name=current.key.name))

    # For outboxes and adapters. These are not part of the promised interface.

    def granted_signer(self, role: str = "writer") -> Signer:
        """Return `signer(role)`, after asking the log whether a next key has been granted."""
        signer = self.signer(role)
        if self.held_keys.after(signer.key):
            rights = self.rights(signer.key.name)
            if rights is not None:
                self.held_keys.use(rights.key)
        return self.held_keys.in_use(signer)

    @cached_property
    def signer_check(self) -> SignerCheck:
        """Checks that entries in a writer's name are that writer's, by this connection's pinned owner."""
        owner = None if self._owner is None else load_public_key(self._owner)
        return SignerCheck(self.backend, owner, self.held_keys)

    def on_close(self, callback: Callable[[], object]) -> None:
        """Have `close` call this first, while the log can still be used. The newest is called first."""
        self._closing.callback(callback)

    def flush_before_cases(self, outbox: _Outbox) -> None:
        """Have `case` flush this outbox first, for as long as it is open. This does not keep it alive."""
        with self._outboxes_lock:
            self._outboxes.add(outbox)

    def as_receipt(self, checkpoint: Receipt | str) -> Receipt:
        """Return the receipt of a checkpoint that is given by its receipt or by its id."""
        return checkpoint if isinstance(checkpoint, Receipt) else self.receipt(checkpoint)

    # Writing

    def run(self, run_id: str) -> Run:
        """Start a run, or continue one from its tip, which must be this writer's own."""
        signer = self.signer()
        tip = self.signer_check.checked_tip(run_id, signer.key)
        return Run(self.backend, self.signer_check, signer, run_id, tip, records=self.records)

    def fork(self, checkpoint: Receipt | str, run_id: str, *, reason: ForkReason | None = None) -> Run:
        """Start a run that branches from a checkpoint, given by receipt or id. It is logged with its first entry.

        `reason` says why, and goes into that entry.
        """
        signer = self.signer()
        source = self.as_receipt(checkpoint).entry
        tip = self.signer_check.checked_tip(run_id, signer.key)
        return Run(self.backend, self.signer_check, signer, run_id, tip, source, reason, records=self.records)

    def submit(self, entries: Iterable[bytes | SupportsBytes], *, receipts: bool = False) -> list[Result]:
        """Log ready-signed entries in order. Each gets an `Accepted`, or a `Refused` that is not raised.

        With `receipts`, each `Accepted` has its receipt.
        """
        if isinstance(entries, bytes | str):
            raise InputError("submit takes a list of entries")
        return submit_entries(self.backend, self.held_keys, map(_entry_bytes, entries), receipts)

    def grant(
        self,
        key: PublicKey | StrPath,
        access: Access = "WRITE",
        *,
        prefix: str | None = None,
        clearance: Iterable[str] = (),
        declassify: Iterable[str] = (),
        endorse: Iterable[str] = (),
    ) -> Receipt:
        """Give a key's name this key and access, in place of what it had. So this also rotates a key.

        `prefix` limits READ or WRITE to the runs whose ids start with it. `clearance`, `declassify` and `endorse` are
        the labels that its checkpoints may take in from other runs, remove, and vouch for. This takes an owner's key.
        """
        public = load_public_key(key)
        return self._add_grant(
            public.name,
            access,
            str(public),
            prefix,
            clearance=label_set(clearance, "clearance"),
            declassify=label_set(declassify, "declassify"),
            endorse=label_set(endorse, "endorse"),
        )

    def revoke(self, name: str) -> Receipt:
        """Take away all that a name holds. Its earlier entries stay valid."""
        return self._add_grant(name, "NONE", None, None)

    def _add_grant(
        self, name: str, access: Access, vkey: str | None, prefix: str | None, **labels: tuple[str, ...]
    ) -> Receipt:
        owner = self.signer("owner")
        tip = self.backend.grant_tip()
        body = Grant(
            access=access,
            key=vkey or UNSET,
            name=name,
            origin=self.origin,
            prefix=UNSET if prefix is None else prefix,
            previous=tip.entry_id if tip else "",
            writer=owner.key.name,
            **labels,
        )
        return add_entry(self.backend, self.held_keys, Entry.sign(body, owner))

    # Proofs

    def head(self, *, since: Head | bytes | None = None) -> Head:
        """The newest head. With `since`, also prove that the log has only grown from that one."""
        return head_since(self.backend, None if since is None else bytes(since))

    def receipt(
        self,
        checkpoint_id: str | None = None,
        *,
        index: int | None = None,
        entry_id: str | None = None,
        wait: Wait = "logged",
        timeout: float = TIMEOUT,
    ) -> Receipt:
        """The receipt of the entry with this checkpoint id, index or entry id: a witnessed one, if there is one.

        With `wait="witnessed"`, it meets the policy's quorum, or this raises `Unavailable` after `timeout` seconds.
        Raises `NotFound` if the log has no such entry.
        """
        keys: dict[By, int | str | None] = {"checkpoint": checkpoint_id, "index": index, "entry": entry_id}
        given = [(by, key) for by, key in keys.items() if key is not None]
        if len(given) != 1:
            raise InputError("give exactly one of a checkpoint id, an index and an entry id")
        by, key = given[0]
        receipt = self.backend.receipt(by, key, wait, timeout)
        if receipt is None:
            raise NotFound(f"the log has no {by} {key!r}")
        return receipt

    def history(self, run_id: str, *, latest: bool = False, inputs: bool = False, timeout: float = TIMEOUT) -> History:
        """The proof of a whole run, of its tip alone if `latest`, or that there is no such run.

        With `inputs`, it also holds every checkpoint that the run came from.
        If the run has entries that no seal covers after `timeout` seconds, this raises `Unavailable`.
        """
        check_id(run_id, "a run id")
        tip = self.backend.tip(run_id)

        def fetch(seconds: float) -> History:
            return self.backend.history(run_id, latest, seconds, inputs)

        history = fetch_audited(fetch, self._trust, timeout)
        if tip is None:
            return history
        if tip.index >= history.head.size:
            raise Unavailable(
                f"no sealed head that meets the policy covers {tip.checkpoint_id!r} yet; try again, or see "
                "that the log's witnesses answer",
                "not_sealed",
            )
        if not history.checkpoints or history.checkpoints[-1].index < tip.index:
            raise Misbehaviour(f"the log's seal leaves out {tip.checkpoint_id!r}, which is under the same head")
        return history

    def case(
        self,
        group: str,
        *,
        include_runs: Iterable[str] = (),
        withhold: Iterable[str] = (),
        only: Iterable[str] | None = None,
        withhold_text: Iterable[str] = (),
        other_records: bool = False,
        labelled_records: bool = False,
        allow_missing: bool = False,
        timeout: float = TIMEOUT,
    ) -> Case:
        """The proof of every run whose id starts with `group`, such as `order/17/`, or that there is none.

        The run `order/17` is covered too. `include_runs` are other runs to add whole, such as a branch.
        This connection's outboxes are flushed first, so the case has what its adapters have just stored.
        If no seal covers all that the log now holds after `timeout` seconds, this raises `Unavailable`.

        With a record store, the case discloses the group's records, less the fields that `withhold`, `only` and
        `withhold_text` take out, as in `moorlog.narrow`. `other_records` adds those of runs outside the group, and
        `labelled_records` those of checkpoints with confidentiality labels. If the store lacks a record that was not
        declared erased, this raises `NotFound` or, with `allow_missing`, logs a warning.
        """
        if isinstance(include_runs, str | bytes):
            raise InputError("include_runs takes a list of run ids")
        run_ids = list(include_runs)
        for run_id in run_ids:
            check_id(run_id, "a run id")
        is_narrowed = only is not None or any(given not in ((), []) for given in (withhold, withhold_text))
        if self.records is None and (is_narrowed or other_records or labelled_records):
            raise no_record_store("choosing what a case discloses")

        self._flush_outboxes(as_group(group), timeout)
        choice = RecordChoice(other_records, labelled_records, allow_missing)
        fetch = partial(fetch_with_records, self.backend, self.records, as_group(group), run_ids, choice)
        case = fetch_audited(fetch, self._trust, timeout)
        if is_narrowed:
            return case.narrow(withhold=withhold, only=only, withhold_text=withhold_text)
        warn_of_guessing(case)
        return case

    def _flush_outboxes(self, group: str, timeout: float) -> None:
        with self._outboxes_lock:
            outboxes = [outbox for outbox in self._outboxes if not outbox.closed]
        for outbox in outboxes:
            try:
                outbox.flush(timeout, prefix=group)
            except (Refused, Unavailable) as error:
                # What the log does hold can still be proved.
                logger.warning("the case may lack steps that are still in an outbox: %s", error)

    def resume(
        self,
        run_id: str,
        state: State,
        *,
        salt: bytes | None = None,
        auditor: KeySource | Iterable[KeySource] | None = None,
        max_age: float | timedelta | None = None,
        timeout: float = TIMEOUT,
    ) -> Run:
        """Continue a run, if `state` is provably its latest. Otherwise raise `NotLatest`, which says what it is.

        The tip must be signed by this connection's key or, after a rotation, by one that its pinned owner granted.
        `auditor` and `max_age` are as in `verify`. Without `salt`, a salted state's comes from the record store,
        and this raises `NotFound` if that lacks it.

        `timeout` is how many seconds to wait for a seal, as in `history`.
        """
        if self._trust is not None and self._trust.enclave_pins is not None:
            raise InputError(
                "resuming checks a history, which cannot show that an enclave wrote the run; "
                "give the writer a trust file that pins no enclave"
            )
        signer = self.signer()
        latest = self.history(run_id, latest=True, timeout=timeout)
        own = [logged for logged in latest.checkpoints if logged.entry.writer == signer.key.name]
        self.signer_check.check(own, signer.key, latest.grants)
        trusted = self._trusted_for(latest.head)
        verify(latest, trusted, absent=not latest.checkpoints, owner=self._owner, auditor=auditor, max_age=max_age)
        if not latest.checkpoints:
            raise NotLatest(f"the log proves that it has no run {run_id!r}", "unknown")
        proven = latest.checkpoints[-1].entry
        if not own:
            raise Refused(f"run {run_id!r} belongs to another writer, {proven.writer!r}; fork it", "not_run_owner")
        check_latest(proven, state, salt, lambda: self.history(run_id, timeout=timeout), self.records)
        tip = self.backend.tip(run_id)
        if tip is None or tip.entry_id != proven.id:
            checkpoint_id = proven.checkpoint.evidence.checkpoint_id
            raise NotLatest(f"run {run_id!r} has just moved on from {checkpoint_id!r}", "older", checkpoint_id)
        return Run(self.backend, self.signer_check, signer, run_id, tip, records=self.records)

    def _trusted_for(self, head: Head) -> Policy | Trust:
        """Return the trust file or the policy. The file is read again if the log has since rotated its key."""
        if self._trust is None:
            return self.policy
        is_outdated = set(head.log_keys).isdisjoint(self._trust.policy.log_keys(self.origin))
        if is_outdated and self.trust_file is not None:
            self._trust = Trust.load(self.trust_file)
        return self._trust

    def prove_inclusion(self, index: int, size: int | None = None) -> list[bytes]:
        """The RFC 6962 inclusion path of an entry in the tree of `size`, by default the newest."""
        return self.backend.prove_inclusion(index, size)

    def prove_consistency(self, old_size: int, size: int | None = None) -> list[bytes]:
        """The RFC 6962 proof that the tree of `size`, by default the newest, starts with that of `old_size`."""
        return self.backend.prove_consistency(old_size, size)

    # Queries

    def tip(self, run_id: str) -> Tip | None:
        """A run as of its newest entry, or None if there is no such run."""
        return self.backend.tip(run_id)

    def rights(self, name: str) -> Rights | None:
        """The key and access that a name holds now."""
        return self.backend.rights(name)

    def runs(
        self,
        prefix: str = "",
        *,
        contains: str = "",
        status: RunStatus | None = None,
        writer: str = "",
        since: TimeSource | None = None,
        until: TimeSource | None = None,
    ) -> Iterator[Tip]:
        """The tip of each run that meets every condition given, ordered by run id.

        `contains` is any part of the id. It and `writer` match in any letter case. `since` and `until` match a run
        whose claimed times, from its first checkpoint to its newest, reach between them.

        `prefix` is what the id starts with. `status` is the one that closed the run, or `open` or `deleted`.
        """
        since_seconds = None if since is None else posix_time(since, start_of_day=True)
        until_seconds = None if until is None else posix_time(until)
        wanted = RunFilter(prefix, contains, status, writer, since_seconds, until_seconds)
        if wanted != RunFilter(prefix):
            return (found.tip for found in all_matches(self.backend, wanted))
        start: str | None = None
        return all_pages(partial(self.backend.runs, prefix), start, lambda tip: tip.run_id)

    def checkpoints(self, run_id: str, after: int = 0) -> Iterator[LoggedEntry]:
        """A run's entries in order, from sequence `after` + 1."""
        fetch = partial(self.backend.checkpoints, run_id)
        return all_pages(fetch, after, lambda logged: logged.entry.checkpoint.sequence)

    def forks(self, run_id: str) -> Iterator[LoggedEntry]:
        """The first entry of each run that was forked from this one."""
        return all_entries(partial(self.backend.forks, run_id))

    def find_state(self, state_digest: str) -> Iterator[LoggedEntry]:
        """The checkpoints that anchor this digest."""
        return all_entries(partial(self.backend.find_state, state_digest))

    def grants(self) -> Iterator[LoggedEntry]:
        """The grant chain, from genesis."""
        return all_entries(self.backend.grants)

    def entries(self, start: int = 0, *, follow: bool = False) -> Iterator[LoggedEntry]:
        """Every entry from index `start`. With `follow`, go on for ever, yielding new ones as they come."""
        after = max(start, 0) - 1
        wait = _POLL_SECONDS if follow else 0
        while True:
            page = self.backend.entries(after, PAGE, wait)
            if not page and not follow:
                return
            yield from page
            after += len(page)

    # Provenance

    def read(self, address: Address) -> Read:
        """A read of this address that names every write visible there. Take it before fetching the data itself."""
        if not isinstance(address, Address):
            raise InputError(f"read takes a moorlog.Address, not {type(address).__name__}")
        return provenance.current_read(self.backend.graph, address)

    def trace(self, checkpoint: Subject, *, partial: bool = False) -> Iterator[LoggedEntry]:
        """All that a checkpoint came from, through its run, forks, inputs and reads, newest first.

        If that leads through runs that this key may not read, this raises, unless a `partial` answer will do.
        """
        subject = provenance.find_subject(self.backend, checkpoint)
        yield from provenance.trace(self.backend.graph, subject, partial)

    def impact(self, checkpoint: Subject, *, partial: bool = False) -> Iterator[LoggedEntry]:
        """All that depends on a checkpoint, oldest first, so each comes after those that it came from.

        `partial` is as in `trace`.
        """
        subject = provenance.find_subject(self.backend, checkpoint)
        with_subject = provenance.impact(self.backend.graph, [subject.index], partial)
        yield from islice(with_subject, 1, None)

    def stale(self, since: int = 0, *, partial: bool = False, timeout: float = 0) -> Staleness:
        """The checkpoints whose reads were first overwritten after the log had size `since`, and their dependants.

        If there are none, this waits up to `timeout` seconds for some. `partial` is as in `trace`.
        """
        return provenance.stale(self.backend, since, partial, timeout)

    def watch_stale(self, since: int = 0, *, partial: bool = False) -> Iterator[Staleness]:
        """Go on for ever, yielding each time that more has gone stale. The arguments are as in `stale`."""
        while True:
            found = self.stale(since, partial=partial, timeout=_POLL_SECONDS)
            if found.checkpoints:
                yield found
            since = found.size


def _entry_bytes(entry: bytes | SupportsBytes) -> bytes:
    if type(entry) is bytes:
        return entry
    if not isinstance(entry, bytearray | memoryview | SupportsBytes):
        raise InputError(f"an entry must be bytes, not {type(entry).__name__}")
    return bytes(entry)
