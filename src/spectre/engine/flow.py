"""From node to node: what a loop does on arrival, until it needs an operation, a signal or nothing more.

Like those in `visits`, these functions change the copy that `transitions.advance` gives them.
"""

from functools import partial
from operator import attrgetter
from typing import assert_never

from msgspec.structs import replace

from spectre.engine.events import BUDGET_EXHAUSTED, TOO_COSTLY
from spectre.engine.state import CALLING, Chain, Counter, Failure, Fan, Loop, Signal, Waiting
from spectre.engine.verdicts import authored
from spectre.errors import Invalid, quote
from spectre.program.expressions import Expression, evaluate
from spectre.program.nodes import Complete, Decide, Each, Fail, Infer, Repeat, Step, Switch, Wait
from spectre.program.program import Program
from spectre.values.meter import charge
from spectre.values.paths import Path, Tree
from spectre.values.portable import MIB, Value, kind_of, size_of, too_large

MAX_REPEAT_ITEMS_BYTES = 64 * MIB
_MOST_STEPS_AT_ONCE = 200
"""Steps that end on arrival, such as an `each` with no items, could otherwise make one transition of a whole loop."""
_PASS_UNITS, _COUNTER_UNITS = 10_000, 600


def flow(program: Program, loop: Loop, now: int) -> None:
    trail = []
    loop.counters = loop.counters.copy()  # once, however many repeats lie on the way
    steps = loop.steps
    while not (loop.activity or loop.end):
        if loop.engine > 1 and loop.steps - steps >= _MOST_STEPS_AT_ONCE:
            break
        trail.append(loop.node)
        try:
            _arrive(program, loop, now)
        except Invalid as error:
            fail(loop, Failure(error.code, error.message, loop.node))
    loop.trail = tuple(trail)


def _arrive(program: Program, loop: Loop, now: int) -> None:
    match node := program.nodes[loop.node]:
        case Step() | Decide() | Infer():
            _take_steps(loop, 1)
            loop.activity = CALLING
        case Each():
            items = _list(node.items, loop, node.max_items, "max_items")
            _take_steps(loop, max(len(items), 1))
            if items:
                loop.activity = Fan(items, Chain())
            else:
                keep(program, loop, node.save_as, [], node.next)
        case Wait():
            _take_steps(loop, 1)
            deadline = None if node.timeout_ms is None else now + node.timeout_ms
            loop.activity = Waiting(node.signal, loop.next_wait_id(node.signal), deadline)
            loop.waits = loop.waits | {node.signal or "": loop.waits.get(node.signal or "", 0) + 1}
            take_signal(program, loop)
        case Repeat():
            _repeat(program, loop, node)
        case Switch():
            loop.node = _choose(node, read(node.value, loop))
        case Complete():
            loop.output, loop.end = read(node.output, loop), "completed"
        case Fail():
            message = f"the workflow ended at {quote(node.id)}"
            fail(loop, Failure(node.reason, message, node.id, read(node.details, loop)))
        case _:
            assert_never(node)


def _take_steps(loop: Loop, steps: int) -> None:
    if loop.steps + steps > loop.limits.steps:
        raise Invalid(f"the budget of {loop.limits.steps} steps is used up", code=BUDGET_EXHAUSTED)
    loop.steps += steps
    loop.visit += 1


def _repeat(program: Program, loop: Loop, node: Repeat) -> None:
    with loop.judge:
        charge(_PASS_UNITS + len(loop.counters) * _COUNTER_UNITS)
    counter = loop.counters.get(node.id) or _new_counter(loop, node)
    if counter.passes >= (node.max_iterations if counter.items is None else len(counter.items)):
        loop.counters[node.id] = Counter(counter.passes, counter.items and [])
        loop.node = node.next
        return
    if counter.items is not None:
        loop.state = written(
            program, loop, node.save_as, {"item": counter.items[counter.passes], "index": counter.passes}
        )
    if counter.passes and len(loop.counters) > 1:  # before its first pass, nothing that it dominates has a count
        is_inner = partial(program.graph.strictly_dominates, node.id)
        loop.counters = {name: kept for name, kept in loop.counters.items() if not is_inner(name)}
    loop.counters[node.id] = Counter(counter.passes + 1, counter.items, counter.size)
    loop.node = node.body


def _new_counter(loop: Loop, node: Repeat) -> Counter:
    if node.items is None:
        return Counter()
    items = _list(node.items, loop, node.max_iterations, "max_iterations")
    with loop.judge:
        size = size_of(items)
    if size + sum(map(attrgetter("size"), loop.counters.values())) > MAX_REPEAT_ITEMS_BYTES:
        raise too_large("the items of the repeats under way, together", MAX_REPEAT_ITEMS_BYTES)
    return Counter(0, items, size)


def _choose(node: Switch, value: Value) -> str:
    if type(value) is not str and (value is not None or node.default is None):
        raise Invalid(f"a switch needs a string, and its value is {kind_of(value)}", code="wrong_type")
    if (target := node.cases.get(value or "", node.default) if value is not None else node.default) is None:
        raise Invalid("no case matches the switch's value, and it has no default", code="no_matching_case")
    return target


def _list(expression: Expression, loop: Loop, most: int, limit: str) -> list[Value]:
    items = read(expression, loop)
    if type(items) is not list:
        raise Invalid(f"`items` must be a list, and is {kind_of(items)}", code="wrong_type")
    if len(items) > most:
        raise Invalid(f"there are {len(items)} items, and {limit} is {most}", code="too_many_items")
    return items


def take_signal(program: Program, loop: Loop, sent: Signal | None = None) -> None:
    """End the present wait with the first signal that answers it. Only one that is being `sent` can be refused."""
    node, waiting = program.nodes[loop.node], loop.waiting
    if not isinstance(node, Wait) or waiting is None:
        return
    for index, signal in enumerate(loop.inbox):
        if signal.name != node.signal or signal.wait_id not in (None, waiting.wait_id):
            continue
        try:
            with loop.judge as checks:
                if checks:
                    authored(node.payload).check(signal.payload, "payload")
            keep(program, loop, node.save_as, signal.payload, node.next)
        except Invalid as error:
            if signal is sent or error.code == TOO_COSTLY:
                raise
        else:
            loop.inbox = loop.inbox[:index] + loop.inbox[index + 1 :]
            loop.signals += (replace(signal, wait_id=waiting.wait_id),)
            return


def time_out(program: Program, loop: Loop) -> None:
    node = program.nodes[loop.node]
    assert isinstance(node, Wait)
    if target := node.next if node.signal is None else node.on_timeout:
        leave(loop, target)
    else:
        fail(loop, Failure("wait_timeout", f"no signal {quote(node.signal)} came in {node.timeout_ms} ms", node.id))


def scope_of(loop: Loop) -> dict[str, Value]:
    return {"input": loop.input, "state": loop.state, "last_result": loop.last_result}


def read(expression: Expression, loop: Loop) -> Value:
    with loop.judge as checks:
        return evaluate(expression, scope_of(loop), checks=checks)


def written(program: Program, loop: Loop, path: Path | None, value: Value) -> Tree:
    """The state with a value saved. Refuses a write that passes a limit or breaks the state's type."""
    if path is None:
        return loop.state
    with loop.judge as checks:
        after = loop.state.write(path, value, checks=checks)
        if checks:
            if type(program.state.spec) is not str:
                path = path[: loop.state.existing(path) + 1]  # a map that the write created is checked whole
            authored(program.state).check_write(after, path)
    return after


def keep(program: Program, loop: Loop, path: Path | None, value: Value, target: str) -> None:
    """Take a node's result and leave it. If the result cannot be saved, nothing changes."""
    loop.state = written(program, loop, path, value)
    loop.last_result = value
    leave(loop, target)


def leave(loop: Loop, target: str) -> None:
    loop.node, loop.activity, loop.visits = target, None, {}


def fail(loop: Loop, error: Failure) -> None:
    leave(loop, loop.node)
    loop.end, loop.error = "stopped" if loop.stopping else "failed", error
