"""Looking after a log's directory: `init`, `check`, `backup`, `restore` and `rotate`.

Each command imports the log after `require_posix`, so that its help works on any system.
"""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moorlog.cli import options, output
from moorlog.errors import Damaged, InputError
from moorlog.log.directory import Directory
from moorlog.sources.locations import is_store
from moorlog.storage.posix import require_posix
from moorlog.text import counted
from moorlog.tlog.head import Head
from moorlog.tlog.keyfile import PrivateKey
from moorlog.tlog.policy import Policy
from moorlog.tlog.text import to_base64


def init(
    directory: options.DirArgument,
    origin: Annotated[str | None, Option(help="The log's name for good, such as example.com/log.")] = None,
    genesis: Annotated[
        Path | None, Option(metavar="FILE", help="Start from the owner's first entry, with no key but the log's.")
    ] = None,
    owner_key: Annotated[
        str | None, Option(metavar="KEY", help="The owner's private key, which then stays outside DIR.")
    ] = None,
    key_name: options.KeyNameOption = None,
    log_key: Annotated[
        str | None, Option(metavar="KEY", help="Sign heads with this PKCS#11 URI or Vault key, not a new file.")
    ] = None,
    private: Annotated[bool, Option("--private", help="Serve entries only to keys that hold READ.")] = False,
    ml_dsa: Annotated[bool, Option("--ml-dsa", help="Sign heads with ML-DSA-44 as well as Ed25519.")] = False,
    no_index: Annotated[
        bool, Option("--no-index", help="Prove no groups of runs, so that 0.1.0 can open and audit the log.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Make a new log, with its keys and policy."""
    require_posix("making a log")
    from moorlog.log import create
    from moorlog.log.genesis import load_genesis

    owner = None
    if owner_key:
        owner = options.load_key(owner_key, key_name)
    signer = None
    if log_key:
        signer = options.load_key(log_key, load_genesis(genesis).body.origin if genesis else origin)
    if isinstance(signer, PrivateKey):
        raise InputError("--log-key takes a key in a token or in Vault; without it, a key file is made in DIR")
    policy = create.init(
        directory,
        origin,
        genesis=genesis,
        owner_key=owner,
        log_key=signer,
        private=private,
        ml_dsa=ml_dsa,
        index=not no_index,
    )
    origin = policy.origins[0]
    output.warn_of_url_as_origin(origin)
    if as_json:
        output.print_json({"origin": origin, "policy": str(directory / "policy"), "log_key": str(policy.logs[0].key)})
    elif genesis is not None:
        output.line(f"made the log {origin} in {directory}")
        output.line(f"serve it, give everyone its URL, and keep {directory / 'keys'}/*.key secret")
    else:
        output.line(f"made the log {origin} in {directory}")
        output.line(f"give verifiers {directory / 'policy'}, and keep {directory / 'keys'}/*.key secret")


def check(
    directory: options.DirArgument,
    cross_check: Annotated[bool, Option("--cross-check", help="Have pymerkle recompute the root too.")] = False,
    repair: Annotated[
        bool, Option("--repair", help="First make the hashes, indexes and map anew from the entries.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Recheck every entry, hash and index of a store."""
    require_posix("checking a store")
    from moorlog.log.recovery.check import check as check_store
    from moorlog.log.recovery.check import repair as repair_store

    if repair:
        with output.progress("Rebuilding") as progress:
            old = repair_store(directory, progress=progress)
        output.notice("note", f"the store was rebuilt; the old one is in {old}, to delete once the check passes")
    with output.progress("Checking") as progress:
        report = check_store(directory, cross_check=cross_check, progress=progress)
    if as_json:
        output.print_json({"ok": True, **report._asdict()})
    else:
        summary = f"ok: {report.size} entries and {counted(report.runs, 'run')}, root {to_base64(report.root)}"
        if report.cross_checked:
            summary += "; pymerkle agrees"
        output.line(summary)


def backup(
    directory: options.DirArgument,
    out: Annotated[Path, Argument(help="A new directory for the backup.")],
    keys: Annotated[bool, Option("--keys", help="Put the private keys in it too.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Copy one moment of a log, which may be serving."""
    require_posix("backing up a log")
    from moorlog.log.recovery.backup import backup as make_backup

    head = make_backup(directory, out, keys=keys)
    if as_json:
        output.print_json({"ok": True, "origin": head.origin, "size": head.size, "root": head.root, "keys": keys})
    else:
        output.line(f"backed up {head.size} entries to {out}, {'with' if keys else 'without'} the private keys")


def restore(
    source: Annotated[
        str, Argument(metavar="BACKUP", help="A backup or any other copy: a directory, tiles, a URL or s3://BUCKET.")
    ],
    directory: Annotated[Path, Argument(metavar="DIR", help="A new directory, or the log's own.")],
    policy: Annotated[Path | None, Option(help="The policy for a new DIR. By default, the backup's.")] = None,
    private: Annotated[bool, Option("--private", help="Make a new DIR private, whatever the copy says.")] = False,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Verify a copy of a log, and make DIR hold all of it. A sound store only gains what it lacks."""
    require_posix("restoring a log")
    from moorlog.log.recovery.backup import restore as restore_copy
    from moorlog.log.recovery.replay import BadEntry
    from moorlog.log.sequencing.released_file import ReleasedFile
    from moorlog.sources.copies import open_copy

    target = Directory(directory)
    knows_released_head = bool(ReleasedFile(target).read())  # This is read first, since a restore writes it.
    source_directory = None
    if is_store(source):
        source_directory = Directory(source)
        source_directory.check_is_log()
    policy_file = _choose_policy(target, source_directory, policy)
    if policy and Policy.load(policy).text != Policy.load(policy_file).text:
        raise InputError(f"{directory} goes by its own policy; to use {policy}, copy it over {target.policy}")
    reader, token = options.load_reader(key, key_name)
    with (
        open_copy(source, Policy.load(policy_file), reader, token, private=private) as read_copy,
        output.progress("Restoring") as progress,
    ):
        copy = read_copy()
        try:
            done = restore_copy(copy, directory, source_directory, progress)
        except BadEntry as error:
            raise Damaged(f"{copy.name} is damaged, and nothing was restored: {error}") from error

    if done.replaced:
        output.notice("note", f"the damaged store is kept in {done.replaced}")
    if done.behind:
        output.notice("warning", done.behind)
    elif not knows_released_head and not target.bucket.exists():
        output.notice(
            "warning",
            "if the log grew after this copy was made, signing here forks it; first restore again from its newest "
            "copy, or serve it with its witnesses or its bucket",
        )
    if _has_unknown_log_signature(copy.heads[0]):
        output.notice(
            "warning",
            "the copy's head has a signature in the log's name by a key that the policy lacks, so a new store will not "
            "sign with that key; if it should, add its `log` line, and restore into a new directory",
        )
    if done.gained_index:
        output.notice("note", "the copy is of an indexed log, so this store is now indexed, and 0.1.0 cannot open it")
    elif not done.indexed:
        output.notice(
            "note",
            "the log has no index; if it was upgraded after this copy, restore from a newer one, "
            "and run `moorlog upgrade` again only if there is none",
        )
    if target.copy.exists():
        output.notice("note", f"{directory} is a backup or a mirror, and stays one; restore elsewhere to make a log")
    elif not target.key_file("log").exists():
        output.notice("note", f"to sign, it needs the log's key in {target.key_file('log')}")
    if as_json:
        behind = bool(done.behind)
        output.print_json(
            {"ok": True, "size": done.size, "added": done.added, "behind": behind, "indexed": done.indexed}
        )
    else:
        output.line(f"{directory} holds {done.size} verified entries, {done.added} of them restored now")


def _choose_policy(target: Directory, source: Directory | None, given: Path | None) -> Path:
    """Return the policy that a restore trusts: the target's own, or else the one given, or else the backup's."""
    if target.policy.exists():
        return target.policy
    if given:
        return given
    if source:
        return source.policy
    raise InputError("only a backup or a mirror's directory says which key is the log's; give --policy")


def _has_unknown_log_signature(head: Head) -> bool:
    """Return whether a key that the policy lacks has signed the head in the log's name."""
    for line in head.signatures:
        is_known = any(line.names(key) for key in head.log_keys)
        if line.name == head.origin and not is_known:
            return True
    return False


def rotate(
    directory: options.DirArgument,
    key: Annotated[
        str | None,
        Option("--log-key", metavar="KEY", help="Change to this key file, PKCS#11 URI or Vault key, not a new file."),
    ] = None,
    retire: Annotated[bool, Option("--retire", help="End the rotation: stop signing with the old key.")] = False,
    if_ready: Annotated[bool, Option("--if-ready", help="Do not retire it while a witness lacks the new key.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Change the log's key, even while it serves. Both keys sign until --retire, and old receipts stay valid."""
    require_posix("rotating a log's key")
    from moorlog.log.directory import Directory
    from moorlog.log.key_rotation import add_keys, retire_keys
    from moorlog.witness.collect.key_check import check_witnesses_know

    if retire and key is not None:
        raise InputError("--log-key starts a rotation, and --retire ends one; give one of them")
    if if_ready and not retire:
        raise InputError("--if-ready goes with --retire")
    check_witnesses = partial(check_witnesses_know, Directory(directory), must_know=if_ready)
    keys = retire_keys(directory, check_witnesses) if retire else add_keys(directory, key)
    if as_json:
        field = "retired" if retire else "added"
        output.print_json({"ok": True, field: [str(each) for each in keys]})
    elif retire:
        output.line(f"no longer signing with {', '.join(each.label for each in keys)}")
        output.line("keep the old `log` lines in every policy, for the receipts that those keys signed")
        output.notice("note", "a mirror or client that now rejects the log's heads needs the new line, and a restart")
    else:
        for each in keys:
            output.line(f"log {each}")
        output.notice("note", "add this to the policy of every verifier, witness, mirror and runtime")
        output.notice(
            "note",
            "restart each mirror, running command, and client that was not given its policy's path; "
            "then `rotate --retire`",
        )
        if Directory(directory).genesis.exists():
            output.notice("note", "parties that joined give the new vkey to `join` or `add` again, with --log-vkey")
