import pytest

from spectre import Runtime
from spectre.testing import Clock
from tests.generations.planning import Gate, agent, skill


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def runtime(store, gate, clock):
    with Runtime(agent, store, deps=gate, clock=clock) as runtime:
        yield runtime
        gate.opened.set()


@pytest.fixture
def acme(runtime):
    return runtime.instance("acme")


@pytest.fixture
def rival(store, runtime, clock):
    """The same Instance, through another Runtime."""
    with Runtime(agent, store, drive="none", clock=clock) as other:
        yield other.instance("acme")


@pytest.fixture
def a(runtime):
    return runtime.publish(skill(1))


@pytest.fixture
def b(runtime):
    return runtime.publish(skill(2))


@pytest.fixture
def c(runtime):
    return runtime.publish(skill(3))
