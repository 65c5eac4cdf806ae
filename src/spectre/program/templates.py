"""Text that is written as another tool's template, such as `Hi {{input.name}}`, and what its author meant."""

import json
import re
from keyword import iskeyword

_PLACEHOLDER = re.compile(
    r"""\{\{ \s{0,3} ((?:input|state|last_result|item|index) (?:\.\w{1,100}){0,10}) \s{0,3} \}\}  # {{ input.name }}
      | \$?\{ ((?:input|state|last_result|item) (?:\.\w{1,100}){1,10}) \}                         # ${input.name}""",
    re.VERBOSE | re.ASCII,
)
_LONGEST_REWRITTEN = 200


def placeholder_in(text: str) -> str | None:
    found = _PLACEHOLDER.search(text)
    return found[0] if found else None


def expression_meant_by(template: str) -> str | None:
    """The path or formula to write in its place, quoted for JSON or YAML. Of a long text, only a part is rewritten."""
    if not (first := _PLACEHOLDER.search(template)):
        return None
    if first[0] == template:
        return json.dumps(first[1] or first[2])
    if len(template) > _LONGEST_REWRITTEN:
        template = f"... {first[0]} ..."
    body, position = "", 0
    for found in _PLACEHOLDER.finditer(template):
        body += f"{_as_literal(template[position : found.start()])}{{{_as_python(found[1] or found[2])}}}"
        position = found.end()
    return json.dumps(f"= f{body + _as_literal(template[position:])!r}", ensure_ascii=False)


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
