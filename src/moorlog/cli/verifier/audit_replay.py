"""The work of `moorlog audit`. It keeps a store, so the command imports it only on a POSIX system."""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from moorlog.cli import options, output
from moorlog.cli.verifier import audit_heads
from moorlog.client.head_cache import state_path
from moorlog.errors import NotFound, Unavailable, VerificationError
from moorlog.evidence.models import Checkpoint, Grant
from moorlog.evidence.token import make_token
from moorlog.sources.heads import compare_with_remembered
from moorlog.sources.locations import is_remote
from moorlog.sources.tiles import Tiles
from moorlog.text import counted
from moorlog.tlog.head import Head
from moorlog.tlog.keys import PublicKey, Signer
from moorlog.tlog.policy import Policy
from moorlog.tlog.text import to_base64
from moorlog.verify.claims import open_head
from moorlog.verify.trust import Trust
from moorlog.witness.service.audit import Auditor
from moorlog.witness.service.watch import Sighting, Watch

_MAX_FOREIGN_LISTED = 20
_POLL_SECONDS = 0.1


class AuditedLog:
    """The tiles and heads of the log under audit. Either `reader` or `token` opens a private log."""

    def __init__(self, location: str, trusted: Policy | Trust, reader: Signer | None, token: str | None) -> None:
        self.policy = trusted.policy if isinstance(trusted, Trust) else trusted
        self.trust = trusted if isinstance(trusted, Trust) else None
        self._location = location
        # A token names its log. The first head tells that name, and heads are public even where entries are not.
        self._origin = ""
        mint = None
        if reader is not None:
            mint = partial(self._make_token, reader)
        self.tiles = Tiles(location, retry_for=options.retry_for(), token=token, mint=mint)

    def close(self) -> None:
        self.tiles.close()

    def fetch_head(self) -> Head:
        """Return the log's head, verified against the policy."""
        head = open_head(self.tiles.head(), self.policy)
        if not self._origin:
            self._origin = head.origin
        return head

    def vouched_head(self, shown: Head) -> Head | None:
        """Return the head that the result is to be about: `shown`, or the sealed one if only that meets the trust file.

        Return None if neither does.
        """
        if self.trust is None or audit_heads.meets(shown, self.trust):
            return shown
        # With no quorum, a server shows a sealed head before its auditors have answered.
        may_come_soon = self.policy.quorum is None and is_remote(self._location)
        deadline = time.monotonic() + (options.retry_for() if may_come_soon else 0)
        while True:
            note = self.tiles.reader.sealed_head()
            if note is not None:
                sealed = open_head(note, self.policy)
                if audit_heads.meets(sealed, self.trust):
                    return sealed
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_SECONDS)

    def compare_with_remembered(self, head: Head) -> int | None:
        """Hold the head to the newest that this user has seen. Return that one's size if the copy does not reach it.

        A server that is behind may be an honest mirror, so it is not accused. With a trust file, such a copy raises
        `Unavailable`.
        """
        size = compare_with_remembered(self._location, head, options.retry_for(), may_lag=True)
        if size is not None and self.trust is not None:
            raise Unavailable(
                f"this machine has seen {size} entries of the log, and {self.tiles.name} has {head.size}, so the two "
                "cannot be compared; audit a copy again once it has caught up, but if this is the log itself, it has "
                "rolled back, and `moorlog head` names the evidence"
            )
        return size

    def _make_token(self, reader: Signer) -> str:
        return make_token(reader, self._origin)


class _Result(NamedTuple):
    """A clean audit up to `head`."""

    head: Head
    # How many entries were replayed beyond `head`, under one that does not meet the trust file.
    unwitnessed_entries: int
    replayed: int
    # The size of the remembered head, if the audited copy is too far behind to be compared with it.
    uncompared_size: int | None
    sightings: list[Sighting]


def replay(
    log: AuditedLog,
    *,
    state: Path | None,
    fresh: bool,
    runs: Sequence[str],
    signers: Sequence[PublicKey],
    follow_interval: float | None,
    as_json: bool,
) -> None:
    """Audit `log` up to its head, and print the result. With a `follow_interval`, go on for ever.

    The entries of `runs`, and those in the name of any of `signers`, are reported too.
    Raises VerificationError if the log breaks a rule, if it is not the history that this user has seen, if no head
    meets the trust file, or if another key made an entry in a signer's name.
    """
    head = log.fetch_head()
    with (
        _state_directory(state, fresh, log.policy, head) as directory,
        closing(Auditor(directory, head.origin)) as auditor,
    ):
        watch = None
        if runs or signers:
            watch = Watch(auditor.store, runs, signers)

        def audit_up_to(shown: Head, vouched: Head | None) -> None:
            # All that is shown is replayed first, since a bad entry may be why nobody has cosigned it.
            replayed = _advance(auditor, log.tiles, shown)
            if vouched is not None and vouched is not shown:
                replayed += _advance(auditor, log.tiles, vouched)
            largest = vouched if vouched is not None and vouched.size > shown.size else shown
            uncompared_size = log.compare_with_remembered(largest)
            if log.trust is not None:
                _check_owner(auditor, log.trust.owner)
                if vouched is None:
                    raise audit_heads.unmet_error(shown, log.trust)
            sightings = list(watch.new()) if watch else []
            _check_signers(sightings)
            target = vouched or shown
            result = _Result(target, largest.size - target.size, replayed, uncompared_size, sightings)
            _report(result, log.trust, as_json, one_line=follow_interval is not None)

        vouched = log.vouched_head(head)
        audit_up_to(head, vouched)
        reported = (head.state, vouched and vouched.state)
        _note_absent_runs(auditor, runs)
        while follow_interval is not None:
            time.sleep(follow_interval)
            try:
                head = log.fetch_head()
                vouched = log.vouched_head(head)
                states = (head.state, vouched and vouched.state)
                if states != reported:
                    audit_up_to(head, vouched)
                    reported = states
            except (NotFound, Unavailable) as error:
                output.notice("warning", f"{error}; trying again")


@contextmanager
def _state_directory(chosen: Path | None, fresh: bool, policy: Policy, head: Head) -> Iterator[Path]:
    """Yield the directory that the audit is kept in, which is a temporary one if the audit is `fresh`."""
    if fresh:
        with tempfile.TemporaryDirectory(prefix="moorlog-audit-") as temporary:
            yield Path(temporary)
        return
    directory = chosen or _default_directory(policy, head)
    if not directory.exists():
        directory.mkdir(0o700, parents=True)  # It will hold every entry, of a private log too.
    yield directory


def _default_directory(policy: Policy, head: Head) -> Path:
    """Return the directory of an earlier audit under any of the log's keys, or else a new one."""
    for log_key in policy.log_keys(head.origin):
        directory = state_path("audits", log_key)
        if directory.exists():
            return directory
    return state_path("audits", head.log_keys[0])


def _advance(auditor: Auditor, tiles: Tiles, head: Head) -> int:
    """Replay the log up to `head`, and return how many entries that took."""
    size_before = auditor.size
    with output.progress("Auditing") as progress:
        for size in auditor.advance(tiles, head):
            progress(size, head.size)
    return max(head.size - size_before, 0)


def _check_owner(auditor: Auditor, owner: PublicKey) -> None:
    """Raise VerificationError unless the trust file's owner signed the first entry, from which every grant follows."""
    with auditor.store.snapshot() as snapshot:
        is_owners = snapshot.size > 0 and snapshot.entry(0).entry.is_signed_by(owner)
    if not is_owners:
        raise VerificationError(
            f"the log obeys its rules, but its first entry is not signed by the pinned owner {owner.label!r}",
            "claim_missing",
        )


def _note_absent_runs(auditor: Auditor, runs: Sequence[str]) -> None:
    """Say which watched runs the log lacks, since a mistyped id would look like a run with nothing new."""
    with auditor.store.snapshot() as snapshot:
        absent = [run_id for run_id in runs if snapshot.tip(run_id) is None]
    for run_id in absent:
        output.notice("note", f"the audited entries have no run {run_id!r}")


def _check_signers(sightings: list[Sighting]) -> None:
    """Raise VerificationError (`foreign_entry`) if any watched entry was made by a key that is not pinned."""
    foreign = [sighting for sighting in sightings if sighting.foreign]
    if not foreign:
        return
    summary = (
        f"the log obeys its rules, but the pinned keys did not make {counted(len(foreign), 'watched entry')}; "
        "if a key was rotated, pin both"
    )
    listed = [_sighting_text(sighting) for sighting in foreign[:_MAX_FOREIGN_LISTED]]
    error = VerificationError("\n".join([summary, *listed]), "foreign_entry")
    error.details["watched"] = [_sighting_json(sighting) for sighting in sightings]
    raise error


def _report(result: _Result, trust: Trust | None, as_json: bool, one_line: bool) -> None:
    head, unwitnessed_entries, replayed, uncompared_size, sightings = result
    if head.policy.quorum and not head.witnessed():
        output.notice("warning", "this head does not meet the policy's quorum, so others may be shown another log")
    if as_json:
        report = {
            "ok": True,
            "origin": head.origin,
            "size": head.size,
            "root": to_base64(head.root),
            "witnessed": head.witnessed(),
            "unwitnessed_entries": unwitnessed_entries,
            "uncompared_size": uncompared_size,
            "replayed": replayed,
            "watched": [_sighting_json(sighting) for sighting in sightings],
        }
        print(json.dumps(report, indent=None if one_line else 2), flush=True)
        return
    for sighting in sightings:
        output.line(_sighting_text(sighting))
    summary = audit_heads.summary(head, trust, unwitnessed_entries, replayed, uncompared_size)
    print(output.escape(summary), flush=True)


def _sighting_json(sighting: Sighting) -> dict[str, object]:
    index, entry, foreign = sighting
    facts: dict[str, object] = {"index": index, "entry_id": entry.id, "kind": entry.kind, "writer": entry.writer}
    if isinstance(entry.body, Checkpoint):
        facts["run_id"] = entry.body.evidence.parent_run_id
        facts["checkpoint_id"] = entry.body.evidence.checkpoint_id
    facts["foreign"] = foreign
    return facts


def _sighting_text(sighting: Sighting) -> str:
    index, entry, _ = sighting
    body = entry.body
    if isinstance(body, Checkpoint):
        subject = body.evidence.checkpoint_id
    elif isinstance(body, Grant):
        subject = f"grant of {body.access} to {body.key or body.name}"
    else:
        subject = entry.kind
    return output.escape(f"entry {index}: {subject}, signed by {entry.writer}+{entry.key_id.hex()}")
