"""Reading JSON and YAML into portable values."""

import json
from os import PathLike
from typing import Self

from spectre.errors import Invalid
from spectre.values.admission import new_document
from spectre.values.meter import TooCostly
from spectre.values.parsed import ParsedDocument, repeated_key, too_deep
from spectre.values.portable import MAX_DEPTH, MIB, Value, measure, too_large

MAX_DOCUMENT_BYTES = 4 * MIB


def read_file(path: str | PathLike[str], limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(2 * limit + 3)  # enough to pass the limit, in UTF-16 too
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise Invalid.at("", "unreadable", f"cannot read {str(path)!r}: {reason}") from None


def parse(
    text: str | bytes, *, limit: int = MAX_DOCUMENT_BYTES, depth: int = MAX_DEPTH, yaml: bool = True
) -> ParsedDocument:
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
        parsed = ParsedDocument(json.loads(text, object_pairs_hook=_unique))
    except json.JSONDecodeError as error:
        if not yaml:
            raise _not_json(text, error) from None
        parsed = _parse_as_yaml(text, limit, depth, error)
    except RecursionError:
        raise too_deep(None) from None
    except ValueError:
        raise Invalid.at("", "not_portable", "an integer must fit 64 bits") from None
    try:
        measure(parsed.data, limit=limit, depth=depth)
    except Invalid as error:
        (problem,) = parsed.locate(error.problems)
        raise Invalid.at(problem.path or "document", problem.code, problem.message, problem.line) from None
    return parsed


def _unique(pairs: list[tuple[str, Value]]) -> dict[str, Value]:
    result: dict[str, Value] = {}
    for key, value in pairs:
        if key in result:
            raise repeated_key(key, None)
        result[key] = value
    return result


def _not_json(text: str, error: json.JSONDecodeError) -> Invalid:
    message, rest = f"not JSON: {error.msg} at column {error.colno}", text[error.pos : error.pos + 3]
    if rest == "```":
        message += " (take the Markdown fence away)"
    elif rest.startswith(("//", "/*", "#")):
        message += " (JSON has no comments)"
    elif rest.startswith(("]", "}")) and text[: error.pos].rstrip().endswith(","):
        message += " (take the trailing comma away)"
    return Invalid.at("", "syntax", message, error.lineno)


def _parse_as_yaml(text: str, limit: int, depth: int, as_json: json.JSONDecodeError) -> ParsedDocument:
    if text.startswith(("//", "/*"), as_json.pos):  # YAML would take it for part of a key or a value
        raise Invalid.at("", "syntax", "JSON has no comments; take this one away, or begin it with #", as_json.lineno)
    from spectre.values.yaml_reader import parse_yaml  # only a process that reads YAML pays for the import

    return parse_yaml(text, limit, depth)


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
        with new_document(len(text) if isinstance(text, str | bytes) else 0):
            parsed = parse(text)
            try:
                return cls.from_data(parsed.data)
            except TooCostly:
                raise
            except Invalid as error:
                raise Invalid(error.message, code=error.code, problems=parsed.locate(error.problems)) from None

    def to_json(self) -> str:
        return json.dumps(self.to_data(), ensure_ascii=False, separators=(",", ":"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Document) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)
