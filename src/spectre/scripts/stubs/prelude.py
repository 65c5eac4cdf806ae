"""What every script has, as an editor must be told it."""

DIRECTIVES = """\
# Written by Spectre. For an editor's sake a script may begin with `from stubs import *`.
# mypy: ignore-errors, implicit-reexport
# ruff: noqa"""

PRELUDE = '''\
from __future__ import annotations

import collections, itertools, json, math, operator, statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal, InvalidOperation, ROUND_05UP, ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR
from decimal import ROUND_HALF_DOWN, ROUND_HALF_EVEN, ROUND_HALF_UP, ROUND_UP
from operator import itemgetter
from typing import Any, Generic, Literal, TypeVar, overload
from uuid import uuid4
from zoneinfo import ZoneInfo

_T = TypeVar("_T")

class Record(dict[str, Any]):
    """A map with known fields. The classes below only describe maps: to make one, write a dict."""
class Cognitive(Generic[_T]):
    """An operation for `infer`, with the type of its answer."""
class OperationError(Exception):
    code: str
    message: str
    details: Any
    def __init__(self, code: str, message: str = "", details: Any = None) -> None: ...
class loop:
    id: str
    instance: str
    scheduled_at: Any

def at_most(bound: int, items: Iterable[_T]) -> list[_T]: ...
def sleep(duration: float | timedelta | datetime) -> None: ...
def wait(signal: str, type: Any = ..., *, timeout: float | timedelta = ..., until: datetime = ...,
    continues: bool = False) -> Any: ...
def wait_any(signals: dict[str, Any], *, timeout: float | timedelta = ..., until: datetime = ...,
    continues: bool = False) -> tuple[str, Any]: ...
def parallel(*calls: Any) -> list[Any]: ...
@overload
def first(function: Callable[[Any], _T], items: Iterable[Any], *, max_items: int = 10) -> tuple[int, _T]: ...
@overload
def first(*calls: _T) -> tuple[int, _T]: ...
@overload
def each(function: Callable[[Any], _T] | str, items: Iterable[Any], *, max_items: int = ..., concurrency: int = 8,
    collect: Literal[False] = False) -> list[_T]: ...
@overload
def each(function: Callable[[Any], Any] | str, items: Iterable[Any], *, max_items: int = ..., concurrency: int = 8,
    collect: Literal[True]) -> list[Any]: ...'''

NAMES = frozenset(
    """annotations Callable Iterable Sequence InvalidOperation Any Generic Literal TypeVar overload staticmethod Record
    Cognitive loop""".split()  # noqa: SIM905
)
"""Those that the stubs use beside a script's own vocabulary."""
