"""Giving the index to a log that was made without it. Any system can import this module, as with `create.py`."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from moorlog.errors import InputError
from moorlog.files import StrPath
from moorlog.log.directory import Directory
from moorlog.storage.posix import require_posix
from moorlog.tlog.keys import Signer


class Upgraded(NamedTuple):
    """The outcome of an upgrade.

    Attributes:
        size: How many entries the log has.
        changed: False if the log was indexed already.
        sealed: Whether the log ends in an index entry and its seal. If not, its next seal has the entry.
    """

    size: int
    changed: bool
    sealed: bool


def upgrade(
    path: StrPath, *, log_key: Signer | None = None, progress: Callable[[int, int], None] | None = None
) -> Upgraded:
    """Index a log from its first entry on, and seal it if it can sign and has no witnesses. There is no way back.

    Afterwards moorlog 0.1.0 cannot open, audit or mirror the log, so upgrade those installations first. After a crash,
    call this again, and it goes on where it stopped. `progress` is called with the entries done and the total.
    `log_key` is needed only for the seal, and only if the key is not in the directory.

    Raises `Refused` (`in_use`) if any process has the log open, `InputError` for a backup or a mirror, and `Damaged`
    if the store is damaged or lacks a head that the log has released.
    """
    # Imported here, so that a system without LMDB gets as far as `require_posix`.
    require_posix("upgrading a log")
    from moorlog.log.local import LocalLog
    from moorlog.log.recovery.rebuild import add_index, mark_directory
    from moorlog.storage.lmdb_env import check_not_in_use

    directory = Directory(path)
    check_can_upgrade(directory)

    # 1. Build the index. The store keeps its format, so a crash leaves a log that every release opens.
    check_not_in_use(directory.data)
    with closing(LocalLog(path, log_key)) as log:
        log.sequencer.rollback_guard.check_not_behind()
        can_sign = log.can_sign()
        was_indexed = log.store.indexed
        if not was_indexed:
            log.store.build_index(progress)

    # 2. Raise the format. The first step may have been long, so look again for a process that has the log open.
    check_not_in_use(directory.data)
    with closing(LocalLog(path, log_key)) as log:
        add_index(log.store, log.policy)
        mark_directory(log.store, directory)

        # 3. Log the first index entry. From then on, every copy of the log knows of the index.
        # Only its witnesses may know that this store is from an old backup, and that a seal would fork the log.
        # So a log that has any leaves this to its next round of witnessing, which asks them first.
        if can_sign and not log.policy.witnesses:
            log.sequencer.seal()
        with log.store.snapshot() as snapshot:
            return Upgraded(snapshot.size, changed=not was_indexed, sealed=log.sequencer.is_sealed(snapshot))


def check_can_upgrade(directory: Directory) -> None:
    """Raise `InputError` unless this is a log's own directory."""
    directory.check_is_log()
    if directory.copy.exists():
        raise InputError(
            f"{directory.path} is a backup or a mirror; upgrade the log itself, and its mirrors and later backups "
            "get the index from it",
            "read_only",
        )
