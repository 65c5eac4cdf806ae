"""Where a script's variables lie in its Program's state, and what the script calls them.

A Work's own variable has its name as its key. Any other has a mark and a number after it: `total#_price 2` is a
variable of the helper `_price`, and `find_order(...)# 1` is a temporary, named by the expression that it holds.
"""

import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from spectre.errors import Invalid
from spectre.formulas.failures import FormulaFailed
from spectre.program.nodes import When
from spectre.program.program import Program
from spectre.values.meter import uncounted
from spectre.values.portable import Value

if TYPE_CHECKING:
    from spectre.formulas.tree import Part

SCRIPT = "script"
"""In a Program's metadata, it has the keys that are kept in `tagged` form, those that are the `items` of loops,
and what the `lambdas` of `each` nodes call their items."""
PROMPT_PREFIX = "script:"
"""Of the names of the prompts that a script's `infer` calls make."""
_MARK = "#"
_FORMULA = re.compile(r"(`[^`]*`|'[^']*')|\bformula(?=s?\b)")


def key_for(name: str, owner: str | None, number: int) -> str:
    return name if owner is None else f"{name}{_MARK}{owner} {number}"


def name_and_owner(key: str) -> tuple[str, str | None]:
    """The owner is None for a Work's own variable, and empty for a temporary."""
    name, mark, rest = key.rpartition(_MARK)
    return (name, rest.partition(" ")[0]) if mark else (key, None)


def path_as_written(program: Program, path: str) -> str:
    """Of a dotted path in the state."""
    key, *rest = path.split(".") if _MARK not in path else _split_after_mark(path)
    if key in _keys(program, "items"):
        rest = rest[1:]
    return ".".join([name_and_owner(key)[0], *(step for step in rest if not step.startswith("$py:"))])


def _split_after_mark(path: str) -> list[str]:
    """A temporary's name may have dots of its own."""
    name, mark, rest = path.rpartition(_MARK)
    number, *steps = rest.split(".")
    return [name + mark + number, *steps]


def is_from_script(program: Program) -> bool:
    return type(layout := program.metadata.get(SCRIPT)) is dict and layout.keys() == {"items", "lambdas", "tagged"}


def _keys(program: Program, sort: str) -> Collection[str]:
    keys = program.metadata[SCRIPT][sort]  # any author may write metadata
    return [key for key in keys if type(key) is str] if type(keys) is list else ()


def in_script_words(message: str) -> str:
    """For a message that speaks of formulas. What it quotes is left alone."""
    return _FORMULA.sub(lambda found: found[1] or "script", message)


def naming_at(program: Program, node: str) -> "Callable[[Part], str]":
    """Writes a part of one of the node's formulas as the script has it."""

    def show(part: "Part") -> str:
        from spectre.formulas.printing import excerpt
        from spectre.formulas.retelling import as_written

        items, last_call = _keys(program, "items"), _last_call(program, node)
        roots = {"last_result": last_call, "item": _item_name(program, node)}
        return excerpt(as_written(part, lambda key: name_and_owner(key)[0], items, roots))

    return show


def _item_name(program: Program, node: str) -> str:
    names = program.metadata[SCRIPT]["lambdas"]
    return name if type(names) is dict and type(name := names.get(node)) is str else "item"


def _last_call(program: Program, name: str) -> str:
    """A script only reads `last_result` straight after the call, or after some tests."""
    for _ in program.nodes:
        if not (before := program.graph.predecessors.get(name)):
            break
        if not isinstance(node := program.nodes[name := before[0]], When):
            called = next(iter((node.calls() | node.works()).values()), "")
            if node.kind in ("each", "infer"):
                return f"{node.kind}({called}, ...)"
            return f"{called if node.kind == 'step' else node.kind}(...)"
    return "the result"


def failure_as_written(program: Program, node: str, fault: Invalid) -> str:
    """The message of a formula's failure."""
    if not (isinstance(fault, FormulaFailed) and is_from_script(program)):
        return fault.message
    with uncounted():
        return f"{naming_at(program, node)(fault.part) if fault.part else 'the value'} {in_script_words(fault.cause)}"


def variables_of(program: Program, state: Value) -> Value:
    """A loop's state as its script knows it, as JSON. A helper's variables have its name before theirs.

    Decimals and times are text, and tuples and sets are lists. The state of any other Program is given as it is.
    """
    if not is_from_script(program) or type(state) is not dict:
        return state
    from spectre.formulas.packing import untagged

    variables, tagged, items = {}, set(_keys(program, "tagged")), set(_keys(program, "items"))
    for key, value in state.items():
        name, owner = name_and_owner(key)
        if owner is None or (owner and value is not None):
            value = value.get("item") if key in items and type(value) is dict else value
            variables[f"{owner}.{name}" if owner else name] = untagged(value) if key in tagged else value
    return variables
