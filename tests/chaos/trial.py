"""Real worker processes on a real PostgreSQL, under real faults, judged by the simulation's checks."""

import asyncio
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from random import Random

import psycopg

from spectre import AsyncRuntime, StoreUnavailable
from spectre.store.locations import database_at
from spectre.store.store import Store
from tests.chaos.ledger import FileLedger
from tests.chaos.worker import LEASE_MS
from tests.simulation.checks import Breach, examine
from tests.simulation.forest import TreeHost
from tests.simulation.host import is_at_rest, prepare
from tests.simulation.ledger import Fact
from tests.simulation.workload import agent
from tests.support.forks import Forked
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy

WORKERS = 4
FAULTS = ("SIGKILL", "SIGSTOP", "cut connections", "PostgreSQL restart", "lost answers", "SIGKILL", "SIGSTOP")
_INSTANCES = [f"tenant{number}" for number in range(20)]
_LANES = 8
_SHARE_OF_TREES = 0.25
_LOOPS_PER_ROUND = 1_000
_UNFINISHED = ["running", "waiting", "paused", "blocked"]
_STALL_SECONDS = 90
_WATCH = """
    CREATE TABLE stale (id TEXT, epoch BIGINT, revision BIGINT);
    CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO stale SELECT id, NEW.epoch, NEW.revision FROM spectre.loops
        WHERE instance = NEW.instance AND id = NEW.loop_id AND epoch <> NEW.epoch;
        RETURN NULL;
    END $$;
    CREATE TRIGGER watch AFTER INSERT ON spectre.journals FOR EACH ROW EXECUTE FUNCTION watch()"""


def run_trial(loops, *, pooled, seed=0):
    """The breaches, and a tally of what happened."""
    with ExitStack() as stack:
        # The machine stays up, so fsync changes nothing but the length of a restart, when it syncs every file.
        postgres = stack.enter_context(Postgres(fsync="off"))
        entrance = stack.enter_context(PgBouncer(postgres)) if pooled else postgres
        proxy = stack.enter_context(Proxy(entrance.port))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spectre-chaos-")))
        ledger = stack.enter_context(closing(FileLedger(folder)))
        workers = stack.enter_context(closing(Workers(proxy.url, folder)))
        trial = stack.enter_context(closing(Trial(postgres, proxy, workers, ledger, Random(seed))))
        return asyncio.run(trial.run(loops))


class Workers:
    def __init__(self, url, folder):
        self._spawn, self._log = partial(Forked, "tests.chaos.worker", url, folder), folder / "errors"
        self.processes = [self._spawn() for _ in range(WORKERS)]

    def replace(self, process):
        with process:
            process.kill()
        self.processes[self.processes.index(process)] = self._spawn()

    def errors(self):
        died = [f"a worker exited with {each.poll()}" for each in self.processes if each.poll() is not None]
        return died + list(filter(None, [self._log.read_text()]))

    def close(self):
        for process in self.processes:
            with process:
                process.kill()


class Trial:
    def __init__(self, postgres, proxy, workers, ledger, random):
        self.postgres, self.proxy, self.workers, self.ledger, self.random = postgres, proxy, workers, ledger, random
        self.tally, self._connection = Counter(), self._connect()

    def close(self):
        self._connection.close()

    async def run(self, loops):
        async with AsyncRuntime(agent, self.proxy.url, drive="none") as runtime:
            candidates = await prepare(runtime, _INSTANCES)
            host = TreeHost(self.ledger, self.random, candidates, self._look, share=_SHARE_OF_TREES)
            self._query(_WATCH)
            ids = [f"{self.random.choice(_INSTANCES)}-{number}" for number in range(loops)]
            async with asyncio.TaskGroup() as group:
                starting = group.create_task(self._start(runtime, host, ids))
                settling = group.create_task(self._settle(runtime, host, starting))
                group.create_task(self._storm(settling, loops))
        return await self._judge(loops)

    async def _start(self, runtime, host, ids):
        """Start every loop, and now and then meddle with one that is likely to be under way."""

        async def lane(ids):
            for id in ids:
                while not await host.start(runtime, id):
                    pass
                if self.random.random() < 0.2:
                    with suppress(StoreUnavailable):
                        if running := await runtime.loops(status="running", limit=10):
                            await host.meddle(runtime, self.random.choice(running).id)

        await asyncio.gather(*(lane(ids[at::_LANES]) for at in range(_LANES)))

    async def _settle(self, runtime, host, starting):
        """Help the loops along until all are at rest, or none has moved for a long time."""
        before, moved = None, time.monotonic()
        while time.monotonic() - moved < _STALL_SECONDS:
            await asyncio.sleep(0.5)
            with suppress(StoreUnavailable):
                all_started = starting.done()
                running = await runtime.loops(status="running", limit=20)
                idle = [
                    each for each in await runtime.loops(status=_UNFINISHED[1:], limit=10_000) if not is_at_rest(each)
                ]
                await asyncio.gather(*(host.help(runtime, each.id) for each in idle))
                if all_started and not (running or idle):
                    if all(map(is_at_rest, await runtime.loops(status=_UNFINISHED, limit=10_000))):
                        return
                elif (running, idle) != before:
                    before, moved = (running, idle), time.monotonic()

    async def _storm(self, settling, loops):
        """Faults, spread over the work and not over time, so that each meets busy workers on any machine."""
        faults = FAULTS * max(loops // _LOOPS_PER_ROUND, 1)
        async with asyncio.TaskGroup() as group:
            for number, fault in enumerate(faults, 1):
                while self.ledger.effects() < loops * number / len(faults):  # a loop has more than one, on average
                    if (await asyncio.wait([settling], timeout=0.1))[0]:
                        return
                self.tally[fault] += 1
                await self._strike(fault, group)

    async def _strike(self, fault, group):
        process = self.random.choice(self.workers.processes)
        match fault:
            case "SIGKILL":
                self.workers.replace(process)
            case "SIGSTOP":
                group.create_task(self._freeze(process))
            case "cut connections":
                self.proxy.cut()
            case "lost answers":
                self.proxy.on_send = lambda wire, _: setattr(wire, "doomed", Random().random() < 0.1)
                await asyncio.sleep(0.5)
                self.proxy.on_send = lambda *_: None
            case "PostgreSQL restart":
                await asyncio.to_thread(self.postgres.stop)
                await asyncio.to_thread(self.postgres.start)

    async def _freeze(self, process):
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(self.random.uniform(0.5, 2.5) * LEASE_MS / 1000)
        process.send_signal(signal.SIGCONT)

    async def _judge(self, loops):
        stale = [Fact("stale", id, epoch=epoch, value=at) for id, epoch, at in self._query("SELECT * FROM stale")]
        facts, store = self.ledger.facts() + stale, Store(database_at(self.postgres.url))
        await store.open()
        try:
            breaches, tally = await store.read(lambda tx: examine(tx, facts), long=True)
        finally:
            await store.close()
        errors = self.workers.errors()
        if (roots := tally["loops"] - tally["children"]) != loops:
            errors.append(f"{roots} of {loops} loops exist")
        tally["deadlocks"] = (self.postgres.folder / "log").read_text().count("deadlock detected")
        return breaches + [Breach("no_unexpected_error", "", error) for error in errors], tally + self.tally

    def _look(self, sql, *values):
        with suppress(psycopg.OperationalError):  # the server is restarting
            return self._query(sql.replace("?", "%s"), values)

    def _query(self, sql, values=None):
        try:
            cursor = self._connection.execute(sql, values)
        except psycopg.OperationalError:  # the server has restarted since the last query
            self._connection = self._connect()
            cursor = self._connection.execute(sql, values)
        return cursor.fetchall() if cursor.description else None

    def _connect(self):
        return psycopg.connect(self.postgres.url, autocommit=True)
