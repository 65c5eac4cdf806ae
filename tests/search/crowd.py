"""A store filled with copies of one loop, and the searches that must not slow down as it fills."""

from datetime import timedelta

from spectre.store.records import LoopRow
from spectre.values.moments import moment

BEGINNING = moment(1_000_000_000)
INSTANCES = ["main", *(f"other{number}" for number in range(10))]
RARE = 200
"""The loops numbered below this are the oldest, and have what the rest lack."""


def copy_loop(tx, first, last):
    """Copies of the loop `seed`, a second apart. Half go to the Instance `main`, and the rest to ten others."""
    numbers = f"""WITH RECURSIVE numbers(n) AS (
        SELECT CAST({first} AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})"""
    instance = "CASE WHEN n & 1 = 0 THEN 'main' ELSE 'other' || (n / 2 - n / 20 * 10) END"
    id = f"CASE WHEN n < {RARE} THEN 'rare-' ELSE 'order-' END || ((n * 2654435761) & 4294967295)"
    created_us = "(n + 1000000) * 1000000"
    changed = {
        "instance": instance,
        "id": id,
        "created_us": created_us,
        "status": f"CASE WHEN n < {RARE} THEN 'stopped' WHEN n & 2 = 0 THEN 'failed' ELSE 'completed' END",
        "error_code": f"CASE WHEN n < {RARE} THEN 'rare' WHEN n & 2 = 0 THEN 'declined' END",
    }
    columns = ", ".join(changed.get(name, name) for name in LoopRow.__struct_fields__)
    tx.rows(f"{numbers} INSERT INTO spectre.loops SELECT {columns} FROM numbers, spectre.loops WHERE id = 'seed'")
    for name, text in [("app", "'shop'"), ("customer", f"CASE WHEN n < {RARE} THEN 'rare' ELSE 'c' || n / 10 END")]:
        values = f"{instance}, {id}, '{name}', {text}, false, {created_us}"
        tx.rows(f"{numbers} INSERT INTO spectre.labels SELECT {values} FROM numbers")


def searches(loops):
    """By name. Each is made newest first, so a rare thing lies behind all the other loops."""
    early, late = (BEGINNING + timedelta(seconds=seconds) for seconds in (RARE, loops - RARE))
    return {
        "a rare label": {"labels": {"customer": "rare"}},
        "a common label": {"labels": {"app": "shop"}},
        "a common label and a rare one": {"labels": {"app": "shop", "customer": "rare"}},
        "a common label and a rare status": {"labels": {"app": "shop"}, "status": "stopped"},
        "a common label, long ago": {"labels": {"app": "shop"}, "created_before": early},
        "a rare prefix": {"id_prefix": "rare-"},
        "a common prefix": {"id_prefix": "order-"},
        "a rare error": {"error_code": "rare"},
        "a common error": {"error_code": "declined"},
        "a common label and a rare error": {"error_code": "rare", "labels": {"app": "shop"}},
        "created before": {"created_before": early},
        "created after": {"created_after": late},
    }
