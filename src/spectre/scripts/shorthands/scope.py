"""What the shorthands need to know of one `def`."""

import ast
from collections import Counter
from collections.abc import Mapping
from itertools import count

from spectre.scripts.module import Module
from spectre.scripts.names import dotted
from spectre.scripts.syntax import binding, nodes_of, parts_of, substituted
from spectre.values.meter import charge

_VISIT = 1_500


class Scope:
    """A `def` with all that is inside it, or the constants."""

    def __init__(self, root: ast.AST, module: Module) -> None:
        self.root, self.module, self.is_rewritten = root, module, False
        self.made_up, self._numbers = set[str](), count(1)
        self._survey()

    def _survey(self) -> None:
        self.nodes = nodes_of(self.root)[1:]
        self.bindings = Counter(filter(None, map(binding, self.nodes)))
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.reads: dict[str, list[ast.Name]] = {}
        for node in self.nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                self.reads.setdefault(node.id, []).append(node)

    def parents(self) -> dict[ast.AST, ast.AST]:
        charge(len(self.nodes) * _VISIT)
        return {part: node for node in [self.root, *self.nodes] for part in parts_of(node)}

    def replace(self, replacements: Mapping[ast.AST, ast.AST | list[ast.stmt]]) -> None:
        if replacements:
            substituted(self.root, replacements)
            self.is_rewritten = True
            self._survey()

    def is_defined(self, name: str) -> bool:
        return name in self.bindings or name in self.module.functions or name in self.module.constants

    def builtin(self, expression: ast.expr) -> str:
        """What it names, if the script does not define that itself."""
        root, dot, rest = (dotted(expression) or "").partition(".")
        name = "" if self.is_defined(root) else self.module.aliases.get(root, root) + dot + rest
        return name.removeprefix("collections.").removeprefix("operator.")

    def fresh(self, stem: str) -> str:
        """A name that nothing here has."""
        while self.is_defined(name := f"{stem}_{next(self._numbers)}") or name in self.reads:
            charge(_VISIT)
        self.made_up.add(name)
        return name
