"""What a database must provide. Queries are written once, as plain functions of a Transaction.

They are PostgreSQL's SQL, with `?` for parameters and tables named `spectre.loops`. In `batch` queries,
`batch(name TYPE, ...)` is a table of the given rows. Each dialect rewrites what it must.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from spectre.errors import NotFound, StoreUnavailable
from spectre.store.definition_cache import DefinitionCache
from spectre.store.recent import RecentLoops

T = TypeVar("T")
Row: TypeAlias = tuple[Any, ...]
Batch: TypeAlias = tuple[str, Sequence[Row], Sequence[str]]
"""The arguments of `Transaction.batch`."""
BATCH = re.compile(r"(FROM|,)\s+batch\(([^)]*)\)")


def batch_columns(match: re.Match[str]) -> list[list[str]]:
    """The name and type of each column of a `BATCH` match."""
    return [column.split() for column in match[2].split(",")]


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def is_outage(error: BaseException) -> bool:
    """Whether trying again may help. The write that failed this way may yet have been committed."""
    return isinstance(error, StoreUnavailable) and error.code == StoreUnavailable.default_code


class Transaction(ABC):
    def __init__(self, database: "Database") -> None:
        self.database = database
        self.now = database.now()

    @abstractmethod
    def rows(self, query: str, *parameters: object) -> list[Row]: ...

    @abstractmethod
    def batch(self, query: str, rows: Sequence[Row], then: Sequence[str] = ()) -> list[Row]:
        """Run a query over rows, and the `then` queries over those for which it returned an `instance` and `id`.

        Those use columns of the first query's batch, and end in a WHERE clause. The rows begin with their key.
        """

    def row(self, query: str, *parameters: object) -> Row | None:
        return next(iter(self.rows(query, *parameters)), None)

    @abstractmethod
    def has_schema(self) -> bool: ...

    @abstractmethod
    def lock_schema(self) -> None:
        """Keep others from creating or upgrading the tables until this transaction ends."""

    @abstractmethod
    def announce(self) -> None:
        """Tell other workers, where that is possible, that a loop is ready. They poll anyway."""


class Database(ABC):
    poll_ms: int
    """How often a worker looks for loops that nobody told it of."""
    is_remote = False
    may_create = True
    place: str
    """How messages name it, without any password."""

    def __init__(self) -> None:
        self.definitions = DefinitionCache()
        self.recent = RecentLoops()
        self.clock: Callable[[], int] = self.time

    def now(self) -> int:
        return self.clock()

    def absent(self) -> NotFound:
        return NotFound(f"there is no store in {self.place}", code="no_store")

    @abstractmethod
    def time(self) -> int:
        """Milliseconds since 1970, by the clock that every user of this database shares."""

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def run(
        self, work: Callable[[Transaction], T], *, write: bool, long: bool = False, urgent: bool = False
    ) -> T:
        """Run `work` in one transaction. A read sees one moment. It may be rolled back and run again.

        `long` work never runs on the event loop. `urgent` work is a worker's own (its claims, renewals and commits),
        and does not queue behind the host's.
        """

    async def write_batches(self, batches: Sequence[Batch]) -> list[list[Row]]:
        """A transaction of only these, which a server can commit in one round trip. One such call runs at a time.

        Each has rows and a `then` query, and none reads what another writes.
        """
        return await self.run(lambda tx: [tx.batch(*each) for each in batches], write=True, urgent=True)

    @abstractmethod
    async def listen(self, wake: Callable[[], None]) -> None:
        """Call `wake` after each announcement, until cancelled. Returns at once if there can be none."""
