"""An Agent whose operations use Skill state, and Skills that call them."""

import threading
from contextlib import contextmanager
from functools import cache

import pytest

from spectre import Agent, Init, Skill
from tests.support.building import call, program

SCHEMA = "planner/1"
agent = Agent("planning")


class Gate:
    """Lets a test act while `slow_count` is between reading Skill state and returning."""

    def __init__(self):
        self.seen = []
        self.opened = threading.Event()


@agent.operation(side_effect="none", skill_state="read")
def peek(_, ctx):
    return ctx.skill_state


@agent.operation(side_effect="none", skill_state="write")
def count(_, ctx):
    ctx.set_skill_state(ctx.skill_state + 1)
    return ctx.skill_state


@agent.operation(side_effect="none", skill_state="write", cost=1)
def slow_count(_, ctx):
    ctx.deps.seen.append(ctx.skill_state)
    assert ctx.deps.opened.wait(60)
    return count(_, ctx)


@agent.operation(side_effect="none", skill_state="write")
def count_and_raise(_, ctx):
    count(_, ctx)
    raise ValueError("after the write")


@agent.operation(side_effect="none", skill_state="read")
def count_as_reader(_, ctx):
    return count(_, ctx)


@agent.operation(side_effect="none")
def peek_undeclared(_, ctx):
    return ctx.skill_state


def _work(id, operation, *before, **fields):
    done = {"id": "done", "kind": "complete", "output": "last_result"}
    return program(*before, call("call", operation), done, id=id, **fields).to_data()


_WAIT = {"id": "wait", "kind": "wait", "signal": "go", "next": "call"}
_PROGRAMS = [
    *(_work(name, name) for name in ("peek", "count", "count_and_raise", "count_as_reader", "peek_undeclared")),
    _work("slow_count", "slow_count"),
    _work("tight_count", "slow_count", budget={"steps": 1, "attempts": 1, "cost": 1}),
    _work("wait_then_peek", "peek", _WAIT),
    _work("wait_then_count", "count", _WAIT),
]


@cache
def skill(version, id="planner"):
    return Skill.from_data({"id": id, "version": version, "programs": _PROGRAMS})


def activate(instance, candidate, transition=None, **options):
    """Activate with this transition for the planner, and give the planner's selected branch, if it has one."""
    activation = instance.activate(candidate, skill_state_transitions=transition and {"planner": transition}, **options)
    return instance.skill_state("planner") if "planner" in activation.bindings else None


def init(state=0):
    return Init(SCHEMA, state)


def update(instance, binding, state, **overrides):
    expected = {
        "expected_generation": binding.state_generation,
        "expected_revision": binding.revision,
        "state_schema_ref": binding.state_schema_ref,
    }
    return instance.update_skill_state(binding.skill_id, state, **expected | overrides)


def reread(instance, binding):
    return instance.skill_state(binding.skill_id, branch_id=binding.branch_id)


def move(instance, binding, *retentions):
    for retention in retentions:
        revision = reread(instance, binding).revision
        binding = instance.transition_skill_state_retention(
            binding.skill_id, binding.branch_id, retention, expected_revision=revision
        )
    return binding


def collect(instance, binding):
    return move(instance, binding, "gc_eligible", "purged")


@contextmanager
def refused(instance, kind, code):
    """The block is refused with this error, and leaves the whole Instance as it was."""
    before = instance.checkpoint()
    with pytest.raises(kind) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    assert instance.checkpoint() == before
