"""Filters in paths. One that wrongly finds nothing is a leak, if another part of the path finds something."""

from decimal import Decimal

import pytest

from moorlog.errors import InputError
from moorlog.evidence.records.commit import Record, events_to_json
from moorlog.evidence.records.opening import OpenedRecord
from moorlog.evidence.records.withholding import Withholding


def withheld(path, value):
    """Return the names or positions in a state's value that a path withholds."""
    disclosed = Record.from_json(events_to_json([{"type": "state", "value": value}])).disclose()
    _, gaps = Withholding([f"$.events[0].value{path}"]).apply(OpenedRecord(disclosed, disclosed.commitment))
    return sorted(gap[3] for gap in gaps)


CUSTOMER = {"card": "4111111111111111", "mail": "ann@example.com", "pair": "A&B", "town": "Ulm"}


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("search(@, '[0-9]{16}') || search(@, '@')", ["card", "mail"]),
        ("match(@, '[0-9]{13,19}')", ["card"]),
        ("match(@, '[0-9]{10}')", []),
        ("search(@, '[0-9]{10,}')", ["card"]),
        ("search(@, '[#&&%]')", ["pair"]),
        ("!search(@, '[0-9]{16}')", ["mail", "pair", "town"]),
    ],
)
def test_a_pattern_matches_what_the_standard_says(condition, expected):
    assert withheld(f"[?{condition}]", CUSTOMER) == expected


@pytest.mark.parametrize("function", ["match", "search"])
@pytest.mark.parametrize("pattern", [r"\\d+", "(?i)ulm", "4.*?1", "[9-0]", "[0-9]{16,13}", "(", "4{99999999999}"])
def test_a_pattern_that_could_match_nothing_is_refused(function, pattern):
    with pytest.raises(InputError) as refused:
        withheld(f"[?{function}(@, '{pattern}') || @ == 'Ulm']", CUSTOMER)
    assert refused.value.code == "bad_path"


@pytest.mark.parametrize("condition", ["@", "count(@) == 1", "value(@) == @"])
def test_a_value_exists_even_if_it_is_zero_or_empty(condition):
    assert withheld(f"[?{condition}]", {"a": 0, "b": "", "c": False, "d": "text"}) == ["a", "b", "c", "d"]


def test_the_root_is_the_record_inside_a_nested_filter():
    value = {"child": "Kim", "first": ["Kim", "Lee"], "second": ["Lee"]}
    assert withheld("[?@[?@ == $.events[0].value.child]]", value) == ["first"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("@ > 100", ["decimal", "endless", "long", "plain"]),
        ("100 >= @", ["small"]),
        ("@ == 4.1", ["small"]),
        ("@ == '4.10'", ["small"]),
        ("@ > $.events[0].value.small && @ < 1000", ["decimal", "plain"]),
    ],
)
def test_a_number_is_compared_as_one_whatever_its_type(condition, expected):
    value = {
        "decimal": Decimal("250.00"),
        "endless": float("inf"),
        "long": 10**20,
        "no_number": Decimal("sNaN"),
        "plain": 250,
        "small": Decimal("4.10"),
    }
    assert withheld(f"[?{condition}]", value) == expected


@pytest.mark.parametrize("condition", ["!@ == 'Ulm'", "@ == 'Ulm' == true", "1 < length(@) < 5"])
def test_a_condition_is_not_compared_as_if_it_were_a_value(condition):
    with pytest.raises(InputError) as refused:
        withheld(f"[?{condition}]", CUSTOMER)
    assert refused.value.code == "bad_path"
