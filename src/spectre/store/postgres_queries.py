"""The store's queries as PostgreSQL takes them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

from spectre.store.database import BATCH, Row, batch_columns
from spectre.values.portable import encode

# Every query is written for an index, but a plan made while the tables were small would scan or sort them.
_PLANNING = [f"enable_{name} = off" for name in ("seqscan", "bitmapscan", "hashjoin", "mergejoin", "sort")]
_PLANNING += ["jit = off"]
PLAN_ONCE = "; SET ".join(["DISCARD PLANS", "plan_cache_mode = force_generic_plan", *_PLANNING]).encode()
"""Plan commits anew for the tables' present size, and then keep the plan: making it takes longer than running it."""


@lru_cache(maxsize=16)
def begin(write: bool, idle_seconds: float) -> bytes:
    level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
    idle = f"idle_in_transaction_session_timeout = {idle_seconds * 1000:.0f}"
    return "; SET LOCAL ".join([f"BEGIN ISOLATION LEVEL {level}", idle, *_PLANNING]).encode()


@lru_cache(maxsize=512)
def translate(query: str, schema: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", query).replace("spectre.", f'"{schema}".').encode()


def batch(query: str, rows: Sequence[Row], then: Sequence[str]) -> tuple[str, Sequence[object]]:
    """A batch as one statement and its parameters. Each column goes as an array, unless there is only one row."""
    if len(rows) == 1:
        return _in_one_statement(False, query, *then), rows[0]
    return _in_one_statement(True, query, *then), [*map(_array, zip(*rows, strict=True))]


@lru_cache(maxsize=64)
def _in_one_statement(many: bool, query: str, *then: str) -> str:
    match = BATCH.search(query)
    assert match is not None
    names, types = zip(*batch_columns(match), strict=True)
    columns = ", ".join(f"?::{kind}{'[]' * many}" for kind in types)
    source = f"(SELECT * FROM unnest({columns}))" if many else f"NOT MATERIALIZED (SELECT {columns})"
    rows = f"WITH batch({', '.join(names)}) AS {source}"
    first, *others = (BATCH.sub(r"\1 batch", each) for each in (query, *then))
    if not others:
        return f"{rows} {first}"
    taken = "AND ((batch.instance, batch.id) IN (SELECT instance, id FROM first)) IS TRUE"  # a hash, and not a join
    rest = ", ".join(f"then_{index} AS ({each} {taken})" for index, each in enumerate(others))
    return f"{rows}, first AS ({first}), {rest} SELECT * FROM first"


def _array(column: Sequence[object]) -> str:
    """An array literal. For numbers and printable names it is JSON's, which is far quicker to make than psycopg's."""
    items = [f"\\x{item.hex()}" if type(item) is bytes else item for item in column]
    return f"{{{encode(items)[1:-1].decode()}}}"
