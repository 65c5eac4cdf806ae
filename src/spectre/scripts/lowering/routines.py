"""A whole `def`, with its input and its output."""

from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Node
from spectre.scripts.annotations import or_none, read_annotation
from spectre.scripts.graph import Kind, Routine, Variable, compare
from spectre.scripts.lowering import calls, statements
from spectre.scripts.lowering.builder import Builder, Script
from spectre.scripts.module import Function, description_of
from spectre.scripts.source import Place
from spectre.values.portable import Value

_INPUT = tree.Root("input")
_KINDS: dict[str, Kind] = {"string": "text", "array": "list", "object": "dict"}
_KINDS |= dict.fromkeys(["integer", "number", "boolean"], "scalar")


def lower_constants(script: Script) -> None:
    build = Builder(script, Place(1, 1))
    for name, expression in script.module.constants.items():
        script.constants[name] = calls.constant(build, expression)


def lower_routine(script: Script, function: Function, child_id: str | None = None) -> Routine:
    """With no `child_id`, it is a Work that a host starts."""
    build = Builder(script, script.source.place(function.syntax), is_child=child_id is not None)
    routine = Routine(child_id or function.name, build.entry, is_child=build.is_child)
    build.frame = calls.frame_for(function, None)
    if build.is_child:
        values: dict[str, Node] = {name: tree.Unpack(tree.Attribute(_INPUT, name)) for name in function.parameters}
    else:
        routine.heading["input"], values = _input(build, function)
        result = read_annotation(function.syntax.returns, script.source, is_result=True)
        routine.heading["output"] = result.schema or "any"
    routine.heading["description"] = description_of(function.syntax)
    for name, value in values.items():
        variable = build.frame.names[name]
        assert isinstance(variable, Variable)
        routine.parameters[variable] = value
        schema = {} if build.is_child else routine.heading["input"]["properties"][name]
        if schema.get("type") in _KINDS and function.parameters[name][1] is None and isinstance(value, tree.Attribute):
            routine.declared_kinds[variable] = _KINDS[schema["type"]]
    statements.block(build, function.body)
    statements.give_back(build, NONE)
    return routine


def _input(build: Builder, function: Function) -> tuple[Value, dict[str, Node]]:
    """The input's type, and each parameter's first value."""
    properties, required, values = {}, [], dict[str, Node]()
    for name, (parameter, default) in function.parameters.items():
        annotation, given = read_annotation(parameter.annotation, build.source), tree.Attribute(_INPUT, name)
        if default is None:
            properties[name], values[name] = annotation.schema, annotation.converted(given)
            required.append(name)
            continue
        otherwise = calls.constant(build, default)
        annotation = or_none(annotation) if otherwise == NONE else annotation
        properties[name] = annotation.schema
        if isinstance(otherwise, Constant):
            properties[name] = annotation.schema | {"default": otherwise.value}
        is_given = tree.Logical("and", (_INPUT, compare(Constant(name), "in", _INPUT)))
        values[name] = tree.Conditional(is_given, annotation.converted(given), otherwise)
    schema = {"type": "object" if required else ["object", "null"], "properties": properties}
    return schema | {"required": required, "additionalProperties": False}, values
