"""Random pydantic types, each with a value that one step returns and the next takes."""

import base64
import dataclasses
import enum
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from pathlib import PurePosixPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    Base64Bytes,
    Base64Str,
    BaseModel,
    Field,
    RootModel,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    create_model,
)
from typing_extensions import TypedDict

from tests.agent.passing import pass_on

T = TypeVar("T")
Color = enum.Enum("Color", {"RED": "red", "BLUE": "blue"})


class Page(BaseModel, Generic[T]):
    content: T
    next_page: int = Field(0, serialization_alias="nextPage")


class Sample(NamedTuple):
    type: Any
    given: Any
    """What validation makes the value of."""


WHOLE = [
    Sample(int, 2**62),
    Sample(float, 0.1),
    Sample(str, "né"),
    Sample(bool, True),
    Sample(Decimal, Decimal("19.90")),
    Sample(datetime, datetime(2026, 1, 2, 3, 4, 5, 6, UTC)),
    Sample(date, date(2026, 1, 2)),
    Sample(timedelta, timedelta(days=1, microseconds=1)),
    Sample(UUID, UUID(int=7)),
    Sample(Color, Color.BLUE),
    Sample(PurePosixPath, PurePosixPath("a/b")),
    Sample(frozenset[int], frozenset({1, 2})),
    Sample(int | str, "1"),
    Sample(float | Decimal, Decimal("0.1")),
    Sample(Annotated[str, AfterValidator(str.lower)], "A"),
]
ENCODED = [Sample(Base64Bytes, base64.b64encode(b"\x89PNG\xff")), Sample(Base64Str, "bsOp")]
LOSSY = [
    Sample(SecretStr, "tok-1"),
    Sample(SecretBytes, b"tok-1"),
    Sample(bytes, b"\x89PNG"),
    Sample(str | date, date(2026, 1, 2)),
    Sample(Annotated[int, AfterValidator(lambda euros: euros * 100)], 5),
]


class Builder:
    """A field that cannot make the journey is named `lost_...`."""

    def __init__(self, seed):
        self.random, self.numbers, self.lost = random.Random(seed), count(), []
        self.may_lose = seed % 2 == 1

    def sample(self, depth):
        if depth == 0:
            return self.random.choice(WHOLE)
        return self.random.choice([self.record] * 4 + [self.container] * 2 + [self.union, self.generic])(depth - 1)

    def container(self, depth):
        inner, given = self.sample(depth)
        return self.random.choice(
            [
                Sample(list[inner], [given, given]),
                Sample(dict[str, inner], {"key": given}),
                Sample(dict[int, inner], {7: given}),
                Sample(tuple[int, inner], (1, given)),
                Sample(tuple[inner, ...], (given,)),
                Sample(inner | None, given),
                Sample(RootModel[list[inner]], [given]),
            ]
        )

    def generic(self, depth):
        inner, given = self.sample(depth)
        return Sample(Page[inner], {"content": given, "next_page": 2})

    def union(self, depth):
        lost = list(self.lost)
        other = self.record(0, "other")
        self.lost = lost
        chosen = self.record(depth, "chosen")
        either = other.type | chosen.type
        tagged = Annotated[either, Field(discriminator="kind")]
        return Sample(self.random.choice([either, tagged]), chosen.given)

    def field(self, depth, in_class):
        name = f"field_{next(self.numbers)}"
        if self.may_lose and self.random.random() < 0.25:
            self.lost.append(name := f"lost_{name}")
            if self.random.random() < 0.4:
                return name, Annotated[bool, Field(exclude=True)], {name: True}, True
            sample = self.random.choice(LOSSY)
        elif in_class and self.random.random() < 0.1:
            sample = self.random.choice(ENCODED)
        else:
            sample = self.sample(self.random.randint(0, depth))
        options, given = self.random.choice(
            [
                ({}, {name: sample.given}),
                ({"alias": f"{name}Both"}, {f"{name}Both": sample.given}),
                ({"serialization_alias": f"{name}Out"}, {name: sample.given}),
                ({"validation_alias": f"{name}In"}, {f"{name}In": sample.given}),
                ({"validation_alias": f"{name}In", "serialization_alias": f"{name}Out"}, {f"{name}In": sample.given}),
                ({"validation_alias": AliasChoices(f"{name}A", f"{name}B")}, {f"{name}B": sample.given}),
                ({"validation_alias": AliasPath(f"{name}In", 0)}, {f"{name}In": [sample.given]}),
            ]
            if in_class
            else [({}, {name: sample.given}), ({"serialization_alias": f"{name}Out"}, {name: sample.given})]
        )
        return name, Annotated[sample.type, Field(**options)], given, self.random.random() < 0.5

    def record(self, depth, tag=None):
        kind = "model" if tag else self.random.choice(["model", "model", "dataclass", "typed dict"])
        name = f"Record{next(self.numbers)}"
        fields = [self.field(depth, kind != "typed dict") for _ in range(self.random.randint(1, 3))]
        given = {key: value for _, _, pairs, _ in fields for key, value in pairs.items()}
        if kind == "typed dict":
            return Sample(TypedDict(name, {key: hint for key, hint, _, _ in fields}, total=False), given)
        if kind == "dataclass":
            listed = [(key, hint, None) if optional else (key, hint) for key, hint, _, optional in fields]
            return Sample(dataclasses.make_dataclass(name, listed, kw_only=True), given)
        declared = {key: (hint, None if optional else ...) for key, hint, _, optional in fields}
        if tag:
            declared["kind"], given["kind"] = (Literal[tag], ...), tag
        config = {"extra": self.random.choice(["ignore", "forbid", "allow"])}
        return Sample(create_model(name, __config__=config, **declared), given)


def try_seed(seed):
    builder = Builder(seed)
    inner = builder.sample(3)
    declared = create_model("Result", it=(inner.type, ...))
    value = TypeAdapter(declared).validate_python({"it": inner.given})
    passed = pass_on(declared, value)
    if not builder.lost:
        assert (passed.arrived, passed.error) == ([value], None), seed
        return "equal"
    assert passed.arrived != [value], seed
    said = passed.error or " ".join(passed.told)
    assert any(name in said for name in builder.lost), (seed, said)
    return "warned" if passed.arrived else "refused"


@pytest.mark.filterwarnings("ignore:Unable to serialize value None")
def test_a_value_arrives_equal_or_the_host_is_told_which_field_cannot():
    assert {try_seed(seed) for seed in range(100)} == {"equal", "refused", "warned"}
