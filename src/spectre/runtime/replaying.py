"""Feeding past loops to replay, a page at a time."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any

from spectre.agent.core import CORE
from spectre.engine.computing import identity
from spectre.engine.events import Event, Started
from spectre.engine.state import FINISHED, Status
from spectre.errors import Invalid, NotFound
from spectre.program.program import Program
from spectre.rehearsal.child_works import ChildWorks
from spectre.rehearsal.replay import Difference, PastLoop, ReplayedLoop, ReplayReport, compare
from spectre.rehearsal.replayer import ProgramChange, reworded
from spectre.runtime.backend import Backend
from spectre.runtime.journals import Journal
from spectre.runtime.reading import tree_rows
from spectre.skills.definitions import Definition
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
    backend: Backend,
    definition: Definition,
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
    filters = {"instance": instance, "work": work, "agent": definition.agent}
    which: dict[str, Any] = {name: check_name(value, name) for name, value in filters.items() if value is not None}

    def page(tx: Transaction, after: LoopRow | None, room: int) -> list[LoopRow]:
        position = None if after is None else (after.created_us, *after.key)
        rows = loops.listing(tx, statuses, min(_PAGE, room), position, newest_first=True, roots_only=True, **which)
        return [row for row in rows if row.created_us >= oldest]

    report, last = ReplayReport(), None
    while report.total < most:
        rows = await backend.read(partial(page, after=last, room=most - report.total), long=True)
        if not rows:
            break
        last, replayed = rows[-1], [found for row in rows if (found := await _replay(backend, definition, row))]
        report.same += sum(not (loop.differences or loop.needs) for loop in replayed)
        report.changed += [loop for loop in replayed if loop.differences and not loop.needs]
        report.needs_live += [loop for loop in replayed if loop.needs]
        if progress:
            progress(report)
    return report


async def _replay(backend: Backend, definition: Definition, row: LoopRow) -> ReplayedLoop | None:
    """None for a loop that the Definition has nothing to do with, or that has just been pruned."""
    try:
        skill, program = _successor(definition, row)
    except NotFound:
        removed = (Difference("outcome", row.status, "refused (unknown_work)"),)
        return ReplayedLoop(*row.key, row.work, removed) if row.skill_id in definition.skills else None
    try:
        if not row.damage:
            journal = await Journal.of(backend, row)
            below = (await tree_rows(backend, row.key))[1:] if row.lineage else []
            descendants = [await _past_child(Journal(backend, each, journal.definition), definition) for each in below]
            return await journal.through(
                partial(_compared, backend, definition, skill, program, row, journal.definition, descendants)
            )
    except NotFound:
        return None
    except Corrupt:
        pass
    return ReplayedLoop(*row.key, row.work, (Difference("outcome", row.status, f"refused ({CORRUPT})"),))


async def _past_child(journal: Journal, definition: Definition) -> PastLoop:
    row, old = journal.row, journal.program
    new, skill = (
        definition.tree.programs.get(f"{row.skill_id}/{row.work}", old),
        journal.definition.skills[row.skill_id],
    )

    def read(events: Iterator[Event]) -> PastLoop:
        started = next(events)
        assert isinstance(started, Started)
        return PastLoop(old, new, chain([started], events), identity(*row.key, started.scheduled_at), row.id, skill)

    return await journal.through(read)


def _compared(
    backend: Backend,
    definition: Definition,
    skill: Skill,
    program: Program,
    row: LoopRow,
    past: Definition,
    descendants: Sequence[PastLoop],
    journal: Iterator[Event],
) -> ReplayedLoop:
    started = next(journal)
    assert isinstance(started, Started)
    # What the host narrowed for this one loop, it would narrow again.
    authority = narrowed(definition, started.seal.get("narrowing")).narrowed_by(
        past.authority if past.shortcut else None
    )
    old_skill, works = past.skills[row.skill_id], None
    if program.works:
        name, context = f"{skill.id}/{program.id}", started.seal.get("context", {})
        works = ChildWorks(definition.skills, definition.tree, name, authority, backend.agent, context)
    change = ProgramChange(
        old=old_skill.programs[row.work],
        new=program,
        reworded=reworded(old_skill, skill, row.work),
        limits=authority.limits.overridden_by(program.budget),
        max_value_bytes=authority.max_value_bytes,
        registry=backend.agent,
        computed=_COMPUTED,
        works=works,
    )
    return ReplayedLoop(
        *row.key,
        row.work,
        *compare(change, chain([started], journal), identity(*row.key, started.scheduled_at), descendants),
    )


def _successor(definition: Definition, row: LoopRow) -> tuple[Skill, Program]:
    """A Program that stands alone is wrapped in a Skill of its own name, and is matched by that name only."""
    alone = row.skill_id == row.work or row.work in definition.skills
    return definition.find(
        row.work if alone and row.skill_id not in definition.skills else f"{row.skill_id}/{row.work}"
    )
