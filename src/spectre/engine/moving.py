"""What every kind of node does: read values, save them, take steps, and leave or fail.

These functions change the copy of the loop that `transitions` gives them.
"""

from spectre.engine import approvals
from spectre.engine.computing import scope_of
from spectre.engine.events import BUDGET_EXHAUSTED
from spectre.engine.state import Failure, Loop
from spectre.engine.verdicts import authored
from spectre.errors import Invalid, quote
from spectre.program.expressions import Expression, evaluate
from spectre.program.program import Program
from spectre.values.paths import Path, Tree
from spectre.values.portable import Value

_ONLY_ITS_OWN = ("path_missing", "no_matching_case", "wrong_type", "unwritable_path", "invalid_number")
"""These mistakes end a loop whatever its `on_error`. To its parent they are definite failures like any other."""


def take_steps(loop: Loop, steps: int) -> None:
    if loop.steps + steps > loop.limits.steps:
        raise Invalid(f"the budget of {loop.limits.steps} steps is used up", code=BUDGET_EXHAUSTED)
    loop.steps += steps
    loop.visit += 1


def read(loop: Loop, field: str, expression: Expression) -> Value:
    """The value of one of the present node's fields."""
    with loop.judge as checks:
        return evaluate(expression, scope_of(loop), (loop.computed or {}).get(field, ()), checks=checks)


def written(program: Program, loop: Loop, path: Path | None, value: Value, *, append: bool = False) -> Tree:
    """The state with a value saved. Refuses a write that passes a limit or breaks the state's type."""
    if path is None:
        return loop.state
    with loop.judge as checks:
        if append and (length := loop.state.length(path)) is not None:
            path = (*path, str(length))
        elif append:
            append, value = False, [value]
        after = loop.state.write(path, value, checks=checks, appends=append)
        # A type that is only a name holds for as long as the whole is not replaced.
        if checks and (type(program.state.spec) is not str or not path):
            if not append:
                path = path[: loop.state.existing(path) + 1]  # a map that the write created is checked whole
            state_type = authored(program.state)
            (state_type.check_entry if loop.engine > 1 else state_type.check_write)(after, path)
    return after


def keep(program: Program, loop: Loop, path: Path | None, value: Value, target: str, *, append: bool = False) -> None:
    """Take a node's result and leave it. If the result cannot be saved, nothing changes."""
    loop.state = written(program, loop, path, value, append=append)
    loop.last_result = value
    leave(loop, target)


def leave(loop: Loop, target: str) -> None:
    loop.node, loop.activity, loop.visits, loop.computed, loop.kept = target, None, {}, None, None
    if loop.requests:
        approvals.forget(loop)


def fail(loop: Loop, error: Failure) -> None:
    leave(loop, loop.node)
    loop.end, loop.error = "stopped" if loop.stopping else "failed", error


def fail_node(program: Program, loop: Loop, error: Failure, fatal: bool, final: Failure | None = None) -> None:
    """Follow the node's `on_error`. With none, or if the error is `fatal`, the loop fails with it, or with `final`."""
    node = program.nodes[loop.node]
    if fatal or (target := node.edges().get("on_error")) is None:
        fail(loop, final or error)
        loop.is_fatal = fatal and error.code not in _ONLY_ITS_OWN
        return
    try:
        keep(program, loop, node.writes().get("save_error_as"), summary(error, node=node.id), target)
    except Invalid as fault:
        fail(loop, Failure(fault.code, f"{fault.message}, while saving the error {quote(error.code)}", node.id))


def summary(error: Failure, **more: Value) -> dict[str, Value]:
    """An error as a Program reads it. One with no details has no such key."""
    details = {} if error.details is None else {"details": error.details}
    return {"code": error.code, "message": error.message, **more, **details}
