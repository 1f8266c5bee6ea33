"""The `/v1` routes that give heads and proofs."""

import time

from msgspec import UNSET, UnsetType

from moorlog.errors import InputError, NotFound
from moorlog.evidence.fields import check_id
from moorlog.evidence.index import as_group
from moorlog.log.local import locate
from moorlog.log.query.cases import can_prove_case, check_indexed, make_case
from moorlog.log.query.histories import make_history
from moorlog.log.store.snapshot import Snapshot
from moorlog.protocol.backend import (
    TIMEOUT,
    By,
    Wait,
    check_wait,
    not_all_sealed,
    not_sealed,
    run_not_sealed,
    witness_timeout,
)
from moorlog.protocol.wire import Hashes, Index, LogInfo
from moorlog.server.http.responses import MSGPACK, TEXT, Response, answer, document
from moorlog.server.http.router import Query, Request, Route
from moorlog.server.read_service import ReadService
from moorlog.server.routes.parameters import Id, Seconds
from moorlog.server.routes.visibility import may_read
from moorlog.server.service import Service
from moorlog.tlog.head import Head
from moorlog.witness.collect.collector import STRAGGLER_SECONDS


class ReceiptQuery(Query, frozen=True):
    checkpoint: Id | UnsetType = UNSET
    index: Index | UnsetType = UNSET
    entry: Id | UnsetType = UNSET
    wait: Wait = "logged"
    timeout: Seconds = TIMEOUT


class InclusionQuery(Query, frozen=True):
    index: Index
    size: Index | UnsetType = UNSET


class ConsistencyQuery(Query, frozen=True):
    old: Index
    size: Index | UnsetType = UNSET


class HistoryQuery(Query, frozen=True):
    run: Id
    latest: bool = False
    inputs: bool = False
    timeout: Seconds = 5


class CaseQuery(Query, frozen=True):
    group: Id
    include_run: tuple[Id, ...] = ()
    timeout: Seconds = TIMEOUT


class ProofRoutes:
    def __init__(self, service: ReadService) -> None:
        self._service = service
        self.routes = [
            Route("GET", "/v1/log", self.log, LogInfo),
            Route("GET", "/v1/head", self.head, TEXT),
            Route("GET", "/v1/receipt", self.receipt, TEXT, ReceiptQuery, private=True),
            Route("GET", "/v1/proofs/inclusion", self.inclusion, Hashes, InclusionQuery),
            Route("GET", "/v1/proofs/consistency", self.consistency, Hashes, ConsistencyQuery),
        ]

    async def log(self, request: Request) -> Response:
        """The log's origin, its policy without URLs or comments, and whether it is private and indexed."""
        log = self._service.log
        return document(LogInfo(log.origin, log.policy.public_text(), self._service.private, log.store.indexed))

    async def head(self, request: Request) -> Response:
        """The newest head, cosigned or not."""
        return answer(self._service.log.head().note)

    async def receipt(self, request: Request) -> Response:
        """The receipt of an entry, named by exactly one of `checkpoint`, `index` and `entry`.

        It is under a witnessed head if one covers the entry, and `wait=witnessed` waits for that.
        """
        query = request.query
        log = self._service.log
        prefix = self._service.check_reader(request)
        by, key = _entry_named(query)
        with log.store.snapshot() as snapshot:
            index = locate(snapshot, by, key)
            if index is None or not may_read(snapshot, index, prefix):
                raise NotFound(f"the log has no {by} {key!r}")
            if query.wait == "logged":
                return answer(snapshot.receipt(index, log.head_over(snapshot, index)))

        def is_witnessed(snapshot: Snapshot) -> bool:
            return log.head_over(snapshot, index).witnessed()

        check_wait(query.wait, log.policy)
        if not await self._service.wait_until(request, is_witnessed, query.timeout):
            missing = self._service.missing_witnesses(index + 1)
            raise witness_timeout(index, query.timeout, missing)
        with log.store.snapshot() as snapshot:
            return answer(snapshot.receipt(index, log.head_over(snapshot, index)))

    async def inclusion(self, request: Request) -> Response:
        """The inclusion path of the entry at `index` in the tree of `size`, by default the newest."""
        query = request.query
        path = self._service.log.prove_inclusion(query.index, _none_if_unset(query.size))
        return document(Hashes(path))

    async def consistency(self, request: Request) -> Response:
        """The proof that the tree of `size`, by default the newest, extends the one of size `old`."""
        query = request.query
        proof = self._service.log.prove_consistency(query.old, _none_if_unset(query.size))
        return document(Hashes(proof))


class SealedProofRoutes:
    """The proofs that need a seal, and so may have to ask for one."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.routes = [
            Route("GET", "/v1/history", self.history, MSGPACK, HistoryQuery, private=True),
            Route("GET", "/v1/case", self.case, MSGPACK, CaseQuery, private=True),
        ]

    async def history(self, request: Request) -> Response:
        """A run's `.history` file, under a recent sealed head that meets the log's policy.

        It waits up to `timeout` for one that covers the run, and up to 5 s of that for all the witnesses to cosign one.
        It never falls back to a head that lacks some of the run.
        """
        query = request.query
        log = self._service.log
        collector = self._service.collector
        self._service.check_run_reader(request, query.run)
        check_id(query.run, "a run id")
        tip = log.tip(query.run)
        deadline = time.monotonic() + query.timeout
        needed_size = tip.index + 1 if tip else 0

        def is_sealed(snapshot: Snapshot) -> bool:
            head = log.sealed_head(snapshot)
            return head is not None and head.size >= needed_size

        def is_fully_cosigned(snapshot: Snapshot) -> bool:
            return collector.fully_cosigned_head(snapshot, needed_size) is not None

        await self._service.wait_until(request, is_sealed, query.timeout)
        seconds_left = deadline - time.monotonic()
        await self._service.wait_until(request, is_fully_cosigned, min(seconds_left, STRAGGLER_SECONDS))
        # The reader's rights may have changed during the wait, and the history may hold what was written since.
        prefix = self._service.check_run_reader(request, query.run)

        def read(snapshot: Snapshot) -> bytes:
            head = collector.fully_cosigned_head(snapshot, needed_size)
            if head is None:
                head = log.sealed_head(snapshot)
            if head is None:
                raise not_sealed()
            if head.size < needed_size:
                raise run_not_sealed(query.run, collector.missing(needed_size, public=True))
            return make_history(snapshot, head, query.run, query.latest, prefix, query.inputs)

        return answer(await self._service.read_in_thread(read), MSGPACK)

    async def case(self, request: Request) -> Response:
        """A group's `.case` file, under a sealed head that meets the log's policy and covers all that the log holds.

        It waits up to `timeout` for such a head, and up to 10 s of that for all the witnesses to cosign one.
        `include_run` may be repeated.
        """
        query = request.query
        log = self._service.log
        collector = self._service.collector
        group = as_group(query.group)
        self._service.check_run_reader(request, group, *query.include_run)
        for run_id in query.include_run:
            check_id(run_id, "a run id")
        deadline = time.monotonic() + query.timeout
        with log.store.snapshot() as snapshot:
            check_indexed(snapshot)
            needed_size = snapshot.size

        def is_usable(snapshot: Snapshot, head: Head | None) -> bool:
            return head is not None and can_prove_case(snapshot, head, needed_size)

        def is_sealed(snapshot: Snapshot) -> bool:
            return is_usable(snapshot, log.sealed_head(snapshot))

        def is_fully_cosigned(snapshot: Snapshot) -> bool:
            return is_usable(snapshot, collector.fully_cosigned_head(snapshot, needed_size))

        if await self._service.wait_until(request, is_sealed, query.timeout):
            # A slow witness may first have to answer a round that began before this request.
            seconds_left = deadline - time.monotonic()
            await self._service.wait_until(request, is_fully_cosigned, min(seconds_left, 2 * STRAGGLER_SECONDS))
        # The reader's rights may have changed during the wait, and the case may hold what was written since.
        prefix = self._service.check_run_reader(request, group)

        def read(snapshot: Snapshot) -> bytes:
            for head in (collector.fully_cosigned_head(snapshot, needed_size), log.sealed_head(snapshot)):
                if head is not None and can_prove_case(snapshot, head, needed_size):
                    return make_case(snapshot, head, group, query.include_run, prefix)
            raise not_all_sealed(collector.missing(needed_size, public=True))

        return answer(await self._service.read_in_thread(read, self._service.case_workers), MSGPACK)


def _entry_named(query: ReceiptQuery) -> tuple[By, int | str]:
    """Return the one parameter that names an entry, and its value. Raises InputError unless there is exactly one."""
    named: list[tuple[By, int | str]] = []
    if query.checkpoint is not UNSET:
        named.append(("checkpoint", query.checkpoint))
    if query.index is not UNSET:
        named.append(("index", query.index))
    if query.entry is not UNSET:
        named.append(("entry", query.entry))
    if len(named) != 1:
        raise InputError("give exactly one of checkpoint, index and entry")
    return named[0]


def _none_if_unset(size: int | UnsetType) -> int | None:
    return None if size is UNSET else size
