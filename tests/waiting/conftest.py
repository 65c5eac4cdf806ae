import pytest

from spectre import Agent, OperationError, Runtime
from spectre.testing import Clock


@pytest.fixture
def calls():
    """Each operation's name and input, as it is called."""
    return []


@pytest.fixture
def agent(calls):
    """`look` is free and `pay` has an effect. Each gives back its input, or fails as that input says."""
    agent = Agent("shop", builtins=True)

    def echo(name):
        async def operation(value):
            calls.append((name, value))
            if value == "declined":
                raise OperationError("declined")
            if value == "lost":
                raise ConnectionError
            return value

        return operation

    agent.operation("look", side_effect="none")(echo("look"))
    agent.operation("pay", side_effect="non_idempotent", cost=1)(echo("pay"))
    return agent


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def runtime(agent, store, clock):
    with Runtime(agent, store, clock=clock, grace_ms=100) as runtime:
        yield runtime


@pytest.fixture
def shop(runtime):
    return runtime.instance("acme")
