"""Preparing a declared migration, running it through the Agent, and committing its result."""

import asyncio
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from spectre import Agent, Authority, Denied, Invalid, Migration, NotFound, OperationError, Runtime, digest
from tests.skills.desk import faults, refused
from tests.support.building import DONE, program

OLD = {"name": "Ada Byron"}
NEW = {"first": "Ada", "last": "Byron"}
PROGRAM = program(
    DONE,
    version=2,
    state={"type": "object", "required": ["first"]},
    migrations=[{"from": 1, "to": 2, "operation_ref": "split"}],
)


@dataclass
class Evidence:
    rules: tuple
    fields: object


def split(state: dict[str, str], ctx) -> dict[str, str]:
    ctx.report(receipt=Evidence(("names",), 2))
    return dict(zip(NEW, state["name"].split(), strict=True))


def agent_with(function=split, side_effect="none", authority=None, **options):
    agent = Agent("people", authority=authority)
    agent.operation("split", side_effect=side_effect, **options)(function)
    return agent


def test_a_migrated_state_comes_with_a_receipt_and_can_start_a_loop():
    agent = agent_with()
    migration = Migration.prepare(PROGRAM, 1, OLD, agent)
    migrated = migration.commit(agent.execute(migration.request), agent)
    receipt = dict(migrated.receipt)
    assert migrated.state == NEW and receipt.pop("digest") == digest(receipt)
    assert len(receipt.pop("contract_digest")) == 64
    assert receipt == {
        "program_digest": PROGRAM.digest,
        "from": 1,
        "to": 2,
        "operation_ref": "split",
        "request_digest": migration.request.digest,
        "input_digest": digest(OLD),
        "output_digest": digest(NEW),
        "operation_receipt_digest": digest({"rules": ["names"], "fields": 2}),
    }
    with Runtime(agent, ":memory:") as runtime:
        assert runtime.instance().run(PROGRAM, migrated.state).output == NEW


def test_only_execute_runs_the_operation_and_the_state_cannot_choose_it():
    calls = []
    agent = agent_with(lambda state: calls.append(state) or NEW)
    state = {"operation_ref": "other", "callback": "os.system"}
    migration = Migration.prepare(PROGRAM, 1, state, agent)
    assert (migration.request.operation_ref, calls) == ("split", [])
    migration.commit(agent.execute(migration), agent)
    assert calls == [state]


def test_execute_works_inside_an_event_loop_and_raises_the_operations_failure():
    async def migrate(state):
        return agent_with().execute(Migration.prepare(PROGRAM, 1, state, agent_with())).value

    assert asyncio.run(migrate(OLD)) == NEW
    with pytest.raises(OperationError):
        asyncio.run(migrate({"name": "Ada"}))


def test_preparing_needs_a_declared_pure_allowed_operation_that_takes_the_state():
    for version, state, agent, kind, code in [
        (0, OLD, agent_with(), NotFound, "unknown_migration"),
        (1, OLD, Agent("people"), Invalid, "unknown_operation"),
        (1, OLD, agent_with(side_effect="idempotent"), Invalid, "not_pure"),
        (1, OLD, agent_with(authority=Authority(operations=[])), Denied, "authority_denied"),
        (1, {"name": 1}, agent_with(), Invalid, "wrong_type"),
        (1, {"name": print}, agent_with(), Invalid, "not_portable"),
    ]:
        with refused(kind, code):
            Migration.prepare(PROGRAM, version, state, agent)


def test_execute_is_no_way_to_run_an_effect():
    with refused(Invalid, "not_pure"):
        agent_with(side_effect="idempotent").execute(Migration.prepare(PROGRAM, 1, OLD, agent_with()))


def test_committing_checks_the_contract_lineage_input_and_output_again():
    agent = agent_with()
    migration = Migration.prepare(PROGRAM, 1, OLD, agent)
    request, result = migration.request, agent.execute(migration)
    others = agent.execute(Migration.prepare(PROGRAM, 1, {"name": "Grace Hopper"}, agent))
    another_program = program(DONE, version=2, migrations=PROGRAM.to_data()["migrations"])
    for prepared, given, host, code in [
        (migration, result, agent_with(output="map"), "migration_drift"),
        (migration, result, agent_with(side_effect="idempotent"), "not_pure"),
        (migration, others, agent, "migration_drift"),
        (replace(migration, program=another_program), result, agent, "migration_drift"),
        (replace(migration, request=replace(request, input={"name": "A B"})), result, agent, "migration_drift"),
        (replace(migration, request=replace(request, operation_ref="other")), result, agent, "migration_drift"),
        (migration, replace(result, value={"first": 1}), agent, "wrong_type"),
        (migration, replace(result, value={"last": "Byron"}), agent, "wrong_type"),
        (migration, NEW, agent, "wrong_type"),
    ]:
        with pytest.raises(Invalid) as refusal:
            prepared.commit(given, host)
        assert refusal.value.problems[0].code == code


def test_a_structured_receipt_has_one_encoding():
    agent = agent_with()
    migration = Migration.prepare(PROGRAM, 1, OLD, agent)
    result = agent.execute(migration)
    migrated = migration.commit(replace(result, receipt=Evidence((1, 2), {"c", "a", "b"})), agent)
    assert migrated.receipt["operation_receipt_digest"] == digest({"rules": [1, 2], "fields": ["a", "b", "c"]})
    assert faults(migration.commit, replace(result, receipt=print), agent) == [("not_portable", "result.receipt")]
