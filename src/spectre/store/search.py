"""Finding the loops that a filter asks for.

Each part of a filter has an index, and which is the shortest way depends on the data: a label may be on one loop or on
all. So each is walked in turn, a growing stretch at a time, and the first to fill the page or reach its end wins.
"""

from collections.abc import Generator, Iterator, Sequence
from itertools import starmap
from typing import TypeAlias

from spectre.store import leases, lists, trees
from spectre.store.database import Transaction
from spectre.store.lists import Condition, Position, Span, all_of, any_of, equal_to
from spectre.store.records import COLUMNS, JOINING, LoopRow
from spectre.views.filters import LoopFilter
from spectre.views.summaries import CHILD_BLOCKED

_Way: TypeAlias = Generator[int, None, list[Position]]
"""It yields what each of its queries cost, in rows, and returns the page."""
_POSITION = "created_us, instance, id"
_SHORTEST_STRETCH, _LONGEST_STRETCH, _ROWS_PER_QUERY = 100, 5_000, 20
_MOST_NAMES = 100
_LAST_CHARACTER = "\U0010ffff"
_HAS_LABEL = """EXISTS (SELECT 1 FROM spectre.labels AS labels WHERE labels.instance = loops.instance
                        AND labels.id = loops.id AND labels.name = ? AND labels.text = ?)"""


def search(
    tx: Transaction,
    instance: str | None,
    wanted: LoopFilter,
    limit: int,
    after: Position | None = None,
    newest_first: bool = False,
) -> list[LoopRow]:
    """A page of one Instance's loops, or of all, in the order they began."""
    span = Span(after, newest_first, wanted.created_from_us, wanted.created_before_us)
    equal = {"instance": instance, "work": wanted.work, "parent": wanted.parent}
    by_status = lists.by_status(wanted.statuses, wanted.awaiting_signal, True, equal)
    if not (wanted.labels or wanted.id_prefix or wanted.error_code):
        return list(starmap(LoopRow, lists.page(tx, COLUMNS, by_status, span, limit)))
    found = _first_to_finish(_Search(tx, instance, wanted, span, limit, by_status).ways())
    rows = {row.key: row for row in leases.among(tx, [position[1:] for position in found], lock=False)}
    return [rows[position[1:]] for position in found]


def _first_to_finish(ways: list[_Way]) -> list[Position]:
    spent = dict.fromkeys(ways, 0)
    while True:
        way = min(spent, key=spent.__getitem__)
        try:
            spent[way] += _ROWS_PER_QUERY + next(way)
        except StopIteration as end:
            found: list[Position] = end.value
            return found


class _Search:
    def __init__(
        self,
        tx: Transaction,
        instance: str | None,
        wanted: LoopFilter,
        span: Span,
        limit: int,
        by_status: list[Condition],
    ) -> None:
        self._tx, self._instance, self._wanted, self._span, self._limit = tx, instance, wanted, span, limit
        self._by_status = by_status
        tests = [
            any_of(*by_status),
            *span.conditions(),
            *(Condition(_HAS_LABEL, each) for each in wanted.labels.items()),
        ]
        if wanted.error_code:
            tests.append(any_of(*_with_error(wanted.error_code)))
        if wanted.id_prefix:
            tests.append(_with_prefix(wanted.id_prefix))
        self._test = all_of(*tests)

    def ways(self) -> list[_Way]:
        wanted = self._wanted
        is_of_roots = wanted.parent is None
        kinds = lists.kinds(
            roots=is_of_roots, children=not is_of_roots or lists.needs_a_person(wanted.statuses, wanted.awaiting_signal)
        )

        def walks(*conditions: Condition) -> list[Condition]:
            return [
                all_of(each, kind, *equal_to({"instance": self._instance})) for each in conditions for kind in kinds
            ]

        ways = [
            self._in_order(walks(Condition("name = ? AND text = ? AND created_us <> -1", label)), "labels")
            for label in wanted.labels.items()
        ]
        if wanted.error_code:
            ways.append(self._in_order(walks(*_with_error(wanted.error_code))))
        if wanted.id_prefix:
            ways.append(self._by_id(wanted.id_prefix))
        return [*ways, self._in_order(self._by_status)]

    def _in_order(self, walks: Sequence[Condition], table: str = "loops") -> _Way:
        found, span = list[Position](), self._span
        for size in self._stretches():
            tried = self._try(lists.page_query(_POSITION, walks, span, size, table))
            positions = sorted(tried, reverse=span.newest_first)
            found += filter(tried.get, positions)
            if len(found) >= self._limit or len(tried) < size:
                break
            span = span._replace(after=positions[-1])
            yield size
        return found[: self._limit]

    def _by_id(self, prefix: str) -> _Way:
        """Ids are not in the order of the list, so this way must reach its end."""
        found, sizes = list[Position](), self._stretches()
        for instance in [self._instance] if self._instance else self._instances_with(prefix):
            where = _with_prefix(prefix)
            while instance:
                query = f"SELECT {_POSITION} FROM spectre.loops WHERE instance = ? AND {where.text} ORDER BY id LIMIT ?"
                tried = self._try(Condition(query, [instance, *where.values, size := next(sizes)]))
                found = sorted([*found, *filter(tried.get, tried)], reverse=self._span.newest_first)[: self._limit]
                if len(tried) < size:
                    break
                where = Condition("id > ? AND id < ?", [max(id for _, _, id in tried), prefix + _LAST_CHARACTER])
                yield size
            if not self._instance:
                yield len(tried) if instance else _SHORTEST_STRETCH
        return found

    def _instances_with(self, prefix: str) -> Iterator[str | None]:
        """Those that have a loop with such an id, and None after each full stretch of the Instances."""
        where, last = _with_prefix(prefix), ""
        query = f"""SELECT instances.id, (
                        SELECT 1 FROM spectre.loops WHERE instance = instances.id AND {where.text} ORDER BY id LIMIT 1)
                    FROM spectre.instances AS instances WHERE instances.id > ? ORDER BY instances.id LIMIT ?"""
        while True:
            rows = self._tx.rows(query, *where.values, last, _SHORTEST_STRETCH)
            yield from (instance for instance, has_one in rows if has_one)
            if len(rows) < _SHORTEST_STRETCH:
                return
            last = rows[-1][0]
            yield None

    def _try(self, candidates: Condition) -> dict[Position, bool]:
        """Whether each candidate meets the whole filter. As a column, the test cannot change which index is walked."""
        query = f"""SELECT {_POSITION}, (SELECT {self._test.text} FROM spectre.loops AS loops
                                         WHERE loops.instance = found.instance AND loops.id = found.id)
                    FROM ({candidates.text}) AS found"""
        return {row[:3]: bool(row[3]) for row in self._tx.rows(query, *self._test.values, *candidates.values)}

    def _stretches(self) -> Iterator[int]:
        size = max(self._limit, _SHORTEST_STRETCH)
        while True:
            yield (size := min(size, _LONGEST_STRETCH))
            size *= 2


def _with_prefix(prefix: str) -> Condition:
    return Condition("id >= ? AND id < ?", [prefix, prefix + _LAST_CHARACTER])


def _with_error(code: str) -> list[Condition]:
    """A parent's row does not say that a descendant is blocked."""
    derived = [Condition(f"status = '{JOINING}' AND ({trees.JOINED_STATUS}) = 'blocked'")]
    return [Condition("error_code = ?", [code]), *(derived if code == CHILD_BLOCKED else ())]


def failures(
    tx: Transaction, instance: str | None, limit: int, after: Position | None, newest_first: bool
) -> list[LoopRow]:
    """Failed roots, in the order they failed. Here a position has the time of failure, in milliseconds."""
    beyond, way = ("<", "DESC") if newest_first else (">", "ASC")
    conditions = [Condition("status = 'failed' AND is_child = false AND failed_at IS NOT NULL")]
    if after:
        text = f"failed_at {beyond}= ? AND (failed_at, instance, id) {beyond} (?, ?, ?)"
        conditions.append(Condition(text, [after[0], *after]))
    where = all_of(*conditions, *equal_to({"instance": instance}))
    query = f"""SELECT {COLUMNS} FROM spectre.loops AS loops WHERE {where.text}
                ORDER BY failed_at {way}, instance {way}, id {way} LIMIT ?"""
    return list(starmap(LoopRow, tx.rows(query, *where.values, limit)))


def labels_with(tx: Transaction, instance: str | None, text: str) -> list[str]:
    """The names under which some loop has this text. Only the first so many names are tried."""
    where = all_of(Condition("created_us <> -1"), *equal_to({"instance": instance}))
    labels, found, name = f"SELECT name FROM spectre.labels WHERE {where.text}", [], ""
    for _ in range(_MOST_NAMES):
        if (row := tx.row(f"{labels} AND name > ? ORDER BY name LIMIT 1", *where.values, name)) is None:
            break
        name = row[0]
        if tx.row(f"{labels} AND name = ? AND text = ? LIMIT 1", *where.values, name, text):
            found.append(name)
    return found
