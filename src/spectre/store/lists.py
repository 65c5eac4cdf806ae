"""A page of loops in the order they began, as a few short walks of an index."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from spectre.store import trees
from spectre.store.database import Row, Transaction
from spectre.store.records import JOINING

Position: TypeAlias = tuple[int, str, str]
"""A loop's place in a list: when it began, its Instance and its id."""


class Condition(NamedTuple):
    text: str
    values: Sequence[object] = ()


def all_of(*conditions: Condition) -> Condition:
    return _joined(" AND ", conditions) if conditions else Condition("true")


def any_of(*conditions: Condition) -> Condition:
    return _joined(" OR ", conditions) if conditions else Condition("false")


def _joined(operator: str, conditions: Sequence[Condition]) -> Condition:
    text = operator.join(each.text for each in conditions)
    return Condition(f"({text})", [value for each in conditions for value in each.values])


def equal_to(columns: Mapping[str, object]) -> list[Condition]:
    """A column whose value is None may have any."""
    return [Condition(f"{column} = ?", [value]) for column, value in columns.items() if value is not None]


class Span(NamedTuple):
    """The part of a list that follows a position, among the loops that began in a period."""

    after: Position | None = None
    newest_first: bool = False
    from_us: int | None = None
    before_us: int | None = None

    def conditions(self) -> list[Condition]:
        """Each end has one bound, since an index begins its walk at only one."""
        first, end, found = self.from_us, self.before_us, []
        if self.after:
            began = self.after[0]
            found.append(
                Condition(f"(created_us, instance, id) {'<' if self.newest_first else '>'} (?, ?, ?)", self.after)
            )
            if self.newest_first:
                end = began + 1 if end is None else min(end, began + 1)
            else:
                first = began if first is None else max(first, began)
        bounds = {"created_us >= ?": first, "created_us < ?": end}
        return [Condition(text, [bound]) for text, bound in bounds.items() if bound is not None] + found


def needs_a_person(statuses: Sequence[str], awaiting_signal: bool) -> bool:
    """Such a list names the loop that does, however deep it lies in its tree."""
    return awaiting_signal or list(statuses) == ["blocked"]


def kinds(*, roots: bool, children: bool) -> list[Condition]:
    wanted = {"is_child = false": roots, "is_child = true": children}
    return [Condition(text) for text, is_wanted in wanted.items() if is_wanted]


def by_status(
    statuses: Sequence[str], awaiting_signal: bool, roots_only: bool, equal: Mapping[str, object]
) -> list[Condition]:
    """The walks that give these loops. A joining parent is listed by its descendants' status."""
    walks, is_for_a_person = (
        [Condition(f"status = '{each}'") for each in statuses],
        needs_a_person(statuses, awaiting_signal),
    )
    if not is_for_a_person and (
        joined := [f"'{each}'" for each in ("running", "blocked", "waiting") if each in statuses]
    ):
        condition = f"({trees.JOINED_STATUS}) IN ({', '.join(joined)})" if len(joined) < 3 else "true"
        walks.append(Condition(f"status = '{JOINING}' AND {condition}"))
    if awaiting_signal:
        walks = [all_of(walk, Condition("signal IS NOT NULL")) for walk in walks]
    elif equal.get("parent") is None:
        walks = [
            all_of(walk, kind)
            for walk in walks
            for kind in kinds(roots=True, children=is_for_a_person or not roots_only)
        ]
    return [all_of(walk, *equal_to(equal)) for walk in walks]


def page_query(columns: str, walks: Sequence[Condition], span: Span, limit: int, table: str = "loops") -> Condition:
    direction = " DESC" if span.newest_first else ""
    order = f"ORDER BY created_us{direction}, instance{direction}, id{direction} LIMIT ?"
    wheres = [all_of(walk, *span.conditions()) for walk in walks or [any_of()]]
    parts = [
        f"SELECT * FROM (SELECT {columns} FROM spectre.{table} AS {table} WHERE {each.text} {order}) AS part"
        for each in wheres
    ]
    values = [value for each in wheres for value in (*each.values, limit)]
    return Condition(f"SELECT * FROM ({' UNION ALL '.join(parts)}) AS parts {order}", [*values, limit])


def page(tx: Transaction, columns: str, walks: Sequence[Condition], span: Span, limit: int) -> list[Row]:
    query, values = page_query(columns, walks, span, limit)
    return tx.rows(query, *values)
