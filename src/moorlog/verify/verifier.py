"""`moorlog.verify`: check any proof file against a policy and the caller's demands."""

import os
from collections.abc import Iterable
from datetime import timedelta
from typing import SupportsBytes

from msgspec.structs import replace

from moorlog.errors import InputError, Unsupported, VerificationError
from moorlog.evidence.digest import FindSalt, State
from moorlog.evidence.index import as_group
from moorlog.files import StrPath, read_file
from moorlog.tlog.keyfile import load_public_key
from moorlog.tlog.keys import Algorithm, PublicKey
from moorlog.tlog.policy import Policy
from moorlog.verify.auditor_statement import AUDITOR_ALGORITHMS, MAX_STATEMENT_BYTES, AuditorStatement, is_statement
from moorlog.verify.demands import DemandedStatus, Demands
from moorlog.verify.msgpack_file import has_converted_line_ends
from moorlog.verify.proof_types import CASE, HISTORY, MAX_FILE_BYTES, ProofType, identify
from moorlog.verify.time.typed_time import TimeSource, posix_time, time_to_reach
from moorlog.verify.trust import Trust
from moorlog.verify.verdict import Given, Verdict

KeySource = PublicKey | StrPath
AuditorSource = KeySource | AuditorStatement

_WRITER_ALGORITHMS = (Algorithm.ED25519,)
# An input error with one of these codes does not mean that a proof was damaged.
_NOT_DAMAGE = ("bad_state", "unreadable", "missing_extra", "false_accusation")


def verify(
    proof: bytes | SupportsBytes | os.PathLike[str],
    policy: Policy | Trust,
    *,
    origin: str | None = None,
    group: str | None = None,
    run: str | None = None,
    checkpoint: str | None = None,
    absent: bool = False,
    status: DemandedStatus | None = None,
    state: State = None,
    allow_missing: bool = False,
    salt: bytes | FindSalt | None = None,
    signer: KeySource | Iterable[KeySource] | None = None,
    owner: KeySource | None = None,
    auditor: AuditorSource | Iterable[AuditorSource] | None = None,
    max_age: float | timedelta | None = None,
    as_of: TimeSource | None = None,
    written_by: TimeSource | None = None,
    require: str | Iterable[str] = (),
    beacon: Given | None = None,
    timestamp: Given | None = None,
    tsa_root: Given | None = None,
) -> Verdict:
    """Check a receipt, a credential, a history or a case. Return the verdict, or raise `VerificationError`.

    `proof` is the file's bytes, its `Path`, or an object such as a `Receipt`. `logged`, the policy's quorum, each claim
    that a key or a state is given for, and each claim in `require` must hold. A `Trust` in place of the policy also
    pins its origin, owner and auditors.

    `origin`, `group`, `run`, `checkpoint` and `status` say what the proof must be about. With `absent`, it must show
    that there is no such run or group.

    `signer` pins the keys that may have signed the entries, `owner` the key that began the log's grants, and `auditor`
    those that must have cosigned the head. Each is a `PublicKey`, a vkey or a file, and an auditor may be given by its
    statement.

    `state` is the state that the checkpoint must anchor, and `salt` is its salt. For a history, `state` may be a
    directory with one for each checkpoint, or for only some of them with `allow_missing`.

    `max_age` is how old cosignatures may be, in seconds. `as_of` is the time that the file must reach: a datetime with
    a zone, POSIX seconds, or text, in which a date alone means that day's end in UTC. Every step of a case must have
    existed by `written_by`. A `beacon`, and a `timestamp` with its authority's `tsa_root`, narrow the verdict's `time`.

    A fraud proof that holds raises `Misbehaviour`. A mistake in the arguments raises `InputError`. `outcome_of` and
    `summary_of` put any of these errors in the words of a verdict.
    """
    # 1. Read what the caller demands.
    if not isinstance(policy, Policy | Trust):
        raise InputError(
            "the policy must be a moorlog.Policy or Trust; Policy.load(path) or Trust.load(path) reads one"
        )
    signers = _load_keys(signer, "signer", _WRITER_ALGORITHMS)
    owners = _load_keys(owner, "owner", _WRITER_ALGORITHMS)
    auditors, vouched_auditors = _load_auditors(auditor)
    if isinstance(max_age, timedelta):
        max_age = max_age.total_seconds()
    if isinstance(require, str):
        require = [require]
    demands = Demands(
        origin=origin,
        group=None if group is None else as_group(group),
        run=run,
        checkpoint=checkpoint,
        absent=absent,
        status=status,
        state=state,
        allow_missing=allow_missing,
        salt=salt,
        signers=signers,
        owner=owners[0] if owners else None,
        auditors=auditors,
        vouched_auditors=vouched_auditors,
        max_age=max_age,
        as_of=None if as_of is None else time_to_reach(as_of),
        written_by=None if written_by is None else posix_time(written_by),
        require=tuple(require),
        beacon=beacon,
        timestamp=timestamp,
        tsa_root=tsa_root,
    )
    if isinstance(policy, Trust):
        demands = _add_trust(demands, policy)
        policy = policy.policy
    if origin is not None:
        policy.check_lists(origin)

    # 2. Find the type of the file, and run that type's verifier.
    data = _read_proof(proof)
    proof_type = identify(data)
    proof_type.check_size(data)
    verdict = _run_verifier(proof_type, data, policy, demands)

    # 3. Every claim that the caller demanded must be established.
    demands.check_met(verdict)
    return verdict


def _add_trust(demands: Demands, trust: Trust) -> Demands:
    """Return the demands with all that a trust file pins. Raise `InputError` if they name another owner."""
    trust.check_owner(demands.owner)
    require = demands.require
    # The caller's own pins hold for every kind of file, a receipt included.
    if demands.auditors:
        require += ("audited",)
    if demands.owner is not None:
        require += ("signed",)
    further_auditors = [key for key in demands.auditors if key not in trust.auditors]
    return replace(
        demands,
        trust=trust,
        origin=trust.origin,
        owner=trust.owner,
        auditors=(*trust.auditors, *further_auditors),
        vouched_auditors=tuple(key for key in demands.vouched_auditors if key not in trust.auditors),
        require=require,
    )


def _run_verifier(proof_type: ProofType, data: bytes, policy: Policy, demands: Demands) -> Verdict:
    """Return the verdict on a file. A proof that cannot be parsed has failed, so that raises `VerificationError`."""
    try:
        return proof_type.verify(data, policy, demands)
    except InputError as error:
        if isinstance(error, Unsupported) or error.code in _NOT_DAMAGE:
            raise
        if proof_type in (HISTORY, CASE) and has_converted_line_ends(data):
            converted = VerificationError(
                f"the {proof_type.name} is a binary file that was saved as text; copy it again, byte for byte",
                "malformed",
            )
            converted.details["cause"] = "saved_as_text"
            raise converted from error
        raise VerificationError(f"the {proof_type.name} is damaged: {error}", "malformed") from error


def _read_proof(proof: object) -> bytes:
    """Return the bytes of a proof that was given as a path or as bytes, or raise `InputError`."""
    if isinstance(proof, os.PathLike):
        return read_file(proof, "proof", MAX_FILE_BYTES)
    if not isinstance(proof, bytes | bytearray | memoryview | SupportsBytes):
        raise InputError("give the proof as bytes or as a pathlib.Path")
    data = bytes(proof)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"the proof is over the limit of {MAX_FILE_BYTES:,} bytes")
    return data


def load_auditor(source: AuditorSource) -> AuditorStatement | PublicKey:
    """Return the statement or the bare key that pins an auditor. Raise `InputError` if the source is neither."""
    if isinstance(source, AuditorStatement):
        return source
    try:
        return load_public_key(source)
    except InputError:
        # `Path.is_file` raises on an overlong name.
        if isinstance(source, PublicKey) or not os.path.isfile(source):  # noqa: PTH113
            raise
        if not is_statement(read_file(source, "auditor's statement", MAX_STATEMENT_BYTES)):
            raise
    return AuditorStatement.load(source)


def _load_auditors(
    sources: AuditorSource | Iterable[AuditorSource] | None,
) -> tuple[tuple[PublicKey, ...], tuple[PublicKey, ...]]:
    """Return the keys of all pinned auditors, and those of them that came with no statement."""
    if sources is None:
        return (), ()
    if isinstance(sources, AuditorStatement | PublicKey | str | os.PathLike):
        sources = [sources]
    pinned = [load_auditor(source) for source in sources]
    keys = [pin.key if isinstance(pin, AuditorStatement) else pin for pin in pinned]
    bare_keys = tuple(pin for pin in pinned if isinstance(pin, PublicKey))
    return _load_keys(keys, "auditor", AUDITOR_ALGORITHMS), bare_keys


def _load_keys(
    sources: KeySource | Iterable[KeySource] | None, role: str, algorithms: tuple[Algorithm, ...]
) -> tuple[PublicKey, ...]:
    """Return the keys pinned for a role. Raise `InputError` for an empty list, or a key that the role cannot have."""
    if sources is None:
        return ()
    if isinstance(sources, PublicKey | str | os.PathLike):
        sources = [sources]
    keys = tuple(load_public_key(source) for source in sources)
    if not keys:
        raise InputError(f"the list of {role} keys is empty; pin at least one, or give None to pin none")
    for key in keys:
        if key.algorithm not in algorithms:
            raise InputError(f"{key.label!r} is an {key.algorithm.name} key, which no {role} has")
    return keys
