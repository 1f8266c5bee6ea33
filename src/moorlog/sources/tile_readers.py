"""One reader for each kind of place that holds a log's tiles. Nothing that they return has been verified."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from moorlog.client.session import Session
from moorlog.errors import NotFound, Refused, Unavailable
from moorlog.log.directory import Directory
from moorlog.protocol.kept_heads_page import MAX_PAGE_BYTES, KeptHeadsPage, page_path, parse_page
from moorlog.protocol.wire import LogInfo
from moorlog.sources.locations import is_bucket, is_remote, is_static
from moorlog.storage.object_store import Bucket, Forbidden
from moorlog.storage.posix import require_posix
from moorlog.tlog.head import MAX_HEAD_BYTES
from moorlog.tlog.tiles import MAX_BUNDLE_BYTES, WIDTH, Tile

_MAX_HASH_TILE_BYTES = 32 * WIDTH
# A tile that is a little too long is still read, so that the error can say what is wrong with it.
_SPARE_BYTES = 1024
# A server has one more second to answer for each of these that the file may hold.
_BYTES_PER_SECOND = 1 << 18
# A web server or a bucket may answer 403 when it has no such file, as S3 does to a reader that may not list.
_REFUSALS = (Refused, Forbidden)


class FileReader(ABC):
    """Reads a log that is laid out as the files of C2SP tlog-tiles."""

    name: str

    @abstractmethod
    def file(self, path: str, limit: int) -> bytes:
        """Return a file that should have at most `limit` bytes. Raise `NotFound` if it is missing."""

    def head(self) -> bytes:
        return self.file("checkpoint", MAX_HEAD_BYTES)

    def sealed_head(self) -> bytes | None:
        """Return the newest head that ends in a seal, or None. Only moorlog publishes one."""
        try:
            return self.file("sealed", MAX_HEAD_BYTES)
        except (NotFound, *_REFUSALS):
            return None

    def kept_heads(self, after: int) -> KeptHeadsPage | None:
        """Return a page of kept heads, or None if there is no such page. Raise `InputError` if it is malformed."""
        try:
            data = self.file(page_path(after), MAX_PAGE_BYTES)
        except (NotFound, *_REFUSALS):
            return None
        return parse_page(data, after)

    def tile(self, tile: Tile) -> bytes:
        """Return the tile or, for a partial tile that is gone, the full tile that has replaced it."""
        limit = MAX_BUNDLE_BYTES if tile.level is None else _MAX_HASH_TILE_BYTES
        candidates = [tile]
        if tile.width != WIDTH:
            candidates.append(tile._replace(width=WIDTH))
        refusal = None
        for candidate in candidates:
            try:
                return self.file(candidate.path, limit + _SPARE_BYTES)
            except NotFound:
                continue
            except _REFUSALS as error:
                refusal = error
        if refusal is not None:
            raise refusal
        raise NotFound(f"{self.name} does not have {tile.path}", "no_tile")

    def is_private(self) -> bool:
        """Return whether the place says that its entries are only for keys that hold READ. Only a server can."""
        return False

    def close(self) -> None:  # noqa: B027 - most readers hold nothing open
        """Release what the reader holds open."""


class HttpReader(FileReader):
    """Reads from a moorlog server or any web server. `mint` makes a token, if the server refuses `token`."""

    def __init__(self, url: str, retry_for: float, token: str | None, mint: Callable[[], str] | None) -> None:
        self._session = Session(url, retry_for, token, None if mint is None else lambda: [mint()])
        self.name = self._session.http.name

    def file(self, path: str, limit: int) -> bytes:
        return self._session.call(path, limit=limit, wait=limit // _BYTES_PER_SECOND)

    def is_private(self) -> bool:
        try:
            return self._session.document(LogInfo, "v1/log").private
        except (NotFound, Refused):
            return False  # A server of static files has no such route.

    def close(self) -> None:
        self._session.close()


class BucketReader(FileReader):
    """Reads from an S3-compatible bucket."""

    def __init__(self, url: str) -> None:
        self.bucket = Bucket(url)
        self.name = url

    def file(self, path: str, limit: int) -> bytes:
        found = self.bucket.get(path)
        if found is None:
            raise NotFound(f"{self.name} does not have {path}; `moorlog publish` writes it")
        return found.data


class StaticReader(FileReader):
    """Reads from a directory of static files."""

    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)
        self.name = directory

    def file(self, path: str, limit: int) -> bytes:
        full_path = self._directory / path
        try:
            with full_path.open("rb") as file:
                return file.read(limit + 1)  # The extra byte lets the parser see that the file is too long.
        except FileNotFoundError as error:
            raise NotFound(f"{full_path} is missing") from error
        except OSError as error:
            raise Unavailable(f"cannot read {full_path}: {error.strerror}") from error


class StoreReader:
    """Reads from the LMDB store in a log's own directory. It is the only reader that needs POSIX."""

    def __init__(self, location: str) -> None:
        require_posix("reading a log's directory")
        from moorlog.log.store.store import Store

        directory = Directory(location)
        directory.check_is_log()
        self._store = Store.open(directory.data)
        self.name = location

    def head(self) -> bytes:
        with self._store.snapshot() as snapshot:
            newest = snapshot.meta(b"head") or b""
            sealed = snapshot.meta(b"sealed") or b""
        # A sealed head that begins with the newest head is that head, with its cosignatures.
        if sealed.startswith(newest):
            return sealed
        return newest

    def sealed_head(self) -> bytes | None:
        """Return the newest sealed head that met the log's quorum or, failing that, the newest sealed one, or None."""
        with self._store.snapshot() as snapshot:
            return snapshot.meta(b"witnessed") or snapshot.meta(b"sealed") or None

    def tile(self, tile: Tile) -> bytes:
        with self._store.snapshot() as snapshot:
            return snapshot.tile(tile)

    def close(self) -> None:
        self._store.close()


def open_reader(
    location: str, retry_for: float, token: str | None, mint: Callable[[], str] | None
) -> FileReader | StoreReader:
    """Return the reader for a location. The other arguments apply only to a server."""
    if is_bucket(location):
        return BucketReader(location)
    if is_remote(location):
        return HttpReader(location, retry_for, token, mint)
    if is_static(location):
        return StaticReader(location)
    return StoreReader(location)
