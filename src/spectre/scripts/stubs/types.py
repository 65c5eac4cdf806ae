"""JSON Schemas as annotations, and as the classes that those name."""

import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from spectre.analysis.declared import DECIMAL
from spectre.scripts.stubs.quoting import docstring, indented, is_plain_name, literal
from spectre.values.canonical import digest_of
from spectre.values.portable import Value

ANY, ANY_MAP = "Any", "dict[str, Any]"
_SCALARS = {"null": "None", "boolean": "bool", "integer": "int", "number": "float", "string": "str"}
_TIMES = {"date-time": "datetime", "date": "date", "time": "time", "duration": "timedelta"}
_RULES = (
    *("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems", "default"),
)
_DEEPEST, _LONGEST = 12, 20_000
"""Past these an annotation is `Any`. A few references to one another can stand for a huge type."""
_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|\w+')

Schema = dict[str, Value]


class Field(NamedTuple):
    name: str
    annotation: str
    is_required: bool
    about: str


@dataclass
class Side:
    """An operation's input or output, against which its references are resolved."""

    root: Value
    is_input: bool
    known: dict[int, list[str]] = field(default_factory=dict)
    """The alternatives of each part that was met, by its identity."""

    def target(self, reference: Value) -> Value:
        found = self.root if isinstance(reference, str) and reference.partition("/")[0] == "#" else None
        for key in unquote(reference).split("/")[1:] if found else ():
            found = found.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found

    def resolved(self, schema: Value) -> Schema:
        """Past references, and past an `allOf` of one."""
        for _ in range(_DEEPEST):
            match schema:
                case {"properties": _}:
                    break
                case {"$ref": reference}:
                    schema = self.target(reference)
                case {"allOf": [only]}:
                    schema = only
        return schema if isinstance(schema, dict) else {}

    def key(self, schema: Schema) -> str:
        """Equal for schemas that mean the same, in whichever operation."""
        reached: dict[str, Value] = {}
        pending: list[Value] = [own := {name: part for name, part in schema.items() if name != "$defs"}]
        while pending:
            part = pending.pop()
            if isinstance(part, dict) and isinstance(reference := part.get("$ref"), str) and reference not in reached:
                reached[reference] = self.target(reference)
                pending.append(reached[reference])
            pending += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
        return digest_of([self.is_input, own, reached])


class Types:
    """It names each map that has fields, and writes its class later, so that a class may refer to itself."""

    def __init__(self, taken: Collection[str]) -> None:
        self._taken = set(taken)
        self._names: dict[str, str] = {}
        self._unwritten: deque[tuple[str, Schema, Side]] = deque()
        self._aliases: dict[str, str] = {}

    def annotation(self, schema: Value, side: Side, name: str, depth: int = 0) -> str:
        """`name` is for a class whose schema has no title."""
        return " | ".join(self._alternatives(schema, side, name, depth))

    def fields(self, schema: Schema, side: Side, owner: str) -> list[Field]:
        required = schema.get("required", ())
        return [
            Field(name, self.annotation(part, side, f"{owner} {name}"), name in required, about(part, side))
            for name, part in schema.get("properties", {}).items()
        ]

    def unshadowed(self, annotation: str, members: Collection[str]) -> str:
        """In a class with a member called `list`, the type needs another name."""

        def renamed(word: re.Match[str]) -> str:
            return self._aliases.setdefault(word[0], f"_{word[0]}") if word[0] in members else word[0]

        return _WORD.sub(renamed, annotation)

    def classes(self) -> Iterator[list[str]]:
        while self._unwritten:
            name, schema, side = self._unwritten.popleft()
            body = docstring(text) if (text := _description(schema)) else []
            fields = self.fields(schema, side, name.removesuffix("Input"))
            members = {each.name for each in fields if is_plain_name(each.name)}
            for each in fields:
                notes = " ".join(filter(None, ["" if each.is_required else "May be absent.", each.about]))
                if each.name in members:
                    body.append(f"{each.name}: {self.unshadowed(each.annotation, members)}")
                    body += docstring(notes) if notes else []
                else:
                    body += docstring(f"[{literal(each.name)}]: {each.annotation} {notes}", "'")
            yield [f"class {name}(Record):", *indented(body)]
        if self._aliases:
            yield [f"{alias} = {name}" for name, alias in self._aliases.items()]

    def _alternatives(self, schema: Value, side: Side, name: str, depth: int) -> list[str]:
        if depth > _DEEPEST or not (schema := side.resolved(schema)):
            return [ANY]
        if id(schema) not in side.known:
            side.known[id(schema)] = [ANY]  # for a list that holds itself
            found = list(dict.fromkeys(self._read(schema, side, name, depth + 1)))
            if found and ANY not in found and sum(map(len, found)) < _LONGEST:
                side.known[id(schema)] = found
        return side.known[id(schema)]

    def _read(self, schema: Schema, side: Side, name: str, depth: int) -> list[str]:
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        if choices and all(isinstance(choice, str | int | None) for choice in choices):
            return [f"Literal[{', '.join(map(literal, choices))}]"]
        if "properties" not in schema and (options := schema.get("anyOf") or schema.get("oneOf")):
            found = [each for option in options for each in self._alternatives(option, side, name, depth)]
        else:
            kinds = schema.get("type", "object" if "properties" in schema else [])
            kinds = [kinds] if isinstance(kinds, str) else kinds
            found = [each for kind in kinds for each in self._of_kind(kind, schema, side, name, depth)]
        return [*found, "Decimal"] if side.is_input and {"float", "str"} <= set(found) else found

    def _of_kind(self, kind: str, schema: Schema, side: Side, name: str, depth: int) -> list[str]:
        if kind == "object" and schema.get("properties"):
            own = self._class_for(schema, side, name)
            return [own, ANY_MAP] if side.is_input else [own]
        if kind == "object":
            return [f"dict[str, {self.annotation(schema.get('additionalProperties'), side, name, depth)}]"]
        if kind == "array":
            parts = [*schema.get("prefixItems", ()), *([schema["items"]] if schema.get("items") else [])]
            items = dict.fromkeys(each for part in parts for each in self._alternatives(part, side, name, depth))
            item = " | ".join(items) if items and ANY not in items else ANY
            return [f"Sequence[{item}]" if side.is_input else f"list[{item}]"]
        if kind == "string" and side.is_input and (written_as_text := _text_of(schema)):
            return ["str", written_as_text]
        return [_SCALARS.get(kind, ANY)]

    def _class_for(self, schema: Schema, side: Side, name: str) -> str:
        if (key := side.key(schema)) not in self._names:
            words = re.findall(r"[A-Za-z][A-Za-z0-9]*", schema.get("title") or name) or ["Map"]
            stem = "".join(word[0].upper() + word[1:] for word in words)[-60:].lstrip("0123456789")
            stem += "Input" if side.is_input and not stem.endswith("Input") else ""
            own, number = stem, 1
            while own in self._taken or not is_plain_name(own):
                own = f"{stem or 'Map'}{(number := number + 1)}"
            self._taken.add(own)
            self._names[key] = own
            self._unwritten.append((own, schema, side))
        return self._names[key]


def _text_of(schema: Schema) -> str | None:
    """The type that a string stands for."""
    return "Decimal" if schema.get(DECIMAL) else _TIMES.get(schema.get("format", ""))


def _description(schema: Value) -> str:
    return str(schema.get("description", "")).strip() if isinstance(schema, dict) else ""


def about(schema: Value, side: Side) -> str:
    """What an annotation does not say."""
    parts = [schema if isinstance(schema, dict) else {}, own := side.resolved(schema)]
    parts += map(side.resolved, own.get("anyOf", ()))
    notes = [_description(schema) or ("" if "properties" in own else _description(own))]
    for part in [*parts, side.resolved(own.get("items"))]:
        if (kind := _text_of(part)) and not side.is_input:
            notes.append(f"A {kind} as text." if kind != "timedelta" else "An ISO 8601 duration, such as P2D.")
        elif "format" in part and not kind:
            notes.append(f"Format: {part['format']}.")
    shown = [rule for rule in _RULES if side.is_input or rule == "maxItems"]
    rules = {rule: part[rule] for part in parts for rule in shown if rule in part}
    notes.append(", ".join(f"{rule}={literal(value)}" for rule, value in rules.items()))
    return " ".join(dict.fromkeys(filter(None, notes)))
