"""The routes by which parties join a log that was started from its owner's genesis entry."""

import secrets
import threading

import msgspec

from moorlog.errors import InputError, NotFound, Refused, Unavailable
from moorlog.parties.witness_list import check_signed_by_owner, with_witnesses
from moorlog.protocol.joining import MAX_WITNESS_LIST_BYTES, Introduction, WitnessList
from moorlog.server.http.responses import JSON, TEXT, Response, answer, document
from moorlog.server.http.router import Request, Route
from moorlog.server.service import Service
from moorlog.storage.locks import locked
from moorlog.tlog.policy import Policy
from moorlog.witness.client import logs_only
from moorlog.witness.policy_watch import PolicyWatch


class JoiningRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service
        # The lock is held while a list of witnesses is taken, which uses the nonce up.
        self._lock = threading.Lock()
        self._nonce = _new_nonce()
        self.routes = [
            Route("GET", "/v1/join", self.join, Introduction),
            Route("POST", "/v1/witnesses", self.witnesses, TEXT, body=JSON, body_limit=MAX_WITNESS_LIST_BYTES),
        ]

    async def join(self, request: Request) -> Response:
        """The log's keys and the receipt of its genesis entry, which `moorlog join` checks against a fingerprint."""
        self._check_is_open()
        log = self._service.log
        with log.store.snapshot() as snapshot:
            receipt = snapshot.receipt(0, log.newest_head(snapshot))
        policy = logs_only(log.policy).public_text(log.origin)
        return document(Introduction(policy, receipt.decode(), self._service.private, self._nonce))

    async def witnesses(self, request: Request) -> Response:
        """Add the witnesses that an owner has signed for to the policy, and take its quorum. None is ever removed."""
        watch = self._check_is_open()
        await self._service.workers.run(lambda: self._take(request.body, watch))
        return answer(b"")

    def _check_is_open(self) -> PolicyWatch:
        """Return the policy's watch. Raises `NotFound` unless the operator has left the witnesses to the owner."""
        service = self._service
        if service.policy_watch is None or not service.log.directory.genesis.exists():
            raise NotFound(
                "this server takes no parties: it is a mirror, or its directory lacks the file `genesis`, "
                "which the log's owner makes with `moorlog genesis`",
                "not_joinable",
            )
        return service.policy_watch

    def _take(self, body: bytes, watch: PolicyWatch) -> None:
        log = self._service.log
        try:
            sent = msgspec.json.decode(body, type=WitnessList)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"the list of witnesses is malformed: {error}") from error
        with log.store.snapshot() as snapshot:
            check_signed_by_owner(sent, snapshot)

        # A rotation holds the lock on the keys while it rewrites the policy.
        with self._lock, locked(log.directory.keys):
            if sent.nonce != self._nonce:
                raise Refused("the log has restarted or taken another list of witnesses; send it again", "stale_list")
            self._nonce = _new_nonce()
            # The file may hold an edit of the operator's, which must not be lost.
            _take_file(watch)
            policy = with_witnesses(log.policy, Policy(sent.policy))
            self._service.check_policy(policy)
            log.directory.save_policy(policy.text)
            _take_file(watch)


def _take_file(watch: PolicyWatch) -> None:
    watch.check()
    if watch.problem is not None:
        raise Unavailable("the log's policy file is bad, and its operator has to mend it", "bad_policy")


def _new_nonce() -> str:
    return secrets.token_hex(16)
