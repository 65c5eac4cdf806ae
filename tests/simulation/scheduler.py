"""One event loop that plays many processes, on a virtual clock, in an order that a seed decides."""

import asyncio
import contextvars
import heapq
from collections import deque
from itertools import count

_PROCESS = contextvars.ContextVar("process")
_MOST_CALLBACKS = 500_000


class Stuck(Exception):
    """Nothing is left to run, or something runs without end."""


class Process:
    """Its callbacks run in asyncio's order, but not while it is frozen, and never after a crash: no `finally` runs."""

    def __init__(self, name):
        self.name = name
        self.ready = deque()
        self.frozen = self.dead = False
        self.context = contextvars.Context()
        self.context.run(_PROCESS.set, self)

    def spawn(self, coroutine):
        return asyncio.get_running_loop().create_task(coroutine, context=self.context.copy())


class _Task(asyncio.Task):
    """Hashed by its number, not its address, so that a set of tasks has the same order in every run."""

    def __init__(self, number, coroutine, **options):
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._number


class _Callback:
    """All that is needed of asyncio's handles, at a fraction of their cost."""

    __slots__ = ("args", "context", "function")

    def __init__(self, function, args, context):
        self.function, self.args = function, args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.function = self.args = None


class Scheduler(asyncio.BaseEventLoop):
    get_debug = bool  # always false, and every future asks

    def __init__(self, random):
        super().__init__()
        self._random, self._now, self._numbers = random, 0.0, count()
        self._timers, self._processes = [], []
        self._tasks = []  # held, so that the collector cannot run a crashed process's cleanup
        self._outside = self.process("outside")

    def process(self, name):
        self._processes.append(Process(name))
        return self._processes[-1]

    def time(self):
        return self._now

    def create_task(self, coroutine, **options):
        self._tasks.append(_Task(next(self._numbers), coroutine, loop=self, **options))
        return self._tasks[-1]

    def call_soon(self, function, *args, context=None):
        callback = _Callback(function, args, context)
        callback.context.get(_PROCESS, self._outside).ready.append(callback)
        return callback

    def call_later(self, delay, function, *args, context=None):
        callback = _Callback(function, args, context)
        heapq.heappush(self._timers, (self._now + delay, next(self._numbers), callback))
        return callback

    def call_at(self, when, function, *args, context=None):
        callback = _Callback(function, args, context)
        heapq.heappush(self._timers, (when, next(self._numbers), callback))
        return callback

    def play(self, coroutine):
        """Run a coroutine, outside every process, to its end. Then discard whatever is left."""
        asyncio._set_running_loop(self)
        try:
            main = self._outside.spawn(coroutine)
            for _ in range(_MOST_CALLBACKS):
                if main.done():
                    return main.result()
                self._step()
            raise Stuck(f"still busy after {_MOST_CALLBACKS} callbacks")
        finally:
            self._discard()
            asyncio._set_running_loop(None)
            self.close()

    def _step(self):
        """Run one callback. Time passes only while no process can run."""
        if runnable := [each for each in self._processes if each.ready and not (each.frozen or each.dead)]:
            process = self._random.choice(runnable) if len(runnable) > 1 else runnable[0]
        else:
            process = self._await_timer()
        if (callback := process.ready.popleft()).function:
            try:
                callback.context.run(callback.function, *callback.args)
            except (Exception, asyncio.CancelledError) as error:
                self.call_exception_handler({"message": f"{callback.function} failed", "exception": error})

    def _await_timer(self):
        """Move the clock on until a timer falls due in a process that can run, and return that process."""
        while self._timers:
            when, _, callback = heapq.heappop(self._timers)
            if callback.function:
                self._now = max(self._now, when)
                process = callback.context.get(_PROCESS, self._outside)
                process.ready.append(callback)
                if not (process.frozen or process.dead):
                    return process
        raise Stuck("every task waits for another")

    def _discard(self):
        self.set_exception_handler(lambda *_: None)
        for process in self._processes:
            process.frozen = process.dead = False
        while left := [task for task in self._tasks if not task.done()]:
            for task in left:
                task.cancel()
            self._step()
            for _ in range(sum(len(each.ready) for each in self._processes)):
                self._step()
