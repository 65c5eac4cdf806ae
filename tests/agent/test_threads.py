import asyncio
import threading
from random import Random

from spectre.agent.threads import Threads
from tests.support.building import eventually


def test_no_call_waits_for_one_that_blocks_and_the_threads_end_when_closed():
    async def rounds():
        threads, random = Threads("under-test"), Random(0)
        for _ in range(200):
            together = threading.Barrier(blocking := random.randint(1, 12))
            calls = [(together.wait, 60)] * blocking + [(abs, -1)] * random.randint(0, 30)
            random.shuffle(calls)
            results = await asyncio.gather(*(threads.run(*call) for call in calls))
            assert sum(results) == sum(range(blocking)) + len(calls) - blocking
        threads.close()

    asyncio.run(rounds())
    eventually(lambda: all(thread.name != "under-test" for thread in threading.enumerate()))
