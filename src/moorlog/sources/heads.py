"""Getting a log's head, and proving that it extends an older one, from moorlog or any other tlog-tiles log."""

import logging
from contextlib import closing
from functools import partial
from pathlib import Path

from moorlog.client.head_cache import HeadCache, ProveConsistency
from moorlog.client.remote import RemoteLog
from moorlog.client.session import Session
from moorlog.errors import InputError, MoorlogError, NotFound, Refused, Unavailable
from moorlog.protocol.backend import head_since
from moorlog.protocol.wire import LogInfo
from moorlog.sources.locations import is_bucket, is_remote, is_store
from moorlog.sources.tiles import Tiles
from moorlog.storage.object_store import Forbidden
from moorlog.storage.posix import require_posix
from moorlog.tlog.head import Head
from moorlog.tlog.merkle import Frontier
from moorlog.tlog.policy import Policy

logger = logging.getLogger("moorlog")


def fetch_head(location: str, policy: Policy | None, since: bytes | None, retry_for: float = 10) -> Head | bytes:
    """Return the newest head. With `since`, the note of an older head, prove that the log has only grown.

    For a log that is not moorlog's and has no policy, return only the unverified bytes of its head.
    """
    if is_store(location):
        return _head_of_directory(location, policy, since)
    if _is_moorlog(location, retry_for):
        with closing(RemoteLog(location, policy, None, None, retry_for)) as remote:
            return head_since(remote, since)
    with closing(Tiles(location, retry_for=retry_for)) as tiles:
        if policy:
            return head_since(_TileLog(tiles, policy, remember=is_remote(location)), since)
        if since:
            raise InputError("to prove that this log has only grown takes its key; give --policy")
        return tiles.head()


def compare_with_remembered(location: str, head: Head, retry_for: float, *, may_lag: bool = False) -> int | None:
    """Hold a head from `location` to the newest that this user has seen of its log, and remember the larger.

    Raise `Misbehaviour` if they are of two histories, or if a moorlog server no longer has the remembered one.
    Static files may be behind, and with `may_lag` a server may too. Then the two heads cannot be compared, and this
    returns the size of the remembered one. A path is neither compared nor remembered, since it may be a backup.
    """
    if not is_remote(location):
        return None
    return _compare(head, partial(_prove_growth, location, head, retry_for, may_lag))


def compare_mirror_with_remembered(source: str, directory: Path) -> None:
    """Hold what a mirror has copied from `source` to the newest head that this user has seen, unless it is behind that.

    Raise `Misbehaviour` if they are of two histories. The proof comes from the mirror's own store, since a source
    such as a bucket may have a head and not yet the tiles for it.
    """
    from moorlog.log.local import LocalLog

    if not is_remote(source):
        return
    with closing(LocalLog(directory)) as mirror:
        head = mirror.head()

        def prove(old_size: int, size: int) -> list[bytes]:
            if size > head.size:
                raise _Behind(size)
            return mirror.prove_consistency(old_size, size)

        _compare(head, prove)


def _compare(head: Head, prove: ProveConsistency) -> int | None:
    """Hold a head to the remembered one. Return that one's size if `prove` raises `_Behind`."""
    try:
        HeadCache(head.policy, head.origin, prove).see(head)
    except _Behind as behind:
        return behind.remembered_size
    return None


class _Behind(Exception):
    """A copy of a log does not reach the remembered head."""

    def __init__(self, remembered_size: int) -> None:
        self.remembered_size = remembered_size


def _prove_growth(location: str, shown: Head, retry_for: float, may_lag: bool, old_size: int, size: int) -> list[bytes]:
    """Return a consistency proof from the place that showed a head. Raise `_Behind` if it is excused from that."""
    is_beyond_shown = size > shown.size
    if _is_moorlog(location, retry_for):
        with closing(RemoteLog(location, shown.policy, None, None, retry_for)) as remote:
            try:
                return remote.prove_consistency(old_size, size)
            except MoorlogError as error:
                if may_lag and is_beyond_shown and error.code == "out_of_range":
                    raise _Behind(size) from error
                raise
    with closing(Tiles(location, retry_for=retry_for)) as tiles:
        try:
            return _prove_from_tiles(tiles, old_size, size)
        except (NotFound, Refused, Forbidden) as error:
            if is_beyond_shown:
                raise _Behind(size) from error
            raise


def _prove_from_tiles(tiles: Tiles, old_size: int, size: int) -> list[bytes]:
    hashes = tiles.hashes(size)
    return Frontier.read(hashes, size).prove_consistency(hashes, old_size)


def _head_of_directory(location: str, policy: Policy | None, since: bytes | None) -> Head:
    require_posix("reading a log's directory")
    from moorlog.log.local import LocalLog

    with closing(LocalLog(location)) as log:
        log.check_trusted(policy)
        return head_since(log, since)


def _is_moorlog(url: str, retry_for: float) -> bool:
    """Return whether this is a server with moorlog's API. Raise `Unavailable` if it cannot be reached."""
    if not is_remote(url) or is_bucket(url):
        return False
    with closing(Session(url, retry_for, None, None)) as session:
        try:
            session.document(LogInfo, "v1/log")
        except MoorlogError as error:
            if isinstance(error, Unavailable) and error.code != "not_moorlog":
                raise
            return False
    return True


class _TileLog:
    """What `head_since` needs, from tiles alone. With `remember`, heads are compared with those seen before."""

    def __init__(self, tiles: Tiles, policy: Policy, remember: bool) -> None:
        self.policy = policy
        self._tiles = tiles
        self._remember = remember

    def head(self) -> Head:
        head = Head(self._tiles.head(), self.policy)
        if self._remember:
            cache = HeadCache(self.policy, head.origin, self.prove_consistency)
            cache.see(head)
            # An HTTP cache may serve an old head, so this is no evidence against the log.
            if cache.newest and cache.newest.size > head.size:
                logger.warning("this head is stale: the log has shown one of %d entries", cache.newest.size)
        return head

    def prove_consistency(self, old_size: int, size: int | None) -> list[bytes]:
        try:
            return _prove_from_tiles(self._tiles, old_size, size or 0)
        except NotFound as error:
            raise Unavailable(f"the log's growth cannot be proved: {error}") from error
