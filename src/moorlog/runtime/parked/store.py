"""Parked conversations by key. Each key is one run, which holds its saves and claims in order."""

from typing import NamedTuple

import msgspec

from moorlog.errors import Conflict, InputError, Refused
from moorlog.evidence.formats.names import CLAIM_FORMAT, ENVELOPE_FORMAT
from moorlog.evidence.formats.parked.envelope import Envelope
from moorlog.evidence.formats.parked.rules import Claim, parked_run_id
from moorlog.evidence.formats.rule import BadTransition
from moorlog.files import StrPath
from moorlog.runtime.adapter.anchored_states import AnchoredStates, validate_state
from moorlog.runtime.log import Log
from moorlog.runtime.states import StateStore
from moorlog.verify.receipt import Receipt


class Token(msgspec.Struct, frozen=True):
    """The right to claim one save.

    Attributes:
        generation: The index of the save's entry in the log, which nothing else ever has.
    """

    generation: int


class Parked(NamedTuple):
    """A conversation that is parked.

    Attributes:
        envelope: The saved envelope.
        token: The token that claims it.
        receipt: The proof that the save is in the log.
    """

    envelope: Envelope
    token: Token
    receipt: Receipt


class TokenMismatch(Refused):
    """The token's envelope was claimed or replaced. Whoever gets this must not resume it."""

    code = "token_mismatch"


class ParkedStore:
    """Stores parked conversations by key, and lets each be claimed once.

    `log` anchors the envelopes. `states` keeps them, and is a `StateStore` or the directory of one.
    Threads and processes that share a writer's name and a state store may share its keys.
    """

    def __init__(self, log: Log, states: StateStore | StrPath) -> None:
        self._anchored = AnchoredStates(log, states)

    @staticmethod
    def run_id(key: str) -> str:
        """Return the id of the run that holds every save and claim of a key."""
        return parked_run_id(key)

    def save(self, key: str, envelope: Envelope) -> Parked:
        """Park an envelope under a key, and return it with the token that claims it.

        It replaces any envelope that the key has, whose token stops working. Raises `InvalidState` if it breaks a rule.
        """
        if not isinstance(envelope, Envelope):
            raise InputError(f"save takes an Envelope, not {type(envelope).__name__}; see Envelope.from_json")
        state = validate_state(ENVELOPE_FORMAT, envelope.to_json())
        run = self._anchored.log.run(self.run_id(key))
        while True:
            tip_before = run.tip
            try:
                receipt = self._anchored.append(run, state)
            except Conflict:
                # Another writer got in first. A save is unconditional, so it goes after that one.
                if run.refresh() == tip_before:
                    raise
            else:
                return Parked(state.parsed, Token(receipt.index), receipt)

    def load(self, key: str) -> Parked | None:
        """Return the envelope that waits under a key, checked against the log, or None if none does."""
        receipt = self._anchored.newest(self.run_id(key))
        if receipt is None or receipt.entry.checkpoint.state_format == CLAIM_FORMAT:
            return None
        envelope = self._anchored.read(receipt, ENVELOPE_FORMAT)
        return Parked(envelope, Token(receipt.index), receipt)

    def delete(self, key: str, token: Token) -> Receipt:
        """Claim an envelope and return the claim's receipt. All other holders of the token get `TokenMismatch`."""
        if not isinstance(token, Token):
            raise InputError(f"delete takes a Token, not {type(token).__name__}")
        run = self._anchored.log.run(self.run_id(key))
        tip = run.tip
        mismatch = f"no envelope of generation {token.generation} waits under {key!r}: it was claimed or replaced"
        if tip is None or tip.index != token.generation:
            raise TokenMismatch(mismatch)

        claim = validate_state(CLAIM_FORMAT, msgspec.json.encode(Claim(tip.entry_id)))
        try:
            return self._anchored.append(run, claim)
        except (Conflict, BadTransition) as error:
            # A bad transition here is a claim on top of a claim, by a token that no save gave out.
            raise TokenMismatch(mismatch) from error
