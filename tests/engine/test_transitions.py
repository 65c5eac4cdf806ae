"""The engine as a table: after these events, the loop stands so and asks for that."""

import pytest

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Terms
from spectre.engine.commands import commands, status_of
from spectre.engine.events import (
    CRASHED,
    ENGINE,
    Amended,
    Asked,
    Held,
    Intent,
    Outcome,
    Paused,
    Proceeded,
    Refused,
    Resolved,
    Resumed,
    Signalled,
    Started,
    Stopped,
    TimedOut,
)
from spectre.engine.state import Calling, Fan, Signal, Waiting
from spectre.engine.transitions import begin, judge
from tests.support.building import call, program

FAILS = {"id": "undo", "kind": "fail", "reason": "undone"}
PROGRAMS = {
    "step": program(call("a", "op", on_error="undo"), FAILS),
    "each": program(call("a", "op", kind="each", items=[1, 2], max_items=2, concurrency=2)),
    "wait": program({"id": "a", "kind": "wait", "signal": "go", "timeout_ms": 5, "next": "done"}),
}
ACTIVITIES = {type(None): "-", Calling: "calling", Fan: "fanning_out", Waiting: "waiting"}


def intent(side_effect, item=0):
    return Intent(0, 1_000, item, Terms(side_effect, max_attempts=2))


EVENTS = {
    "proceed": Proceeded(0),
    "read": intent("none"),
    "put": intent("idempotent"),
    "ship": intent("reconcilable"),
    "pay": intent("non_idempotent"),
    "pay2": intent("non_idempotent", item=1),
    "again": Intent(0, 1_000),
    "ok": Outcome(0, "ok", value=1),
    "ok2": Outcome(0, "ok", item=1, value=2),
    "error": Outcome(0, "error", code="no"),
    "busy": Outcome(0, "error", code="busy", retryable=True),
    "unknown": Outcome(0, "unknown", code="exception"),
    "crash": Outcome(0, "unknown", code=CRASHED),
    "garbled": Outcome(0, "invalid", code="wrong_type"),
    "ask": Asked(0),
    "not_applied": Outcome(0, "not_applied"),
    "deny": Refused(0, "authority_denied", ""),
    "it_did": Resolved(0, "ok", value=1),
    "it_did_not": Resolved(0, "error", code="no"),
    "retry": Resolved(0, "retry"),
    "pause": Paused(0),
    "resume": Resumed(0),
    "stop": Stopped(0),
    "hold": Held(0, "definition_revoked", ""),
    "amend": Amended(0, ((("note",), 1),)),
    "signal": Signalled(0, Signal("go")),
    "time_out": TimedOut(0),
}

# Program | events                               | status    | node | activity    | visits        | commands
TABLE = """
step |                                           | running   | a    | -           | -             | proceed
step | proceed                                   | running   | a    | calling     | -             | call
step | proceed pay                               | running   | a    | calling     | flying        | -
step | proceed pay ok                            | completed | done | -           | -             | -
step | proceed pay error                         | failed    | undo | -           | -             | -
step | proceed pay busy                          | running   | a    | calling     | due           | call
step | proceed pay busy again busy               | failed    | undo | -           | -             | -
step | proceed deny                              | failed    | a    | -           | -             | -

step | proceed read unknown                      | running   | a    | calling     | due           | call
step | proceed read unknown again unknown        | failed    | undo | -           | -             | -
step | proceed read garbled                      | failed    | undo | -           | -             | -
step | proceed put unknown                       | running   | a    | calling     | due           | call
step | proceed put unknown again error           | blocked   | a    | calling     | blocked       | -
step | proceed put crash again crash             | running   | a    | calling     | due           | call
step | proceed put crash again crash again crash | blocked   | a    | calling     | blocked       | -
step | proceed ship unknown                      | running   | a    | calling     | doubtful      | reconcile
step | proceed ship unknown ask                  | running   | a    | calling     | asking        | -
step | proceed ship unknown ask ok               | completed | done | -           | -             | -
step | proceed ship unknown ask not_applied      | running   | a    | calling     | due           | call
step | proceed ship unknown ask unknown          | running   | a    | calling     | doubtful      | reconcile
step | proceed pay unknown                       | blocked   | a    | calling     | blocked       | -
step | proceed pay garbled                       | blocked   | a    | calling     | blocked       | -
step | proceed pay unknown it_did                | running   | done | -           | -             | proceed
step | proceed pay unknown it_did_not            | running   | undo | -           | -             | proceed
step | proceed pay unknown retry                 | running   | a    | calling     | due           | call

step | proceed pause                             | paused    | a    | calling     | -             | -
step | proceed pay pause ok                      | paused    | done | -           | -             | -
step | proceed pay pause ok resume               | running   | done | -           | -             | proceed
step | proceed stop                              | stopped   | a    | -           | -             | -
step | proceed pay stop                          | running   | a    | calling     | flying        | -
step | proceed pay stop ok                       | stopped   | done | -           | -             | -
step | proceed pay stop unknown                  | blocked   | a    | calling     | blocked       | -
step | proceed hold                              | blocked   | a    | calling     | -             | -

each | proceed                                   | running   | a    | fanning_out | -             | call
each | proceed amend                             | running   | a    | -           | -             | proceed
each | proceed pay                               | running   | a    | fanning_out | flying        | call
each | proceed pay pay2                          | running   | a    | fanning_out | flying flying | -
each | proceed pay pay2 ok2 ok                   | completed | done | -           | -             | -
each | proceed pay pay2 error                    | running   | a    | fanning_out | flying        | -
each | proceed pay pay2 error ok2                | failed    | a    | -           | -             | -
each | proceed pay unknown                       | blocked   | a    | fanning_out | blocked       | -

wait | proceed                                   | waiting   | a    | waiting     | -             | time_out
wait | proceed signal                            | running   | done | -           | -             | proceed
wait | signal proceed                            | completed | done | -           | -             | -
wait | proceed time_out                          | failed    | a    | -           | -             | -
wait | proceed stop                              | stopped   | a    | -           | -             | -
"""
ROWS = [[cell.strip() for cell in line.split("|")] for line in TABLE.splitlines() if line]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row[0]}: {row[1]}")
def test_after_these_events(row):
    name, events, *expected = row
    work = PROGRAMS[name]
    loop = begin(work, Started(0, ENGINE, "nonce", Limits(), {}))
    for event in events.split():
        _, loop = judge(work, loop, EVENTS[event])
    assert [
        status_of(loop),
        loop.node,
        ACTIVITIES[type(loop.activity)],
        " ".join(visit.phase for visit in loop.visits.values()) or "-",
        " ".join(command.kind for command in commands(work, loop)) or "-",
    ] == expected
