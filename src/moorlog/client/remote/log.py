"""Writing to a log behind a URL."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from moorlog.client.remote.proofs import may_wait_longer
from moorlog.client.remote.queries import RemoteQueries
from moorlog.client.verify_response import expect, wrong_answer
from moorlog.errors import Conflict, Refused, Unavailable
from moorlog.evidence.entry import MAX_ENTRY_BYTES, Entry
from moorlog.evidence.grants import authorize
from moorlog.evidence.models import Genesis
from moorlog.protocol import wire
from moorlog.protocol.backend import (
    TIMEOUT,
    Wait,
    check_wait,
)
from moorlog.protocol.results import Accepted, Result, parse_leaf
from moorlog.tlog.head import Head
from moorlog.verify.receipt import Receipt

_MAX_BATCH_RESPONSE_BYTES = 1 << 28
# What MessagePack adds to each leaf of a batch, and the room that a batch must have for one more leaf.
_LEAF_HEADER_BYTES = 3
_ROOM_FOR_A_LEAF = MAX_ENTRY_BYTES + 8


class RemoteLog(RemoteQueries):
    """A `Backend` over HTTP; see there for each method's contract.

    It does not trust the server: entries come with proofs, and heads must all be of one history. The server can still
    omit items from a list, give an old tip, or misreport the list of runs.
    """

    def add(self, entry: Entry, wait: Wait = "logged", timeout: float = TIMEOUT) -> Receipt:
        deadline = time.monotonic() + timeout
        if not check_wait(wait, self.policy):
            before = self._newest_head()
            data = self._post_entry(entry)
            return self._receipt_of(entry, data, before)
        hold = max(min(timeout, wire.MAX_WAIT), 0)
        try:
            data = self._post_entry(entry, {"wait": wait, "timeout": hold}, hold)
        except Unavailable as error:
            if not may_wait_longer(error, deadline):
                raise
            data = self._post_entry(entry)
        # A witnessed head may rightly be older than the newest that was seen.
        receipt = self._receipt_of(entry, data, before=None)
        return self._wait_for_witnesses(receipt, deadline, timeout)

    def _post_entry(self, entry: Entry, query: dict[str, Any] | None = None, hold: float = 0) -> bytes:
        try:
            return self._session.call("add", query, body=entry.leaf, wait=hold)
        except Conflict:
            self.head()  # A log that has rolled back shows first as a conflict.
            raise

    def submit(self, leaves: Iterable[bytes], receipts: bool) -> Iterator[list[Result]]:
        batch: list[Entry | Refused] = []
        room = wire.MAX_BATCH_BYTES
        for leaf in leaves:
            if len(batch) == wire.MAX_BATCH_ENTRIES or room < _ROOM_FOR_A_LEAF:
                yield self._add_batch(batch, receipts)
                batch = []
                room = wire.MAX_BATCH_BYTES
            batch.append(parse_leaf(leaf))
            room -= len(leaf) + _LEAF_HEADER_BYTES
        if batch:
            yield self._add_batch(batch, receipts)

    def _add_batch(self, batch: list[Entry | Refused], keep_receipts: bool) -> list[Result]:
        """Send the entries of a batch, and return a result for each item. An item that is a refusal is its own."""
        before = self._newest_head()
        reports = iter(self._post_batch([item.leaf for item in batch if isinstance(item, Entry)]))
        results: list[Result] = []
        for item in batch:
            if isinstance(item, Refused):
                results.append(item)
                continue
            report = next(reports, None)
            if report is None:
                raise self._session.not_moorlog("a batch has too few results")
            results.append(self._check_result(item, report, keep_receipts, before))
        if any(isinstance(result, Conflict) for result in results):
            self.head()  # A log that has rolled back shows first as a conflict.
        return results

    def _post_batch(self, leaves: list[bytes]) -> list[wire.BatchResult]:
        # Receipts are always asked for, since only a receipt proves that an entry is logged.
        body = msgspec.msgpack.encode(leaves)
        data = self._session.call("add-batch", {"receipts": "true"}, body=body, limit=_MAX_BATCH_RESPONSE_BYTES)
        try:
            return msgspec.msgpack.decode(data, type=list[wire.BatchResult])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self._session.not_moorlog(f"its batch results are malformed ({error})") from error

    def _check_result(self, entry: Entry, report: wire.BatchResult, keep_receipt: bool, before: Head | None) -> Result:
        if report.code is not None:
            return wire.refusal(report.code, report.detail or report.code, report.tip)
        receipt = self._receipt_of(entry, report.receipt or b"", before)
        return Accepted(receipt.index, entry.id, report.duplicate, receipt if keep_receipt else None)

    def _receipt_of(self, entry: Entry, data: bytes, before: Head | None) -> Receipt:
        """Verify that `data` is the receipt of an entry that was just submitted."""
        receipt = self._verifier.receipt(data, before)
        expect(receipt.entry_id == entry.id, "it is the receipt of another entry")
        if receipt.entry.leaf == entry.leaf or isinstance(entry.body, Genesis):
            return receipt
        # The same text was logged before. Its signature must be by the key that its writer held then.
        try:
            rights = self._grant_chain(before=receipt.index).rights(entry.writer or "")
            authorize(receipt.entry, rights, "WRITE")
        except Refused as refusal:
            if refusal.code in ("bad_token", "token_needed"):
                raise
            raise wrong_answer("the entry is logged with a signature that is not its writer's") from refusal
        return receipt
