"""The store's queries as PostgreSQL takes them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

from spectre.store.database import BATCH, Batch, batch_columns
from spectre.values.portable import encode

# Every query is written for an index, but a plan made while the tables were small would scan or sort them.
_PLANNING = [f"enable_{name} = off" for name in ("seqscan", "bitmapscan", "hashjoin", "mergejoin", "sort")]
_PLANNING += ["jit = off"]
_SESSION = ["plan_cache_mode = force_generic_plan", "default_transaction_isolation = 'read committed'"]
PLAN_ONCE = "; SET ".join(["DISCARD PLANS", *_SESSION, *_PLANNING]).encode()
"""Plan commits anew for the tables' present size, and then keep the plan: making it takes longer than running it."""


@lru_cache(maxsize=16)
def begin(write: bool, idle_seconds: float, statement_seconds: float) -> bytes:
    level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
    idle = f"idle_in_transaction_session_timeout = {idle_seconds * 1000:.0f}"
    statement = f"statement_timeout = {statement_seconds * 1000:.0f}"
    return "; SET LOCAL ".join([f"BEGIN ISOLATION LEVEL {level}", idle, statement, *_PLANNING]).encode()


@lru_cache(maxsize=512)
def translate(query: str, schema: str) -> bytes:
    numbers = count(1)
    query = query.replace("RENAME TO spectre.", "RENAME TO ")  # a table stays in its schema
    return re.sub(r"\?", lambda _: f"${next(numbers)}", query).replace("spectre.", f'"{schema}".').encode()


def in_one_statement(batches: Sequence[Batch]) -> tuple[str, list[object]]:
    """The statement and its parameters. Each column goes as an array, unless its batch has only one row.

    Where there are `then` queries, each row of the answer ends in the position of its batch.
    """
    parameters: list[object] = []
    for _, rows, _ in batches:
        parameters += rows[0] if len(rows) == 1 else map(_array, zip(*rows, strict=True))
    return _joined(*[(len(rows) > 1, query, *then) for query, rows, then in batches]), parameters


@lru_cache(maxsize=64)
def _joined(*shapes: tuple[bool, str, *tuple[str, ...]]) -> str:
    parts = []
    for at, (many, *queries) in enumerate(shapes):
        match = BATCH.search(queries[0])
        assert match is not None
        names, types = zip(*batch_columns(match), strict=True)
        columns = ", ".join(f"?::{kind}[]" if many else f"?::{kind}" for kind in types)
        source = f"(SELECT * FROM unnest({columns}))" if many else f"NOT MATERIALIZED (SELECT {columns})"
        rows = f"batch_{at}({', '.join(names)}) AS {source}"
        first, *then = (BATCH.sub(rf"\1 batch_{at} AS batch", each) for each in queries)
        if len(shapes) == 1 and not then:
            return f"WITH {rows} {first}"
        # Without IS TRUE this would be a join, and take the square of the rows.
        taken = f"AND ((batch.instance, batch.id) IN (SELECT instance, id FROM first_{at})) IS TRUE"
        parts += [rows, f"first_{at} AS ({first})"]
        parts += [f"then_{at}_{index} AS ({each} {taken})" for index, each in enumerate(then)]
    answers = " UNION ALL ".join(f"SELECT *, {at} FROM first_{at}" for at in range(len(shapes)))
    return f"WITH {', '.join(parts)} {answers}"


def _array(column: Sequence[object]) -> str:
    """An array literal. For numbers and printable names it is JSON's, which is far quicker to make than psycopg's."""
    items = [f"\\x{item.hex()}" if type(item) is bytes else item for item in column]
    return f"{{{encode(items)[1:-1].decode()}}}"
