"""A row that cannot be read stops its own loop, and nothing else."""

import asyncio
import json
import threading
from unittest.mock import patch

import pytest

from spectre import Agent, Conflict, Init, Invalid, Runtime, Skill
from spectre.worker.driver import Driver
from tests.store.support import sql
from tests.support.building import call, eventually, program, reaches

WAIT = {"id": "ask", "kind": "wait", "signal": "go", "next": "second"}
BAD = program(call("first", "pay", "ask"), WAIT, call("second", "pay"), id="bad")
GOOD = program(call("first", "pay"), id="good")
JOURNAL = "spectre.journals", "loop_id = 'bad' AND revision = 2"
START = "spectre.journals", "loop_id = 'bad' AND revision = 1"
DEFINITION = "spectre.definitions", "ref = (SELECT definition_ref FROM spectre.loops WHERE id = 'bad')"


def without(field):
    def change(body):
        return json.dumps([{key: event[key] for key in event if key != field} for event in json.loads(body)]).encode()

    return change


DAMAGE = {
    "a truncated Definition": (*DEFINITION, lambda body: body[:50]),
    "an altered Definition": (*DEFINITION, lambda body: body.replace(b'"second"', b'"other"')),
    "a missing Definition": (*DEFINITION, None),
    "a missing entry": (*JOURNAL, None),
    "a garbled entry": (*JOURNAL, lambda body: b"\xff" + body),
    "an intent with no terms": (*JOURNAL, without("terms")),
    "a start with no seal": (*START, without("seal")),
    "an empty start": (*START, lambda _: b"[]"),
}


def harm(store, table, where, change):
    """Damage one row, and return what mends it."""
    (row,) = sql(store, f"SELECT * FROM {table} WHERE {where}")

    def put(body):
        sql(store, f"DELETE FROM {table} WHERE {where}")
        if body is not None:
            sql(store, f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row[:-1], body)

    put(change and change(row[-1]))
    return lambda: put(row[-1])


def bank():
    agent, calls = Agent("bank"), []
    agent.operation("pay", side_effect="non_idempotent")(lambda _, ctx: calls.append(ctx.loop_id))
    return agent, calls


def queue(agent, store):
    """The loop `bad` has made one payment, and is due for its second beside loops of two Instances."""
    with Runtime(agent, store) as runtime:
        runtime.instance().run(BAD, id="bad")
    with Runtime(agent, store, drive="none") as runtime:
        runtime.instance().signal_loop("bad", "go")
        for name in ("default", "other"):
            runtime.instance(name).start(GOOD, id="good")


def is_corrupt(loop, status="blocked"):
    return (loop.status, loop.error.code) == (status, "corrupt")


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_blocks_its_own_loop_until_it_is_mended(store, damage):
    agent, calls = bank()
    queue(agent, store)
    mend = harm(store, *DAMAGE[damage])
    with Runtime(agent, store) as runtime:
        instance = runtime.instance()
        runtime.wait_idle()
        assert [loop.status for loop in runtime.loops()] == ["blocked", "completed", "completed"]
        assert is_corrupt(instance.loops(status="blocked")[0])
        assert is_corrupt(instance.wait_loop("bad"))
        assert runtime.instance("other").checkpoint()
        for refused in (instance.checkpoint, lambda: instance.resume_loop("bad"), lambda: instance.pause_loop("bad")):
            with pytest.raises(Invalid, match="'bad'") as caught:
                refused()
            assert caught.value.code == "corrupt"
        mend()
        assert is_corrupt(instance.loop("bad"))
        instance.resume_loop("bad")
        assert (instance.wait_loop("bad").status, calls.count("bad")) == ("completed", 2)
        assert instance.checkpoint()


@pytest.mark.parametrize("damage", ["a truncated Definition", "an intent with no terms"])
def test_a_damaged_loop_that_no_worker_has_met_is_shown_stopped_and_pruned(store, damage):
    agent, calls = bank()
    queue(agent, store)
    mend = harm(store, *DAMAGE[damage])
    with Runtime(agent, store, drive="none") as runtime:
        instance = runtime.instance()
        assert is_corrupt(instance.loop("bad"))
        for read in (instance.history, instance.recordings, instance.rerun_loop, instance.materialization):
            with pytest.raises(Invalid, match="'bad'"):
                read("bad")
        with pytest.raises(Conflict, match="revision"):
            instance.stop_loop("bad", expected_revision=1)
        stopped = instance.stop_loop("bad")
        assert is_corrupt(stopped, "stopped")
        assert stopped.error.details == {"effects": "unknown"}
        assert [str(each.differences[0].after) for each in runtime.replay(BAD).changed] == ["refused (corrupt)"]
    mend()
    with Runtime(agent, store) as runtime:
        instance = runtime.instance()
        runtime.wait_idle()
        with pytest.raises(Conflict, match="stopped"):
            instance.resume_loop("bad")
        assert (instance.stop_loop("bad"), instance.loop("bad"), calls.count("bad")) == (stopped, stopped, 1)
        assert instance.prune_loops(status="stopped") == 1
        assert instance.checkpoint()


def test_the_output_of_a_damaged_loop_is_not_taken_for_none(store):
    agent, _ = bank()
    with Runtime(agent, store) as runtime:
        runtime.instance().run(GOOD, id="bad")
        harm(store, *JOURNAL, None)
        assert is_corrupt(runtime.instance().loop("bad"), "completed")
        with pytest.raises(Invalid, match="damaged"):
            runtime.instance().run(GOOD, id="bad")
        assert runtime.instance().prune_loops() == 1


def test_stopping_a_damaged_loop_fences_its_worker_and_keeps_the_result(store):
    agent, gate, calls = Agent("bank"), threading.Event(), []
    agent.operation("pay", side_effect="non_idempotent")(lambda _: calls.append(1) or gate.wait(60))
    with Runtime(agent, store) as runtime:
        runtime.instance().start(program(call("a", "pay", "b"), call("b", "pay")), id="bad")
        eventually(lambda: calls)
        harm(store, *START, lambda _: b"[]")
        assert is_corrupt(runtime.instance().stop_loop("bad"), "stopped")
        gate.set()
        eventually(lambda: sql(store, "SELECT 1 FROM spectre.evidence"))
    assert calls == [1]


def test_garbled_progress_is_made_again_from_the_journal(store):
    agent, _ = bank()
    with Runtime(agent, store) as runtime:
        instance = runtime.instance()
        instance.run(BAD, id="bad")
        listed = instance.loops()
        sql(store, "UPDATE spectre.loops SET progress = ?", b"[\xff")
        assert instance.loops() == listed
        mend = harm(store, *JOURNAL, None)
        assert is_corrupt(instance.loops()[0])
        mend()
        instance.signal_loop("bad", "go")
        assert instance.wait_loop("bad").status == "completed"


def test_garbled_evidence_is_shown_as_such(store):
    agent = Agent("bank")
    agent.operation("pay", side_effect="non_idempotent")(lambda _: 1 / 0)
    with Runtime(agent, store) as runtime:
        instance = runtime.instance()
        instance.run(GOOD, id="bad")
        sql(store, "INSERT INTO spectre.evidence VALUES ('default', 'bad', '1.1', ?, 1)", b"[1")
        for loop in (instance.loop("bad"), *instance.loops()):
            assert [late["code"] for late in loop.error.details["late_results"]] == ["corrupt"]
        assert "corrupt" in [entry.code for entry in instance.history("bad")]
        assert instance.resolve_loop("bad", result=None).status != "blocked"


@pytest.mark.parametrize(
    ("table", "where", "change", "stopped"),
    [
        ("spectre.skill_states", "instance = 'bad'", lambda body: body[:20], ["read", "write"]),
        ("spectre.skill_states", "instance = 'bad'", lambda body: body.replace(b"4242", b"4343"), ["read", "write"]),
        ("spectre.skill_states", "instance = 'bad'", None, ["read", "write"]),
        ("spectre.instances", "id = 'bad'", lambda body: body[:20], ["write"]),
    ],
    ids=["garbled state", "altered state", "missing state", "garbled Instance"],
)
def test_damage_to_an_instance_blocks_only_the_loops_that_need_the_row(store, table, where, change, stopped):
    agent, _ = bank()
    agent.operation("read", side_effect="none", skill_state="read")(lambda _, ctx: ctx.skill_state)
    agent.operation("write", side_effect="none", skill_state="write")(lambda _, ctx: ctx.set_skill_state(1))
    works = [program(call("a", name), id=name).to_data() for name in ("pay", "read", "write")]
    skill = Skill.from_data({"id": "desk", "version": 1, "programs": works})
    with Runtime(agent, store, drive="none") as runtime:
        candidate = runtime.publish(skill)
        for instance in map(runtime.instance, ("bad", "good")):
            instance.activate(candidate, skill_state_transitions={"desk": Init("number", 4242)})
            for name in ("pay", "read", "write"):
                instance.start(f"desk/{name}", id=name)
    mend = harm(store, table, where, change)
    with Runtime(agent, store) as runtime:
        runtime.wait_idle()
        unfinished = [loop for loop in runtime.loops() if loop.status != "completed"]
        assert [(loop.instance, loop.id) for loop in unfinished if is_corrupt(loop)] == [("bad", id) for id in stopped]
        assert len(unfinished) == len(stopped)
        assert runtime.instances() == ["bad", "good"]
        assert runtime.rollout(candidate).already_active >= 1
        mend()
        for id in stopped:
            runtime.instance("bad").resume_loop(id)
            assert runtime.instance("bad").wait_loop(id).status == "completed"


def test_a_revocation_passes_a_damaged_loop_and_still_holds_it(store):
    agent, calls = bank()
    with Runtime(agent, store) as runtime:
        instance, candidate = runtime.instance(), runtime.publish(BAD)
        instance.activate(candidate)
        for id in ("bad", "sound"):
            instance.run("bad", id=id)
        mend = harm(store, *JOURNAL, None)
        instance.revoke_definition(candidate.definition_ref)
        mend()
        for id in ("bad", "sound"):
            instance.signal_loop(id, "go")
            assert reaches(instance, id, "blocked").error.code == "definition_revoked"
    assert calls == ["bad", "sound"]


def test_publishing_again_mends_a_definition(store):
    agent, _ = bank()
    queue(agent, store)
    harm(store, *DAMAGE["a truncated Definition"])
    with Runtime(agent, store, drive="none") as runtime:
        runtime.instance().start(BAD)
    with Runtime(agent, store) as runtime:
        assert runtime.instance().wait_loop("bad").status == "completed"


def test_a_loop_whose_driver_keeps_raising_is_blocked(store):
    agent, calls = bank()
    run, raised = Driver.run, []

    async def faulty(driver):
        if driver.stored.row.id == "bad":
            raised.append(await asyncio.sleep(0))
            raise TypeError
        await run(driver)

    with Runtime(agent, store, lease_ms=300) as runtime:
        instance = runtime.instance()
        with patch.object(Driver, "run", faulty):
            assert is_corrupt(instance.run(GOOD, id="bad", timeout=60))
            assert (instance.run(GOOD).status, len(raised)) == ("completed", 2)
        instance.resume_loop("bad")
        assert (instance.wait_loop("bad").status, calls.count("bad")) == ("completed", 1)
