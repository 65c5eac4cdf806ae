"""What the checks say of a script's Programs, said of the script."""

import re
from collections.abc import Mapping

from spectre.errors import Problem
from spectre.program.program import Program
from spectre.program.script_names import in_script_words, path_as_written
from spectre.scripts.source import Place
from spectre.values.meter import charge

_ABOUT_CALLS = ("unknown_operation", "authority_denied", "wrong_operation_kind", "not_pure")
_NOTE_COST, _SEARCH_COST, _CHARACTER_COST = 40_000, 250_000, 30
_PATH = re.compile(r"(programs\.\d+)(\.nodes\.\d+)?\.?(.*)", re.DOTALL)
_STATE_PATH = re.compile(r"'state\.([^']*?)(?:'|\.\.\.(?= ))")
_NODE = re.compile(r"(?:(?<=it can run out at )|(?<=longest loop is at ))'([^']*?)(?:'|\.\.\.)")
_ABOUT_A_VARIABLE = re.compile(r"['`]state['`] (?:may have|has) no")
_SUBJECT = re.compile(r"`([^`]+)`(?: (?:has|may have) no (?:field )?'(\w+)')?")
_UNPACKED = re.compile(r"^(`\([\w, ]*\)`) (is|may be) (?=[^`]*cannot be unpacked)")
_WORDS = {
    "this token of a stored formula is nested deeper than the limit of 64": "this nests too deeply; save a part first",
    "so it needs an `infer` node": "so write infer(operation, prompt, input)",
    "is not cognitive; use `step`": "is not cognitive; call it directly",
    "which only a `step` may do": "so it cannot run beside other calls; call it in a `for` loop",
    "formulas, or a `decide` with `when`; use a registered operation": "computing; pass whole values to operations",
    "cannot be written: it lies in what is not a map": "cannot be changed so; add() is for sets, and keys for maps",
    "and list() takes a collection there": "which cannot be looped over",
    "values, and each item has": "values, and is given",
    "`items` has more than": "there are more items than the bound of",
    "a loop can use": "a run can use",
    "the output": "the returned value",
}
_FIELDS = {
    "items": "what the loop goes through",
    "when": "the test",
    "code": "the error's code",
    "message": "the error's message",
    "key": "the key",
}
"""By the last part of a problem's path, what its message means by that field."""


class Reporter:
    def __init__(
        self,
        programs: Mapping[str, Program],
        source: str,
        lines: Mapping[str, Mapping[str, int]],
        places: Mapping[str, Mapping[str, Mapping[str, Place]]],
        path: str,
    ) -> None:
        """A stored script has no `places`. `path` is the script's in its document."""
        self._programs = {program.at: program for program in programs.values()}
        self._nodes = {at: node for program in programs.values() for node, at in program.places.items()}
        self._text, self._lines, self._places, self._path = source.split("\n"), lines, places, path

    def problems(self, notes: list[Problem], refusals: list[Problem]) -> list[Problem]:
        """Without those that may only follow from the compiler's `refusals`. A helper's fault is told once."""
        refused_lines, told = {refusal.line for refusal in refusals}, []
        for note in notes:
            retold = self._retold(note)
            may_follow = retold.line in refused_lines or (refusals and _ABOUT_A_VARIABLE.search(note.message))
            if note.code in _ABOUT_CALLS or not may_follow:
                told.append(retold)
        return list(dict.fromkeys(told))

    def warnings(self, notes: list[Problem]) -> list[Problem]:
        """The compiler has proved that each variable has a value, more exactly than data flow can."""
        kept = [n for n in notes if n.code != "unenforced_keyword" and not _ABOUT_A_VARIABLE.search(n.message)]
        return self.problems(kept, [])

    def _retold(self, note: Problem) -> Problem:
        found = _PATH.fullmatch(note.path)
        if not found or (program := self._programs.get(found[1])) is None:
            return note
        charge(_NOTE_COST)
        node, field = self._nodes.get(found[1] + found[2], "") if found[2] else "", found[3]
        message = self._reworded(note.message, program, field)
        if (place := self._place(program.id, node, field)) is None:
            return Problem(note.code, self._path, message, self._lines.get(program.id, {}).get(node))
        line, column, _ = self._pinned(place, message) if node else place
        return Problem(note.code, self._path, message, line, column)

    def _reworded(self, message: str, program: Program, field: str) -> str:
        lines = self._lines.get(program.id, {})
        message = _NODE.sub(lambda node: f"line {lines[node[1]]}" if node[1] in lines else "a step", message)
        if (
            field in _FIELDS
            and message.startswith((f"`{field}` is", f"`{field}` may be"))
            and ", and it must" in message
        ):
            message = _FIELDS[field] + message.removeprefix(f"`{field}`")
        for ours, theirs in _WORDS.items():
            message = message.replace(ours, theirs)
        message = _STATE_PATH.sub(lambda path: f"`{path_as_written(program, path[1])}`", message)
        return in_script_words(_UNPACKED.sub(r"\1 \2 given ", message))

    def _place(self, work: str, node: str, field: str) -> Place | None:
        """That of the innermost part which has one."""
        if (places := self._places.get(work, {}).get(node)) is None:
            return None
        field = re.sub(r"^(initial|input\.properties)\.", "input.", field).replace("input.fields.", "input.", 1)
        while field not in places:
            field = field.rpartition(".")[0]
        return places[field]

    def _pinned(self, place: Place, message: str) -> Place:
        """A statement may be long, so look in it for the part that the message begins with."""
        if not (subject := _SUBJECT.match(message)):
            return place
        written, key = subject[1].partition("...")[0], subject[2]
        if not written.strip("([{ "):
            return place
        text = "\n".join(self._text[place.line - 1 : place.last_line])
        charge(_SEARCH_COST + len(text) * _CHARACTER_COST)
        pattern = r"(?<![\w.\"'])" + re.escape(written) + (r"\b" if written[-1].isalnum() else "")
        for ending in [rf"""(\.|\[["']){key}\b""", ""] if key else [""]:
            if found := re.compile(pattern + ending).search(text, place.column - 1):
                before = text[: found.start()]
                return Place(place.line + before.count("\n"), len(before) - before.rfind("\n"))
        return place
