"""Each filter is served by indexes: by its query plans, and by the work that it takes as the store grows."""

import re

import pytest

from spectre import Runtime
from spectre.store.search import search
from spectre.views.filters import LoopFilter
from tests.search.crowd import INSTANCES, copy_loop, searches
from tests.store.support import ONE_STEP, noting, transact

pytestmark = pytest.mark.new_store

SMALL, LARGE = 1_000, 12_000
ROWS_READ = """SELECT SUM(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
               WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'spectre.loops'::regclass)"""


def work_of(tx, action):
    """Rows that PostgreSQL read, or hundreds of SQLite's instructions."""
    if tx.database.is_remote:
        ((before,),) = tx.rows(ROWS_READ)
        action()
        return tx.rows(ROWS_READ)[0][0] - before
    ticks = []
    tx._connection.set_progress_handler(lambda: ticks.append(1), 100)
    action()
    tx._connection.set_progress_handler(None, 0)
    return len(ticks)


def plans_of(tx, action):
    rows, made = tx.rows, {}
    tx.rows = lambda query, *values: (made.setdefault(query, values), rows(query, *values))[1]
    action()
    del tx.rows
    explain = "EXPLAIN" if tx.database.is_remote else "EXPLAIN QUERY PLAN"
    return "\n".join(line[-1] for query, values in made.items() for line in rows(f"{explain} {query}", *values))


def measure(tx, loops):
    figures = {}
    for name, filters in searches(loops).items():
        for instance in ("main", None):

            def action(wanted=LoopFilter.of(**filters), instance=instance, name=name):  # noqa: B008
                page = search(tx, instance, wanted, 20, newest_first=True)
                assert len(page) == 20, name
                assert search(tx, instance, wanted, 20, (page[-1].created_us, *page[-1].key), newest_first=True)

            plans = plans_of(tx, action)
            assert re.search("Index.* Scan|USING .*INDEX", plans), name
            assert not re.search(r"Seq Scan|SCAN (spectre_|loops|labels|instances|below)", plans), (name, plans)
            figures[name, instance] = work_of(tx, action)
    return figures


def test_every_filter_uses_an_index_and_costs_the_same_among_many_loops(store):
    with Runtime(noting()[0], store, drive="none") as runtime:
        for name in INSTANCES:
            runtime.instance(name).start(ONE_STEP, id="seed" if name == "main" else "first")
    transact(store, lambda tx: copy_loop(tx, 0, SMALL - 1))
    few = transact(store, lambda tx: measure(tx, SMALL))
    transact(store, lambda tx: copy_loop(tx, SMALL, LARGE - 1))
    for _ in range(2 if store.startswith("postgresql") else 1):  # with no statistics, and then with fresh ones
        many = transact(store, lambda tx: measure(tx, LARGE))
        assert {name: (few[name], work) for name, work in many.items() if work > 2 * few[name]} == {}
        transact(store, lambda tx: [tx.rows(f"ANALYZE spectre.{table}") for table in ("loops", "labels")])
