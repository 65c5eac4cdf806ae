"""A formula as a Program holds it. The rest of this package is imported on first use, since many hosts have none."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import Struct

from spectre.errors import Problems
from spectre.values.caching import cached_property
from spectre.values.paths import Path
from spectre.values.portable import Value, decode, encode

if TYPE_CHECKING:
    from spectre.formulas.compiling import Compiled
    from spectre.formulas.reading import PlainRead
    from spectre.formulas.tree import Node


class Formula(Struct, frozen=True, dict=True):
    """A tree that keeps the language's rules. `parse`, `from_data` and `from_tree` see to that."""

    tree: "Node"

    @classmethod
    def from_data(cls, data: Value, names: Collection[str], at: str) -> "Formula":
        from spectre.formulas.storing import from_tokens

        formula = cls.from_tree(from_tokens(data, at), names, at)
        formula.__dict__["_stored"] = encode(data)  # only tokens in their normal form are read
        return formula

    @classmethod
    def from_tree(cls, tree: "Node", names: Collection[str], at: str) -> "Formula":
        from spectre.formulas.rules import faults

        problems = Problems()
        for _, code, message in faults(tree, names):
            problems.add(at, code, message)
        problems.refuse("the formula")
        return cls(tree)

    def to_data(self) -> Value:
        return decode(self._stored)

    @cached_property
    def reads(self) -> tuple[tuple[str, Path], ...]:
        """Each root that it reads, with as much of the path as is known beforehand."""
        from spectre.formulas.tree import reads

        return tuple(dict.fromkeys(reads(self.tree)))

    @cached_property
    def compiled(self) -> "Compiled":
        from spectre.formulas.compiling import Compiled

        return Compiled(self.tree)

    @cached_property
    def plain_read(self) -> "PlainRead | None":
        from spectre.formulas.reading import plain_read

        return plain_read(self.tree)

    @cached_property
    def _stored(self) -> bytes:
        from spectre.formulas.storing import to_tokens

        return encode(list(to_tokens(self.tree)))

    def __str__(self) -> str:
        from spectre.formulas.printing import show

        return show(self.tree)

    # The stored form tells 1, 1.0 and True apart, and the tree's own equality does not.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._stored == other._stored

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._stored)
