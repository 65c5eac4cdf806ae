from collections import Counter
from contextlib import contextmanager

import pytest

from spectre import Runtime, digest, rehearse
from tests.support.building import call, eventually, program, reaches
from tests.support.forks import Forked
from tests.waiting.doomed import make_agent
from tests.waiting.nodes import DAY_MS, each, kinds, wait

ITEMS = list(range(20))


@pytest.fixture
def ledger(tmp_path):
    (path := tmp_path / "ledger").touch()
    return path


@contextmanager
def until_killed(store, ledger):
    """An Instance that is driven by another process, which is killed at the end of the block."""
    with Runtime(make_agent(ledger), store, drive="none") as desk, Forked("tests.waiting.doomed", store, ledger):
        yield desk.instance()


def lines(ledger):
    return ledger.read_text().splitlines()


def kill_halfway(store, ledger, work):
    """Ten items have their results on disk, and four are in flight."""
    with until_killed(store, ledger) as shop:
        shop.start(work, {"items": ITEMS}, id="it")
        eventually(lambda: len(lines(ledger)) == 14)


def runs(ledger):
    return Counter(int(line.split()[0]) for line in lines(ledger))


def test_an_each_killed_halfway_runs_no_finished_item_again(store, ledger, clock):
    work = program(each("idempotent", concurrency=4))
    kill_halfway(store, ledger, work)
    clock.advance(minutes=1)  # past the dead worker's lease
    with Runtime(make_agent(ledger), store, clock=clock) as runtime:
        view = runtime.instance().wait_loop("it")
        report = rehearse(work, view.input, runtime.instance().recordings("it"))
    assert view.output["got"] == ITEMS
    assert runs(ledger) == {item: 2 if 10 <= item < 14 else 1 for item in ITEMS}
    assert len(set(lines(ledger))) == 20  # those that ran again kept their keys
    assert report.final_state_digest == digest(view.state)


def test_payments_in_flight_at_a_kill_block_and_none_is_made_twice(store, ledger, clock):
    kill_halfway(store, ledger, program(each("non_idempotent", concurrency=4)))
    clock.advance(minutes=1)
    with Runtime(make_agent(ledger), store, clock=clock) as runtime:
        shop = runtime.instance()
        visits = shop.wait_loop("it").error.details["visits"]
        assert [visit["item"] for visit in visits] == [10, 11, 12, 13]
        for visit in visits:
            assert f"{visit['item']} {visit['idempotency_key']}" in lines(ledger)
            shop.resolve_loop("it", result=visit["item"], attempt_id=visit["attempt_id"])
        assert shop.wait_loop("it").output["got"] == ITEMS
    assert runs(ledger) == dict.fromkeys(ITEMS, 1)


def test_a_timer_and_an_early_signal_outlive_their_worker(store, ledger, clock):
    work = program(
        wait("nap", next="ask", timeout_ms=DAY_MS),
        wait("ask", "go", "pay"),
        call("pay", "non_idempotent", input="last_result"),
    )
    with until_killed(store, ledger) as shop:
        reaches(shop, shop.start(work, id="it").id, "waiting")
        shop.signal_loop("it", "go", 7)
    clock.advance(days=2)
    with Runtime(make_agent(ledger), store, clock=clock) as runtime:
        reaches(runtime.instance(), "it", "completed")
        assert kinds(runtime.instance(), "it").count("timed_out") == 1
    assert runs(ledger) == {7: 1}
