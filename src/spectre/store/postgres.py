"""The PostgreSQL dialect. It keeps nothing in a session, so it works behind a transaction-mode pooler."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from spectre.agent.threads import Threads
from spectre.errors import Invalid, SpectreError, StoreUnavailable
from spectre.store.database import BATCH, Database, Row, Transaction, batch_columns
from spectre.values.portable import encode

T = TypeVar("T")
Connection = psycopg.Connection[Row]
_CONNECTIONS = 8
_WAIT_SECONDS = 5
_CLOCK_SECONDS = 10
_BEGIN_WRITE = b"BEGIN ISOLATION LEVEL READ COMMITTED"
_BEGIN_READ = b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"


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


class _Transaction(Transaction):
    def __init__(self, database: "PostgreSQL", connection: Connection, write: bool) -> None:
        super().__init__(database)
        self._connection, self._schema = connection, database.schema
        self._begin = _BEGIN_WRITE if write else _BEGIN_READ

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
            options = dict(parse_qsl(query))
            self.schema = options.pop("schema", "spectre")
            self._settings: dict[str, Any] = {"connect_timeout": _WAIT_SECONDS}
            self._settings |= conninfo_to_dict(f"{address}?{urlencode(options, quote_via=quote)}")
            self._place = f"PostgreSQL at {urlsplit(address).netloc.rpartition('@')[2] or 'its socket'}"
        except (psycopg.Error, ValueError):  # their messages may quote the password
            raise Invalid("the store's URL is not a valid PostgreSQL URL", code="not_a_store") from None
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", self.schema):
            raise Invalid("the store's schema must be a lower-case SQL name", code="not_a_store")
        self._threads = Threads("spectre-store")
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._offset = self._sampled = 0.0
        self._pooled = False

    def time(self) -> int:
        return int((time.monotonic() + self._offset) * 1000)

    async def open(self) -> None:
        await self._threads.run(self._connect)

    async def close(self) -> None:
        await self._threads.run(self._pool.close)
        self._threads.close()

    async def run(self, work: Callable[[Transaction], T], *, write: bool, long: bool = False) -> T:
        async with self._turns:
            return await self._threads.run(self._transact, work, write)

    async def listen(self, wake: Callable[[], None]) -> None:
        while not self._pooled:
            try:
                async with await psycopg.AsyncConnection.connect(**self._settings, autocommit=True) as connection:
                    await connection.execute(f'LISTEN "{self.schema}"'.encode())
                    async for _ in connection.notifies():
                        wake()
            except psycopg.Error:
                await asyncio.sleep(1)

    def _connect(self) -> None:
        try:
            with psycopg.connect(**self._settings, autocommit=True, prepare_threshold=None) as connection:
                # A pooler answers with a process id of its own, and breaks LISTEN and prepared statements.
                self._pooled = connection.execute("SELECT pg_backend_pid()").fetchone() != (
                    connection.info.backend_pid,
                )
                self._sample_clock(connection)
        except psycopg.Error as error:
            raise self._explain(error) from None
        settings = self._settings | {"autocommit": True, "prepare_threshold": None if self._pooled else 2}
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            kwargs=settings, min_size=1, max_size=_CONNECTIONS, timeout=_WAIT_SECONDS, reconnect_timeout=3, open=True
        )

    def _sample_clock(self, connection: Connection) -> None:
        ((seconds,),) = connection.execute("SELECT extract(epoch FROM clock_timestamp())::float8").fetchall()
        self._sampled = time.monotonic()
        self._offset = seconds - self._sampled

    def _transact(self, work: Callable[[Transaction], T], write: bool) -> T:
        try:
            with self._pool.connection() as connection:  # commits on leaving, or rolls back
                if time.monotonic() - self._sampled > _CLOCK_SECONDS:
                    self._sample_clock(connection)
                return work(_Transaction(self, connection, write))
        except psycopg.Error as error:
            raise self._explain(error) from None

    def _explain(self, error: psycopg.Error) -> SpectreError:
        reason = (error.diag.message_primary or str(error)).strip().partition("\n")[0]
        if isinstance(error, psycopg.errors.DiskFull):
            return StoreUnavailable(f"the disk of {self._place} is full; free some space", code="store_full")
        code = None if isinstance(error, psycopg.OperationalError) else "store_failed"
        return StoreUnavailable(f"cannot use {self._place}: {reason}", code=code)
