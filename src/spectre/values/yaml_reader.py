"""Reading YAML: the scalars of version 1.2, anchors and merge keys, and no tags."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from spectre.errors import Invalid, Problem, join, quote
from spectre.values.meter import charge
from spectre.values.parsed import ParsedDocument, repeated_key, too_deep
from spectre.values.portable import Value, too_large

_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in [("null", None), ("true", True), ("false", False)]
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<special>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)
_HINTS = {
    "```": "take the Markdown fence away",
    "\t": "there is a tab here; indent with spaces",
    "\u00a0": "there is a non-breaking space here; type a plain one",
    ": =": "put a formula in quotes",
}
"""What a syntax error most likely comes from, by what stands on its line or the one before."""
_LINE_BREAK = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]")
_IDLE_TABS = re.compile(r"^[ \t]+(?=\r?$)|^\t[ \t]*(?=#)", re.MULTILINE)
"""On an otherwise empty line or before a comment. YAML allows them there, and libyaml does not."""
_NUMBER_SIGN = re.compile(r" #\d")
_MERGE = "<<"
_LEAST_ENTRY_BYTES = 5
_MOST_WARNINGS = 100
_EVENT_UNITS = 4_000


def parse_yaml(text: str, limit: int, depth: int) -> ParsedDocument:
    try:
        try:
            return _Builder(text, limit, depth).build()
        except yaml.scanner.ScannerError:
            if "\t" not in text:
                raise
            text = _IDLE_TABS.sub("", text)  # only now, since in a block of text such a tab is content
            return _Builder(text, limit, depth).build()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and can meet its own limit before ours
            raise too_deep(line) from None
        near = "\n".join(_LINE_BREAK.split(text, line)[max(line - 2, 0) : line])
        hint = next((f"({hint})" for mark, hint in _HINTS.items() if mark in near), None)
        raise Invalid.at("", "syntax", " ".join(filter(None, [error.problem, error.context, hint])), line) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Invalid.at("", "syntax", str(error).splitlines()[0], line) from None


@dataclass(slots=True)
class _Open:
    """A map or list that is being read."""

    container: Value
    anchor: str | None
    name: str | int
    """Its key or index in its parent."""
    has_merge_key: bool = False


class _Builder:
    """Builds a value from the parser's events."""

    def __init__(self, text: str, limit: int, depth: int) -> None:
        self.text, self.limit, self.depth = text, limit, depth
        self.document = ParsedDocument()
        self.open: list[_Open] = []
        self.anchors: dict[str, Value] = {}
        self.key: str | None = None
        """The key whose value comes next."""
        self.merged: list[Value] = []
        """Kept alive, so that no later map or list gets an `id` that `lines` already has."""
        self.merged_entries = 0

    def build(self) -> ParsedDocument:
        for event in yaml.parse(self.text, Loader=yaml.CBaseLoader):
            charge(_EVENT_UNITS)
            self._take(event)
        return self.document

    def _take(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if getattr(event, "tag", None):
            raise Invalid.at("", "yaml_tag", f"the tag {quote(event.tag)} is not allowed; documents are data", line)
        match type(event):
            case yaml.ScalarEvent:
                value = event.value if event.style else self._unquoted(event, line)
                self.anchors[event.anchor] = value
                self._add(value, line)
            case yaml.MappingStartEvent | yaml.SequenceStartEvent:
                if len(self.open) >= self.depth:
                    raise too_deep(line)
                opened = _Open({} if type(event) is yaml.MappingStartEvent else [], event.anchor, self._next_name())
                self._add(opened.container, line)
                self.open.append(opened)
            case yaml.MappingEndEvent | yaml.SequenceEndEvent:
                if self.open[-1].has_merge_key:
                    self._merge(self.open[-1].container)
                closed = self.open.pop()
                if closed.anchor:
                    self.anchors[closed.anchor] = closed.container
            case yaml.AliasEvent:
                if event.anchor not in self.anchors:
                    raise Invalid.at("", "syntax", f"no finished value has the anchor {quote(event.anchor)}", line)
                self._add(self.anchors[event.anchor], line)

    def _unquoted(self, event: Any, line: int) -> Value:
        text = event.value
        if self.key is None and self.open and type(self.open[-1].container) is dict:  # a key, which is always text
            if text == _MERGE:
                self.open[-1].has_merge_key = True
            return text
        value = _scalar(text, line)
        if not text and self.open:
            message = "is left blank, so it is null; give it a value, write `null`, or take it away"
            self._warn("blank_value", self._next_name(), message, line)
        elif type(value) is int and text[0] == "0" and text[1:].isdigit():
            self._warn("unlikely_value", self._next_name(), f"is the number {value}; to keep its zeros, quote it", line)
        elif type(value) is str and _NUMBER_SIGN.match(self.text, event.end_mark.index):
            self._warn("unlikely_value", self._next_name(), "ends at the #, which begins a comment; quote it", line)
        return value

    def _merge(self, target: dict[str, Value]) -> None:
        """The map's own keys win, and then those of the earlier of several merged maps."""
        given = target[_MERGE]
        sources = given if type(given) is list else [given]
        self._count_merged(len(sources))
        if not sources or any(type(source) is not dict for source in sources):
            message = "is an ordinary key here, since only maps can be merged, as in `<<: *defaults`"
            self._warn("unlikely_value", _MERGE, message, self.document.lines[id(target), _MERGE])
            return
        self._count_merged(sum(map(len, sources)))
        self.merged.append(target.pop(_MERGE))
        own = dict(target)
        target.clear()
        for source in [*reversed(sources), own]:
            target.update(source)

    def _count_merged(self, entries: int) -> None:
        """Merging copies, so a short text could otherwise take time and memory that grow with its square."""
        charge(entries * _EVENT_UNITS // 40)
        self.merged_entries += entries
        if self.merged_entries * _LEAST_ENTRY_BYTES > self.limit:
            raise too_large("document", self.limit)

    def _next_name(self) -> str | int:
        if self.open and type(self.open[-1].container) is list:
            return len(self.open[-1].container)
        return self.key or ""

    def _warn(self, code: str, name: str | int, message: str, line: int) -> None:
        if len(self.document.warnings) < _MOST_WARNINGS:
            path = join(*(str(part)[:200] for part in [*(each.name for each in self.open), name]))
            self.document.warnings.append(Problem(code, path, message, line))

    def _add(self, value: Value, line: int) -> None:
        if not self.open:
            if value is not None:
                if self.document.data is not None:
                    raise Invalid.at("", "syntax", "a file holds one document, and a second starts here", line)
                self.document.data = value
            return
        parent = self.open[-1].container
        if type(parent) is list:
            self.document.lines[id(parent), str(len(parent))] = line
            parent.append(value)
        elif self.key is not None:
            parent[self.key], self.key = value, None
        elif type(value) is not str:
            raise Invalid.at("", "syntax", "a key must be a string; quote text that starts with '{{'", line)
        elif value in parent:
            raise repeated_key(value, line)
        else:
            self.key = value
            self.document.lines[id(parent), value] = line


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
