"""What the checks say of a script's Programs, said of the script."""

import re
from collections.abc import Mapping

from spectre.errors import Problem
from spectre.program.program import Program
from spectre.program.script_names import in_script_words, name_and_owner
from spectre.scripts.source import Place

_ABOUT_CALLS = ("unknown_operation", "authority_denied", "wrong_operation_kind", "not_pure")
_ABOUT_DOCUMENTS = ("unlikely_path", "unfilled_placeholder", "unenforced_keyword")
"""Warnings of mistakes that only the author of a document can make."""
_PATH = re.compile(r"(programs\.\d+)(\.nodes\.\d+)?\.?(.*)", re.DOTALL)
_STATE_PATH = re.compile(r"'state\.([^']*)'")
_RUNS_OUT_AT = re.compile(r"(?:(?<=it can run out at )|(?<=longest loop is at ))'([^']*)'")
_WORDS = {
    "this token of a stored formula is nested deeper than the limit of 64": "this nests too deeply; save a part first",
    "so it needs an `infer` node": "so write infer(operation, prompt, input)",
    "is not cognitive; use `step`": "is not cognitive; call it directly",
    "which only a `step` may do": "so it cannot run beside other calls; call it in a `for` loop",
    "formulas, or a `decide` with `when`; use a registered operation": "formulas, so a script may only pass values on",
    "`items` has more than": "there are more items than the bound of",
    "`items`": "what the loop goes through",
    "the output": "the returned value",
    "`when`": "the test",
}


class Reporter:
    def __init__(
        self,
        programs: Mapping[str, Program],
        lines: Mapping[str, Mapping[str, int]],
        places: Mapping[str, Mapping[str, Mapping[str, Place]]],
        path: str,
    ) -> None:
        """A stored script has only its `lines`. `path` is the script's in its document."""
        self._programs = {program.at: program for program in programs.values()}
        self._nodes = {at: node for program in programs.values() for node, at in program.places.items()}
        self._lines, self._places, self._path = lines, places, path

    @staticmethod
    def about_calls(notes: list[Problem]) -> list[Problem]:
        return [note for note in notes if note.code in _ABOUT_CALLS]

    def retold(self, notes: list[Problem], are_warnings: bool) -> list[Problem]:
        """A helper's fault is found wherever it is called, and is told once."""
        kept = [note for note in notes if not (are_warnings and _is_idle(note))]
        return list(dict.fromkeys(map(self._retold, kept)))

    def _retold(self, note: Problem) -> Problem:
        found = _PATH.fullmatch(note.path)
        if not found or (program := self._programs.get(found[1])) is None:
            return note
        node = self._nodes.get(found[1] + found[2], "") if found[2] else ""
        line, column = self._place(program.id, node, found[3])
        message = _RUNS_OUT_AT.sub(lambda at: f"line {self._place(program.id, at[1], '')[0]}", note.message)
        message = _STATE_PATH.sub(lambda path: f"`{_as_written(path[1])}`", message)
        for ours, theirs in _WORDS.items():
            message = message.replace(ours, theirs)
        return Problem(note.code, self._path, in_script_words(message), line, column)

    def _place(self, work: str, node: str, field: str) -> tuple[int | None, int | None]:
        places = self._places.get(work, {}).get(node)
        if places is None:
            return self._lines.get(work, {}).get(node), None
        field = re.sub(r"^(initial|input\.properties)(\.fields)?\.", "input.", field)
        return places[max((key for key in places if f"{field}.".startswith(f"{key}.") or not key), key=len)]


def _is_idle(warning: Problem) -> bool:
    """The compiler has proved that each variable has a value, more exactly than data flow can."""
    about_a_variable = re.search(r"'state' may have no|`state` may have no", warning.message)
    return warning.code in _ABOUT_DOCUMENTS or bool(about_a_variable)


def _as_written(path: str) -> str:
    return name_and_owner(path)[0]
