"""From node to node: what a loop does on arrival, until it needs an operation, a signal or nothing more.

Like those in `visits`, these functions change the copy that `transitions.advance` gives them.
"""

from functools import partial
from operator import attrgetter
from typing import assert_never

from spectre.engine.computing import read_plainly
from spectre.engine.events import FORMULA_FAILED
from spectre.engine.fans import with_kept
from spectre.engine.moving import fail, fail_node, keep, leave, read, take_steps, written
from spectre.engine.state import CALLING, Chain, Counter, Failure, Fan, Joining, Loop
from spectre.engine.verdicts import authored
from spectre.engine.waits import begin_wait
from spectre.errors import Invalid, quote
from spectre.program.expressions import Expression
from spectre.program.nodes import (
    Complete,
    Decide,
    Each,
    EachWork,
    Fail,
    Infer,
    Parallel,
    Repeat,
    Set,
    Step,
    StepWork,
    Switch,
    Wait,
    When,
)
from spectre.program.program import Program
from spectre.values.meter import charge
from spectre.values.portable import MIB, NAME_RULE, Value, is_name, kind_of, size_of, too_large

MAX_REPEAT_ITEMS_BYTES = 64 * MIB
_MOST_STEPS_AT_ONCE = 200
"""Steps that end on arrival, such as an `each` with no items, could otherwise make one transition of a whole loop."""
_PASS_UNITS, _COUNTER_UNITS = 10_000, 600
_MESSAGE_LENGTH = 2_000
_WITHOUT_A_CALL = (Set, When)
_RECOVERABLE = (FORMULA_FAILED, "wrong_type", "unwritable_path")
"""The errors after which a node that makes no call follows its `on_error`."""


def flow(program: Program, loop: Loop, now: int, error: Failure | None = None) -> None:
    """`error` is that of the first node's formulas."""
    trail: list[str] = []
    loop.counters = loop.counters.copy()  # once, however many repeats lie on the way
    steps, formulas = loop.steps, program.formulas
    while not (loop.activity or loop.end):
        node = program.nodes[loop.node]
        lacks_values = loop.node in formulas and not error and _lacks_values(loop)
        if lacks_values and (values := read_plainly(program, loop)) is None:
            break
        if trail and (type(node) in _WITHOUT_A_CALL or (loop.engine > 1 and loop.steps - steps >= _MOST_STEPS_AT_ONCE)):
            break
        trail.append(loop.node)
        if lacks_values:
            loop.computed = values
        try:
            if error:
                _arrive_in_error(program, loop, error)
            else:
                _arrive(program, loop, now)
        except Invalid as fault:
            is_fatal = type(node) not in _WITHOUT_A_CALL or fault.code not in _RECOVERABLE
            fail_node(program, loop, Failure(fault.code, fault.message, loop.node), is_fatal)
        error = None
    loop.trail = tuple(trail)


def begins_a_transition(program: Program, loop: Loop) -> bool:
    """A step that makes no call does, so that a rerun can begin at the state before it."""
    return type(program.nodes[loop.node]) in _WITHOUT_A_CALL


def needs_values(program: Program, loop: Loop) -> bool:
    """Whether a worker must evaluate formulas before the loop can arrive. A repeat reads its items only once."""
    return loop.node in program.formulas and _lacks_values(loop) and read_plainly(program, loop) is None


def _lacks_values(loop: Loop) -> bool:
    return loop.computed is None and loop.node not in loop.counters


def _arrive_in_error(program: Program, loop: Loop, error: Failure) -> None:
    if program.nodes[loop.node].is_step:
        take_steps(loop, 1)
    fail_node(program, loop, error, fatal=error.code != FORMULA_FAILED)


def _arrive(program: Program, loop: Loop, now: int) -> None:
    match node := program.nodes[loop.node]:
        case Step() | Decide() | Infer():
            take_steps(loop, 1)
            loop.activity = CALLING
        case Repeat():
            _repeat(program, loop, node)
        case Each() | EachWork():
            _fan_out(program, loop, node)
        case StepWork():
            take_steps(loop, 1)
            loop.activity = Joining([node.work], Chain())
        case Parallel():
            _open(loop, Joining(list(node.branches), Chain(), takes_first=node.join == "first"))
        case Set():
            take_steps(loop, 1)
            _set(program, loop, node)
        case When():
            take_steps(loop, 1)
            if type(verdict := read(loop, "when", node.when)) is not bool:
                raise Invalid(f"`when` must be a boolean, and is {kind_of(verdict)}", code="wrong_type")
            leave(loop, node.on_true if verdict else node.on_false)
        case Wait():
            take_steps(loop, 1)
            begin_wait(program, loop, node, now)
        case Switch():
            leave(loop, _choose(node, read(loop, "value", node.value)))
        case Complete():
            _complete(program, loop, node)
        case Fail():
            fail(loop, _failure(loop, node))
        case _:
            assert_never(node)


def _fan_out(program: Program, loop: Loop, node: Each | EachWork) -> None:
    items = _list(node.items, loop, node.max_items, "max_items")
    if loop.kept and len(loop.kept.items) <= node.max_items:
        items = loop.kept.items
    if items:
        inputs = Chain() if node.id in program.item_formulas else None
        _open(loop, Fan(items, Chain(), collects=bool(node.on_item_error), inputs=inputs))
        loop.computed = None
    else:
        take_steps(loop, 1)
        keep(program, loop, node.save_as, [], node.next)


def _open(loop: Loop, fan: Fan) -> None:
    if loop.kept:
        fan = with_kept(loop, fan, loop.kept)
    take_steps(loop, len(fan.items) - len(fan.kept))
    loop.activity, loop.kept = fan, None


def _set(program: Program, loop: Loop, node: Set) -> None:
    path, value = node.save_as, read(loop, "value", node.value)
    if node.key is not None:
        key = read(loop, "key", node.key)
        if type(key) is int and (length := loop.state.length(path)) is not None:
            if not -length <= key < length:
                raise Invalid(f"`key` is outside the list, which has {length:,} items", code="unwritable_path")
            key = str(key % length)
        elif type(key) is not str:
            message = f"`key` must be a string, or an index of a list, and is {kind_of(key)}"
            raise Invalid(message, code="wrong_type")
        path = (*path, key)
    keep(program, loop, path, value, node.next, append=node.append)


def _complete(program: Program, loop: Loop, node: Complete) -> None:
    output = read(loop, "output", node.output)
    if program.output.spec != "any":
        with loop.judge as checks:
            if checks:
                authored(program.output).check(output, "output")
    loop.output, loop.end, loop.computed = output, "completed", None


def _failure(loop: Loop, node: Fail) -> Failure:
    code = node.reason if node.code is None else read(loop, "code", node.code)
    if not (isinstance(code, str) and is_name(code)):
        raise Invalid(f"`code` {NAME_RULE}", code="wrong_type")
    message = None if node.message is None else read(loop, "message", node.message)
    if message is None:
        message = f"the workflow ended at {quote(node.id)}"
    elif type(message) is not str:
        raise Invalid(f"`message` must be a string, and is {kind_of(message)}", code="wrong_type")
    return Failure(code, message[:_MESSAGE_LENGTH], node.id, read(loop, "details", node.details))


def _repeat(program: Program, loop: Loop, node: Repeat) -> None:
    with loop.judge:
        charge(_PASS_UNITS + len(loop.counters) * _COUNTER_UNITS)
    counter = loop.counters.get(node.id) or _new_counter(loop, node)
    if counter.passes >= (node.max_iterations if counter.items is None else len(counter.items)):
        loop.counters[node.id] = Counter(counter.passes, counter.items and [])
        leave(loop, node.next)
        return
    if counter.items is not None:
        loop.state = written(
            program, loop, node.save_as, {"item": counter.items[counter.passes], "index": counter.passes}
        )
    if counter.passes and len(loop.counters) > 1:  # before its first pass, nothing that it dominates has a count
        is_inner = partial(program.graph.strictly_dominates, node.id)
        loop.counters = {name: kept for name, kept in loop.counters.items() if not is_inner(name)}
    loop.counters[node.id] = Counter(counter.passes + 1, counter.items, counter.size)
    leave(loop, node.body)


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
    items = read(loop, "items", expression)
    if type(items) is not list:
        raise Invalid(f"`items` must be a list, and is {kind_of(items)}", code="wrong_type")
    if len(items) > most:
        raise Invalid(f"there are {len(items)} items, and {limit} is {most}", code="too_many_items")
    return items
