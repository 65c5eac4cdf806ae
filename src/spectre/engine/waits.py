"""Waiting: a wait's deadline and ids, and the signal or timeout that ends it."""

from datetime import datetime
from math import ceil

from msgspec.structs import replace

from spectre.engine.events import TOO_COSTLY
from spectre.engine.moving import fail, keep, leave, read
from spectre.engine.state import Failure, Lapse, Loop, Signal, Waiting
from spectre.engine.verdicts import authored
from spectre.errors import Invalid, quote
from spectre.program.nodes import MAX_TIMEOUT_MS, Wait
from spectre.program.program import Program
from spectre.values.moments import microseconds
from spectre.values.portable import Value, kind_of


def begin_wait(program: Program, loop: Loop, node: Wait, now: int) -> None:
    deadline, names = _deadline(loop, node, now), list(node.answers) or [""]
    numbers = {name: loop.waits.get(name, 0) for name in names}
    kept = {name: loop.lapses[name].number for name in names if node.continues and name in loop.lapses}
    loop.waits = loop.waits | {name: number + 1 for name, number in numbers.items()}
    loop.lapses = {name: lapse for name, lapse in loop.lapses.items() if name not in numbers}
    loop.activity, loop.computed = Waiting(numbers | kept, deadline), None
    take_signal(program, loop)


def _deadline(loop: Loop, node: Wait, now: int) -> int | None:
    """A computed one may be null where there is a signal to wait for, and one in the past is due at once."""
    if node.until is not None:
        until = read(loop, "until", node.until)
        deadline = None if until is None and node.answers else _instant(until)
    elif node.timeout_ms is None or isinstance(node.timeout_ms, int):
        deadline = None if node.timeout_ms is None else now + node.timeout_ms
    elif (timeout := read(loop, "timeout_ms", node.timeout_ms)) is None and node.answers:
        deadline = None
    elif type(timeout) in (int, float):
        deadline = now + ceil(timeout)
    else:
        raise Invalid(f"`timeout_ms` must be a number or a timedelta, and is {kind_of(timeout)}", code="wrong_type")
    if deadline is not None and deadline - now > MAX_TIMEOUT_MS:
        raise Invalid("the wait's deadline is more than 100 years away", code="invalid_number")
    return deadline if deadline is None else max(deadline, now)


def _instant(text: Value) -> int:
    try:
        return -(-microseconds(datetime.fromisoformat(text)) // 1000)
    except (TypeError, ValueError):
        found = "another string" if type(text) is str else kind_of(text)
        message = f"`until` must be a time with an offset, such as 2030-01-31T09:00:00+01:00, and is {found}"
        raise Invalid(message, code="wrong_type") from None


def take_signal(program: Program, loop: Loop, sent: Signal | None = None) -> None:
    """End the present wait with the first signal that answers it. Only one that is being `sent` can be refused."""
    node, waiting = program.nodes[loop.node], loop.waiting
    if not isinstance(node, Wait) or waiting is None:
        return
    answers = node.answers
    for index, signal in enumerate(loop.inbox):
        if (answer := answers.get(signal.name)) is None or signal.wait_id not in (None, *open_ids(loop, signal.name)):
            continue
        try:
            with loop.judge as checks:
                if checks:
                    authored(answer.payload).check(signal.payload, "payload")
            keep(program, loop, answer.save_as, signal.payload, answer.next)
        except Invalid as error:
            if signal is sent or error.code == TOO_COSTLY:
                raise
        else:
            loop.inbox = loop.inbox[:index] + loop.inbox[index + 1 :]
            loop.signals += (replace(signal, wait_id=loop.wait_id(signal.name, waiting.numbers[signal.name])),)
            return


def open_ids(loop: Loop, signal: str) -> tuple[str, ...]:
    """The ids by which a signal may name the present wait for it or, if there is none, the next."""
    count = loop.waits.get(signal, 0)
    if loop.waiting and signal in loop.waiting.numbers:
        numbers = {loop.waiting.numbers[signal], count - 1}
    else:
        numbers = {loop.lapses[signal].number, count} if signal in loop.lapses else {count}
    return tuple(loop.wait_id(signal, number) for number in numbers)


def time_out(program: Program, loop: Loop) -> None:
    node, waiting = program.nodes[loop.node], loop.waiting
    assert isinstance(node, Wait) and waiting is not None
    if (target := node.on_timeout if node.answers else node.next) is None:
        names = " or ".join(map(quote, list(node.answers)[:10]))
        limit = f"in {node.timeout_ms} ms" if isinstance(node.timeout_ms, int) else "by the deadline"
        fail(loop, Failure("wait_timeout", f"no signal {names} came {limit}", node.id))
        return
    for name in program.continued_signals.intersection(waiting.numbers):
        following = [wait.continues for wait in program.next_waits(target, name)]
        if any(following):
            loop.lapses = loop.lapses | {name: Lapse(waiting.numbers[name], is_certain=all(following))}
    leave(loop, target)
