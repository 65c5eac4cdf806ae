"""The errors that Spectre raises, sorted by what the caller does next."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any, ClassVar

from msgspec import Struct, to_builtins

_PROBLEMS_IN_MESSAGE = 20


class Problem(Struct, frozen=True, omit_defaults=True):
    """One fault in a document or value. `path` is dotted; `line` is known for YAML and scripts."""

    code: str
    path: str
    message: str
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        path = self.path if self.path.isprintable() else repr(self.path)
        line, column = f"line {self.line}" if self.line else "", f"column {self.column}" if self.column else ""
        place = ", ".join(filter(None, [line, column, path]))
        return f"{place}: {self.message}" if place else self.message


class SpectreError(Exception):
    """The base of every refusal. `code` is stable; the message is for people."""

    default_code: ClassVar[str] = "error"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        problems: Iterable[Problem] = (),
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.default_code
        self.problems = list(problems)
        self.details = details or {}

    def __str__(self) -> str:
        lines = [text for problem in self.problems[:_PROBLEMS_IN_MESSAGE] if (text := str(problem)) != self.message]
        if len(self.problems) > _PROBLEMS_IN_MESSAGE:
            lines.append(f"and {len(self.problems) - _PROBLEMS_IN_MESSAGE} more")
        return "\n  ".join([self.message, *lines])

    def to_data(self) -> dict[str, Any]:
        data = {"code": self.code, "message": self.message, "problems": to_builtins(self.problems)}
        return data | ({"details": self.details} if self.details else {})


class Invalid(SpectreError):
    """Mend the document or argument; `problems` lists every fault found."""

    default_code = "invalid"

    @classmethod
    def at(cls, path: str, code: str, message: str, line: int | None = None) -> "Invalid":
        problem = Problem(code, path, message, line)
        return cls(str(problem), code=code, problems=[problem])


class NotFound(SpectreError):
    """Nothing has that name."""

    default_code = "not_found"


class Conflict(SpectreError):
    """The request does not fit the present state: read it again, then decide."""

    default_code = "conflict"


class Denied(SpectreError):
    """The Authority, or a Definition's lifecycle, forbids it."""

    default_code = "denied"


class StoreUnavailable(SpectreError):
    """The store could not be used. Try again later."""

    default_code = "store_unavailable"


class OperationError(SpectreError):
    """Raised by an operation to say that this attempt did not happen. A Program can read its `details`.

    `retry_after_ms` is the least back-off, and holds the operation's throttle. It makes the error retryable by default.
    """

    retry_after_ms: float | None = None

    def __init__(
        self,
        code: str,
        message: str = "",
        retryable: bool | None = None,
        *,
        details: dict[str, Any] | None = None,
        retry_after_ms: float | None = None,
    ) -> None:
        super().__init__(message or code, code=code, details=details)
        self.retryable = retry_after_ms is not None if retryable is None else retryable
        self.retry_after_ms = retry_after_ms


def missing_extra(extra: str) -> SpectreError:
    return Invalid(
        f"this needs the {extra!r} extra: run `pip install '.[{extra}]'` in Spectre's repository "
        f"(the requirement is spectre-runtime[{extra}])",
        code="missing_extra",
    )


def join(*parts: str | int) -> str:
    """A dotted path."""
    return ".".join(str(part) for part in parts if part != "")


def quote(text: object) -> str:
    """Someone else's text, short and with its control characters escaped."""
    shown = repr(text[:200] if isinstance(text, str) else text)
    return shown if len(shown) <= 80 else f"{shown[:77]}..."


def nearest(word: str, known: Collection[str]) -> str:
    """A hint to append to a message, or nothing."""
    close = get_close_matches(word[:200], known, n=1)
    return f"; did you mean {quote(close[0])}?" if close else ""


class Problems(list[Problem]):
    """Gathers the faults of one round of checking."""

    _hint_work = 250_000  # in about microseconds; a document full of faults gets only its first hints

    def add(self, path: str, code: str, message: str) -> None:
        self.append(Problem(code, path, message))

    def nearest(self, word: str, known: Collection[str]) -> str:
        # Comparing two names takes up to the cube of their length.
        work = 20 + len(known) * (6 + len(word) ** 2 // 8 + len(word) ** 3 // 100)
        if work > self._hint_work:
            return ""
        self._hint_work -= work
        return nearest(word, known)

    def refuse(self, subject: str) -> None:
        if self:
            raise Invalid(f"{subject} has {len(self)} problem{'s' * (len(self) > 1)}", problems=self)
