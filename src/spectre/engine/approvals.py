"""Calls that the host's rules hold for a person.

The rules are asked before every intent. An approval lets one item of one node through, for as long as its input is the
one that was shown. Like those in `visits`, these functions change the copy that `transitions` gives them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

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


def held_call(rules: CallRules, written: Value, received: Callable[[Reader], Value], now: int) -> HeldCall | None:
    """The call, if it needs an approval. Raises `Denied` if it is not allowed."""
    if not rules.needs_approval(received("rule"), now):
        return None
    shown, fingerprint = received("person"), digest_of([rules.operation, written, received("fingerprint")])
    return HeldCall(rules.operation, shown, size_of(shown), fingerprint[:32])


def is_approved(loop: Loop, call: HeldCall) -> bool:
    return loop.approved.get(call.item) == call.fingerprint


def hold(loop: Loop, request: Requested) -> None:
    loop.held_calls, loop.requests = request.calls, loop.requests + 1


def decide(loop: Loop, decision: Decided) -> None:
    calls, loop.held_calls = loop.held_calls, ()
    if decision.approved:
        loop.approved = loop.approved | {call.item: call.fingerprint for call in calls}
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
