"""Routes: a phrase, a prefix or the fallback. Matching never backtracks, whatever the author writes."""

import re
from collections.abc import Iterable
from typing import Literal, TypeVar

from msgspec import Struct

from spectre.errors import Conflict, Invalid, NotFound, Problems, join, quote
from spectre.program.expressions import Expression, expression_to_data, read_expression
from spectre.values.caching import cached_property
from spectre.values.fields import Fields, a_boolean, a_name, a_string
from spectre.values.meter import batches, charge, charge_search
from spectre.values.portable import Value

RANKS: tuple[Literal["match", "prefix", "fallback"], ...] = ("match", "prefix", "fallback")
MAX_PHRASE_LENGTH = 500
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PIECE_CHARACTERS = 64 * 1024
_TRY_ROUTE, _PLACEHOLDER_UNITS, _FOLD_CHARACTER, _READ_CHARACTER = 800, 1_000, 30, 200  # units of work
T = TypeVar("T")


class Route(Struct, frozen=True, dict=True):
    id: str
    kind: Literal["match", "prefix", "fallback"]
    phrase: str
    work: str
    input: Expression

    def to_data(self) -> dict[str, Value]:
        rule = True if self.kind == "fallback" else self.phrase
        return {"id": self.id, self.kind: rule, "work": self.work, "input": expression_to_data(self.input)}

    @cached_property
    def _parts(self) -> list[str]:
        """Folded text and placeholders' names in turn."""
        parts = _PLACEHOLDER.split(self.phrase) if self.kind == "match" else [self.phrase]
        return [part if index % 2 else _fold(part) for index, part in enumerate(parts)]

    @property
    def placeholders(self) -> list[str]:
        return self._parts[1::2]

    @cached_property
    def _longest_literal(self) -> int:
        return max(map(len, self._parts[2::2]), default=0)

    def match(self, text: str, folded: str) -> dict[str, str] | None:
        """The parameters, if this route takes the text. Each placeholder takes as little as it can."""
        first = self._parts[0]
        if not folded.startswith(first):
            return None
        if self.kind != "match":
            return {}
        params, start, rest = {}, len(first), self._parts[1:]
        charge(len(rest) * _PLACEHOLDER_UNITS // 2)
        charge_search(len(text), self._longest_literal)
        for index in range(0, len(rest), 2):
            literal = rest[index + 1]
            earliest = start + 1 + text.startswith(" ", start)  # a space alone is no value
            if index + 2 == len(rest):
                earliest = max(earliest, len(text) - len(literal))
            if (end := folded.find(literal, earliest)) < 0:
                return None
            params[rest[index]], start = text[start:end].strip(), end + len(literal)
        return params if start == len(text) else None


def _fold(text: str) -> str:
    """Lower case, with every letter in its place."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")


def _tidied(text: str) -> tuple[str, str]:
    """The text with single spaces between its words, and the same folded. A long one is taken in pieces."""
    pieces: list[str] = []
    spaced = False
    for start in range(0, len(text), _PIECE_CHARACTERS):
        piece = text[start : start + _PIECE_CHARACTERS]
        charge(len(piece) * _FOLD_CHARACTER)
        if words := piece.split():
            if pieces and (spaced or piece[0].isspace()):
                pieces.append(" ")
            pieces.append(" ".join(words))
        spaced = piece[-1].isspace()
    folded = []
    for piece in pieces:
        charge(len(piece) * _FOLD_CHARACTER)
        folded.append(_fold(piece))
    return "".join(pieces), "".join(folded)


def read_route(data: Value, at: str, problems: Problems) -> Route:
    fields = Fields(data, at, problems, ("id", *RANKS, "work", "input"))
    fields.optional("fallback", a_boolean, False)
    kinds = [kind for kind in RANKS if (rule := fields.data.get(kind)) is not None and rule is not False]
    if len(kinds) != 1 and fields.is_map:
        problems.add(at, "invalid_route", "a route has exactly one of `match`, `prefix` and `fallback: true`")
    kind = kinds[0] if kinds else "fallback"
    phrase = "" if kind == "fallback" else fields.required(kind, _a_phrase if kind == "match" else _a_prefix, "")
    input = read_expression(fields.data.get("input", "input"), join(at, "input"), problems, ["input"])
    return Route(fields.required("id", a_name, ""), kind, phrase, fields.required("work", a_name, ""), input)


def _a_prefix(raw: Value, at: str) -> str:
    text = _tidied(a_string(raw, at))[0]
    charge(min(len(text), MAX_PHRASE_LENGTH) * _READ_CHARACTER)
    if not 0 < len(text) <= MAX_PHRASE_LENGTH:
        raise Invalid.at(at, "invalid_route", f"must have 1 to {MAX_PHRASE_LENGTH} characters")
    return text


def _a_phrase(raw: Value, at: str) -> str:
    parts = _PLACEHOLDER.split(phrase := _a_prefix(raw, at))
    literals, names = parts[::2], parts[1::2]
    if any("{" in literal or "}" in literal for literal in literals):
        raise Invalid.at(at, "invalid_route", "braces go around a placeholder's name, as in {order_id}")
    if len(set(names)) < len(names) or "" in literals[1:-1]:
        raise Invalid.at(at, "invalid_route", "placeholders need different names, and something between them")
    return phrase


def select(candidates: Iterable[tuple[T, str, Route]], text: str) -> tuple[T, Route, dict[str, str]]:
    """The one best route for a text, among routes that come with their owner and its name."""
    text, folded = _tidied(text)
    # Parameters are copies of the text, so only those of the route that wins are kept.
    matches = [
        found
        for batch in batches(candidates, _TRY_ROUTE)
        for found in batch
        if found[2].match(text, folded) is not None
    ]
    for rank in RANKS:
        best = [match for match in matches if match[2].kind == rank]
        if len(best) > 1:
            names = [f"{name}/{route.id}" for _, name, route in best]
            message = f"the message fits several routes equally: {', '.join(map(quote, names[:20]))}"
            raise Conflict(message, code="ambiguous_route", details={"routes": names})
        if best:
            owner, _, route = best[0]
            return owner, route, route.match(text, folded) or {}
    raise NotFound("no route takes this message", code="no_route")
