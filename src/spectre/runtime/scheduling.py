"""Setting, reading and pausing schedules. A change is worked out first, and written only if the row has not moved."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from spectre.errors import Invalid
from spectre.runtime.backend import Backend, key_of
from spectre.runtime.starting import active_definition
from spectre.schedules import rules
from spectre.schedules.rules import Plan
from spectre.schedules.views import ScheduleView, view_of
from spectre.store import schedules
from spectre.store.damage import Corrupt, reading
from spectre.store.records import Key
from spectre.store.schedules import ScheduleRow
from spectre.values.portable import check_integer, check_name, encode
from spectre.worker import ticks
from spectre.worker.sidelane import UNLIMITED, Account


async def set_schedule(backend: Backend, instance: str, id: str, given: Plan) -> ScheduleView:
    key, agent, account = (instance, rules.check_id(id)), backend.agent, Account(instance)
    if not isinstance(given.work, str):
        raise Invalid.at("work", "wrong_type", "must name a Work of the active Definition; `install` its Skill first")
    await backend.sidelane.run(account, given.checked)
    record, definition = await active_definition(backend, instance)
    active = ticks.Active(definition, record.generation, await backend.input_types.starter(agent, definition))
    skill, program = definition.find(given.work)
    plan = replace(given, work=f"{skill.id}/{program.id}")  # a Skill that comes later may have a Work of that id

    def try_out() -> bytes:
        ticks.first_commit(backend.store, active, key, plan, next(plan.timing.after(backend.store.now())))
        return encode(plan)

    body = await backend.sidelane.run(account, try_out)

    def change(row: ScheduleRow | None, now: int) -> ScheduleRow:
        before, standing = None, None
        if row:
            with suppress(Corrupt):  # setting it again mends it, and keeps what can be read
                standing = row.read_standing()
                before = row.read_plan()
        row = replace(row or ScheduleRow(*key, agent.name), agent=agent.name, plan=body)
        return row.moved(rules.planned(plan, before, standing, now))

    return await _change(backend, key, change)


async def set_paused(backend: Backend, key: Key, paused: bool) -> ScheduleView:
    def change(row: ScheduleRow | None, now: int) -> ScheduleRow:
        if row is None:
            raise schedules.absent(key)
        row.require_sound()
        plan, standing = row.read_plan(), row.read_standing()
        return row.moved(replace(standing, paused=True) if paused else rules.resumed(plan, standing, now))

    return await _change(backend, key, change)


async def remove(backend: Backend, key: Key) -> None:
    await backend.write(partial(schedules.remove, key=key))


async def view(backend: Backend, instance: str, id: str) -> ScheduleView:
    if (row := await backend.read(partial(schedules.find, key=key_of(instance, id)))) is None:
        raise schedules.absent((instance, id))
    return await _view(backend, row)


async def page(backend: Backend, instance: str, after: str, limit: int) -> list[ScheduleView]:
    bounds = after and check_name(after, "after"), check_integer(limit, "limit")
    rows = await backend.read(lambda tx: schedules.page(tx, instance, *bounds), long=True)
    return [await _view(backend, row) for row in rows]


async def _change(backend: Backend, key: Key, change: Callable[[ScheduleRow | None, int], ScheduleRow]) -> ScheduleView:
    while True:  # it goes round again only after a tick or another change
        before = await backend.read(partial(schedules.find, key=key))
        after = await backend.sidelane.run(Account(key[0], UNLIMITED), partial(change, before, backend.store.now()))
        if await backend.write(partial(schedules.save, row=after, fence=before.fence if before else None)):
            if backend.worker:
                backend.worker.wake()
            return await _view(backend, after)


async def _view(backend: Backend, row: ScheduleRow) -> ScheduleView:
    def read() -> ScheduleView:
        try:
            row.require_sound()
            with reading("the schedule", row.id):
                return view_of(row.key, row.read_plan(), row.read_standing(), row.last_loop, backend.store.now())
        except Corrupt as error:
            return ScheduleView(
                id=row.id, instance=row.instance, status="damaged", error=error.message, last_loop=row.last_loop
            )

    return await backend.sidelane.run(Account(row.instance, UNLIMITED), read)
