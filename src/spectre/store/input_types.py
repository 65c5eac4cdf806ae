"""The input schemas of an Agent's operations, as the processes that start loops and publish Definitions had them."""

from spectre.contracts.published import Declarations
from spectre.store.damage import reading
from spectre.store.database import Transaction
from spectre.store.records import LoopRow
from spectre.values.portable import decoder, encode

_declarations = decoder(Declarations)


def save(tx: Transaction, digest: str, since: int, body: bytes) -> None:
    tx.rows("INSERT INTO spectre.input_types VALUES (?, ?, ?) ON CONFLICT DO NOTHING", digest, since, body)


def note_publisher(tx: Transaction, definition_ref: str, digest: str, declarations: Declarations) -> None:
    query = """INSERT INTO spectre.publishers VALUES (?, ?, ?) ON CONFLICT (definition_ref)
               DO UPDATE SET input_types = excluded.input_types, declarations = excluded.declarations"""
    tx.rows(query, definition_ref, digest, encode(declarations))


def publisher(tx: Transaction, definition_ref: str) -> tuple[str, Declarations] | None:
    """The digest of its last publisher's input schemas, and what that declared of the operations that it calls."""
    row = tx.row("SELECT input_types, declarations FROM spectre.publishers WHERE definition_ref = ?", definition_ref)
    with reading("the record of who published", definition_ref[:12]):
        return (row[0], _declarations(row[1])) if row else None


def meant_for(tx: Transaction, row: LoopRow) -> list[bytes]:
    """Those of a loop's starter, and of its Definition's publisher if they came later."""
    query = """SELECT body FROM spectre.input_types WHERE digest = ?
               UNION ALL SELECT later.body
               FROM spectre.publishers AS publishers, spectre.input_types AS later, spectre.input_types AS starter
               WHERE publishers.definition_ref = ? AND later.digest = publishers.input_types
                 AND starter.digest = ? AND later.since > starter.since"""
    rows = tx.rows(query, row.input_types, row.definition_ref, row.input_types)
    return [body for (body,) in rows]
