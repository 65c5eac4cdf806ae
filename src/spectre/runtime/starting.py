"""Starting loops. Every way of doing so makes a Materialization, and goes through `_first_commit`."""

import secrets
from collections.abc import Mapping
from typing import TypeAlias

from msgspec.structs import replace

from spectre.contracts.authority import Authority, check_authority
from spectre.engine.events import Origin, Started
from spectre.engine.transitions import begin
from spectre.engine.views import LoopView
from spectre.errors import Conflict, Denied, Invalid, NotFound, SpectreError, StoreUnavailable, quote
from spectre.generations.instances import InstanceRecord
from spectre.program.dsl import Work
from spectre.program.program import Program
from spectre.runtime.reading import Reading, check_timeout
from spectre.skills.definitions import Definition, mount, require_allowed
from spectre.skills.handoffs import FlowEvent, Handoff
from spectre.skills.materialization import Materialization, materialize, materialize_message, narrowed
from spectre.skills.skill import Skill, as_skill
from spectre.store import catalog, instances, loops
from spectre.store.database import Transaction
from spectre.store.records import PRUNED, Commit, LoopRow, StoredLoop, commit_of
from spectre.store.store import patiently
from spectre.values.canonical import digest
from spectre.values.paths import MISSING
from spectre.values.portable import Value, check_integer, check_name, copy, measure

Startable: TypeAlias = str | Program | type[Work] | Skill
_CACHED_SHORTCUTS = 256
_RACES = 5


class Starting(Reading):
    async def start(
        self,
        work: Startable,
        input: Value = MISSING,
        *,
        id: str | None = None,
        authority: Authority | None = None,
        work_id: str | None = None,
        context: Mapping[str, Value] | None = None,
    ) -> LoopView:
        """Start `"skill/work"` from the active Definition or, as the trusted shortcut, a Program, Work class or Skill.

        The input is `{}` unless given. An id that was started before, with the same Work and input, gives that loop.
        """
        started = await self._start(work, input, id, authority, work_id, context)
        return await self._shown(started)

    async def run(
        self,
        work: Startable,
        input: Value = MISSING,
        *,
        id: str | None = None,
        authority: Authority | None = None,
        work_id: str | None = None,
        context: Mapping[str, Value] | None = None,
        timeout: float | None = None,
    ) -> LoopView:
        """`start`, then `wait_loop`."""
        check_timeout(timeout)
        started = await self._start(work, input, id, authority, work_id, context)
        return await self.wait_loop(started if isinstance(started, str) else started.row.id, timeout=timeout)

    async def materialize(
        self,
        text: str,
        *,
        meta: Mapping[str, Value] | None = None,
        context: Mapping[str, Value] | None = None,
        scope: str | None = None,
        expected_generation: int | None = None,
    ) -> Materialization:
        """Route a message through the active Definition, render its prompts, and seal the result. Nothing starts."""
        record, definition = await self._host.read(self._active)
        record.expect_generation(expected_generation)
        scope = None if scope is None else check_name(scope, "scope")
        return materialize_message(definition, text, meta, context, scope, record.generation)

    async def start_execution(self, materialization: Materialization, *, id: str | None = None) -> LoopView:
        """Verify a Materialization against its stored Definition, and start it."""
        if not isinstance(materialization, Materialization):
            raise Invalid.at("materialization", "wrong_type", "must be a Materialization; load data with from_data")
        definition = await self._host.read(lambda tx: catalog.definition(tx, materialization.definition_ref))
        measure(materialization.input, "input")
        materialization = replace(materialization, input=copy(materialization.input))  # the caller keeps no hold on it
        if narrowing := materialization.narrowing:
            require_allowed(materialization.program, self._host.agent, narrowed(definition, narrowing))
        return await self._shown(await self._launch(definition, materialization, id))

    async def admit(self, handoff: Handoff, *, context: Mapping[str, Value] | None = None) -> LoopView | FlowEvent:
        """Act on a handoff, once for each digest: start its Work, or append the event for its Flow."""
        if not isinstance(handoff, Handoff):
            raise Invalid.at("handoff", "wrong_type", "must be a Handoff; load data with from_data")
        handoff.verify()
        definition = await self._host.read(lambda tx: catalog.definition(tx, handoff.definition_ref))
        if handoff.direction != "flow_to_work":
            definition.find(handoff.source)
        if handoff.direction == "work_to_flow":
            return await self._host.write(lambda tx: self._append(tx, definition, handoff))
        route = {
            "kind": "handoff",
            "handoff_digest": handoff.digest,
            "parent_id": handoff.parent_id,
            "correlation_id": handoff.correlation_id,
        }
        sealed = materialize(definition, *definition.find(handoff.target), handoff.input, route, context)
        handoff.validate_target(sealed)
        return await self._shown(await self._launch(definition, sealed, f"handoff-{handoff.digest[:32]}"))

    async def events(self, *, after: int = 0, limit: int = 1_000) -> list[FlowEvent]:
        """Admitted handoffs to Flows, in order, whose `sequence` is above `after`."""
        page = check_integer(after, "after", least=0), check_integer(limit, "limit")
        return await self._host.read(lambda tx: instances.events(tx, self.id, *page))

    def _append(self, tx: Transaction, definition: Definition, handoff: Handoff) -> FlowEvent:
        record = instances.lock(tx, self.id)
        if event := instances.event_of(tx, self.id, handoff.digest):
            return event
        record.require(definition.ref, *((None,) if definition.shortcut else ("active", "draining")))
        return instances.append_event(tx, self.id, handoff.event())

    def _active(self, tx: Transaction) -> tuple[InstanceRecord, Definition]:
        record = instances.read(tx, self.id)
        ref = record.require_activation().definition_ref
        record.require(ref, "active")
        return record, catalog.definition(tx, ref)

    async def _start(
        self,
        work: Startable,
        input: Value,
        id: str | None,
        authority: Authority | None,
        work_id: str | None,
        context: Mapping[str, Value] | None,
    ) -> StoredLoop | str:
        input, authority = {} if input is MISSING else input, check_authority(authority)
        for races_left in reversed(range(_RACES)):
            try:
                if isinstance(work, str):
                    record, definition = await self._host.read(self._active)
                    skill, program = definition.find(work)
                    if authority:
                        require_allowed(program, self._host.agent, definition.authority.narrowed_by(authority))
                    route = {"kind": "selection", "generation": record.generation}
                    sealed = materialize(definition, skill, program, input, route, context, authority)
                else:
                    definition = await self._shortcut(work, authority)
                    skill, program = definition.find_only(work_id)
                    sealed = materialize(definition, skill, program, input, {"kind": "selection"}, context)
                return await self._launch(definition, sealed, id)
            except StoreUnavailable:
                raise
            except SpectreError as error:
                if error.code == "definition_draining" and races_left:  # another was activated in the meantime
                    continue
                # A redelivery still finds its loop, though today's version would not start it.
                if id is not None and (row := await self._host.read(lambda tx: loops.find(tx, self._key(id)))):
                    return self._existing(row, _work_named(work, work_id, row), digest(input))
                if isinstance(error, NotFound) and isinstance(work, str) and work.endswith((".yaml", ".yml", ".json")):
                    message = f"no active Work is called {quote(work)}; for a file, pass Program.load(path)"
                    raise NotFound(message, code=error.code) from None
                raise
        raise AssertionError

    async def _shortcut(self, work: Program | type[Work] | Skill, authority: Authority | None) -> Definition:
        host = self._host
        key = (work, authority) if isinstance(work, Program | Skill | type) else None
        if (definition := host.shortcuts.get(key)) is None:
            mounted = definition = mount([as_skill(work)], host.agent, authority, shortcut=True)
            await host.write(lambda tx: catalog.save_definition(tx, mounted))
            if len(host.shortcuts) >= _CACHED_SHORTCUTS:
                del host.shortcuts[next(iter(host.shortcuts))]
            host.shortcuts[key] = definition
            catalog.remember(host.store.database.definitions, definition)
        elif host.state != "open":
            await host.open()
        return definition

    async def _launch(self, definition: Definition, sealed: Materialization, id: str | None) -> StoredLoop | str:
        """The new loop, or the id of the one that was there."""
        host, first = self._host, self._first_commit(definition, sealed, id)
        if host.worker and host.worker.has_room_for(first.after):
            return self._begun(first, await host.worker.start(first), leased=True)
        return self._begun(first, await patiently(lambda: host.store.committer.start(first)))

    def _first_commit(
        self, definition: Definition, sealed: Materialization, id: str | None, origin: Origin | None = None
    ) -> Commit:
        host, program, now = self._host, sealed.program, self._host.store.now()
        sealed.verify_against(definition)
        if host.agent.name != definition.agent:
            raise Denied(f"the Definition belongs to the Agent {quote(definition.agent)}", code="wrong_agent")
        contracts = host.agent.contracts
        row = LoopRow(
            *self._key(secrets.token_hex(8) if id is None else id),
            agent=definition.agent,
            definition_ref=definition.ref,
            skill_id=sealed.mount["skill_id"],
            work=program.id,
            program=program.digest,
            input_digest=digest([sealed.projection["input_digest"], origin.loop_id, origin.step])
            if origin
            else sealed.projection["input_digest"],
            writes_state=any(
                name in contracts and contracts[name].skill_state == "write" for name in program.operations
            ),
            rerun_of=origin.loop_id if origin else None,
            created_us=host.next_creation_us(),
        )
        started = Started(now, 1, secrets.token_hex(16), sealed.limits, sealed.input, sealed.seal(), origin)
        unborn = StoredLoop(row, definition, program, started, begin(program, started))
        return commit_of(unborn, [started], unborn.loop, now, release=True)

    def _begun(self, first: Commit, answer: LoopRow | Denied, leased: bool = False) -> StoredLoop | str:
        row = first.before
        if isinstance(answer, Denied):
            raise answer
        if answer.created_us != row.created_us or answer.input_digest != row.input_digest or answer.work != row.work:
            return self._existing(answer, row.work, row.input_digest)
        if not leased:
            self._host.notice(answer)
        return first.after

    def _existing(self, row: LoopRow, work: str, input_digest: str) -> str:
        if row.status == PRUNED:
            raise Conflict(f"the loop {quote(row.id)} already ran, and was pruned", code="loop_pruned")
        if (row.work, row.input_digest) != (work, input_digest):
            other = f"the Work {quote(row.work)}" if row.work != work else "another input"
            raise Conflict(f"the id {quote(row.id)} is taken by a loop with {other}", code="id_taken")
        if self._host.worker and row.key not in self._host.worker.drivers:
            self._host.worker.notice(row)
        return row.id

    async def _shown(self, started: StoredLoop | str) -> LoopView:
        return await self.loop(started) if isinstance(started, str) else started.view()


def _work_named(work: Startable, work_id: str | None, row: LoopRow) -> str:
    if isinstance(work, str):
        return work.removeprefix(f"{row.skill_id}/")
    return work_id or ", ".join(as_skill(work).programs)
