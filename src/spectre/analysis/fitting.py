"""Whether a value of one shape can pass for another."""

from typing import NamedTuple

from msgspec.structs import replace

from spectre.analysis.shapes import ABSENT, NEVER, Parts, Shape, Shapes
from spectre.errors import Problems, quote
from spectre.values.meter import charge
from spectre.values.paths import Path

_MOST_MISFITS = 10
_COMPARISON, _MISFIT, _STRING = 10_000, 5_000, 50  # units of work


class Misfit(NamedTuple):
    """A reason why the part at `path` does not fit. `text` goes on from that part's name, after "is" or "may be"."""

    path: Path
    code: str
    text: str
    certain: bool = True


class Fitting:
    def __init__(self, shapes: Shapes, hints: Problems) -> None:
        self._shapes, self._hints = shapes, hints
        self._known: dict[tuple[Shape, Shape], list[Misfit]] = {}

    def misfits(self, given: Shape, wanted: Shape) -> list[Misfit]:
        """One of them is certain only if no value of the given shape fits."""
        if given is wanted:
            return []
        if (given, wanted) not in self._known:
            self._shapes.spend(1)
            charge(_COMPARISON)
            outcomes = self._alternatives(given, wanted)
            possible = any(not any(misfit.certain for misfit in outcome) for outcome in outcomes)
            found = [each._replace(certain=each.certain and not possible) for outcome in outcomes for each in outcome]
            self._known[given, wanted] = sorted(found, key=lambda misfit: not misfit.certain)[:_MOST_MISFITS]
        return self._known[given, wanted]

    def _alternatives(self, given: Shape, wanted: Shape) -> list[list[Misfit]]:
        """The misfits of each thing that the value may be."""
        outcomes: list[list[Misfit]] = []
        if given.kinds & ABSENT and wanted.kinds & ABSENT:
            outcomes.append([])
        elif "missing" in given.kinds:
            outcomes.append([Misfit((), "missing_input", "missing, and it is required")])
        if not given.can_exist:
            return outcomes
        if not wanted.can_exist:
            return [*outcomes, [Misfit((), "unexpected_input", "given, and it is not allowed")]]
        if "any" in wanted.kinds:
            return [*outcomes, []]
        scalars = given.kinds - ABSENT - {"any"}
        if "float" in scalars:
            scalars = scalars - {"float"} | {"integer", "fraction"}
        if "any" in given.kinds or (scalars & wanted.kinds) - {"string"}:
            outcomes.append([])
        if "string" in scalars & wanted.kinds:
            outcomes += self._strings(given.strings, wanted.strings)
        wrong = Shape(scalars - wanted.kinds)
        if given.map and wanted.map:
            outcomes.append(self._inside(given.map, wanted.map))
        elif given.map:
            wrong = replace(wrong, map=given.map)
        if given.list and wanted.list:
            outcomes.append(self._inside(given.list, wanted.list))
        elif given.list:
            wrong = replace(wrong, list=given.list)
        if wrong.can_exist:
            text = f"{wrong}, and it must be {wanted}"
            if "string" in wrong.kinds and "decimal" in given.formats and wanted.kinds & {"integer", "fraction"}:
                text += "; a Decimal is passed as text, so convert it with float() or int()"
            outcomes.append([Misfit((), "wrong_type", text)])
        return outcomes

    def _strings(self, given: frozenset[str] | None, wanted: frozenset[str] | None) -> list[list[Misfit]]:
        charge(len(given or ()) * _STRING)
        if given is None or wanted is None or given <= wanted:
            return [[]]
        self._shapes.spend(len(given) + len(wanted))
        stray, choices = min(given - wanted), sorted(wanted)
        listing = ", ".join(map(quote, choices[:20]))
        text = f"{quote(stray)}, and it must be one of {listing}{self._hints.nearest(stray, choices)}"
        refused = [Misfit((), "unknown_value", text)]
        return [refused, []] if given & wanted else [refused]

    def _inside(self, given: Parts, wanted: Parts) -> list[Misfit]:
        keys = known = wanted.listed()
        if "any" not in wanted.rest.kinds:
            keys = keys | given.listed()
        self._shapes.spend(len(keys))
        found = []
        for key in keys:
            for misfit in self.misfits(given[key], wanted[key]):
                charge(_MISFIT)
                hint = "" if misfit.path or not misfit.certain else self._hint(misfit, key, given, known)
                found.append(misfit._replace(path=(key, *misfit.path), text=misfit.text + hint))
        if wanted.rest.can_exist and given.rest is not NEVER:
            found += [each._replace(path=("*", *each.path)) for each in self.misfits(given.rest, wanted.rest)]
        return found

    def _hint(self, misfit: Misfit, key: str, given: Parts, known: dict[str, Shape]) -> str:
        if misfit.code == "missing_input":
            listed = given.listed()
            self._shapes.spend(len(listed))
            stray = self._hints.nearest(key, [name for name in listed if name not in known])
            return stray.replace("did you mean", "is it misspelt as")
        return self._hints.nearest(key, known) if misfit.code == "unexpected_input" else ""
