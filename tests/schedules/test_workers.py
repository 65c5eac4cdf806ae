import signal
import threading
from contextlib import ExitStack
from datetime import datetime, timedelta
from itertools import pairwise
from unittest.mock import patch

from spectre import Runtime
from spectre.values.meter import SLICE, charge
from spectre.worker import ticks
from tests.schedules.doomed import PERIOD_MS, make_agent
from tests.schedules.support import JOBS, MINUTE, agent
from tests.support.building import call, eventually, program
from tests.support.forks import Forked

PERIOD = timedelta(milliseconds=PERIOD_MS)


def test_three_workers_and_two_kills_give_one_loop_for_each_tick_and_no_overlap(store, tmp_path):
    with Runtime(make_agent(tmp_path), store, drive="none") as host, ExitStack() as stack:
        (acme := host.instance()).install(program(call("work", "slow")))
        workers = [stack.enter_context(Forked("tests.schedules.doomed", store, tmp_path)) for _ in range(3)]
        for worker in workers:
            assert worker.stdout.readline()
        acme.set_schedule("it", "work", every_ms=PERIOD_MS)
        eventually(lambda: acme.schedule("it").started >= 2)
        (tmp_path / "before").touch()
        (tmp_path / "after").touch()
        eventually(lambda: [worker.poll() for worker in workers].count(-signal.SIGKILL) == 2)
        so_far = acme.schedule("it").started
        eventually(lambda: acme.schedule("it").started > so_far)
        view = acme.pause_schedule("it")
        loops = [acme.wait_loop(loop.id, timeout=60) for loop in acme.loops()]

    assert [loop.status for loop in loops] == ["completed"] * view.started
    assert all(earlier.updated_at <= later.created_at for earlier, later in pairwise(loops))
    assert list(dict.fromkeys((tmp_path / "ledger").read_text().split())) == [loop.id for loop in loops]
    assert "overlap" in [each.code for each in view.missed]
    on_record = [each.first_at + number * PERIOD for each in view.missed for number in range(each.count)]
    started = [datetime.fromisoformat(loop.id.removeprefix("it~tick-")) for loop in loops]
    every = sorted(on_record + [tick for tick in started if tick >= on_record[0]])
    assert {later - earlier for earlier, later in pairwise(every)} == {PERIOD}


def test_many_due_schedules_do_not_hold_up_another_instance(runtime, acme, advance):
    for number in range(200):
        acme.set_schedule(f"s{number}", "tell", every_ms=MINUTE)
    (quiet := runtime.instance("quiet")).install(JOBS)
    quiet.set_schedule("it", "tell", every_ms=MINUTE + 1)  # due after all of those
    advance(seconds=61)
    instances = [loop.instance for loop in runtime.loops(limit=1_000)]
    assert len(instances) == 201
    assert instances.index("quiet") <= 100


def test_a_costly_tick_holds_no_transaction_and_nobody_else(store, clock):
    begun, may_end, first_commit = threading.Event(), threading.Event(), ticks.first_commit

    def costly(store, active, key, plan, tick):
        while key[0] == "noisy" and not may_end.is_set():
            charge(2 * SLICE)
            begun.set()
            may_end.wait(0.05)
        return first_commit(store, active, key, plan, tick)

    with Runtime(agent, store, clock=clock) as runtime:
        noisy, quiet = runtime.instance("noisy"), runtime.instance("quiet")
        for instance, minutes in [(noisy, 1), (quiet, 2)]:
            instance.install(JOBS)
            instance.set_schedule("it", "tell", every_ms=minutes * MINUTE, overlap="allow")
        with patch.object(ticks, "first_commit", costly):
            try:
                clock.advance(minutes=1)
                assert begun.wait(60)
                clock.advance(minutes=1)
                assert eventually(lambda: quiet.loops(status="completed"))
                assert (noisy.loops(), noisy.schedule("it").missed) == ([], [])
            finally:
                may_end.set()
            runtime.wait_idle()
        assert noisy.schedule("it").started == 2
