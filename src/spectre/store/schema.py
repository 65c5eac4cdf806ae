"""Creating the tables, and bringing older ones up to date."""

import re
from pathlib import Path

from spectre.errors import Invalid
from spectre.store import loops
from spectre.store.database import Transaction
from spectre.store.records import progress_of

UPGRADES = ("format_1.sql", "format_2.sql")
"""The script at each index takes a store from that version to the next. A released one never changes."""
_PAGE = 1_000


def is_current(tx: Transaction) -> bool:
    if not (tx.database.may_create or tx.has_schema()):
        raise tx.database.absent()
    return _version(tx) == len(UPGRADES)


def upgrade(tx: Transaction) -> None:
    tx.lock_schema()
    version = _version(tx)
    for name in UPGRADES[version:]:
        script = re.sub(r"--.*", "", Path(__file__).with_name(name).read_text(encoding="utf-8"))
        for statement in filter(str.strip, script.split(";")):
            tx.rows(statement)
    if version == 1:
        _fill_error_codes(tx)
    tx.rows("DELETE FROM spectre.format")
    tx.rows("INSERT INTO spectre.format VALUES (?)", len(UPGRADES))


def _fill_error_codes(tx: Transaction) -> None:
    """Format 1 has them only inside `progress`, which SQL cannot read alike on both databases."""
    update = """UPDATE spectre.loops AS loops SET error_code = batch.code FROM batch(instance TEXT, id TEXT, code TEXT)
                WHERE loops.instance = batch.instance AND loops.id = batch.id"""
    after = None
    while rows := loops.listing(tx, ["blocked", "failed", "stopped"], _PAGE, after):
        tx.batch(update, [(*row.key, code) for row in rows if (code := progress_of(row).error_code)])
        after = (rows[-1].created_us, *rows[-1].key)


def _version(tx: Transaction) -> int:
    (version,) = (tx.has_schema() and tx.row("SELECT version FROM spectre.format")) or (0,)
    if version > len(UPGRADES):
        message = f"the store has format {version}, and this Spectre knows only up to {len(UPGRADES)}; upgrade Spectre"
        raise Invalid(message, code="newer_store")
    return int(version)
