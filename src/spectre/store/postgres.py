"""The PostgreSQL dialect. It relies on nothing in a session, so it works behind a transaction-mode pooler.

Transactions run in threads, on pooled connections. Two more connections belong to the event loop: one for plain
commits, and one that listens. Both only make things quicker, so the store does without them where they cannot be had:
on a server that allows few connections, and under Windows' default event loop, which psycopg cannot use.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import TypeVar
from weakref import WeakSet

import psycopg
from psycopg.abc import PQGen

from spectre.agent.forks import call_in_children, detach
from spectre.agent.interpreter import quick_switching
from spectre.errors import Invalid, SpectreError, StoreUnavailable
from spectre.store import postgres_queries as queries
from spectre.store.database import Batch, Database, Row, Transaction
from spectre.store.postgres_pool import Kind, Pool
from spectre.store.postgres_settings import read_settings

T = TypeVar("T")
OLDEST_VERSION = 12
IDLE_SECONDS = 10
"""The server ends a transaction whose client has said nothing for this long, so that a frozen one frees its locks."""
STATEMENT_SECONDS = 15
"""The server ends a statement after this long. One that the client only abandoned would keep its connection."""
SILENCE_SECONDS = 20
"""A connection whose server has not answered in this long is given up."""
_LONG = 30
"""Long work gets this many times each of those limits."""
_REFRESH_SECONDS = 2
_RECONNECT_SECONDS = 3
"""How long the event loop goes without a connection of its own, after the server has refused one."""
_PASSING = (
    psycopg.OperationalError,  # a deadlock is one too
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # the middle of a failover
)
_LEAVE_CONNECTION_SOUND = (
    psycopg.errors.QueryCanceled,
    psycopg.errors.LockNotAvailable,
    psycopg.errors.DeadlockDetected,
    psycopg.IntegrityError,
    psycopg.DataError,
)


class _Connection(psycopg.Connection[Row]):
    patience = 1
    """What the time limits are multiplied by."""
    refreshed_at = 0.0

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        """Every exchange with the server passes here. Keepalives cannot tell that a proxy has stopped forwarding."""
        return super().wait(gen, interval, timeout or SILENCE_SECONDS * self.patience)


class _Transaction(Transaction):
    def __init__(self, database: "PostgreSQL", connection: _Connection, write: bool) -> None:
        super().__init__(database)
        self._connection, self._schema = connection, database.schema
        self._begin = queries.begin(write, IDLE_SECONDS * connection.patience, STATEMENT_SECONDS * connection.patience)

    def rows(self, query: str, *parameters: object) -> list[Row]:
        if self._begin:
            self._connection.execute(self._begin, prepare=False)
            self._begin = b""
        cursor = self._connection.execute(queries.translate(query, self._schema), parameters, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def batch(self, query: str, rows: Sequence[Row], then: Sequence[str] = ()) -> list[Row]:
        if not rows:
            return []
        statement, parameters = queries.in_one_statement([(query, rows, then)])
        answer = self.rows(statement, *parameters)
        return [row[:-1] for row in answer] if then else answer

    def has_schema(self) -> bool:
        return bool(self.rows("SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'format'", self._schema))

    def lock_schema(self) -> None:
        self._connection.patience = _LONG  # an upgrade may build an index
        self.rows(f"SET LOCAL statement_timeout = {STATEMENT_SECONDS * _LONG * 1000:.0f}")
        self.rows("SELECT 1 FROM pg_advisory_xact_lock(hashtext(?))", f"spectre {self._schema}")
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
            self.rows(f'CREATE SCHEMA "{self._schema}"')

    def announce(self) -> None:
        self.rows(f'NOTIFY "{self._schema}"')


class PostgreSQL(Database):
    poll_ms = 200
    is_remote = True

    def __init__(self, location: str) -> None:
        super().__init__()
        settings = read_settings(location)
        self.schema, self.place, self._conninfo = settings.schema, settings.place, settings.conninfo
        self._committer: psycopg.AsyncRawCursor[Row] | None = None
        """On the event loop's connection for commits, while no commit is using it."""
        self._clock_offset = self._planned_at = 0.0
        self._committer_due_at = self._listener_due_at = 0.0
        self._is_behind_pooler = False
        self._connections: WeakSet[psycopg.BaseConnection[Row]] = WeakSet()

    def time(self) -> int:
        return int((time.monotonic() + self._clock_offset) * 1000)

    async def open(self) -> None:
        self._pool = Pool(self._connect, self._make_room)
        call_in_children(self._leave_to_parent)
        try:
            await self.run(self._check_server, write=False)
        except BaseException:
            await self.close()
            raise

    def _check_server(self, tx: Transaction) -> None:
        query = "SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding')"
        ((version, encoding),) = tx.rows(query)
        if version < OLDEST_VERSION:
            message = f"Spectre needs version {OLDEST_VERSION} or later, and {self.place} is version {version}"
            raise Invalid(message, code="unsupported_store")
        if encoding not in ("UTF8", "SQL_ASCII"):  # the second keeps whatever bytes it is given
            message = f"the encoding of {self.place} is {encoding}, which cannot hold every name; use a UTF8 database"
            if not tx.has_schema():
                raise Invalid(message, code="unsupported_store")
            logging.getLogger("spectre").warning("%s", message)  # an earlier release made this store

    async def close(self) -> None:
        self._committer_due_at = inf
        self._drop_committer()
        self._pool.close()

    def _leave_to_parent(self) -> None:
        """Whatever a forked child does, it can neither use the parent's sessions nor keep them open."""
        for connection in self._connections:
            if not connection.closed:
                detach(connection.fileno())
        self._committer_due_at = self._listener_due_at = inf
        self._pool.close()

    async def run(
        self, work: Callable[[Transaction], T], *, write: bool, long: bool = False, urgent: bool = False
    ) -> T:
        kind: Kind = "short"
        if urgent:
            kind = "urgent"
        elif long:
            kind = "long write" if write else "long read"
        try:
            with quick_switching:
                return await self._pool.run(partial(self._transact, work, write, long), kind)
        except psycopg.Error as error:
            raise self._explain(error) from None

    async def write_batches(self, batches: Sequence[Batch]) -> list[list[Row]]:
        """Most commits come this way, on the event loop's own connection: a trip to a thread costs as much again."""
        cursor, self._committer = self._committer or await self._connect_committer(), None
        if cursor is None:
            return await super().write_batches(batches)
        try:
            statement, parameters = queries.in_one_statement(batches)
            async with asyncio.timeout(STATEMENT_SECONDS):  # psycopg then asks the server to end the statement
                if not self._is_behind_pooler and time.monotonic() - self._planned_at > _REFRESH_SECONDS:
                    cursor.connection.prepare_threshold, self._planned_at = 0, time.monotonic()
                    await cursor.execute(queries.PLAN_ONCE, prepare=False)
                await cursor.execute(queries.translate(statement, self.schema), parameters)
                answer = await cursor.fetchall()
        except BaseException as error:
            await cursor.connection.close()
            if isinstance(error, TimeoutError):
                raise StoreUnavailable(f"cannot use {self.place}: a commit took over {STATEMENT_SECONDS} s") from None
            raise (self._explain(error) if isinstance(error, psycopg.Error) else error) from None
        self._committer = cursor
        if time.monotonic() < self._committer_due_at:  # during this commit, the pool needed room or was closed
            self._drop_committer()
        return [[row[:-1] for row in answer if row[-1] == at] for at in range(len(batches))]

    async def _connect_committer(self) -> psycopg.AsyncRawCursor[Row] | None:
        if time.monotonic() < self._committer_due_at:
            return None
        try:
            connection = await psycopg.AsyncConnection.connect(self._conninfo, autocommit=True, prepare_threshold=None)
        except psycopg.Error:
            self._committer_due_at = time.monotonic() + _RECONNECT_SECONDS
            return None
        self._planned_at = 0.0
        self._connections.add(connection)
        return psycopg.AsyncRawCursor(connection)

    def _drop_committer(self) -> None:
        if cursor := self._committer:
            self._committer = None
            cursor.connection.pgconn.finish()

    def _make_room(self) -> None:
        """The server refused the pool a connection, so the event loop gives up its two for a while."""
        self._committer_due_at = self._listener_due_at = time.monotonic() + _RECONNECT_SECONDS
        self._drop_committer()

    async def listen(self, wake: Callable[[], None]) -> None:
        while not self._is_behind_pooler:
            if time.monotonic() >= self._listener_due_at:
                with suppress(psycopg.Error):
                    await self._listen_while_there_is_room(wake)
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _listen_while_there_is_room(self, wake: Callable[[], None]) -> None:
        async with await psycopg.AsyncConnection.connect(self._conninfo, autocommit=True) as connection:
            self._connections.add(connection)
            await connection.execute(f'LISTEN "{self.schema}"'.encode())
            while time.monotonic() >= self._listener_due_at:
                async for _ in connection.notifies(timeout=0.5):
                    wake()

    def _connect(self) -> _Connection:
        connection = _Connection.connect(
            self._conninfo, autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor
        )
        self._connections.add(connection)
        return connection

    def _transact(self, work: Callable[[Transaction], T], write: bool, long: bool, connection: _Connection) -> T:
        try:
            connection.patience = 1
            if time.monotonic() - connection.refreshed_at > _REFRESH_SECONDS:
                self._refresh(connection)
            connection.patience = _LONG if long else 1
            result = work(_Transaction(self, connection, write))
            connection.commit()
            return result
        except BaseException as error:
            if isinstance(error, psycopg.Error) and not isinstance(error, _LEAVE_CONNECTION_SOUND):
                connection.close()  # which rolls back, and waits for no answer
            else:
                try:
                    connection.rollback()
                except psycopg.Error:
                    connection.close()
            raise

    def _refresh(self, connection: _Connection) -> None:
        """Read the server's clock, and have prepared statements planned again for the tables' present size."""
        query, asked = "SELECT extract(epoch FROM clock_timestamp())::float8, pg_backend_pid()", time.monotonic()
        ((seconds, backend),) = connection.execute(query, prepare=False).fetchall()
        connection.refreshed_at = heard = time.monotonic()
        # The server read its clock between `asked` and `heard`. Ours moves only if it lies outside that span.
        self._clock_offset = min(max(self._clock_offset, seconds - heard), seconds - asked)
        # A pooler answers with a process id of its own, and breaks LISTEN and prepared statements.
        self._is_behind_pooler = backend != connection.info.backend_pid
        if not self._is_behind_pooler:
            connection.prepare_threshold = 2
            connection.execute(b"DISCARD PLANS", prepare=False)

    def _explain(self, error: psycopg.Error) -> SpectreError:
        reason = (error.diag.message_primary or str(error)).strip().partition("\n")[0]
        if isinstance(error, psycopg.errors.DiskFull):
            return StoreUnavailable(f"the disk of {self.place} is full; free some space", code="store_full")
        if isinstance(error, psycopg.errors.UntranslatableCharacter):
            return Invalid(f"{self.place} cannot hold this name: {reason}", code="unsupported_store")
        passing = isinstance(error, _PASSING)
        return StoreUnavailable(f"cannot use {self.place}: {reason}", code=None if passing else "store_failed")
