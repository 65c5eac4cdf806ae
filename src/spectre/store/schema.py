"""Creating the tables, and bringing older ones up to date."""

import re
from pathlib import Path

from spectre.errors import Invalid
from spectre.store.database import Transaction

UPGRADES = ("format_1.sql", "format_2.sql")
"""The script at each index takes a store from that version to the next. A released one never changes."""


def is_current(tx: Transaction) -> bool:
    if not (tx.database.may_create or tx.has_schema()):
        raise tx.database.absent()
    return _version(tx) == len(UPGRADES)


def upgrade(tx: Transaction) -> None:
    tx.lock_schema()
    for name in UPGRADES[_version(tx) :]:
        script = re.sub(r"--.*", "", Path(__file__).with_name(name).read_text(encoding="utf-8"))
        for statement in filter(str.strip, script.split(";")):
            tx.rows(statement)
    tx.rows("DELETE FROM spectre.format")
    tx.rows("INSERT INTO spectre.format VALUES (?)", len(UPGRADES))


def _version(tx: Transaction) -> int:
    (version,) = (tx.has_schema() and tx.row("SELECT version FROM spectre.format")) or (0,)
    if version > len(UPGRADES):
        message = f"the store has format {version}, and this Spectre knows only up to {len(UPGRADES)}; upgrade Spectre"
        raise Invalid(message, code="newer_store")
    return int(version)
