"""Parsed Definitions, kept up to a number and a size."""

from collections.abc import Hashable

from spectre.skills.definitions import Definition
from spectre.values.portable import MIB

_MOST = 256


class DefinitionCache:
    """It always keeps the newest. Transactions use it from their threads, so it iterates only over copies."""

    def __init__(self, memory: int = 128 * MIB) -> None:
        self.memory = memory
        self._kept: dict[Hashable, Definition] = {}

    def get(self, key: Hashable) -> Definition | None:
        return self._kept.get(key)

    def remember(self, key: Hashable, definition: Definition) -> None:
        """Only a Definition whose row is committed may be cached."""
        older = self._kept.copy()
        number, size = len(older), definition.memory + sum(each.memory for each in older.values())
        for old_key, old in older.items():
            if number < _MOST and size <= self.memory:
                break
            self._kept.pop(old_key, None)
            number, size = number - 1, size - old.memory
        self._kept[key] = definition

    def clear(self) -> None:
        self._kept.clear()
