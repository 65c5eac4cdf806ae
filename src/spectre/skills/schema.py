"""The authoring schema: the JSON Schema of a document, for an editor's completions or a model's output."""

from typing import Literal

from spectre.analysis.authoring import HEADING, Schema, count, list_of, program_definitions, record, ref
from spectre.contracts.authority import PRIORITIES, TRUSTS, Authority
from spectre.contracts.operations import Registry
from spectre.skills.prompts import MAX_TOKEN_CAP, PLACEMENTS, TOKEN_CAPS, VISIBILITIES
from spectre.skills.routes import RANKS
from spectre.skills.skill import FIELDS, MAX_ROUTES
from spectre.values.fields import one_of
from spectre.values.portable import copy

_TEXT = {"type": "string"}


def authoring_schema(kind: Literal["program", "skill"], registry: Registry, authority: Authority) -> Schema:
    """The schema covers fields and operations. It cannot express edges, bounds or data flow, which `check` covers."""
    one_of(["program", "skill"])(kind, "kind")
    definitions = program_definitions(registry, authority)
    root = definitions.pop("program") if kind == "program" else _skill()
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": kind.title()}
    schema: Schema = copy(heading | root | {"$defs": definitions})
    return schema


def _skill() -> Schema:
    fields = HEADING | {
        "scopes": list_of(ref("name")),
        "programs": list_of(ref("program")) | {"minItems": 1},
        "script": _TEXT | {"description": "Python source, in place of `programs`. Each `def` is a Work."},
        "lines": {"type": "object", "description": "Made from the script. Leave it out when writing."},
        "prompts": {"type": "object", "additionalProperties": _fragment()},
        "routes": list_of(_route()) | {"maxItems": MAX_ROUTES},
        "examples": record({"positive": list_of(_TEXT), "negative": list_of(_TEXT)})
        | {"description": "Messages that this Skill's routes must take, and must not."},
    }
    either = {"anyOf": [{"required": ["programs"]}, {"required": ["script"]}]}
    return record({name: fields[name] for name in FIELDS}, ["id", "version"]) | either


def _fragment() -> Schema:
    choices = {
        "placement": PLACEMENTS,
        "trust": TRUSTS,
        "visibility": VISIBILITIES,
        "priority": PRIORITIES,
        "budget_class": TOKEN_CAPS,
        "kind": ["static"],
    }
    fields = {
        "template": _TEXT | {"description": "Text with {{placeholders}}."},
        "placeholders": list_of(ref("name", "`input.*` reads the Work's input, and any other name the context.")),
        "token_cap": count(1, MAX_TOKEN_CAP),
        "provenance": {"type": "object"},
        "digest": HEADING["digest"],
    }
    return record(fields | {name: {"enum": list(values)} for name, values in choices.items()}, ["template"])


def _route() -> Schema:
    fields = {
        "id": ref("name"),
        "match": _TEXT | {"description": "A phrase with {placeholders}, which are read as input.params.<name>."},
        "prefix": _TEXT,
        "fallback": {"type": "boolean"},
        "work": ref("name", "A Program's id."),
        "input": ref("input_expression", "The Work's input, from the message {text, meta, params}."),
    }
    rules = [{"required": [rank], "properties": {rank: {"not": {"const": False}}}} for rank in RANKS]
    return record(fields, ["id", "work"]) | {"oneOf": rules}
