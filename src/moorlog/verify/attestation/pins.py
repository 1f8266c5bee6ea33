"""What a trust file allows of an enclave: its measurements, TCB statuses and policies, and any test root."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from moorlog.errors import InputError
from moorlog.evidence.fields import check_digest
from moorlog.tlog.text import from_base64, to_base64

Platform = Literal["tdx", "sgx"]

# What can be pinned, by dcap-qvl's names, with each one's size.
MEASUREMENT_BYTES: dict[str, dict[str, int]] = {
    "tdx": {
        "mr_td": 48,
        "rt_mr0": 48,
        "rt_mr1": 48,
        "rt_mr2": 48,
        "rt_mr3": 48,
        "mr_config_id": 48,
        "mr_owner": 48,
        "mr_owner_config": 48,
        "td_attributes": 8,
        "xfam": 8,
    },
    "sgx": {"mr_enclave": 32, "mr_signer": 32, "attributes": 16},
}
# With fewer, other code would pass: `mr_td` covers only the firmware, and `mr_signer` all that one vendor signs.
_REQUIRED = {"tdx": ("mr_td", "rt_mr0", "rt_mr1", "rt_mr2"), "sgx": ("mr_enclave",)}
UP_TO_DATE = "UpToDate"
# `Revoked` is not among them, since such a quote never holds.
TCB_STATUSES = (
    UP_TO_DATE,
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "TDRelaunchAdvised",
    "TDRelaunchAdvisedConfigurationNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
)
KEYWORDS = ("enclave", "tcb-status", "enclave-policy", "test-root")

# A line of a trust file: its keyword and its values.
Line = tuple[str, Sequence[str]]


class EnclavePin(NamedTuple):
    """One build of an enclave. As text it is the platform and each `name=hex`, joined by commas."""

    platform: str
    measurements: Mapping[str, str]

    @classmethod
    def parse(cls, text: str) -> "EnclavePin":
        """Read a pin, ignoring white space and letter case. Raise `InputError` if it is malformed or too weak."""
        platform, *pairs = "".join(text.split()).lower().split(",")
        if platform not in MEASUREMENT_BYTES:
            raise InputError(
                f"an enclave's pin starts with `tdx,` or `sgx,`, and not {text[:40]!r}; "
                "`moorlog attestation` prints one"
            )
        sizes = MEASUREMENT_BYTES[platform]
        given: dict[str, str] = {}
        for pair in pairs:
            name, _, value = pair.partition("=")
            if name not in sizes or name in given:
                raise InputError(f"a pin for {platform} has each of {', '.join(sizes)} at most once: {name[:40]!r}")
            if not re.fullmatch(f"[0-9a-f]{{{2 * sizes[name]}}}", value):
                raise InputError(f"the measurement {name} must be {2 * sizes[name]} hex digits")
            given[name] = value
        lacking = [name for name in _REQUIRED[platform] if name not in given]
        if lacking:
            raise InputError(f"a pin without {', '.join(lacking)} would let other code pass")
        return cls(platform, {name: given[name] for name in sizes if name in given})

    def differences(self, platform: str, measurements: Mapping[str, str]) -> list[str]:
        """Return the names of what this pins and an enclave lacks. The enclave is allowed if there is none."""
        if platform != self.platform:
            return ["platform"]
        return [name for name, value in self.measurements.items() if measurements[name] != value]

    def __str__(self) -> str:
        return ",".join([self.platform, *(f"{name}={value}" for name, value in self.measurements.items())])


class EnclavePins(NamedTuple):
    """All that a trust file says of enclaves. A trust file that has these demands the claim `attested`."""

    enclaves: tuple[EnclavePin, ...]
    # `UpToDate` is always among them.
    tcb_statuses: tuple[str, ...]
    # The digests of the policies that an enclave may enforce. With none, any will do, and the verdict says so.
    policies: tuple[str, ...]
    # A DER certificate that stands in the place of Intel's root.
    test_root: bytes | None


def pins_in(lines: Iterable[Line]) -> EnclavePins | None:
    """Return what a trust file's lines with `KEYWORDS` pin, or None if it has none. Raises `InputError`."""
    enclaves = []
    statuses = [UP_TO_DATE]
    policies = []
    roots = []
    listed = list(lines)
    for keyword, values in listed:
        match keyword, values:
            case "enclave", _:
                enclaves.append(EnclavePin.parse(",".join(values)))
            case "tcb-status", [status]:
                if status not in TCB_STATUSES:
                    raise InputError(f"{status[:40]!r} is no TCB status to allow; those are {', '.join(TCB_STATUSES)}")
                statuses.append(status)
            case "enclave-policy", [digest]:
                check_digest(digest, "an enclave's policy")
                policies.append(digest)
            case "test-root", [encoded]:
                roots.append(from_base64(encoded, "a test root"))
            case _:
                raise InputError(f"the trust file's {keyword!r} line has the wrong number of values")
    if not listed:
        return None
    if not enclaves:
        raise InputError("a TCB status, an enclave's policy or a test root goes with an enclave to pin (--enclave)")
    if len(roots) > 1:
        raise InputError("a trust file names at most one test root")
    return EnclavePins(tuple(enclaves), tuple(dict.fromkeys(statuses)), tuple(policies), roots[0] if roots else None)


def lines_for(
    enclaves: Iterable[str], tcb_statuses: Iterable[str], policies: Iterable[str], test_root: bytes | None
) -> list[Line]:
    """Return the lines of a trust file that pin these, in an order that does not depend on the one given."""
    pins = {str(EnclavePin.parse(text)) for text in _as_set(enclaves)}
    lines: list[Line] = [("enclave", pin.split(",")) for pin in sorted(pins)]
    lines += [("tcb-status", [status]) for status in sorted(_as_set(tcb_statuses) - {UP_TO_DATE})]
    lines += [("enclave-policy", [digest]) for digest in sorted(_as_set(policies))]
    if test_root is not None:
        lines.append(("test-root", [to_base64(test_root)]))
    return lines


def _as_set(given: Iterable[str]) -> set[str]:
    return {given} if isinstance(given, str) else set(given)
