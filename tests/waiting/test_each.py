import asyncio
import threading
from dataclasses import dataclass

import pytest

from spectre import Conflict, Invalid, OperationError, Retry, Runtime, digest, rehearse
from tests.support.building import eventually, program, reaches
from tests.waiting.nodes import DAY_MS, each, kinds, wait


class Gates:
    """The operation `held`, whose items each run until the test lets them go."""

    def __init__(self, agent):
        self.started, self.open = [], set()

        @agent.operation(side_effect="non_idempotent", cost=1)
        async def held(item):
            self.started.append(item)
            while not self.open & {item, "all"}:
                await asyncio.sleep(0.005)
            if item == "declined":
                raise OperationError("declined")
            return [item]

    def await_started(self, count):
        eventually(lambda: len(self.started) >= count)


@pytest.fixture
def gates(agent):
    return Gates(agent)


def settled(shop, count):
    eventually(lambda: sum(kind in ("result", "error") for kind in kinds(shop, "it")) == count)


def statuses(view):
    return [item["status"] for item in view.error.details["items"]]


def test_results_keep_the_items_order_and_rehearse_whatever_order_they_came_in(shop, gates):
    work = program(each("held"))
    shop.start(work, {"items": [0, 1, 2, 3]}, id="it")
    for count, item in enumerate([2, 0, 3, 1], 1):
        gates.open.add(item)
        settled(shop, count)
    view = shop.wait_loop("it")
    assert view.output["got"] == [[0], [1], [2], [3]]
    report = rehearse(work, view.input, shop.recordings("it"))
    assert [entry["item"] for entry in report.trace if entry["kind"] == "result"] == [2, 0, 3, 1]
    assert report.final_state_digest == digest(view.state)


@pytest.mark.parametrize("order", ["abc", "cba", "bca"])
def test_a_loop_with_a_timeout_an_amendment_a_signal_and_an_each_rehearses_to_its_state(shop, gates, clock, order):
    work = program(
        wait("ask", "go", "all", timeout_ms=DAY_MS, on_timeout="remind"),
        wait("remind", "go", "all", save_as="answer"),
        each("held"),
        mutable_paths=["items"],
    )
    shop.run(work, {"items": []}, id="it")
    clock.advance(days=1)
    assert shop.wait_loop("it").node == "remind"
    shop.update_and_resume_loop("it", {"items": ["a", "b", "c"]})
    shop.signal_loop("it", "go", "yes")
    for count, item in enumerate(order, 1):
        gates.open.add(item)
        settled(shop, count)
    view = shop.wait_loop("it")
    assert view.state == {"items": ["a", "b", "c"], "answer": "yes", "got": [["a"], ["b"], ["c"]]}
    assert rehearse(work, view.input, shop.recordings("it")).final_state_digest == digest(view.state)


@pytest.mark.parametrize(("concurrency", "expected"), [(3, 3), (None, 8)])
def test_no_more_run_at_once_than_its_concurrency(shop, gates, concurrency, expected):
    shop.start(program(each("held", concurrency=concurrency)), {"items": list(range(20))}, id="it")
    gates.await_started(expected)
    assert shop.loop("it").usage.attempts == expected
    gates.open.add(1)
    gates.await_started(expected + 1)
    assert shop.loop("it").usage.attempts == expected + 1
    gates.open.add("all")
    assert shop.wait_loop("it").usage.attempts == 20


def test_concurrency_is_at_most_a_thousand():
    program(each("look", concurrency=1_000))
    with pytest.raises(Invalid, match="1,000"):
        program(each("look", concurrency=1_001))


def test_its_input_reads_the_item_its_index_and_the_state(shop):
    view = shop.run(
        program(each("look", input=["item.name", "index", "state.tag"])), {"items": [{"name": "a"}] * 2, "tag": 7}
    )
    assert view.output["got"] == [["a", 0, 7], ["a", 1, 7]]


def test_equal_items_have_their_own_idempotency_keys(agent, shop):
    agent.operation("key", side_effect="idempotent")(lambda item, ctx: ctx.idempotency_key)
    assert len(set(shop.run(program(each("key")), {"items": [1, 1, 1]}).output["got"])) == 3


def test_no_items_take_one_step_and_give_an_empty_list(shop):
    view = shop.run(program(each("pay")), {"items": []})
    assert (view.output["got"], view.usage.steps, view.usage.attempts) == ([], 1, 0)


@pytest.mark.parametrize(
    ("fields", "budget", "items", "code"),
    [
        ({"max_items": 2}, {}, [1, 2, 3], "too_many_items"),
        ({}, {}, "123", "wrong_type"),
        ({}, {"steps": 2}, [1, 2, 3], "budget_exhausted"),
        ({"input": "item.id"}, {}, [{"id": 1}, {"id": 2}, {}], "path_missing"),
    ],
)
def test_nothing_is_dispatched_unless_all_can_be(shop, calls, fields, budget, items, code):
    view = shop.run(program(each("pay", **fields), budget=budget), {"items": items})
    assert (view.error.code, view.usage.attempts, calls) == (code, 0, [])


def test_every_input_meets_the_contract_before_any_is_dispatched(agent, shop):
    agent.operation("count", side_effect="idempotent", input=int)(lambda number: number)
    view = shop.run(program(each("count")), {"items": [1, 2, "three"]})
    assert (view.error.code, view.usage.attempts) == ("invalid_input", 0)
    assert statuses(view) == ["not_started", "not_started", "error"]


def test_items_amended_while_a_worker_checks_them_are_checked_anew(agent, shop, store, clock):
    checking, amended = threading.Event(), threading.Event()

    @dataclass
    class Order:
        amount: int

        def __post_init__(self):
            checking.set()
            amended.wait(60)

    agent.operation("refund", side_effect="non_idempotent", input=Order)(lambda order: order.amount)
    work = program(
        wait("ask", "go", "done", timeout_ms=DAY_MS, on_timeout="all"),
        each("refund", "ask_again"),
        wait("ask_again", "go", "done"),
        mutable_paths=["items"],
    )
    shop.run(work, {"items": [{"amount": 1}, {"amount": 2}]}, id="it")
    with Runtime(agent, store, clock=clock, drive="none") as host:
        clock.advance(days=2)
        assert checking.wait(60)
        host.instance(shop.id).update_and_resume_loop("it", {"items": [{"amount": 1}, {"amount": "two"}]})
        host.instance(shop.id).signal_loop("it", "go")  # too late, so the host itself takes the loop to the `each`
        amended.set()
    view = reaches(shop, "it", "failed")
    assert (view.error.code, view.usage.attempts) == ("invalid_input", 0)


@pytest.mark.parametrize("limit", ["attempts", "cost"])
def test_of_eight_items_ready_at_once_a_budget_of_six_calls_starts_six(shop, gates, limit):
    shop.start(program(each("held", on_error="done"), budget={limit: 6}), {"items": list(range(8))}, id="it")
    gates.await_started(6)
    gates.open.add("all")
    view = shop.wait_loop("it")
    assert (view.status, view.error.code, view.usage.cost) == ("failed", "budget_exhausted", 6)
    assert sorted(gates.started) == list(range(6))
    assert statuses(view) == ["ok"] * 6 + ["error", "not_started"]


def test_after_a_failure_it_starts_no_more_and_lets_the_rest_finish(shop, gates):
    shop.start(program(each("held", concurrency=2)), {"items": [0, "declined", 2]}, id="it")
    gates.open.add("declined")
    settled(shop, 1)
    assert shop.loop("it").status == "running"
    gates.open.add("all")
    view = shop.wait_loop("it")
    assert (view.error.code, statuses(view)) == ("declined", ["ok", "error", "not_started"])
    assert "got" not in view.state and 2 not in gates.started


def test_a_failure_follows_on_error(shop):
    view = shop.run(program(each("pay", on_error="done", save_error_as="why")), {"items": [1, "declined"]})
    assert view.output["why"] == {"code": "declined", "message": "declined", "node": "all"}


def test_an_item_is_retried_alone(agent, shop, calls):
    @agent.operation(side_effect="idempotent", retry=Retry(3, 1, 1))
    def flaky(item, ctx):
        calls.append(item)
        if ctx.attempt < item:
            raise OperationError("busy", retryable=True)
        return item

    view = shop.run(program(each("flaky")), {"items": [3, 1, 2]})
    assert (view.output["got"], view.usage.retries, sorted(calls)) == ([3, 1, 2], 3, [1, 2, 2, 3, 3, 3])


def test_an_unknown_outcome_outranks_a_failure(shop):
    view = shop.run(program(each("pay", on_error="done")), {"items": ["declined", "lost", 2]}, id="it")
    assert (view.status, view.error.code, statuses(view)) == ("blocked", "outcome_unknown", ["error", "unknown", "ok"])
    shop.resolve_loop("it", result="paid")
    assert shop.wait_loop("it").status == "completed"


def test_blocked_items_are_resolved_one_by_one_and_then_the_rest_start(shop, calls):
    view = shop.run(program(each("pay", concurrency=2)), {"items": ["lost", "lost", 2]}, id="it")
    first, second = view.error.details["attempt_ids"]
    with pytest.raises(Conflict, match=f"{first}, {second}"):
        shop.resolve_loop("it", result="which?")
    assert shop.resolve_loop("it", result="second", attempt_id=second).status == "blocked"
    with pytest.raises(Conflict):
        shop.resolve_loop("it", result="again", attempt_id=second)
    assert len(calls) == 2
    shop.resolve_loop("it", result="first", attempt_id=first)
    assert (shop.wait_loop("it").output["got"], len(calls)) == (["first", "second", 2], 3)


def test_a_pause_keeps_the_items_in_flight_and_starts_no_more(shop, gates):
    shop.start(program(each("held", concurrency=2), mutable_paths=["items"]), {"items": [0, 1, 2]}, id="it")
    gates.await_started(2)
    shop.pause_loop("it")
    gates.open.add("all")
    settled(shop, 2)
    assert (shop.loop("it").status, len(gates.started)) == ("paused", 2)
    with pytest.raises(Conflict, match="unsettled"):
        shop.update_and_resume_loop("it", {"items": []})
    shop.resume_loop("it")
    assert shop.wait_loop("it").output["got"] == [[0], [1], [2]]


def test_a_stop_waits_for_the_items_in_flight(shop, gates):
    shop.start(program(each("held", concurrency=2)), {"items": [0, 1, 2]}, id="it")
    gates.await_started(2)
    assert shop.stop_loop("it").stopping
    gates.open.add("all")
    reaches(shop, "it", "stopped")
    assert (kinds(shop, "it").count("result"), len(gates.started)) == (2, 2)


@pytest.mark.parametrize("items", [["busy", "lost"], ["lost", "busy"]])
def test_a_stop_that_drops_an_item_saves_no_results(agent, shop, items):
    @agent.operation(side_effect="non_idempotent", retry=Retry(2, DAY_MS // 4, DAY_MS // 4))
    def send(item):
        raise OperationError("busy", retryable=True) if item == "busy" else ConnectionError()

    shop.start(program(each("send")), {"items": items}, id="it")
    eventually(lambda: {"error", "unknown"} <= set(kinds(shop, "it")))
    shop.stop_loop("it")
    view = shop.resolve_loop("it", result="sent")
    assert (view.status, view.state) == ("stopped", {"items": items})


def test_parallel_attempts_overlap_in_the_duration(agent, shop):
    @agent.operation(side_effect="idempotent")
    async def slow(item):
        await asyncio.sleep(0.1)

    view = shop.run(program(each("slow")), {"items": [0] * 8}, id="it")
    longest = max(entry.duration_ms or 0 for entry in shop.history("it"))
    assert view.usage.duration_ms == longest >= 99
