"""Text that is written as a template, such as `Hi {{name}}`, or as a formula without its `=`, and what was meant."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from keyword import iskeyword

from spectre.errors import Invalid
from spectre.formulas.parsing import parse
from spectre.values.meter import TooCostly

_PLACEHOLDER = re.compile(
    r"""\{\{ \s{0,3} ([A-Za-z_]\w{0,100} (?:\.\w{1,100}){0,10}) \s{0,3} \}\}                # {{ input.name }}, {{name}}
      | \$?\{ ((?:input|state|last_result|item) (?:\.\w{1,100}){1,10}) \}                    # ${input.name}""",
    re.VERBOSE | re.ASCII,
)
_ROOTS = ("input", "state", "last_result", "item", "index")
_READS_A_ROOT = re.compile(r"\b(?:input|state|last_result|item|index)\b")
_DOTTED_INDEX = re.compile(r"\b([A-Za-z_]\w*)((?:\.\d+\b)+)")
_LONGEST_REWRITTEN = 200

RootOf = Callable[[str], str | None]
"""Gives the root that holds a bare name, or None if a placeholder with that name is not for the loop's own data."""


def _placeholders(text: str, root_of: RootOf) -> Iterator[tuple[re.Match[str], str]]:
    """Each with the path that it stands for."""
    for found in _PLACEHOLDER.finditer(text):
        path = found[1] or found[2]
        if (first := path.partition(".")[0]) in _ROOTS:
            yield found, path
        elif root := root_of(first):
            yield found, f"{root}.{path}"


def placeholder_in(text: str, root_of: RootOf) -> str | None:
    return next((found[0] for found, _ in _placeholders(text, root_of)), None)


def expression_meant_by(template: str, root_of: RootOf = lambda name: "input") -> str | None:
    """The path or formula to write in its place, quoted for JSON or YAML. Of a long text, only a part is rewritten."""
    if not (first := next(_placeholders(template, root_of), None)):
        return None
    if first[0][0] == template:
        return json.dumps(first[1])
    if len(template) > _LONGEST_REWRITTEN:
        template = f"... {first[0][0]} ..."
    body, position = "", 0
    for found, path in _placeholders(template, root_of):
        body += f"{_as_literal(template[position : found.start()])}{{{_as_python(path)}}}"
        position = found.end()
    return json.dumps(f"= f{body + _as_literal(template[position:])!r}", ensure_ascii=False)


def formula_meant_by(text: str, sources: Collection[str]) -> str | None:
    """The text as a formula, quoted for JSON or YAML, if it reads the loop's data and is a valid one."""
    if len(text) > _LONGEST_REWRITTEN or not _READS_A_ROOT.search(text):
        return None
    text = _DOTTED_INDEX.sub(lambda found: _as_python(found[0]), text.strip())
    try:
        formula = parse(text, sources, "")
    except TooCostly:
        raise
    except Invalid:
        return None
    return json.dumps(f"= {text}", ensure_ascii=not text.isprintable()) if formula.reads else None


def _as_literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _as_python(path: str) -> str:
    written, *keys = path.split(".")
    for key in keys:
        if key.isdigit():
            written += f"[{int(key)}]"
        elif key.isidentifier() and not iskeyword(key) and not key.startswith("_"):
            written += f".{key}"
        else:
            written += f'["{key}"]'
    return written
