"""A writer's key that is made inside an enclave, with the quote that says so."""

import time
from collections.abc import Callable

from moorlog.errors import InputError, VerificationError
from moorlog.evidence.computation import Provenance, optional_digest
from moorlog.evidence.digest import State
from moorlog.evidence.fields import check_digest
from moorlog.files import StrPath
from moorlog.runtime.enclave.tsm import tsm_quote
from moorlog.runtime.records.store import RecordStore
from moorlog.tlog.keyfile import PrivateKey
from moorlog.verify.attestation.binding import quote_digest, report_data
from moorlog.verify.attestation.inputs import read_collateral, read_quote, read_test_root
from moorlog.verify.verdict import CheckedQuote, Given


class EnclaveKey:
    """A `Signer` for `connect(key=...)`. Each checkpoint that it signs names its `quote` and its `policy`.

    It is new each time and cannot be saved, so the log's owner must grant each `key`.

    `name` is the writer's name, and `origin` the log's. `policy` is what this code enforces: a digest, or a state to
    digest. The quote is kept in `records`, from which cases take it. `collateral` is JSON as bytes or a file, or a
    function that returns it for a quote. `get_quote` returns a quote that holds the 64 bytes it is given. Raises
    `VerificationError` if the quote does not hold now, under Intel's root or `test_root`.

    Attributes:
        key: The public key, for the owner to grant.
        origin: The log that the key was made for.
        policy: The policy's digest.
        quote: The enclave's quote.
    """

    def __init__(
        self,
        name: str,
        *,
        origin: str,
        policy: State,
        records: RecordStore | StrPath,
        collateral: Given | Callable[[bytes], Given],
        get_quote: Callable[[bytes], bytes] = tsm_quote,
        test_root: Given | None = None,
    ) -> None:
        policy_digest = optional_digest(policy)
        if not policy_digest:
            raise InputError("an enclave's key takes the policy that its code enforces, or that policy's digest")
        check_digest(policy_digest, "the policy")
        self.origin = origin
        self.policy: str = policy_digest
        self._private_key = PrivateKey.generate(name)
        self.key = self._private_key.key
        self._records = records if isinstance(records, RecordStore) else RecordStore(records)
        self._collateral = collateral
        self._test_root = read_test_root(test_root)
        self._report_data = report_data(origin, self.key, self.policy)
        self.quote = read_quote(get_quote(self._report_data))
        self._quote_digest = quote_digest(self.quote)
        self.renew_collateral()

    def renew_collateral(self) -> CheckedQuote:
        """Read the collateral again, check the quote with it, and keep both. Return what the quote says now.

        Collateral lasts about a month, so call this daily. If it raises, as making the key does, nothing is kept.
        """
        from moorlog.verify.attestation.quotes import check_quote  # It needs an extra.

        given = self._collateral(self.quote) if callable(self._collateral) else self._collateral
        collateral = read_collateral(given)
        checked = check_quote(self.quote, collateral, int(time.time()), self._test_root)
        if checked.report_data != self._report_data.hex():
            raise VerificationError("the quote does not hold the 64 bytes that it was asked for", "bad_quote")
        self._records.quotes.add(self.quote, collateral)
        return checked

    def sign(self, message: bytes) -> bytes:
        """Return the raw signature over `message`."""
        return self._private_key.sign(message)

    def with_quote(self, origin: str, provenance: Provenance) -> Provenance:
        """Return a checkpoint's provenance with this key's quote and policy.

        Raises `InputError` if it names others, or is for another log, since that checkpoint would not be attested.
        """
        if origin != self.origin:
            raise InputError(f"this enclave's key was made for the log {self.origin!r}, not {origin!r}")
        for name, own in (("policy", self.policy), ("attestation", self._quote_digest)):
            given = optional_digest(provenance.get(name))
            if given and given != own:
                raise InputError(f"this enclave's key is bound to the {name} {own}; for another, make a new key")
        return {**provenance, "policy": self.policy, "attestation": self._quote_digest}

    def __repr__(self) -> str:
        return f"<EnclaveKey {self.key.label}>"
