"""A Skill's script: compiling it into the Skill's document, and keeping its source and lines."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import PurePath
from typing import TYPE_CHECKING

from msgspec.structs import replace

from spectre.errors import Invalid, Problem, Problems
from spectre.program.program import Program
from spectre.program.script_names import PROMPT_PREFIX
from spectre.skills.prompts import Fragment
from spectre.values.admission import admission, allow_for_script
from spectre.values.canonical import digest_of
from spectre.values.portable import Value, to_data

if TYPE_CHECKING:
    from spectre.scripts.compiler import Compiled
    from spectre.scripts.reports import Reporter

_TOO_COSTLY = "the script takes too much work to check; split it, or call its helpers from fewer places"
_DEF = re.compile(rb"^(async )?def \w+\(", re.MULTILINE)


@dataclass
class Script:
    source: str
    lines: dict[str, dict[str, int]]
    """By Work and node."""
    compiled: "Compiled | None" = None
    """None for one that was stored."""
    is_whole: bool = False
    """The document holds nothing else, so a problem needs no path."""
    claims: dict[str, Value] = field(default_factory=dict)
    """What the document said that the script compiles to."""

    @property
    def is_faulty(self) -> bool:
        return bool(self.compiled and self.compiled.problems)

    @property
    def refusals(self) -> list[Problem]:
        return self._placed(self.compiled.problems) if self.compiled else []

    def _placed(self, problems: list[Problem]) -> list[Problem]:
        return [replace(problem, path="" if self.is_whole else "script") for problem in problems]

    def check_claims(
        self, programs: Mapping[str, Program], prompts: Mapping[str, Fragment], problems: Problems
    ) -> None:
        if not self.claims or self.is_faulty:
            return
        own = {name: to_data(each) | {"digest": each.digest} for name, each in prompts.items() if _is_made(name)}
        made = {"programs": [program.to_data() for program in programs.values()], "lines": self.lines, "prompts": own}
        for name, claim in self.claims.items():
            if digest_of(claim) != digest_of(made[name]):
                message = "the script compiles to something else; take this out, and it is made from the script"
                problems.add(name, "script_mismatch", message)

    def retold(self, notes: list[Problem], programs: Mapping[str, Program]) -> list[Problem]:
        """With the problems of its Programs in the script's own terms."""
        return notes and self._reporter(programs).problems(notes, self.compiled.problems if self.compiled else [])

    def retold_warnings(self, notes: list[Problem], programs: Mapping[str, Program]) -> list[Problem]:
        """With the compiler's own before them."""
        own = self._placed(self.compiled.warnings) if self.compiled else []
        return own + self._reporter(programs).warnings(notes) if notes and not self.is_faulty else own

    def _reporter(self, programs: Mapping[str, Program]) -> "Reporter":
        from spectre.scripts.reports import Reporter

        places = self.compiled.places if self.compiled else {}
        return Reporter(programs, self.source, self.lines, places, "" if self.is_whole else "script")


def _is_made(prompt: str) -> bool:
    return prompt.startswith(PROMPT_PREFIX)


def script_id(path: str | PathLike[str]) -> str | None:
    """The stem of a `.py` file."""
    file = PurePath(fspath(path)) if isinstance(path, str | PathLike) else PurePath()
    return file.stem if file.suffix.lower() == ".py" else None


def is_script(text: object) -> bool:
    """No JSON or YAML document of a Skill has a line that begins as a `def` does."""
    encoded = text.encode(errors="replace") if isinstance(text, str) else text
    return isinstance(encoded, bytes) and bool(_DEF.search(encoded.removeprefix(b"\xef\xbb\xbf")))


def script_document(text: str | bytes, id: Value, version: Value = 1) -> dict[str, Value]:
    from spectre.scripts.source import normalized

    return {"id": id, "version": version, "script": normalized(text)}


def with_script_compiled(data: Value, problems: Problems) -> tuple[Value, Script | None]:
    """The document with the Programs and prompts of its script, if it has one. A stored one has them already."""
    if type(data) is not dict:
        return data, None
    if "script" not in data:
        if "lines" in data:
            problems.add("lines", "missing_field", "'lines' needs 'script'")
        return data, None
    if admission().stored:
        return data, Script(data["script"], data["lines"])
    from spectre.scripts.compiler import Compiled, compile_script
    from spectre.scripts.source import normalized

    prompts = data["prompts"] if type(data.get("prompts")) is dict else {}
    declared = {name: prompt for name, prompt in prompts.items() if not _is_made(name)}
    version = data["version"] if type(data.get("version")) in (int, str) else 1
    is_whole = data.keys() <= {"id", "version", "script"}
    try:
        source = normalized(data["script"])
    except Invalid as error:
        source, compiled = "", Compiled(error.problems, [])
    else:
        allow_for_script(len(source), Problem("too_costly", "" if is_whole else "script", _TOO_COSTLY, 1, 1))
        compiled = compile_script(source, version, declared)
    lines = {
        work: {node: places[""].line for node, places in sorted(nodes.items()) if node}
        for work, nodes in sorted(compiled.places.items())
    }
    claims = {name: data[name] for name in ("programs", "lines") if name in data}
    if made := {name: prompt for name, prompt in prompts.items() if _is_made(name)}:
        claims["prompts"] = made
    script = Script(source, lines, compiled, is_whole, claims)
    whole = {"description": compiled.description, **data, "programs": compiled.programs}
    if "prompts" not in data or type(data["prompts"]) is dict:
        whole["prompts"] = declared | compiled.prompts
    return whole, script
