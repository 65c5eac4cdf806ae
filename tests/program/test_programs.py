import random

import pytest

from spectre import Agent, Invalid, Program, Runtime, Work, decide, fail, finish, repeat, step, switch
from spectre.values.portable import copy
from tests.support.building import call, program


class ResolveTicket(
    Work,
    id="resolve_ticket",
    version=1,
    entry="lookup",
    input="map",
    state="map",
    budget={"steps": 4, "attempts": 4, "duration_ms": 10_000, "cost": 5},
):
    lookup = step("lookup_ticket", save_as="ticket", next="decide")
    check = decide("resolved?", id="decide", on_true="done", on_false="failed")
    done = finish()
    failed = fail("ticket_not_resolved")


RESOLVE_TICKET = """
id: resolve_ticket
version: 1
entry: lookup
input: map
state: map
initial: input
budget: {steps: 4, attempts: 4, duration_ms: 10000, cost: 5}
nodes:
  - {id: lookup, kind: step, operation_ref: lookup_ticket, input: state, save_as: [ticket], next: decide}
  - {id: decide, kind: decide, predicate_ref: "resolved?", input: state, on_true: done, on_false: failed}
  - {id: done, kind: complete, output: state}
  - {id: failed, kind: fail, reason: ticket_not_resolved}
"""


def problems_of(make):
    with pytest.raises(Invalid) as refusal:
        make()
    return [(problem.code, problem.path) for problem in refusal.value.problems]


def loop(id, body, next, times=2):
    return {"id": id, "kind": "repeat", "body": body, "next": next, "max_iterations": times}


def test_the_class_and_the_document_are_one_program_and_both_run(store):
    written, compiled = Program.parse(RESOLVE_TICKET), Program.from_compiled(ResolveTicket)
    assert (written.to_json(), written.digest) == (compiled.to_json(), compiled.digest)
    agent = Agent("desk")
    agent.operation("lookup_ticket", side_effect="none", input="map", output="map")(
        lambda state: {"open": state["id"] > 41}
    )
    agent.operation("resolved?", side_effect="none", domain=[True, False])(lambda state: not state["ticket"]["open"])
    with Runtime(agent, store) as runtime:
        for work in (written, ResolveTicket):
            assert runtime.instance().run(work, {"id": 41}).output == {"id": 41, "ticket": {"open": False}}
            assert runtime.instance().run(work, {"id": 42}).error.code == "ticket_not_resolved"


def test_order_aliases_and_shorthands_do_not_change_the_digest():
    long = program(
        call(
            "a",
            "op",
            input={
                "kind": "object",
                "fields": {
                    "x": {"kind": "source", "source": "state", "path": ["n", 0], "default": None},
                    "y": {"kind": "fixed", "value": {"b": 1.0, "a": 2}},
                },
            },
            save_as=["p", "q"],
        ),
        input="string",
        budget={"cost": 2.0},
    )
    nodes = {
        "done": {"kind": "complete", "output": "state"},
        "a": {
            "kind": "step",
            "operation": "op",
            "input": {"y": {"fixed": {"a": 2, "b": 1}}, "x": "state.n.0?"},
            "save_as": "p.q",
            "next": "done",
        },
    }
    budget = {"cost": 2, "attempts": 1000, "steps": 1000}
    data = {"$schema": "x.json", "security": {}, "id": "work", "version": 1, "entry": "a", "input": "binary"}
    assert Program.from_data(data | {"nodes": nodes, "budget": budget}).to_json() == long.to_json()
    assert Program.parse(long.to_json()).to_json() == long.to_json()


def test_a_digest_that_is_given_is_checked():
    data = Program.parse(RESOLVE_TICKET).to_data() | {"version": 2}
    assert problems_of(lambda: Program.from_data(data)) == [("digest_mismatch", "digest")]


def test_nothing_given_to_or_taken_from_a_program_can_change_it():
    literal = {"list": [1]}
    work = program({"id": "done", "kind": "complete", "output": {"fixed": literal}})
    before = work.to_json()
    literal["list"].append(2)
    work.to_data()["nodes"][0]["output"]["value"]["list"].append(3)
    assert work.to_json() == before


def test_every_problem_comes_in_one_round_with_its_line_and_a_hint():
    text = """\
id: broken
version: 1
entry: first
budget: {steps: 0, atempts: 3}
security: {admin: true}
nodes:
  - id: first
    kind: step
    operation: lookpu
    input: hello there
    next: secnod
  - {id: second, kind: decide, predicate: pay, input: state.items.-1, on_true: done, on_false: done}
  - {id: done, kind: complet}
"""
    agent = Agent("shop")
    agent.operation("lookup", side_effect="none")(lambda x: x)
    agent.operation("pay", side_effect="idempotent")(lambda x: x)
    found = {(problem.line, problem.code): problem.message for problem in agent.check(text).problems}
    assert set(found) == {
        (4, "unknown_field"),
        (4, "invalid_number"),
        (4, "missing_field"),
        (5, "host_owned"),
        (9, "unknown_operation"),
        (10, "invalid_expression"),
        (11, "unknown_node"),
        (12, "negative_index"),
        (12, "not_pure"),
        (13, "unknown_value"),
    }
    for key, hint in [
        ((4, "unknown_field"), "'attempts'"),
        ((9, "unknown_operation"), "'lookup'"),
        ((10, "invalid_expression"), "fixed"),
        ((11, "unknown_node"), "'second'"),
        ((13, "unknown_value"), "'complete'"),
    ]:
        assert hint in found[key]


@pytest.mark.parametrize(
    ("nodes", "code"),
    [
        ([call("a", "op"), call("island", "op")], "unreachable_node"),
        ([call("a", "op", "b"), call("b", "op", "a", on_error="done")], "unbounded_cycle"),
        ([loop("r", "a", "a"), call("a", "op", "r", on_error="done")], "unbounded_cycle"),
        ([call("a", "op", "a")], "no_end"),
        ([loop("r", "r", "done")], "cycle_without_step"),
        ([loop("outer", "inner", "done"), loop("inner", "inner", "outer")], "cycle_without_step"),
        ([loop("outer", "inner", "done"), loop("inner", "outer", "outer")], "cycle_without_step"),
        (
            [loop("o", "i", "done"), loop("i", "a", "o") | {"items": "state"}, call("a", "op", "i")],
            "cycle_without_step",
        ),
        (
            [
                loop("inner", "a", "outer"),
                call("a", "op", "inner"),
                loop("outer", "b", "done"),
                call("b", "op", "inner"),
            ],
            "repeat_order",
        ),
        ([call("a", "op"), call("a", "op")], "duplicate_node"),
        ([call("a", "op", save_error_as="e")], "missing_field"),
        ([call("a", "op") | {"operation": "op"}], "duplicate_key"),
        ([call("a", "op", input="item")], "invalid_expression"),
        ([call("a\x1b", "op")], "invalid_name"),
    ],
)
def test_a_graph_that_might_not_end_or_is_malformed_is_refused(nodes, code):
    assert code in dict(problems_of(lambda: program(*nodes)))


def test_a_map_is_a_normal_form_only_with_one_of_four_kinds():
    work = program({"id": "done", "kind": "complete", "output": {"kind": "state.kind", "fixed": 1}})
    assert set(work.to_data()["nodes"][0]["output"]["fields"]) == {"kind", "fixed"}


def test_the_limits_on_nodes_and_nesting_are_exact():
    def chain(count):
        return program(*[call(f"n{n}", "op", f"n{n + 1}" if n < count - 2 else "done") for n in range(count - 1)])

    def nesting(depth):
        expression = "state"
        for _ in range(depth - 1):
            expression = [expression]
        return program(call("a", "op", input=expression))

    assert len(chain(10_000).nodes) == 10_000
    assert Program.parse(nesting(48).to_json()) == nesting(48)
    assert problems_of(lambda: chain(10_001)) == [("too_many_nodes", "nodes")]
    assert dict(problems_of(lambda: nesting(49))).keys() == {"too_deep"}


def test_a_name_used_twice_in_a_class_is_refused():
    with pytest.raises(Invalid, match="already called 'done'"):

        class Twice(Work, id="twice", version=1, entry="done"):
            done = finish()
            done = fail("no")  # noqa: PIE794


def test_repeat_and_switch_in_a_class():
    class Poll(Work, id="work", version=1, entry="r", budget={"steps": 1000, "attempts": 1000}):
        r = repeat("a", next="done", max_iterations=2)
        a = step("op", next="s", on_error="done", save_error_as="e")
        s = switch("last_result", cases={"again": "r"}, default="done")
        done = finish()

    branch = {"id": "s", "kind": "switch", "value": "last_result", "cases": {"again": "r"}, "default": "done"}
    assert Program.from_compiled(Poll) == program(
        loop("r", "a", "done"), call("a", "op", "s", on_error="done", save_error_as="e"), branch
    )


RICH = program(
    loop("r", "a", "e") | {"items": "input.xs", "save_as": "it"},
    call("a", "op", "s", input={"x": ["state.it", {"fixed": 1}]}, save_as="a.b", on_error="f", save_error_as="e"),
    {"id": "s", "kind": "switch", "value": "last_result", "cases": {"go": "r"}, "default": "w"},
    {
        "id": "w",
        "kind": "wait",
        "signal": "ok",
        "payload": {"type": "object"},
        "timeout_ms": 5,
        "on_timeout": "f",
        "next": "done",
    },
    call("e", "op", kind="each", items="input.xs", max_items=3),
    {"id": "f", "kind": "fail", "reason": "no"},
    input={"type": "object", "$defs": {"a": {"type": "array"}}, "properties": {"xs": {"$ref": "#/$defs/a"}}},
    mutable_paths=["note"],
    migrations=[{"from": 0, "to": 1, "operation_ref": "op"}],
)
ODD = [
    None,
    True,
    -1,
    0,
    1.5,
    2**64,
    "",
    "r",
    "done",
    "state.",
    "\x00",
    [],
    [[]],
    {},
    {"kind": "source"},
    {"kind": []},
    {"$ref": 1},
    {"a": None},
]


def mutate(chance, value):
    key = chance.choice(list(value) if type(value) is dict else range(len(value)))
    if type(value[key]) in (dict, list) and value[key] and chance.random() < 0.8:
        mutate(chance, value[key])
    elif chance.random() < 0.2:
        del value[key]
    else:
        value[key] = copy(chance.choice(ODD))


def test_a_mutated_document_is_accepted_or_invalid_and_never_anything_else():
    agent, chance, accepted = Agent("any"), random.Random(1), 0
    agent.operation("op", side_effect="none")(lambda x: x)
    for _ in range(1_500):
        data = RICH.to_data()
        del data["digest"]
        for _ in range(chance.randint(1, 3)):
            mutate(chance, data)
        checked = agent.check(data)
        try:
            work = Program.from_data(data)
        except Invalid as refusal:
            assert refusal.problems
            assert not checked.ok
        else:
            accepted += 1
            assert Program.parse(work.to_json()) == work
    assert 0 < accepted < 1_500


def test_mutated_text_is_accepted_or_invalid_and_never_anything_else():
    chance, refused = random.Random(2), 0
    for _ in range(1_500):
        text = bytearray(chance.choice([RESOLVE_TICKET, RICH.to_json()]).encode())
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            text[at : at + chance.randint(0, 9)] = bytes(
                chance.choices(b"{}[]:,-&*!?|>'\"%\\\n\t \x00\xff09", k=chance.randint(0, 3))
            )
        try:
            Program.parse(bytes(text))
        except Invalid:
            refused += 1
    assert refused > 1_000
