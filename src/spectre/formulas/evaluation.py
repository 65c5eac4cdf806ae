"""Evaluating a formula."""

import decimal
from collections.abc import Mapping
from typing import Any

from spectre.formulas.failures import RAISED, FormulaFailed
from spectre.formulas.formula import Formula
from spectre.formulas.surroundings import Surroundings
from spectre.values.meter import at_most
from spectre.values.portable import Value

__all__ = ["FORMULA_ALLOWANCE", "FormulaFailed", "Surroundings", "evaluate", "evaluate_timeout"]

FORMULA_ALLOWANCE = 800_000_000
# Python's defaults, all spelled out, because a host may have changed `decimal.DefaultContext`.
_CONTEXT = decimal.Context(
    prec=28,
    rounding=decimal.ROUND_HALF_EVEN,
    Emin=-999_999,
    Emax=999_999,
    capitals=1,
    clamp=0,
    flags=[],
    traps=[decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow],
)


def evaluate(formula: Formula, scope: Mapping[str, Any], surroundings: Surroundings) -> Value:
    """The formula's value, which may share parts with the scope. A root in the scope is a portable value or a `Tree`.

    Raises `FormulaFailed`, `TooCostly`, or `Invalid` for a value that is too large or too deep.
    """
    return _evaluate(formula, scope, surroundings, as_timeout=False)


def evaluate_timeout(formula: Formula, scope: Mapping[str, Any], surroundings: Surroundings) -> Value:
    """As `evaluate`, but a timedelta becomes milliseconds."""
    return _evaluate(formula, scope, surroundings, as_timeout=True)


def _evaluate(formula: Formula, scope: Mapping[str, Any], surroundings: Surroundings, as_timeout: bool) -> Value:
    from spectre.formulas import results

    compiled = formula.compiled
    with at_most(FORMULA_ALLOWANCE) as meter, decimal.localcontext(_CONTEXT):
        value = compiled.run(scope, surroundings, meter)
        if compiled.only_reads:
            return value
        try:
            return results.to_timeout(value) if as_timeout else results.to_portable(value)
        except RAISED as error:
            raise FormulaFailed.of(results.SUBJECT, error) from None
