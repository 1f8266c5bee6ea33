"""`connect`: opening a log in a directory or at a URL."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from moorlog.errors import InputError
from moorlog.evidence.canonical import load_canonical_json
from moorlog.files import StrPath
from moorlog.runtime.log import Log
from moorlog.runtime.records.store import RecordStore
from moorlog.signers.locations import open_key
from moorlog.tlog.keyfile import load_public_key
from moorlog.tlog.keys import PublicKey, Signer
from moorlog.tlog.policy import Policy
from moorlog.verify import KeySource
from moorlog.verify.trust import Trust


def connect(
    log: StrPath | Sequence[str],
    *,
    key: Signer | StrPath | None = None,
    next_key: Signer | StrPath | None = None,
    policy: Policy | StrPath | None = None,
    owner: KeySource | None = None,
    trust: Trust | StrPath | None = None,
    token: str | None = None,
    retry_for: float = 10,
    log_key: Signer | StrPath | None = None,
    records: RecordStore | StrPath | None = None,
) -> Log:
    """Open the log in a directory or at a URL. Given several URLs of one log, use whichever answers.

    `key` signs entries: a `Signer`, a key file, a PKCS#11 URI or a key in Vault, and by default the directory's own.
    `next_key` takes its place once the owner has granted it, as in `Log.hold_next_key`.

    `policy` says which log to trust; without it, a server is taken at its word about its key. `owner` pins the key that
    began the log's grants, which then vouch for the writer's earlier keys; a directory knows its own. `trust` is a
    trust file, in place of both; `resume` then demands its auditors too.

    A private log is read with `key`, or with a `token`. A server that fails is tried again for `retry_for` seconds.
    `log_key` signs a directory's heads, where that key is not a file in it.

    `records` is a directory or an `s3://` URL in which to keep what each step did; without it, nothing is recorded.
    """
    load_canonical_json()
    policy_file = _absolute_path(policy)
    trust_file = _absolute_path(trust)
    signer = None if key is None else open_key(key)
    trusted = Policy.load(policy) if isinstance(policy, str | os.PathLike) else policy
    pinned_owner = None if owner is None else load_public_key(owner)
    if isinstance(trusted, Trust):
        raise InputError("give a trust file as trust=, and not as policy=")
    if trust is not None:
        trust = _load_trust(trust, trusted, pinned_owner)
        trusted = trust.policy
        pinned_owner = trust.owner
    if records is not None and not isinstance(records, RecordStore):
        records = RecordStore(records)
    if not isinstance(log, str | os.PathLike):
        log = _join_urls(log)
    if isinstance(log, str) and "://" in log:
        from moorlog.client.remote import RemoteLog

        remote = RemoteLog(log, trusted, signer, token, retry_for)
        remote.read_policy = _policy_reader(policy_file, trust_file)
        connection = Log(remote, signer, pinned_owner, records=records, trust=trust)
    else:
        connection = _open_directory(log, signer, trusted, pinned_owner, log_key, records, trust)
    connection.trust_file = trust_file
    if next_key is not None:
        try:
            connection.hold_next_key(next_key)
        except BaseException:
            connection.close()
            raise
    return connection


def _absolute_path(source: object) -> Path | None:
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else None


def _policy_reader(policy_file: Path | None, trust_file: Path | None) -> Callable[[], Policy] | None:
    """Return a function that reads the policy from the caller's file again, or None if it is in no file."""
    if policy_file is not None:
        return partial(Policy.load, policy_file)
    if trust_file is not None:
        return lambda: Trust.load(trust_file).policy
    return None


def _load_trust(source: Trust | StrPath, policy: Policy | None, owner: PublicKey | None) -> Trust:
    """Return a trust file. Raise `InputError` if the caller's other arguments compete with it."""
    if policy is not None or isinstance(source, Policy):
        raise InputError("a trust file holds its own policy; give trust= a trust file, or policy= a policy")
    trust = source if isinstance(source, Trust) else Trust.load(source)
    trust.check_owner(owner)
    return trust


def _join_urls(urls: Sequence[str]) -> str:
    if not urls or not all("://" in url for url in urls):
        raise InputError("a list of places for one log must be of URLs")
    return ",".join(urls)


def _open_directory(
    path: StrPath,
    signer: Signer | None,
    trusted: Policy | None,
    owner: PublicKey | None,
    log_key: Signer | StrPath | None,
    records: RecordStore | None,
    trust: Trust | None,
) -> Log:
    # These are imported here so that a client of a URL never loads the store.
    from moorlog.log.local import LocalLog

    local = LocalLog(path, log_key)
    if local.policy.witnesses:
        from moorlog.witness.collect.witnessed_log import WitnessedLog

        with closing(local):
            local = WitnessedLog(path, log_key)
    try:
        local.check_trusted(trusted)
        local.start_checking_reads()
    except BaseException:
        local.close()
        raise
    return Log(local, signer, owner, local.directory, records, trust)
