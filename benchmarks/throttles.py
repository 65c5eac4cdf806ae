"""Three worker processes share a throttle before a local server that answers 429 past its rate.

python -m benchmarks.throttles
"""

import argparse
import asyncio
import multiprocessing
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from spectre import Agent, AsyncRuntime, OperationError, Retry, Runtime, Skill, Throttle
from tests.support.postgres import Postgres

SEND = Skill.from_script("def send_one():\n    return send(1)\n", id="it")


class Provider(ThreadingHTTPServer):
    """It accepts `rate` requests in any second."""

    request_queue_size = 1_000

    def __init__(self, rate):
        super().__init__(("127.0.0.1", 0), Handler)
        self.rate, self.lock = rate, threading.Lock()
        self.recent, self.accepted, self.refused = deque(), [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def admits(self):
        with self.lock:
            now = time.monotonic()
            while self.recent and self.recent[0] <= now - 1:
                self.recent.popleft()
            if len(self.recent) >= self.rate:
                self.refused.append(now)
                return False
            self.recent.append(now)
            self.accepted.append(now)
            return True


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204 if self.server.admits() else 429)
        self.end_headers()

    def log_message(self, *_):
        pass


def agent_for(port, rate):
    agent = Agent("sender")

    @agent.operation(side_effect="idempotent", retry=Retry(5), throttle=Throttle("provider", calls=rate))
    def send(value: int) -> int:
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/").close()
        except urllib.error.HTTPError:
            raise OperationError("rate_limited", retryable=True) from None
        return value

    return agent


def work(store, port, rate, stop):
    with Runtime(agent_for(port, rate), store):
        stop.wait()


async def measure(store, rate, queued, seconds):
    provider, processes = Provider(rate), multiprocessing.get_context("spawn")
    stop = processes.Event()
    workers = [processes.Process(target=work, args=(store, provider.server_port, rate, stop)) for _ in range(3)]
    async with AsyncRuntime(agent_for(provider.server_port, rate), store, drive="none") as runtime:
        noisy, quiet = runtime.instance("noisy"), runtime.instance("quiet")
        await asyncio.gather(*(noisy.start(SEND) for _ in range(queued)))
        last = await noisy.start(SEND)
        for worker in workers:
            worker.start()
        try:
            while not (await noisy.loop(last.id)).queued:
                await asyncio.sleep(0.2)
            began, waits = time.monotonic(), []
            while time.monotonic() < began + seconds:
                asked = time.monotonic()
                assert (await quiet.run(SEND)).status == "completed"
                waits.append(time.monotonic() - asked)
            ended, left = time.monotonic(), (await noisy.spending()).unfinished
        finally:
            stop.set()
            for worker in workers:
                worker.join()
    provider.shutdown()
    accepted, refused = (sum(began <= at < ended for at in each) for each in (provider.accepted, provider.refused))
    return (
        f"{accepted / (ended - began) / rate:.0%} of {rate} a second, with {refused} refused; "
        f"the quiet Instance waited at most {max(waits):.2f} s in {len(waits)} calls, beside {left:,} in line"
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.throttles", description=__doc__)
    parser.add_argument("--rate", type=int, default=20)
    parser.add_argument("--queued", type=int, default=12_000)
    parser.add_argument("--seconds", type=int, default=30)
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        for name, store in (("SQLite", f"{folder}/spectre.db"), ("PostgreSQL", postgres.url)):
            print(f"{name}: {asyncio.run(measure(store, **options))}", flush=True)


if __name__ == "__main__":
    main()
