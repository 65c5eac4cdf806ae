"""Formulas are evaluated once, by a worker, and their values journaled. The transitions only use those values."""

from collections.abc import Mapping
from typing import TypeAlias

from spectre.engine.events import Computed
from spectre.engine.state import Failure, Fan, Loop, derive
from spectre.errors import Invalid
from spectre.formulas.evaluation import evaluate, evaluate_timeout
from spectre.formulas.formula import Formula
from spectre.formulas.surroundings import Surroundings
from spectre.program.expressions import formulas_in
from spectre.program.program import Program
from spectre.program.script_names import failure_as_written, is_from_script
from spectre.values.moments import moment
from spectre.values.paths import MISSING
from spectre.values.portable import Value, size_of, too_large, value_limit

Identity: TypeAlias = dict[str, Value]
"""What formulas read as `loop`."""


def identity(instance: str, id: str, scheduled_at: int | None = None) -> Identity:
    tick = None if scheduled_at is None else moment(scheduled_at).isoformat().replace("+00:00", "Z")
    return {"id": id, "instance": instance, "scheduled_at": tick}


def scope_of(loop: Loop, item: int | None = None) -> dict[str, Value]:
    scope = {"input": loop.input, "state": loop.state, "last_result": loop.last_result}
    if item is not None and isinstance(fan := loop.activity, Fan):
        scope |= {"item": fan.items[item], "index": item}
    return scope


def read_plainly(program: Program, loop: Loop) -> dict[str, list[Value]] | None:
    """The values of the next node's formulas, if it is a script's and they only read what is there.

    A script has a formula where a document has a path, so that what is missing raises Python's error.
    """
    if not is_from_script(program):
        return None
    scope, values = scope_of(loop), dict[str, list[Value]]()
    for field, formulas in program.formulas[loop.node].items():
        for formula in formulas:
            if formula.plain_read is None or (value := formula.plain_read.value(scope)) is MISSING:
                return None
            values.setdefault(field, []).append(value)
    return values


def compute(program: Program, loop: Loop, item: int | None, surroundings: Surroundings, named: Identity) -> Computed:
    """Answer a `compute` command: the formulas of the node that comes next, or those of one item's input."""
    formulas = program.formulas[loop.node] if item is None else {"input": program.item_formulas[loop.node]}
    values, error = {}, None
    try:
        values = _evaluate_all(formulas, scope_of(loop, item) | {"loop": named}, surroundings)
    except Invalid as fault:
        error = Failure(fault.code, failure_as_written(program, loop.node, fault), loop.node, fault.details or None)
    return Computed(surroundings.now_ms, values, item, error, _used(formulas, surroundings, named))


def surroundings_of(loop: Loop, now: int) -> Surroundings:
    """A value that was lost before its commit is computed again with the same seed, and so has the same ids."""
    return Surroundings(now, derive(loop.nonce, f"ids {loop.computations}"))


def first_surroundings(nonce: str, now: int) -> Surroundings:
    return Surroundings(now, derive(nonce, "first ids"))


def compute_initial(
    program: Program, input: Value, surroundings: Surroundings, named: Identity
) -> tuple[list[Value], dict[str, Value]]:
    """The values of the formulas in `initial`, and what they used. Raises `Invalid`."""
    formulas = {"initial": list(formulas_in(program.initial))}
    values = _evaluate_all(formulas, {"input": input, "loop": named}, surroundings)
    return values["initial"], _used(formulas, surroundings, named)


def _evaluate_all(
    formulas: Mapping[str, list[Formula]], scope: Mapping[str, Value], surroundings: Surroundings
) -> dict[str, list[Value]]:
    values: dict[str, list[Value]] = {field: [] for field in formulas}
    size = 0
    for field, own in formulas.items():
        for formula in own:
            value = (evaluate_timeout if field == "timeout_ms" else evaluate)(formula, scope, surroundings)
            values[field].append(value)
            if (size := size + size_of(value)) > value_limit():
                raise too_large("the values of the formulas together", value_limit(), size)
    return values


def _used(formulas: Mapping[str, list[Formula]], surroundings: Surroundings, named: Identity) -> dict[str, Value]:
    used: dict[str, Value] = {}
    if surroundings.read_clock:
        used["now"] = surroundings.now_ms
    if surroundings.made_ids:
        used["seed"] = surroundings.seed
    if any(root == "loop" for own in formulas.values() for formula in own for root, _ in formula.reads):
        used["loop"] = named
    return used
