"""C2SP tlog-policy: which logs and witnesses a verifier trusts, and which sets of witnesses suffice."""

import os
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from moorlog.errors import InputError
from moorlog.file_kinds import name_wrong_kind
from moorlog.files import StrPath, read_file
from moorlog.text import decode_saved
from moorlog.tlog.keys import Algorithm, PublicKey
from moorlog.tlog.text import from_decimal

_MAX_FILE_BYTES = 1 << 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_COSIGNERS = (Algorithm.ED25519_COSIGNATURE, Algorithm.ML_DSA_44)


class Party(NamedTuple):
    """A log or a witness."""

    key: PublicKey
    url: str | None = None


class Group(NamedTuple):
    """Witnesses and earlier groups, by name, of which at least `threshold` must have cosigned."""

    threshold: int
    members: tuple[str, ...]


class Policy:
    """Which logs and witnesses a verifier trusts, parsed from the `text` of a C2SP tlog-policy file.

    Raises `InputError` if the text is malformed.

    Attributes:
        text: The text that it was parsed from.
        quorum: The name of the witness or the group that must cosign, or None for `quorum none`.
    """

    def __init__(self, text: str) -> None:
        """Parse a policy (C2SP tlog-policy, "Policy file syntax and structure").

        Raises `InputError`, which names the line, if it is malformed.
        """
        self.text = text
        self.logs: list[Party] = []
        self.witnesses: dict[str, Party] = {}
        self.groups: dict[str, Group] = {}
        self.quorum: str | None = None
        # Neither a key nor a member may appear twice, or one witness could count as two.
        self._materials: set[bytes] = set()
        self._members: set[str] = set()
        self._has_quorum = False
        for number, line in enumerate(text.split("\n"), 1):
            try:
                self._read_line(line)
            except InputError as error:
                raise InputError(f"line {number}: {error}") from error
        if not self._has_quorum:
            raise InputError("the policy has no quorum line; write `quorum none` if it needs no witnesses")

    @classmethod
    def load(cls, path: StrPath) -> "Policy":
        """Read a policy file. Raises `InputError`, which names the file, if it is unreadable or malformed."""
        data = read_file(path, "policy", _MAX_FILE_BYTES)
        try:
            # Names and comments are opaque octets, so bytes that are not UTF-8 are kept as they are.
            return cls(decode_saved(data, "surrogateescape"))
        except InputError as error:
            raise name_wrong_kind(InputError(f"{os.fspath(path)}: {error}"), data, "policy", path=path) from error

    @property
    def origins(self) -> list[str]:
        """The origins of the policy's logs, each once."""
        return list(dict.fromkeys(log.key.name for log in self.logs))

    def check_lists(self, origin: str) -> None:
        """Raise `InputError` unless the policy has a log with this origin."""
        if origin not in self.origins:
            raise InputError(f"the policy lists no log named {origin!r}, but only {self.origins}")

    def log_keys(self, origin: str) -> list[PublicKey]:
        """Return the keys that are trusted for the log with this origin. There may be none."""
        return [log.key for log in self.logs if log.key.name == origin]

    def with_log_keys(self, keys: Iterable[PublicKey]) -> "Policy":
        """Return this policy with a `log` line on top for each key that it lacks, with that log's URL if it has one."""
        lines = []
        for key in keys:
            if key not in self.log_keys(key.name):
                urls = [log.url for log in self.logs if log.key.name == key.name and log.url]
                lines.append(" ".join(["log", str(key), *urls[:1]]) + "\n")
        return Policy("".join(lines) + self.text) if lines else self

    def public_text(self, origin: str | None = None) -> str:
        """Return the policy without URLs or comments, which may be private. With `origin`, it lists no other log."""
        lines = []
        for log in self.logs:
            if origin is None or log.key.name == origin:
                lines.append(f"log {log.key}")
        for name, witness in self.witnesses.items():
            lines.append(f"witness {name} {witness.key}")
        for name, group in self.groups.items():
            lines.append(f"group {name} {group.threshold} {' '.join(group.members)}")
        lines.append(f"quorum {self.quorum or 'none'}")
        text = "".join(f"{line}\n" for line in lines)
        # A name may hold bytes that are not UTF-8. They are written as escapes.
        return text.encode(errors="backslashreplace").decode()

    def quorum_met(self, witnesses: Collection[str]) -> bool:
        """Return whether cosignatures by these witnesses, named as in the policy, suffice.

        Any set suffices for `quorum none` (C2SP tlog-policy, "Defining the quorum").
        """
        if self.quorum is None:
            return True
        satisfied = {name for name in witnesses if name in self.witnesses}
        # A group's members are defined before it, so one pass in order settles every group.
        for name, group in self.groups.items():
            satisfied_members = satisfied.intersection(group.members)
            if len(satisfied_members) >= group.threshold:
                satisfied.add(name)
        return self.quorum in satisfied

    def _read_line(self, line: str) -> None:
        """Add what one line defines. Raises `InputError` if it is malformed or contradicts an earlier line."""
        if _CONTROL.search(line):
            raise InputError("control characters are not allowed")
        words = re.findall(r"[^ \t]+", line)
        if not words or words[0].startswith("#"):
            return
        if words[0].startswith("moorlog/trust/"):
            raise InputError("this is a trust file, not a policy; give it with --trust, or to `moorlog.Trust`")
        match words:
            case ["log", vkey, *url] if len(url) <= 1:
                self._add_log(vkey, *url)
            case ["witness", name, vkey, *url] if len(url) <= 1:
                self._add_witness(name, vkey, *url)
            case ["group", name, threshold, *members] if members:
                self._add_group(name, threshold, members)
            case ["quorum", name]:
                self._set_quorum(name)
            case _:
                raise InputError(
                    "expected `log VKEY [URL]`, `witness NAME VKEY [URL]`, "
                    "`group NAME all|any|K MEMBER...` or `quorum NAME`"
                )

    def _add_log(self, vkey: str, url: str | None = None) -> None:
        key = self._new_key(vkey)
        if key.algorithm is Algorithm.ED25519_COSIGNATURE:
            raise InputError("this is a witness's key, not a log's")
        self.logs.append(Party(key, url))

    def _add_witness(self, name: str, vkey: str, url: str | None = None) -> None:
        key = self._new_key(vkey)
        self._check_name_is_free(name)
        if key.algorithm not in _COSIGNERS:
            raise InputError("a witness's key must be a cosignature key, of type 0x04 or 0x06")
        self.witnesses[name] = Party(key, url)

    def _add_group(self, name: str, threshold: str, members: list[str]) -> None:
        for member in members:
            self._check_is_defined(member)
            if member in self._members:
                raise InputError(f"{member!r} can be a member of only one group, and only once")
            self._members.add(member)
        if threshold == "all":
            needed = len(members)
        elif threshold == "any":
            needed = 1
        else:
            needed = from_decimal(threshold, "a threshold")
        if not 1 <= needed <= len(members):
            raise InputError(f"the threshold must be between 1 and {len(members)}")
        self._check_name_is_free(name)
        self.groups[name] = Group(needed, tuple(members))

    def _set_quorum(self, name: str) -> None:
        if self._has_quorum:
            raise InputError("a policy has exactly one quorum line")
        if name != "none":
            self._check_is_defined(name)
            self.quorum = name
        self._has_quorum = True

    def _new_key(self, vkey: str) -> PublicKey:
        """Parse a key, and note that the policy now has it. Raises `InputError` if it had it already."""
        key = PublicKey.parse(vkey)
        if key.material in self._materials:
            raise InputError(f"the public key of {key.name!r} is listed twice")
        self._materials.add(key.material)
        return key

    def _check_name_is_free(self, name: str) -> None:
        if name == "none" or name in self.witnesses or name in self.groups:
            raise InputError(f"the name {name!r} is already taken")

    def _check_is_defined(self, name: str) -> None:
        if name not in self.witnesses and name not in self.groups:
            raise InputError(f"{name!r} is not a witness or group defined on an earlier line")
