"""Definitions and Candidates, which are immutable and shared by all Instances."""

import msgspec

from spectre.errors import Conflict, Invalid, NotFound, quote
from spectre.program.program import Program
from spectre.skills.definitions import MEMORY_PER_BYTE, Candidate, Definition
from spectre.store.damage import reading
from spectre.store.database import Transaction
from spectre.store.records import LoopRow
from spectre.values.meter import pace
from spectre.values.moments import microseconds
from spectre.values.portable import check_name, decode, encode

_PARSE_BYTE = 100  # units of work


def save_definition(tx: Transaction, definition: Definition, body: bytes | None = None) -> None:
    """Saving it again mends a row that was damaged."""
    query = """INSERT INTO spectre.definitions AS saved VALUES (?, ?)
               ON CONFLICT (ref) DO UPDATE SET body = excluded.body WHERE saved.body <> excluded.body"""
    tx.rows(query, definition.ref, body or definition.encode())


def definition(tx: Transaction, ref: str) -> Definition:
    if found := tx.database.definitions.get(check_name(ref, "definition_ref")):
        return found
    found = parse_definition(ref, definition_body(tx, ref))
    tx.database.definitions.remember(ref, found)
    return found


def require_definition(tx: Transaction, ref: str) -> str:
    """Refuse a ref that the store does not have. The Definition need not be readable."""
    if not tx.rows("SELECT 1 FROM spectre.definitions WHERE ref = ?", check_name(ref, "definition_ref")):
        definition_body(tx, ref)
    return ref


def definition_body(tx: Transaction, ref: str) -> bytes:
    row = tx.row("SELECT body FROM spectre.definitions WHERE ref = ?", check_name(ref, "definition_ref"))
    if row is None:
        raise NotFound(f"the store has no Definition {quote(ref)}", code="unknown_definition")
    body: bytes = row[0]
    return body


def parse_definition(ref: str, body: bytes) -> Definition:
    pace(len(body) * _PARSE_BYTE)
    with reading("the stored Definition", ref[:12]):
        data = decode(body)
    if (found := Definition.from_data(data)).ref != ref:
        raise Invalid(f"the stored Definition {ref[:12]} does not match its digest", code="digest_mismatch")
    found.size = len(body)
    return found


def program_of(tx: Transaction, row: LoopRow) -> Program:
    return definition(tx, row.definition_ref).skills[row.skill_id].programs[row.work]


def memory_of(tx: Transaction, ref: str) -> int:
    """What a Definition takes in memory, or will once it is parsed."""
    if found := tx.database.definitions.get(ref):
        return found.memory
    row = tx.row("SELECT length(body) FROM spectre.definitions WHERE ref = ?", ref)
    return row[0] * MEMORY_PER_BYTE if row else 0


def save_candidate(tx: Transaction, candidate: Candidate) -> None:
    row = (candidate.ref, candidate.definition_ref, microseconds(candidate.published_at), encode(candidate))
    tx.rows("INSERT INTO spectre.candidates VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", *row)


def candidate(tx: Transaction, ref: str) -> Candidate:
    """By its ref, or by a beginning that no other shares."""
    found = _candidates(tx, "WHERE ref >= ? AND ref < ? LIMIT 2", check_name(ref, "ref"), f"{ref}~")
    if len(found) > 1:
        raise Conflict(f"several Candidates begin with {quote(ref)}; give more of the ref", code="ambiguous_ref")
    if not found:
        raise NotFound(f"no Candidate has the ref {quote(ref)}", code="unknown_candidate")
    return found[0]


def candidates(tx: Transaction, definition_ref: str | None = None) -> list[Candidate]:
    if definition_ref is None:
        return _candidates(tx, "ORDER BY published_us, ref")
    return _candidates(tx, "WHERE definition_ref = ? ORDER BY published_us, ref", definition_ref)


def _candidates(tx: Transaction, clause: str, *parameters: object) -> list[Candidate]:
    rows = tx.rows(f"SELECT ref, body FROM spectre.candidates {clause}", *parameters)
    return [_read_candidate(ref, body) for ref, body in rows]


def _read_candidate(ref: str, body: bytes) -> Candidate:
    with reading("the Candidate", ref[:12]):
        return msgspec.json.decode(body, type=Candidate)
