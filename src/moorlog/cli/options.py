"""Options that several commands share, and how they are read."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from typer import Argument, Option

import moorlog
from moorlog.errors import InputError
from moorlog.evidence.digest import FindSalt, digest_state
from moorlog.evidence.keyed_names import keyed_name
from moorlog.files import StrPath, read_file
from moorlog.signers.locations import open_key
from moorlog.storage.posix import IS_POSIX
from moorlog.text import decode_saved
from moorlog.tlog.keys import Signer
from moorlog.tlog.policy import Policy
from moorlog.verify.trust import Trust

if TYPE_CHECKING:
    from moorlog.runtime.log import Log
    from moorlog.runtime.records.store import RecordStore


def _unless_trust(context: typer.Context, policy: Path | None) -> Path | None:
    """Return the value of `--policy`, but ignore its environment variable if there is a trust file."""
    has_trust = _is_on_command_line(context, "trust") or bool(os.environ.get("MOORLOG_TRUST"))
    if has_trust and not _is_on_command_line(context, "policy"):
        return None
    return policy


def _unless_policy_flag(context: typer.Context, trust: Path | None) -> Path | None:
    """Return the value of `--trust`, but ignore its environment variable if `--policy` was typed."""
    if _is_on_command_line(context, "policy") and not _is_on_command_line(context, "trust"):
        return None
    return trust


def _is_on_command_line(context: typer.Context, name: str) -> bool:
    # Options that were typed are read before the others, so an option with no source yet was not typed.
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


LogOption = Annotated[str, Option("--log", envvar="MOORLOG_LOG", metavar="LOG", help="The log's directory or URL.")]
KeyOption = Annotated[
    str | None,
    Option(
        "--key",
        envvar="MOORLOG_KEY",
        metavar="KEY",
        help="A key file, a PKCS#11 URI or vault:MOUNT/KEY. A log's directory has its own by default.",
    ),
]
KeyNameOption = Annotated[
    str | None,
    Option("--key-name", envvar="MOORLOG_KEY_NAME", help="The name of a PEM, PKCS#11 or Vault key, if not its own."),
]
LogPolicyOption = Annotated[
    Path | None,
    Option(
        "--policy",
        envvar="MOORLOG_POLICY",
        callback=_unless_trust,
        help="The log and witnesses to trust. Without it, you take the server's word.",
    ),
]
OptionalPolicyOption = Annotated[
    Path | None,
    Option("--policy", envvar="MOORLOG_POLICY", callback=_unless_trust, help="The logs and witnesses to trust."),
]
TrustFileOption = Annotated[
    Path | None,
    Option(
        "--trust",
        envvar="MOORLOG_TRUST",
        callback=_unless_policy_flag,
        help="A trust file, in place of a policy, an owner and auditors.",
    ),
]
PolicyOfTrustOption = Annotated[
    Path | None,
    Option(
        "--trust",
        envvar="MOORLOG_TRUST",
        callback=_unless_policy_flag,
        help="A trust file, of which only the policy is used here.",
    ),
]
OwnerOption = Annotated[
    list[str] | None,
    Option("--owner", metavar="VKEY", help="The log's first owner. Believe only keys that it granted."),
]
OutOption = Annotated[Path | None, Option(help="Write to this file, not to stdout.")]
DirArgument = Annotated[Path, Argument(metavar="DIR", help="The log's directory.")]
TimeoutOption = Annotated[str, Option(metavar="DURATION", help="How long to wait for witnesses.")]
SaltOption = Annotated[
    str | None, Option("--salt", metavar="SALT", help="The secret of a salted digest: a file of random bytes, or hex.")
]
RecordsOption = Annotated[
    str | None,
    Option("--records", envvar="MOORLOG_RECORDS", metavar="STORE", help="The record store: a directory or s3:// URL."),
]
NameSecretOption = Annotated[
    Path | None,
    Option(
        "--secret", metavar="FILE", help="The secret that keeps ids out of the log. Every byte counts, even a newline."
    ),
]
OmitOption = Annotated[
    list[str] | None, Option(metavar="NAME", help="Record no value of a field with this name. Repeatable.")
]
OutboxOption = Annotated[Path | None, Option(metavar="DIR", help="The agent's outbox, if not the default one.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]

T = TypeVar("T")
_HEX_SALT = re.compile(r"([0-9a-fA-F]{2}){16,}")
_MAX_SALT_BYTES = 4096
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
# The verify page takes the same words: see `server/static/form/more-checks.js`.
_UNIT_WORDS = {
    "ms": "ms|milliseconds?",
    "s": "s|secs?|seconds?",
    "m": "m|mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
    "w": "w|weeks?",
}
_DURATION_PART = r"([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*([a-zA-Z]+)[\s,]*"


def open_log(
    log: str,
    key: StrPath | None,
    key_name: str | None,
    policy: Path | None,
    owner: list[str] | None = None,
    *,
    trust: Path | None = None,
    records: "RecordStore | str | None" = None,
) -> "Log":
    """Connect to the log that the options name."""
    signer, token = load_reader(key, key_name)
    pinned_owner = only(owner, "--owner")
    trusted = load_trusted(policy, trust)
    return moorlog.connect(
        log,
        key=signer,
        next_key=_next_key(signer),
        policy=trusted if isinstance(trusted, Policy) else None,
        trust=trusted if isinstance(trusted, Trust) else None,
        owner=pinned_owner,
        token=token,
        retry_for=retry_for(),
        records=records,
    )


def _next_key(signer: Signer | None) -> Signer | None:
    """Return the key that `MOORLOG_NEXT_KEY` names. If it has no name of its own, it gets that of `signer`."""
    location = os.environ.get("MOORLOG_NEXT_KEY")
    if signer is None or not location:
        return None
    return load_key(location, signer.key.name)


def load_trusted(policy: Path | None, trust: Path | None) -> Policy | Trust | None:
    """Return what `--policy` or `--trust` names, or None. Raise `InputError` if both flags are given."""
    if policy is not None and trust is not None:
        raise InputError("a trust file holds its own policy; give --trust or --policy, and not both")
    if trust is not None:
        return Trust.load(trust)
    if policy is not None:
        return Policy.load(policy)
    return None


def require_trusted(policy: Path | None, trust: Path | None) -> Policy | Trust:
    """Return what `--policy` or `--trust` names. Raise `InputError` unless there is exactly one."""
    trusted = load_trusted(policy, trust)
    if trusted is None:
        raise InputError("give a trust file (--trust) or a policy (--policy), from someone you trust")
    return trusted


def require_policy(policy: Path | None, trust: Path | None) -> Policy:
    """Return the policy that `--policy` names, or that of the trust file. Raises as `require_trusted` does."""
    trusted = require_trusted(policy, trust)
    if isinstance(trusted, Trust):
        return trusted.policy
    return trusted


def load_reader(key: StrPath | None, key_name: str | None) -> tuple[Signer | None, str | None]:
    """Return the key and the token that were given, either of which reads a private log."""
    token = os.environ.get("MOORLOG_TOKEN") or None
    if key is None:
        return None, token
    return load_key(key, key_name), token


def retry_for() -> float:
    """Return for how many seconds to retry a server that is unavailable."""
    return duration(os.environ.get("MOORLOG_RETRY_FOR") or "10s")


def load_key(location: StrPath, name: str | None = None) -> Signer:
    """Return what `open_key` does. A file's password comes from the environment or, on a terminal, from a prompt."""
    try:
        return open_key(location, name=name, password=os.environ.get("MOORLOG_KEY_PASSWORD"))
    except InputError as error:
        if error.code != "password_needed" or not sys.stdin.isatty():
            raise
    password = typer.prompt("The key's password", hide_input=True, err=True)
    return open_key(location, name=name, password=password)


def load_salt(salt: str | None) -> bytes | None:
    """Return the salt that `--salt` gives: hex digits, or a file that holds hex digits or the bytes themselves."""
    if salt is None:
        return None
    if _HEX_SALT.fullmatch(salt):
        return bytes.fromhex(salt)
    if not os.path.exists(salt):  # noqa: PTH110 - Path.exists raises on an overlong name
        raise InputError("--salt takes a file of random bytes, or at least 32 hex digits; this is neither")
    data = read_file(salt, "salt", _MAX_SALT_BYTES)
    text = decode_saved(data, "replace").strip()
    if _HEX_SALT.fullmatch(text):
        return bytes.fromhex(text)
    return data


def name_in_log(name: str, secret: Path | None) -> str:
    """Return what the log calls a run or a group: with `--secret` its keyed name, and otherwise the name itself."""
    if secret is None:
        return name
    return keyed_name(name, read_secret(secret))


def read_secret(path: Path) -> bytes:
    """Return the bytes of the file that `--secret` names. None is stripped, since random bytes may end in any."""
    return read_file(path, "secret", _MAX_SALT_BYTES)


def state_salts(salt: str | None, records: str | None) -> bytes | FindSalt | None:
    """Return the salt that `--salt` gives or, without one, a way to find each state's in the record store."""
    if salt is not None or records is None:
        return load_salt(salt)
    return moorlog.RecordStore(records, create=False).salt_finder()


def only(given: list[T] | None, flag: str) -> T | None:
    """Return a flag's one value, or None if it has none. Raise `InputError` if it has several.

    This is for a flag that states a demand, where letting the last value win would silently drop the others.
    """
    if not given:
        return None
    if len(given) > 1:
        raise InputError(f"{flag} can be given only once")
    return given[0]


def read_input(path: Path, what: str, limit: int) -> bytes:
    """Return the bytes of the file that an argument names, in which `-` means stdin. Raises as `read_file` does."""
    if str(path) != "-":
        return read_file(path, what, limit)
    data = sys.stdin.buffer.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"stdin is over the limit of {limit:,} bytes for a {what}")
    return data


def input_state(path: Path) -> Path | bytes:
    """Return the state that an argument names, in which `-` means stdin.

    A state may be larger than memory, so it stays a path wherever stdin has one. On Windows it has none.
    """
    if str(path) != "-":
        return path
    if IS_POSIX:
        return Path("/dev/stdin")
    return sys.stdin.buffer.read()


def duration(text: str) -> float:
    """Return the seconds in a text such as `90`, `1h30m` or `2 days`, or raise `InputError`."""
    refusal = InputError(f"{text!r} is not a duration such as 90s, 15m, 12h or '7 days'")
    # A last number counts as seconds only in the short form, since `1 hour 30` would mean minutes.
    ends_in_seconds = re.fullmatch(r"(?:[0-9.]+(?:ms|[smhdw]))*[0-9.]+", text) is not None
    with_units = f"{text}s" if ends_in_seconds else text.strip()
    if not re.fullmatch(f"({_DURATION_PART})+", with_units):
        raise refusal
    seconds = 0.0
    for amount, word in re.findall(_DURATION_PART, with_units):
        units = [unit for unit, words in _UNIT_WORDS.items() if re.fullmatch(words, word.lower())]
        could_mean_months = word == "M"
        if not units or could_mean_months:
            raise refusal
        seconds += float(amount) * _UNIT_SECONDS[units[0]]
    return seconds


def period(text: str) -> float:
    """Return the seconds in a duration that something is repeated at or waited for, or raise `InputError`."""
    seconds = duration(text)
    if not _UNIT_SECONDS["ms"] <= seconds <= 365 * _UNIT_SECONDS["d"]:
        raise InputError(f"{text!r} must be between 1ms and 365d")
    return seconds


def parse_digest(value: str | None, flag: str) -> str | None:
    """Return the digest that a FILE|DIGEST option stands for. Raises InputError if it looks like neither."""
    if value is None:
        return None
    if os.path.exists(value):  # noqa: PTH110 - Path.exists raises on an overlong name
        return digest_state(Path(value)).value
    if ":" not in value:
        raise InputError(f"{flag} takes a file or a digest such as sha256:HEX, and there is no file {value!r}")
    return value
