"""Starting loops. Every way of doing so makes a Materialization, and goes through `first_commit`."""

import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from spectre.contracts.authority import Authority, check_authority
from spectre.engine.events import Origin
from spectre.engine.transitions import check_start
from spectre.errors import Conflict, Denied, Invalid, NotFound, SpectreError, StoreUnavailable, quote
from spectre.formulas.surroundings import Surroundings
from spectre.generations.instances import InstanceRecord
from spectre.program.dsl import Work
from spectre.program.program import Program
from spectre.runtime.backend import Backend, key_of, optional_name
from spectre.runtime.reading import view, view_of
from spectre.schedules.rules import TICK_ID
from spectre.skills.definitions import Definition, mount, require_allowed
from spectre.skills.handoffs import FlowEvent, Handoff
from spectre.skills.materialization import (
    Materialization,
    materialize,
    materialize_message,
    materialize_selection,
    narrowed,
)
from spectre.skills.skill import Skill, as_skill
from spectre.store import catalog, instances, loops
from spectre.store.database import Transaction
from spectre.store.records import PRUNED, Commit, Key, LoopRow, StoredLoop
from spectre.store.retries import patiently
from spectre.values.canonical import digest
from spectre.values.labels import Labels, check_labels
from spectre.values.paths import MISSING
from spectre.values.portable import Value, check_name, copy, measure
from spectre.views.summaries import LoopView
from spectre.worker import births
from spectre.worker.input_types import Starter
from spectre.worker.observers import announce_start
from spectre.worker.sidelane import UNLIMITED, Account
from spectre.worker.tracing import current_traceparent

Startable: TypeAlias = str | Program | type[Work] | Skill
Begun: TypeAlias = StoredLoop | Key
"""A new loop, or the key of the one that was there."""
_RACES = 5


async def start(
    backend: Backend,
    instance: str,
    work: Startable,
    input: Value,
    id: str | None,
    authority: Authority | None,
    work_id: str | None,
    context: Mapping[str, Value] | None,
    *,
    labels: Mapping[str, str] | None = None,
    by: str | None = None,
) -> Begun:
    input, authority = {} if input is MISSING else input, check_authority(authority)
    labels, by = check_labels(labels), optional_name(by, "by")
    for races_left in reversed(range(_RACES)):
        try:
            async with backend.starts.of(instance):
                definition, seal = await _selected(backend, instance, work, input, authority, work_id, context)
                return await _launch(backend, instance, definition, seal, id, labels, by)
        except StoreUnavailable:
            raise
        except SpectreError as error:
            if error.code == "definition_draining" and races_left:  # another was activated in the meantime
                continue
            # A redelivery still finds its loop, though today's version would not start it.
            if id is not None and (row := await backend.read(lambda tx: loops.find(tx, key_of(instance, id)))):
                input_digest = await backend.sidelane.run(Account(instance), partial(digest, input))
                return existing(backend, row, _work_named(work, work_id, row), input_digest)
            if isinstance(error, NotFound) and isinstance(work, str) and work.endswith((".yaml", ".yml", ".json")):
                message = f"no active Work is called {quote(work)}; for a file, pass Program.load(path)"
                raise NotFound(message, code=error.code) from None
            raise
    raise AssertionError


async def _selected(
    backend: Backend,
    instance: str,
    work: Startable,
    input: Value,
    authority: Authority | None,
    work_id: str | None,
    context: Mapping[str, Value] | None,
) -> tuple[Definition, Callable[[], Materialization]]:
    if not isinstance(work, str):
        definition = await shortcut(backend, instance, work, authority)
        route = {"kind": "selection"}
        return definition, partial(materialize, definition, *definition.find_only(work_id), input, route, context)
    record, definition = await active_definition(backend, instance)
    registry = (await backend.input_types.starter(backend.agent, definition)).registry
    seal = partial(materialize_selection, registry, definition, record.generation, work, input, context, authority)
    return definition, seal


async def route_message(
    backend: Backend,
    instance: str,
    text: str,
    meta: Mapping[str, Value] | None,
    context: Mapping[str, Value] | None,
    scope: str | None,
    expected_generation: int | None,
) -> Materialization:
    record, definition = await active_definition(backend, instance)
    record.expect_generation(expected_generation)
    scope = None if scope is None else check_name(scope, "scope")
    now, seed = backend.store.now(), secrets.token_hex(16)
    return await backend.sidelane.run(
        Account(instance),
        lambda: materialize_message(definition, text, meta, context, scope, record.generation, Surroundings(now, seed)),
    )


async def start_materialized(
    backend: Backend,
    instance: str,
    sealed: Materialization,
    id: str | None,
    labels: Mapping[str, str] | None,
    by: str | None,
) -> Begun:
    if not isinstance(sealed, Materialization):
        raise Invalid.at("materialization", "wrong_type", "must be a Materialization; load data with from_data")
    definition = await backend.loader.definition(check_name(sealed.definition_ref, "definition_ref"))
    registry = (await backend.input_types.starter(backend.agent, definition)).registry

    def own_copy() -> Materialization:
        measure(sealed.input, "input")
        own = replace(sealed, input=copy(sealed.input))  # the caller keeps no hold on it
        own.verify_against(definition)
        if own.narrowing:
            name = f"{own.mount['skill_id']}/{own.program.id}"
            require_allowed(definition, name, registry, narrowed(definition, own.narrowing))
        check_start(own.program, own.input)
        return own

    async with backend.starts.of(instance):
        return await _launch(backend, instance, definition, own_copy, id, check_labels(labels), by)


async def admit(
    backend: Backend, instance: str, handoff: Handoff, context: Mapping[str, Value] | None, by: str | None
) -> LoopView | FlowEvent:
    if not isinstance(handoff, Handoff):
        raise Invalid.at("handoff", "wrong_type", "must be a Handoff; load data with from_data")
    await backend.sidelane.run(Account(instance), handoff.verify)
    definition = await backend.loader.definition(handoff.definition_ref)
    if handoff.direction != "flow_to_work":
        definition.find(handoff.source)
    if handoff.direction == "work_to_flow":
        return await backend.write(lambda tx: _append_event(tx, instance, definition, handoff))
    route = {
        "kind": "handoff",
        "handoff_digest": handoff.digest,
        "parent_id": handoff.parent_id,
        "correlation_id": handoff.correlation_id,
    }

    def seal() -> Materialization:
        sealed = materialize(definition, *definition.find(handoff.target), handoff.input, route, context)
        handoff.validate_target(sealed)
        return sealed

    id = f"handoff-{handoff.digest[:32]}"
    async with backend.starts.of(instance):
        return await shown(backend, await _launch(backend, instance, definition, seal, id, by=by))


async def shown(backend: Backend, begun: Begun) -> LoopView:
    return await view_of(backend, begun) if isinstance(begun, StoredLoop) else await view(backend, begun)


def _append_event(tx: Transaction, instance: str, definition: Definition, handoff: Handoff) -> FlowEvent:
    record = instances.lock(tx, instance)
    if event := instances.event_of(tx, instance, handoff.digest):
        return event
    record.require(definition.ref, *((None,) if definition.shortcut else ("active", "draining")))
    return instances.append_event(tx, instance, handoff.event())


async def active_definition(backend: Backend, instance: str) -> tuple[InstanceRecord, Definition]:
    record = await backend.read(lambda tx: instances.read(tx, instance))
    ref = record.require_activation().definition_ref
    record.require(ref, "active")
    return record, await backend.loader.definition(ref)


async def shortcut(
    backend: Backend, instance: str, work: Program | type[Work] | Skill, authority: Authority | None
) -> Definition:
    key = (work, authority) if isinstance(work, Program | Skill | type) else None
    if definition := backend.shortcuts.get(key):
        if backend.state != "open":
            await backend.open()
        return definition

    def mount_and_encode() -> tuple[Definition, bytes]:
        mounted = mount([as_skill(work)], backend.agent, authority, shortcut=True)
        return mounted, mounted.encode()

    async with backend.mounts.of(instance):  # starts that come together mount it once
        if definition := backend.shortcuts.get(key):
            return definition
        mounted, body = await backend.sidelane.run(Account(instance, UNLIMITED), mount_and_encode)
        await backend.write(lambda tx: catalog.save_definition(tx, mounted, body))
        backend.shortcuts.remember(key, mounted)
        backend.store.database.definitions.remember(mounted.ref, mounted)
        return mounted


async def _launch(
    backend: Backend,
    instance: str,
    definition: Definition,
    seal: Callable[[], Materialization],
    id: str | None,
    labels: Labels | None = None,
    by: str | None = None,
) -> Begun:
    """`seal` gives a Materialization that this Definition would have made, and whose input has been checked.

    The caller has passed its Instance's gate for starts.
    """
    starter = await backend.input_types.starter(backend.agent, definition)
    first = await backend.sidelane.run(
        Account(instance),
        lambda: first_commit(backend, starter, instance, definition, seal(), id, labels=labels, by=by),
    )
    if backend.worker and backend.worker.has_room_for(first.after):
        return begun(backend, first, await backend.worker.start(first), leased=True)
    return begun(backend, first, await patiently(lambda: backend.store.committer.start(first)))


def first_commit(
    backend: Backend,
    starter: Starter,
    instance: str,
    definition: Definition,
    sealed: Materialization,
    id: str | None,
    origin: Origin | None = None,
    *,
    labels: Labels | None = None,
    scheduled_at: int | None = None,
    by: str | None = None,
) -> Commit:
    key = key_of(instance, secrets.token_hex(8) if id is None else id)
    _require_host_id(id)
    nonce, traceparent = secrets.token_hex(16), current_traceparent(backend.observers)
    return births.first_commit(
        starter.registry,
        backend.store,
        key,
        definition,
        sealed,
        nonce=nonce,
        traceparent=traceparent,
        origin=origin,
        labels=labels,
        input_types=starter.input_types,
        scheduled_at=scheduled_at,
        by=optional_name(by, "by"),
    )


def begun(backend: Backend, first: Commit, answer: LoopRow | Denied, leased: bool = False) -> Begun:
    """What the store's answer to a first commit means."""
    row = first.before
    if isinstance(answer, Denied):
        raise answer
    if answer.created_us != row.created_us or answer.input_digest != row.input_digest or answer.work != row.work:
        return existing(backend, answer, row.work, row.input_digest)
    if not (leased and answer.epoch):  # otherwise the worker does this, before it drives the loop
        announce_start(backend.observers, first.after)
        backend.notice(answer)
    return first.after


def _require_host_id(id: str | None) -> None:
    if id is not None and births.CHILD_ID.fullmatch(id):
        raise Invalid.at("id", "invalid_name", "an id that ends in ~child- and 16 hex digits is kept for children")
    if id is not None and TICK_ID.fullmatch(id):
        raise Invalid.at("id", "invalid_name", "an id that ends in ~tick- and a time is kept for schedules")


def existing(backend: Backend, row: LoopRow, work: str, input_digest: str) -> Key:
    if row.is_child:
        _require_host_id(row.id)
    if row.status == PRUNED:
        raise Conflict(f"the loop {quote(row.id)} already ran, and was pruned or erased", code="loop_pruned")
    if (row.work, row.input_digest) != (work, input_digest):
        other = f"the Work {quote(row.work)}" if row.work != work else "another input"
        raise Conflict(f"the id {quote(row.id)} is taken by a loop with {other}", code="id_taken")
    if backend.worker and row.key not in backend.worker.drivers:
        backend.worker.notice(row)
    return row.key


def _work_named(work: Startable, work_id: str | None, row: LoopRow) -> str:
    if isinstance(work, str):
        return work.removeprefix(f"{row.skill_id}/")
    return work_id or ", ".join(as_skill(work).works)
