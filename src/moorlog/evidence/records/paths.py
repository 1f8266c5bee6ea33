"""JSONPath (RFC 9535) for choosing the fields of a record.

A condition that is wrongly false discloses what was meant to be withheld. So this mends the library's filters where
they depart from the standard, and refuses a pattern that the standard would let match nothing without a word.
"""

from collections.abc import Callable, Iterable
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

import iregexp_check
import jsonpath_rfc9535 as jsonpath
import regex
from jsonpath_rfc9535 import filter_expressions as filters
from jsonpath_rfc9535.function_extensions import ExpressionType, FilterFunction
from jsonpath_rfc9535.function_extensions._pattern import map_re
from jsonpath_rfc9535.tokens import TokenStream

from moorlog.errors import InputError
from moorlog.evidence.records.values import Json

_NUMBER_TAGS = ("$decimal", "$float", "$integer")
_CONDITIONS = (filters.PrefixExpression, filters.LogicalExpression, filters.ComparisonExpression)
# How often to repeat, as in `[0-9]{13,19}`.
_COUNT = regex.compile(r"\{[0-9]{1,4}(,[0-9]{0,4})?\}")


class JsonPath:
    """One path. Raises `InputError` if it is malformed."""

    def __init__(self, text: str) -> None:
        self._text = text
        try:
            self._query = _Environment().compile(text)
        # The library lets Python's own errors out for an overlong number, and for deep nesting.
        except (jsonpath.JSONPathError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"{text!r} is not a JSONPath such as '$..iban': {error}", "bad_path") from error

    def find(self, document: Json) -> list[jsonpath.JSONPathNode]:
        """Return the values that the path selects, with their locations. Raises `InputError`."""
        try:
            return self._query.find(document)
        except (jsonpath.JSONPathError, RecursionError) as error:
            raise InputError(f"the path {self._text!r} cannot be applied: {error}", "bad_path") from error


def tag_as_seen(tag: Json) -> str:
    """Return what a path sees in the place of a tag. That is its text, which may also be compared with a number."""
    ((name, text),) = tag.items()
    return _NumberText(text) if name in _NUMBER_TAGS else str(text)


class _NumberText(str):
    """The text of a number that JSON cannot hold."""

    def as_number(self) -> object:
        """Return the nearest float, which is also how the library reads a path's own numbers."""
        try:
            number = Decimal(self)
        except InvalidOperation:
            return self
        return self if number.is_nan() else float(number)


class _Comparison(filters.ComparisonExpression):
    """Compares a `_NumberText` as a number, unless the other side is a string."""

    def evaluate(self, context: filters.FilterContext) -> bool:
        sides = [_one_value(side.evaluate(context)) for side in (self.left, self.right)]
        if not any(type(side) is str for side in sides):
            sides = [side.as_number() if isinstance(side, _NumberText) else side for side in sides]
        left, right = (filters.FilterExpressionLiteral(self.token, side) for side in sides)
        return filters.ComparisonExpression(self.token, left, self.operator, right).evaluate(context)


def _one_value(result: object) -> object:
    if isinstance(result, jsonpath.JSONPathNodeList) and len(result) == 1:
        return result[0].value
    return result


class _CurrentNode(filters.RelativeFilterQuery):
    """A query that starts with `@`. The library's takes 0, "" and false for absent, and forgets what `$` is."""

    def evaluate(self, context: filters.FilterContext) -> object:
        start = jsonpath.JSONPathNode(value=context.current, location=(), parent=None, root=context.root)
        nodes: Iterable[jsonpath.JSONPathNode] = [start]
        for segment in self.query.segments:
            nodes = segment.resolve(nodes)
        return jsonpath.JSONPathNodeList(nodes)


class _PatternFunction(FilterFunction):
    """The function `match` or `search`."""

    arg_types = [ExpressionType.VALUE, ExpressionType.VALUE]  # noqa: RUF012
    return_type = ExpressionType.LOGICAL

    def __init__(self, apply: Callable[[Any, str], object]) -> None:
        self._apply = apply

    def __call__(self, value: object, pattern: object) -> bool:
        if not isinstance(pattern, str):
            return False
        compiled = _compile_pattern(pattern)
        return isinstance(value, str) and self._apply(compiled, value) is not None


@lru_cache(maxsize=64)
def _compile_pattern(pattern: str) -> Any:
    """Return an I-Regexp (RFC 9485) as a pattern of `regex`. Raise `JSONPathError` if it is none."""
    refusal = jsonpath.JSONPathError(
        f"the pattern {pattern[:80]!r} is not an I-Regexp (RFC 9485) with counts below 10,000; "
        r"write [0-9] for \d and [Aa] for either case, and leave out (?...) and *?"
    )
    try:
        # The checker wrongly refuses a count of more than one digit.
        if not iregexp_check.check(_COUNT.sub("{1}", pattern)):
            raise refusal
        # In version 1, which the library searches with, `&&` and `||` in brackets are operators.
        return regex.compile(map_re(pattern), regex.VERSION0)
    except (regex.error, ValueError) as error:
        raise refusal from error


class _Parser(jsonpath.Parser):
    def parse_relative_query(self, stream: TokenStream) -> filters.Expression:
        parsed = super().parse_relative_query(stream)
        assert isinstance(parsed, filters.RelativeFilterQuery)
        return _CurrentNode(parsed.token, parsed.query)

    def parse_infix_expression(self, stream: TokenStream, left: filters.Expression) -> filters.Expression:
        parsed = super().parse_infix_expression(stream, left)
        if not isinstance(parsed, filters.ComparisonExpression):
            return parsed
        if isinstance(parsed.left, _CONDITIONS) or isinstance(parsed.right, _CONDITIONS):
            advice = "a condition cannot be compared; write `!(a == b)`, or `a < b && b < c`"
            raise jsonpath.JSONPathSyntaxError(advice, token=parsed.token)
        return _Comparison(parsed.token, parsed.left, parsed.operator, parsed.right)


class _Environment(jsonpath.JSONPathEnvironment):
    parser_class = _Parser

    def setup_function_extensions(self) -> None:
        super().setup_function_extensions()
        self.function_extensions["match"] = _PatternFunction(regex.Pattern.fullmatch)
        self.function_extensions["search"] = _PatternFunction(regex.Pattern.search)
