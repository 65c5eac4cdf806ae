import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import Annotated, Any
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, create_model
from pydantic.json_schema import SkipJsonSchema

from spectre import Agent, Authority, Conflict, Invalid, NotApplied, Retry, Runtime
from tests.rules.bank import LARGE, RULES, asked, bank, script
from tests.support.building import call, program, reaches

PAY = program(call("pay", "pay", input="input"), {"id": "done", "kind": "complete", "output": "last_result"})


def pay_each(**fields):
    each = call("pay", "pay", kind="each", items="input", input="item", max_items=5_000, concurrency=4, **fields)
    done = {"id": "done", "kind": "complete", "output": "last_result"}
    return program(each, done, initial={}, budget={"steps": 10_000, "attempts": 10_000})


@pytest.fixture
def calls():
    return []


@pytest.fixture
def runtime(calls, store):
    with Runtime(bank(calls, **RULES), store) as runtime:
        yield runtime


@pytest.fixture
def shop(runtime):
    return runtime.instance("acme")


def refusal(action, *arguments, **options):
    with pytest.raises(Conflict) as raised:
        action(*arguments, **options)
    return raised.value.code


def test_a_large_call_waits_for_a_person_and_a_small_one_does_not(runtime, shop, calls):
    assert shop.run(PAY, {"cents": 100}).output == 100
    view = shop.run(PAY, {"cents": 101}, id="it")
    assert (view.status, asked(view), calls) == ("waiting", [("pay", 101, None)], [(100, "shop")])
    assert [(each.id, each.waiting) for each in runtime.loops(awaiting_signal=True)] == [("it", view.waiting)]
    shop.approve_loop("it", wait_id=view.waiting.wait_id, by="ann")
    assert shop.wait_loop("it").output == 101
    told = [(entry.kind, entry.by) for entry in shop.history("it")]
    assert told[2:5] == [("approval_requested", None), ("approved", "ann"), ("intent", None)]
    assert refusal(shop.reject_loop, "it", wait_id=view.waiting.wait_id) == "loop_finished"


@pytest.mark.parametrize("input", [{"amountCents": 500}, {"cents": 500}, {}, {"amountCents": 500, "cents": 1}])
def test_a_rule_reads_what_the_operation_will_receive(shop, input):
    (waiting,) = shop.run(PAY, input).waiting.calls
    assert waiting.input | {"reference": None} == {"cents": 500, "to": "shop", "fee": "0.10", "reference": None}


def test_a_rejection_is_a_failure_that_the_author_can_catch(shop, calls):
    text = """
def it():
    try:
        return pay(amountCents=500)
    except OperationError as error:
        return [error.code, error.message]
"""
    shop.run(script(text), id="it")
    shop.reject_loop("it", by="ann", reason="too much")
    assert (shop.wait_loop("it").output, calls) == (["approval_denied", "'ann' rejected the call: too much"], [])


def test_a_call_that_is_not_allowed_fails_its_loop_whatever_the_author_catches(shop, calls):
    text = "def it():\n    try:\n        pay(to='thief')\n    except Exception:\n        pay(amountCents=1)\n"
    view = shop.run(script(text))
    assert (view.status, view.error.code, view.usage.attempts, calls) == ("failed", "authority_denied", 0, [])


def test_a_rule_that_raises_counts_against_the_call(shop):
    risky = "= 1 / (input.cents - 5) > 9"
    assert shop.run(PAY, {"cents": 6}, authority=Authority(require_approval={"pay": risky})).status == "completed"
    assert shop.run(PAY, {"cents": 5}, authority=Authority(require_approval={"pay": risky})).status == "waiting"
    assert shop.run(PAY, {"cents": 5}, authority=Authority(allow_if={"pay": risky})).error.code == "authority_denied"


def test_narrowing_only_adds_rules(shop):
    lenient = Authority(require_approval={"pay": False}, allow_if={"pay": True})
    assert shop.run(PAY, {"cents": 500}, authority=lenient).status == "waiting"
    both = Authority(**RULES).narrowed_by(Authority(require_approval={"pay": "= input.to == 'x'"}))
    assert set(both.require_approval["pay"]) == {LARGE, "= input.to == 'x'"}
    assert Authority.from_data(both.to_data()) == both == both.narrowed_by(both)


def test_an_approval_covers_retries_and_no_second_pass(shop, calls):
    first = shop.run(script("def it():\n    for _ in range(2):\n        pay(to='busy')\n"), id="it").waiting.wait_id
    shop.approve_loop("it", wait_id=first)
    view = shop.wait_loop("it")
    assert (view.status, calls) == ("waiting", [(500, "busy")] * 2)
    assert refusal(shop.approve_loop, "it", wait_id=first) == "wait_over"


def test_an_each_asks_once_before_any_item_starts(shop, calls):
    view = shop.run(pay_each(), [{"cents": cents} for cents in (1, 200, 2, 300)], id="it")
    assert (asked(view), calls) == ([("pay", 200, 1), ("pay", 300, 3)], [])
    shop.approve_loop("it")
    assert shop.wait_loop("it").output == [1, 200, 2, 300]


def test_a_rejection_fails_an_each_whole_unless_it_collects(shop, calls):
    for id, work in (("whole", pay_each()), ("collects", pay_each(on_item_error="collect"))):
        shop.run(work, [{"cents": 1}, {"cents": 200}, {"cents": 2}], id=id)
        shop.reject_loop(id)
    assert shop.wait_loop("whole").error.code == "approval_denied"
    results = shop.wait_loop("collects").output
    assert [each.get("value") or each["error"]["code"] for each in results] == [1, "approval_denied", 2]
    assert sorted(calls) == [(1, "shop"), (2, "shop")]


def test_a_list_abridges_many_calls_and_says_so(shop):
    view = shop.run(pay_each(), [{"cents": 500}] * 300)
    (listed,) = shop.loops(awaiting_signal=True)
    assert (len(view.waiting.calls), view.waiting.more_calls) == (300, 0)
    assert 0 < len(listed.waiting.calls) == 300 - listed.waiting.more_calls < 300


def test_too_much_to_approve_is_refused(shop):
    view = shop.run(pay_each(), [{}] * 300, authority=Authority(max_value_bytes=5_000))
    assert (view.status, view.error.code) == ("failed", "too_large")


def test_no_signal_or_amendment_stands_in_for_an_approval(shop, calls):
    after = {"id": "after", "kind": "wait", "signal": "approval", "next": "done"}
    work = program(call("pay", "pay", "after", input="state"), after, mutable_paths=["cents"])
    first = shop.run(work, {"cents": 200}, id="it").waiting.wait_id
    assert refusal(shop.signal_loop, "it", "approval", True, wait_id=first) == "wait_over"
    assert shop.signal_loop("it", "approval", True).status == "waiting"
    shop.update_and_resume_loop("it", {"cents": 300})
    assert asked(shop.wait_loop("it")) == [("pay", 300, None)]
    assert refusal(shop.approve_loop, "it", wait_id=first) == "wait_over"
    shop.pause_loop("it")
    shop.approve_loop("it")
    shop.update_and_resume_loop("it", {"cents": 400})
    assert (asked(shop.wait_loop("it")), calls) == ([("pay", 400, None)], [])


def test_an_answer_sent_to_the_root_finds_the_child(shop, calls):
    text = """
def it():
    return each(_one, [200, 300], concurrency=2)

def _one(cents: int):
    return pay(amountCents=cents)
"""
    assert shop.run(script(text), id="it").status == "waiting"
    assert refusal(shop.approve_loop, "it") == "several_loops"
    first = shop.loops(awaiting_signal=True)[0]
    shop.approve_loop("it", wait_id=first.waiting.wait_id)
    view = shop.wait_loop("it")
    assert (calls, len(view.waiting.calls)) == ([(asked(first)[0][1], "shop")], 1)
    shop.approve_loop("it")
    assert shop.wait_loop("it").output == [200, 300]


def test_the_branches_of_a_race_ask_together_and_a_rejected_one_only_loses(shop):
    view = shop.run(script("def it():\n    return first(close('a'), look(7), pay(amountCents=200))\n"), id="it")
    assert [(call.operation, call.item) for call in view.waiting.calls] == [("close", 0), ("pay", 2)]
    shop.reject_loop("it")
    assert shop.wait_loop("it").output == [1, 7]


def test_a_stop_ends_the_wait(shop):
    shop.run(PAY, id="it")
    assert (shop.stop_loop("it").status, shop.loops(awaiting_signal=True)) == ("stopped", [])


def test_a_new_rule_holds_a_loop_that_began_without_it_and_a_rejection_in_doubt_blocks(calls, store):
    with Runtime(bank(calls), store) as runtime:
        assert runtime.instance().run(PAY, {"to": "lost"}, id="it").status == "blocked"
    with Runtime(bank(calls, **RULES), store) as runtime:
        shop = runtime.instance()
        shop.resolve_loop("it", retry=True)
        assert asked(shop.wait_loop("it")) == [("pay", 500, None)]
        shop.reject_loop("it")
        view = shop.wait_loop("it")
        assert (view.status, view.error.code, len(calls)) == ("blocked", "outcome_unknown", 1)
        shop.resolve_loop("it", retry=True, attempt_id=view.error.details["attempt_ids"][0])
        reaches(shop, "it", "waiting")
        shop.approve_loop("it")
        assert shop.wait_loop("it").output == 500


def test_a_new_rule_asks_once_for_the_rest_of_an_each(calls, store):
    items = [{"to": "lost"}, *({"cents": 200 + number} for number in range(20))]
    with Runtime(bank(calls), store) as runtime:
        assert runtime.instance().run(pay_each(), items, id="it").status == "blocked"
    with Runtime(bank(calls, **RULES), store) as runtime:
        shop = runtime.instance()
        shop.resolve_loop("it", result=1)
        assert [item for _, _, item in asked(shop.wait_loop("it"))] == list(range(len(calls), 21))


def test_a_restored_loop_asks_again(runtime, shop, calls):
    shop.run(PAY, id="it")
    shop.pause_loop("it")
    shop.approve_loop("it")
    with Runtime(runtime.agent, ":memory:") as other:
        copy = other.restore(shop.checkpoint())
        copy.resume_loop("it", repeat_effects=True)
        assert (copy.wait_loop("it").status, calls) == ("waiting", [])


def test_a_copy_of_a_copy_asks_again_too(runtime, shop, calls):
    shop.run(PAY, id="it")
    with Runtime(runtime.agent, ":memory:") as second, Runtime(runtime.agent, ":memory:") as third:
        (copy := second.restore(shop.checkpoint())).approve_loop("it")
        (copy := third.restore(copy.checkpoint())).resume_loop("it", repeat_effects=True)
        assert (copy.wait_loop("it").status, calls) == ("waiting", [])


def run_under_a_rule(hint, rule, input):
    agent = Agent("bank", authority=Authority(require_approval={"pay": rule}))

    @agent.operation(side_effect="none")
    def pay(value: dict[str, hint]) -> None: ...

    with Runtime(agent, ":memory:") as runtime:
        return runtime.instance().run(PAY, {"to": input})


@dataclass(frozen=True)
class Stamp:
    at: datetime = field(default_factory=datetime.now)


class Fresh(BaseModel, frozen=True):
    cents: int = Field(default_factory=count(200).__next__)
    references: list[UUID] = Field(default_factory=lambda: [uuid4()])
    stamps: dict[str, Stamp]
    token: SecretStr = Field(default_factory=lambda: SecretStr("real"))
    lock: SkipJsonSchema[Any] = Field(default_factory=threading.Lock)
    nonce: Annotated[str, AfterValidator(lambda text: f"{text}-{uuid4()}")]


@pytest.mark.parametrize("is_each", [False, True])
def test_what_a_type_makes_anew_reaches_each_attempt_and_the_reconciler_as_it_was_shown(store, is_each):
    agent, got = Agent("bank", authority=Authority(require_approval={"pay": LARGE})), []

    @agent.operation(side_effect="reconcilable", retry=Retry(2, 0, 0))
    def pay(payment: Fresh, ctx) -> None:
        got.append(payment)
        if ctx.attempt == 1:
            raise ConnectionError

    pay.reconciler(lambda payment: got.append(payment) or NotApplied())
    input = {"stamps": {"a": {}}, "nonce": "n"}
    with Runtime(agent, store) as runtime:
        (shown,) = runtime.instance().run(*((pay_each(), [input]) if is_each else (PAY, input)), id="it").waiting.calls
    with Runtime(agent, store) as runtime:
        runtime.instance().approve_loop("it")
        assert runtime.instance().wait_loop("it").status == "completed"
    assert [each.model_dump(mode="json", exclude={"lock"}) | {"lock": "lock"} for each in got] == [shown.input] * 3
    assert got[-1].token.get_secret_value() == "real" and type(got[-1].references[0]) is UUID


@pytest.mark.parametrize("default", [900, Field(default_factory=lambda: [900])])
def test_an_input_that_cannot_be_what_was_shown_is_asked_about_again(sqlite_store, default):
    def opened(default):
        agent = Agent("bank", authority=Authority(require_approval={"pay": True}))
        agent.operation("pay", side_effect="none", input=create_model("Payment", cents=(Any, default)))(lambda _: 1)
        return Runtime(agent, sqlite_store)

    with opened(500) as runtime:
        runtime.instance().run(PAY, {}, id="it")
    with opened(default) as runtime:
        runtime.instance().approve_loop("it")
        assert asked(runtime.instance().wait_loop("it"))[0][1] in (900, [900])


def test_a_rule_reads_a_secret_and_a_person_does_not():
    (held,) = run_under_a_rule(SecretStr, "= input.to == 'thief'", "thief").waiting.calls
    assert held.input == {"to": "**********"}


def test_a_rule_does_not_use_up_what_the_operation_is_to_read():
    assert "declare a list" in run_under_a_rule(Iterable[int], "= sum(input.to) > 5", [1]).error.message


@pytest.mark.parametrize(
    ("rules", "code", "words"),
    [
        ({"pya": True}, "unknown_operation", "did you mean 'pay'"),
        ({"pay": "= input.cent > 1"}, "path_missing", "cents"),
        ({"pay": "= input.amountCents > 1"}, "path_missing", "amountCents"),
        ({"pay": "= input.fee > '1'"}, "unconverted_text", "Decimal"),
        ({"pay": "= input.cents"}, "wrong_type", "boolean"),
    ],
)
def test_a_rule_that_does_not_fit_its_operation_is_invalid(rules, code, words):
    for kind in ("require_approval", "allow_if"):
        written = {kind: {name: kind != "allow_if" if rule is True else rule for name, rule in rules.items()}}
        (problem,) = bank([]).check(PAY, authority=Authority(**written)).problems
        assert (problem.code, problem.path) == (code, f"authority.{kind}.{next(iter(rules))}")
        assert words in problem.message
        with pytest.raises(Invalid, match=words):
            Runtime(bank([], **written), ":memory:")
        with Runtime(bank([]), ":memory:") as runtime, pytest.raises(Invalid, match=words):
            runtime.publish(PAY, authority=Authority(**written))


@pytest.mark.parametrize("rule", ["input.cents > 1", "= state.cents > 1", "= input.cents >", 1, None])
def test_a_rule_is_a_boolean_or_a_formula_over_the_input(rule):
    with pytest.raises(Invalid) as raised:
        Authority(require_approval={"pay": rule})
    assert raised.value.problems[0].path == "require_approval.pay"


def test_the_check_names_the_calls_that_may_wait_and_a_threshold_that_can_be_split():
    text, agent = "def it():\n    look(1)\n    pay(amountCents=1)\n    close('a')\n", bank([], **RULES)
    result = agent.check_script(text)
    assert [(each.code, each.line) for each in result.approvals] == [("may_need_approval", 3), ("needs_approval", 4)]
    assert [(each.code, each.line) for each in result.warnings] == [("threshold_without_max_calls", 3)]
    assert agent.check_script(text, authority=Authority(max_calls={"pay": 1})).warnings == []
    assert "approval if `input.cents > 100`" in agent.stubs()
