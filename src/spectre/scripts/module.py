"""The top level of a script: its imports, constants and `def`s."""

import ast
from dataclasses import dataclass, field
from typing import TypeAlias

from spectre.errors import quote
from spectre.scripts.source import Source
from spectre.scripts.vocabulary import BUILTIN_ROOTS, BUILTINS, ERROR_CLASSES, INSTEAD, MODULES, SHORTHANDS
from spectre.values.caching import cached_property

Def: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef
_FOR_EDITORS = ("__future__", "typing", "spectre", "operations", "stubs")
"""A script has these modules' names without importing them, and an editor does not."""


@dataclass(eq=False)
class Function:
    """A `def`. The pass over names fills in the rest."""

    syntax: Def
    bindings: dict[str, int] = field(default_factory=dict)
    """Its local names, each with the number of places that give it a value. A parameter is one."""
    changed: set[str] = field(default_factory=set)
    """The names that it may change in place, itself or through a `def`."""
    kept_errors: set[str] = field(default_factory=set)
    """The names that it gives caught errors, and nothing else but None."""
    made_up: set[str] = field(default_factory=set)
    """The names that rewriting gave it. They are temporaries."""
    indexed: dict[ast.For, ast.expr] = field(default_factory=dict)
    """The loops that were rewritten to go through positions, each with what must then be a list."""
    operations: int = 0
    """How many calls of operations are written in it."""
    calls: list[tuple[str, ast.expr]] = field(default_factory=list)
    """The `def`s that it uses, and where."""

    @property
    def name(self) -> str:
        return self.syntax.name

    @property
    def is_helper(self) -> bool:
        return self.name.startswith("_")

    @cached_property
    def body(self) -> list[ast.stmt]:
        return self.syntax.body[1:] if ast.get_docstring(self.syntax) is not None else self.syntax.body

    @cached_property
    def parameters(self) -> dict[str, tuple[ast.arg, ast.expr | None]]:
        """Each with its default."""
        given = self.syntax.args
        ordered = [*given.posonlyargs, *given.args]
        defaults = [None] * (len(ordered) - len(given.defaults)) + [*given.defaults, *given.kw_defaults]
        return {each.arg: (each, value) for each, value in zip(ordered + given.kwonlyargs, defaults, strict=True)}


@dataclass
class Module:
    description: str
    functions: dict[str, Function] = field(default_factory=dict)
    constants: dict[str, ast.expr] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    """The dotted name that each imported name stands for, where the two differ."""
    refused: set[str] = field(default_factory=set)
    """The names of classes and inner `def`s. Each is refused where it is defined, and not again where it is used."""


def description_of(owner: ast.Module | Def) -> str:
    """Its docstring, with no indentation, so that layout changes no digest."""
    text = (ast.get_docstring(owner) or "").encode(errors="replace").decode()
    return "\n".join(line.strip() for line in text.split("\n")).strip()


def read_module(syntax: ast.Module, source: Source) -> Module:
    module = Module(description_of(syntax))
    for statement in syntax.body:
        match statement:
            case ast.Import() | ast.ImportFrom():
                read_import(statement, module, source)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if _is_new(name, statement, module, source):
                _check_signature(statement, source)
                module.functions[name] = Function(statement)
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if _is_new(name, statement, module, source):
                    module.constants[name] = value
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if _are_pairs(targets, values):
                for target, value in zip(targets, values, strict=True):
                    if isinstance(target, ast.Name) and _is_new(target.id, statement, module, source):
                        module.constants[target.id] = value
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                pass  # its name is taken
            case ast.Expr(ast.Constant(str())) | ast.If(ast.Name("TYPE_CHECKING"), _, []):
                pass
            case ast.ClassDef(name):
                module.refused.add(name)
                source.refuse(statement, "a script has no classes; use a dict for a record, and annotate it as dict")
            case _:
                message = (
                    "only imports, constants and `def`s may stand at the top; move this into a `def`, or remove it"
                )
                source.refuse(statement, message)
    return module


def _are_pairs(targets: list[ast.expr], values: list[ast.expr]) -> bool:
    are_names = all(isinstance(target, ast.Name) for target in targets)
    return are_names and len(targets) == len(values) and ast.Starred not in map(type, values)


def _is_new(name: str, statement: ast.stmt, module: Module, source: Source) -> bool:
    if is_taken := name in module.functions or name in module.constants:
        source.refuse(statement, f"{quote(name)} is defined twice; rename one", "duplicate_name")
    return not is_taken


def _check_signature(function: Def, source: Source) -> None:
    given = function.args
    if isinstance(function, ast.AsyncFunctionDef):
        source.refuse(function, "a script has no `async`; write a plain `def`, and plain calls")
    for decorator in function.decorator_list:
        source.refuse(decorator, "a `def` takes no decorator; take it out")
    for starred in filter(None, [given.vararg, given.kwarg]):
        source.refuse(starred, "a `def` takes no * or ** parameter; take a list or a dict")


def read_import(statement: ast.Import | ast.ImportFrom, module: Module, source: Source) -> None:
    for alias in statement.names:
        origin = alias.name if isinstance(statement, ast.Import) else statement.module or ""
        full = origin if isinstance(statement, ast.Import) else f"{origin}.{alias.name}"
        if origin.partition(".")[0] in _FOR_EDITORS or origin.endswith("_stubs") or full in SHORTHANDS:
            meant = alias.name
        elif full in MODULES or full in BUILTINS or full in ("collections", "operator"):
            meant = full
        elif origin in MODULES and (alias.name in BUILTIN_ROOTS or alias.name in ERROR_CLASSES):
            meant = alias.name
        else:
            asked = "time.sleep" if origin == "time" else full
            advice = INSTEAD.get(asked) or INSTEAD.get(origin.partition(".")[0])
            advice = advice or f"operations need no import, and the modules are {', '.join(sorted(MODULES))}"
            source.refuse(alias, f"a script cannot import {quote(full)}; {advice}", "unknown_name")
            continue
        if (name := alias.asname or alias.name) != meant:
            module.aliases[name] = meant
