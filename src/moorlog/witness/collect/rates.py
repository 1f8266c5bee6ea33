"""How often a log may ask each witness. `DIR/witness-rates` is a JSON object of requests a day, by witness's name."""

import re
from collections.abc import Iterable
from typing import Annotated

import msgspec

from moorlog.errors import InputError, Unsupported
from moorlog.files import read_file, replace_file
from moorlog.log.directory import Directory
from moorlog.storage.locks import locked
from moorlog.text import decode_saved
from moorlog.witness.politeness import is_local

# The rate for a witness that is not local: one request in 10 s, so a default wait for a receipt outlasts two pauses.
POLITE_PER_DAY = 8640
UNLIMITED = 0
_DAY_SECONDS = 86_400
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": _DAY_SECONDS}
_MAX_FILE_BYTES = 1 << 20
_Rates = dict[str, Annotated[int, msgspec.Meta(ge=0, lt=1 << 53)]]


def parse_rate(text: str) -> int | None:
    """Return the requests a day in `288/d`, `6/m` or `unlimited`, or None for `default`. Raises `InputError`."""
    if text == "default":
        return None
    if text == "unlimited":
        return UNLIMITED
    match = re.fullmatch("([1-9][0-9]{0,9})/([smhd])", text)
    if match is None:
        raise InputError(f"{text!r} is not a rate such as 288/d, 10/h, 6/m or 1/s, nor `unlimited` or `default`")
    return int(match[1]) * _DAY_SECONDS // _UNIT_SECONDS[match[2]]


def load_rates(directory: Directory) -> dict[str, int]:
    """Return the rates that have been set. Raises `InputError` if their file is unreadable or malformed.

    Raises `Unsupported` for a later format, which has its name as the member `format`. No rate is a string.
    """
    path = directory.witness_rates
    if not path.exists():
        return {}
    data = read_file(path, "file of rates", _MAX_FILE_BYTES)
    try:
        members = msgspec.json.decode(decode_saved(data), type=dict[str, object])
        if not isinstance(members.get("format"), str):
            return msgspec.convert(members, _Rates)
    except (msgspec.DecodeError, InputError, RecursionError) as error:
        raise InputError(f"{path} is malformed ({error}); delete it, and run `moorlog witness rate` again") from error
    raise Unsupported(f"{path} is of a later format; upgrade moorlog")


def set_rate(directory: Directory, name: str, per_day: int | None) -> None:
    """Set a witness's rate durably, or with None give it the default again."""
    with locked(directory.policy):
        rates = load_rates(directory)
        if per_day is None:
            rates.pop(name, None)
        else:
            rates[name] = per_day
        replace_file(directory.witness_rates, msgspec.json.encode(rates) + b"\n")


def rate_at(url: str, names: Iterable[str], rates: dict[str, int]) -> int:
    """Return the requests a day for the witnesses at one URL: the lowest that is set for them, or else the default."""
    chosen = [rates[name] for name in names if name in rates]
    if not chosen:
        return UNLIMITED if is_local(url) else POLITE_PER_DAY
    limits = [rate for rate in chosen if rate != UNLIMITED]
    return min(limits, default=UNLIMITED)


def seconds_between(per_day: int) -> float:
    """Return the least time from one request to the next at this rate."""
    return 0 if per_day == UNLIMITED else _DAY_SECONDS / per_day
