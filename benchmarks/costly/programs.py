"""Seeded Programs that try to be costly to run. They call only `core.*`, so they need `Agent(builtins=True)`."""

import json
from collections.abc import Callable
from itertools import pairwise
from random import Random
from typing import Any, NamedTuple

LARGEST = 15 * 2**20
Nodes = dict[str, Any]


class Case(NamedTuple):
    """A document that passes `check`, and the input to start it with."""

    title: str
    document: dict[str, Any]
    input: dict[str, Any]


def program(nodes: Nodes, **fields: Any) -> dict[str, Any]:
    """The nodes follow each other, unless they name a `next`."""
    names = [*nodes, "done"]
    linked = {name: {"next": after} | nodes[name] for name, after in pairwise(names)}
    linked["done"] = {"kind": "complete", "output": True}
    budget = {"steps": 50_000, "attempts": 100_000}
    return {"id": "costly", "version": 1, "entry": names[0], "budget": budget, "nodes": linked, **fields}


def step(operation: str, input: Any, save_as: str = "out") -> dict[str, Any]:
    return {"kind": "step", "operation": f"core.{operation}", "input": input, "save_as": save_as}


def doubling(times: int, operation: str = "value") -> Nodes:
    return {f"double{at}": step(operation, ["state.s", "state.s"], "s") for at in range(times)}


def repeat_chain(length: int, items: Any) -> Nodes:
    """Each repeat saves an item and goes straight to the next, so none of it costs a step."""
    repeat = {"kind": "repeat", "items": items, "max_iterations": 1, "save_as": "out", "next": "done"}
    return {f"r{at}": repeat | {"body": f"r{at + 1}" if at + 1 < length else "done"} for at in range(length)}


def each(input: Any, concurrency: int) -> Nodes:
    fields = {"kind": "each", "items": "input.items", "max_items": 10_000, "concurrency": concurrency}
    return {"each": step("present", input) | fields}


def typed_output(schema: Any) -> dict[str, Any]:
    return {"type": "object", "properties": {"out": schema}}


def nested(depth: int, core: Any, wrap: Callable[[Any], Any] = lambda inner: [inner]) -> Any:
    for _ in range(depth):
        core = wrap(core)
    return core


def up_to(random: Random, most: float) -> int:
    """From a hundredth of the most to all of it, evenly by order of magnitude."""
    return max(1, int(most / 100 ** random.random()))


def letters(random: Random, alphabet: str, count: int) -> str:
    return "".join(random.choices(alphabet, k=count))


ITEMS: dict[str, Callable[[int], Any]] = {
    "zeros": lambda _: 0,
    "empty maps": lambda _: {},
    "deep lists": lambda _: nested(100, 0),
    "deep maps": lambda _: nested(100, 0, lambda inner: {"": inner}),
    "fractions": lambda at: at / 7,
    "tiny fractions": lambda at: (at + 1) * 1.1e-300,
    "pairs of large integers": lambda at: [2**63 + at % 500, 2**63 + at // 500],
    "records": lambda at: {"id": at, "name": "é", "ok": True},
    "short texts": lambda at: f"é{at}",
    "escapes": lambda _: "\0" * 1_000,
}


def many(random: Random, size: int) -> tuple[str, list[Any]]:
    """A list of about so many bytes."""
    kind = random.choice(sorted(ITEMS))
    count = max(1, size // (len(json.dumps(ITEMS[kind](999_999))) + 1))
    return f"{count:,} {kind}", [ITEMS[kind](at) for at in range(count)]


def patterns(random: Random, scale: float) -> Case:
    count, copies = random.choice([3, 12, 20, 100, 2_000]), random.choice([1, 5, 40])
    alphabet, form = random.choice(
        [
            ("ab", "a[ab]{%d}[^ab]"),
            ("ab", "^[ab]*a[ab]{%d}c"),
            ("ab", "([ab]?){%d}a[ab]{14}[^ab]"),
            ("aé", r"é[aé]{%d}\d"),
            ("aé ", r"\b[aé ]{%d}\d"),
            ("ab", "(?i)A[AB]{%d}[^AB]"),
            ("ab", "[^ab][ab]{%d}a[ab]*$"),
            ("ab", "^(?:[ab]{1,%d})+c"),
        ]
    )
    times = up_to(random, 2_000 * scale).bit_length() - 1
    schema = {"allOf": [{"not": {"pattern": form % count + "x" * at}} for at in range(copies)]}
    nodes = doubling(times, "concat") | {"keep": step("value", "state.s")}
    title = f"{copies} patterns like {form % count} on {4 * 2**times:,} KB"
    return Case(title, program(nodes, state=typed_output(schema)), {"s": letters(random, alphabet, 4_000)})


def schemas(random: Random, scale: float) -> Case:
    name, items = many(random, up_to(random, LARGEST / 4 * scale))
    width = random.choice([1, 4, 15, 60])
    rules: dict[str, Any] = {
        "`multipleOf`": {"items": {"not": {"type": "number", "multipleOf": 7.7e301, "minimum": 1e308}}},
        "`enum`": {"not": {"contains": {"enum": [[at + 0.5] for at in range(4)] + [-1.5e-300]}}},
        "`uniqueItems`": {"anyOf": [{"uniqueItems": True}, {"minItems": 1}]},
        "`contains`": {"contains": {"type": "null"}, "minContains": 0, "maxContains": 1},
        "`oneOf`": {"items": {"oneOf": [{"not": {"type": "null"}}, {"type": "null"}]}},
        "nested `items`": nested(50, {}, lambda inner: {"items": inner}),
        "`patternProperties`": {
            "items": {"patternProperties": {"^i": {}, "e$": {}}, "propertyNames": {"maxLength": 9}}
        },
        "failing `anyOf`": {"anyOf": [{"items": {"type": "null"}}, {"type": "null"}]},
        "failing `required`": {"items": {"required": [f"k{at}" for at in range(50)], "type": "null"}},
    }
    rule = random.choice(sorted(rules))
    schema = {"allOf": [rules[rule]] * (min(width, 15) if rule == "nested `items`" else width)}
    document = program({"keep": step("value", "input.s")}, state=typed_output(schema), initial={})
    return Case(f"{len(schema['allOf'])} times {rule} on {name}", document, {"s": items})


def values(random: Random, scale: float) -> Case:
    name, items = many(random, up_to(random, LARGEST / 2.1 * scale))
    value: Any = items
    if random.random() < 0.3:
        name, value = f"a map of {name}", {f"{random.getrandbits(40):x}": item for item in items[: len(items) // 8 + 1]}
    operations = {"value": "input.s", "equals": ["input.s", "input.s"], "contains": [["input.s"], "input.s"]}
    if value is items:
        operations["append"] = ["input.s", 0]
        if type(items[0]) in (int, float):
            operations["add"] = "input.s"
    operation = random.choice(sorted(operations))
    document = program({"once": step(operation, operations[operation])}, initial={})
    return Case(f"core.{operation} of {name}", document, {"s": value})


def shared_parts(random: Random, scale: float) -> Case:
    name, items = many(random, 2_000)
    times = up_to(random, 8_000 * scale).bit_length() - 1
    return Case(f"{name}, doubled {times} times", program(doubling(times)), {"s": items})


def chains(random: Random, scale: float) -> Case:
    name, items = many(random, up_to(random, 500_000 * scale))
    length = up_to(random, 3_000 * scale**0.5)
    state = random.choice(["map", {"maxProperties": 9, "properties": {"s": {"items": {"not": {"type": "null"}}}}}])
    document = program(repeat_chain(length, random.choice([["state.s"], [1]])), state=state)
    return Case(f"{length:,} repeats with no step, beside {name}", document, {"s": items})


def wide_each(random: Random, scale: float) -> Case:
    name, items = many(random, up_to(random, 20_000 * scale**0.5))
    count = up_to(random, 10_000 * scale)
    document = program(each(["item", "input.s"], random.choice([1, 50, 1_000])), initial={})
    return Case(f"an each of {count:,} that are all given {name}", document, {"s": items, "items": [0] * count})


FAMILIES = [patterns, schemas, values, shared_parts, chains, wide_each]


def generate(seed: int, scale: float = 1) -> Case:
    """At a scale of 1 its values reach the limits."""
    return FAMILIES[seed % len(FAMILIES)](Random(seed), scale)


def worst_programs() -> dict[str, Case]:
    """A few small Programs that take the most from a worker, each in another way."""
    random = Random(0)
    text, empty_maps = {"s": letters(random, "ab", 4_000)}, {"s": [{}] * 1_000}

    def matching(pattern: str, copies: int, times: int) -> dict[str, Any]:
        schema = {"allOf": [{"not": {"pattern": pattern + "x" * at}} for at in range(copies)]}
        return program(doubling(times, "concat") | {"keep": step("value", "state.s")}, state=typed_output(schema))

    numbers = {"items": {"allOf": [{"multipleOf": 1e-301}] * 16}}
    for _ in range(8):
        numbers = {"items": numbers}
    cases = [
        Case("slow patterns", matching("a[ab]{2000}[^ab]", 40, 4), text),
        Case("many patterns", matching("a[ab]{100}[^ab]", 60, 4), text),
        Case(
            "slow numbers",
            program(doubling(8) | {"keep": step("value", "state.s")}, state=typed_output(numbers)),
            {"s": [1e300] * 500},
        ),
        Case("doubling", program(doubling(12)), empty_maps),
        Case("doubling lists", program(doubling(12)), {"s": [nested(100, 0)] * 15}),
        Case("repeat chain", program(doubling(8) | repeat_chain(200, ["state.s"])), empty_maps),
        Case(
            "wide each",
            program(doubling(5) | each(["item", "state.s"], 1_000)),
            empty_maps | {"items": [0] * 10_000},
        ),
    ]
    return {case.title: case for case in cases}
