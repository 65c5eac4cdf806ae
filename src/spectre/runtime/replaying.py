"""Feeding past loops to replay, a page at a time."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any

from spectre.agent.core import CORE
from spectre.analysis.rules import require_sound_rules
from spectre.analysis.trees import WorkName
from spectre.contracts.authority import Authority, check_authority
from spectre.engine.computing import identity
from spectre.engine.events import Event, Started
from spectre.engine.state import FINISHED, Status
from spectre.errors import Invalid, NotFound
from spectre.program.program import Program
from spectre.rehearsal.approvals import Host
from spectre.rehearsal.child_works import ChildWorks
from spectre.rehearsal.replay import Difference, PastLoop, ReplayedLoop, ReplayReport, compare
from spectre.rehearsal.replayer import ProgramChange, reworded
from spectre.runtime.backend import Backend
from spectre.runtime.journals import Journal
from spectre.runtime.reading import tree_rows
from spectre.skills.definitions import Definition, require_allowed
from spectre.skills.materialization import narrowed
from spectre.skills.skill import Skill
from spectre.store import loops
from spectre.store.damage import CORRUPT, Corrupt
from spectre.store.database import Transaction
from spectre.store.records import LoopRow
from spectre.values.moments import microseconds
from spectre.values.portable import check_integer, check_name
from spectre.views.filters import statuses_of

_PAGE = 50
_COMPUTED = {name: function for name, (function, _, _) in CORE.items()}


async def replay_loops(
    replay: "Replay",
    instance: str | None,
    work: str | None,
    status: Status | Sequence[Status] | None,
    since: datetime | None,
    limit: int | None,
    progress: Callable[[ReplayReport], object] | None,
) -> ReplayReport:
    statuses = statuses_of(FINISHED if status is None else status)
    if not set(statuses) <= set(FINISHED):
        raise Invalid.at("status", "unknown_value", f"only finished loops are replayed: {', '.join(FINISHED)}")
    most = 2**53 if limit is None else check_integer(limit, "limit")
    if not isinstance(since, datetime | None):
        raise Invalid.at("since", "wrong_type", "must be a datetime")
    oldest = 0 if since is None else microseconds(since.astimezone())
    filters = {"instance": instance, "work": work, "agent": replay.agent}
    which: dict[str, Any] = {name: check_name(value, name) for name, value in filters.items() if value is not None}

    def page(tx: Transaction, after: LoopRow | None, room: int) -> list[LoopRow]:
        position = None if after is None else (after.created_us, *after.key)
        rows = loops.listing(tx, statuses, min(_PAGE, room), position, newest_first=True, roots_only=True, **which)
        return [row for row in rows if row.created_us >= oldest]

    report, last = ReplayReport(), None
    while report.total < most:
        rows = await replay.backend.read(partial(page, after=last, room=most - report.total), long=True)
        if not rows:
            break
        last, replayed = rows[-1], [found for row in rows if (found := await replay.of(row))]
        report.same += sum(not (loop.differences or loop.needs) for loop in replayed)
        report.changed += [loop for loop in replayed if loop.differences and not loop.needs]
        report.needs_live += [loop for loop in replayed if loop.needs]
        if progress:
            progress(report)
    return report


class Replay:
    """Loops are replayed on `definition` or, with none, each on its own. `authority` narrows them as a start's does."""

    def __init__(self, backend: Backend, definition: Definition | None, authority: Authority | None) -> None:
        self.backend, self._definition, self._authority = backend, definition, check_authority(authority)
        self.agent = definition.agent if definition else backend.agent.name
        self._present = backend.agent.authority.narrowed_by(authority)
        require_sound_rules(self._present, backend.agent)
        self._refusals: dict[tuple[str, WorkName], str | None] = {}

    async def of(self, row: LoopRow) -> ReplayedLoop | None:
        """None for a loop that the Definition has nothing to do with, or that has just been pruned."""
        if self._definition:
            try:
                _successor(self._definition, row)
            except NotFound:
                return _refused(row, "unknown_work") if row.skill_id in self._definition.skills else None
        try:
            return _refused(row, CORRUPT) if row.damage else await self._of_tree(row)
        except NotFound:
            return None
        except Corrupt:
            return _refused(row, CORRUPT)

    async def _of_tree(self, row: LoopRow) -> ReplayedLoop:
        journal = await Journal.of(self.backend, row)
        definition = self._definition or journal.definition
        host = Host(self.backend.agent, self._present.narrowed_by(definition.authority))
        below = (await tree_rows(self.backend, row.key))[1:] if row.lineage else []
        descendants = [
            await _past_child(Journal(self.backend, each, journal.definition), definition, host) for each in below
        ]
        return await journal.through(partial(self._compared, row, journal.definition, host, descendants))

    def _compared(
        self, row: LoopRow, past: Definition, host: Host, descendants: Sequence[PastLoop], journal: Iterator[Event]
    ) -> ReplayedLoop:
        started, definition, agent = next(journal), self._definition or past, self.backend.agent
        assert isinstance(started, Started)
        skill, program = _successor(definition, row)
        name, old_skill, works = f"{skill.id}/{program.id}", past.skills[row.skill_id], None
        if code := self._refusal(definition, name):
            return _refused(row, code)
        # What the host narrowed for this one loop, it would narrow again.
        authority = narrowed(definition, started.seal.get("narrowing")).narrowed_by(
            past.authority if past.shortcut else None
        )
        authority = authority.narrowed_by(self._authority) if self._authority else authority
        if program.works:
            context = started.seal.get("context", {})
            works = ChildWorks(definition.skills, definition.tree, name, authority, agent, context)
        change = ProgramChange(
            old=old_skill.programs[row.work],
            new=program,
            reworded=reworded(old_skill, skill, row.work),
            limits=authority.limits.overridden_by(program.budget),
            max_value_bytes=authority.max_value_bytes,
            host=Host(agent, host.authority.narrowed_by(authority)),
            computed=_COMPUTED,
            works=works,
        )
        named = identity(*row.key, started.scheduled_at)
        loops = [PastLoop(change.old, program, chain([started], journal), named, host), *descendants]
        stopped = tuple(call for each in loops for call in each.stopped_calls.values())
        return ReplayedLoop(*row.key, row.work, *compare(change, loops), stopped)

    def _refusal(self, definition: Definition, name: WorkName) -> str | None:
        """The code with which the new Authority would refuse to start the Work."""
        if self._authority and (definition.ref, name) not in self._refusals:
            try:
                require_allowed(definition, name, self.backend.agent, definition.authority.narrowed_by(self._authority))
            except Invalid as error:
                self._refusals[definition.ref, name] = error.problems[0].code
        return self._refusals.setdefault((definition.ref, name), None)


def _refused(row: LoopRow, code: str) -> ReplayedLoop:
    return ReplayedLoop(*row.key, row.work, (Difference("outcome", row.status, f"refused ({code})"),))


async def _past_child(journal: Journal, definition: Definition, host: Host) -> PastLoop:
    row, old = journal.row, journal.program
    new = definition.tree.programs.get(f"{row.skill_id}/{row.work}", old)
    skill = journal.definition.skills[row.skill_id]

    def read(events: Iterator[Event]) -> PastLoop:
        started = next(events)
        assert isinstance(started, Started)
        named = identity(*row.key, started.scheduled_at)
        return PastLoop(old, new, chain([started], events), named, host, row.id, skill)

    return await journal.through(read)


def _successor(definition: Definition, row: LoopRow) -> tuple[Skill, Program]:
    """A Program that stands alone is wrapped in a Skill of its own name, and is matched by that name only."""
    alone = row.skill_id == row.work or row.work in definition.skills
    return definition.find(
        row.work if alone and row.skill_id not in definition.skills else f"{row.skill_id}/{row.work}"
    )
