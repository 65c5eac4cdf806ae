"""Opening, starting, listing and closing."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from spectre import (
    Agent,
    AsyncInstance,
    AsyncRuntime,
    Authority,
    Conflict,
    Instance,
    Invalid,
    NotFound,
    Program,
    Runtime,
    SpectreError,
)
from tests.store.support import sql
from tests.support.building import call, eventually, program

ECHO = program(call("a", "core.value", save_as="seen"))


def echo_agent():
    return Agent("test", builtins=True)


def counting(steps):
    again = {"id": "r", "kind": "repeat", "body": "a", "next": "done", "max_iterations": steps}
    return program(again, call("a", "inc", "r", input="state.n", save_as="n"))


def test_an_id_starts_one_loop(store):
    with Runtime(echo_agent(), store) as runtime:
        acme = runtime.instance("acme")
        first = acme.run(ECHO, {"n": 1}, id="x")
        assert acme.start(program(call("b", "core.value"), version=2), {"n": 1}, id="x") == first
        for work, input in [(ECHO, {"n": 2}), (program(call("a", "core.value"), id="other"), {"n": 1})]:
            with pytest.raises(Conflict):
                acme.start(work, input, id="x")
        assert runtime.instance("other").run(ECHO, {"n": 2}, id="x").input == {"n": 2}
        assert acme.activation() is None


def test_one_id_started_many_times_at_once_runs_once(store):
    agent, calls = Agent("test"), []
    agent.operation("pay", side_effect="non_idempotent")(calls.append)

    async def main():
        async with AsyncRuntime(agent, store) as one, AsyncRuntime(agent, store) as two:
            work = program(call("a", "pay"))
            return await asyncio.gather(*(runtime.instance().run(work, id="x") for runtime in [one, two] * 10))

    assert ({view.status for view in asyncio.run(main())}, len(calls)) == ({"completed"}, 1)


def test_lists_page_in_order_and_hold_no_values(store):
    with Runtime(echo_agent(), store, drive="none") as runtime:
        for n in range(7):
            runtime.instance(f"t{n % 2}").start(ECHO, id=f"loop-{9 - n}")
        runtime.instance("t0").pause_loop("loop-7")
        first = runtime.loops(limit=4)
        assert [loop.id for loop in first + runtime.loops(after=first[-1])] == [f"loop-{9 - n}" for n in range(7)]
        assert runtime.loops(after=first[-1].id) == runtime.loops(after=first[-1])
        assert [loop.id for loop in runtime.instance("t0").loops(status="running", after="loop-9")] == [
            "loop-5",
            "loop-3",
        ]
        assert [loop.id for loop in runtime.loops(newest_first=True, limit=1)] == ["loop-3"]
        assert not {"input", "state", "output"} & first[0].to_data().keys()
        with pytest.raises(Invalid, match="did you mean 'paused'"):
            runtime.loops(status="pased")
        with pytest.raises(NotFound):
            runtime.instance("t1").loop("loop-9")


def test_history_tells_what_happened(store):
    with Runtime(echo_agent(), store) as runtime:
        runtime.instance().run(ECHO, {"n": 1}, id="x")
    with Runtime(None, store) as reader:
        told = [(entry.kind, entry.node, entry.value) for entry in reader.instance().history("x")]
    assert told == [
        ("started", "a", None),
        ("arrived", "a", None),
        ("intent", "a", None),
        ("result", "a", {"n": 1}),
        ("arrived", "done", None),
        ("completed", "done", None),
    ]


def test_a_worker_leaves_alone_a_loop_whose_operations_it_lacks(store):
    with Runtime(echo_agent(), store, drive="none") as web:
        web.instance().start(ECHO, id="x")
        with Runtime(Agent("test"), store) as old:
            old.wait_idle()
            view = web.instance().loop("x")
            assert (view.status, view.revision, view.error.details) == ("running", 1, {"missing": ["core.value"]})
            with Runtime(echo_agent(), store):
                assert web.instance().wait_loop("x").error is None


def test_a_constant_megabyte_is_stored_once(store):
    agent = Agent("test")
    agent.operation("inc", side_effect="idempotent")(lambda n: n + 1)
    with Runtime(agent, store) as runtime:
        assert runtime.instance().run(counting(200), {"n": 0, "constant": os.urandom(500_000).hex()}).output["n"] == 200
    sizes = [sql(store, f"SELECT SUM(length(body)) FROM spectre.{table}")[0][0] for table in ("journals", "snapshots")]
    assert 1_000_000 < sum(filter(None, sizes)) < 1_100_000


def test_loading_reads_a_snapshot_and_a_short_tail_however_long_the_history(sqlite_store):
    agent = Agent("test")
    agent.operation("inc", side_effect="idempotent")(lambda n: n + 1)
    with Runtime(agent, sqlite_store) as runtime:
        view = runtime.instance().run(counting(400), {"n": 0}, id="x")
        with sqlite3.connect(sqlite_store) as database:
            database.execute("DELETE FROM spectre_journals WHERE revision BETWEEN 2 AND 250")
        assert runtime.instance().loop("x") == view


def test_no_transaction_is_open_while_an_operation_runs(sqlite_store):
    agent = Agent("test")

    @agent.operation(side_effect="idempotent")
    async def probe(_):
        with sqlite3.connect(sqlite_store, timeout=0) as database:
            database.execute("BEGIN IMMEDIATE")
            return (
                b'"intent"'
                in database.execute("SELECT body FROM spectre_journals ORDER BY revision DESC").fetchone()[0]
            )

    with Runtime(agent, sqlite_store) as runtime:
        assert runtime.instance().run(program(call("a", "probe", save_as="on_disk"))).output == {"on_disk": True}


def test_closing_lets_an_operation_finish_and_gives_the_lease_back(store):
    agent, calls, gate = Agent("test"), [], threading.Event()
    agent.operation("inc", side_effect="non_idempotent")(lambda n: calls.append(n) or (gate.wait(60) and n + 1))
    runtime = Runtime(agent, store, lease_ms=3_600_000, grace_ms=60_000)
    runtime.instance().start(counting(3), {"n": 0}, id="x")
    eventually(lambda: calls)
    closing = threading.Thread(target=runtime.close)
    closing.start()
    eventually(lambda: runtime._inner._backend.worker.resources.closing)
    gate.set()
    closing.join()
    assert calls == [0]
    with pytest.raises(Conflict, match="closed"):
        runtime.loops()
    with Runtime(agent, store) as runtime:
        assert (runtime.instance().wait_loop("x").output, calls) == ({"n": 3}, [0, 1, 2])


def test_an_operation_that_outlasts_the_grace_period_has_an_unknown_outcome(store):
    agent, calls, gate = Agent("test"), [], threading.Event()
    agent.operation("inc", side_effect="non_idempotent")(lambda n: calls.append(n) or gate.wait(60))
    with Runtime(agent, store, lease_ms=3_600_000, grace_ms=10) as runtime:
        assert runtime.instance().run(counting(3), {"n": 0}, id="x", timeout=0.01).status == "running"
        eventually(lambda: calls)
    with Runtime(agent, store) as runtime:
        assert (runtime.instance().wait_loop("x").error.code, calls) == ("outcome_unknown", [0])
    gate.set()


def test_the_blocking_runtime_works_inside_an_event_loop():
    async def notebook():
        with Runtime(echo_agent(), ":memory:") as runtime:
            return runtime.instance().run(ECHO).status

    assert asyncio.run(notebook()) == "completed"


@pytest.mark.parametrize(("blocking", "awaited"), [(Runtime, AsyncRuntime), (Instance, AsyncInstance)])
def test_both_runtimes_have_the_same_methods(blocking, awaited):
    assert {name for name in dir(blocking) if name[0] != "_"} == {name for name in dir(awaited) if name[0] != "_"}


def test_a_file_that_is_not_a_store_is_refused_and_left_as_it_was(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("not a database, " * 100)
    for location, says in [
        (notes, "not a database"),
        (tmp_path, "folder"),
        (tmp_path / "no" / "x.db", "folder"),
        ("mysql://u:secret@x/y", "mysql"),
    ]:
        with pytest.raises(SpectreError, match=says) as refusal:
            Runtime(echo_agent(), location)
        assert "secret" not in str(refusal.value)
    assert notes.read_text() == "not a database, " * 100


@pytest.mark.parametrize("options", [{"drive": "some"}, {"lease_ms": 0}, {"concurrency": 1.5}, {"lease": 5}])
def test_a_mistaken_option_is_refused(options):
    with pytest.raises(Invalid):
        Runtime(echo_agent(), ":memory:", **options)


def test_importing_loads_no_extra_and_no_command_line_library():
    code = "import spectre, sys; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"psycopg", "pydantic_ai", "fastapi", "opentelemetry", "typer", "rich", "click", "jinja2"} & set(loaded)


def test_an_id_that_comes_again_finds_its_loop_though_the_new_version_would_refuse_its_input(store):
    stricter = program(call("a", "core.value"), version=2, input={"type": "object", "required": ["order"]})
    with Runtime(echo_agent(), store) as runtime:
        first = runtime.instance().run(ECHO, {}, id="it")
        assert runtime.instance().start(stricter, {}, id="it") == first
        with pytest.raises(Invalid):
            runtime.instance().start(stricter, {}, id="new")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda _: Agent("a", authority={"budget": {"cost": 1}}),
        lambda _: Agent("a", profiles=["openai:model"]),
        lambda _: Agent("a", lifespan=contextmanager(lambda: (yield))()),
        lambda _: Agent("a").execute({}),
        lambda _: Authority(budget=10),
        lambda _: Authority(max_calls=["refund"]),
        lambda _: Program.parse(None),
        lambda instance: instance.run(ECHO, authority={}),
        lambda instance: instance.run(ECHO, timeout="5"),
        lambda instance: instance.prune_loops(before="2026-01-01"),
        lambda instance: instance.resolve_loop("it", retry=True, attempt_id=["1.1"]),
        lambda instance: instance.revoke_definition(["ref"]),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused_before_anything_starts(mistake):
    with Runtime(echo_agent(), ":memory:") as runtime:
        with pytest.raises(Invalid):
            mistake(runtime.instance())
        assert runtime.loops() == []
