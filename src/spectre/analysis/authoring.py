"""A JSON Schema of the Programs that an Authority allows, as `$defs` that a Skill's schema shares."""

from collections.abc import Collection, Mapping
from typing import assert_never, get_args, get_type_hints

from msgspec.structs import asdict

from spectre.analysis.bindings import unsuitable
from spectre.contracts.authority import Authority
from spectre.contracts.operations import Contract, Registry
from spectre.program.expressions import ITEM_SOURCES, LOOP, SOURCES, paths_among
from spectre.program.node_forms import (
    CLASSES,
    ITEM_ERRORS,
    JOINS,
    KINDS,
    MAX_BRANCHES,
    MAX_CONCURRENCY,
    MAX_SIGNALS,
    written_name,
)
from spectre.program.nodes import MAX_TIMEOUT_MS, Constraints, Each, EachWork, Fail, Kind, Node, StepWork, Wait, When
from spectre.program.outline import AUTO, FIELDS, MAX_NODES
from spectre.values import labels
from spectre.values.cost import cost_to_data
from spectre.values.portable import MAX_NAME_LENGTH, Value, encode
from spectre.values.types import NAMED

Schema = dict[str, Value]

_VARIANTS: dict[type[Node], str] = {When: "when", StepWork: "step_work", EachWork: "each_work"}
_DEFAULTED = (
    "join",
    "id",
    "input",
    "output",
    "details",
    "payload",
    "constraints",
    "concurrency",
    "append",
    "continues",
)


def ref(name: str, description: str | None = None) -> Schema:
    return {"$ref": f"#/$defs/{name}"} | ({"description": description} if description else {})


def count(least: int = 1, most: int | None = None) -> Schema:
    return {"type": "integer", "minimum": least} | ({} if most is None else {"maximum": most})


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def record(fields: Mapping[str, Schema], required: Collection[str] = (), *, aliases: bool = False) -> Schema:
    """A map with just these fields. With `aliases`, one that ends in `_ref` may go without that ending."""
    short = {name: name.removesuffix("_ref") for name in required if aliases and name.endswith("_ref")}
    properties = {**fields, **{alias: fields[name] for name, alias in short.items()}}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    either = [{"oneOf": [{"required": [name]}, {"required": [alias]}]} for name, alias in short.items()]
    return (
        schema | {"required": [name for name in required if name not in short]} | ({"allOf": either} if either else {})
    )


HEADING: dict[str, Schema] = {
    "$schema": {"type": "string"},
    "schema_version": {"const": 1},
    "id": ref("name"),
    "version": ref("version"),
    "description": {"type": "string"},
    "metadata": {"type": "object"},
    "digest": {"type": "string", "description": "Checked if present. Leave it out when writing."},
}
_NODE_FIELDS: dict[str, Schema] = {
    **{edge: ref("node_id") for edge in ("id", "next", "on_true", "on_false", "default", "on_timeout")},
    "body": ref("node_id", "The first node of a pass, which leads back to this repeat."),
    "on_error": ref("node_id", "Followed after a definite failure, with {code, message, node} as last_result."),
    "prompt_ref": ref("name", "A key of the Skill's `prompts`."),
    "input": ref("expression", "The operation's input: by default `state`, and for infer nothing."),
    "output": ref("expression", "By default `state`."),
    "items": ref("expression", "A list. A repeat makes one pass per item, with {item, index} at `save_as`."),
    "value": ref("expression"),
    "details": ref("expression"),
    "save_as": ref("path", "Where in the state the result goes: `order` is then read as `state.order`."),
    "save_error_as": ref("path", "Where in the state the error goes. Needs `on_error`."),
    "max_items": count(),
    "max_iterations": count(),
    "concurrency": count(1, MAX_CONCURRENCY),
    "timeout_ms": {"anyOf": [count(1, MAX_TIMEOUT_MS), {"allOf": [ref("expression")], "type": ["string", "object"]}]},
    "until": ref("expression", "A time with an offset, in place of `timeout_ms`."),
    "continues": {
        "type": "boolean",
        "description": "Keep the wait_id of the last wait for the signal, if it timed out.",
    },
    "signals": {
        "type": "object",
        "description": "By name, in place of `signal`. The first to come wins.",
        "additionalProperties": record(
            {"payload": ref("type"), "save_as": ref("path"), "next": ref("node_id")}, ["next"]
        ),
        "minProperties": 1,
        "maxProperties": MAX_SIGNALS,
    },
    "work": ref("name", "A Work of the same Skill by its id, or of another as skill/work. It runs as a child."),
    "join": {"enum": list(JOINS)},
    "branches": {
        "type": "object",
        "additionalProperties": ref("branch"),
        "minProperties": 1,
        "maxProperties": MAX_BRANCHES,
    },
    "when": ref("expression", "A boolean."),
    "key": ref("expression", "Save under this key of the map at `save_as`, or at this index of the list there."),
    "append": {"type": "boolean", "description": "Add the value to the list there."},
    "code": ref("expression", "The error's code, in place of `reason`."),
    "message": ref("expression"),
    "on_item_error": {
        "enum": list(ITEM_ERRORS),
        "description": "With collect, each result is {ok: true, value} or {ok: false, error}.",
    },
    "description": {"type": "string"},
    "cases": {"type": "object", "additionalProperties": ref("node_id"), "minProperties": 1},
    "signal": ref("name"),
    "payload": ref("type"),
    "reason": ref("name", "The error's code."),
    "constraints": ref("constraints"),
}


def program_definitions(registry: Registry, authority: Authority) -> dict[str, Schema]:
    """The `$defs`, among them `program`. A kind of node that no allowed operation suits is left out."""
    allowed = [
        contract
        for name, contract in sorted(registry.contracts.items())
        if not authority.objection(name, contract.side_effect) and authority.max_calls.get(name) != 0
    ]
    suited = {use: [each for each in allowed if not unsuitable(each, use)] for use in (*KINDS, "migration")}
    classes = [
        each
        for each in CLASSES
        if (suited[each.kind] or "operation_ref" not in each.__struct_fields__)
        and (authority.formulas or each is not When)
    ]
    kinds = {_VARIANTS.get(each, each.kind): each for each in classes}
    calling = [each.kind for each in classes if "operation_ref" in each.__struct_fields__]
    name = {"type": "string", "minLength": 1, "maxLength": MAX_NAME_LENGTH}
    numbered = {contract.name: f"operation_{index}" for index, contract in enumerate(allowed)}
    return {
        "program": _program(authority, [contract.name for contract in suited["migration"]]),
        "node": {"anyOf": [ref(f"{kind}_node") for kind in kinds]},
        **{f"{kind}_node": _node(kinds[kind]) for kind in kinds},
        **{f"{use}_operation": {"anyOf": [ref(numbered[each.name]) for each in suited[use]]} for use in calling},
        **{numbered[contract.name]: _operation(contract, authority) for contract in allowed},
        "expression": _expression("expression", SOURCES, authority),
        "item_expression": _expression("item_expression", ITEM_SOURCES, authority),
        "input_expression": _expression("input_expression", ["input", LOOP], authority),
        "label_expression": _expression("label_expression", ["input"], authority),
        "branch": _branch([numbered[each.name] for each in suited["parallel"]]),
        "constraints": _constraints(registry),
        "path": {"anyOf": [{"type": "string", "minLength": 1}, list_of({"type": ["string", "integer"]})]},
        "type": {
            "anyOf": [{"enum": [*NAMED, "binary"]}, {"type": ["object", "boolean"], "description": "A JSON Schema."}]
        },
        "name": name,
        "node_id": name | {"description": "A node's id."},
        "version": {"anyOf": [count(0), ref("name")]},
    }


def _program(authority: Authority, migrators: list[str]) -> Schema:
    limits = asdict(authority.limits)
    budget = {name: count(0 if name == "retries" else 1, most) for name, most in limits.items()}
    budget["cost"] = {"type": ["number", "string"], "minimum": 0, "maximum": float(cost_to_data(limits["cost"]))}
    migration = {"from": ref("version"), "to": ref("version"), "operation_ref": {"enum": migrators}}
    listed = list_of({"allOf": [ref("node")], "required": ["id"]}) | {"minItems": 1, "maxItems": MAX_NODES}
    by_id = {"type": "object", "additionalProperties": ref("node"), "minProperties": 1, "maxProperties": MAX_NODES}
    fields = HEADING | {
        "entry": ref("node_id", "The first node."),
        "input": ref("type", "By default `any`. With a JSON Schema, the paths that read it are checked."),
        "output": ref("type", "The type of the result."),
        "state": ref("type", "By default `map`."),
        "update": ref("type", "The type of an amendment's changes."),
        "initial": ref("input_expression", "The first state: by default the input."),
        "labels": {
            "type": "object",
            "description": "Short strings by which a loop is found. Null gives no label.",
            "propertyNames": {"minLength": 1, "maxLength": labels.MAX_NAME_LENGTH, "not": {"const": labels.SCHEDULE}},
            "additionalProperties": ref("label_expression"),
            "maxProperties": labels.MAX_LABELS,
        },
        "nodes": {"anyOf": [listed, by_id], "description": "Each must be reachable, and able to reach an end."},
        "budget": {
            "anyOf": [record(budget, ["steps", "attempts"]), {"const": AUTO}],
            "description": "`steps` counts visits to step, decide, infer, set, wait and each item; "
            "`attempts`, dispatches. `auto` takes the host's limits.",
        },
        "mutable_paths": list_of(ref("path")) | {"description": "What the host may amend in the state."},
        "migrations": list_of(record(migration, migration, aliases=True)) if migrators else {"const": []},
        "security": {"enum": [{}, []]},
    }
    return record({name: fields[name] for name in FIELDS}, ["id", "version", "entry", "budget", "nodes"])


def _node(kind: type[Node]) -> Schema:
    own = _NODE_FIELDS | {"operation_ref": ref(f"{kind.kind}_operation")}
    if kind in (Each, EachWork):
        own["input"] = ref("item_expression", "Each call's input: by default `item`.")
    hints = {name: hint for name, hint in get_type_hints(kind).items() if name in kind.__struct_fields__}
    required = [name for name, hint in hints.items() if type(None) not in get_args(hint) and name not in _DEFAULTED]
    fields = {"kind": {"const": kind.kind}} | {written_name(kind.kind, name): own[name] for name in hints}
    names = ["kind", *(written_name(kind.kind, name) for name in required)]
    schema = record(fields, names, aliases=True) | {"description": _description(kind.kind)}
    if either := {Wait: ("next", "signals"), Fail: ("reason", "code")}.get(kind):
        schema["oneOf"] = [{"required": [name]} for name in either]
    return schema


def _branch(operations: list[str]) -> Schema:
    forms = [record({"work": _NODE_FIELDS["work"], "input": ref("expression")}, ["work"])]
    if operations:
        fields = {"operation_ref": {"anyOf": list(map(ref, operations))}, "input": ref("expression")}
        forms.append(record(fields, ["operation_ref"], aliases=True))
    return {"anyOf": forms}


def _description(kind: Kind) -> str:
    match kind:
        case "step":
            return "Call an operation, or run a Work as a child."
        case "decide":
            return "Branch on `when`, or on a pure operation that returns a boolean. Leaves last_result alone."
        case "infer":
            return "Call a cognitive operation with a prompt of the enclosing Skill."
        case "each":
            return "Call an operation or run a Work for each item, in parallel. The result is the list of results."
        case "parallel":
            return (
                "Run branches side by side. `all` gives a map by name, and `first` the first success as {name, value}."
            )
        case "set":
            return "Save a value in the state."
        case "repeat":
            return "Go to `body` until the count is used up, then to `next`. The only way to make a cycle."
        case "switch":
            return "Branch on a string."
        case "wait":
            return "Wait for a signal or, with none, until its deadline."
        case "complete":
            return "End with a value."
        case "fail":
            return "End as failed."
        case _:
            assert_never(kind)


def _operation(contract: Contract, authority: Authority) -> Schema:
    most = authority.max_calls.get(contract.name)
    lines = [
        contract.description,
        f"Side effect: {contract.side_effect}. Cost: {contract.cost}. Attempts: up to {contract.retry.max_attempts}.",
        "" if most is None else f"Calls in one loop: at most {most}.",
        f"Input: {encode(contract.input_schema).decode() if contract.input_schema else 'any'}",
        f"Output: {encode(contract.output_schema).decode() if contract.output_schema else 'any'}",
    ]
    return {"const": contract.name, "description": "\n".join(filter(None, lines))}


def _expression(name: str, names: Collection[str], authority: Authority) -> Schema:
    sources = paths_among(names)
    formulas = [
        {
            "type": "string",
            "pattern": "^=",
            "description": f"A formula: = and a Python expression over {', '.join(names)}.",
        },
        record({"kind": {"const": "formula"}, "tree": {"type": "array"}}, ["kind", "tree"]),
    ]
    fields = {"type": "object", "additionalProperties": ref(name)}
    path = {"type": "string", "pattern": rf"^({'|'.join(sources)})(\.[^.]+)*\??$"}
    source = {"source": {"enum": list(sources)}, "path": ref("path"), "default": {}}
    return {
        "description": (
            f"A string is a dotted path from {', '.join(sources)}; a final ? gives null where it is missing. "
            'Text must be written {"fixed": "text"}. Other maps and lists are built from expressions.'
        ),
        "anyOf": [
            path,
            *(formulas if authority.formulas else ()),
            {"type": ["number", "boolean", "null"]},
            record({"fixed": {}}, ["fixed"]),
            fields,
            list_of(ref(name)),
            record({"kind": {"const": "source"}} | source, ["kind", "source"]),
            record({"kind": {"const": "fixed"}, "value": {}}, ["kind", "value"]),
            record({"kind": {"const": "object"}, "fields": fields}, ["kind", "fields"]),
            record({"kind": {"const": "list"}, "items": list_of(ref(name))}, ["kind", "items"]),
        ],
    }


def _constraints(registry: Registry) -> Schema:
    profiles = [profile.id for profile in registry.profiles]
    plain = {int: count(), bool: {"type": "boolean"}, str: {"enum": profiles} if profiles else ref("name")}
    kinds = {name: get_args(hint)[0] for name, hint in get_type_hints(Constraints).items()}
    return record({name: plain.get(kind) or {"enum": list(get_args(kind))} for name, kind in kinds.items()})
