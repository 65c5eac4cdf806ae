"""The input schemas of an Agent's operations, as the processes that start loops and publish Definitions had them."""

from spectre.store.database import Transaction
from spectre.store.records import LoopRow


def save(tx: Transaction, digest: str, since: int, body: bytes) -> None:
    tx.rows("INSERT INTO spectre.input_types VALUES (?, ?, ?) ON CONFLICT DO NOTHING", digest, since, body)


def note_publisher(tx: Transaction, definition_ref: str, digest: str) -> None:
    query = """INSERT INTO spectre.publishers VALUES (?, ?)
               ON CONFLICT (definition_ref) DO UPDATE SET input_types = excluded.input_types"""
    tx.rows(query, definition_ref, digest)


def meant_for(tx: Transaction, row: LoopRow) -> list[bytes]:
    """Those of a loop's starter, and of its Definition's publisher if they came later."""
    query = """SELECT body FROM spectre.input_types WHERE digest = ?
               UNION ALL SELECT later.body
               FROM spectre.publishers AS publishers, spectre.input_types AS later, spectre.input_types AS starter
               WHERE publishers.definition_ref = ? AND later.digest = publishers.input_types
                 AND starter.digest = ? AND later.since > starter.since"""
    rows = tx.rows(query, row.input_types, row.definition_ref, row.input_types)
    return [body for (body,) in rows]
