import pytest

from spectre import OperationError
from tests.waiting.conftest import agent, calls, clock, runtime, shop

__all__ = ["agent", "calls", "clock", "runtime", "shop"]


@pytest.fixture(autouse=True)
def down(agent, calls):
    """The operation `ship` fails while this set holds its input."""
    down = {2}

    @agent.operation(side_effect="non_idempotent")
    async def ship(value: int) -> int:
        if value in down:
            raise OperationError("carrier_down")
        calls.append(("ship", value))
        return value

    return down
