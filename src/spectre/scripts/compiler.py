"""Compiles a script to the documents of its Programs. Nothing in the script is run.

source       read the text
legality     refuse what Python itself would not compile
module       find the imports, the constants and the `def`s
shorthands   write `map`, a Counter, an inner `def` and the like in plainer Python
aliases      write a name for a part of a variable as the path to it, and again if `sharing` refuses one
names        decide what each call means
lowering     make a graph of instructions for each `def`
liveness     refuse to read a variable that may have no value
kinds        choose the form in which each variable is kept
sharing      refuse a change in place that another name could see
changes      turn changes in place into `set`s
tidying      take out needless steps
releasing    empty the temporaries that are done with
emission     write the Program

Every pass goes on after a refusal, so that the author gets all the problems at once.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from spectre.errors import Problem, quote
from spectre.program.outline import MAX_NODES
from spectre.scripts.aliases import rewrite_aliases
from spectre.scripts.changes import expand_changes
from spectre.scripts.emission import Emitted, emit
from spectre.scripts.graph import Routine
from spectre.scripts.kinds import infer_kinds
from spectre.scripts.legality import refuse_illegal
from spectre.scripts.liveness import refuse_unassigned
from spectre.scripts.lowering.builder import Script, TooLarge
from spectre.scripts.lowering.computed import expanded
from spectre.scripts.lowering.routines import lower_constants, lower_routine
from spectre.scripts.module import Function, Module, read_module
from spectre.scripts.names import resolve_names
from spectre.scripts.releasing import release_temporaries
from spectre.scripts.sharing import refuse_shared_changes
from spectre.scripts.shorthands.rewriting import rewrite_shorthands
from spectre.scripts.source import Place, Source, in_order
from spectre.scripts.tidying import tidy
from spectre.values.portable import Value

_SPLIT = "call helpers in a loop, or through each(), where each is compiled once"


@dataclass
class Compiled:
    problems: list[Problem]
    warnings: list[Problem]
    description: str = ""
    programs: list[dict[str, Value]] = field(default_factory=list)
    """With problems, they are only good for finding more."""
    prompts: dict[str, Value] = field(default_factory=dict)
    places: dict[str, dict[str, dict[str, Place]]] = field(default_factory=dict)
    """By Program, as `Emitted` has them. The `def`'s own are under the empty key."""


def compile_script(text: str, version: Value = 1, declared_prompts: Collection[str] = ()) -> Compiled:
    """`text` is normalized. Raises nothing but `TooCostly`."""
    source = Source(text)
    if (syntax := source.parse()) is None:
        return Compiled(in_order(source.problems), [])
    refuse_illegal(syntax, source)
    if not rewrite_shorthands(module := read_module(syntax, source), source):
        return Compiled(in_order(source.problems), [])
    rewrite_aliases(module)
    draft = _draft(module, source.branch(), declared_prompts)
    shared = {problem.line or 0 for problem in draft.script.source.problems if problem.code == "shared_change"}
    if shared and rewrite_aliases(module, shared):
        second = _draft(module, source.branch(), declared_prompts)
        draft = second if second.script.source.problems.keys() < draft.script.source.problems.keys() else draft
    return _finish(draft, version)


class _Draft(NamedTuple):
    """A script that has been through every pass that judges it."""

    script: Script
    routines: list[tuple[Routine, Function]]


def _draft(module: Module, source: Source, declared_prompts: Collection[str]) -> _Draft:
    script = Script(source, module, resolve_names(module, source), declared_prompts, expanded)
    try:
        routines = _lower(script)
    except TooLarge:
        routines = []
    for routine, _ in routines:
        instructions = routine.instructions()
        refuse_unassigned(routine, instructions, source)
        infer_kinds(routine, instructions)
        refuse_shared_changes(routine, instructions, source)
    return _Draft(script, routines)


def _finish(draft: _Draft, version: Value) -> Compiled:
    script, source = draft.script, draft.script.source
    try:
        emitted = [_emit(routine, function, source, version) for routine, function in draft.routines]
    except TooLarge:
        emitted = []
    programs = [each.document for each in emitted]
    places = {each.document["id"]: each.places for each in emitted}
    notes = in_order(source.problems), in_order(source.warnings)
    return Compiled(*notes, script.module.description, programs, script.prompts, places)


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
    children, prompts = script.children, script.prompts
    script.children, script.prompts = {}, {}
    routine = lower_routine(script, function, function.name)
    refuse_unassigned(routine, routine.instructions(), script.source)
    script.children, script.prompts = children, prompts


def _refuse_multiplying(script: Script, works: list[Function]) -> None:
    """Each call is at least one step, so most scripts that would pass the limit need not be lowered."""
    sizes: dict[str, int] = {}
    for name in script.names.order:
        function = script.module.functions[name]
        in_line = [callee for callee, place in function.calls if place not in script.names.children]
        size = max(function.operations, 1) + sum(sizes.get(callee, 0) for callee in in_line)
        sizes[name] = min(size, MAX_NODES + 1)
    for function in works:
        _refuse_if_large(function, sizes[function.name], script.source)


def _refuse_if_large(function: Function, steps: int, source: Source) -> None:
    if steps > MAX_NODES:
        message = f"with its helpers in line, {quote(function.name)} has more than {MAX_NODES:,} steps; {_SPLIT}"
        source.refuse(function.syntax, message, "too_many_nodes")
        raise TooLarge


def _emit(routine: Routine, function: Function, source: Source, version: Value) -> Emitted:
    expand_changes(routine.instructions())
    tidy(routine)
    release_temporaries(routine)
    _refuse_if_large(function, len(routine.instructions()), source)
    emitted = emit(routine, version)
    own = {f"input.{name}": source.place(parameter) for name, (parameter, _) in function.parameters.items()}
    emitted.places[""] = own | {"": source.place(function.syntax)}
    return emitted
