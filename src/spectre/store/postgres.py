"""The PostgreSQL dialect. It relies on nothing in a session, so it works behind a transaction-mode pooler."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from spectre.agent.threads import Threads
from spectre.errors import Invalid, SpectreError, StoreUnavailable
from spectre.store import postgres_queries as queries
from spectre.store.database import Batch, Database, Row, Transaction

T = TypeVar("T")
_POOL_NAME, _CONNECTIONS = "spectre-store", 8
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 3, "keepalives_count": 3}
IDLE_SECONDS = 10
"""The server ends a transaction whose client has said nothing for this long, so that a frozen one frees its locks."""
SILENCE_SECONDS = 20
"""A connection whose server has not answered in this long is given up."""
_LONG = 30
"""Long work gets so many times both."""
_REFRESH_SECONDS = 2
_PASSING = (
    psycopg.OperationalError,  # a deadlock is one too
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # the middle of a failover
)


class _Connection(psycopg.Connection[Row]):
    patience = 1
    refreshed = 0.0

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        """Every exchange with the server passes here. Keepalives cannot tell that a proxy has stopped forwarding."""
        return super().wait(gen, interval, timeout or SILENCE_SECONDS * self.patience)


def _is_about_another_pool(record: logging.LogRecord) -> bool:
    """A worker warns once of an outage. Its pool would repeat that at every try."""
    return not any(isinstance(each, _Connection) or each == _POOL_NAME for each in record.args or ())


logging.getLogger("psycopg.pool").addFilter(_is_about_another_pool)


class _AsyncConnection(psycopg.AsyncConnection[Row]):
    async def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        return await super().wait(gen, interval, timeout or SILENCE_SECONDS)


class _Transaction(Transaction):
    def __init__(self, database: "PostgreSQL", connection: _Connection, write: bool) -> None:
        super().__init__(database)
        self._connection, self._schema = connection, database.schema
        self._begin = queries.begin(write, IDLE_SECONDS * connection.patience)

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
        self.rows("SELECT 1 FROM pg_advisory_xact_lock(hashtext(?))", f"spectre {self._schema}")
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
            self.rows(f'CREATE SCHEMA "{self._schema}"')

    def announce(self) -> None:
        self.rows(f'NOTIFY "{self._schema}"')


class PostgreSQL(Database):
    poll_ms = 200
    is_remote = True

    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            address, _, query = url.partition("?")
            if url.count("@") > min(urlsplit(address).netloc.count("@"), 1):
                raise ValueError("part of a password would be taken for the host, and shown")
            options = dict(parse_qsl(query))
            self.schema = options.pop("schema", "spectre")
            self._settings: dict[str, Any] = {"application_name": "spectre", **_DEFAULTS}
            self._settings |= conninfo_to_dict(f"{address}?{urlencode(options, quote_via=quote)}")
            host = urlsplit(address).netloc.rpartition("@")[2] or "its socket"
            self.place = f"PostgreSQL at {host} (schema {self.schema})"
        except (psycopg.Error, ValueError):  # their messages may quote the password
            advice = "check its options' names, and percent-encode any @, /, ? or % inside its parts"
            message = f"the store's URL is not a valid PostgreSQL URL; {advice}"
            raise Invalid(message, code="not_a_store") from None
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", self.schema):
            raise Invalid("the store's schema must be a lower-case SQL name", code="not_a_store")
        self._threads = Threads("spectre-store")
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._committer: psycopg.AsyncRawCursor[Row] | None = None
        self._offset = self._planned = 0.0
        self._pooled = False

    def time(self) -> int:
        return int((time.monotonic() + self._offset) * 1000)

    async def open(self) -> None:
        self._pool = ConnectionPool(
            connection_class=_Connection,
            kwargs=self._settings
            | {"autocommit": True, "prepare_threshold": None, "cursor_factory": psycopg.RawCursor},
            min_size=0,
            max_size=_CONNECTIONS,
            timeout=1,
            reconnect_timeout=0,  # callers back off, and a back-off of its own would only make recovery late
            name=_POOL_NAME,
            open=False,
        )
        try:
            await self._threads.run(self._probe)
            self._pool.open()
            await self.run(lambda _: None, write=False)
        except BaseException as error:
            await self.close()
            raise (self._explain(error) if isinstance(error, psycopg.Error) else error) from None

    async def close(self) -> None:
        await self._drop_committer()
        await self._threads.run(self._pool.close, 0.1)
        self._threads.close()

    async def run(
        self, work: Callable[[Transaction], T], *, write: bool, long: bool = False, urgent: bool = False
    ) -> T:
        async with self._turns:
            return await self._threads.run(self._transact, work, write, long)

    async def write_batches(self, batches: Sequence[Batch]) -> list[list[Row]]:
        """Most commits come this way, on a connection of the event loop's own: a trip to a thread costs as much."""
        statement, parameters = queries.in_one_statement(batches)
        try:
            if self._committer is None:
                connection = await _AsyncConnection.connect(**self._settings, autocommit=True, prepare_threshold=None)
                self._committer, self._planned = psycopg.AsyncRawCursor(connection), 0.0
            cursor = self._committer
            if not self._pooled and time.monotonic() - self._planned > _REFRESH_SECONDS:
                cursor.connection.prepare_threshold, self._planned = 0, time.monotonic()
                await cursor.execute(queries.PLAN_ONCE, prepare=False)
            await cursor.execute(queries.translate(statement, self.schema), parameters)
            answer = await cursor.fetchall()
        except psycopg.Error as error:
            await self._drop_committer()
            raise self._explain(error) from None
        return [[row[:-1] for row in answer if row[-1] == at] for at in range(len(batches))]

    async def _drop_committer(self) -> None:
        if cursor := self._committer:
            self._committer = None
            await cursor.connection.close()

    async def listen(self, wake: Callable[[], None]) -> None:
        while not self._pooled:
            try:
                async with await psycopg.AsyncConnection.connect(**self._settings, autocommit=True) as connection:
                    await connection.execute(f'LISTEN "{self.schema}"'.encode())
                    async for _ in connection.notifies():
                        wake()
            except psycopg.Error:
                await asyncio.sleep(1)

    def _transact(self, work: Callable[[Transaction], T], write: bool, long: bool) -> T:
        try:
            with self._borrowed() as connection:
                connection.patience = 1
                if time.monotonic() - connection.refreshed > _REFRESH_SECONDS:
                    self._refresh(connection)
                connection.patience = _LONG if long else 1
                result = work(_Transaction(self, connection, write))
                connection.commit()
                return result
        except psycopg.Error as error:
            raise self._explain(error) from None

    @contextmanager
    def _borrowed(self) -> Iterator[_Connection]:
        try:
            connection = self._pool.getconn()
        except PoolTimeout:
            self._probe()
            connection = self._pool.getconn()  # the server is only slow, and the pool began before the probe did
        try:
            yield connection
        except psycopg.Error:
            connection.close()  # which rolls back, and waits for no answer
            self._pool.drain()  # whatever broke this one has most likely broken the others
            raise
        except BaseException:
            connection.rollback()
            raise
        finally:
            self._pool.putconn(connection)

    def _probe(self) -> None:
        """Raise the reason why a connection cannot be made, which the pool keeps to itself."""
        psycopg.connect(**self._settings).close()

    def _refresh(self, connection: _Connection) -> None:
        """Read the server's clock, and have prepared statements planned again for the tables' present size."""
        query, asked = "SELECT extract(epoch FROM clock_timestamp())::float8, pg_backend_pid()", time.monotonic()
        ((seconds, backend),) = connection.execute(query, prepare=False).fetchall()
        connection.refreshed = heard = time.monotonic()
        # It read its clock at some moment between the two, so a late answer is no reason to put ours back.
        self._offset = min(max(self._offset, seconds - heard), seconds - asked)
        # A pooler answers with a process id of its own, and breaks LISTEN and prepared statements.
        self._pooled = backend != connection.info.backend_pid
        if not self._pooled:
            connection.prepare_threshold = 2
            connection.execute(b"DISCARD PLANS", prepare=False)

    def _explain(self, error: psycopg.Error) -> SpectreError:
        reason = (error.diag.message_primary or str(error)).strip().partition("\n")[0]
        if isinstance(error, psycopg.errors.DiskFull):
            return StoreUnavailable(f"the disk of {self.place} is full; free some space", code="store_full")
        passing = isinstance(error, _PASSING)
        return StoreUnavailable(f"cannot use {self.place}: {reason}", code=None if passing else "store_failed")
