"""Places that keep named files for a log: an S3-compatible bucket, or a directory."""

import os
import re
import shutil
import time
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from moorlog.errors import InputError, Refused, Unavailable, missing_extra
from moorlog.files import replace_file, sync_directory
from moorlog.storage.locks import locked

if TYPE_CHECKING:
    from obstore import Attributes, PutMode
    from obstore.store import S3Store

# Requests that are worth having in flight at once.
PARALLEL = 8
# Enough to get past a pool whose connections the store has all closed, as some do after each refusal.
_ATTEMPTS = 2 * PARALLEL
_RETRY_SECONDS = 2
# Some stores take one write a second to a key, and answer 429 to any more.
_TOO_MANY_REQUESTS = "429 Too Many Requests"
_THROTTLED_PAUSE_SECONDS = 1.1
_THROTTLED_ATTEMPTS = 4
_QUICK_WRITES = 4
# In the order in which the client prefers them.
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_ENDPOINT = re.compile(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", re.ASCII)
_URL = re.compile(r"s3://[a-zA-Z0-9][\w.-]*(/[\w!*'().=+-]+)*", re.ASCII)
# With none of these, the client would ask a metadata service that nobody named.
_CREDENTIALS = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ("AWS_METADATA_ENDPOINT",),
)
# These go into a request's headers or its signature. The client panics at a line break in a header.
_ONE_WORD_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
)

# The process that made the first request. That starts threads which all clients need, and which never start again.
_requesting_pid: int | None = None


class File(NamedTuple):
    """A file's content, and the version that a conditional write names to replace it."""

    data: bytes
    version: str


class Forbidden(Unavailable):
    """A bucket refused a request. To credentials that may not list it, S3 says the same of a missing file."""


class ObjectStore(ABC):
    """Named files that can be written conditionally.

    A write is whole and durable when it returns. If it raises, it may have happened, or may yet.
    """

    name: str

    @abstractmethod
    def get(self, path: str) -> File | None:
        """Return the file, or None if it does not exist."""

    @abstractmethod
    def swap(self, path: str, data: bytes, version: str | None) -> str | None:
        """Write the file only if it has this version or, for None, does not exist.

        Return its new version, or None if the condition did not hold.
        """

    @abstractmethod
    def remove_under(self, path: str) -> None:
        """Delete every file whose name begins with `path/`."""

    def add(self, path: str, data: bytes) -> None:
        """Write a file that never changes. Raise `Refused` if it is there already with other content."""
        if self.swap(path, data, None) is not None:
            return
        found = self.get(path)
        if found is None:
            raise Unavailable(f"another process is writing {self.name}/{path}")
        if found.data != data:
            raise Refused(f"{self.name}/{path} is damaged, or is another log's; it was left alone", "other_log")


def open_object_store(location: str) -> ObjectStore:
    """Open s3://BUCKET/PREFIX or a directory."""
    if "://" in location:
        return Bucket(location)
    return Folder(Path(location))


class Folder(ObjectStore):
    """A directory. A file's version is the hash of its content."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.name = str(path)

    def get(self, path: str) -> File | None:
        try:
            data = (self._path / path).read_bytes()
        except FileNotFoundError:
            return None
        return File(data, sha256(data).hexdigest())

    def swap(self, path: str, data: bytes, version: str | None) -> str | None:
        file = self._path / path
        for parent in reversed(file.parents):
            if not parent.exists():
                parent.mkdir(exist_ok=True)
                sync_directory(parent.parent)
        # The lock makes the comparison and the write one step, among all processes.
        with locked(file.parent):
            found = self.get(path)
            current_version = None if found is None else found.version
            if current_version != version:
                return None
            replace_file(file, data)
        return sha256(data).hexdigest()

    def remove_under(self, path: str) -> None:
        shutil.rmtree(self._path / path, ignore_errors=True)


class Bucket(ObjectStore):
    """An S3-compatible bucket. Its endpoint, region and credentials come from the usual `AWS_` variables."""

    def __init__(self, url: str) -> None:
        self.name = url.rstrip("/")
        has_dot_segment = any(segment in (".", "..") for segment in self.name.split("/"))
        if not _URL.fullmatch(self.name) or has_dot_segment:
            raise InputError(
                "a bucket is named as s3://BUCKET or s3://BUCKET/PREFIX; its host goes in AWS_ENDPOINT_URL"
            )
        try:
            from obstore import exceptions
        except ImportError as error:
            raise missing_extra("s3") from error
        if not _has_credentials():
            raise InputError(
                f"{self.name} needs credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for an "
                "instance's role, AWS_METADATA_ENDPOINT",
                "no_credentials",
            )
        _check_one_word_variables()
        self._endpoint = _endpoint()
        self._errors = exceptions
        self._store = self._new_client()

    def _new_client(self, retries: int = 2) -> "S3Store":
        from obstore.store import S3Store

        is_plain_http = self._endpoint is not None and self._endpoint.startswith("http:")
        bucket, _, prefix = self.name.removeprefix("s3://").partition("/")
        with self._explaining_errors():
            return S3Store(
                bucket,
                prefix=prefix or None,
                conditional_put="etag",
                disable_bulk_delete=True,  # Not every store has it.
                client_options={
                    "allow_http": is_plain_http,
                    "connect_timeout": "2s",
                    "timeout": "20s",
                },
                retry_config={"max_retries": retries, "retry_timeout": timedelta(seconds=_RETRY_SECONDS)},
            )

    def get(self, path: str, held: File | None = None) -> File | None:
        """Return the file, or None. If `held` is still current, return that very object and download nothing."""
        with self._asking():
            try:
                result = self._store.get(path, options={"if_none_match": held.version} if held else None)
                version = result.meta["e_tag"] or ""
                return File(bytes(result.bytes()), version)
            except self._errors.NotModifiedError:
                return held
            except FileNotFoundError:
                return None

    def swap(self, path: str, data: bytes, version: str | None) -> str | None:
        with self._asking(), suppress(self._errors.AlreadyExistsError, self._errors.PreconditionError):
            return self._put(path, data, version)
        # The condition failed. If the answer to an earlier attempt was lost, the write has only lost to itself.
        found = self.get(path)
        if found is not None and found.data == data:
            return found.version
        return None

    def _put(self, path: str, data: bytes, version: str | None) -> str:
        """Send a conditional write, and return the new version. Raise the client's own errors."""
        mode: PutMode = "create" if version is None else {"e_tag": version}
        never_changes = path.startswith("tile/")
        attributes: Attributes = {
            "Content-Type": "text/plain; charset=utf-8" if path == "checkpoint" else "application/octet-stream",
            "Cache-Control": "max-age=31536000, immutable" if never_changes else "no-store",
        }
        retry_until = time.monotonic() + _RETRY_SECONDS
        attempts = 0
        throttled_attempts = 0
        while True:
            attempts += 1
            try:
                result = self._store.put(path, data, mode=mode, attributes=attributes, use_multipart=False)
                return result["e_tag"] or ""
            except self._errors.GenericError as error:  # The client does not send it again after a hang-up.
                if _TOO_MANY_REQUESTS in str(error):
                    throttled_attempts += 1
                    if throttled_attempts == _THROTTLED_ATTEMPTS:
                        raise
                    time.sleep(_THROTTLED_PAUSE_SECONDS)
                elif attempts >= _ATTEMPTS or time.monotonic() > retry_until:
                    raise

    def remove_under(self, path: str) -> None:
        with self._asking(), ThreadPoolExecutor(PARALLEL) as threads:
            for page in self._store.list(path):
                list(threads.map(self._delete, [item["path"] for item in page]))

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):  # Some stores say so if another process was first.
            self._store.delete(path)

    def list_under(self, path: str) -> list[str]:
        """Return the name of every file that begins with `path/`, or of all files if `path` is empty."""
        with self._asking():
            return [item["path"] for page in self._store.list(path or None) for item in page]

    def prove_conditional(self) -> None:
        """Raise `InputError` unless the bucket honours conditional writes.

        Some stores take a conditional write and ignore its condition. Behind one, two writers would both win.
        """
        folder = f"probes/{os.urandom(8).hex()}"
        path = f"{folder}/probe"
        first = self.swap(path, b"first", None)
        try:
            # Of several writes that name the same version, exactly one must win.
            contents = [b"%d" % number for number in range(PARALLEL)]
            with ThreadPoolExecutor(PARALLEL) as threads:
                versions = list(threads.map(lambda data: self.swap(path, data, first), contents))
            outcomes = zip(contents, versions, strict=True)
            winners = [File(data, version) for data, version in outcomes if version is not None]
            # Creating the file again must fail, and so must naming its old version.
            created_again = self.swap(path, b"late", None) is not None
            took_old_version = self.swap(path, b"late", first) is not None
            if not first or created_again or took_old_version or winners != [self.get(path)]:
                raise InputError(
                    f"{self.name} does not honour conditional writes (If-Match and If-None-Match), so it cannot "
                    "keep two writers apart; use a store that does",
                    "unsafe_bucket",
                )
        finally:
            with suppress(Unavailable):
                self.remove_under(folder)

    def prove_quick(self) -> None:
        """Raise `InputError` if the bucket refuses writes to one key that follow each other at once."""
        path = f"probes/{os.urandom(8).hex()}/probe"
        client = self._new_client(retries=0)  # Its own retries would hide a refusal.
        throttled = 0
        with self._asking():
            for _ in range(_QUICK_WRITES):
                try:
                    client.put(path, b"quick", use_multipart=False)
                except self._errors.GenericError as error:
                    # Any other failure says nothing of the store's limits, and shows again in the next request.
                    if _TOO_MANY_REQUESTS not in str(error):
                        break
                    throttled += 1
        with suppress(Unavailable), self._asking():
            self._delete(path)
        # One alone may be chance.
        if throttled > 1:
            raise InputError(
                f"{self.name} limits how often one key may be written, and failover writes one key at every commit; "
                "use a store without that limit. This one will do for `moorlog publish` and for records",
                "slow_bucket",
            )

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Wrap requests. Raise `InputError` in a forked child in which they would never end."""
        global _requesting_pid
        if _requesting_pid not in (None, os.getpid()):
            raise InputError(
                f"cannot use {self.name}: this process was forked from one that had used a bucket, which the S3 "
                "client does not survive; use buckets only after the fork, or start the process with `spawn`"
            )
        _requesting_pid = os.getpid()
        with self._explaining_errors():
            yield

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn the client's errors into `Unavailable`."""
        try:
            yield
        except (self._errors.PermissionDeniedError, self._errors.UnauthenticatedError):
            # The cause is dropped, since the answer to a refused request can quote its key and session token.
            raise Forbidden(
                f"{self.name} refuses these credentials, or they lack the right; "
                "without s3:ListBucket, a missing file is refused too"
            ) from None
        except FileNotFoundError as error:
            raise Unavailable(f"the bucket of {self.name} does not exist; create it first") from error
        except (self._errors.BaseError, OSError) as error:
            # Timings would make each message differ, and a server logs each new one.
            first_line = str(error).partition("\n")[0]
            cause = re.sub(r" in [\d.]+\w?s\b.*? - ", ": ", first_line)
            proxies = urllib.request.getproxies()
            if any(kind in proxies for kind in ("http", "https", "all")):
                cause += "; the environment names a proxy, which may be at fault"
            raise Unavailable(f"cannot use {self.name}: {cause}") from error


def _endpoint() -> str | None:
    """Return the endpoint that the environment names, if any. Raise `InputError` if it is malformed."""
    for name in _ENDPOINT_VARIABLES:
        endpoint = os.environ.get(name)
        if endpoint is None:
            continue
        # The client does not pass over an empty one.
        if not _is_endpoint(endpoint):
            raise InputError(f"{name} must be a URL such as https://s3.example.com, or else be unset")
        return endpoint
    return None


def _is_endpoint(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return bool(_ENDPOINT.fullmatch(text) and parts.hostname) and parts.port != 0
    except ValueError:  # The port is out of range, or a bracket is not closed.
        return False


def _check_one_word_variables() -> None:
    """Raise `InputError` if a credential or the region has a stray character, as one that is read from a file may."""
    for name in _ONE_WORD_VARIABLES:
        value = os.environ.get(name, "")
        if not value.isprintable() or value != value.strip():
            raise InputError(f"{name} has a line break, a stray space or an invisible character; remove that")


def _has_credentials() -> bool:
    """Return whether the environment sets every variable of one way to get credentials."""
    return any(all(os.environ.get(name) for name in names) for names in _CREDENTIALS)
