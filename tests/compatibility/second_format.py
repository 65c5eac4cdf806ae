"""An Instance with all that store format 2 and checkpoint schema 5 added, and the writer of their fixtures.

`python -m tests.compatibility.second_format` writes them anew. Once these formats are released, a test that fails on
them calls for a reader that still takes them, not for this script.
"""

import asyncio
import json
import sqlite3
import tempfile
from contextlib import closing

from spectre import Agent, Authority, OperationError, Quota, Runtime, Skill, Throttle
from tests.compatibility.write_fixtures import FIXTURES
from tests.support.building import eventually

FOLDER = FIXTURES / "0.2"
WRITTEN_AT = 1_800_000_000
SCRIPT = """
def total(prices: list[Decimal]):
    net = sum(prices)
    seen = {(1, "a")}
    rate = wait("rate", int)
    return f"{net * rate:.2f} on {datetime.now().year} for {len(seen)}"


def _parcel(number: int):
    if number:
        wait("packed")
    return look(number)


def tree():
    return each(_parcel, [0, 1], concurrency=2), first(look(5), _parcel(0))[1] in (0, 5)


def payment(cents: int):
    return pay(cents)


def letters():
    return [send("first"), send("second")]


def batch():
    return each(look, [1, -1, 3])


def flying():
    return slow(7)
"""
OUTCOMES = {
    "total": "7.00 on 2027 for 1",
    "tree": [[0, 1], True],
    "asking": 500,
    "in-line": ["first", "second"],
    "flying": 7,
}


def agent_with(calls, is_mended):
    agent = Agent("post", authority=Authority(require_approval={"pay": "= input > 100"}))

    def noting(name):
        async def operation(value):
            calls.append([name, value])
            if value == -1 and not is_mended:
                raise OperationError("unknown", details={"value": value})
            if name == "slow" and not is_mended:
                await asyncio.sleep(3_600)
            return value

        return operation

    agent.operation("look", side_effect="none")(noting("look"))
    agent.operation("slow", side_effect="idempotent")(noting("slow"))
    agent.operation("pay", side_effect="non_idempotent", cost=2, input=int)(noting("pay"))
    throttle = Throttle("mail", calls=1, per_ms=3_600_000, concurrency=1)
    agent.operation("send", side_effect="non_idempotent", throttle=throttle)(noting("send"))
    return agent


def live_a_little(acme, calls):
    acme.install(Skill.from_script(SCRIPT, id="post"))
    acme.set_quota(Quota(running=20, unfinished=50, cost=100))
    acme.set_schedule("yearly", "payment", {"cents": 1}, cron="30 2 1 12 *", timezone="Europe/Berlin")
    acme.run("total", {"prices": ["1.25", "2.25"]}, id="total", labels={"customer": "17"}, by="the shop")
    acme.run("tree", id="tree")
    for id in ("asking", "approved", "rejected"):
        acme.run("payment", {"cents": 500}, id=id)
    acme.approve_loop("approved", by="the desk")
    acme.reject_loop("rejected", by="the desk", reason="too much")
    acme.run("batch", id="failed")
    acme.rerun_loop("failed", new_id="rerun")
    acme.run("payment", {"cents": 1}, id="erased")
    acme.erase_loops(id="erased")
    acme.start("letters", id="in-line")
    acme.start("flying", id="flying")
    for id in ("approved", "rejected", "rerun"):
        acme.wait_loop(id)
    eventually(lambda: acme.loop("in-line").queued and ["slow", 7] in calls)


def observe(acme):
    """All that a host can read of the Instance, as JSON."""
    loops = acme.loops()
    loops += [child for loop in loops for child in acme.loops(parent=loop.id)]
    return {
        "works": [work.to_data() for work in acme.works()],
        "schedules": [schedule.to_data() for schedule in acme.schedules()],
        "spending": acme.spending().to_data(),
        "by label": [loop.id for loop in acme.loops(labels={"customer": "17"})],
        "loops": {
            loop.id: {
                "view": acme.loop(loop.id).to_data(),
                "history": [entry.to_data() for entry in acme.history(loop.id)],
                "recordings": acme.recordings(loop.id),
            }
            for loop in loops
        },
    }


def finish(acme):
    acme.signal_loop("total", "rate", 2)
    acme.signal_loop("tree", "packed")
    acme.approve_loop("asking")
    return {id: acme.wait_loop(id).output for id in OUTCOMES}


def main():
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "store.sqlite").unlink(missing_ok=True)
    agent, options = agent_with(calls := [], is_mended=False), {"clock": lambda: WRITTEN_AT, "grace_ms": 0}
    with tempfile.TemporaryDirectory() as folder, Runtime(agent, f"{folder}/db", **options) as runtime:
        live_a_little(acme := runtime.instance("acme"), calls)
        with closing(sqlite3.connect(f"{folder}/db")) as live:  # as a crash would leave it, leases and all
            live.execute("PRAGMA page_size = 1024")
            live.execute("VACUUM INTO ?", [str(FOLDER / "store.sqlite")])
        for name, data in (("observed", observe(acme)), ("checkpoint-5", acme.checkpoint())):
            (FOLDER / f"{name}.json").write_text(json.dumps(data, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
