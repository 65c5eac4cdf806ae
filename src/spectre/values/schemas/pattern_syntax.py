"""The structure of a pattern, read only to tell what it costs. Matching is left to jsonschema-rs."""

import re
from typing import TypeAlias

from msgspec import Struct

_MAX_NESTING = 40
_ESCAPE = r"\\[pPxuU]\{[^}]*\}|\\x\w{2}|\\u\w{4}|\\U\w{8}|\\[pPc]\w|\\[dDsSwWafnrtv]|\\[^\w<>]"
_TOKEN = re.compile(
    rf"(?P<atom>{_ESCAPE}|\[\^?+(?:{_ESCAPE}|[^\\\[\]])++\]|[^\\\[(){{|^$*+?])"
    r"|(?P<edge>[\^$]|\\[AzbB<>])"
    r"|(?P<repeat>(?:[*+?]|\{(?P<least>[0-9]{1,9})(?P<comma>,(?P<most>[0-9]{1,9})?)?\})(?P<lazy>\?)?)"
    r"|(?P<flags>\(\?[imsuU-]+\))|(?P<open>\((?:\?[imsuU-]*:|\?P?<\w+>|(?!\?)))|(?P<close>\))|(?P<bar>\|)",
    re.DOTALL,
)
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class Atom(Struct, frozen=True):
    """It takes one character: a literal, an escape, a class or a dot."""

    text: str


class Edge(Struct, frozen=True):
    """It takes no character: an anchor or a word boundary."""

    text: str


class Choice(Struct, frozen=True):
    """A group, or the whole pattern: alternatives, each a sequence."""

    branches: "list[list[Part]]"


class Repeat(Struct, frozen=True):
    part: "Part"
    least: int
    most: int | None
    lazy: bool


Part: TypeAlias = Atom | Edge | Choice | Repeat


def parse(pattern: str) -> Choice | None:
    """None for a faulty pattern, and for rare syntax such as nested classes and the flag `x`."""
    groups, position, repeatable = [Choice([[]])], 0, False
    while position < len(pattern):
        if not (token := _TOKEN.match(pattern, position)) or len(groups) > _MAX_NESTING:
            return None
        position, branch = token.end(), groups[-1].branches[-1]
        match token.lastgroup:
            case "atom":
                branch.append(Atom(token[0]))
            case "edge":
                branch.append(Edge(token[0]))
            case "repeat" if repeatable:
                branch.append(Repeat(branch.pop(), *_counts(token), lazy=bool(token["lazy"])))
            case "open":
                groups.append(Choice([[]]))
                branch.append(groups[-1])
            case "close" if len(groups) > 1:
                groups.pop()
            case "bar":
                groups[-1].branches.append([])
            case "flags":
                pass
            case _:
                return None
        repeatable = token.lastgroup in ("atom", "close")
    return groups[0] if len(groups) == 1 else None


def _counts(token: re.Match[str]) -> tuple[int, int | None]:
    if token["least"] is None:
        return _COUNTS[token[0][0]]
    least = int(token["least"])
    if not token["comma"]:
        return least, least
    return least, None if token["most"] is None else int(token["most"])


def is_wide(atom: str) -> bool:
    """Whether it may take a character outside ASCII."""
    return atom == "." or not atom.isascii() or bool(re.search(r"^\[\^|\\[pPxuUsSWD]", atom))


def properties_in(atom: str) -> int:
    """How many Unicode properties it names. Each compiles to hundreds of states."""
    return atom.count("\\p") + atom.count("\\P")


def lengths(part: Part) -> tuple[int, int | None]:
    """The fewest and the most characters that it takes."""
    match part:
        case Atom():
            return 1, 1
        case Edge():
            return 0, 0
        case Repeat():
            least, most = lengths(part.part)
            return least * part.least, None if most is None or part.most is None else most * part.most
        case Choice():
            spans = [[lengths(inner) for inner in branch] for branch in part.branches]
            least = min(sum(low for low, _ in branch) for branch in spans)
            if any(high is None for branch in spans for _, high in branch):
                return least, None
            return least, max(sum(high or 0 for _, high in branch) for branch in spans)
