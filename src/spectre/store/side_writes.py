"""What a commit writes beside its own loop. All of it lands with the commit, or none does.

Locks are taken in this order: the Instance, then loops by key.
"""

from abc import ABC, abstractmethod
from typing import Literal

from msgspec import Struct

from spectre.store.database import Transaction


class Refusal(Struct, frozen=True):
    """Why a side write kept its commit from landing, and what the driver does about it.

    `wait`: send the commit again later. `repeat`: run the item's attempt again, under the same intent.
    `hold`: record that the loop can go no further.
    """

    remedy: Literal["wait", "repeat", "hold"]
    item: int
    code: str
    message: str


class SideWrite(ABC):
    @abstractmethod
    def prepare(self, tx: Transaction) -> Refusal | None:
        """Take the locks that come before the loop's, and say whether the write is refused. It writes nothing."""

    @abstractmethod
    def apply(self, tx: Transaction) -> None:
        """Write, now that the commit has passed its fence."""
