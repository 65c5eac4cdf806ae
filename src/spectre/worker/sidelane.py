"""Where metered work runs, so that no Instance can keep the event loop from the others.

Work is first tried on the event loop. Past one slice of the meter it is dropped, and begun again in a thread. Those
threads run one at a time and take turns by Instance, and between turns the event loop has the interpreter to itself.
So the work must be safe to begin twice.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from math import inf
from time import perf_counter
from typing import NoReturn, TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct

from spectre.agent.interpreter import quick_switching
from spectre.agent.threads import Threads
from spectre.values.meter import SLICE, STEP_ALLOWANCE, Meter, Postponed
from spectre.values.portable import MAX_VALUE_BYTES, ValueLimit

T = TypeVar("T")
UNLIMITED = 2**62
"""The allowance for work that was paid for when it was first done, such as loading a loop."""
_ROUND_UNITS = 5 * SLICE
"""What one Instance may spend on the event loop before the others get a round."""
_SHARED_ROUND_UNITS, _SHARED_SECONDS = SLICE // 2, 2
"""It is less for a while after another Instance has done something. Longer rounds share more commits."""
_LONE_SLICE = 20 * SLICE
"""While no other Instance does anything, work of up to this size is spared the trip to a thread."""
_LONE_UNITS_FOR_A_BYTE_OF_MEMORY = 0.04
"""Such work asks for no room first, so it must be small beside the worker's memory."""
_LEAST_UNITS = 20_000
_INSTANCES_COUNTED = 1_000
_TURN_SECONDS = 0.005
_REST = 0.25
"""The share of a thread's turn for which no thread runs after it."""
_turns: ContextVar["_Turns | None"] = ContextVar("turns", default=None)


class Account(Struct):
    """Whose work it is, what it may cost, and what it has cost so far."""

    instance: str
    allowance: int = STEP_ALLOWANCE
    value_limit: int = MAX_VALUE_BYTES
    spent: int = 0
    is_settling: bool = False
    """It stores what a step has made, so it goes before work that would make more."""
    require_room: Callable[[], None] | None = None
    """Called when large work's turn has come. It may raise, and the work is then not begun."""


def postpone() -> NoReturn:
    raise Postponed


def wait_for(action: Callable[[], Awaitable[T]]) -> T:
    """For work in the side lane that must read the store. Other threads take their turns meanwhile."""
    if (turns := _turns.get()) is None:
        raise Postponed
    return turns.wait_for(action)


class Sidelane:
    def __init__(self, memory: int = 0) -> None:
        self._lone_slice = max(SLICE, min(_LONE_SLICE, int(memory * _LONE_UNITS_FOR_A_BYTE_OF_MEMORY)))
        self._threads = Threads("spectre-sidelane")
        self._on_the_loop: dict[str, int] = {}
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        """Work that waits for its Instance's next round."""
        self._last_instance, self._shared_until = "", -inf
        self._round_units, self._slice = _ROUND_UNITS, self._lone_slice
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._back_queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._baton = asyncio.Lock()
        self._meter = Meter(pause=postpone)
        self._has_next_round = False

    def close(self) -> None:
        self._threads.close()

    async def run(self, account: Account, work: Callable[[], T]) -> T:
        if (instance := account.instance) != self._last_instance:
            self._turn_to(instance)
        while (used := self._on_the_loop.get(instance, 0)) > self._round_units:
            await self._next_round(instance)
        if used > self._round_units // 4:  # so that light work seldom waits, which would split its shared commits
            self._plan_round()
        try:
            return charging(account, meter := self._meter, work, self._slice)
        except Postponed:
            account.spent -= meter.spent
        finally:
            self._on_the_loop[instance] = used + meter.spent + _LEAST_UNITS
        return await self.run_aside(account, work)

    def _turn_to(self, instance: str) -> None:
        if self._last_instance:
            self._round_units, self._slice = _SHARED_ROUND_UNITS, SLICE
            self._shared_until = perf_counter() + _SHARED_SECONDS
        self._last_instance = instance
        if len(self._on_the_loop) > _INSTANCES_COUNTED:
            self._on_the_loop.clear()

    async def run_aside(self, account: Account, work: Callable[[], T]) -> T:
        """Run work in a thread, and only once."""
        back_queue = (
            nullcontext() if account.is_settling else self._back_queues.setdefault(account.instance, asyncio.Lock())
        )
        async with back_queue, self._queues.setdefault(account.instance, asyncio.Lock()):
            if account.require_room:
                account.require_room()
            turns = _Turns(self._baton)
            try:
                await turns.take()
                meter = Meter(pause=turns.pause)
                with quick_switching:
                    result: T = await self._threads.run(turns.run, partial(charging, account, meter, work))
                await turns.rest()
                return result
            finally:
                turns.end()

    def _next_round(self, instance: str) -> asyncio.Future[None]:
        self._plan_round()
        self._waiting.setdefault(instance, deque()).append(turn := asyncio.get_running_loop().create_future())
        return turn

    def _plan_round(self) -> None:
        if not self._has_next_round:
            self._has_next_round = True
            asyncio.get_running_loop().call_soon(self._begin_round)

    def _begin_round(self) -> None:
        """It wakes only as many as a round can hold, since thousands may wait."""
        self._has_next_round = False
        self._on_the_loop.clear()
        if perf_counter() > self._shared_until:
            self._round_units, self._slice = _ROUND_UNITS, self._lone_slice
        for instance, turns in list(self._waiting.items()):
            for _ in range(min(len(turns), self._round_units // _LEAST_UNITS)):
                if not (turn := turns.popleft()).done():
                    turn.set_result(None)
            if not turns:
                del self._waiting[instance]
        if self._waiting:
            self._plan_round()


def charging(account: Account, meter: Meter, work: Callable[[], T], first_slice: int = SLICE) -> T:
    if account.value_limit != MAX_VALUE_BYTES:
        work = partial(within_limit, account.value_limit, work)
    try:
        return meter.afresh(work, account.allowance - account.spent, first_slice)
    finally:
        account.spent += meter.spent


def within_limit(value_limit: int, work: Callable[[], T]) -> T:
    with ValueLimit(value_limit):
        return work()


class _Turns:
    """One thread's hold on the baton. `run`, `pause` and `wait_for` are for the thread, the rest for the event loop."""

    def __init__(self, baton: asyncio.Lock) -> None:
        self._baton, self._events = baton, asyncio.get_running_loop()
        self._holds = self._ended = False

    async def take(self) -> None:
        await self._baton.acquire()
        self._holds, self._since = True, perf_counter()

    async def rest(self) -> None:
        await asyncio.sleep((perf_counter() - self._since) * _REST)

    def pause(self) -> None:
        if not self._ended and perf_counter() - self._since > _TURN_SECONDS:
            asyncio.run_coroutine_threadsafe(self._pass_on(), self._events).result()
        if self._ended:  # its caller was cancelled
            raise Postponed

    def run(self, work: Callable[[], T]) -> T:
        token = _turns.set(self)
        try:
            return work()
        finally:
            _turns.reset(token)

    def wait_for(self, action: Callable[[], Awaitable[T]]) -> T:
        async def without_the_baton() -> T:
            self._release()
            result = await action()
            await self._take_unless_ended()
            return result

        result = asyncio.run_coroutine_threadsafe(without_the_baton(), self._events).result()
        self.pause()
        return result

    def end(self) -> None:
        self._ended = True
        self._release()

    async def _pass_on(self) -> None:
        await self.rest()
        self._release()
        await self._take_unless_ended()

    async def _take_unless_ended(self) -> None:
        await self.take()
        if self._ended:
            self._release()

    def _release(self) -> None:
        if self._holds:
            self._holds = False
            self._baton.release()
