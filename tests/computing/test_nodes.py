"""Formulas in Programs, and the nodes that go with them."""

from datetime import datetime

import pytest

from spectre import Authority, Invalid, OperationError, Program, Skill, Work, decide, fail, finish, save, wait
from spectre.contracts.authority import Limits
from spectre.engine.commands import commands
from spectre.engine.computing import compute, surroundings_of
from spectre.engine.events import ENGINE, Amended, Started
from spectre.engine.proposals import input_of
from spectre.engine.transitions import begin, judge
from tests.store.support import sql
from tests.support.building import call, program, reaches


def set_(id, value, next="done", **fields):
    return {"id": id, "kind": "set", "value": value, "save_as": id, "next": next, **fields}


def ends_with(output, id="done"):
    return {"id": id, "kind": "complete", "output": output}


def test_a_formula_may_stand_wherever_an_expression_may(shop, calls):
    work = program(
        set_("share", "= input.cents * 80 // 100", "large"),
        {"id": "large", "kind": "decide", "when": "= state.share > 500", "on_true": "kind", "on_false": "no"},
        {"id": "kind", "kind": "switch", "value": "= input.name.lower()", "cases": {"ann": "again"}},
        {"id": "again", "kind": "repeat", "items": "= list(range(2))", "max_iterations": 2, "save_as": "at"}
        | {"body": "pay", "next": "all"},
        call(
            "pay", "pay", "again", input={"to": "= f'Dear {input.name}'", "n": ["= state.at.item + 1", "state.share"]}
        ),
        call("all", "look", kind="each", items="= input.name.split('n')", input="= [index, item]", max_items=3),
        ends_with({"looked": "last_result", "by": "= f'{loop.instance}/{loop.id}'", "first": "state.first"}),
        {"id": "no", "kind": "fail", "code": "= f'small_{state.share}'", "message": "= 'too ' + 'small'"},
        initial={"first": "= input.name[0]"},
    )
    view = shop.run(work, {"name": "Ann", "cents": 1_000}, id="it")
    assert view.output == {"by": "acme/it", "first": "A", "looked": [[0, "A"], [1, ""], [2, ""]]}
    assert calls[:2] == [("pay", {"n": [n, 800], "to": "Dear Ann"}) for n in (1, 2)]
    assert (view.usage.steps, view.usage.attempts, shop.loop("it")) == (7, 5, view)
    error = shop.run(work, {"name": "Ann", "cents": 10}).error
    assert (error.code, error.message) == ("small_8", "too small")


def test_the_normal_form_needs_no_parser_and_ignores_spacing():
    tight, loose = (program(ends_with(text)) for text in ("=input.a+1.0", "=  input.a  +  1.0 # one more"))
    assert tight.digest == loose.digest == Program.from_data(tight.to_data()).digest
    assert tight.digest != program(ends_with("= input.a + 1")).digest
    assert "input.a" not in tight.to_json()


def test_a_leading_equals_sign_stays_text_where_text_was_legal(shop):
    default = {"kind": "source", "source": "input", "path": ["none"], "default": "= 2"}
    assert shop.run(program(ends_with([{"fixed": "= 1"}, default]))).output == ["= 1", "= 2"]
    assert shop.run(program({"id": "no", "kind": "fail", "reason": "= 3"})).error.code == "= 3"


def test_set_appends_and_saves_under_a_computed_key(shop):
    work = program(
        {"id": "again", "kind": "repeat", "items": "input", "max_iterations": 200, "save_as": "at"}
        | {"body": "all", "next": "swap"},
        set_("all", "state.at.item", "last", append=True),
        set_("last", "state.at.index", "groups", key="= str(state.at.item % 2)"),
        set_("groups", "state.at.item", "again", key="= str(state.at.item % 2)", append=True),
        set_("swap", {"fixed": "end"}, key=-1, save_as="all"),
        ends_with(["state.all", "state.last", "state.groups"]),
        initial={},
    )
    view = shop.run(work, list(range(200)))
    groups = {"0": list(range(0, 200, 2)), "1": list(range(1, 200, 2))}
    assert view.output == [[*range(199), "end"], {"0": 198, "1": 199}, groups]
    assert (view.usage.attempts, shop.loop(view.id)) == (0, view)


def test_appends_journal_only_their_items_and_share_commits(shop, store):
    body = set_("list", "= f'item {state.at.index:05}'", "again", append=True)
    again = {"id": "again", "kind": "repeat", "items": "= list(range(10_000))", "max_iterations": 10_000}
    work = program(
        again | {"save_as": "at", "body": "list", "next": "done"},
        body,
        ends_with("= len(state.list)"),
        budget={"steps": 10_000},
    )
    view = shop.run(work)
    ((size,),) = sql(store, "SELECT SUM(length(body)) FROM spectre.journals")
    assert (view.output, view.state["list"][-1]) == (10_000, "item 09999")
    assert size < 10_000 * 100 and view.revision < 10_000


@pytest.mark.parametrize(
    "node",
    [
        set_("a", "= input.x / 0"),
        {"id": "a", "kind": "decide", "when": "= input.x / 0 > 1", "on_true": "done", "on_false": "done"},
        call("a", "pay", input="= input.x / 0"),
        call("a", "pay", kind="each", items=[1, 0], input="= input.x / item", max_items=2),
    ],
    ids=["set", "decide", "step", "each"],
)
def test_a_formula_that_raises_is_a_definite_failure_before_any_call(shop, calls, node):
    error = shop.run(program(node), {"x": 1}).error
    assert (error.code, error.node) == ("formula_failed", "a") and "input.x /" in error.message
    caught = shop.run(program(node | {"on_error": "caught"}, ends_with("last_result", "caught")), {"x": 1})
    assert (caught.output["details"], caught.output["node"], calls) == ({"error": "ZeroDivisionError"}, "a", [])


def test_nothing_catches_a_costly_formula(shop):
    costly = "= len([1 for a in range(9999) for b in range(9999) for c in range(9999)])"
    assert shop.run(program(set_("a", costly, on_error="done"))).error.code == "too_costly"


def test_every_attempt_gets_the_value_first_computed(shop, agent, clock):
    seen = []

    @agent.operation(side_effect="idempotent")
    def flaky(value):
        seen.append(value)
        clock.advance(days=1)
        if len(seen) < 3:
            raise OperationError("busy", retryable=True)

    shop.run(program(call("a", "flaky", input="= [datetime.now(), uuid4(), uuid4()]")))
    now, one, other = seen[0]
    assert seen == [seen[0]] * 3 and one != other and datetime.fromisoformat(now).utcoffset().total_seconds() == 0


def test_an_amendment_discards_values_that_were_not_yet_used():
    work = program(call("a", "pay", input="= state.n + 1"), mutable_paths=["n"])
    loop = begin(work, Started(0, ENGINE, "nonce", Limits(), {"n": 1}))
    for amount in (2, 11):
        assert [command.kind for command in commands(work, loop)] == ["compute"]
        _, loop = judge(work, loop, compute(work, loop, None, surroundings_of(loop, 0), {}))
        assert (input_of(work, loop, 0), loop.steps) == (amount, 1)
        _, loop = judge(work, loop, Amended(0, ((("n",), 10),)))


def test_an_each_can_collect_its_items_errors(shop, agent, calls):
    @agent.operation(side_effect="non_idempotent")
    def half(number: int):
        if number % 2:
            raise OperationError("odd", "it is odd", details={"number": number})
        return number // 2

    node = call("a", "half", kind="each", items="input", input="= item['n']", max_items=9, on_item_error="collect")
    view = shop.run(program(node, ends_with("last_result"), initial={}), [{"n": "x"}, {"n": 3}, {}, {"n": 4}])
    assert [each["value"] if each["ok"] else each["error"]["code"] for each in view.output] == [
        "invalid_input",
        "odd",
        "formula_failed",
        2,
    ]
    assert view.output[1] == {"ok": False, "error": {"code": "odd", "message": "it is odd", "details": {"number": 3}}}

    node = call("a", "pay", kind="each", items="input", max_items=9, on_item_error="collect", concurrency=1)
    blocked = shop.run(program(node, ends_with("last_result"), initial={}), ["declined", "lost", "fine"])
    assert [item["status"] for item in blocked.error.details["items"]] == ["error", "unknown", "not_started"]
    shop.resolve_loop(blocked.id, error="not_sent")
    assert [each["ok"] for each in reaches(shop, blocked.id, "completed").output] == [False, False, True]


def test_a_handler_reads_an_errors_details_and_passes_the_error_on(shop, agent):
    @agent.operation(side_effect="none")
    def refuse(details):
        raise OperationError("declined", "no funds", details=details or {"odd": object()})

    again = {"id": "again", "kind": "fail", **{name: f"last_result.{name}" for name in ("code", "message", "details")}}
    work = program(call("a", "refuse", on_error="again"), again)
    error = shop.run(work, {"short": 5}).error
    assert (error.code, error.message, error.details) == ("declined", "no funds", {"short": 5})
    assert list(shop.run(work, {}).error.details) == ["lost"]


def test_the_output_has_a_type_and_the_budget_may_be_the_authoritys(shop):
    data = program(ends_with("input.x"), output="integer", description="Gives x.").to_data()
    del data["digest"]
    work = Program.from_data(data | {"budget": "auto"})
    assert (work.to_data()["budget"], shop.run(work, {"x": 1}).output) == ("auto", 1)
    assert shop.run(work, {"x": "1"}).error.code == "wrong_type"
    view = shop.run(work, {"x": 1}, authority=Authority(budget={"steps": 7}))
    assert shop.materialization(view.id).budget["steps"] == 7


def test_an_authority_can_leave_out_formulas(agent):
    plain = Authority(formulas=False)
    test = {"id": "a", "kind": "decide", "when": "input.yes", "on_true": "done", "on_false": "done"}
    route = {"id": "r", "fallback": True, "work": "work", "input": {"n": "= len(input.text)"}}
    skill = Skill.from_data({"id": "s", "version": 1, "programs": [program(ends_with(1)).to_data()], "routes": [route]})
    for work in (program(ends_with(["= 1"])), program(ends_with(1), initial="= {}"), program(test), skill):
        assert agent.check(work).ok
        assert [problem.code for problem in agent.check(work, authority=plain).problems] == ["authority_denied"]
    assert agent.check(program(set_("a", "input")), authority=plain).ok
    assert "formula" not in str(agent.schema(authority=plain)["$defs"]["expression"])


def test_a_route_builds_its_input_with_formulas(shop, runtime):
    route = {"id": "r", "fallback": True, "work": "work", "input": {"n": "= len(input.text)"}}
    programs = [program(ends_with("input")).to_data()]
    shop.activate(runtime.publish(Skill.from_data({"id": "s", "version": 1, "programs": programs, "routes": [route]})))
    assert shop.materialize("four").input == {"n": 4}


def test_a_first_state_whose_formula_raises_refuses_the_start(shop):
    with pytest.raises(Invalid, match="ZeroDivisionError"):
        shop.start(program(ends_with(1), initial={"n": "= 1 / input.n"}), {"n": 0})
    assert shop.loops() == []


def test_a_rerun_can_begin_at_a_step_that_makes_no_call(shop, calls):
    work = program(call("pay", "pay", "a", save_as="paid"), set_("a", "= uuid4()", "b"), set_("b", "= 1 / input.n"))
    failed = shop.run(work, {"n": 0})
    again = shop.wait_loop(shop.rerun_loop(failed.id).id)
    assert (again.error.node, again.state["a"], again.usage.steps) == ("b", failed.state["a"], 1)
    earlier = shop.wait_loop(shop.rerun_loop(failed.id, from_step=2).id)
    assert (earlier.usage.steps, len(calls)) == (2, 1) and earlier.state["a"] != failed.state["a"]


def test_a_rerun_begins_at_the_set_whose_error_led_to_the_end_even_right_after_a_call(shop):
    work = program(
        call("pay", "pay", "a"),
        set_("a", 1, key="input.key", on_error="tidy"),
        call("tidy", "look", "no"),
        {"id": "no", "kind": "fail", "reason": "no"},
    )
    again = shop.rerun_loop(shop.run(work, {"key": True}).id)
    assert shop.history(again.id)[0].value["from_step"] == 2


def test_a_class_gives_the_same_program():
    class Ask(Work, id="work", version=1, entry="a", budget="auto", output="integer"):
        a = save("= input.n + 1", save_as="n", next="b", description="One more.")
        b = decide(when="= state.n > 1", on_true="c", on_false="no")
        c = wait(signals={"go": {"next": "done"}}, until="input.at", continues=True, on_timeout="no")
        no = fail(code="input.code")
        done = finish("state.n")

    nodes = {
        "a": {"kind": "set", "value": "= input.n + 1", "save_as": "n", "next": "b", "description": "One more."},
        "b": {"kind": "decide", "when": "= state.n > 1", "on_true": "c", "on_false": "no"},
        "c": {"kind": "wait", "signals": {"go": {"next": "done"}}, "until": "input.at"}
        | {"continues": True, "on_timeout": "no"},
        "no": {"kind": "fail", "code": "input.code"},
        "done": {"kind": "complete", "output": "state.n"},
    }
    data = {"id": "work", "version": 1, "entry": "a", "budget": "auto", "output": "integer", "nodes": nodes}
    compiled = Program.from_compiled(Ask)
    assert compiled.to_json() == Program.from_data(data).to_json() == Program.parse(compiled.to_json()).to_json()
