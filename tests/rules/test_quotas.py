import signal
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from spectre import Agent, Denied, Invalid, Quota, Runtime, Skill
from spectre.testing import Clock
from tests.promises.bank import LEASE_MS, Bank
from tests.rules.provider import LOOK, SEND, Provider, each_of, queued
from tests.support.building import call, eventually, program
from tests.support.forks import exit_status

YEAR_MS = 365 * 86_400_000
PARENT = "def _child(n: int):\n    return send(n)\n\ndef it():\n    return each(_child, [1, 2], concurrency=2)\n"


@pytest.mark.parametrize("quota", [None, Quota(running=1)])
def test_parents_that_wait_for_children_leave_them_room(store, quota):
    provider = Provider(quota=quota)
    with Runtime(provider.agent, store, concurrency=2) as runtime:
        shop, parent = runtime.instance(), Skill.from_script(PARENT, id="it")
        started = [shop.start(parent) for _ in range(2)]
        assert [shop.wait_loop(each.id).output for each in started] == [[1, 2]] * 2
    assert provider.most_in_flight == 1 or not quota


def test_two_workers_run_only_so_many_loops_of_an_instance_and_the_others_say_why(store):
    provider = Provider(quota=Quota(running=2))
    with Runtime(provider.agent, store) as one, Runtime(provider.agent, store) as other:
        started = [runtime.instance("busy").start(SEND, "hang") for runtime in (one, other) * 3]
        eventually(lambda: provider.in_flight == 2)
        assert one.instance("idle").run(LOOK, 1).output == 1
        with Runtime(None, store) as reader:
            reasons = [each.queued and each.queued.reason for each in reader.instance("busy").loops()]
            assert reasons.count("running") == 4
        spending = one.instance("busy").spending()
        assert (spending.quota, spending.running, spending.unfinished) == (Quota(running=2), 2, 6)
        provider.gate_is_open = True
        assert {one.instance("busy").wait_loop(each.id).status for each in started} == {"completed"}
    assert provider.most_in_flight == 2


def test_racing_starts_stop_at_the_quota_and_a_repeated_start_finds_its_loop(store):
    provider = Provider()
    with Runtime(provider.agent, store) as one, Runtime(provider.agent, store) as other:
        for runtime in (one, other):  # each has now seen the Instance without a quota
            runtime.instance().run(LOOK, 1)
        one.instance().set_quota(Quota(unfinished=3))

        def start(number):
            try:
                return (one, other)[number % 2].instance().start(SEND, "hang", id=str(number)).id
            except Denied as error:
                assert error.code == "quota_exceeded"

        with ThreadPoolExecutor(8) as pool:
            started = list(filter(None, pool.map(start, range(16))))
        assert len(started) == 3 and start(int(started[0])) == started[0]
        with pytest.raises(Denied):
            one.instance().rerun_loop(one.instance().loops()[0].id, from_step=1)
        assert one.instance("another").start(LOOK, 1)
        provider.gate_is_open = True
        one.instance().wait_loop(started[0])
        assert start(99) == "99"


def test_past_the_cost_of_a_window_loops_wait_for_the_next_or_for_a_larger_quota(store):
    provider, clock = Provider(cost=2, quota=Quota(cost=5, per_ms=YEAR_MS)), Clock()
    with Runtime(provider.agent, store, clock=clock) as runtime:
        shop = runtime.instance()
        shop.start(each_of("send", 3), [1] * 7, id="it")
        queued(runtime, 1)
        shop.start(SEND, 1, id="stopped")
        waiting, spending = queued(runtime, 2)[0], shop.spending()
        assert (waiting.queued.reason, waiting.queued.until) == ("cost", spending.window_ends_at)
        assert (spending.cost, len(provider.calls)) == (4, 2)
        assert shop.run(LOOK, 1).output == 1 and shop.stop_loop("stopped").status == "stopped"
        clock.advance(ms=YEAR_MS)
        eventually(lambda: len(provider.calls) == 4)
        queued(runtime, 1)
        shop.set_quota(Quota(cost=10, per_ms=YEAR_MS))
        assert shop.wait_loop("it").usage.cost == 14 and shop.spending().cost == 10
        shop.set_quota(None)
        assert shop.spending().quota.cost == 5


def test_what_a_call_really_cost_is_what_counts(store):
    provider = Provider(cost=2, quota=Quota(cost=5, per_ms=YEAR_MS))
    with Runtime(provider.agent, store) as runtime:
        shop = runtime.instance()
        for _ in range(3):
            assert shop.run(SEND, {"cost": "0.5"}).status == "completed"
        assert shop.spending().cost == Decimal("1.5")
        shop.run(SEND, {"cost": 9})
        shop.start(SEND, 1)
        assert queued(runtime, 1) and shop.spending().cost == Decimal("10.5")


def test_a_call_dearer_than_a_whole_window_is_refused_and_nothing_catches_that(store):
    provider = Provider(cost=6, quota=Quota(cost=5))
    text = "def it():\n    try:\n        send(1)\n    except OperationError:\n        return 1\n"
    with Runtime(provider.agent, store) as runtime:
        assert runtime.instance().run(Skill.from_script(text, id="it")).error.code == "quota_exceeded"
    assert not provider.calls


@pytest.mark.parametrize("limits", [{"running": 0}, {"unfinished": -1}, {"cost": "much"}, {"per_ms": 0}])
def test_a_quota_that_makes_no_sense_is_refused(limits):
    with pytest.raises(Invalid, match=next(iter(limits))):
        Quota(**limits)


@pytest.mark.parametrize(("name", "drive"), [("bank", "own"), ("another", "all")])
def test_a_dead_workers_loop_stops_counting_though_nobody_takes_it_over(store, tmp_path, name, drive):
    with Runtime(Bank(tmp_path).agent, store, drive="none") as runtime:
        runtime.instance().set_quota(Quota(running=1))
        runtime.instance().start(program(call("pay", "idempotent", input="input"), initial={}), "ann", id="orphan")
    assert exit_status("tests.promises.bank", store, tmp_path, "before_effect") == -signal.SIGKILL
    agent = Agent(name)
    agent.operation("look", side_effect="none")(lambda value: value)
    with Runtime(agent, store, drive=drive, lease_ms=LEASE_MS) as runtime:
        assert runtime.instance().run(LOOK, 1, timeout=30).output == 1


def test_all_that_waited_go_on_at_once_when_the_cost_is_no_longer_limited(store, monkeypatch):
    monkeypatch.setattr("spectre.store.lines.MOST_CALLED", 2)
    monkeypatch.setattr("spectre.engine.lines.LATE_MS", YEAR_MS)
    provider = Provider(cost=1)
    with Runtime(provider.agent, store) as runtime:
        shop = runtime.instance()
        shop.set_quota(Quota(cost=1, per_ms=YEAR_MS))
        for _ in range(6):
            shop.start(SEND, 1)
        queued(runtime, 5)
        shop.set_quota(None)
        eventually(lambda: len(provider.calls) == 6, seconds=20)


def test_a_root_says_why_its_tree_stands_still_and_only_then(store):
    provider = Provider(cost=1, quota=Quota(running=2, cost=1, per_ms=YEAR_MS))
    text = "def _child(value: str):\n    send(value)\n\ndef it():\n    each(_child, ['hang', 'hang'], concurrency=2)\n"
    with Runtime(provider.agent, store) as runtime:
        shop = runtime.instance()
        shop.start(Skill.from_script(text, id="it"), id="it")
        eventually(lambda: provider.in_flight and any(each.queued for each in shop.loops(parent="it")))
        assert shop.loop("it").queued is None
        provider.gate_is_open = True
        eventually(lambda: shop.loop("it").children == {"completed": 1, "running": 1})
        assert eventually(lambda: shop.loop("it").queued).reason == "cost"
        assert shop.pause_loop("it").queued is None
