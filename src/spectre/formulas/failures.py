"""How a formula fails while it runs."""

import re
from typing import Any

from spectre.errors import Invalid, Problem


class FormulaFailed(Invalid):
    """`details["error"]` names what Python would have raised. It is None where we refuse what Python would do."""

    default_code = "formula_failed"
    part: Any = None
    """Of the tree, if one is to blame. The message begins with it."""
    cause = ""
    """The rest of the message."""

    @classmethod
    def of(cls, part: str, error: Exception) -> "FormulaFailed":
        if isinstance(error, Refusal):
            name, cause = None, f"is refused: {error}"
        else:
            name = next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ in _ERROR_MODULES)
            cause = f"raised {name}: {_cause(name, error)}"
        message = f"{part} {cause}"
        failure = cls(message, problems=[Problem("formula_failed", "", message)], details={"error": name})
        failure.cause = cause
        return failure


class Refusal(Exception):
    """Python would give an answer here, and a formula does not. The message quotes no value."""


RAISED = (ArithmeticError, LookupError, TypeError, ValueError, AttributeError, Refusal)
"""All that a primitive raises."""

_ERROR_MODULES = ("builtins", "decimal", "json.decoder", "statistics")
_CAUSES = {
    "KeyError": "there is no such key",
    "ZoneInfoNotFoundError": "there is no such zone",
    "InvalidOperation": "this gives no valid decimal number of at most 28 digits",
    "DivisionByZero": "division by zero",
    "Overflow": "the result is too large",
    "OverflowError": "a number or a time is out of range",
}
# Python's messages give a value in quotes or after a colon, and a few give a bare number.
_VALUE = re.compile(r""":.*|['"].*|(?<=year )-?\d+ |(?<=days=)-?\d+|, not .*""", re.DOTALL)
_OWN_NAMES = {"OrderedSet": "set", "KeysView": "dict_keys", "ItemsView": "dict_items", "Id": "UUID"}


def _cause(name: str, error: Exception) -> str:
    if cause := _CAUSES.get(type(error).__name__):
        return cause
    text = str(error)[:200]
    if isinstance(error, ValueError) and name != "JSONDecodeError":
        return _VALUE.sub("", text).strip()
    # Python would quote a keyword, which may come from a value, and name a function of ours.
    if "keyword argument" in text:
        return "it does not take one of these keywords"
    if "positional argument" in text or "multiple values" in text:
        return "it was given too many or too few arguments"
    return re.sub(r"\w+", lambda word: _OWN_NAMES.get(word[0], word[0]), " ".join(text.split()))


def refuse_options(options: dict[str, Any], allowed: str) -> None:
    """For the keywords that Python's function may take and ours does not."""
    if options:
        raise Refusal(f"in a formula this takes only {allowed}")
