"""Real worker processes, killed and frozen at the worst moments."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from spectre import Runtime
from tests.promises.bank import EFFECTS, Bank
from tests.support.building import call, eventually, program
from tests.support.forks import exit_status

ROOT = Path(__file__).parents[2]


class World:
    def __init__(self, store, folder, web):
        self.store, self.folder, self.bank, self.web = store, folder, Bank(folder), web

    def spawn(self, point):
        return subprocess.Popen([sys.executable, "-m", "tests.promises.bank", self.store, self.folder, point], cwd=ROOT)

    def work(self, point):
        return exit_status("tests.promises.bank", self.store, self.folder, point)

    def crash(self, point):
        assert self.work(point) == -signal.SIGKILL

    def recover(self, point=None):
        with Runtime(Bank(self.folder, point).agent, self.store) as runtime:
            runtime.wait_idle()
        return self.web.loop("x")


@pytest.fixture
def world(store, tmp_path):
    with Runtime(Bank(tmp_path).agent, store, drive="none") as web:
        yield World(store, tmp_path, web.instance())


def payment(effect, **fields):
    return program(
        call("before", "note", "pay", input={"fixed": "before"}),
        call("pay", effect, "after", input={"fixed": "A-17"}, save_as="receipt", **fields),
        call("after", "note", input={"fixed": "after"}),
    )


@pytest.mark.parametrize("point", ["before_intent", "before_effect", "before_commit"])
@pytest.mark.parametrize("effect", EFFECTS)
def test_each_effect_class_survives_a_kill_at_each_point(world, effect, point):
    first_node = point == "before_intent"  # otherwise the step before would lose its result with this intent
    work = program(call("pay", effect, input="input.order", save_as="receipt")) if first_node else payment(effect)
    world.web.start(work, {"order": "A-17"}, id="x")
    world.crash(point)
    assert world.web.loop("x").usage.attempts == (0 if first_node else 2)
    view = world.recover()

    payments = world.bank.lines("pay")
    if effect == "non_idempotent" and not first_node:
        assert (view.status, view.error.code, view.error.details["attempt_ids"]) == (
            "blocked",
            "outcome_unknown",
            ["2.1"],
        )
        assert (len(payments), world.bank.lines("note")) == (point == "before_commit", [["before"]])
        return
    repeated = point == "before_commit" and effect != "reconcilable"
    assert (view.status, view.state["receipt"], len(payments)) == ("completed", "paid A-17", 1 + repeated)
    assert len({key for _, key, _ in payments}) == 1
    assert [int(token) for _, _, token in payments] == sorted({int(token) for _, _, token in payments})
    assert world.bank.lines("note") == ([] if first_node else [["before"], ["after"]])
    assert view.usage.cost == (1 if first_node or (effect, point) == ("reconcilable", "before_commit") else 2)


def test_the_reconciler_waits_out_the_dead_attempts_timeout(world):
    world.web.start(payment("reconcilable"), id="x")
    world.crash("before_commit")
    world.recover()
    times = {entry.kind: entry.at for entry in world.web.history("x") if entry.node == "pay"}
    assert (times["reconciling"] - times["intent"]).total_seconds() >= 2


def test_an_error_after_a_crash_does_not_make_the_first_attempt_definite(world):
    world.web.start(payment("idempotent", on_error="done"), id="x")
    world.crash("before_commit")
    view = world.recover("decline")
    assert (view.status, view.error.code, view.error.details["attempt_ids"]) == ("blocked", "outcome_unknown", ["2.1"])


def test_a_stop_during_a_payment_that_then_crashes_leaves_it_visible(world):
    world.web.start(payment("idempotent"), id="x")
    world.crash("before_commit")
    assert world.web.stop_loop("x").status == "running"
    view = world.recover()
    assert (view.status, view.error.code, view.stopping) == ("blocked", "outcome_unknown", True)
    view = world.web.resolve_loop("x", result="found")
    assert (view.status, view.state["receipt"], len(world.bank.lines("pay"))) == ("stopped", "found", 1)


def test_a_free_operation_that_keeps_killing_its_worker_is_found_and_blocked(world):
    world.web.start(program(call("pay", "free", input={"fixed": "poison"})), id="x")
    crashes = 0
    while world.work("before_commit"):
        crashes += 1
        assert crashes <= 4  # three on record, and perhaps a first whose intent was still in a batch
    view = world.web.loop("x")
    assert (view.status, view.error.code, view.usage.attempts) == ("blocked", "repeated_crashes", 3)


def test_a_reconciler_that_keeps_killing_its_worker_blocks_the_loop(world):
    world.web.start(payment("reconcilable"), id="x")
    for point in ["before_commit"] + ["reconciling"] * 3:
        world.crash(point)
    assert (world.recover().status, len(world.bank.lines("pay"))) == ("blocked", 1)


def test_a_visit_that_was_in_flight_through_two_crashes_runs_alone(world):
    world.web.start(program(call("pay", "idempotent", input={"fixed": "suspect"})), id="x")
    world.crash("before_effect")
    world.crash("before_effect")
    eventually(
        lambda: world.web._inner._backend.store.now() > world.web.loop("x").updated_at.timestamp() * 1000 + 2_000
    )
    for n in range(20):
        world.web.start(program(call("a", "note", input={"fixed": "bystander"})), id=f"bystander-{n}")
    world.crash("before_effect")
    assert world.recover().error.code == "repeated_crashes"
    assert [loop.status for loop in world.web.loops(after="x")] == ["completed"] * 20


@pytest.mark.parametrize("attempts", [100, 15])
def test_crashes_reset_no_counter_and_no_budget(world, attempts):
    outer = {"id": "outer", "kind": "repeat", "body": "inner", "next": "done", "max_iterations": 4}
    inner = {"id": "inner", "kind": "repeat", "body": "a", "next": "outer", "max_iterations": 3}
    world.web.start(program(outer, inner, call("a", "flaky", "inner"), budget={"attempts": attempts}), id="x")
    crashes = 0
    while world.work("now_and_then"):
        crashes += 1
    view, calls = world.web.loop("x"), world.bank.lines("flaky")
    assert crashes >= 2
    assert view.usage.attempts == view.usage.cost == len(calls)
    if attempts == 100:
        assert (view.status, view.usage.steps, len({key for (key,) in calls})) == ("completed", 12, 12)
    else:
        assert (view.error.code, len(calls)) == ("budget_exhausted", 15)


@pytest.mark.parametrize("effect", ["idempotent", "non_idempotent"])
def test_a_frozen_worker_that_thaws_commits_nothing_and_its_result_is_evidence(world, store, effect):
    world.web.start(payment(effect), id="x")
    frozen = world.spawn("freeze_before_commit")
    try:
        assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
        while is_locked(store):  # it froze in the middle of a renewal, which on SQLite stops every writer
            frozen.send_signal(signal.SIGCONT)
            assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
        taken_over = world.recover()
        world.bank.write("thawed")
        frozen.send_signal(signal.SIGCONT)
        assert frozen.wait(120) == 0
    finally:
        frozen.kill()
    view = world.web.loop("x")
    assert (view.revision, view.status) == (taken_over.revision, "completed" if effect == "idempotent" else "blocked")
    assert world.bank.lines("note") == [["before"], ["after"]][: 1 + (effect == "idempotent")]
    assert [entry.value for entry in world.web.history("x") if entry.kind == "late_result"] == ["paid A-17"]
    if view.error:
        assert [late["value"] for late in view.error.details["late_results"]] == ["paid A-17"]


def is_locked(store):
    try:
        if "://" not in store:
            with closing(sqlite3.connect(store, timeout=1)) as connection:
                connection.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError:
        return True
    return False
