"""The trust file: one log, its policy, its owner, its auditors and any enclaves.

It is ASCII, each line ends in `;`, and white space means nothing. So an editor or a mail program may change its
encoding, its line ends and where its lines break. docs/reference/formats-trust.md defines it.
"""

import os
import re
import textwrap
from collections.abc import Iterable
from hashlib import sha256
from urllib.parse import quote, unquote

from moorlog.errors import InputError, Unsupported
from moorlog.file_kinds import name_wrong_kind
from moorlog.files import StrPath, read_file
from moorlog.text import decode_saved
from moorlog.tlog.keyfile import load_public_key
from moorlog.tlog.keys import Algorithm, PublicKey
from moorlog.tlog.policy import Policy
from moorlog.tlog.text import from_base64, to_base64
from moorlog.verify.attestation import pins
from moorlog.verify.attestation.inputs import read_test_root
from moorlog.verify.auditor_statement import AuditorStatement
from moorlog.verify.verdict import Given

FORMAT = "moorlog/trust/v1"
FORMAT_FAMILY = "moorlog/trust/"
MAX_TRUST_BYTES = 1 << 20

_WHITE_SPACE = re.compile("[ \t\r\n\u00a0\ufeff]")
_VALUE = re.compile(r"(?:[A-Za-z0-9+/=:@._~-]|%[0-9A-F]{2})+")
_POLICY_KEYWORDS = ("log", "witness", "group", "quorum")
_FINGERPRINT_DIGITS = 32
_LINE_WIDTH = 78


class Trust:
    """What a verifier pins: an `origin`, its `policy`, its `owner`, and `auditors` that have stated that they audit.

    If it has `enclave_pins`, it demands the claim `attested` of every file but a proof of absence.
    Two people have the same trust file if they have the same `fingerprint`. `str(trust)` is the file.

    Attributes:
        origin: The log's name.
        policy: The `Policy` with the log's keys and its witnesses.
        owner: The `PublicKey` that began the log's grants.
        auditors: The public keys of the auditors that must have cosigned a head.
        fingerprint: A short digest of the file, to compare with another person's.
    """

    def __init__(self, text: str) -> None:
        """Parse a trust file. Raise `Unsupported` for a later format or an unknown line, and else `InputError`."""
        self._text = text
        lines, self.fingerprint = _split(text)
        origins = []
        owners = []
        auditors = []
        policy_lines = []
        enclave_lines = []
        for line in lines:
            keyword, _, listed = line.partition(":")
            if keyword not in ("origin", "owner", "auditor", *_POLICY_KEYWORDS, *pins.KEYWORDS):
                raise Unsupported(f"the trust file has a line {keyword[:40]!r} that is not known here; upgrade moorlog")
            values = [_decode_value(value) for value in listed.split(",")]
            match keyword, values:
                case "origin", [origin]:
                    origins.append(origin)
                case "owner", [vkey]:
                    owners.append(PublicKey.parse(vkey))
                case "auditor", [vkey, signature]:
                    statement = AuditorStatement(PublicKey.parse(vkey), from_base64(signature, "a statement"))
                    auditors.append(statement.key)
                case _ if keyword in _POLICY_KEYWORDS:
                    policy_lines.append(" ".join([keyword, *values]) + "\n")
                case _ if keyword in pins.KEYWORDS:
                    enclave_lines.append((keyword, values))
                case _:
                    raise InputError(f"the trust file's {keyword!r} line has the wrong number of values")

        if len(origins) != 1 or len(owners) != 1:
            raise InputError("a trust file names exactly one origin and one owner")
        self.origin = origins[0]
        self.owner = owners[0]
        self.auditors = tuple(auditors)
        self.enclave_pins = pins.pins_in(enclave_lines)
        self.policy = Policy("".join(policy_lines))
        if self.policy.origins != [self.origin]:
            raise InputError(f"a trust file has keys for its own log, {self.origin!r}, and for no other")
        if self.owner.algorithm is not Algorithm.ED25519:
            raise InputError(f"{self.owner.label!r} is an {self.owner.algorithm.name} key, which no owner has")

    @classmethod
    def load(cls, path: StrPath) -> "Trust":
        """Read a trust file, however it was saved. Raises as `Trust(text)` does, and names the file."""
        data = read_file(path, "trust file", MAX_TRUST_BYTES)
        try:
            return cls(decode_saved(data))
        except InputError as error:
            failure = type(error)(f"{os.fspath(path)}: {error}")
            raise name_wrong_kind(failure, data, "trust file", path=path) from error

    @classmethod
    def make(
        cls,
        policy: Policy,
        *,
        owner: PublicKey | StrPath,
        auditors: Iterable[AuditorStatement | StrPath] = (),
        origin: str | None = None,
        enclaves: Iterable[str] = (),
        tcb_statuses: Iterable[str] = (),
        enclave_policies: Iterable[str] = (),
        test_root: Given | None = None,
    ) -> "Trust":
        """Return the trust file for one log of a policy, without the policy's URLs and comments.

        `auditors` are statements or their files. `origin` is needed if the policy lists several logs.
        `enclaves` are pins as `moorlog attestation` prints them. With those go the `tcb_statuses` to allow besides
        `UpToDate`, the digests of the `enclave_policies` to allow, and any `test_root` to stand in for Intel's.
        Raise `InputError` if an argument is not what it should be.
        """
        if isinstance(auditors, AuditorStatement | str | os.PathLike):
            auditors = [auditors]
        origin = _choose_origin(policy, origin)
        lines = [FORMAT, _line("origin", origin), _line("owner", str(load_public_key(owner)))]
        for policy_line in policy.public_text(origin).removesuffix("\n").split("\n"):
            lines.append(_line(*policy_line.split(" ")))

        signatures = {}
        for source in auditors:
            statement = source if isinstance(source, AuditorStatement) else AuditorStatement.load(source)
            signatures[str(statement.key)] = to_base64(statement.signature)
        for vkey in sorted(signatures):
            lines.append(_line("auditor", vkey, signatures[vkey]))
        for keyword, values in pins.lines_for(enclaves, tcb_statuses, enclave_policies, read_test_root(test_root)):
            lines.append(_line(keyword, *values))

        lines.append(f"fingerprint: {_fingerprint(lines)}")
        wrapped = [
            textwrap.fill(f"{line};", _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False) for line in lines
        ]
        return cls("\n".join(wrapped) + "\n")

    def with_policy(self, policy: Policy, *, owner: PublicKey, auditors: Iterable[AuditorStatement]) -> "Trust":
        """Return a trust file for these keys that still demands whatever this one does of enclaves."""
        pinned = self.enclave_pins
        if pinned is None:
            return self.make(policy, owner=owner, auditors=auditors)
        return self.make(
            policy,
            owner=owner,
            auditors=auditors,
            enclaves=map(str, pinned.enclaves),
            tcb_statuses=pinned.tcb_statuses,
            enclave_policies=pinned.policies,
            test_root=pinned.test_root,
        )

    def check_owner(self, owner: PublicKey | None) -> None:
        """Raise `InputError` if the caller pins another owner beside this file."""
        if owner is not None and owner != self.owner:
            raise InputError(f"the trust file pins the owner {self.owner.label!r}, and a log has only one first owner")

    def __str__(self) -> str:
        return self._text

    def __bytes__(self) -> bytes:
        return self._text.encode()

    def __repr__(self) -> str:
        return f"<Trust in {self.origin!r}, fingerprint {self.fingerprint}>"


def _split(text: str) -> tuple[list[str], str]:
    """Return the lines between the format and the fingerprint, and the fingerprint, which they must have."""
    lines = _WHITE_SPACE.sub("", text).split(";")
    if not lines[0].startswith(FORMAT_FAMILY):
        raise InputError(
            f"this is not a trust file, whose first line is `{FORMAT};` with nothing before it; "
            "`moorlog trust` makes one, and a policy goes with --policy"
        )
    after_last = lines.pop()
    if lines and lines[0] != FORMAT:
        raise Unsupported(f"the trust file has the format {lines[0][:40]!r}; upgrade moorlog")
    if after_last or not lines[-1].startswith("fingerprint:"):
        raise InputError("the trust file does not end with its fingerprint: it is cut short, or has text added")

    stated = lines.pop().removeprefix("fingerprint:")
    fingerprint = _fingerprint(lines)
    if stated != fingerprint.replace(" ", ""):
        raise InputError("the trust file was changed after it was made, for it does not match its fingerprint")
    return lines[1:], fingerprint


def _fingerprint(lines: list[str]) -> str:
    """Return the start of the lines' SHA-256, in groups of four hex digits."""
    text = _WHITE_SPACE.sub("", "".join(f"{line};" for line in lines))
    digits = sha256(text.encode(errors="replace")).hexdigest()[:_FINGERPRINT_DIGITS]
    return " ".join(textwrap.wrap(digits, 4))


def _line(keyword: str, *values: str) -> str:
    encoded = [quote(value, safe="+/=:@") for value in values]
    return f"{keyword}: {', '.join(encoded)}"


def _decode_value(encoded: str) -> str:
    """Return a value without its percent-encoding. Raise `InputError` unless it is one word of UTF-8."""
    if not _VALUE.fullmatch(encoded):
        raise InputError(f"the trust file has a malformed value, {encoded[:40]!r}")
    try:
        value = unquote(encoded, errors="strict")
    except UnicodeDecodeError as error:
        raise InputError(f"the trust file's value {encoded[:40]!r} is not UTF-8") from error
    if re.search("[\x00- ]", value):
        raise InputError(f"the trust file's value {encoded[:40]!r} holds a space or a control character")
    return value


def _choose_origin(policy: Policy, origin: str | None) -> str:
    """Return the one log of the policy that a trust file is to pin, or raise `InputError`."""
    if origin is not None:
        policy.check_lists(origin)
        return origin
    if len(policy.origins) != 1:
        raise InputError(f"a trust file is for one log, and the policy lists {policy.origins}; name one with --origin")
    return policy.origins[0]
