"""Publishing Skills, changing an Instance's Skills one at a time, and listing the Works that they offer."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from spectre.contracts.authority import Authority
from spectre.contracts.operations import Registry
from spectre.contracts.published import Declarations
from spectre.errors import Conflict, Denied, Invalid, NotFound, nearest, quote
from spectre.generations.activation import Transition
from spectre.generations.instances import Activation, InstanceRecord
from spectre.program.dsl import Work
from spectre.program.program import Program
from spectre.runtime.activating import Caller, activate
from spectre.runtime.backend import Backend
from spectre.skills.definitions import Candidate, Definition, mount
from spectre.skills.skill import Skill, as_skill
from spectre.skills.works import WorkView, work_view
from spectre.store import catalog, input_types, instances
from spectre.store.database import Transaction
from spectre.values.moments import moment
from spectre.values.portable import Value, check_name, copy, measure
from spectre.worker.sidelane import UNLIMITED, Account

Publishable: TypeAlias = Skill | Program | type[Work]


class Publication(NamedTuple):
    definition: Definition
    body: bytes
    input_types: str
    declarations: Declarations
    provenance: Value

    def write(self, tx: Transaction) -> Candidate:
        candidate = Candidate.of(self.definition, self.provenance, moment(tx.now))
        catalog.save_definition(tx, self.definition, self.body)
        input_types.note_publisher(tx, self.definition.ref, self.input_types, self.declarations)
        catalog.save_candidate(tx, candidate)
        return catalog.candidate(tx, candidate.ref)


class Change(NamedTuple):
    """The arguments of `install`."""

    documents: Sequence[Publishable]
    remove: Iterable[str] | str
    authority: Authority | None
    expected_generation: int | None
    transitions: Mapping[str, Transition]
    provenance: Value
    force: bool


async def publication_of(backend: Backend, instance: str, definition: Definition, provenance: Value) -> Publication:
    measure(provenance, "provenance")
    await backend.open()
    body = await backend.sidelane.run(Account(instance, UNLIMITED), definition.encode)
    declared = Declarations.of(backend.agent, definition.operations)
    return Publication(definition, body, await backend.input_types.save(backend.agent), declared, copy(provenance))


async def install(backend: Backend, caller: Caller, change: Change) -> Activation:
    if not isinstance(change.remove, Iterable):
        raise Invalid.at("remove", "wrong_type", "must be a Skill's id, or a list of them")
    names = [change.remove] if isinstance(change.remove, str) else change.remove
    change = change._replace(remove=[check_name(name, "remove") for name in names])
    async with backend.mounts.of(caller.instance):
        while True:
            record = await backend.read(partial(instances.read, instance=caller.instance))
            record.expect_generation(change.expected_generation)
            try:
                return await _install_over(backend, caller, record, change)
            except Conflict as error:
                if error.code != "stale_generation":  # otherwise another was activated, whose Skills are to be kept
                    raise


async def works(backend: Backend, instance: str, name: str | None, with_source: bool) -> list[WorkView]:
    record = await backend.read(partial(instances.read, instance=instance))
    if name is None and record.activation is None:
        return []
    ref = record.require_activation().definition_ref
    if name is None and record.lifecycle[ref] != "active":
        return []
    record.require(ref, "active")
    definition = await backend.loader.definition(ref)
    agent = backend.registered
    contracts = agent.contracts if agent and agent.name == definition.agent else {}
    if not definition.operations <= contracts.keys():
        publisher = await backend.read(partial(input_types.publisher, definition_ref=ref))
        contracts = {**publisher[1].contracts, **contracts} if publisher else contracts
    names = definition.works() if name is None else [check_name(name, "name")]
    return await backend.sidelane.run(
        Account(instance, UNLIMITED),
        lambda: [work_view(definition, *definition.find(each), contracts, with_source) for each in names],
    )


async def _install_over(backend: Backend, caller: Caller, record: InstanceRecord, change: Change) -> Activation:
    active = None
    if record.activation:
        record.require(record.activation.definition_ref, "active")  # or a revoked Skill would come back
        active = await backend.loader.definition(record.activation.definition_ref)
    definition = await backend.sidelane.run(
        Account(record.id, UNLIMITED), partial(_changed, active, change, backend.agent)
    )
    if record.activation and definition.ref == record.activation.definition_ref and not change.transitions:
        return record.activation
    before = active.skills if active else {}
    kept = {id for id, skill in definition.skills.items() if id in before and before[id].digest == skill.digest}
    publication = await publication_of(backend, record.id, definition, change.provenance)

    def write(tx: Transaction) -> Activation:
        ref = publication.write(tx).ref
        return activate(tx, caller, ref, record.generation, change.transitions, change.provenance, change.force, kept)

    return await backend.write(write)


def _changed(active: Definition | None, change: Change, registry: Registry) -> Definition:
    added = [as_skill(document) for document in change.documents]
    if active and active.agent != registry.name:
        raise Denied(f"the active Definition belongs to the Agent {quote(active.agent)}", code="wrong_agent")
    present, replaced = active.skills if active else {}, {skill.id for skill in added}
    for id in change.remove:
        if id in replaced:
            raise Invalid.at("remove", "duplicate_skill", f"the Skill {quote(id)} is both installed and removed")
        if id not in present:
            raise NotFound(f"no active Skill is called {quote(id)}{nearest(id, present)}", code="unknown_skill")
    leaving = replaced.union(change.remove)
    others = [skill for id, skill in present.items() if id not in leaving]
    authority = active.authority.narrowed_by(change.authority) if active else change.authority
    return mount([*others, *added], registry, authority, may_be_empty=active is not None)
