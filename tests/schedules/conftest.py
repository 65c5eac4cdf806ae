import pytest

from spectre import Runtime
from tests.schedules.support import JOBS, SetClock, agent


@pytest.fixture
def clock():
    return SetClock("2027-01-01T00:00Z")


@pytest.fixture
def runtime(store, clock):
    with Runtime(agent, store, clock=clock) as runtime:
        yield runtime


@pytest.fixture
def acme(runtime):
    instance = runtime.instance("acme")
    instance.install(JOBS)
    return instance


@pytest.fixture
def advance(runtime, clock):
    """Move the clock on, and wait for all that then falls due."""

    def advance(**period):
        clock.advance(**period)
        runtime.wait_idle()

    return advance
