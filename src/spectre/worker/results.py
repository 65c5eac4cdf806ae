"""Turning what an operation returned into a value. An author can make that large, so it goes through the side lane."""

from functools import partial
from typing import Any

from spectre.agent.calling import outcome_of, run_builtin
from spectre.agent.operation import Operation
from spectre.agent.sizing import count_parts
from spectre.engine.events import Outcome
from spectre.values.meter import Meter, charge
from spectre.values.portable import MAX_VALUE_BYTES
from spectre.worker.sidelane import Account, Sidelane, within_limit

_FEW_PARTS = 64
"""A value of so many costs less than its place in a queue."""
_PARTS_ON_THE_LOOP = 3_000
_UNITS_FOR_A_PART = 500


async def builtin_outcome(
    sidelane: Sidelane, account: Account, operation: Operation[..., Any], argument: Any
) -> Outcome:
    if account.value_limit == MAX_VALUE_BYTES and count_parts(argument, _FEW_PARTS):
        return run_builtin(operation, argument)
    return await sidelane.run(account, partial(run_builtin, operation, argument))


def small_outcome(account: Account, operation: Operation[..., Any], returned: object) -> Outcome | None:
    """None unless the result is so small that it needs no meter."""
    if operation.output.is_foreign or count_parts(returned, _FEW_PARTS) is None:
        return None
    if account.value_limit == MAX_VALUE_BYTES:
        return outcome_of(operation, returned)
    return within_limit(account.value_limit, partial(outcome_of, operation, returned))


async def hosts_outcome(
    sidelane: Sidelane, account: Account, operation: Operation[..., Any], returned: object
) -> Outcome:
    """The host's validators and serializers run once, so where they will run is decided before they begin."""
    convert = partial(outcome_of, operation, returned)
    if not operation.output.runs_hosts_code:
        return await sidelane.run(account, convert)
    if (parts := count_parts(returned, _PARTS_ON_THE_LOOP)) is None:
        return await sidelane.run_aside(account, convert)

    def convert_in_one_piece() -> Outcome:
        charge(parts * _UNITS_FOR_A_PART)
        with Meter(account.allowance):  # this one never postpones
            return convert()

    return await sidelane.run(account, convert_in_one_piece)
