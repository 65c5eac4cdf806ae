"""Calls that the host's rules hold for a person.

The rules are asked before every intent. An approval lets one item of one node through, for as long as its input is the
one that was shown. Like those in `visits`, these functions change the copy that `transitions` gives them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from spectre.contracts.rules import CallRules, Reader
from spectre.engine.events import Decided, Requested
from spectre.engine.state import HeldCall, Loop
from spectre.errors import quote
from spectre.values.canonical import digest_of
from spectre.values.portable import Value, size_of


class Unapproved(NamedTuple):
    """An operation's argument, which it may not be given without an approval."""

    argument: Any
    call: HeldCall
    again: Callable[[Value], Any] | None = None
    """Prepares it again, taking from an input that was shown whatever its type makes anew, such as a random default."""


def held_call(rules: CallRules, written: Value, received: Callable[[Reader], Value], now: int) -> HeldCall | None:
    """The call, if it needs an approval. Raises `Denied` if it is not allowed."""
    if not rules.needs_approval(received("rule"), now):
        return None
    shown = received("person")
    return HeldCall(rules.operation, shown, size_of(shown), _fingerprint(rules.operation, written, shown))


def _fingerprint(operation: str, written: Value, shown: Value) -> str:
    return digest_of([operation, written, shown])[:32]


def approval_of(loop: Loop, item: int, written: Value) -> HeldCall | None:
    """The item's call as it was approved, unless what the author gives it has changed since."""
    seen = loop.approved.get(item)
    return seen if seen and seen.fingerprint == _fingerprint(seen.operation, written, seen.input) else None


def let_through(loop: Loop, item: int, written: Value, held: Unapproved) -> Any:
    """The argument that an approval covers, or else an `Unapproved`."""
    call = replace(held.call, item=item)
    if is_approved(loop, call):
        return held.argument
    if held.again and (seen := approval_of(loop, item, written)):
        if type(remade := held.again(seen.input)) is not Unapproved:
            return remade
        if is_approved(loop, replace(remade.call, item=item)):
            return remade.argument
    return Unapproved(held.argument, call)


def is_approved(loop: Loop, call: HeldCall) -> bool:
    return call.item in loop.approved and loop.approved[call.item].fingerprint == call.fingerprint


def hold(loop: Loop, request: Requested) -> None:
    loop.held_calls, loop.requests = request.calls, loop.requests + 1


def decide(loop: Loop, decision: Decided) -> None:
    calls, loop.held_calls = loop.held_calls, ()
    if decision.approved:
        loop.approved = loop.approved | {call.item: call for call in calls}
    else:
        words = f"{quote(decision.by) if decision.by else 'someone'} rejected the call"
        words = f"{words}: {decision.reason}" if decision.reason else words
        loop.rejected = loop.rejected | {call.item: words for call in calls}


def ask_again(loop: Loop, item: int) -> None:
    """An order to retry a visit that a rejection had blocked is no approval, but it does reopen the question."""
    if item in loop.rejected:
        loop.rejected = {other: words for other, words in loop.rejected.items() if other != item}


def forget(loop: Loop) -> None:
    loop.held_calls, loop.approved, loop.rejected = (), {}, {}
