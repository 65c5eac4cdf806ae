"""An Instance's Activation, Skill state, lifecycle and ownership. `generations` has the rules; this applies them."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from spectre.engine.events import REVOKED, Held
from spectre.engine.state import STATUSES, UNFINISHED
from spectre.errors import Conflict, Invalid, NotFound, StoreUnavailable, quote
from spectre.generations import activation as rules
from spectre.generations.activation import Transition
from spectre.generations.bindings import Retention, StateBinding, listed, with_retention, with_state
from spectre.generations.instances import (
    Activation,
    Claimant,
    InstanceRecord,
    owned,
    purged,
    released,
    require_writable,
    revoked,
)
from spectre.runtime.backend import Backend
from spectre.runtime.journals import Journal
from spectre.store import catalog, commits, instances, journals, locking, loops
from spectre.store.database import Transaction
from spectre.store.records import LIVE, Key, commit_of
from spectre.values.moments import moment
from spectre.values.portable import Value, check_name
from spectre.worker.controls import Controlled
from spectre.worker.sidelane import UNLIMITED, Account

_NAMED_LOOPS = 100
"""The most loops that a refusal names."""
_RENEWALS_PER_LEASE = 4


class Caller(NamedTuple):
    """Who asks to change an Instance."""

    instance: str
    claimant: Claimant

    def take(self, tx: Transaction) -> InstanceRecord:
        """Lock the Instance, and become its owner."""
        return owned(instances.lock(tx, self.instance), self.claimant, tx.now)


def activate(
    tx: Transaction,
    caller: Caller,
    ref: str,
    expected_generation: int | None,
    transitions: Mapping[str, Transition],
    provenance: Value,
    force: bool,
    unchanged: Collection[str] = (),
) -> Activation:
    instance, published, record = caller.instance, catalog.candidate(tx, ref), caller.take(tx)
    record.expect_generation(expected_generation)
    if not force:
        _refuse_unfinished_writers(tx, instance)
    bindings = instances.bindings(tx, instance)
    record, changed = rules.activate(record, bindings, published, transitions, moment(tx.now), provenance, unchanged)
    instances.save_bindings(tx, instance, changed)
    instances.save(tx, record)
    instances.save_activation(tx, instance, activation := record.require_activation())
    return activation


def find_branch(tx: Transaction, instance: str, skill_id: str, branch_id: str | None) -> StateBinding:
    which = {"status": "active"} if branch_id is None else {"branch_id": check_name(branch_id, "branch_id")}
    if found := instances.bindings(tx, instance, skill_id=check_name(skill_id, "skill_id"), **which):
        return found[0]
    skill = f"the Skill {quote(skill_id)}"
    if branch_id is None:
        raise NotFound(f"{skill} has no selected state on {quote(instance)}", code="no_skill_state")
    raise NotFound(f"{skill} has no branch {quote(branch_id)}", code="unknown_branch")


def update_state(
    tx: Transaction, caller: Caller, skill_id: str, state: Value, expected: Mapping[str, object]
) -> StateBinding:
    record, binding = caller.take(tx), find_branch(tx, caller.instance, skill_id, None)
    require_writable(record, binding)
    binding.expect(**expected)
    return _save(tx, record, with_state(binding, state, record.fencing_token, moment(tx.now)))


def move_retention(
    tx: Transaction, caller: Caller, skill_id: str, branch_id: str, retention: Retention, expected_revision: int
) -> StateBinding:
    record, binding = caller.take(tx), find_branch(tx, caller.instance, skill_id, check_name(branch_id, "branch_id"))
    binding.expect(revision=expected_revision)
    branches = instances.bindings(tx, record.id, skill_id=skill_id)
    holders = _loops_of(tx, record.id, binding.definition_ref)
    return _save(
        tx, record, with_retention(binding, retention, branches, holders, record.fencing_token, moment(tx.now))
    )


async def revoke(backend: Backend, caller: Caller, definition_ref: str) -> None:
    """One transaction holds every loop, and loads none. What lists show of each is brought up to date afterwards."""

    def write(tx: Transaction) -> tuple[list[Key], dict[Key, int]]:
        ref, record = catalog.require_definition(tx, definition_ref), caller.take(tx)
        instances.save(tx, revoked(record, ref))
        held = Held(tx.now, REVOKED, "its Definition was revoked; stop the loop")
        keys = locking.lock_unfinished(tx, record.id, ref)
        return keys, {} if record.lifecycle.get(ref) == "revoked" else journals.append_unseen(tx, keys, held)

    keys, revisions = await backend.write(write, long=True)
    for key in keys:
        with suppress(Invalid, NotFound):  # it is damaged, of a newer engine or pruned, and is held all the same
            await _show_as_held(backend, key, revisions.get(key))


def purge(tx: Transaction, caller: Caller, definition_ref: str) -> None:
    ref, record = catalog.require_definition(tx, definition_ref), caller.take(tx)
    instances.save(tx, purged(record, ref, instances.bindings(tx, record.id), _loops_of(tx, record.id, ref)))


@asynccontextmanager
async def owning(backend: Backend, instance: str, lease_ms: int) -> AsyncIterator[Claimant]:
    claimant = Claimant(secrets.token_hex(8))

    def hold(tx: Transaction) -> Claimant:
        record = owned(instances.lock(tx, instance), claimant, tx.now, lease_ms)
        instances.save(tx, record)
        return Claimant(claimant.id, record.fencing_token)

    async def renew() -> None:
        with suppress(Conflict):  # the handle finds out at its next write
            while True:
                await asyncio.sleep(lease_ms / 1000 / _RENEWALS_PER_LEASE)
                with suppress(StoreUnavailable):
                    await backend.write(hold)

    def release(tx: Transaction) -> None:
        instances.save(tx, released(instances.lock(tx, instance), claimant))

    claimant = await backend.write(hold)
    renewal = asyncio.create_task(renew())
    try:
        yield claimant
    finally:
        renewal.cancel()
        with suppress(StoreUnavailable):  # the lease runs out by itself
            await backend.write(release)


def _save(tx: Transaction, record: InstanceRecord, binding: StateBinding) -> StateBinding:
    instances.save(tx, record)
    instances.save_bindings(tx, record.id, [binding])
    return binding


def _loops_of(tx: Transaction, instance: str, definition_ref: str) -> list[str]:
    return [
        row.id
        for row in loops.listing(
            tx, STATUSES, _NAMED_LOOPS, roots_only=True, instance=instance, definition_ref=definition_ref
        )
    ]


def _refuse_unfinished_writers(tx: Transaction, instance: str) -> None:
    rows = loops.listing(tx, UNFINISHED, _NAMED_LOOPS, roots_only=True, instance=instance, writes_state=True)
    if writers := [row.id for row in rows]:
        advice = "let them finish, stop them, or force"
        message = f"unfinished loops may still write Skill state: {listed(writers)}; {advice}"
        raise Conflict(message, code="writers_unfinished", details={"loops": writers})


async def _show_as_held(backend: Backend, key: Key, revision: int | None) -> None:
    """`revision` is the one that holds the loop, if it was made just now."""
    if (await backend.read(partial(loops.row_of, key=key))).status == "waiting":
        return
    stored = await backend.loader.loop(key)
    row = stored.row
    if row.status in LIVE:
        build = partial(commit_of, stored, [], stored.loop, backend.store.now(), release=row.worker is None)
        commit = await backend.sidelane.run(Account(row.instance, UNLIMITED), build)
        if (row.status, row.progress) != (commit.after.row.status, commit.after.row.progress):
            await backend.write(lambda tx: commits.commit(tx, [commit]))  # whoever came first has done the same
            stored = commit.after
    transitions = []
    if revision and backend.observers:
        journal = await Journal.of(backend, row)
        transitions = await journal.last(1, lambda before, event, after: iter([(before, event, after)]), revision)
    backend.changed(Controlled(row, transitions, stored))
