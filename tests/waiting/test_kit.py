import time
from decimal import Decimal

import pytest

from spectre import Agent, Denied, Invalid, NotApplied, NotFound, OperationError, Retry, Runtime, Skill
from spectre.testing import Clock, Signal, context, replaced, reported
from tests.support.building import call, eventually, program
from tests.waiting.nodes import kinds

live = Agent("live")


@live.operation(side_effect="reconcilable", cost=2, retry=Retry(2, 1, 1))
def charge(amount: int) -> str:
    return "live"


@charge.reconciler
def find_charge(amount: int) -> str:
    return "live reconciler"


live.cognitive("classify", output=str)
CHARGE = program(call("charge", "charge", input="input.amount", save_as="receipt"))


def run(agent, work=CHARGE, amount=1):
    with Runtime(agent, ":memory:") as runtime:
        return runtime.instance().run(work, {"amount": amount})


def lost(amount):
    raise ConnectionError


def test_a_replacement_runs_in_a_copy_and_leaves_the_agent_alone():
    async def fake(amount, ctx):
        return f"fake {amount} {ctx.attempt}"

    assert run(replaced(live, {"charge": fake})).output["receipt"] == "fake 1 1"
    assert run(live).output["receipt"] == charge(1) == "live"


def test_a_replacement_keeps_the_contract():
    agent = replaced(live, {"charge": lambda amount: amount})
    assert run(agent, amount="one").error.code == "invalid_input"
    view = run(agent)
    assert (view.status, view.error.code, view.usage.cost) == ("blocked", "invalid_result", 2)


def test_a_replacement_never_falls_back_on_the_real_reconciler():
    view = run(replaced(live, {"charge": lost}))
    assert view.status == "blocked" and "no reconciler" in view.error.message


def test_a_reconciler_can_be_replaced_too():
    answers = iter([NotApplied(), "found"])
    view = run(replaced(live, {"charge": lost}, reconcilers={"charge": lambda amount: next(answers)}))
    assert (view.output["receipt"], view.usage.attempts) == ("found", 2)


def test_a_replaced_cognitive_operation_needs_no_model():
    work = program(call("ask", "classify", kind="infer", prompt_ref="p", input="input.amount", save_as="answer"))
    skill = Skill.from_data(
        {"id": "s", "version": 1, "programs": [work.to_data()], "prompts": {"p": {"template": "?"}}}
    )
    assert run(replaced(live, {"classify": lambda request: f"saw {request.input}"}), skill).output["answer"] == "saw 1"


def test_replacing_what_is_not_there_is_refused():
    with pytest.raises(NotFound, match="did you mean 'charge'"):
        replaced(live, {"chrage": lost})
    with pytest.raises(Invalid, match="one input"):
        replaced(live, {"charge": lambda: None})
    with pytest.raises(Invalid, match="charge"):
        replaced(live, {"charge": "a result"})


def test_a_context_shows_what_it_was_given_and_keeps_what_is_reported():
    ctx = context("database", attempt=2, idempotency_key="k", signals=[Signal("approve", True, by="finance")])
    assert (ctx.deps, ctx.attempt, ctx.idempotency_key, ctx.cancelled) == ("database", 2, "k", False)
    assert [(signal.name, signal.payload, signal.by) for signal in ctx.signals] == [("approve", True, "finance")]
    assert ctx.next_wait_id("approve") != ctx.next_wait_id("reject")
    assert reported(ctx) == (None, None)
    ctx.report(cost=0.1, receipt={"id": 1})
    assert reported(ctx) == (Decimal("0.1"), {"id": 1})
    assert context(cancelled=True).cancelled


def test_a_context_has_skill_state_only_if_given_some():
    ctx = context(skill_state={"seen": 1})
    ctx.set_skill_state({"seen": ctx.skill_state["seen"] + 1})
    assert ctx.skill_state == {"seen": 2}
    with pytest.raises(Denied):
        context().set_skill_state(1)


def test_a_clock_is_real_time_plus_its_jumps():
    clock = Clock()
    clock.advance(days=1, hours=1)
    clock.advance(minutes=1, seconds=1, ms=500)
    before, shown, after = time.time(), clock(), time.time()
    assert before - 0.001 <= shown - 90_061.5 <= after + 0.001
    with pytest.raises(Invalid):
        clock.advance(seconds=-1)


def test_a_clock_skips_a_long_back_off(agent, shop, clock):
    @agent.operation(side_effect="idempotent", retry=Retry(2, 3_600_000, 3_600_000))
    def busy_at_first(_, ctx):
        if ctx.attempt == 1:
            raise OperationError("busy", retryable=True)

    shop.start(program(call("only", "busy_at_first")), id="it")
    eventually(lambda: "error" in kinds(shop, "it"))
    clock.advance(hours=1)
    assert shop.wait_loop("it").status == "completed"
