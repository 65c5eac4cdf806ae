"""The items of an `each`, the branches of a `parallel`, or the one child of a `step`: gathering what they come to.

An item is a visit or a child. Like those in `visits`, these functions change the copy that `transitions` gives them.
"""

from msgspec.structs import replace

from spectre.engine.events import BUDGET_EXHAUSTED, FORMULA_FAILED, Computed
from spectre.engine.moving import fail_node, keep, summary
from spectre.engine.state import Chain, Failure, Fan, Joining, Kept, Loop, Visit
from spectre.engine.wide import with_visit
from spectre.errors import Invalid, quote
from spectre.program.nodes import Each, EachWork, Parallel, StepWork
from spectre.program.program import Program
from spectre.values.portable import MAX_DEPTH, MIB, Value, measure, size_of, too_large, value_limit

MAX_INPUTS_BYTES = 64 * MIB


def with_kept(loop: Loop, fan: Fan, kept: Kept) -> Fan:
    """A rerun's first fan. It keeps nothing if, as in a replay, the node is no longer the one that gave the results."""
    results, indexes = dict(kept.results), range(len(fan.items))
    left = [index for index in indexes if index not in results]
    if fan.is_race or fan.items != kept.items or not left or len(left) + len(results) != len(indexes):
        return fan
    pairs = [[index, as_result(fan, value)] for index, value in results.items()]
    with loop.judge:
        size = fan.size + sum(size_of(result) + 1 for _, result in pairs)
    return replace(fan, results=Chain(pairs), size=size, kept=frozenset(results), first=left[0], started=left[0])


def take_input(program: Program, loop: Loop, item: int, event: Computed) -> None:
    """Keep the values of an item's formulas, or their error, until its turn comes."""
    fan, error = loop.fan, event.error
    assert fan is not None and fan.inputs is not None and item == fan.inputs.length
    entry = error.to_data() if error else event.values["input"]
    try:
        with loop.judge:
            if (size := fan.inputs_size + size_of(entry)) > MAX_INPUTS_BYTES:
                raise too_large("the items' computed inputs together", MAX_INPUTS_BYTES)
    except Invalid as fault:
        error = Failure(fault.code, fault.message, loop.node)
    if error and not (error.code == FORMULA_FAILED and fan.collects):
        fail_item(program, loop, fan, item, error, fatal=error.code != FORMULA_FAILED)
    else:
        loop.activity = replace(fan, inputs=fan.inputs.plus(entry), inputs_size=size)


def succeed_item(program: Program, loop: Loop, fan: Fan, item: int, value: Value) -> None:
    """Raises `Invalid`, having changed nothing, if the result cannot be kept."""
    if fan.is_decided:  # a loser's result is in the journal, and is not used
        settle_item(program, loop, fan, item)
    else:
        _add_result(program, loop, fan, item, as_result(fan, value))


def fail_item(program: Program, loop: Loop, fan: Fan, item: int, error: Failure, fatal: bool) -> None:
    if fan.is_decided:
        settle_item(program, loop, fan, item)
    elif fan.collects and not fatal:
        try:
            _add_result(program, loop, fan, item, {"ok": False, "error": summary(error)})
        except Invalid as fault:
            message = f"{fault.message}, while collecting the error {quote(error.code)}"
            fail_item(program, loop, fan, item, Failure(fault.code, message, loop.node), fatal=True)
    else:
        first_fatal = min(item, item if fan.fatal is None else fan.fatal) if fatal else fan.fatal
        fan = replace(fan, failures=fan.failures | {item: error}, fatal=first_fatal)
        # A race divides a short budget, so one branch may use up its part while another can still win.
        if isinstance(fan, Joining) and fan.is_race and fatal and error.code != BUDGET_EXHAUSTED:
            fan = replace(fan, is_over=True, fatal=item)
        settle_item(program, loop, fan, item)


def as_result(fan: Fan, value: Value) -> Value:
    return {"ok": True, "value": value} if fan.collects else value


def size_with(loop: Loop, fan: Fan, result: Value) -> int:
    with loop.judge as checks:
        size = fan.size + (measure(result, "result", depth=MAX_DEPTH - 1) if checks else size_of(result)) + 1
        if checks and size > value_limit():
            raise too_large("the results together", value_limit(), size)
    return size


def _add_result(program: Program, loop: Loop, fan: Fan, item: int, result: Value) -> None:
    fan = replace(fan, results=fan.results.plus([item, result]), size=size_with(loop, fan, result))
    settle_item(program, loop, replace(fan, is_over=True) if isinstance(fan, Joining) and fan.is_race else fan, item)


def settle_item(program: Program, loop: Loop, fan: Fan, item: int | None) -> None:
    """Leave the node, if no item is left that has to settle first."""
    others = loop.visits if item is None else with_visit(loop.visits, item, None)
    if others or loop.children or not _has_ended(fan):
        loop.activity, loop.visits = fan, others
        return
    node = program.nodes[loop.node]
    assert isinstance(node, Each | EachWork | StepWork | Parallel)
    if fan.failures and not (fan.is_race and fan.results.length):
        error = fan.failures[min(fan.failures) if fan.fatal is None else fan.fatal]
        final = error if isinstance(node, StepWork) else replace(error, details={"items": item_outcomes(fan, {})})
        fail_node(program, loop, error, fan.fatal is not None, final)
        return
    try:
        keep(program, loop, node.save_as, _joined(node, fan), node.next)
    except Invalid as fault:
        if isinstance(node, Each):
            raise
        # The work was done, so `on_error` must not compensate for it.
        message = f"the work of {quote(node.id)} was done, but its result is not usable: {fault.message}"
        fail_node(program, loop, Failure("invalid_result", message, node.id), fatal=True)


def _has_ended(fan: Fan) -> bool:
    if fan.is_race:
        return fan.is_decided or len(fan.failures) == len(fan.items)
    return bool(fan.failures) or fan.results.length == len(fan.items)


def _joined(node: Each | EachWork | StepWork | Parallel, fan: Fan) -> Value:
    results = dict(fan.results.items())
    if isinstance(node, StepWork):
        return results[0]
    if not isinstance(node, Parallel):
        return [results[index] for index in range(len(results))]
    if node.join == "all":
        return {name: results[index] for index, name in enumerate(fan.items)}
    ((index, value),) = results.items()
    return {"name": fan.items[index], "value": value}


def item_outcomes(fan: Fan, blocked: dict[int, Visit]) -> list[Value]:
    outcomes: list[Value] = [{"index": index, "status": "not_started"} for index in range(len(fan.items))]
    if isinstance(fan, Joining):
        for index, name in enumerate(fan.items):
            outcomes[index] |= {"name": name} | ({} if fan.is_unstarted(index) else {"status": "started"})
    for index, result in fan.results.items():
        has_failed = fan.collects and not result["ok"]
        outcomes[index] |= {"status": "error", **result["error"]} if has_failed else {"status": "ok"}
    for index, error in fan.failures.items():
        outcomes[index] |= {"status": "error", **summary(error)}
    for index, visit in blocked.items():
        outcomes[index] |= {"status": "unknown", "code": visit.error and visit.error.code}
    return outcomes
