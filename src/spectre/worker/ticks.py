"""Making a tick's loop. All that an author can make costly is done here, in the side lane and in no transaction."""

import secrets
from typing import NamedTuple

from spectre.contracts.authority import Authority
from spectre.errors import SpectreError
from spectre.schedules import rules
from spectre.schedules.rules import Plan
from spectre.skills.definitions import Definition
from spectre.skills.materialization import materialize_selection
from spectre.store.damage import Corrupt, reading
from spectre.store.records import Commit, Key
from spectre.store.schedules import Claim, Move
from spectre.store.store import Store
from spectre.values.labels import SCHEDULE
from spectre.worker import births
from spectre.worker.input_types import Starter


class Active(NamedTuple):
    """An Instance's active Definition, and what starting from it takes."""

    definition: Definition
    generation: int
    starter: Starter


def first_commit(store: Store, active: Active, key: Key, plan: Plan, tick: int) -> Commit:
    """`key` is the schedule's. It raises what `start` would."""
    definition, (registry, input_types) = active.definition, active.starter
    authority = Authority.from_data(plan.authority) if plan.authority else None
    sealed = materialize_selection(
        registry, definition, active.generation, plan.work, plan.input, plan.context, authority
    )
    return births.first_commit(
        registry,
        store,
        (key[0], rules.loop_id(key[1], tick)),
        definition,
        sealed,
        nonce=secrets.token_hex(16),
        traceparent=None,
        input_types=input_types,
        labels=plan.labels | {SCHEDULE: key[1]},
        scheduled_at=tick,
    )


def prepare(store: Store, active: Active | SpectreError, claim: Claim, now: int) -> Move:
    """`active` may be the reason why the Instance can start nothing."""
    row = claim.row
    try:
        with reading("the schedule", row.id):
            plan = row.read_plan()
            standing, tick = rules.due(plan, row.read_standing(), now, claim.is_running)
            if tick is None:
                return Move(row, standing)
            if isinstance(active, SpectreError):
                return Move(row, rules.refused(standing, tick, active))
            try:
                return Move(row, standing, tick, first_commit(store, active, row.key, plan, tick))
            except SpectreError as error:
                return Move(row, rules.refused(standing, tick, error))
    except Corrupt as error:
        return Move(row, error)
