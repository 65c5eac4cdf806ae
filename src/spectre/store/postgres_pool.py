"""The connections that PostgreSQL transactions share, and whose turn it is."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from itertools import count
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar, get_args

import psycopg

from spectre.agent.threads import Threads
from spectre.store.turns import NO_INSTANCE, whose_turn

T = TypeVar("T")
Connection = TypeVar("Connection", bound=psycopg.Connection[Any])
Kind: TypeAlias = Literal["urgent", "short", "long read", "long write"]
_Ending: TypeAlias = asyncio.Future[tuple[Any, BaseException | None]]

MOST_CONNECTIONS = 8
_MOST_FOR_HOSTS = 6
_MOST_FOR_LONG: dict[Kind, int] = {"long read": 3, "long write": 2}
_RETRY_SECONDS = 1
_UNUSED_SECONDS = 60


class _Job(NamedTuple):
    use: Callable[[Any], Any]
    context: Context
    answer: asyncio.Future[Any]


class _Turn(NamedTuple):
    ticket: int
    instance: str


class Pool(Generic[Connection]):
    """Runs each job in a thread, on a connection that it opens when one is needed.

    Urgent jobs go first, and the host's leave a connection free for them. Long jobs leave one for short ones. These
    shares are counted from the connections that are open, so they also hold on a server that allows only a few.
    Instances take turns: each has one ticket for all its jobs of a kind, and takes another when one of them begins.
    """

    def __init__(self, connect: Callable[[], Connection], on_refusal: Callable[[], None]) -> None:
        self._connect, self._on_refusal = connect, on_refusal
        self._threads = Threads("spectre-store")
        self._waiting: dict[Kind, deque[_Turn]] = {kind: deque() for kind in get_args(Kind)}
        self._jobs: dict[tuple[Kind, str], deque[_Job]] = {}
        self._running: Counter[Kind] = Counter()
        self._idle: deque[tuple[Connection, float]] = deque()
        """Each with the time of its last use, the latest on the right."""
        self._tickets = count()
        self._retry: asyncio.TimerHandle | None = None
        self._serves_worker = self._is_connecting = self._was_refused = self._is_closed = False

    async def run(self, use: Callable[[Connection], T], kind: Kind) -> T:
        """A job that has begun keeps its connection until it ends, even if the caller is cancelled."""
        if self._is_closed:
            raise psycopg.OperationalError("the store is closed")
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        instance = NO_INSTANCE if kind == "urgent" else whose_turn.get()
        if not (jobs := self._jobs.setdefault((kind, instance), deque())):
            self._take_ticket(kind, instance)
        jobs.append(_Job(use, copy_context(), answer))
        self._serves_worker = self._serves_worker or kind == "urgent"
        self._dispatch()
        return await answer

    def close(self) -> None:
        self._is_closed = True
        self._fail_waiting(psycopg.OperationalError("the store is closed"))
        self._close_idle()
        self._threads.close()

    @property
    def _size(self) -> int:
        return len(self._idle) + self._running.total()

    def _has_share(self, kind: Kind, size: int) -> bool:
        """Whether one more job of this kind may run, if so many connections are open."""
        if kind == "urgent":
            return self._running[kind] < max(size - 1, 1)
        for_hosts = min(size - 1 if self._serves_worker else size, _MOST_FOR_HOSTS)
        if self._was_refused:
            for_hosts = max(for_hosts, 1)
        if kind in _MOST_FOR_LONG and self._running[kind] >= min(max(for_hosts - 1, 1), _MOST_FOR_LONG[kind]):
            return False
        return self._running.total() - self._running["urgent"] < for_hosts

    def _kinds_with_share(self, size: int) -> list[Kind]:
        return [kind for kind, turns in self._waiting.items() if turns and self._has_share(kind, size)]

    def _take_ticket(self, kind: Kind, instance: str) -> None:
        self._waiting[kind].append(_Turn(next(self._tickets), instance))

    def _next_job(self, kind: Kind) -> _Job:
        instance = self._waiting[kind].popleft().instance
        job = (jobs := self._jobs[kind, instance]).popleft()
        if jobs:
            self._take_ticket(kind, instance)
        else:
            del self._jobs[kind, instance]
        return job

    def _dispatch(self) -> None:
        while self._idle and (kinds := self._kinds_with_share(self._size)):
            kind = "urgent" if "urgent" in kinds else min(kinds, key=lambda each: self._waiting[each][0].ticket)
            job = self._next_job(kind)
            if not job.answer.cancelled():
                connection, _ = self._idle.pop()
                self._running[kind] += 1
                ending = self._threads.attempt(job.context.run, job.use, connection)
                ending.add_done_callback(partial(self._finish, job, kind, connection))
        may_connect = not self._is_connecting and (self._retry is None or not self._size)
        if may_connect and self._size < MOST_CONNECTIONS and self._kinds_with_share(MOST_CONNECTIONS):
            self._is_connecting = True
            self._threads.attempt(self._connect).add_done_callback(self._connected)

    def _finish(self, job: _Job, kind: Kind, connection: Connection, ending: _Ending) -> None:
        self._running[kind] -= 1
        returned, raised = ending.result()
        if not job.answer.cancelled():
            if raised is None:
                job.answer.set_result(returned)
            else:
                job.answer.set_exception(raised)
        if connection.closed:
            self._close_idle()  # whatever broke this one has most likely broken the others
        else:
            self._keep(connection)
        self._dispatch()

    def _connected(self, ending: _Ending) -> None:
        self._is_connecting = False
        connection, raised = ending.result()
        self._was_refused = raised is not None
        if raised is None:
            self._keep(connection)
        else:
            self._on_refusal()
            if not self._size:
                self._fail_waiting(raised)
            elif self._retry is None:  # the server may be at its limit, so jobs take turns on what is open
                self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._try_again)
        self._dispatch()

    def _try_again(self) -> None:
        self._retry = None
        self._dispatch()

    def _keep(self, connection: Connection) -> None:
        if self._is_closed:
            connection.close()
            return
        now = asyncio.get_running_loop().time()
        self._idle.append((connection, now))
        while len(self._idle) > 2 and self._idle[0][1] < now - _UNUSED_SECONDS:
            self._idle.popleft()[0].close()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def _fail_waiting(self, error: BaseException) -> None:
        for kind, turns in self._waiting.items():
            while turns:
                if not (answer := self._next_job(kind).answer).cancelled():
                    answer.set_exception(error)
