"""A tree as Python text. `ast.unparse` and `repr` differ between versions of Python, and this does not."""

import re
from collections.abc import Iterable
from unicodedata import ucd_3_2_0

from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Part
from spectre.values.meter import charge

_CONDITIONAL, _COMPARISON, _SIGN, _POWER, _ATOM = 0, 4, 10, 11, 12
_LEVELS = {"or": 1, "and": 2, "not": 3, "|": 5, "^": 6, "&": 7, "+": 8, "-": 8, "*": 9, "/": 9, "//": 9, "%": 9}
_BRACKETS = {"list": "[]", "tuple": "()", "generator": "()", "set": "{}", "dict": "{}"}
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_UNUSUAL = re.compile(r"[^ -\[\]-~\U0001f300-\U0001faff]")  # all but printable ASCII and emoji
_QUOTES = ('"', "'", '"""', "'''")


def show(part: Part) -> str:
    return _Printer(_QUOTES, is_brief=False).show(part)


def excerpt(part: Part) -> str:
    """A part, short enough for a message."""
    return shorten(brief(part))


def brief(part: Part) -> str:
    """With long texts cut, and a packed variable by its name."""
    return _Printer(_QUOTES, is_brief=True).show(part)


def shorten(text: str) -> str:
    text = text if len(text) <= 80 else f"{text[:50]} ... {text[-25:]}"
    return "`" + "".join(letter if letter.isprintable() else " " for letter in text) + "`"


def _escape(found: re.Match[str]) -> str:
    letter = found[0]
    if letter in _ESCAPES:
        return _ESCAPES[letter]
    if ucd_3_2_0.category(letter)[0] not in "CZ":  # the one table of Unicode that every Python has
        return letter
    return f"\\u{ord(letter):04x}" if ord(letter) < 0x10000 else f"\\U{ord(letter):08x}"


def _level(part: Part) -> int:
    """How tightly a part binds."""
    match part:
        case tree.Conditional():
            return _CONDITIONAL
        case tree.Compare():
            return _COMPARISON
        case tree.Unary(operator) if operator != "not":
            return _SIGN
        case tree.Unary(operator) | tree.Binary(operator) | tree.Logical(operator):
            return _LEVELS.get(operator, _POWER)
        case Constant(int() | float() as number) if repr(number).startswith("-"):
            return _SIGN
    return _ATOM


class _Printer:
    def __init__(self, quotes: tuple[str, ...], is_brief: bool) -> None:
        self._is_brief = is_brief
        self._quotes = quotes or _QUOTES  # those that the f-strings around this part leave free

    def show(self, part: Part, least: int = 0) -> str:
        text = self._bare(part)
        return f"({text})" if _level(part) < least else text

    def _escaped(self, text: str, quote: str) -> str:
        if self._is_brief:
            text = text if len(text) <= 80 else f"{text[:40]} ... {text[-20:]}"
        else:
            charge(len(text) * (10 if text.isascii() and text.isprintable() and "\\" not in text else 1_000))
        text = _UNUSUAL.sub(_escape, text)
        if len(quote) == 1 or quote in text or text.endswith(quote[0]):
            return text.replace(quote[0], "\\" + quote[0])
        return text

    def _all(self, parts: Iterable[Part]) -> str:
        return ", ".join([self.show(part) for part in parts])

    def _owner(self, part: Part) -> str:
        if isinstance(part, Constant) and type(part.value) is int:
            return f"({part.value})"
        return self.show(part, _ATOM)

    def _arguments(self, *parts: Part) -> str:
        match parts:
            case [tree.Comprehension("generator") as only]:
                return self.show(only)
        return f"({self._all(parts)})"

    def _bare(self, part: Part) -> str:
        show, level = self.show, _level(part)
        match part:
            case Constant(str(text)):
                quote = next((quote for quote in self._quotes if quote not in text), self._quotes[0])
                return quote + self._escaped(text, quote) + quote
            case Constant(value):
                return repr(value)
            case tree.Root(name) | tree.Local(name) | tree.Named(name):
                return name
            case tree.Attribute(value, name):
                return f"{self._owner(value)}.{name}"
            case tree.Index(value, index):
                return f"{show(value, _ATOM)}[{show(index)}]"
            case tree.Slice(value, start, stop, step):
                bounds = ["" if bound == NONE else show(bound) for bound in (start, stop, step)]
                return f"{show(value, _ATOM)}[{':'.join(bounds if bounds[2] else bounds[:2])}]"
            case tree.Unary(operator, operand):
                return ("not " if operator == "not" else operator) + show(operand, level)
            case tree.Binary("**", left, right):
                return f"{show(left, _ATOM)} ** {show(right, _SIGN)}"
            case tree.Binary(operator, left, right):
                return f"{show(left, level)} {operator} {show(right, level + 1)}"
            case tree.Logical(operator, operands):
                return f" {operator} ".join([show(operand, level + 1) for operand in operands])
            case tree.Compare(operators, operands):
                first, *others = [show(operand, level + 1) for operand in operands]
                return " ".join([first, *map(" ".join, zip(operators, others, strict=True))])
            case tree.Conditional(test, then, otherwise):
                return f"{show(then, 1)} if {show(test, 1)} else {show(otherwise)}"
            case tree.Star(value):
                return f"*{show(value, _COMPARISON + 1)}"
            case tree.Spread(value):
                return f"**{show(value, _COMPARISON + 1)}"
            case tree.Pair(key, value):
                return f"{show(key)}: {show(value)}"
            case tree.Items("tuple", items) | tree.Targets(items):
                return f"({self._all(items)},)" if len(items) == 1 else f"({self._all(items)})"
            case tree.Items("set", ()):
                return "set()"
            case tree.Items(kind, items):
                return self._all(items).join(_BRACKETS[kind])
            case tree.Map(entries):
                return self._all(entries).join("{}")
            case tree.Clause(target, source, conditions):
                bound = show(target)[1:-1] if isinstance(target, tree.Targets) and target.targets else show(target)
                return " if ".join([f"for {bound} in {show(source, 1)}", *[show(test, 1) for test in conditions]])
            case tree.Comprehension(kind, clauses, element):
                return " ".join([show(inner) for inner in (element, *clauses)]).join(_BRACKETS[kind])
            case tree.FString():
                return self._fstring(part)
            case tree.Formatted():
                return self._fstring(tree.FString((part,)))
            case tree.Lambda(parameter, body):
                return f"lambda {parameter}: {show(body)}"
            case tree.Keyword(name, value):
                return f"{name}={show(value)}"
            case tree.Call(function, arguments, keywords):
                return function + self._arguments(*arguments, *keywords)
            case tree.MethodCall(value, method, arguments, keywords):
                return f"{self._owner(value)}.{method}{self._arguments(*arguments, *keywords)}"
            case tree.IsInstance(value, classes):
                return (
                    f"isinstance({show(value)}, {classes[0] if len(classes) == 1 else ', '.join(classes).join('()')})"
                )
            case tree.Unpack(tree.Attribute(tree.Root("state"), name)) if self._is_brief:
                return name
            case tree.Pack(value):
                return f"pack({show(value)})"
            case tree.Unpack(value):
                return f"unpack({show(value)})"
        raise TypeError(type(part))

    def _fstring(self, part: tree.FString) -> str:
        texts, nested = _inside(part)
        free = [quote for quote in self._quotes if not any(quote in text for text in texts)]
        if nested > 1:  # a short quote outside would leave too few for what is inside
            free.sort(key=len, reverse=True)
        quote = (free or self._quotes)[0]
        inner = _Printer(tuple(other for other in self._quotes if quote not in other), self._is_brief)
        return f"f{quote}{inner._pieces(part, quote)}{quote}"

    def _pieces(self, part: tree.FString, quote: str) -> str:
        texts = []
        for piece in part.pieces:
            if isinstance(piece, Constant):
                texts.append(self._escaped(str(piece.value), quote).replace("{", "{{").replace("}", "}}"))
                continue
            field = self.show(piece.value)
            field = f" {field}" if field.startswith("{") else field
            field += f"!{piece.conversion}" if piece.conversion else ""
            field += f":{self._pieces(piece.spec, quote)}" if piece.spec.pieces else ""
            texts.append(field.join("{}"))
        return "".join(texts)


def _inside(part: tree.FString) -> tuple[list[str], int]:
    """The texts in an f-string's fields, where nothing can be escaped, and how deeply quotes nest there."""
    texts: list[str] = []
    deepest = 0
    pending: list[tuple[Part, int]] = [(piece, 0) for piece in part.pieces if isinstance(piece, tree.Formatted)]
    while pending:
        inner, depth = pending.pop()
        match inner:
            case Constant(str(text)):
                texts.append(text)
                deepest = max(deepest, depth + 1)
            case tree.Formatted(value, _, spec):
                texts += [str(piece.value) for piece in spec.pieces if isinstance(piece, Constant)]
                pending += [(value, depth), *[(piece, depth) for piece in spec.pieces if type(piece) is not Constant]]
            case tree.FString(pieces):
                texts += [str(piece.value) for piece in pieces if isinstance(piece, Constant)]
                deepest = max(deepest, depth + 1)
                pending += [(piece, depth + 1) for piece in pieces if type(piece) is not Constant]
            case _:
                pending += [(child, depth) for child in tree.children(inner)]
    return texts, deepest
