"""Empty stores that already have their tables, which take longer to make than most tests take to run."""

import secrets
from contextlib import contextmanager, suppress

import psycopg

from spectre import Runtime

_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = %s AND tablename != 'format'"


def make_tables(location):
    with Runtime(None, location):
        return location


def new_schema():
    return f"test_{secrets.token_hex(6)}"


class Schemas:
    """One PostgreSQL schema serves test after test. It is renamed each time, so no straggler can write to it."""

    def __init__(self, url):
        self._url, self._spare, self._connection = url, None, None

    @contextmanager
    def empty(self):
        if not (schema := self._spare):
            make_tables(f"{self._url}?schema={(schema := new_schema())}")
        self._spare = None
        yield f"{self._url}?schema={schema}"
        with suppress(psycopg.Error):  # the test may have left a lock behind, or cut every connection
            self._spare = self._emptied(schema)

    def close(self):
        if self._connection:
            self._connection.close()

    def _emptied(self, schema):
        if not self._connection or self._connection.closed:
            self._connection = psycopg.connect(self._url, autocommit=True, options="-c lock_timeout=100")
        tables = [f'{schema}."{table}"' for (table,) in self._connection.execute(_TABLES, [schema])]
        steps = [f"LOCK TABLE {', '.join(tables)}", *(f"DELETE FROM {table}" for table in tables)]
        self._connection.execute(";".join([*steps, f"ALTER SCHEMA {schema} RENAME TO {(renamed := new_schema())}"]))
        return renamed
