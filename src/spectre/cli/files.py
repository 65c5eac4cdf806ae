"""What users hand in and take out: JSON arguments, times, Programs and Skills, and files to write."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from spectre import Agent, Invalid, Problem, Program, Skill
from spectre.cli.output import Output
from spectre.errors import quote
from spectre.skills.checking import CheckResult
from spectre.skills.scripted import is_script, script_document, script_id
from spectre.skills.skill import is_skill
from spectre.values.documents import MAX_DOCUMENT_BYTES, parse, read_file
from spectre.values.portable import MAX_VALUE_BYTES, Value
from spectre.views.text import count

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def read(name: str, limit: int | None) -> bytes:
    """A file or, for `-`, standard input. Checkpoints and recordings have no limit."""
    if limit is not None and name != "-":
        return read_file(name, limit)
    try:
        if name != "-":
            return Path(name).read_bytes()
        return sys.stdin.buffer.read(-1 if limit is None else 2 * limit + 3)  # UTF-16 may take twice the bytes
    except OSError as error:
        raise Invalid.at("", "unreadable", f"cannot read {name!r}: {error.strerror}") from None


def json_argument(text: str, option: str) -> Value:
    """JSON itself, `@file`, or `-` for standard input."""
    inline = text != "-" and not text.startswith("@")
    source = text if inline else read(text.removeprefix("@"), MAX_VALUE_BYTES)
    try:
        return parse(source, limit=MAX_VALUE_BYTES, yaml=False).data
    except Invalid as error:
        hint = """; write JSON in single quotes, as '{"id": 7}' or '"text"', or give @file"""
        message = f"{option}: {error.message}{hint if inline and error.code == 'syntax' else ''}"
        raise Invalid(message, code=error.code, problems=error.problems) from None


def optional_json(text: str | None, option: str) -> Value:
    return None if text is None else json_argument(text, option)


def assignment(text: str, option: str, form: str) -> tuple[str, Value]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise Invalid(f"{option} takes {form}, not {quote(text)}", code="usage")
    return name, json_argument(value, f"{option} {name}")


def time_argument(text: str | None, option: str) -> datetime | None:
    """An ISO date or time, local unless it has an offset, or an age such as `30d`."""
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        if age := re.fullmatch(r"([0-9]+)([smhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        return datetime.fromisoformat(text).astimezone()
    message = f"{option} takes a date or time such as 2027-01-31T09:00, or an age such as 30d, not {quote(text)}"
    raise Invalid(message, code="usage")


class AuthoredFile:
    """A file with a script, a Program or a Skill. Its text is kept, to show the lines that have problems."""

    def __init__(self, name: str) -> None:
        self.name, self.text = name, read(name, MAX_DOCUMENT_BYTES)
        self.script_id = "script" if name == "-" and is_script(self.text) else script_id(name)

    def check(self, agent: Agent) -> CheckResult:
        if self.script_id is None:
            return agent.check(self.text)
        try:
            return agent.check(script_document(self.text, self.script_id))
        except Invalid as error:
            return CheckResult(False, error.problems)

    def load(self, agent: Agent | None) -> Program | Skill:
        """With an Agent it runs the whole check, so that unknown operations are reported along with malformed nodes."""
        if agent and not (result := self.check(agent)).ok:
            raise RefusedFile(self, result.problems)
        try:
            if self.script_id is not None:
                return Skill.from_script(self.text, id=self.script_id)
            return Skill.parse(self.text) if is_skill(parse(self.text).data) else Program.parse(self.text)
        except Invalid as error:
            raise RefusedFile(self, error.problems) from None

    def load_beside_others(self, agent: Agent) -> Program | Skill:
        """Like `load`, but it may run the Works of other Skills. Mounting checks those names."""
        if any(problem.code != "unknown_work" for problem in self.check(agent).problems):
            return self.load(agent)
        return self.load(None)

    def lines(self) -> list[str]:
        return re.split(r"\r\n?|\n", self.text.decode(json.detect_encoding(self.text), errors="replace"))


class RefusedFile(Invalid):
    def __init__(self, file: AuthoredFile, problems: Iterable[Problem]) -> None:
        problems = list(problems)
        super().__init__(f"{file.name} has {count(len(problems), 'problem')}", problems=problems)
        self.file = file


def program_in(document: Program | Skill, work: str | None) -> Program:
    """The Program itself, a Skill's only Work, or the one named."""
    if isinstance(document, Program):
        programs = {document.id: document}
    else:
        programs = {name: document.programs[name] for name in document.works}
    if work is None and len(programs) == 1:
        (work,) = programs
    if work not in programs:
        raise Invalid(f"choose a Work with --work: {', '.join(map(quote, programs))}", code="unknown_work")
    return programs[work]


def deliver(out: Output, text: str, path: str | None) -> None:
    """Print the text or, given a path, write it there atomically, in a file that only its owner can read."""
    if path in (None, "-"):
        out.write(text)
        return
    save(str(path), text)
    out.say(f"Wrote {path}")
    out.document({"written": path})


def save(path: str, text: str, mode: int = 0o600) -> None:
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
            target.write_text(text, encoding="utf-8")
        else:
            _replace(target, text, mode)
    except OSError as error:
        raise Invalid(f"cannot write {path!r}: {error.strerror}", code="unwritable") from None


def _replace(target: Path, text: str, mode: int) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".spectre-") as folder:
        descriptor, draft = tempfile.mkstemp(dir=folder)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        os.chmod(draft, mode)
        os.replace(draft, target)
