"""Empties each temporary, and each variable of a helper, once nothing ahead uses it, so that the state stays small.

One that a loop uses is kept until the loop's end. None is emptied where the Program would end without another call.
"""

from spectre.formulas.tree import NONE
from spectre.scripts.graph import CALLS, Instruction, Routine, Variable
from spectre.scripts.liveness import Bits, settle
from spectre.values.meter import charge

_RELEASE_COST = 30_000
_CALL = Variable("a call", "")
"""Every call is said to use this, so that it is known where a call lies ahead."""


def release_temporaries(routine: Routine) -> None:
    instructions, bits = routine.instructions(), Bits()
    dead = _dead_at(instructions, bits)
    earlier: set[Instruction] = set()
    firsts = {instruction: _after_releases(instruction, dead[instruction], bits) for instruction in instructions}
    for instruction in instructions:
        earlier.add(instruction)  # a pass comes back to its `repeat` itself
        instruction.edges = {
            edge: target if target in earlier else firsts[target] for edge, target in instruction.edges.items()
        }


def _after_releases(instruction: Instruction, dead: int, bits: Bits) -> Instruction:
    first = instruction
    for variable in bits.members(dead):
        charge(_RELEASE_COST)
        first = Instruction("set", first.place, {"value": NONE}, {"next": first}, {"next": variable}, releases=True)
    return first


def _is_released(variable: Variable) -> bool:
    return variable.owner is not None and variable.kind != "scalar"


def _dead_at(instructions: list[Instruction], bits: Bits) -> dict[Instruction, int]:
    """The variables to empty just before each instruction."""
    call, ahead = bits.one(_CALL), _used_ahead(instructions, bits)
    held, dead = dict.fromkeys(instructions, 0), dict.fromkeys(instructions, 0)

    def hold(instruction: Instruction) -> bool:
        if ahead[instruction] & call and not instruction.needs_last_result:  # a `set` would replace that
            dead[instruction] = held[instruction] & ~ahead[instruction]
        kept, has_changed = held[instruction] & ~dead[instruction], False
        for edge, target in instruction.edges.items():
            written = instruction.writes.get(edge)
            after = held[target] | kept | (bits.one(written) if written and _is_released(written) else 0)
            has_changed, held[target] = has_changed or after != held[target], after
        return has_changed

    settle(instructions, hold)
    return dead


def _used_ahead(instructions: list[Instruction], bits: Bits) -> dict[Instruction, int]:
    ahead = {}
    for each in instructions:
        used = [*each.writes.values(), *(read.variable for read in each.variables_read())]
        ahead[each] = bits.of(v for v in used if _is_released(v)) | bits.one(_CALL if each.kind in CALLS else None)

    def look_ahead(instruction: Instruction) -> bool:
        before = ahead[instruction]
        for target in instruction.edges.values():
            ahead[instruction] |= ahead[target]
        return ahead[instruction] != before

    settle(instructions[::-1], look_ahead)
    return ahead
