"""Reading the fields of an authored map, gathering every fault instead of stopping at the first."""

from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from spectre.errors import Invalid, Problems, join, nearest, quote
from spectre.values.meter import TooCostly, charge, charged
from spectre.values.portable import Value, check_integer, check_name, kind_of

T = TypeVar("T")
D = TypeVar("D")
Reader = Callable[[Value, str], T]
"""Turns the raw value at a path into a T, or raises Invalid."""
_MAP, _FIELD, _FAULT = 4_000, 600, 25_000  # units of work
PATH_BYTE = 20
"""Each problem keeps its path, and a long key makes long the paths of all that lies under it."""


class Fields:
    def __init__(self, data: Value, at: str, problems: Problems, known: Collection[str]) -> None:
        self.at, self.problems = at, problems
        self.is_map = type(data) is dict
        self.data: dict[str, Value] = data if self.is_map else {}
        if not self.is_map:
            problems.add(at, "wrong_type", f"must be a map, and is {kind_of(data)}")
        charge(_MAP + len(at) * PATH_BYTE)
        for name in charged(self.data, _FIELD):
            if name not in known:
                charge(_FAULT + len(at) * PATH_BYTE)
                hint = problems.nearest(name, known) or f"; the fields are {', '.join(known)}"
                problems.add(join(at, name), "unknown_field", f"unknown field {quote(name)}{hint}")

    def optional(self, name: str, reader: Reader[T], default: D) -> T | D:
        if self.data.get(name) is None:
            return default
        return self.read(self.data[name], join(self.at, name), reader, default)

    def required(self, name: str, reader: Reader[T], placeholder: D) -> T | D:
        """A field's value or, after noting the fault, a placeholder with which checking can go on."""
        if self.data.get(name) is None and self.is_map:
            self.fault(name, "missing_field", f"{name!r} is required")
        return self.optional(name, reader, placeholder)

    def read(self, raw: Value, at: str, reader: Reader[T], placeholder: D) -> T | D:
        charge(4 * _FIELD + len(at) * PATH_BYTE)
        try:
            return reader(raw, at)
        except TooCostly:
            raise
        except Invalid as error:
            charge(4 * _FAULT)
            self.problems.extend(error.problems)
            return placeholder

    def items(self, name: str) -> Iterator[tuple[Value, str]]:
        """The items of a list field, each with its path."""
        for index, item in enumerate(self.optional(name, a_list, [])):
            yield item, join(self.at, name, index)

    def each(self, name: str, reader: Reader[T]) -> list[T]:
        return [value for raw, at in self.items(name) if (value := self.read(raw, at, reader, None)) is not None]

    def fault(self, name: str, code: str, message: str) -> None:
        charge(_FIELD * 5 + len(self.at) * PATH_BYTE)
        self.problems.add(join(self.at, name), code, message)


def _exactly(kind: type[T]) -> Reader[T]:
    def read(raw: Value, at: str) -> T:
        if type(raw) is not kind:
            raise Invalid.at(at, "wrong_type", f"must be {kind_of(kind())}, and is {kind_of(raw)}")
        return raw

    return read


a_list: Reader[list[Value]] = _exactly(list)
a_map: Reader[dict[str, Value]] = _exactly(dict)
a_string = _exactly(str)
a_boolean = _exactly(bool)
a_name: Reader[str] = check_name


def an_integer(least: int = 1, most: int | None = None) -> Reader[int]:
    def read(raw: Value, at: str) -> int:
        number = check_integer(int(raw) if type(raw) is float and raw.is_integer() else raw, at, least)
        if most is not None and number > most:
            raise Invalid.at(at, "invalid_number", f"is more than the limit of {most:,}")
        return number

    return read


def a_version(raw: Value, at: str) -> int | str:
    return check_name(raw, at) if type(raw) is str else an_integer(0)(raw, at)


def one_of(choices: Collection[T]) -> Reader[T]:
    def read(raw: Value, at: str) -> T:
        for choice in choices:
            if type(raw) is type(choice) and raw == choice:
                return choice
        names = [str(choice) for choice in choices]
        hint = nearest(raw, names) if type(raw) is str else ""
        raise Invalid.at(at, "unknown_value", f"{quote(raw)} is not one of {', '.join(names)}{hint}")

    return read
