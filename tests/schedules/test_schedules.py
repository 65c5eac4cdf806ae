from datetime import UTC, datetime
from unittest.mock import patch

import pytest

from spectre import Agent, Authority, Invalid, NotFound, Quota, Runtime, Skill, rehearse
from spectre.values.canonical import digest
from spectre.worker import ticks
from tests.schedules.support import JOBS, MINUTE, agent, missed, ticks_of
from tests.store.support import sql
from tests.support.building import call, program


@pytest.mark.parametrize(
    ("since", "expected"),
    [
        ("2027-03-26T12:00Z", ["2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]),
        ("2027-10-29T12:00Z", ["2027-10-30T00:30:00Z", "2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]),
    ],
)
def test_half_past_two_in_berlin_runs_once_a_day_as_the_clock_changes(acme, clock, advance, since, expected):
    clock.time = datetime.fromisoformat(since)
    view = acme.set_schedule("nightly", "tell", cron="30 2 * * *", timezone="Europe/Berlin")
    assert [time.astimezone(UTC) for time in view.next_times[:3]] == list(map(datetime.fromisoformat, expected))
    for hours in (12.5, 1, 10.5) * 3:  # to 00:30, 01:30 and noon in UTC
        advance(hours=hours)
    assert (ticks_of(acme), acme.schedule("nightly").missed) == (expected, [])


@pytest.mark.parametrize("timing", [{"cron": "0 * * * *"}, {"every_ms": 60 * MINUTE}])
@pytest.mark.parametrize("catch_up", [True, False])
def test_a_hundred_missed_ticks_make_no_flood(store, clock, timing, catch_up):
    with Runtime(agent, store, clock=clock) as runtime:
        (acme := runtime.instance()).install(JOBS)
        acme.set_schedule("hourly", "tell", **timing, catch_up=catch_up)
        assert acme.pause_schedule("hourly").status == "paused"
        clock.advance(hours=100, minutes=30)
        runtime.wait_idle()
        assert missed(acme.resume_schedule("hourly")) == [("skipped", "paused", 100)]
        runtime.wait_idle()
        assert ticks_of(acme) == []
    clock.advance(hours=100)
    with Runtime(agent, store, clock=clock) as runtime:
        runtime.wait_idle()
        view = (acme := runtime.instance()).schedule("hourly")
        assert ticks_of(acme) == (["2027-01-09T08:00:00Z"] if catch_up else [])
        assert missed(view) == [("skipped", "paused", 100), ("skipped", "missed", 99 if catch_up else 100)]
        assert view.missed[1].first_at == datetime(2027, 1, 5, 5, tzinfo=UTC)
        clock.advance(minutes=30, seconds=5)
        runtime.wait_idle()
        assert ticks_of(acme)[-1] == "2027-01-09T09:00:00Z"


def test_a_tick_is_skipped_while_the_last_loop_is_unfinished(acme, advance):
    acme.set_schedule("one", "hold", every_ms=MINUTE)
    acme.set_schedule("many", "hold", every_ms=MINUTE, overlap="allow")
    for _ in range(3):
        advance(minutes=1)
    many, one = acme.schedules()
    assert (many.started, many.missed, one.started, missed(one)) == (3, [], 1, [("skipped", "overlap", 2)])
    acme.stop_loop(one.last_loop)
    acme.prune_loops()
    advance(minutes=1)
    assert acme.schedule("one").last_loop == "one~tick-20270101T000400Z"


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"cron": "61 * * * *"}, "invalid_cron", "bad minute"),
        ({"cron": "* * * *"}, "invalid_cron", "five fields"),
        ({"cron": "0 30 2 * * *"}, "invalid_cron", "use every_ms"),
        ({"cron": "0 0 30 2 *"}, "invalid_cron", "day-of-month"),
        ({"cron": "0 0 */31 2 MON#5"}, "invalid_cron", "fifty years"),
        ({"cron": "0 0 * * 1L,2/2,3#1/2,\u00b2L"}, "invalid_cron", "day-of-week"),
        ({"cron": "0 0 * * 1#2/2"}, "invalid_cron", "day-of-week"),
        ({"cron": "0 0 * * 1/2L"}, "invalid_cron", "day-of-week"),
        ({"cron": "1," * 200 + "1 * * * *"}, "invalid_name", "200"),
        ({"cron": 5}, "invalid_name", "string"),
        ({"cron": None}, "missing_field", "exactly one"),
        ({"every_ms": MINUTE}, "missing_field", "exactly one"),
        ({"cron": None, "every_ms": 99}, "invalid_number", "100"),
        ({"cron": None, "every_ms": 1e3}, "invalid_number", "integer"),
        ({"cron": None, "every_ms": 2**50}, "invalid_number", "limit"),
        ({"timezone": "Europe/Berln"}, "unknown_timezone", "Europe/Berlin"),
        ({"timezone": "../etc"}, "unknown_timezone", "no zone"),
        ({"overlap": "queue"}, None, "skip"),
        ({"catch_up": "no"}, None, "catch_up"),
        ({"id": "x" * 151}, "invalid_name", "150"),
        ({"work": "tel"}, "unknown_work", "tell"),
        ({"work": JOBS}, "wrong_type", "install"),
        ({"work": "typed"}, None, '"n" is a required'),
        ({"work": "typed", "input": {"n": 0}}, "formula_failed", "zero"),
        ({"input": {"text": "x" * 300_000}}, "too_large", "input"),
        ({"input": {"when": object()}}, None, "input"),
        ({"context": []}, None, "context"),
        ({"labels": {"schedule": "other"}}, "reserved_label", "only a schedule"),
        ({"authority": Authority(operations=[])}, None, "echo"),
    ],
)
def test_what_could_not_run_is_refused_when_it_is_set(options, code, words):
    with Runtime(agent, ":memory:", drive="none") as runtime:
        (acme := runtime.instance()).install(JOBS)
        with pytest.raises((Invalid, NotFound), match=words) as refusal:
            acme.set_schedule(**{"id": "it", "work": "tell", "cron": "@daily"} | options)
        assert code in (None, refusal.value.code)
        assert acme.schedules() == []


def test_setting_it_again_keeps_a_due_tick_the_record_and_a_pause(store, clock):
    with Runtime(agent, store, clock=clock, drive="own") as runtime:  # which starts no ticks
        (acme := runtime.instance()).install(JOBS)
        first = acme.set_schedule("it", "tell", every_ms=MINUTE)
        clock.advance(seconds=90)
        assert acme.set_schedule("it", "tell", {"new": 1}, every_ms=MINUTE).next_times == first.next_times
        acme.pause_schedule("it")
        acme.resume_schedule("it")
        acme.pause_schedule("it")
        view = acme.set_schedule("it", "tell", cron=" 0\t12 * * *\n")
        assert (view.status, missed(view), view.next_times[0].hour) == ("paused", [("skipped", "paused", 1)], 12)
        acme.remove_schedule("it")
        for act in (acme.schedule, acme.pause_schedule, acme.resume_schedule, acme.remove_schedule):
            with pytest.raises(NotFound, match="no schedule 'it'"):
                act("it")
        assert acme.loops() == []


def test_a_tick_starts_from_the_then_active_definition_or_is_refused(acme, advance):
    acme.set_schedule("it", "tell", every_ms=MINUTE, authority=Authority(budget={"cost": 3}))
    acme.install(remove="jobs")
    advance(minutes=1)
    advance(minutes=1)
    second = Skill.from_data(
        {"id": "jobs", "version": 2, "programs": [program(call("say", "echo"), id="tell").to_data()]}
    )
    active = acme.install(second, JOBS.programs["tell"])
    advance(minutes=1)
    acme.revoke_definition(active.definition_ref)
    advance(minutes=1)
    view = acme.schedule("it")
    assert missed(view) == [("refused", "unknown_work", 2), ("refused", "definition_revoked", 1)]
    sealed = acme.materialization(view.last_loop)
    assert (view.started, sealed.mount["skill_version"], sealed.budget["cost"]) == (1, 2, 3)


def test_ticks_past_a_quota_are_on_record_and_refuse_no_other(acme, advance):
    acme.set_quota(Quota(unfinished=2))
    for id in "abc":
        acme.set_schedule(id, "hold", every_ms=MINUTE)
    advance(minutes=1)
    first, _, refused = sorted(acme.schedules(), key=lambda view: -view.started)
    assert (len(acme.loops()), missed(refused)) == (2, [("refused", "quota_exceeded", 1)])
    acme.remove_schedule(first.id)
    acme.stop_loop(first.last_loop)
    advance(minutes=1)
    assert acme.schedule(refused.id).started == 1


@pytest.mark.parametrize("change", ["activate", "pause", "remove"])
def test_a_change_while_a_tick_is_prepared_is_heeded(store, clock, acme, advance, change):
    acme.set_schedule("it", "tell", every_ms=MINUTE)
    with Runtime(agent, store, clock=clock, drive="none") as other:
        host, prepare = other.instance("acme"), ticks.prepare
        changes = {
            "activate": lambda: host.install(program(call("say", "echo"))),
            "pause": lambda: host.pause_schedule("it"),
            "remove": lambda: (host.remove_schedule("it"), host.set_schedule("it", "hold", every_ms=MINUTE)),
        }
        pending = [changes[change]]

        def interrupted(*arguments):
            if pending:
                pending.pop()()
            return prepare(*arguments)

        with patch.object(ticks, "prepare", interrupted):
            advance(minutes=1)
    expected = [acme.activation().definition_ref] if change == "activate" else []
    assert ([loop.definition_ref for loop in acme.loops()], acme.schedule("it").missed) == (expected, [])


def test_children_reruns_and_rehearsals_know_the_tick(runtime, acme, advance):
    acme.set_schedule("it", "parent", every_ms=1_500)
    acme.set_schedule("plain", "tell", every_ms=1_500)
    advance(seconds=2)
    tick, id = "2027-01-01T00:00:01.500000Z", "plain~tick-20270101T000001.500Z"
    assert acme.loop(acme.schedule("it").last_loop).output == tick
    assert acme.wait_loop(acme.rerun_loop(id, from_step=1).id).output == tick
    assert rehearse(JOBS.programs["tell"], {}, acme.recordings(id)).outcome_digest == digest(tick)
    assert acme.run("tell").output is None
    with pytest.raises(Invalid, match="kept for schedules"):
        acme.start("tell", id="plain~tick-20270101T000003Z")


def test_only_a_tick_has_the_label_schedule(acme, advance):
    acme.set_schedule("it", "tell", every_ms=MINUTE, labels={"team": "a"})
    advance(minutes=1)
    acme.run("tell", labels={"team": "a"})
    assert [loop.labels for loop in acme.loops(labels={"schedule": "it"})] == [{"team": "a", "schedule": "it"}]
    with pytest.raises(Invalid, match="only a schedule"):
        acme.start("tell", labels={"schedule": "it"})
    with pytest.raises(Invalid, match="only a schedule"):
        program(call("say", "echo"), labels={"schedule": {"fixed": "it"}})


def test_a_process_without_the_operations_goes_by_the_published_contracts(store, clock, acme, advance):
    with Runtime(Agent("jobs"), store, clock=clock, drive="none") as web:
        for narrowing, words in [({"operations": []}, "echo"), ({"allow_if": {"ecko": False}}, "ecko")]:
            with pytest.raises(Invalid, match=words):
                web.instance("acme").start("tell", authority=Authority(**narrowing))
        web.instance("acme").start("tell", id="held", authority=Authority(require_approval={"echo": "= input is None"}))
        web.instance("acme").set_schedule("it", "tell", every_ms=MINUTE)
    advance(minutes=1)
    assert [loop.status for loop in acme.loops()] == ["waiting", "completed"]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("plan", b"\xff{"),
        ("plan", b'{"work":"tell","input":{},"timing":{"every_ms":0}}'),
        ("plan", b'{"work":"tell","input":{},"timing":{"cron":"0 0 0 0 0"}}'),
        ("standing", b"[]"),
        ("next_at", -5),
    ],
)
def test_a_damaged_schedule_stops_only_itself(store, acme, advance, column, value):
    for id in "abc":
        acme.set_schedule(id, "tell", every_ms=MINUTE)
    sql(store, f"UPDATE spectre.schedules SET {column} = ? WHERE id = 'b'", value)
    assert acme.schedule("b").status == "damaged"
    advance(minutes=1)
    assert [(view.status, view.started) for view in acme.schedules()] == [("active", 1), ("damaged", 0), ("active", 1)]
    with pytest.raises(Invalid, match="the schedule 'b' is damaged"):
        acme.resume_schedule("b")
    acme.set_schedule("b", "tell", every_ms=MINUTE)
    advance(minutes=1)
    assert [view.started for view in acme.schedules()] == [2, 1, 2]


def test_text_for_a_time_does_not_stop_the_worker(sqlite_store):
    with Runtime(agent, sqlite_store, drive="none") as web:
        web.instance().install(JOBS)
        web.instance().set_schedule("it", "tell", every_ms=MINUTE)
        sql(sqlite_store, "UPDATE spectre.schedules SET due_at = 'soon'")
        web.instance().start("tell", id="loop")
    with Runtime(agent, sqlite_store) as worker:
        assert worker.instance().wait_loop("loop", timeout=60).status == "completed"
        assert worker.instance().schedule("it").status == "damaged"
