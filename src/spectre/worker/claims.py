"""Finding the loops that wait for a worker, and claiming those that it has room for."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from spectre.contracts.rates import Quota, Throttle
from spectre.engine.events import ENGINE
from spectre.skills.definitions import Definition
from spectre.store import catalog, leases, lines, quotas
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow
from spectre.worker.admission import Admission
from spectre.worker.memory import Room
from spectre.worker.needs import can_meet, is_refused, needs_of, tag
from spectre.worker.orphans import Orphans
from spectre.worker.resources import Resources

_POOR_INSTANCES_AT_A_TIME = 100
_PAGE = 200
_MOST_PASSED_OVER = 1_000
"""In one transaction."""


class Queue(NamedTuple):
    """An Instance's ready loops that have the same needs."""

    needs: str
    instance: str
    length: int


class Claim(NamedTuple):
    row: LoopRow
    """As it was before."""
    definition_size: int


class Claims:
    """Claims any due loop of the worker's Agent, in turn among Instances."""

    def __init__(self, resources: Resources, admission: Admission, wake: Callable[[], None]) -> None:
        self.resources, self.admission, self.wake = resources, admission, wake
        self.agent, self._database = resources.agent.name, resources.store.database
        self._queues: list[Queue] = []
        self._last_instance = ""
        self._has_lines = False
        """Whether the last look found a loop that stands in line."""
        self._limited: dict[str, Quota] = {}
        self.held_back: set[str] = set()
        """The Instances that had more loops due than their quota of `running` leaves room for."""
        self._orphans = Orphans(resources.lease_ms, wake)
        self.next_tick: int | None = None
        """When a schedule falls due, as of the last survey."""

    def adopt(self, key: Key) -> None:
        """This Runtime started or controlled the loop."""

    def covers(self, row: LoopRow) -> bool:
        """Whether the worker would take the loop, once it is due."""
        return row.agent == self.agent and row.engine <= ENGINE and self.can_meet(row.needs)

    def can_meet(self, needs: str) -> bool:
        contracts = self.resources.agent.contracts
        return can_meet(needs, contracts) and not is_refused(needs, contracts.values())

    async def survey(self) -> int | None:
        """Tell admission who waits, even if there is no room, and say when the next timer falls due."""
        queues, due_at = await self._find_queues()
        if self._has_lines and (look_at := await self._tend_lines()) is not None:
            due_at = look_at if due_at is None else min(due_at, look_at)
        queues = await self._within_quotas(queues)
        if self._orphans.in_the_way:
            await self._database.run(partial(self._orphans.release, agent=self.agent), write=True, urgent=True)
        self._orphans.look_again()
        # Instances come in turn, and of each the loops that have been passed over come first.
        self._queues = sorted(queues, key=lambda q: (q.instance <= self._last_instance, q.instance, not q.needs))
        self.admission.expect((needs_of(needs), instance, length) for needs, instance, length in self._queues)
        return due_at

    async def _tend_lines(self) -> int | None:
        """Call the loops whose turn has come, and say when to look again."""
        look_at = await self._database.run(partial(lines.next_look, agent=self.agent), write=False, urgent=True)
        if look_at is None or look_at > (now := self.resources.store.now()):
            return look_at
        limits: list[Quota | Throttle] = [self.resources.agent.quota, *self.resources.agent.throttles.values()]
        tend = partial(lines.tend, agent=self.agent, limits=limits)
        await self._database.run(tend, write=True, urgent=True)
        return now + 1

    async def _within_quotas(self, queues: list[Queue]) -> list[Queue]:
        """Loops that a quota holds back do not wait for a slot, so nobody gives one up for them."""
        known = await self.resources.quotas.of_all({each.instance for each in queues})
        self._limited = {each.instance: known[each.instance] for each in queues if known[each.instance].running}
        self.held_back, self._orphans.in_the_way = set(), []
        if not self._limited:
            return queues
        look = partial(_room_to_run, self._limited)
        room, self._orphans.in_the_way = await self._database.run(look, write=False, urgent=True)
        self.held_back = {each.instance for each in queues if each.length > room.get(each.instance, each.length)}
        shortened = [each._replace(length=min(each.length, room.get(each.instance, each.length))) for each in queues]
        if not any(each.length for each in shortened):  # other Instances may lie beyond those that were looked at
            self._last_instance = max((each.instance <= self._last_instance, each.instance) for each in queues)[1]
        return [each for each in shortened if each.length]

    async def take(self) -> tuple[list[Claim], bool]:
        """Claim loops for the free slots, and say whether the queues moved. The caller seats them at once."""
        slots = self.admission.slots
        if not (shares := slots.take_shares()):
            return [], False
        wanted = Counter(islice(shares.elements(), self.resources.health.allowed(shares.total())))
        queues = [each for each in self._queues if each.instance in wanted]
        queues = [each for each in queues if self.admission.can_serve(needs_of(each.needs), each.instance)]
        room = self.admission.memory.room.copy()
        try:
            if not queues:
                return [], False
            choice = await self._database.run(
                lambda tx: self._claim(_Choice(tx, self.resources, self.admission, room.copy()), queues, wanted),
                write=True,
                urgent=True,
            )
        finally:
            for instance, share in shares.items():
                slots.free(instance, share)
        poor = [instance for instance in wanted if not slots.held[instance]]
        self._last_instance = poor[-1] if poor else self._last_instance
        return choice.claims, bool(choice.claims or choice.passed_over)

    async def give_back(self, before: LoopRow, missing: list[str]) -> None:
        """Undo the claim of a loop whose Definition has turned out to need operations that this worker lacks."""

        def write(tx: Transaction) -> None:
            leases.pass_over(tx, [replace(_lacking(before, missing), epoch=before.epoch + 1)])
            leases.note_shortages(tx, self.agent, {before.program: missing})

        await self.resources.transact(write, write=True)

    def _claim(self, choice: "_Choice", queues: list[Queue], shares: Counter[str]) -> "_Choice":
        wanted = shares.copy()
        for instance in sorted(self._limited.keys() & wanted.keys()):
            wanted[instance] = min(wanted[instance], quotas.room_to_claim(choice.tx, instance, self._limited[instance]))
        for queue in queues:
            for row in self._lock_due(choice.tx, queue, wanted[queue.instance]):
                if choice.consider(row):
                    wanted[queue.instance] -= 1
                elif needs_of(queue.needs).memory and not self.admission.holds(row.key):
                    break  # the rest are as large
                if not wanted[queue.instance] or len(choice.passed_over) >= _MOST_PASSED_OVER:
                    break
        leases.pass_over(choice.tx, choice.passed_over)
        leases.note_shortages(choice.tx, self.agent, choice.missing)
        leases.claim(choice.tx, [claim.row for claim in choice.claims], self.resources.id, self.resources.lease_ms)
        return choice

    async def _find_queues(self) -> tuple[list[Queue], int | None]:
        most = len(self.admission.slots.held) + _POOR_INSTANCES_AT_A_TIME

        def look(tx: Transaction) -> list[Queue]:
            found_needs = leases.needs_in_queue(tx, self.agent)
            self._has_lines = any(needs_of(needs).line for needs in found_needs)
            return [
                Queue(needs, *found)
                for needs in found_needs
                if self.can_meet(needs) and not needs_of(needs).line
                for found in leases.instances_in_queue(tx, self.agent, needs, self._last_instance, most).items()
            ]

        def read(tx: Transaction) -> tuple[list[Queue] | None, int | None]:
            due_at, self.next_tick = leases.next_timer_and_tick(tx, self.agent)
            return look(tx) if due_at is None or due_at > tx.now else None, due_at

        def write(tx: Transaction) -> tuple[list[Queue], int | None]:
            self._orphans.release(tx, self.agent)
            has_more = leases.queue_timers(tx, self.agent) == leases.TIMERS_AT_A_TIME
            return look(tx), tx.now if has_more else leases.next_timer(tx, self.agent, tx.now)

        queues, due_at = await self._database.run(read, write=False, urgent=True)
        return await self._database.run(write, write=True, urgent=True) if queues is None else (queues, due_at)

    def _lock_due(self, tx: Transaction, queue: Queue, wanted: int) -> Iterator[LoopRow]:
        """A queue's loops, oldest first. It reads past the first `wanted` only if it is asked to."""
        since_us, most = 0, wanted
        while most:
            rows = leases.ready(tx, self.agent, queue.needs, queue.instance, since_us, most)
            yield from rows
            if len(rows) < most:
                return
            since_us, most = rows[-1].created_us + 1, _PAGE


class _Choice:
    """What one transaction makes of the loops that it has locked. It parses no Definition."""

    def __init__(self, tx: Transaction, resources: Resources, admission: Admission, room: Room) -> None:
        self.tx, self._resources, self._admission, self._room = tx, resources, admission, room
        self.claims: list[Claim] = []
        self.passed_over: list[LoopRow] = []
        self.missing: dict[str, list[str]] = {}
        """The operations that the worker is known to lack, by Program."""
        self._definition_sizes: dict[str, int] = {}
        self._paid_for: set[str] = set()

    def consider(self, row: LoopRow) -> bool:
        """Whether the loop is claimed."""
        if self._admission.holds(row.key):
            return False
        needs, ref = needs_of(row.needs)._replace(line=""), row.definition_ref
        if row.engine > ENGINE:
            return self._pass_over(row, replace(row, needs=needs._replace(engine=row.engine).to_text()))
        if row.program not in self.missing:
            self.missing[row.program] = lacking(self._resources, self.tx.database.definitions.get(ref), row)
        if missing := self.missing[row.program]:
            return self._pass_over(row, _lacking(row, missing))
        if ref not in self._definition_sizes:
            self._definition_sizes[ref] = catalog.memory_of(self.tx, ref)
        size = row.memory
        if not (ref in self._paid_for or self._admission.memory.holds_definition(ref)):
            size += self._definition_sizes[ref]
        size = max(size, needs.memory)
        if not self._room.fits(row.instance, size):
            return self._pass_over(row, replace(row, needs=needs._replace(memory=size).to_text()))
        self._room.admit(row.instance, size)
        self._paid_for.add(ref)
        self.claims.append(Claim(row, self._definition_sizes[ref]))
        return True

    def _pass_over(self, before: LoopRow, after: LoopRow) -> bool:
        if after.needs != before.needs:
            self.passed_over.append(after)
        return False


def _room_to_run(limited: Mapping[str, Quota], tx: Transaction) -> tuple[dict[str, int], list[str]]:
    """It also names the Instances that have none, and a lease that has run out."""
    room = {name: max((quota.running or 0) - quotas.running(tx, name), 0) for name, quota in limited.items()}
    return room, [name for name in room if not room[name] and leases.lapsed(tx, "instance", name, lock=False)]


def lacking(resources: Resources, definition: Definition | None, row: LoopRow) -> list[str]:
    """None are known to be lacking without the Definition, or if the row is damaged. Loading reports the damage."""
    skill = definition.skills.get(row.skill_id) if definition else None
    program = skill.programs.get(row.work) if skill else None
    return resources.lacking(definition, row) if definition and program else []


def _lacking(row: LoopRow, missing: list[str]) -> LoopRow:
    """What other workers lacked is kept, so that two of them do not hand a loop to and fro."""
    needs = needs_of(row.needs)
    return replace(row, needs=needs._replace(operations=needs.operations | {tag(missing[0])}).to_text())
