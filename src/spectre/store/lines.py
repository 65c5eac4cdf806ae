"""Lines in the store: one row for each throttle and cost quota, which every use of it locks.

A loop in line is ready, with `needs` that no claim serves. Calling it clears them. A line is locked after the loop
that uses it, and its holder waits for no other loop.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec

from spectre.contracts.rates import Quota, Throttle
from spectre.engine.lines import MOST_CALLED, Call, Line, Permits, Purse
from spectre.store import instances, leases
from spectre.store.database import Transaction
from spectre.store.records import IN_LINE, LoopRow
from spectre.values.moments import moment
from spectre.values.portable import encode
from spectre.views.summaries import Queued

_COST = "cost"
_LINES_AT_A_TIME = 100
_KEY = "agent = ? AND tag = ? AND instance = ?"
_line = msgspec.json.Decoder(Line).decode


class Place(NamedTuple):
    """A line's key. In order, a cost quota comes before any throttle, and so they are locked."""

    agent: str
    tag: str
    instance: str
    """Empty if all Instances share it."""

    @classmethod
    def of(cls, agent: str, instance: str, limit: Throttle | Quota) -> "Place":
        if isinstance(limit, Quota):
            return cls(agent, _COST, instance)
        tag = f"throttle-{sha256(encode([limit.name, limit.scope])).hexdigest()[:16]}"
        return cls(agent, tag, instance if limit.scope == "instance" else "")

    @property
    def needs(self) -> str:
        return IN_LINE + self.tag


def find(tx: Transaction, place: Place, lock: str = "") -> Line | None:
    row = tx.row(f"SELECT body FROM spectre.lines WHERE {_KEY} {lock}", *place)
    return _read(row[0]) if row else None


def _read(body: bytes) -> Line | None:
    try:
        return _line(body)
    except (msgspec.DecodeError, ValueError):  # a damaged row is begun anew, and stops nobody for good
        return None


def lock(tx: Transaction, place: Place, limit: Throttle | Quota) -> Line:
    """The line under this process's throttle, or under the quota in force, for which `limit` is the Agent's."""
    if (line := find(tx, place, "FOR UPDATE")) is None:
        tx.rows("INSERT INTO spectre.lines VALUES (?, ?, ?, NULL, ?) ON CONFLICT DO NOTHING", *place, b"")
        new = Line(Purse(limit) if isinstance(limit, Quota) else Permits(limit), has_waiters=True)
        line = find(tx, place, "FOR UPDATE") or new
    match line.source, limit:
        case Permits() as permits, Throttle() as throttle:
            permits.throttle = throttle
        case Purse() as purse, Quota() as default:
            if (quota := instances.quota(tx, place.instance, default)) != purse.quota:
                purse.quota, purse.is_short = quota, False
    return line


def call_up(tx: Transaction, place: Place, line: Line) -> bool:
    """Call as many of the loops in line as there is room for, and say whether there were any."""
    room = min(line.room(tx.now), MOST_CALLED - len(line.called))
    if not line.has_waiters or room <= 0:
        return False
    late, called = line.late_instances(tx.now), []
    found = _waiting(tx, place, line.last_instance, room + len(late))
    waiting = {name: count for name, count in found.items() if name not in late}
    for instance, share in line.share_out(room, waiting).items():
        called += leases.leave_line(tx, place.agent, place.needs, instance, share)
    line.called += [Call(*key, tx.now) for key in called]
    line.has_waiters = bool(_waiting(tx, place, "", 1))
    return bool(called)


def _waiting(tx: Transaction, place: Place, after: str, most: int) -> dict[str, int]:
    if not place.instance:
        return leases.instances_in_queue(tx, place.agent, place.needs, after, most)
    count = leases.queue_length(tx, place.agent, place.needs, place.instance)
    return {place.instance: count} if count else {}


def save(tx: Transaction, place: Place, line: Line) -> bool:
    """Call whoever has room now, write the line, and say whether it has called a loop in this transaction."""
    call_up(tx, place, line)
    look_at = line.next_look(tx.now) if line.has_waiters else None
    tx.rows(f"UPDATE spectre.lines SET look_at = ?, body = ? WHERE {_KEY}", look_at, encode(line), *place)
    if has_called := any(call.at == tx.now for call in line.called):
        tx.announce()
    return has_called


def next_look(tx: Transaction, agent: str) -> int | None:
    query = "SELECT MIN(look_at) FROM spectre.lines WHERE agent = ? AND look_at IS NOT NULL"
    look_at: int | None = tx.rows(query, agent)[0][0]
    return look_at


def tend(tx: Transaction, agent: str, limits: Sequence[Throttle | Quota]) -> None:
    """Look at the lines whose time has come. One whose throttle or cost is no longer limited is let go."""
    query = f"""SELECT agent, tag, instance FROM spectre.lines WHERE agent = ? AND look_at <= ?
                ORDER BY look_at LIMIT {_LINES_AT_A_TIME} FOR UPDATE SKIP LOCKED"""
    for place in map(Place._make, tx.rows(query, agent, tx.now)):
        limit = next((each for each in limits if Place.of(agent, place.instance, each) == place), None)
        if limit and (isinstance(limit, Throttle) or instances.quota(tx, place.instance, limit).cost is not None):
            save(tx, place, lock(tx, place, limit))
        elif waiting := _waiting(tx, place, "", MOST_CALLED):
            for instance, count in waiting.items():
                leases.leave_line(tx, agent, place.needs, instance, count)
        else:
            tx.rows(f"UPDATE spectre.lines SET look_at = NULL WHERE {_KEY}", *place)


def look_again(tx: Transaction, instance: str) -> None:
    """The Instance's quota has changed."""
    query = "UPDATE spectre.lines SET look_at = 0 WHERE tag = ? AND instance = ?"
    tx.rows(query, _COST, instance)
    tx.announce()


def purses(tx: Transaction, instance: str) -> list[Purse]:
    """One for each Agent that has spent for the Instance."""
    rows = tx.rows("SELECT body FROM spectre.lines WHERE tag = ? AND instance = ?", _COST, instance)
    return [line.source for (body,) in rows if (line := _read(body)) and isinstance(line.source, Purse)]


def unused_room(tx: Transaction, agent: str, needs: str, instance: str) -> int:
    """How much room a line has while it waits for loops of the Instance that it called, and that no worker took."""
    line = _line_for(tx, agent, needs, instance)
    return room if line and (room := line.room(tx.now)) > 0 and instance in line.late_instances(tx.now) else 0


def _line_for(tx: Transaction, agent: str, needs: str, instance: str) -> Line | None:
    tag = needs.removeprefix(IN_LINE)
    return find(tx, Place(agent, tag, instance)) or find(tx, Place(agent, tag, ""))


def queued(tx: Transaction, row: LoopRow) -> Queued | None:
    """What a loop that stands in line waits for."""
    if (line := _line_for(tx, row.agent, row.needs, row.instance)) is None:
        return None
    if isinstance(source := line.source, Purse):
        return Queued("cost", until=moment(source.opens_at(tx.now)))
    return Queued("throttle", source.throttle.name, moment(source.held_until) if source.held_until > tx.now else None)
