"""Seeded documents of under 100 KB that try to be costly to check. YAML's aliases let them repeat their parts."""

from collections.abc import Callable
from random import Random
from typing import Any

import yaml

from benchmarks.costly.programs import letters, nested, program, step, up_to
from spectre import Agent

MOST_BYTES = 100_000
OPERATIONS = 600
Data = dict[str, Any]


def make_agent() -> Agent:
    """It has many operations, with a wide type."""
    agent = Agent("costly", builtins=True)
    wide = {"type": "object", "properties": {f"k{at}": {"type": "string"} for at in range(100)}}
    for at in range(OPERATIONS):
        agent.operation(f"o{at}", side_effect="idempotent", input="any", output=wide if at < 20 else "any")(
            lambda _: {}
        )
    return agent


def skill(one: Data, copies: int, **fields: Any) -> Data:
    return {"id": "costly", "version": 1, "programs": [one | {"id": f"w{at}"} for at in range(copies)], **fields}


def call(operation: int, **fields: Any) -> Data:
    return {"kind": "step", "operation": f"o{operation % OPERATIONS}", **fields}


def waits(count: int, payload: Any) -> Data:
    return program({f"n{at}": {"kind": "wait", "signal": "s", "payload": payload} for at in range(count)})


def multiplied(core: Any, times: int) -> Any:
    """About so many copies of a value, in few bytes."""
    return nested(max(times.bit_length() // 3, 1), core, lambda inner: [inner] * 8)


def many_programs(random: Random, size: int) -> Data:
    nodes = {f"n{at}": call(at, save_as=f"k{at}") for at in range(random.choice([1, 20, 300]))}
    return skill(program(nodes), size)


def large_expressions(random: Random, size: int) -> Data:
    leaf = random.choice(
        [0, [], "state.a", "stat.a", "state.a[0]", ".".join(["state"] + ["a"] * 100), {"kind": "list"}]
    )
    return program({"n": step("value", multiplied(leaf, size * 100))})


def large_literals(random: Random, size: int) -> Data:
    value = multiplied(random.choice([[], 0.1, {"é": {}}, nested(20, 0)]), size * 500)
    return random.choice([program({}, metadata={"a": value}), program({"n": step("value", {"fixed": value})})])


def long_keys(random: Random, size: int) -> Data:
    key = random.choice(["k", "k."]) * random.choice([300, 15_000])
    inside = multiplied(random.choice(["nothing", "state.missing"]), size * 10)
    return program({"n": step("value", {key: inside})}, initial={})


def many_types(random: Random, size: int) -> Data:
    levels = random.choice([9, 30])
    doubling = {f"d{at}": {"allOf": [{"$ref": f"#/$defs/d{at + 1}"}] * 2} for at in range(levels)}
    payloads = [
        {"$ref": "#/$defs/d0", "$defs": doubling | {f"d{levels}": {"minimum": 1}}},
        {"type": "object", "properties": {f"k{at}": {"type": "object"} for at in range(500)}},
        {"allOf": [{"pattern": r"\p{L}{200}"}, {"pattern": "("}]},
        {"enum": [at + 0.5 for at in range(2_000)]},
        nested(60, {"default": multiplied([], 30_000)}, lambda inner: {"not": inner}),
        {"pattern": "|".join(f"w{at}" for at in range(3_000))},
        {"properties": {f"k{at}": {"pattern": f"^a{at}[ab]+"} for at in range(500)}},
    ]
    return waits(size, random.choice(payloads))


def different_patterns(random: Random, size: int) -> Data:
    form = random.choice([r"\p{L}{200}", r"\s" * 150, r"(?i)\p{Any}", r"[\w.]{1,900}", r"(?x)[[a]] {1,9}"])
    nodes = {f"n{at}": {"kind": "wait", "signal": "s", "payload": {"pattern": f"{form}{at}"}} for at in range(size)}
    return program(nodes)


def hints(random: Random, size: int) -> Data:
    length = random.choice([6, 30, 190])
    names = [letters(random, "ab", length) + str(at) for at in range(size)]
    return program({name: call(0, next=f"{name[::-1]}x") for name in names})


def unknown_fields(random: Random, size: int) -> Data:
    fields = {f"{random.choice(['operatio', 'x'])}{at}": 1 for at in range(500)}
    node = call(0, next="done") | fields
    return skill(program({}) | {"nodes": {f"n{at}": node for at in range(100)}}, size // 10 + 1)


def data_flow(random: Random, size: int) -> Data:
    count = random.choice([15, 60, 300])
    nodes = {"loop": {"kind": "repeat", "max_iterations": 9, "body": "n0", "next": "done"}}
    for at in range(count):
        input = {"a": f"state.k{at + 1}?", "b": f"state.k{(at * 7) % count}?"}
        nodes[f"n{at}"] = step("value", input, f"k{at}") | {"on_error": "loop"}
    nodes["last"] = call(0, next="loop")
    return skill(program(nodes, initial={}), size // 5 + 1)


def nested_repeats(random: Random, size: int) -> Data:
    nodes, count = {}, random.choice([60, size // 2 + 1])
    for at in range(count):
        nodes[f"r{at}"] = {
            "kind": "repeat",
            "max_iterations": 2,
            "body": f"n{at}",
            "next": f"r{at - 1}" if at else "done",
        }
        nodes[f"n{at}"] = call(at, next=f"r{min(at + 1, count - 1)}")
    return skill(program(nodes), random.choice([1, 20]))


def dense_switches(random: Random, size: int) -> Data:
    count = size // 2 + 1
    cases = {f"c{at}": f"n{at}" for at in range(count)}
    nodes = {"loop": {"kind": "repeat", "max_iterations": 2, "body": "s0", "next": "done"}}
    nodes |= {f"n{at}": call(at, next="loop", save_as=f"k{at}") for at in range(count)}
    document = program(nodes)
    for at in range(switches := random.choice([5, 200])):
        onward = f"s{at + 1}" if at + 1 < switches else "done"
        document["nodes"][f"s{at}"] = {"kind": "switch", "value": "state.a", "cases": cases, "default": onward}
    return document


def routes(random: Random, size: int) -> Data:
    phrase = random.choice(["{a} " + "a" * 90 + "b{z}", " ".join(f"{{p{at}}}" for at in range(70)) + " x"])
    texts = [random.choice(["a " * 200, "a" * 8_000])] * min(size, 500)
    listed = [{"id": f"r{at}", "match": phrase, "work": "w0"} for at in range(min(size, 500))]
    return skill(program({}), 1, routes=listed, examples={"negative": texts})


def prompts(random: Random, size: int) -> Data:
    template = random.choice(["{{a}}" * 2_000, "{" * 10_000, "".join(f"{{{{a{at}}}}}" for at in range(1_000))])
    fragment = {"template": template, "placeholders": ["a"], "token_cap": 1_000_000}
    return skill(program({}), 1, prompts={f"p{at}": fragment for at in range(min(size, 350))})


def formulas(random: Random, size: int) -> Data:
    text = random.choice(
        [
            "[" + "state.a.b," * 300 + "]",
            "+".join(["state.a"] * 40),
            "[[[x for x in y] for y in z] for z in state.a]",
            "f'" + "{state.a:>9}" * 150 + "'",
            "[" + "stat," * 400 + "]",
            "{" + ",".join(f"'k{at}':state.k{at}" for at in range(200)) + "}",
        ]
    )
    node = {"kind": "set", "value": f"= {text}", "save_as": "a"}
    return skill(program({f"n{at}": node for at in range(random.choice([10, 300]))}), size // 300 + 1)


TYPED_FORMULAS = [
    " and ".join(f"state.k{at} is not None" for at in range(150)),
    " or ".join(f"state.k{at}.upper" for at in range(150)),
    "[" + "state.k1 + state.k2," * 150 + "]",
    "[" + "state.u * state.u < state.u," * 100 + "]",
    "[" + "{**state, state.k1: 1}," * 100 + "]",
    "[" + "[*range(64)] + list(range(64))," * 100 + "]",
    "[" + "sorted(state.items(), key=lambda x: (x, x))," * 60 + "]",
    "[" + "datetime(1, 2, 3).replace(1, 2, day=state.u).date()," * 60 + "]",
    "[" + "state.get('kk') or state.kk1," * 100 + "]",
    nested(25, "state.k1", lambda inner: f"(1 if not {inner} else state.k1.k2.k3)"),
    "[state.a, {'a': state.a, 'b': (state.a, Decimal(1))}]",
]


def typed_formulas(random: Random, size: int) -> Data:
    """Over a state of a hundred fields, in a cycle, so that each is followed several times."""
    text, count = random.choice(TYPED_FORMULAS), random.choice([2, 3, 30])
    nodes = {
        "wide": call(0, save_as=[]),
        "union": {"kind": "set", "value": "= [1, 1.5, 'a', [1], {}, None, True][len(state)]", "save_as": "u"},
        "loop": {"kind": "repeat", "max_iterations": 9, "body": "n0", "next": "done"},
    }
    nodes |= {f"n{at}": {"kind": "set", "value": f"= {text}", "save_as": "a"} for at in range(count)}
    nodes["last"] = {"kind": "set", "value": 1, "save_as": "b", "next": "loop"}
    return skill(program(nodes), size // 100 + 1)


FAMILIES: list[Callable[[Random, int], Data]] = [
    *(many_programs, large_expressions, large_literals, long_keys, many_types, different_patterns, hints),
    *(unknown_fields, data_flow, nested_repeats, dense_switches, routes, prompts, formulas, typed_formulas),
]


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return super().ignore_aliases(data) and not (type(data) is str and len(data) > 40)


def generate(seed: int) -> tuple[str, str]:
    """A title, and a document's text."""
    family = FAMILIES[seed % len(FAMILIES)]
    size = up_to(Random(-seed), 3_000) * 3
    while True:
        text = yaml.dump(
            family(Random(seed), size), Dumper=_Dumper, default_flow_style=True, width=10**6, sort_keys=False
        )
        if len(text.encode()) < MOST_BYTES:
            return family.__name__.replace("_", " "), text
        size = size * 2 // 3
