"""The exceptions that moorlog raises on purpose. docs/reference/errors.md lists their codes."""

from typing import Literal, Protocol, cast


class TipLabels(Protocol):
    """The fields of a `moorlog.Labels`, as `RunTip` gives them."""

    @property
    def confidentiality(self) -> tuple[str, ...]: ...
    @property
    def declassified(self) -> tuple[str, ...]: ...
    @property
    def endorsed(self) -> tuple[str, ...]: ...
    @property
    def integrity(self) -> tuple[str, ...]: ...


class RunTip(Protocol):
    """The fields of a `moorlog.Tip`. That class is built on this module, so `Conflict` cannot name it."""

    @property
    def run_id(self) -> str: ...
    @property
    def writer(self) -> str: ...
    @property
    def sequence(self) -> int: ...
    @property
    def entry_id(self) -> str: ...
    @property
    def index(self) -> int: ...
    @property
    def checkpoint_id(self) -> str: ...
    @property
    def number(self) -> int | None: ...
    @property
    def status(self) -> Literal["completed", "failed", "cancelled"] | None: ...
    @property
    def fork_of(self) -> str | None: ...
    @property
    def labels(self) -> TipLabels | None: ...


class MoorlogError(Exception):
    """The base class of every error that moorlog raises on purpose. Its message is for people.

    Attributes:
        code: What went wrong, as a stable word for programs. Each subclass has a default.
        exit_code: The status with which a command exits on this error.
        details: Any further facts, which `--json` and problem documents carry too.
    """

    code = "error"
    exit_code = 1

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.details: dict[str, object] = {}
        if code is not None:
            self.code = code


class InputError(MoorlogError):
    """An argument or a file is malformed or unreadable."""

    code = "malformed"
    exit_code = 2


class Unsupported(InputError):
    """The input may be sound, but this version does not know how to check it."""

    code = "unsupported"


class VerificationError(MoorlogError):
    """A proof, or a claim that the caller asked for, does not hold."""

    code = "verification_failed"


class WrongPolicy(VerificationError):
    """The policy cannot judge the file: it has other logs, other keys or other witnesses. This accuses nobody."""


class Misbehaviour(VerificationError):
    """The log contradicted something that it had signed."""

    code = "misbehaviour"


class NotLatest(VerificationError):
    """A state is not its run's latest. `code` says why: it is `older`, `altered`, or the run is `unknown`.

    Attributes:
        checkpoint_id: For an older state, the checkpoint that it belongs to, and otherwise None.
    """

    def __init__(self, message: str, code: str = "altered", checkpoint_id: str | None = None) -> None:
        super().__init__(message, code)
        self.checkpoint_id = checkpoint_id
        self.details["checkpoint_id"] = checkpoint_id


class Refused(MoorlogError):
    """The log would not take an entry or answer a request. Nothing was written."""

    code = "refused"


class Conflict(Refused):
    """The entry does not extend its run. `tip` is the run's real tip, or None if there is no such run."""

    code = "conflict"

    def __init__(self, message: str, tip: RunTip | None = None) -> None:
        super().__init__(message)
        self.details["tip"] = tip

    @property
    def tip(self) -> RunTip | None:
        """The run's real tip, which is a `moorlog.Tip`."""
        return cast(RunTip | None, self.details["tip"])


class NotFound(MoorlogError):
    """The log holds no such entry or run."""

    code = "not_found"


class Unavailable(MoorlogError):
    """The log could not be reached or written. An entry may be logged all the same: submit it again."""

    code = "unavailable"
    exit_code = 3


class Damaged(MoorlogError):
    """A store does not hold what was written to it."""

    code = "damaged"
    exit_code = 3


def missing_extra(extra: str) -> InputError:
    """Return the error to raise when the optional dependencies of this extra are not installed.

    It names the packages themselves, since moorlog is on no index, and its reader may have no clone.
    """
    packages = " ".join(f'"{package}"' for package in _packages_of(extra)) or f'".[{extra}]"'
    return InputError(f"this needs the extra moorlog[{extra}]; run: pip install {packages}", "missing_extra")


def _packages_of(extra: str) -> list[str]:
    """Return the requirements of an extra, or none if moorlog runs from its source without being installed."""
    from importlib.metadata import distributions  # It is slow to load.

    installed = next(iter(distributions(name="moorlog")), None)
    if installed is None:
        return []
    packages = []
    for line in installed.requires or []:
        requirement, _, marker = line.partition(";")
        if marker.strip() == f"extra == '{extra}'":
            packages.append(requirement.strip())
    return packages
