"""What a commit writes beside its own loop. All of it lands with the commit, or none does.

Locks are taken in this order: the Instance, loops, then lines. A worker's batch of commits takes its loops in any
order, so whatever else takes several does not wait for one while it holds another.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct

from spectre.store.database import Transaction

if TYPE_CHECKING:
    from spectre.store.records import StoredLoop


class Refusal(Struct, frozen=True):
    """Why a side write kept its commit from landing, and what the driver does about it.

    `wait`: send the commit again later. `repeat`: run the item's attempt again, under the same intent.
    `hold`: record that the loop can go no further. `queue`: drop the intent, and ask for its permit later.
    """

    remedy: Literal["wait", "repeat", "hold", "queue"]
    item: int
    code: str
    message: str


class SideWrite(ABC):
    can_share = False
    """Whether it takes no lock and is never refused, so that its commit may share a transaction with others."""
    has_readied = False
    """Whether it has made other loops ready for a worker."""

    def prepare(self, tx: Transaction) -> Refusal | None:
        """Take the locks that come before the loop's, and say whether the write is refused. It may yet not land."""
        return None

    @abstractmethod
    def apply(self, tx: Transaction) -> None:
        """Write, now that the commit has passed its fence."""

    @classmethod
    def apply_all(cls, tx: Transaction, writes: Sequence[Self]) -> None:
        """Those of one kind in one commit, or in the commits that share a transaction."""
        for write in writes:
            write.apply(tx)

    @property
    def new_loop(self) -> "StoredLoop | None":
        """The loop that it makes, which observers and workers are told of."""
        return None
