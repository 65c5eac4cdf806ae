"""The graph under construction, with the names, loops and `try` blocks that are open."""

import ast
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.conversion import convert
from spectre.formulas.printing import brief
from spectre.formulas.tree import NONE, Constant, Node, rewritten
from spectre.scripts.graph import (
    REFUSED,
    Instruction,
    InstructionKind,
    Read,
    Variable,
    can_raise,
    compare,
    read,
    varies,
    without_marks,
)
from spectre.scripts.module import Function, Module
from spectre.scripts.names import Names
from spectre.scripts.source import Place, Source, Written
from spectre.scripts.vocabulary import BUILTIN_ROOTS, ERROR_CLASSES, FORMS, INSTEAD, OPERATION_ERROR, TIMEOUT_ERROR
from spectre.values.meter import charge, charged
from spectre.values.portable import Value

MAX_INSTRUCTIONS = 60_000
"""In a whole script, with its helpers in line. Most are labels, and a Program's own limit on nodes is lower."""
MAX_DEPTH = 100
"""Of blocks, calls and expressions that are open at once. Each is several levels of Python's stack."""
_INSTRUCTION_COST, _STATEMENT_COST, _FORMULA_COST, _VARIABLE_COST, _NAME_COST = 12_000, 10_000, 20_000, 12_000, 300
_LOOK_UP_COST, _LABEL_LENGTH = 10_000, 60


class TooLarge(Exception):
    """Ends the compilation. Its problem has been noted."""


class Ready(ast.Name):
    """Stands in Python's tree for a part that has been lowered."""

    node: Node


class _Builtin(ast.Name):
    """No variable shadows it."""


def ready(node: Node, where: Written) -> Ready:
    name = ast.copy_location(Ready("", ast.Load()), where)
    name.node = node
    return name


class Caught(Read, frozen=True):
    """The name after `except ... as`, or one that keeps such an error. It can be raised, tested and read."""


def details_of(error: Node) -> Node:
    return tree.Logical("or", (tree.MethodCall(error, "get", (Constant("details"),)), tree.Map(())))


@dataclass
class Script:
    """What all of a script's routines share."""

    source: Source
    module: Module
    names: Names
    declared_prompts: Collection[str]
    expand: "Callable[[Builder, ast.expr], ast.expr]"
    """Gives what stands for a call of a `def` inside a formula."""
    constants: dict[str, Node] = field(default_factory=dict)
    bodies: dict[str, Node] = field(default_factory=dict)
    """Of the `def`s that only compute."""
    prompts: dict[str, Value] = field(default_factory=dict)
    children: dict[str, str] = field(default_factory=dict)
    """The `def`s that run as children, each with its Program's id."""
    size: int = 0


@dataclass
class Clause:
    """One `except`. With no `classes`, it catches whatever can be caught."""

    classes: tuple[str, ...] | None
    label: Instruction


@dataclass
class Attempt:
    """A `try` block. An error whose class is only known at run time goes to `dispatch`."""

    clauses: list[Clause]
    error: Variable
    dispatch: Instruction


@dataclass
class Frame:
    """One call of a `def`."""

    function: Function | None
    names: ChainMap[str, Variable | Node]
    result: Variable | None = None
    end: Instruction | None = None
    """Where `return` leads, unless it ends the loop."""
    loops: list[tuple[Instruction, Instruction]] = field(default_factory=list)
    """Where `continue` and `break` lead."""
    errors: list[Variable] = field(default_factory=list)
    """Those that are being handled."""

    @property
    def has_errors(self) -> bool:
        return bool(self.errors or (self.function and self.function.kept_errors))


class _AnyName(list[str]):
    """For `convert`, which checks every root against the names. Here a name has been checked as it was resolved."""

    def __contains__(self, name: object) -> bool:
        return True


class Builder:
    def __init__(self, script: Script, place: Place, is_child: bool = False) -> None:
        self.script, self.source, self.place, self.is_child = script, script.source, place, is_child
        self.frame = Frame(None, ChainMap())
        self.attempts: list[Attempt] = []
        self.numbers: dict[Variable, int] = {}
        """The variables that only ever get one integer, which is written out."""
        self.lengths: dict[Variable, int] = {}
        """The most items of those that only ever get one list, whose length the text bounds."""
        self.entry = self._open = self.label()
        self._depth = 0

    def label(self) -> Instruction:
        return self._new("label")

    def _new(self, kind: InstructionKind, **parts: Any) -> Instruction:
        charge(_INSTRUCTION_COST)
        self.script.size += 1
        if self.script.size > MAX_INSTRUCTIONS:
            message = "with its helpers in line, the script has too many steps; call them in a loop, or through each()"
            self.source.refuse(self.place, message, "too_many_nodes")
            raise TooLarge
        return Instruction(kind, self.place, **parts)

    def jump(self, target: Instruction) -> None:
        """What is added next cannot be reached, until `resume`."""
        self._open.edges["next"] = target
        self._open = self.label()

    def resume(self, label: Instruction) -> None:
        """Go on at a label, which the code before it also leads to."""
        self._open.edges["next"] = label
        self._open = label

    def add(self, kind: InstructionKind, *, goes_on: bool = True, **parts: Any) -> Instruction:
        instruction = self._new(kind, **parts)
        self.jump(instruction)
        if goes_on:
            instruction.edges["next"] = self._open
        return instruction

    def guard(self, instruction: Instruction, *classes: str) -> Instruction:
        """Lead its errors to the nearest `try` that could catch one. Python's own need not be among `classes`."""
        computes = instruction.kind == "change" or any(map(can_raise, instruction.reads.values()))
        if attempt := self.catcher(classes, computes):
            instruction.edges["on_error"], instruction.writes["on_error"] = attempt.dispatch, attempt.error
        return instruction

    def catcher(self, classes: tuple[str, ...], computes: bool) -> Attempt | None:
        for attempt in reversed(self.attempts):
            for clause in attempt.clauses:
                for name in charged(clause.classes or ["Exception"], 1_000):
                    is_pythons = name not in (OPERATION_ERROR, TIMEOUT_ERROR)
                    if name in classes or (computes and is_pythons) or (classes and name == "Exception"):
                        return attempt
        return None

    def assign(self, variable: Variable, value: Node) -> Instruction:
        if isinstance(value, tree.MethodCall) and value.method in ("keys", "values", "items"):
            self.source.refuse(self.place, f"what .{value.method}() gives cannot be kept; put list(...) around it")
        return self.guard(self.add("set", reads={"value": value}, writes={"next": variable}))

    def decide(self, test: Node, yes: Instruction, no: Instruction) -> None:
        if isinstance(test, Constant):
            self.jump(yes if test.value else no)
        else:
            self.guard(self.add("decide", goes_on=False, reads={"when": test}, edges={"on_true": yes, "on_false": no}))

    def probe(self, value: Node) -> None:
        self.guard(self.add("probe", reads={"value": value}))

    def temporary(self, name: str) -> Variable:
        return Variable(name if len(name) <= _LABEL_LENGTH else f"{name[: _LABEL_LENGTH - 3]}...", "")

    def read(self, variable: Variable) -> Read:
        return read(variable, self.place)

    def saved(self, value: Node, name: str = "") -> Read:
        variable = self.temporary(name or brief(without_marks(value)))
        self.assign(variable, value)
        return self.read(variable)

    def settled(self, value: Node) -> Node:
        """The value as it is now, in a form that is free to read. A variable may still be assigned to."""
        return value if isinstance(value, Constant | tree.Named | Read) else self.saved(value)

    def repeatable(self, value: Node) -> Node:
        """A form of the value that may be computed twice."""
        return self.saved(value) if varies(value) else value

    def unfailing(self, value: Node) -> Node:
        """For a node that has no `on_error`."""
        return self.saved(value) if can_raise(value) and self.catcher((), True) else value

    def refuse(self, where: Written, message: str, code: str = "invalid_script") -> Node:
        self.source.refuse(where, message, code)
        return REFUSED

    @contextmanager
    def at(self, where: Written) -> Iterator[None]:
        charge(_STATEMENT_COST)
        outer, self.place = self.place, self.source.place(where)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self.refuse(where, "with its helpers in line, this is nested too deeply; flatten them", "too_deep")
            raise TooLarge
        yield
        self._depth -= 1
        self.place = outer

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        yield
        self.frame = outer

    @contextmanager
    def scope(self, names: dict[str, Variable | Node]) -> Iterator[None]:
        frame, outer = self.frame, self.frame.names
        frame.names = outer.new_child(names)
        yield
        frame.names = outer

    def formula(self, expression: ast.expr) -> Node:
        """The tree of an expression that only computes."""
        if isinstance(expression, ast.Name) and (alone := self._variable(expression)):
            charge(_VARIABLE_COST)
            return alone
        charge(_FORMULA_COST)
        source, refusals, variables = self.source, self.source.refusals, list[Node]()

        def resolve(name: ast.Name) -> Node | None:
            charge(_LOOK_UP_COST)
            if type(found := self._resolve(name)) is Read:
                variables.append(found)
            return found

        expand = partial(self.script.expand, self)
        node = convert(expression, resolve, source.refuse_formula, _AnyName(), self._alias, expand)
        if self.frame.has_errors and source.refusals == refusals:
            node = rewritten(node, self._error_field)
        if source.refusals == refusals:
            return node
        for variable in variables:  # each may be unassigned as well
            self.probe(variable)
        return REFUSED

    def _variable(self, name: ast.Name) -> Read | None:
        """Most expressions are one, and need no conversion."""
        found = name.node if isinstance(name, Ready) else self.frame.names.get(name.id)
        if isinstance(found, Variable):
            return read(found, self.source.place(name))
        return found if type(found) is Read else None

    def keeper_of_errors(self, name: str) -> Caught | None:
        found = self.frame.names.get(name)
        return found if isinstance(found, Caught) and not found.variable.is_temporary else None

    def _error_field(self, part: tree.Part) -> tree.Part | None:
        match part:
            case tree.Attribute(Caught(variable=error), "code" | "message" as name):
                return tree.Attribute(self.read(error), name)
            case tree.Attribute(Caught(variable=error), "details"):
                return details_of(self.read(error))
            case tree.Call("str", [Caught(variable=error)], ()):
                return self._message_of(error)
            case tree.Formatted(Caught(variable=error), "" | "s", spec) if not spec.pieces:
                return tree.Formatted(self._message_of(error), "", spec)
            case tree.Compare(["is" | "is not" as operator], [Caught(variable=error), tree.Constant(None)]):
                return compare(self.read(error), operator, NONE)
            case tree.Unary("not", Caught(variable=error)):
                return compare(self.read(error), "is", NONE)
            case tree.Conditional(Caught(variable=error), then, otherwise):
                test = compare(self.read(error), "is not", NONE)
                return tree.Conditional(test, *rewritten((then, otherwise), self._error_field))
            case Caught(name):
                advice = f"use {name}.code, {name}.message, {name}.details or str({name})"
                self.source.refuse(self.place, f"an error cannot be passed, returned or put in a value; {advice}")
                return NONE
        return None

    def _message_of(self, error: Variable) -> Node:
        message = tree.Attribute(held := self.read(error), "message")
        return message if error.is_temporary else tree.Conditional(held, message, tree.Constant("None"))

    def arguments(self, given: ast.Call, function: str) -> tree.Call:
        """The arguments of a call that only computes them, by the rules for those of a built-in function."""
        name = ast.copy_location(_Builtin(function, ast.Load()), given)
        lowered = self.formula(ast.copy_location(ast.Call(name, given.args, given.keywords), given))
        return lowered if isinstance(lowered, tree.Call) and lowered is not REFUSED else tree.Call(function, (REFUSED,))

    def _alias(self, name: str) -> str:
        return self.script.module.aliases.get(name, name)

    def _resolve(self, name: ast.Name) -> Node | None:
        if isinstance(name, Ready):
            return name.node
        if isinstance(name, _Builtin) or name.id.startswith("$"):
            return None
        found = self.frame.names.get(name.id, self.script.constants.get(name.id))
        if isinstance(found, Variable):
            return read(found, self.source.place(name))
        if found is not None:
            return found
        if name.id in self.script.module.refused:
            return REFUSED
        if name.id == "loop":
            return tree.Root("loop")
        is_own = name.id in self.script.module.functions or name.id in self.script.module.constants
        if self._alias(name.id).partition(".")[0] in BUILTIN_ROOTS and not is_own:
            return None
        return self.refuse(name, self._why_unknown(name.id), "unknown_name")

    def _why_unknown(self, name: str) -> str:
        if name in self.script.module.functions or name in FORMS:
            return f"{quote(name)} is a function, and not a value; call it, as in {name}(...)"
        if name in self.script.module.constants:
            return f"{quote(name)} is used before it is defined; move it up"
        if name in ERROR_CLASSES:
            return f"{name} can only follow `raise` or `except`"
        if name in INSTEAD:
            return f"scripts have no {quote(name)}; {INSTEAD[name]}"
        known = [*self.frame.names, *self.script.constants]
        charge(len(known) * _NAME_COST)
        hint = self.source.hints.nearest(name, known)
        return f"there is no {quote(name)} here{hint or '; assign it first, or take it as a parameter'}"
