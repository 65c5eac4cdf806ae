"""A formula is evaluated once, and charged for what it reads."""

import json
import signal
from collections import defaultdict
from itertools import count

import pytest

from spectre import Runtime, digest, rehearse
from spectre.contracts.authority import Limits
from spectre.engine.computing import compute, surroundings_of
from spectre.engine.events import ENGINE, Started
from spectre.engine.transitions import begin, judge
from spectre.values.meter import Meter
from tests.computing.doomed import WORK, make_agent
from tests.computing.test_nodes import set_
from tests.support.building import call, program, reaches
from tests.support.forks import exit_status


def test_after_a_kill_at_any_point_a_value_is_the_one_that_an_operation_has_seen(store, tmp_path, clock):
    ledger = tmp_path / "ledger"
    statuses = (exit_status("tests.computing.doomed", point, store, ledger) for point in count())
    assert next(status for status in statuses if status != -signal.SIGKILL) == 0
    clock.advance(hours=1)  # past the dead workers' leases
    with Runtime(make_agent(ledger), store, clock=clock) as runtime:
        shop = runtime.instance()
        views = {loop.id: reaches(shop, loop.id, "completed") for loop in shop.loops()}
        for id, view in views.items():
            assert rehearse(WORK, {}, shop.recordings(id)).final_state_digest == digest(view.state)
        assert runtime.replay(WORK).same == len(views)

    seen = defaultdict(list)
    for id, value in map(json.loads, ledger.read_text().splitlines()):
        seen[id, value[0]].append(value)
    for id, view in views.items():
        state = view.state
        for kept in (state["id"], state["saved"], state["both"], *state["ids"], *state["times"], state["put"]):
            assert seen[id, kept[0]] == [kept] * len(seen[id, kept[0]])
    called_again = {label for (_, label), values in seen.items() if len(values) > 1}
    assert called_again == {"id", "saved", "both", "ids 0", "ids 1", "times 0", "times 1", "put"}


def units_of_a_step(node, rows, **fields):
    """In a state that has been written to, so that it is no longer one plain value."""
    work = program(
        set_("first", "= 1", "a", save_as="rows.0.n"), node, {"id": "done", "kind": "complete", "output": 1}, **fields
    )
    state = {"rows": [{"n": n} for n in range(rows)], "text": "x" * 10 * rows, "log": list(range(rows))}
    state["by_name"] = {f"n{n}": n for n in range(rows)}
    loop = begin(work, Started(0, ENGINE, "nonce", Limits(), state))
    for _ in range(2):
        with Meter() as meter:
            event, loop = judge(work, loop, compute(work, loop, None, surroundings_of(loop, 0), {}))
        assert event.error is None and loop.error is None
    return meter.spent


@pytest.mark.parametrize(
    "node",
    [
        set_("a", "= state.rows[7].n + len(state.rows) + len(state.text)"),
        set_("a", "= state.rows[-1].n * 0", save_as="log", append=True),
        set_("a", "= [row.n for row in state.rows[:10]]", save_as="rows", key="= 3"),
        {"id": "a", "kind": "decide", "when": "= 'rows' in state", "on_true": "done", "on_false": "done"},
        call("a", "pay", input="= state.get('rows')[3]"),
    ],
    ids=["index and len", "append", "slice", "in", "get"],
)
def test_a_formulas_charge_follows_what_it_reads_and_not_the_states_size(node):
    assert units_of_a_step(node, 50_000) < 1.1 * units_of_a_step(node, 50)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"type": "integer"}, "maxItems": 10**6},
        {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]},
        {"type": "object", "additionalProperties": {"type": "integer"}, "propertyNames": {"maxLength": 9}},
        {"additionalProperties": {"type": "integer"}, "maxProperties": 10**6},
    ],
)
def test_under_a_state_type_only_the_new_entry_is_checked(schema):
    name, how = ("by_name", {"key": "= 'new'"}) if "additionalProperties" in schema else ("log", {"append": True})
    node, state = set_("a", "= 1", save_as=name, **how), {"type": "object", "properties": {name: schema}}
    assert units_of_a_step(node, 20_000, state=state) < 1.1 * units_of_a_step(node, 50, state=state)


def test_a_formula_that_reads_everything_is_charged_for_it():
    node = set_("a", "= sum(row.n for row in state.rows)")
    assert units_of_a_step(node, 50_000) > 100 * units_of_a_step(node, 50)
