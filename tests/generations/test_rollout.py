import asyncio

import pytest

from spectre import Agent, AsyncRuntime, Carry, Migrate, Runtime, Skill
from tests.generations.planning import activate, agent, init, skill, update
from tests.support.building import program

CARRY = {"*": Carry()}


@pytest.fixture
def tenants(runtime, a):
    tenants = [runtime.instance(f"tenant-{number}") for number in range(5)]
    for number, tenant in enumerate(tenants):
        activate(tenant, a, init(number))
    return tenants


def test_each_instance_gets_the_transitions_chosen_for_it(runtime, tenants, b):
    def migrate(instance):
        old = instance.skill_state("planner")
        return {"planner": Migrate(old.branch_id, "planner/2", {"count": old.state}, old.revision)}

    progress = []
    report = runtime.rollout(b, transitions=migrate, progress=lambda report: progress.append(report.activated))
    assert (report.activated, report.refusals, progress) == (5, {}, [1, 2, 3, 4, 5])
    assert [tenant.skill_state("planner").state for tenant in tenants] == [{"count": n} for n in range(5)]


def test_an_interrupted_rollout_goes_on_where_it_stopped(runtime, tenants, b):
    def interrupt(instance):
        if instance.id == "tenant-2":
            raise ConnectionError
        return CARRY

    with pytest.raises(ConnectionError):
        runtime.rollout(b, transitions=interrupt)
    assert [tenant.activation().generation for tenant in tenants] == [2, 2, 1, 1, 1]
    report = runtime.rollout(b.ref, transitions=CARRY)
    assert (report.already_active, report.activated) == (2, 3)
    assert [(each.activation().generation, each.skill_state("planner").state) for each in tenants] == [
        (2, number) for number in range(5)
    ]


def test_each_refusal_is_reported_and_stops_no_other(runtime, tenants, b, c):
    def meddle(instance):
        if instance.id == "tenant-3":  # activated by someone else, after the rollout looked
            instance.activate(c)
        return CARRY

    tenants[0].run("planner/wait_then_count", id="writer")
    tenants[1].revoke_definition(b.definition_ref)
    with tenants[2].own():
        report = runtime.rollout(b, transitions=meddle)
    assert report.activated == 1
    assert {id: refusal["code"] for id, refusal in report.refusals.items()} == {
        "tenant-0": "writers_unfinished",
        "tenant-1": "definition_revoked",
        "tenant-2": "instance_owned",
        "tenant-3": "stale_generation",
    }
    assert report.refusals["tenant-0"]["details"] == {"loops": ["writer"]}
    assert list(runtime.rollout(b, transitions=CARRY, force=True).refusals) == ["tenant-1"]


def test_a_migration_of_a_value_that_changed_meanwhile_is_refused(runtime, tenants, b):
    def migrate(instance):
        old = instance.skill_state("planner")
        update(instance, old, 100)
        return {"planner": Migrate(old.branch_id, "planner/2", old.state, old.revision)}

    report = runtime.rollout(b, transitions=migrate, instances=["tenant-1"])
    assert report.refusals["tenant-1"]["code"] == "stale_revision"


def test_by_default_only_instances_that_run_the_candidates_agent_are_touched(store, runtime, tenants, b):
    runtime.instance("never activated").run(skill(1), work_id="peek")
    with Runtime(Agent("another"), store) as other:
        idle = Skill.from_data(
            {"id": "x", "version": 1, "programs": [program({"id": "done", "kind": "complete"}).to_data()]}
        )
        theirs = other.instance("theirs").activate(other.publish(idle))
    assert runtime.rollout(b).activated == 5
    assert (runtime.instance("never activated").activation(), runtime.instance("theirs").activation()) == (None, theirs)


def test_a_rollout_of_many_pages_reaches_each_instance_once(store):
    async def transitions(instance):
        return {"planner": init(instance.id)}

    async def roll_out():
        async with AsyncRuntime(agent, store) as runtime:
            names = (f"tenant-{number}" for number in range(210))
            first = await runtime.rollout(await runtime.publish(skill(1)), instances=names)
            second = await runtime.rollout(await runtime.publish(skill(2)), transitions=transitions)
            return first.activated, second.activated, (await runtime.instance("tenant-99").skill_state("planner")).state

    assert asyncio.run(roll_out()) == (210, 210, "tenant-99")
