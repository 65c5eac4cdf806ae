"""A new loop's first commit. A host's start and a parent's child are made alike."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Registry
from spectre.contracts.rates import NO_QUOTA
from spectre.engine.computing import compute_initial, first_surroundings, identity
from spectre.engine.events import ENGINE, Origin, Parentage, Started
from spectre.engine.state import MARK, derive, mark
from spectre.engine.transitions import begin, check_start
from spectre.errors import Denied, quote
from spectre.formulas.surroundings import Surroundings
from spectre.program.labels import evaluate_labels
from spectre.skills.definitions import Definition
from spectre.skills.materialization import Materialization
from spectre.store.records import Commit, Key, LoopRow, StoredLoop, commit_of
from spectre.store.store import Store
from spectre.store.trees import as_child
from spectre.values.canonical import digest
from spectre.values.labels import Labels
from spectre.values.portable import measure

CHILD_ID = re.compile(rf".*~child-[0-9a-f]{{{MARK}}}")
"""No host's loop may have such an id."""
_ROOT_ID_LENGTH = 150


class Parent(NamedTuple):
    row: LoopRow
    parentage: Parentage
    limits: Limits
    """The child's."""


def child_id(parent: LoopRow, nonce: str) -> str:
    return f"{(parent.root or parent.id)[:_ROOT_ID_LENGTH]}~child-{mark(nonce)}"


def first_commit(
    registry: Registry,
    store: Store,
    key: Key,
    definition: Definition,
    sealed: Materialization,
    *,
    nonce: str,
    traceparent: str | None,
    origin: Origin | None = None,
    parent: Parent | None = None,
    input_types: str = "",
    labels: Labels | None = None,
    scheduled_at: int | None = None,
    by: str | None = None,
) -> Commit:
    """`sealed` is one that this Definition would have made, and its input has been checked.

    `labels` have been checked too, and win over the Program's. A rerun has only these.
    """
    if registry.name != definition.agent:
        raise Denied(f"the Definition belongs to the Agent {quote(definition.agent)}", code="wrong_agent")
    program, now, skill_id = sealed.program, store.now(), sealed.mount["skill_id"]
    contracts, input_digest = registry.contracts, sealed.projection["input_digest"]
    operations = definition.tree.operations(f"{skill_id}/{program.id}")
    row = LoopRow(
        *key,
        agent=definition.agent,
        definition_ref=definition.ref,
        skill_id=skill_id,
        work=program.id,
        program=program.digest,
        input_digest=_rerun_digest(input_digest, origin) if origin else input_digest,
        writes_state=any(name in contracts and contracts[name].skill_state == "write" for name in operations),
        input_types=parent.row.input_types if parent else input_types,
        rerun_of=origin.loop_id if origin else None,
        created_us=store.next_creation_us(),
        lineage=mark(nonce) if program.works else None,
    )
    value_limit = sealed.authority(definition).max_value_bytes
    limits = parent.limits if parent else sealed.limits
    started = Started(
        now,
        ENGINE,
        nonce,
        limits,
        sealed.input,
        sealed.seal(),
        origin,
        max_value_bytes=value_limit,
        traceparent=traceparent,
        scheduled_at=scheduled_at,
        by=by,
    )
    if parent:
        row, started = as_child(row, parent.row, nonce), replace(started, parent=parent.parentage)
    if program.has_initial_formulas and not origin:
        computed, used = compute_initial(
            program, sealed.input, first_surroundings(nonce, now), identity(*key, scheduled_at)
        )
        check_start(program, sealed.input, computed)
        started = replace(started, computed=computed, used=used)
    if program.labels and not origin:
        own = {name: label for name, label in program.labels.items() if name not in (labels or ())}
        labels = evaluate_labels(own, sealed.input, Surroundings(now, derive(nonce, "label ids"))) | (labels or {})
    if labels:
        started = replace(started, labels=labels)
    unborn = StoredLoop(row, definition, program, started, begin(program, started))
    if value_limit:
        measure(sealed.input, "input", limit=value_limit)
        measure(unborn.loop.state.value, "the initial state", limit=value_limit)
    first = commit_of(unborn, [started], unborn.loop, now, release=True)
    return first if registry.quota is NO_QUOTA else replace(first, quota=registry.quota)


def _rerun_digest(input_digest: str, origin: Origin) -> str:
    """An id that was taken gives its rerun only for the same request."""
    supplied = [digest(origin.supplied.value)] if origin.supplied else []
    return digest([input_digest, origin.loop_id, origin.step, *supplied])
