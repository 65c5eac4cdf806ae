"""Two operations, of which the first returns a value and the second takes it."""

from dataclasses import dataclass

from spectre import Agent, Runtime
from tests.support.building import call, program

TWO_STEPS = program(call("give", "give", "take", save_as="it"), call("take", "take", input="state.it"))
ONE_STEP = program(call("give", "give", save_as="it"))


@dataclass
class Passed:
    arrived: list
    stored: object
    told: list[str]
    """What `check` said."""
    error: str | None


def pass_on(declared, value, work=TWO_STEPS, takes=None):
    agent, arrived = Agent("test", builtins=True), []
    agent.operation("give", side_effect="none", output=declared)(lambda _: value)
    agent.operation("take", side_effect="non_idempotent", input=takes or declared)(arrived.append)
    checked = agent.check(work)
    told = [note.message for note in checked.problems + checked.warnings]
    if not checked.ok:
        return Passed([], None, told, told[0])
    with Runtime(agent, ":memory:") as runtime:
        view = runtime.instance().run(work, {})
    return Passed(arrived, view.state.get("it"), told, view.error and view.error.message)
