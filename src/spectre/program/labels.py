"""A Program's labels: expressions over the input, which are evaluated once, as a loop starts."""

from collections.abc import Mapping

from spectre.errors import Invalid, join
from spectre.formulas import evaluation
from spectre.formulas.surroundings import Surroundings
from spectre.program.expressions import Expression, evaluate, formulas_in, read_expression
from spectre.values.fields import Fields
from spectre.values.labels import Labels, check_label, check_label_names
from spectre.values.portable import Value


def read_labels(fields: Fields) -> dict[str, Expression]:
    written = sorted(fields.optional("labels", check_label_names, {}).items())
    return {
        name: read_expression(raw, join(fields.at, "labels", name), fields.problems, ["input"]) for name, raw in written
    }


def evaluate_labels(labels: Mapping[str, Expression], input: Value, surroundings: Surroundings) -> Labels:
    """An integer gives its digits, and null or an empty string gives no label. Raises `Invalid`."""
    found, scope = {}, {"input": input}
    for name, expression in labels.items():
        at = join("labels", name)
        try:
            computed = [evaluation.evaluate(formula, scope, surroundings) for formula in formulas_in(expression)]
            value = evaluate(expression, scope, computed, checks=False)
        except Invalid as fault:
            raise type(fault).at(at, fault.code, fault.message) from None
        if value is not None and value != "":
            found[name] = check_label(str(value) if type(value) is int else value, at)
    return found
