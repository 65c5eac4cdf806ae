"""How a formula fails while it runs."""

import re
from typing import Any

from spectre.errors import Invalid, Problem


class FormulaFailed(Invalid):
    """`details["error"]` names what Python would have raised. It is None where we refuse what Python would do."""

    default_code = "formula_failed"

    @classmethod
    def of(cls, part: str, error: Exception) -> "FormulaFailed":
        if isinstance(error, Refusal):
            name, message = None, f"{part} is refused: {error}"
        else:
            name = next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ in _ERROR_MODULES)
            message = f"{part} raised {name}: {_cause(name, error)}"
        return cls(message, problems=[Problem("formula_failed", "", message)], details={"error": name})


class Refusal(Exception):
    """Python would give an answer here, and a formula does not. The message quotes no value."""


RAISED = (ArithmeticError, LookupError, TypeError, ValueError, AttributeError, Refusal)
"""All that a primitive raises."""

_ERROR_MODULES = ("builtins", "decimal", "json.decoder")
_CAUSES = {
    "KeyError": "there is no such key",
    "InvalidOperation": "this gives no valid decimal number of at most 28 digits",
    "DivisionByZero": "division by zero",
    "Overflow": "the result is too large",
    "OverflowError": "a number or a time is out of range",
}
# Python's messages give a value in quotes or after a colon, and a few give a bare number.
_VALUE = re.compile(r""":.*|['"].*|(?<=year )-?\d+ |(?<=days=)-?\d+|, not .*""", re.DOTALL)
_OWN_NAMES = {"OrderedSet": "set", "KeysView": "dict_keys", "ItemsView": "dict_items", "Id": "UUID"}


def _cause(name: str, error: Exception) -> str:
    if name in _CAUSES:
        return _CAUSES[name]
    text = str(error)[:200]
    if isinstance(error, ValueError) and name != "JSONDecodeError":
        return _VALUE.sub("", text).strip()
    text = re.sub(r"(?<=keyword argument) '.*|^'.*(?= is an invalid keyword)", "", text, flags=re.DOTALL)
    text = re.sub(r"^[\w.<>]*_\w+\(\) ", "it ", text)  # the names of our own functions mean nothing to an author
    return re.sub(r"\w+", lambda word: _OWN_NAMES.get(word[0], word[0]), text).strip()


def refuse_options(options: dict[str, Any], allowed: str) -> None:
    """For the keywords that Python's function may take and ours does not."""
    if options:
        raise Refusal(f"in a formula this takes only {allowed}")
