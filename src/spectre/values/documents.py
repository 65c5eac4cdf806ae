"""Reading JSON and YAML into portable values."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Self

from msgspec.structs import replace

from spectre.errors import Invalid, Problem, quote
from spectre.values.paths import MISSING, child
from spectre.values.portable import MAX_DEPTH, MIB, Value, measure, too_large

MAX_DOCUMENT_BYTES = 4 * MIB

_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in [("null", None), ("true", True), ("false", False)]
    for spelling in (word, word.title(), word.upper())
}
_STRAYS = {
    "```": "(take the Markdown fence away)",
    "\t": "(there is a tab here; indent with spaces)",
    "\u00a0": "(there is a non-breaking space here; type a plain one)",
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<special>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)


@dataclass
class Source:
    """A parsed document that remembers its lines."""

    data: Value = None
    lines: dict[tuple[int, str], int] = field(default_factory=dict)

    def locate(self, problems: Iterable[Problem]) -> list[Problem]:
        return [replace(problem, line=problem.line or self._line(problem.path)) for problem in problems]

    def _line(self, path: str) -> int | None:
        """The line of the deepest part of a path that was written down."""
        value, line, pending = self.data, 1 if self.lines else None, []
        for part in path.split("."):
            pending.append(part)  # a key may itself hold dots
            key = ".".join(pending)
            if child(value, key) is MISSING:
                key = key.removesuffix("_ref")
            if (inner := child(value, key)) is not MISSING:
                value, line, pending = inner, self.lines.get((id(value), key), line), []
        return line


def read_file(path: str | PathLike[str], limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(2 * limit + 3)  # enough to pass the limit, in UTF-16 too
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise Invalid.at("", "unreadable", f"cannot read {str(path)!r}: {reason}") from None


def parse(text: str | bytes, *, limit: int = MAX_DOCUMENT_BYTES, depth: int = MAX_DEPTH, yaml: bool = True) -> Source:
    """Parse JSON or, unless `yaml` is false, YAML."""
    if not isinstance(text, str | bytes):
        raise Invalid.at("", "wrong_type", "a document must be text or bytes; load data with from_data")
    if len(text) > 2 * limit + 2:
        raise too_large("document", limit)
    try:
        text = text.decode(json.detect_encoding(text)) if isinstance(text, bytes) else text.removeprefix("\ufeff")
        if len(text.encode()) > limit:
            raise too_large("document", limit)
    except UnicodeError as error:
        raise Invalid.at("", "invalid_encoding", f"the text is not Unicode; save it as UTF-8 ({error})") from None
    if not text.strip():
        raise Invalid.at("", "syntax", "the document is empty")
    try:
        source = Source(json.loads(text, object_pairs_hook=_unique))
    except json.JSONDecodeError as error:
        if not yaml:
            raise Invalid.at("", "syntax", f"not JSON: {error.msg} at column {error.colno}", error.lineno) from None
        source = _parse_yaml(text, depth)
    except RecursionError:
        raise _too_deep(None) from None
    except ValueError:
        raise Invalid.at("", "not_portable", "an integer must fit 64 bits") from None
    try:
        measure(source.data, limit=limit, depth=depth)
    except Invalid as error:
        (problem,) = source.locate(error.problems)
        raise Invalid.at(problem.path or "document", problem.code, problem.message, problem.line) from None
    return source


def _unique(pairs: list[tuple[str, Value]]) -> dict[str, Value]:
    result: dict[str, Value] = {}
    for key, value in pairs:
        if key in result:
            raise _repeated(key, None)
        result[key] = value
    return result


def _repeated(key: str, line: int | None) -> Invalid:
    return Invalid.at("", "duplicate_key", f"the key {quote(key)} appears twice", line)


def _too_deep(line: int | None) -> Invalid:
    return Invalid.at("document", "too_deep", f"is nested deeper than the limit of {MAX_DEPTH}", line)


def _parse_yaml(text: str, depth: int) -> Source:
    import yaml  # only a process that reads YAML pays for the import

    builder = _Builder(depth)
    try:
        for event in yaml.parse(text, Loader=yaml.CBaseLoader):
            builder.take(type(event).__name__, event)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and can meet its own limit before ours
            raise _too_deep(line) from None
        near = text.split("\n", line or 0)[max((line or 0) - 2, 0) : line]
        advice = next((hint for mark, hint in _STRAYS.items() if any(mark in each for each in near)), None)
        raise Invalid.at("", "syntax", " ".join(filter(None, [error.problem, error.context, advice])), line) from None
    except yaml.YAMLError as error:
        raise Invalid.at("", "syntax", str(error).splitlines()[0]) from None
    return builder.source


class _Builder:
    """Builds a value from YAML events, with the scalars of YAML 1.2 and no tags."""

    def __init__(self, depth: int) -> None:
        self.source = Source()
        self.depth = depth
        self.open: list[tuple[Value, str | None]] = []
        self.anchors: dict[str, Value] = {}
        self.key: str | None = None

    def take(self, kind: str, event: Any) -> None:
        line = event.start_mark.line + 1
        if getattr(event, "tag", None):
            raise Invalid.at("", "yaml_tag", f"the tag {quote(event.tag)} is not allowed; documents are data", line)
        match kind:
            case "ScalarEvent":
                wants_key = self.key is None and self.open and type(self.open[-1][0]) is dict
                value = event.value if event.style or wants_key else _scalar(event.value, line)
                self.anchors[event.anchor] = value
                self._add(value, line)
            case "MappingStartEvent" | "SequenceStartEvent":
                if len(self.open) >= self.depth:
                    raise _too_deep(line)
                container: Value = {} if kind == "MappingStartEvent" else []
                self._add(container, line)
                self.open.append((container, event.anchor))
            case "MappingEndEvent" | "SequenceEndEvent":
                container, anchor = self.open.pop()
                if anchor:
                    self.anchors[anchor] = container
            case "AliasEvent":
                if event.anchor not in self.anchors:
                    raise Invalid.at("", "syntax", f"no finished value has the anchor {quote(event.anchor)}", line)
                self._add(self.anchors[event.anchor], line)

    def _add(self, value: Value, line: int) -> None:
        if not self.open:
            if self.source.data is not None and value is not None:
                raise Invalid.at("", "syntax", "a file holds one document, and a second starts here", line)
            self.source.data = self.source.data if value is None else value
            return
        parent = self.open[-1][0]
        if type(parent) is list:
            self.source.lines[id(parent), str(len(parent))] = line
            parent.append(value)
        elif self.key is not None:
            parent[self.key], self.key = value, None
        elif type(value) is not str:
            raise Invalid.at("", "syntax", "a key must be a string; quote text that starts with '{{'", line)
        elif value in parent:
            raise _repeated(value, line)
        else:
            self.key = value
            self.source.lines[id(parent), value] = line


def _scalar(text: str, line: int) -> Value:
    if text in _WORDS:
        return _WORDS[text]
    if not (match := _NUMBER.fullmatch(text)):
        return text
    if match.lastgroup in ("float", "special"):
        return float(text.replace(".", "") if match.lastgroup == "special" else text)
    if len(text) > 100:
        raise Invalid.at("", "not_portable", "an integer must fit 64 bits", line)
    return int(text, 10 if match.lastgroup == "decimal" else 0)


class Document:
    """The ways in and out that Programs and Skills share."""

    digest: str

    @classmethod
    def from_data(cls, data: Value) -> Self:
        raise NotImplementedError

    def to_data(self) -> dict[str, Value]:
        raise NotImplementedError

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a JSON or YAML file."""
        return cls.parse(read_file(path))

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        """Read JSON or YAML text."""
        source = parse(text)
        try:
            return cls.from_data(source.data)
        except Invalid as error:
            raise Invalid(error.message, code=error.code, problems=source.locate(error.problems)) from None

    def to_json(self) -> str:
        return json.dumps(self.to_data(), ensure_ascii=False, separators=(",", ":"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Document) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)
