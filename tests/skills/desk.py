"""A support desk: an Agent, and the data of a Skill for it."""

from contextlib import contextmanager

import pytest

from spectre import Agent, Invalid, Runtime, Skill
from tests.support.building import call


def new_agent(without=(), **options):
    """Its `calls` lists each operation that ran, with its argument."""
    agent = Agent("desk", **options)
    agent.calls = []

    def register(name, side_effect, function, **declared):
        def recorded(value):
            agent.calls.append((name, value))
            return function(value)

        if name not in without:
            decorator = agent.operation(name, side_effect=side_effect, **declared) if side_effect else None
            (decorator or agent.cognitive(name))(recorded)

    register("find", "none", lambda order: {"found": order})
    register("known", "none", lambda order: True, output="boolean")
    register("pay", "non_idempotent", lambda order: "paid", cost=1)
    register("classify", None, lambda request: request.plan.text)
    return agent


def work(id, *nodes, **fields):
    done = {"id": "done", "kind": "complete", "output": "last_result"}
    budget = {"steps": 9, "attempts": 9}
    return {"id": id, "version": 1, "entry": nodes[0]["id"], "budget": budget, "nodes": [*nodes, done]} | fields


def support(**changes):
    refund = work("refund", call("lookup", "find", "payment", input="input.order_id"), call("payment", "pay"))
    triage = work("triage", call("ask", "classify", kind="infer", prompt_ref="sort"))
    return {
        "id": "support",
        "version": 1,
        "programs": [refund, triage],
        "prompts": {"sort": {"template": "{{tier}} says: {{input.text}}", "placeholders": ["tier", "input.text"]}},
        "routes": [
            {"id": "refund", "match": "refund order {id}", "work": "refund", "input": {"order_id": "input.params.id"}},
            {"id": "other", "fallback": True, "work": "triage"},
        ],
    } | changes


def skill(**changes):
    return Skill.from_data(support(**changes))


GOLD = {"tier": "gold"}


@contextmanager
def active(*skills, agent=None, store=":memory:", authority=None):
    """An Instance on which these Skills, by default the desk's own, are active."""
    with Runtime(agent or new_agent(), store) as runtime:
        instance = runtime.instance("acme")
        instance.activate(runtime.publish(*skills or [skill()], authority=authority))
        yield instance


def finished(instance, materialization, **options):
    return instance.wait_loop(instance.start_execution(materialization, **options).id)


def faults(function, *arguments, **options):
    """The code and path of each problem with which a call is refused."""
    with pytest.raises(Invalid) as refusal:
        function(*arguments, **options)
    return sorted((problem.code, problem.path) for problem in refusal.value.problems)


@contextmanager
def refused(kind, code):
    with pytest.raises(kind) as refusal:
        yield refusal
    assert refusal.value.code == code
