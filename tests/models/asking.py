"""A Work with one `infer` node, and a short way to run it."""

from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from spectre import Agent, Retry, Runtime, Skill
from tests.support.building import call, program

GOOD = '{"topic": "refund", "urgent": true}'
PRICES = {"input_price": 2, "output_price": 10}
ONE_ANSWER = Decimal("0.003")


class Triage(BaseModel):
    topic: Literal["refund", "other"]
    urgent: bool


def triage(budget=None, prompt=None, **node):
    work = program(
        call("ask", "classify", kind="infer", prompt_ref="sort", save_as="answer", **node),
        {"id": "done", "kind": "complete", "output": "state.answer"},
        budget=budget,
    )
    prompts = {"sort": {"template": "Sort: {{input.text}}", "placeholders": ["input.text"]} | (prompt or {})}
    return Skill.from_data({"id": "desk", "version": 1, "programs": [work.to_data()], "prompts": prompts})


def agent_with(*profiles, authority=None, selector=None, attempts=3, **options):
    agent = Agent("desk", profiles=profiles, authority=authority, selector=selector)
    agent.cognitive("classify", **{"output": Triage, "cost": 1, "retry": Retry(attempts, 0)} | options)
    return agent


def run(agent, skill=None, store=":memory:", input=None):
    """The finished loop's view, and the history entry that ended each attempt."""
    with Runtime(agent, store) as runtime:
        instance = runtime.instance()
        view = instance.run(skill or triage(), input or {"text": "PROMPT-MARKER"})
        history = instance.history(view.id)
    endings = {entry.attempt_id: entry for entry in history if entry.kind in ("result", "error", "unknown")}
    return view, list(endings.values())
