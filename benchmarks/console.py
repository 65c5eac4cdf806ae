"""How long each page takes on SQLite: with 100 loops and with 100,000, and after 200 steps and after 20,000."""

import logging
import sqlite3
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from fastapi.testclient import TestClient

from spectre import Agent, Init, Program, Runtime, Skill
from spectre.server import create_app

ROUNDS = 15
INSTANCES = 100
DONE = {"id": "done", "kind": "complete"}
WORKS = {  # how many loops of each, and its nodes
    "rare": (1, [DONE]),
    "blocks": (21, [{"id": "call", "kind": "step", "operation_ref": "lose", "next": "done"}, DONE]),
    "fails": (6, [{"id": "no", "kind": "fail", "reason": "declined"}]),
    "completes": (21, [DONE]),
    "waits": (51, [{"id": "ask", "kind": "wait", "signal": "approval", "payload": "boolean", "next": "done"}, DONE]),
}
PAGES = {
    "inbox": "/",
    "inbox of one Instance": "/?instance=tenant-0",
    "loops": "/loops",
    "loops by status": "/loops?status=waiting",
    "loops of a rare Work": "/loops?work=rare",
    "loops of a rare Work in one Instance": "/loops?instance=tenant-0&work=rare",
    "loops, far down the list": "/loops?after=tenant-0/waits-50",
    "inbox, searched by id": "/?q=waits-50",
    "loops, searched by error": "/loops?error=declined&instance=tenant-0&q=fails",
    "one loop": "/instances/tenant-0/loops/waits-0",
    "Instances": "/instances",
    "one Instance": "/instances/tenant-0",
    "API: 50 loops": "/v1/loops?limit=50",
}

LISTING = """
def count(passes: int):
    for number in at_most(20_000, range(passes)):
        note(number)
    wait("go")
"""
LOOP_PAGES = {"latest entries": "", "first entries": "?after=0.0"}

agent = Agent("console")


@agent.operation(side_effect="non_idempotent")
def lose(order: object) -> None:
    raise ConnectionError


@agent.operation(side_effect="none")
def note(number: int) -> int:
    return number


def fill(path: Path, total: int) -> None:
    """Runs 100 loops, and copies their rows: half of the copies to the first Instance, half across the others."""
    budget = {"steps": 5, "attempts": 5}
    programs = [
        {"id": work, "version": 1, "entry": nodes[0]["id"], "nodes": nodes, "budget": budget}
        for work, (_, nodes) in WORKS.items()
    ]
    with Runtime(agent, path) as runtime:
        candidate = runtime.publish(Skill.from_data({"id": "desk", "version": 1, "programs": programs}))
        for number in range(INSTANCES):
            runtime.instance(f"tenant-{number}").activate(candidate, skill_state_transitions={"*": Init("desk/1", {})})
        for work, (count, _) in WORKS.items():
            for number in range(count):
                runtime.instance("tenant-0").run(work, {"order": number}, id=f"{work}-{number}")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TEMP TABLE copies (n INTEGER, tenant TEXT, original TEXT)")
        originals = [id for (id,) in db.execute("SELECT id FROM spectre_loops WHERE work != 'rare'")]
        copies = ((n, f"tenant-{n % 2 * n % INSTANCES}", originals[n % len(originals)]) for n in range(total - 100))
        db.executemany("INSERT INTO copies VALUES (?, ?, ?)", copies)
        changed = {"instance": "tenant", "id": "'copy-' || n", "loop_id": "'copy-' || n"}
        changed["created_us"] = "created_us + 60000000 + n / 99 * 60000000"
        for table, key in [("spectre_loops", "id"), ("spectre_journals", "loop_id")]:
            columns = ", ".join(changed.get(name, name) for _, name, *_ in db.execute(f"PRAGMA table_info({table})"))
            source = f"copies CROSS JOIN {table} ON instance = 'tenant-0' AND {key} = original"
            db.execute(f"INSERT INTO {table} SELECT {columns} FROM {source}")
        assert db.execute("SELECT COUNT(*) FROM spectre_loops").fetchone() == (total,)


def milliseconds(client: TestClient, path: str) -> float:
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


def client_of(runtime: Runtime) -> TestClient:
    return TestClient(create_app(runtime, token="benchmark"), headers={"Authorization": "Bearer benchmark"})


def compare(headings: tuple[str, str], rows: dict[str, list[tuple[TestClient, str]]]) -> None:
    print(f"\n{f'median of {ROUNDS}, in ms':40}{headings[0]:>12}{headings[1]:>16}{'ratio':>8}")
    for label, requests in rows.items():
        rounds = [[milliseconds(*request) for request in requests] for _ in range(ROUNDS)]
        few, many = map(median, zip(*rounds, strict=True))
        print(f"{label:40}{few:12.1f}{many:16.1f}{many / few:8.2f}")


def by_loops(folder: Path) -> None:
    with ExitStack() as stack:
        clients = []
        for total in (100, 100_000):
            fill(path := folder / f"{total}.db", total)
            clients.append(stack.enter_context(client_of(stack.enter_context(Runtime(agent, path, drive="none")))))
        rows = {label: [(client, page) for client in clients] for label, page in PAGES.items()}
        compare(("100 loops", "100,000 loops"), rows)


def repeating(passes: int) -> Program:
    nodes = [
        {"id": "again", "kind": "repeat", "body": "note", "next": "ask", "max_iterations": passes},
        {"id": "note", "kind": "step", "operation_ref": "note", "input": "input.passes", "next": "again"},
        {"id": "ask", "kind": "wait", "signal": "go", "next": "done"},
        DONE,
    ]
    return Program.from_data({"id": "count", "version": 1, "entry": "again", "nodes": nodes, "budget": "auto"})


def by_steps(folder: Path) -> None:
    """The second loop also holds a list with an item for each step, so its state grows with them."""
    works = {"fixed state": repeating, "growing state": lambda _: Skill.from_script(LISTING)}
    with Runtime(agent, folder / "steps.db") as worker:
        run = worker.instance().run
        ids = {name: [run(work(n), {"passes": n}).id for n in (200, 20_000)] for name, work in works.items()}
    with Runtime(agent, folder / "steps.db", drive="none") as runtime, client_of(runtime) as client:
        rows = {
            f"a loop, {name}, {label}": [(client, f"/instances/default/loops/{id}{query}") for id in ids[name]]
            for name in works
            for label, query in LOOP_PAGES.items()
        }
        compare(("200 steps", "20,000 steps"), rows)


def main() -> None:
    logging.getLogger("spectre").setLevel(logging.ERROR)  # loops block here on purpose
    with TemporaryDirectory() as folder:
        by_steps(Path(folder))
        by_loops(Path(folder))


if __name__ == "__main__":
    main()
