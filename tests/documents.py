"""A naive model of what a read sees: every smallest part of the data belongs to the last write that took it in."""

from msgspec import UNSET

from moorlog import Address

PLACES = [
    Address(name, path, kind)
    for name, kind in (("a", UNSET), ("a", "text/plain"), ("b;#=%", UNSET))
    for path in ((), ("x",), ("x", "1"), ("x", "2"), ("x/1",), ("",), ("y", "~0"))
]


def parts(address):
    """A part stands for all at one of `PLACES` that is in none of the others below it."""
    same = (it for it in PLACES if (it.id, it.type) == (address.id, address.type))
    return {it for it in same if it.path[: len(address.path)] == address.path}


def visible(writes, address):
    """`writes` has the addresses that each writer wrote, in order. Returns the writers that a read sees."""
    owners = {part: writer for writer, places in writes.items() for place in places for part in parts(place)}
    seen = {owners.get(part) for part in parts(address)}
    return [writer for writer in writes if writer in seen]
