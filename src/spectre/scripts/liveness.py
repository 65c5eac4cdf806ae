"""Which variables have a value at each instruction, and which will still be read. Sets of them are bits."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import or_

from spectre.errors import quote
from spectre.scripts.graph import Instruction, Routine, Variable
from spectre.scripts.source import Source
from spectre.values.meter import charge

_VISIT_COST, _BIT_COST = 2_000, 2


class Bits:
    def __init__(self) -> None:
        self._numbers: dict[Variable, int] = {}
        self._variables: list[Variable] = []

    def one(self, variable: Variable | None) -> int:
        if variable is None:
            return 0
        if variable not in self._numbers:
            charge(len(self._variables) * _BIT_COST)  # each makes every set longer
            self._numbers[variable] = len(self._variables)
            self._variables.append(variable)
        return 1 << self._numbers[variable]

    def of(self, variables: Iterable[Variable]) -> int:
        return reduce(or_, map(self.one, variables), 0)

    def members(self, bits: int) -> Iterator[Variable]:
        while bits:
            lowest = bits & -bits
            yield self._variables[lowest.bit_length() - 1]
            bits ^= lowest


def settle(instructions: list[Instruction], visit: Callable[[Instruction], bool]) -> None:
    """Visit them all until no visit says that it changed something."""
    while True:
        charge(len(instructions) * _VISIT_COST)
        changes = [visit(instruction) for instruction in instructions]
        if not any(changes):
            return


def refuse_unassigned(routine: Routine, instructions: list[Instruction], source: Source) -> None:
    bits = Bits()
    assigned = {routine.entry: bits.of(routine.parameters)}
    # A loop that has a first pass is only left by way of its end.
    ways_out = {each.again: each.edges["next"] for each in instructions if each.always_enters}

    def visit(instruction: Instruction) -> bool:
        if instruction not in assigned:
            return False
        has_changed, before = False, assigned[instruction]
        edges = instruction.edges | ({"out": ways_out[instruction]} if instruction in ways_out else {})
        for edge, target in edges.items():
            if not (instruction.always_enters and edge == "next"):
                written = bits.one(instruction.writes.get(edge))
                after = before & ~written if instruction.kind == "unbind" else before | written
                after &= assigned.get(target, after)
                has_changed |= after != assigned.get(target)
                assigned[target] = after
        return has_changed

    settle(instructions, visit)
    reported = set()
    for instruction in filter(assigned.__contains__, instructions):
        for read in instruction.variables_read():
            if not assigned[instruction] & bits.one(read.variable) and read.variable not in reported:
                reported.add(read.variable)
                name = read.variable.name
                message = f"{quote(name)} may have no value here; assign it on every path, or first write {name} = None"
                source.refuse(read.place, message, "unassigned_variable")


class Liveness:
    def __init__(self, instructions: list[Instruction]) -> None:
        self.bits = bits = Bits()
        read = {each: bits.of(read.variable for read in each.variables_read()) for each in instructions}
        self.before = dict(read)
        """The variables whose present values can still be read."""

        def visit(instruction: Instruction) -> bool:
            live = read[instruction]
            for edge, target in instruction.edges.items():
                live |= self.before[target] & ~bits.one(instruction.writes.get(edge))
            has_changed, self.before[instruction] = live != self.before[instruction], live
            return has_changed

        settle(instructions[::-1], visit)

    def is_live(self, variable: Variable, at: Instruction) -> bool:
        return bool(self.before[at] & self.bits.one(variable))
