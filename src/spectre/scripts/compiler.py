"""Compiles a script to the documents of its Programs. Nothing in the script is run.

source       read the text
module       find the imports, the constants and the `def`s
names        decide what each call means
lowering     make a graph of instructions for each `def`
liveness     refuse to read a variable that may have no value
kinds        choose the form in which each variable is kept
sharing      refuse a change in place that another name could see
changes      turn changes in place into `set`s
tidying      take out needless steps, and release temporaries
emission     write the Program
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from spectre.errors import Problem, quote
from spectre.program.outline import MAX_NODES
from spectre.scripts.changes import expand_changes
from spectre.scripts.emission import Emitted, emit
from spectre.scripts.graph import Routine
from spectre.scripts.kinds import infer_kinds
from spectre.scripts.liveness import refuse_unassigned
from spectre.scripts.lowering.builder import MAX_INSTRUCTIONS, Script, TooLarge
from spectre.scripts.lowering.computed import expanded
from spectre.scripts.lowering.routines import lower_constants, lower_routine
from spectre.scripts.module import Function, read_module
from spectre.scripts.names import resolve_names
from spectre.scripts.sharing import refuse_shared_changes
from spectre.scripts.source import Place, Source, in_order
from spectre.scripts.tidying import tidy
from spectre.values.portable import Value

_OTHER_FIELDS: dict[str, dict[str, Value]] = {
    "each": {"items": "input", "max_items": 1},
    "infer": {"prompt_ref": "any"},
}
_SPLIT = "call helpers in a loop, or through each(), where each is compiled once"


@dataclass
class Compiled:
    problems: list[Problem]
    warnings: list[Problem]
    description: str = ""
    programs: list[dict[str, Value]] = field(default_factory=list)
    """With problems, there is just one, which makes every call so that those can still be checked."""
    prompts: dict[str, Value] = field(default_factory=dict)
    places: dict[str, dict[str, dict[str, Place]]] = field(default_factory=dict)
    """By Program, as `Emitted` has them. The `def`'s own are under the empty key."""


def compile_script(text: str, version: Value = 1, declared_prompts: Collection[str] = ()) -> Compiled:
    """`text` is normalized. Raises nothing but `TooCostly`."""
    source = Source(text)
    if (syntax := source.parse()) is None:
        return Compiled(in_order(source.problems), [])
    module = read_module(syntax, source)
    script = Script(source, module, resolve_names(module, source), declared_prompts, expanded)
    try:
        routines = _lower(script)
    except TooLarge:
        routines = []
    for routine, _ in routines:
        _check(routine, source)
    emitted = [] if source.problems else [_finish(*each, source, version) for each in routines]
    if source.problems:
        emitted = _calls_alone(script, version)
    programs = [each.document for each in emitted]
    places = {each.document["id"]: each.places for each in emitted}
    notes = in_order(source.problems), in_order(source.warnings)
    return Compiled(*notes, module.description, programs, script.prompts, places)


def _lower(script: Script) -> list[tuple[Routine, Function]]:
    functions = script.module.functions
    works = [function for function in functions.values() if not function.is_helper]
    if not works and not script.source.problems:
        message = "a script needs a `def` that can be started; write one whose name does not begin with _"
        script.source.refuse(Place(1, 1), message, "missing_field")
    _refuse_multiplying(script, works)
    lower_constants(script)
    routines = [(lower_routine(script, function), function) for function in works]
    used = {name for function in functions.values() for name, _ in function.calls}
    for name in reversed(script.names.order):  # whoever starts a child comes before it
        if name in script.children:
            routines.append((lower_routine(script, functions[name], script.children[name]), functions[name]))
        elif functions[name].is_helper and name not in used:
            _check_unused(script, functions[name])
    return routines


def _check_unused(script: Script, function: Function) -> None:
    """Its faults are reported, and it leaves nothing behind."""
    children, prompts = dict(script.children), dict(script.prompts)
    routine = lower_routine(script, function, function.name)
    refuse_unassigned(routine, routine.instructions(), script.source)
    script.children, script.prompts = children, prompts


def _refuse_multiplying(script: Script, works: list[Function]) -> None:
    """Each call in line is at least one step, so most scripts that would pass the limit need not be lowered."""
    sizes: dict[str, int] = {}
    for name in script.names.order:
        calls = script.module.functions[name].calls
        in_line = [callee for callee, place in calls if place not in script.names.children]
        sizes[name] = min(1 + sum(sizes.get(callee, 0) for callee in in_line), MAX_INSTRUCTIONS)
    for function in works:
        if sizes[function.name] > MAX_NODES:
            _refuse_size(function, script.source)
            raise TooLarge


def _refuse_size(function: Function, source: Source) -> None:
    message = f"with its helpers in line, {quote(function.name)} has more than {MAX_NODES:,} steps; {_SPLIT}"
    source.refuse(function.syntax, message, "too_many_nodes")


def _check(routine: Routine, source: Source) -> None:
    instructions = routine.instructions()
    refuse_unassigned(routine, instructions, source)
    infer_kinds(routine, instructions)
    refuse_shared_changes(routine, instructions, source)


def _finish(routine: Routine, function: Function, source: Source, version: Value) -> Emitted:
    expand_changes(routine.instructions())
    tidy(routine)
    emitted = emit(routine, version)
    if len(emitted.document["nodes"]) > MAX_NODES:
        _refuse_size(function, source)
    own = {f"input.{name}": source.place(parameter) for name, (parameter, _) in function.parameters.items()}
    emitted.places[""] = own | {"": source.place(function.syntax)}
    return emitted


def _calls_alone(script: Script, version: Value) -> list[Emitted]:
    nodes: list[Value] = []
    places = {"": {"": Place(1, 1)}}
    for number, (kind, operation, place) in enumerate(list(script.calls)[: MAX_NODES - 1]):
        more = _OTHER_FIELDS.get(kind, {})
        kind = "step" if kind == "parallel" else kind
        node = {"id": str(number), "kind": kind, "operation_ref": operation, "input": "input", "next": str(number + 1)}
        nodes.append(node | more)
        places[str(number)] = {"": place}
    script.prompts = {"any": {"template": ""}}
    nodes.append({"id": str(len(nodes)), "kind": "complete"})
    document = {"id": "script", "version": version, "entry": "0", "budget": "auto", "state": "any", "nodes": nodes}
    return [Emitted(document, places)]
