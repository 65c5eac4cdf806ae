from datetime import datetime, timedelta

from spectre import Agent, Skill
from tests.support.building import call, program

MINUTE = 60_000
agent = Agent("jobs")


@agent.operation(side_effect="none")
def echo(value):
    return value


class SetClock:
    """It stands still until it is moved."""

    def __init__(self, time):
        self.time = datetime.fromisoformat(time)

    def __call__(self):
        return self.time.timestamp()

    def advance(self, **period):
        self.time += timedelta(**period)


_RESULT = {"id": "done", "kind": "complete", "output": "last_result"}
_PROGRAMS = [
    program(call("say", "echo", input="= loop.scheduled_at"), _RESULT, id="tell"),
    program(
        {"id": "child", "kind": "step", "work": "tell", "input": {"fixed": {}}, "next": "done"}, _RESULT, id="parent"
    ),
    program({"id": "hold", "kind": "wait", "signal": "go", "next": "done"}, id="hold"),
    program(
        call("say", "echo"), id="typed", input={"type": "object", "required": ["n"]}, initial="= {'share': 1 / input.n}"
    ),
]
JOBS = Skill.from_data({"id": "jobs", "version": 1, "programs": [each.to_data() for each in _PROGRAMS]})


def ticks_of(instance):
    """What each loop of `tell` was told of its tick."""
    return [instance.loop(loop.id).output for loop in instance.loops(work="tell")]


def missed(view):
    return [(ticks.outcome, ticks.code, ticks.count) for ticks in view.missed]
