"""Making a new log. Any system can import this module, so that `init` can say that it needs POSIX."""

from moorlog.errors import InputError, VerificationError
from moorlog.evidence.entry import Entry
from moorlog.evidence.models import Grant
from moorlog.files import StrPath, claim_directory, sync_directory, write_new
from moorlog.log.directory import Directory
from moorlog.log.genesis import load_genesis, owner_of, sign_genesis
from moorlog.log.sequencing.released_file import ReleasedFile
from moorlog.storage.posix import require_posix
from moorlog.tlog.head import Head, TreeState, sign_head
from moorlog.tlog.keyfile import PrivateKey
from moorlog.tlog.keys import Algorithm, Signer, check_name
from moorlog.tlog.merkle import EMPTY_ROOT
from moorlog.tlog.policy import Policy

_FIRST_WRITER = "writer"


def init(
    path: StrPath,
    origin: str | None = None,
    *,
    genesis: Entry | StrPath | None = None,
    owner_key: Signer | None = None,
    log_key: Signer | None = None,
    private: bool = False,
    ml_dsa: bool = False,
    index: bool = True,
) -> Policy:
    """Make a log in a new or empty directory, and return its policy.

    Keys that are not given are generated into `keys/`; given ones stay where they are. A key named
    `writer` is granted WRITE. With `ml_dsa`, heads carry an ML-DSA-44 signature too. With `index=False`, the log
    proves no groups of runs, and moorlog 0.1.0 can open and audit it.

    `log_key` signs its heads. A `private` log serves entries only to keys that hold READ.

    `genesis` is a first entry that the owner signed elsewhere, or its file, in place of `origin` and `owner_key`.
    The directory then has no owner's key and no writer's, and its server takes witnesses from the owner.

    Raises `InputError` if the directory is not empty, if the origin or a key is unfit, or if the system is not POSIX.
    After any error, the directory is as it was.
    """
    require_posix("making a log")

    # 1. Check and sign all that can be before touching the disk, so that bad input leaves nothing behind.
    if genesis is not None:
        first = _given_genesis(genesis, origin, owner_key)
        origin = first.body.origin
        check_origin(origin, log_key)
        entries = [first]
        other_keys = {}
    elif origin is not None:
        check_origin(origin, log_key)
        other_keys = {"owner": owner_key or PrivateKey.generate("owner"), "writer": PrivateKey.generate(_FIRST_WRITER)}
        entries = _first_entries(origin, other_keys["owner"], other_keys["writer"])
    else:
        raise InputError("a new log takes a name (--origin), or its owner's genesis entry (--genesis)")
    signers_by_role = {"log": log_key or PrivateKey.generate(origin)}
    if ml_dsa:
        signers_by_role["log-ml-dsa"] = PrivateKey.generate(origin, Algorithm.ML_DSA_44)
    signers = list(signers_by_role.values())
    log_lines = "".join(f"log {signer.key}\n" for signer in signers)
    policy = Policy(log_lines + "quorum none\n")
    _check_signers(origin, signers, policy)

    # 2. Write the keys and the policy. They are durable before the store holds anything that they signed.
    directory = Directory(path)
    markers = [directory.private, directory.indexed, directory.genesis]
    contents = [directory.data, directory.released, directory.policy, *markers]
    with claim_directory(directory.path, "log", directory.keys.name, contents):
        for role, signer in signers_by_role.items():
            directory.save_key(role, signer, secret=signer is not log_key)
        for role, signer in other_keys.items():
            directory.save_key(role, signer, secret=signer is not owner_key)
        if genesis is not None:
            write_new(directory.keys / "owner.pub", f"{owner_of(entries[0])}\n".encode())
            write_new(directory.genesis, bytes(entries[0]))
        sync_directory(directory.keys)
        directory.save_policy(policy.text)
        if private:
            write_new(directory.private, b"")
        if index:
            write_new(directory.indexed, b"")

        # 3. Make the store. A crash before its first head is committed leaves a directory that cannot sign.
        _create_store(directory, origin, signers, entries, private, index)
        sync_directory(directory.path.parent)
        if private:
            directory.data.chmod(0o700)
    return policy


def _given_genesis(source: Entry | StrPath, origin: str | None, owner_key: Signer | None) -> Entry:
    """Return the owner's genesis entry. Raises `InputError` if it is none, or the other arguments compete with it."""
    if owner_key is not None:
        raise InputError("give the owner's genesis entry or the owner's key, and not both")
    genesis = source if isinstance(source, Entry) else load_genesis(source)
    owner_of(genesis)
    if origin not in (None, genesis.body.origin):
        raise InputError(f"the genesis entry is for the log {genesis.body.origin!r}, not {origin!r}")
    return genesis


def check_origin(origin: str, log_key: Signer | None = None) -> None:
    """Raise `InputError` unless a log, with this key if one is given, can have this origin."""
    try:
        check_name(origin)
    except InputError as error:
        raise InputError(f"the origin is also the log key's name, and {error}") from error
    if log_key is None:
        return
    if log_key.key.name != origin or log_key.key.algorithm != Algorithm.ED25519:
        raise InputError(f"the log's key must be an Ed25519 key named after the origin, {origin!r}")


def _check_signers(origin: str, signers: list[Signer], policy: Policy) -> None:
    """Try the signers on the head of the empty tree, which is consistent with every later head."""
    try:
        Head(sign_head(TreeState(origin, 0, EMPTY_ROOT), signers), policy)
    except (InputError, VerificationError) as error:
        raise InputError(f"the log's signer makes bad signatures: {error}") from error


def _first_entries(origin: str, owner: Signer, writer: Signer) -> list[Entry]:
    """Return the genesis entry, which names the owner, and the owner's grant to the first writer."""
    if owner.key.name == _FIRST_WRITER:
        raise InputError("the owner's key cannot be named `writer`, which is the first writer's name")
    genesis = sign_genesis(origin, owner)
    grant = Grant(
        access="WRITE",
        key=str(writer.key),
        name=writer.key.name,
        origin=origin,
        previous=genesis.id,
        writer=owner.key.name,
    )
    return [genesis, Entry.sign(grant, owner)]


def _create_store(
    directory: Directory, origin: str, signers: list[Signer], entries: list[Entry], private: bool, indexed: bool
) -> None:
    """Make the store, and commit the first entries together with their head."""
    # Imported here, so that a system without LMDB gets as far as `require_posix`.
    from moorlog.log.store.store import Settings, Store

    vkeys = tuple(str(signer.key) for signer in signers)
    store = Store.create(directory.data, Settings(origin, vkeys, private), indexed=indexed)
    try:
        with store.append() as appender:
            for entry in entries:
                appender.add(entry)
            appender.flush()
            state = TreeState(origin, appender.tree.size, appender.tree.root)
            appender.put("meta", b"head", sign_head(state, signers))
    finally:
        store.close()
    ReleasedFile(directory).write(appender.tree)
