"""What is refused in a formula's text before `ast.parse` sees it.

That parser can exhaust the stack on short text, prints warnings, and accepts more from Python 3.12 on. So the text is
first read by the rules of 3.11, for its nesting, escapes, numbers, names and f-strings.
"""

import re
from unicodedata import is_normalized, ucd_3_2_0

MAX_BRACKETS = 32
MAX_OPERATORS = 400
"""In one item of a list, with those of the items around it. Each may be a level of the parser's stack."""

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
    | (?P<prefix>[rRbBuUfFtT]{0,2})(?P<quote>'{3}|"{3}|'|")
    | (?P<number>(?:0[xX][0-9a-fA-F_]*|0[oObB][0-9_]*|(?:[0-9][0-9_]*\.?|\.[0-9])[0-9_]*(?:[eE][-+]?[0-9_]+)?[jJ]?))
    | (?P<word>[0-9A-Za-z_\x80-\U0010ffff]+)
    | \S""",
    re.VERBOSE | re.ASCII,
)
_BODIES = {
    quote: re.compile(rf"(?:\\.|(?!{quote})[^\\{'' if len(quote) == 3 else chr(10)}])*+(?={quote})", re.DOTALL)
    for quote in ("'", '"', "'''", '"""')
}
_ESCAPE = re.compile(r"""\\(?:[\n\\'"abfnrtvxuU]|[0-3][0-7]{2}|[0-7]{1,2}(?![0-7]))""")
_CONVERSION = re.compile(r"(?:![rsa])?(?=[:}])")
_NESTING_WORDS = {"not", "if", "else", "await", "yield"}
_OPEN_FIELD = "this field of an f-string is not closed; inside its braces, use the other kind of quote"


class Unfit(Exception):
    def __init__(self, offset: int, message: str, code: str = "invalid_formula") -> None:
        self.offset, self.message, self.code = offset, message, code


def screen(text: str, is_script: bool = False) -> None:
    """Raises `Unfit` at the first fault. Lines must end in a line feed alone."""
    if found := re.search(r"[\x00\ud800-\udfff]", text):
        raise Unfit(found.start(), "a formula may have no null character or lone surrogate; take it out")
    _Screen(text, is_script).code(0, len(text), in_field=False)


class _Screen:
    def __init__(self, text: str, is_script: bool) -> None:
        self._text, self._is_script = text, is_script
        self._opened: list[int] = []  # where each bracket that is open begins
        self._operators = [0]  # for each bracket that is open
        self._lambdas = 0  # these nest across commas, so all are counted

    def code(self, position: int, end: int, in_field: bool) -> int:
        """Read up to the end, or to where a field's expression stops, and say where that is."""
        text, operators, outside = self._text, self._operators, len(self._operators)
        while token := _TOKEN.search(text, position, end):
            if self._is_script and len(operators) == 1 and self._begins_a_statement(position, token.start()):
                operators[0] = self._lambdas = 0
            start, position, symbol = token.start(), token.end(), token[0]
            stops = symbol in ("}", ":") or (symbol == "!" and not text.startswith("!=", start))
            if in_field and stops and len(operators) == outside:
                return start
            if token["comment"]:
                if in_field:
                    raise Unfit(start, "an f-string's braces may hold no comment; take it out")
            elif token["quote"]:
                position = self._string(token, end)
            elif token["number"]:
                if text[position : position + 1].isalpha():
                    raise Unfit(position, "a letter follows this number; put a space or an operator between them")
            elif token["word"] and symbol not in _NESTING_WORDS:
                self._word(symbol, start)
            elif symbol in ("(", "[", "{"):
                operators[-1] += 1
                self._open(start)
            elif symbol in (")", "]", "}"):
                if len(operators) == outside:
                    raise Unfit(start, "this bracket closes nothing; take it out")
                operators.pop()
                self._opened.pop()
            elif symbol == ",":
                operators[-1] = 0
            else:
                operators[-1] += 1
            if sum(operators) + self._lambdas > MAX_OPERATORS:
                raise Unfit(start, "this chain of operators is too long; save a part of it first", "too_deep")
        if len(operators) > outside and not in_field:
            if self._is_script:
                raise Unfit(self._opened[-1], "this bracket is never closed; close it")
            raise Unfit(end - 1, "a bracket is still open at the end; close it")
        return end

    def _begins_a_statement(self, after: int, start: int) -> bool:
        return self._text.find("\n", after, start) >= 0 and self._text[after - 1 : after + 1] != "\\\n"

    def _open(self, start: int) -> None:
        self._operators.append(0)
        self._opened.append(start)
        if len(self._operators) > MAX_BRACKETS + 1:
            raise Unfit(start, f"brackets may nest at most {MAX_BRACKETS} deep; save a part first", "too_deep")

    def _word(self, word: str, start: int) -> None:
        if word == "lambda":
            self._lambdas += 1
        if "\u00a0" in word:
            raise Unfit(start + word.index("\u00a0"), "there is a non-breaking space here; type a plain one")
        # Python changes some names silently, and which letters it knows depends on its version.
        if not word.isascii() and (
            not is_normalized("NFKC", word)
            or any(ucd_3_2_0.category(letter)[0] not in "LMN" for letter in word.replace("_", ""))
        ):
            raise Unfit(
                start, 'a name cannot have these characters; use straight quotes for text, and x["key"] for a key'
            )

    def _string(self, opening: re.Match[str], end: int) -> int:
        prefix, quote = opening["prefix"].lower(), opening["quote"]
        body = _BODIES[quote].match(self._text, opening.end(), end)
        if body is None:
            raise Unfit(opening.start(), "this string is not closed; end it with the quote that it begins with")
        if "b" in prefix or "t" in prefix:
            raise Unfit(opening.start(), "a string's prefix may only be f or r; take this one out")
        position = body.start()
        while position < body.end():
            pair = self._text[position : min(position + 2, body.end())]
            if pair[0] == "\\" and "r" not in prefix:
                if not _ESCAPE.match(self._text, position):
                    raise Unfit(position, "this is not an escape that formulas know; write \\\\ for a backslash")
                position += 2
            elif "f" not in prefix or pair[0] not in "{}":
                position += 1
            elif pair in ("{{", "}}"):
                position += 2
            elif pair[0] == "}":
                raise Unfit(position, "this brace closes nothing; write }} for a brace in an f-string")
            else:
                position = self._field(position, body.end(), in_spec=False)
        return body.end() + len(quote)

    def _field(self, start: int, end: int, in_spec: bool) -> int:
        """Read one field of an f-string, and say where it ends."""
        text, outside = self._text, len(self._operators)
        self._open(start)
        position = self.code(start + 1, end, in_field=True)
        del self._operators[outside:], self._opened[outside - 1 :]
        if position == end:
            raise Unfit(start, _OPEN_FIELD)
        expression = text[start + 1 : position].rstrip()
        if expression.endswith("=") and (in_spec or not re.fullmatch(r"[^!#:'\"\n{]*", text[start + 1 : position])):
            raise Unfit(start, "`=` may only follow a simple expression; write the label as text before the braces")
        if not (conversion := _CONVERSION.match(text, position, end)):
            raise Unfit(position, "a conversion must be !r, !s or !a, with : or } straight after it")
        position = conversion.end()
        while position < end and text[position] != "}":
            if text[position] == "\n" or (text[position] == "{" and (in_spec or text.startswith("{{", position))):
                raise Unfit(position, "a format may hold no line break, and only one level of fields; simplify it")
            position = self._field(position, end, in_spec=True) if text[position] == "{" else position + 1
        if position == end:
            raise Unfit(start, _OPEN_FIELD)
        if "\\" in text[start:position]:
            raise Unfit(start, "an f-string's braces may hold no backslash; join that text on with +")
        return position + 1
