"""Counting the states of a pattern's deterministic automaton.

The engine builds those states as it reads a text. If they all fit its cache, a byte takes it a few nanoseconds. If
they do not, a byte may take a step for each part of the pattern, which is up to thousands of times as long.
"""

from collections.abc import Callable, Collection, Iterable
from itertools import combinations

from spectre.values.schemas.pattern_syntax import Atom, Choice, Edge, Part, Repeat, is_wide, properties_in

_MOST_WORK, _MOST_CLASSES, _MOST_WIDE_ATOMS = 30_000, 24, 5
_STATES_IN_A_PROPERTY, _STATES_IN_A_RANGE = 600, 4
_END = 0


class _GaveUp(Exception):
    pass


def count_states(pattern: Choice, anchored: bool, ascii: bool, takes: Callable[[str], Collection[str]]) -> int | None:
    """At least as many states as the engine can build, or None if that was not found in a fixed amount of work.

    `takes` gives the ASCII characters that a class or escape takes, and `ascii` says that the text has no others.
    """
    try:
        forward = _Automaton(pattern, backward=False)
        atoms = {part.text for part in forward.parts if isinstance(part, Atom)}
        wide = [] if ascii else sorted(filter(is_wide, atoms))
        symbols = _symbols(atoms, wide, takes)
        count = forward.explore([forward.start], symbols, restart=False)
        if not anchored:  # the engine may then find a literal first, and read backward from there
            backward = _Automaton(pattern, backward=True)
            count += forward.explore([forward.start], symbols, restart=True)
            count += backward.explore(range(len(backward.parts)), symbols, restart=False)
    except _GaveUp:
        return None
    # Between two characters lie the states that read the bytes of one.
    return count * (
        1 + sum(_STATES_IN_A_PROPERTY * properties_in(atom) + _STATES_IN_A_RANGE * len(atom) for atom in wide)
    )


def _symbols(atoms: set[str], wide: list[str], takes: Callable[[str], Collection[str]]) -> set[frozenset[str]]:
    """The kinds of character that the pattern tells apart, each as the set of atoms that take it."""
    classes = {atom for atom in atoms if len(atom) > 1 or atom == "."}
    if len(classes) > _MOST_CLASSES or len(wide) > _MOST_WIDE_ATOMS:
        raise _GaveUp
    taken = {atom: takes(atom) for atom in classes}
    symbols = {
        frozenset({atom for atom in classes if character in taken[atom]} | (atoms - classes) & {character})
        for character in map(chr, range(128))
    }
    return symbols | {frozenset(some) for size in range(len(wide) + 1) for some in combinations(wide, size)}


class _Automaton:
    """A nondeterministic automaton. Each state has a part to pass, or None, and successors in order of preference."""

    def __init__(self, pattern: Choice, backward: bool) -> None:
        self._backward, self._work = backward, 0
        self.parts: list[Atom | Edge | None] = [None]
        self._successors: list[list[int]] = [[]]
        self.start = self._build(pattern, _END)

    def explore(self, starts: Iterable[int], symbols: set[frozenset[str]], restart: bool) -> int:
        found = {self._closure([start], at_edge) for start in starts for at_edge in (True, False)}
        pending, again = list(found), [self.start] if restart else []
        while pending:
            waiting = [(part.text, state) for state in pending.pop() if isinstance(part := self.parts[state], Atom)]
            for symbol in symbols:
                self._spend(1 + len(waiting) // 4)
                passed = [self._successors[state][0] for atom, state in waiting if atom in symbol]
                if (after := self._closure(passed + again, False)) not in found:
                    found.add(after)
                    pending.append(after)
        return len(found)

    def _closure(self, states: list[int], at_edge: bool) -> tuple[int, ...]:
        """In order, since the engine tells apart two orders of the same states."""
        reached: dict[int, None] = {}
        pending, opening = states[::-1], Edge("$" if self._backward else "^")
        while pending:
            if (state := pending.pop()) not in reached:
                reached[state] = None
                if self.parts[state] is None or (at_edge and self.parts[state] == opening):
                    pending += self._successors[state][::-1]
        self._spend(len(reached))
        return tuple(state for state in reached if self.parts[state] is not None or state == _END)

    def _build(self, part: Part, then: int) -> int:
        match part:
            case Edge(text) if text not in ("^", "$"):
                raise _GaveUp
            case Atom() | Edge():
                return self._add(part, [then])
            case Choice(branches):
                return self._add(None, [self._sequence(branch, then) for branch in branches])
            case Repeat():
                return self._repeat(part, then)

    def _sequence(self, parts: list[Part], then: int) -> int:
        for part in parts if self._backward else reversed(parts):
            then = self._build(part, then)
        return then

    def _repeat(self, repeat: Repeat, then: int) -> int:
        start, order = then, -1 if repeat.lazy else 1
        if repeat.most is None:
            start = self._add(None, [])
            body = self._build(repeat.part, start)
            self._successors[start] = [body, then][::order]
            start = body if repeat.least else start
        else:
            for _ in range(repeat.most - repeat.least):
                start = self._add(None, [self._build(repeat.part, start), then][::order])
        for _ in range(repeat.least - 1 if repeat.most is None else repeat.least):
            start = self._build(repeat.part, start)
        return start

    def _add(self, part: Atom | Edge | None, successors: list[int]) -> int:
        self._spend(2)
        self.parts.append(part)
        self._successors.append(successors)
        return len(self.parts) - 1

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise _GaveUp
