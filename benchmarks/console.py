"""How long each page takes with 100 loops in a SQLite store, and with 100,000. Both show the same number of rows."""

import logging
import sqlite3
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from fastapi.testclient import TestClient

from spectre import Agent, Init, Runtime, Skill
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
    "one loop": "/instances/tenant-0/loops/waits-0",
    "Instances": "/instances",
    "one Instance": "/instances/tenant-0",
    "API: 50 loops": "/v1/loops?limit=50",
}

agent = Agent("console")


@agent.operation(side_effect="non_idempotent")
def lose(order: object) -> None:
    raise ConnectionError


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


def main() -> None:
    logging.getLogger("spectre").setLevel(logging.ERROR)  # loops block here on purpose
    with TemporaryDirectory() as folder, ExitStack() as stack:
        clients = []
        for total in (100, 100_000):
            fill(path := Path(folder, f"{total}.db"), total)
            app = create_app(stack.enter_context(Runtime(agent, path, drive="none")), token="benchmark")
            clients.append(stack.enter_context(TestClient(app, headers={"Authorization": "Bearer benchmark"})))
        print(f"{f'median of {ROUNDS}, in ms':40}{'100 loops':>12}{'100,000 loops':>16}{'ratio':>8}")
        for label, page in PAGES.items():
            rounds = [[milliseconds(client, page) for client in clients] for _ in range(ROUNDS)]
            few, many = map(median, zip(*rounds, strict=True))
            print(f"{label:40}{few:12.1f}{many:16.1f}{many / few:8.2f}")


if __name__ == "__main__":
    main()
