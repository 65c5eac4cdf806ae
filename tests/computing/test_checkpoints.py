"""A restored loop has its computed values and its wait ids, and goes on."""

import json

from spectre import Runtime
from tests.computing.test_nodes import ends_with, set_
from tests.computing.test_waits import EITHER, fails, wait
from tests.support.building import call, program, reaches


def restored(document, runtime):
    return runtime.restore(json.loads(json.dumps(document, sort_keys=True)))


def test_a_restored_wait_keeps_its_first_link_and_its_computed_deadline(shop, agent, clock):
    work = program(
        set_("log", "= uuid4()", "ask", append=True),
        wait("ask", signals=EITHER, timeout_ms="= timedelta(days=1)", on_timeout="again"),
        wait("again", signals=EITHER, until="= datetime.fromisoformat(state.at) + timedelta(days=3)", continues=True),
        fails("cancelled"),
        ends_with("= [state.log[0], state.yes, uuid4() != state.log[0]]"),
        initial={"at": "= datetime.now()"},
    )
    link = shop.run(work, id="it").waiting.signals["approve"]
    clock.advance(days=1)
    before = shop.wait_loop("it")
    with Runtime(agent, ":memory:", clock=clock) as other:
        copy = restored(shop.checkpoint(), other)
        assert (copy.loop("it").state, copy.resume_loop("it").waiting) == (before.state, before.waiting)
        copy.signal_loop("it", "approve", True, wait_id=link)
        assert reaches(copy, "it", "completed").output == [before.state["log"][0], True, True]


def test_a_restored_each_goes_on_with_the_inputs_that_were_computed(shop, agent, calls, clock):
    input = "= item if item == 'lost' else [str(datetime.now()), 1.0 / item]"
    each = call(
        "a", "pay", kind="each", items="input", input=input, max_items=4, concurrency=1, on_item_error="collect"
    )
    shop.run(program(each, ends_with("last_result"), initial={}), [0, "lost", 0, 2], id="it")
    computed = [entry.value["input"][0] for entry in shop.history("it") if entry.kind == "computed"]
    clock.advance(days=1)
    with Runtime(agent, ":memory:", clock=clock) as other:
        copy = restored(shop.checkpoint(), other)
        copy.resolve_loop("it", result="found")
        copy.resume_loop("it", repeat_effects=True)
        output = reaches(copy, "it", "completed").output
    assert [each.get("value") for each in output] == [None, "found", None, computed[-1]]
    assert [value for _, value in calls] == computed
