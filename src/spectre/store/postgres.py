"""The PostgreSQL dialect. It relies on nothing in a session, so it works behind a transaction-mode pooler."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from spectre.agent.threads import Threads
from spectre.errors import Invalid, SpectreError, StoreUnavailable
from spectre.store.database import BATCH, Database, Row, Transaction, batch_columns
from spectre.values.portable import encode

T = TypeVar("T")
_CONNECTIONS = 8
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 3, "keepalives_count": 3}
IDLE_SECONDS = 10
"""The server ends a transaction whose client has said nothing for this long, so that a frozen one frees its locks."""
SILENCE_SECONDS = 20
"""A connection whose server has not answered in this long is given up."""
_LONG = 30
"""Long work gets so many times both."""
_REFRESH_SECONDS = 2
# Every query is written for an index, but a plan made while the tables were small would scan or sort them.
_PLANNING = ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "enable_sort", "jit")
_PASSING = (
    psycopg.OperationalError,  # a deadlock is one too
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # the middle of a failover
)


@lru_cache(maxsize=16)
def _begin(write: bool, idle_seconds: float) -> bytes:
    level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
    settings = [f"idle_in_transaction_session_timeout = {idle_seconds * 1000:.0f}"]
    settings += [f"{name} = off" for name in _PLANNING]
    return "; SET LOCAL ".join([f"BEGIN ISOLATION LEVEL {level}", *settings]).encode()


@lru_cache(maxsize=512)
def _translate(query: str, schema: str) -> bytes:
    return query.replace("?", "%s").replace("spectre.", f'"{schema}".').encode()


@lru_cache(maxsize=64)
def _in_one_statement(query: str, *then: str) -> str:
    """Each column goes as one array, so any number of rows take one round trip."""
    match = BATCH.search(query)
    assert match is not None
    names, types = zip(*batch_columns(match), strict=True)
    arrays = ", ".join(f"?::{kind}[]" for kind in types)
    rows = f"WITH batch({', '.join(names)}) AS (SELECT * FROM unnest({arrays}))"
    first, *others = (BATCH.sub(r"\1 batch", each) for each in (query, *then))
    if not others:
        return f"{rows} {first}"
    taken = "AND (batch.instance, batch.id) IN (SELECT instance, id FROM first)"
    rest = ", ".join(f"then_{index} AS ({each} {taken})" for index, each in enumerate(others))
    return f"{rows}, first AS ({first}), {rest} SELECT * FROM first"


def _array(column: Sequence[object]) -> str:
    """An array literal. For numbers and printable names it is JSON's, which is far quicker to make than psycopg's."""
    items = [f"\\x{item.hex()}" if type(item) is bytes else item for item in column]
    return f"{{{encode(items)[1:-1].decode()}}}"


class _Connection(psycopg.Connection[Row]):
    patience = 1
    refreshed = 0.0

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        """Every exchange with the server passes here. Keepalives cannot tell that a proxy has stopped forwarding."""
        return super().wait(gen, interval, timeout or SILENCE_SECONDS * self.patience)


class _Transaction(Transaction):
    def __init__(self, database: "PostgreSQL", connection: _Connection, write: bool) -> None:
        super().__init__(database)
        self._connection, self._schema = connection, database.schema
        self._begin = _begin(write, IDLE_SECONDS * connection.patience)

    def expect_one_statement(self) -> None:
        self._begin = b""

    def rows(self, query: str, *parameters: object) -> list[Row]:
        if self._begin:
            self._connection.execute(self._begin, prepare=False)
            self._begin = b""
        cursor = self._connection.execute(_translate(query, self._schema), parameters, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def batch(self, query: str, rows: Sequence[Row], then: Sequence[str] = ()) -> list[Row]:
        return self.rows(_in_one_statement(query, *then), *map(_array, zip(*rows, strict=True))) if rows else []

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
            self._place = f"PostgreSQL at {urlsplit(address).netloc.rpartition('@')[2] or 'its socket'}"
        except (psycopg.Error, ValueError):  # their messages may quote the password
            message = "the store's URL is not a valid PostgreSQL URL; percent-encode any @, /, ? or % inside its parts"
            raise Invalid(message, code="not_a_store") from None
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", self.schema):
            raise Invalid("the store's schema must be a lower-case SQL name", code="not_a_store")
        self._threads = Threads("spectre-store")
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._idle: list[_Connection] = []
        self._offset = 0.0
        self._pooled = self._closed = False

    def time(self) -> int:
        return int((time.monotonic() + self._offset) * 1000)

    async def open(self) -> None:
        self._closed = False
        await self.run(lambda _: None, write=False)

    async def close(self) -> None:
        self._closed = True
        self._drop_idle()
        self._threads.close()

    async def run(self, work: Callable[[Transaction], T], *, write: bool, long: bool = False) -> T:
        async with self._turns:
            return await self._threads.run(self._transact, work, write, long)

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
        connection = None
        try:
            connection = self._take()
            if time.monotonic() - connection.refreshed > _REFRESH_SECONDS:
                self._refresh(connection)
            connection.patience = _LONG if long else 1
            try:
                result = work(_Transaction(self, connection, write))
            except psycopg.Error:
                raise
            except BaseException:
                connection.rollback()
                raise
            connection.commit()
            return result
        except psycopg.Error as error:
            if connection:
                connection.close()  # which rolls back, and waits for no answer
            self._drop_idle()  # whatever broke this one has most likely broken them
            raise self._explain(error) from None
        finally:
            if connection and not connection.closed:
                connection.patience = 1
                self._idle.append(connection)
            if self._closed:
                self._drop_idle()

    def _take(self) -> _Connection:
        """An idle connection, or a new one at once: callers already back off, and should hear why it failed."""
        with suppress(IndexError):
            return self._idle.pop()
        return _Connection.connect(**self._settings, autocommit=True, prepare_threshold=None)

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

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
            settings = "".join(f"; SET {name} = off" for name in _PLANNING)  # for statements that go with no BEGIN
            connection.execute(f"DISCARD PLANS{settings}".encode(), prepare=False)

    def _explain(self, error: psycopg.Error) -> SpectreError:
        reason = (error.diag.message_primary or str(error)).strip().partition("\n")[0]
        if isinstance(error, psycopg.errors.DiskFull):
            return StoreUnavailable(f"the disk of {self._place} is full; free some space", code="store_full")
        passing = isinstance(error, _PASSING)
        return StoreUnavailable(f"cannot use {self._place}: {reason}", code=None if passing else "store_failed")
