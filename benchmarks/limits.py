"""Input past each limit is refused within 2 s and 1 GiB of address space. Run: python -m benchmarks.limits"""

import json
import multiprocessing
import resource
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from time import perf_counter, process_time
from typing import Any, NamedTuple

from benchmarks.speed.sample import RSS_UNITS_IN_MB
from spectre import Agent, Invalid, Program, Runtime, Skill

MIB = 2**20
ADDRESS_SPACE, SECONDS, PATIENCE = 1024 * MIB, 2, 60
DONE = {"kind": "complete"}
HEAD = "id: work\nversion: 1\nentry: done\nbudget: {steps: 1, attempts: 1}\nnodes: {done: {kind: complete}}\n"


class Case(NamedTuple):
    title: str
    says: str
    """What the refusal must say, so that a refusal for another reason does not pass."""
    build: Callable[[], Any]
    """Not timed."""
    offer: Callable[[Any], object] = Program.parse


def document(nodes: dict[str, Any] | None = None, **fields: Any) -> dict[str, Any]:
    nodes = (nodes or {}) | {"done": DONE}
    budget = {"steps": 20_000, "attempts": 20_000}
    return {"id": "work", "version": 1, "entry": next(iter(nodes)), "nodes": nodes, "budget": budget, **fields}


def call(next: str = "done", **fields: Any) -> dict[str, Any]:
    return {"kind": "step", "operation_ref": "give", "next": next, **fields}


def chain(nodes: int) -> dict[str, Any]:
    return document({f"n{at}": call(f"n{at + 1}" if at < nodes - 2 else "done") for at in range(nodes - 1)})


def as_yaml(data: dict[str, Any]) -> str:
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in data.items())


def nested(levels: int, wrap: Callable[[Any], Any] = lambda inner: [inner], core: Any = 0) -> Any:
    for _ in range(levels):
        core = wrap(core)
    return core


def cyclic() -> list[Any]:
    value: list[Any] = []
    value.append(value)
    return value


def aliases(first: str, levels: int, each: int) -> str:
    lines = [f"  a{at + 1}: &a{at + 1} [{', '.join([f'*a{at}'] * each)}]\n" for at in range(levels)]
    return f"{HEAD}metadata:\n  a0: &a0 {first}\n{''.join(lines)}"


def doubling(keyword: str) -> dict[str, Any]:
    levels = {f"d{at}": {keyword: [{"$ref": f"#/$defs/d{at + 1}"}] * 2} for at in range(30)}
    return {"$ref": "#/$defs/d0", "$defs": levels | {"d30": {"type": "string"}}}


def run(data: dict[str, Any], input: Any = None, result: Any = None) -> None:
    """Run a Program whose one operation gives `result`, and raise the refusal that ended it."""
    agent = Agent("limits")
    agent.operation("give", side_effect="none")(lambda _: result)
    with Runtime(agent, ":memory:") as runtime:
        view = runtime.instance().run(Program.from_data(data), {} if input is None else input)
    if view.error:
        raise Invalid(view.error.message, code=view.error.code)


def as_input(value: Any) -> None:
    run(document(), input={"value": value})


def as_result(value: Any) -> None:
    run(document({"a": call(save_as="value")}), result=value)


def repeated(state: Any) -> None:
    run(document({"a": call(input=["state"] * 1000)}), input={"value": state})


def gathered(result: Any) -> None:
    each = call(kind="each", items="state.items", max_items=2_000, concurrency=100, save_as="results")
    run(document({"a": each}), input={"items": list(range(2_000))}, result=result)


def accumulated(result: Any) -> None:
    run(document({"a": call("b", input=1, save_as="a"), "b": call(input=1, save_as="b")}), result=result)


def typed(schema: Any) -> None:
    Program.from_data(document(input=schema))


def backtracking(text: str) -> None:
    run(document(input={"type": "string", "pattern": "^(a+)+$"}, initial={"text": "input"}), input=text)


def counting(text: str) -> None:
    run(document(input={"type": "string", "pattern": "a[ab]{2000}c"}, initial={"text": "input"}), input=text)


LARGE, DEEP, UNSAFE = "MiB", "deeper than", "unsafe_schema"
VALUES: list[tuple[str, str, Callable[[], Any]]] = [
    ("a string past 16 MiB", LARGE, lambda: "x" * 16 * MIB),
    ("a string that its escapes take past 16 MiB", LARGE, lambda: "\0" * 15 * MIB),
    ("9 million zeros", LARGE, lambda: [0] * 9_000_000),
    ("a million long numbers", LARGE, lambda: [2**63] * 1_000_000),
    ("a map of 1.2 million keys", LARGE, lambda: dict.fromkeys(map("key{:07}".format, range(1_200_000)), 0)),
    ("6 million empty lists", LARGE, lambda: [[]] * 6_000_000),
    ("a list that doubles 100 times by sharing", LARGE, lambda: nested(100, lambda inner: [inner, inner])),
    ("lists 129 deep", DEEP, lambda: nested(129)),
    ("maps 10,000 deep", DEEP, lambda: nested(10_000, lambda inner: {"a": inner})),
    ("a list that holds itself", DEEP, cyclic),
]
CASES = [
    Case("JSON past 4 MiB", LARGE, lambda: json.dumps(document(metadata={"a": "x" * 4 * MIB}))),
    Case("YAML of 100 MiB", LARGE, lambda: f"{HEAD}metadata: {{a: [{'0,' * 50 * MIB}]}}"),
    Case("A Skill past 4 MiB", LARGE, lambda: json.dumps({"id": "x" * 4 * MIB}), Skill.parse),
    Case("YAML aliases that multiply by 10, 30 times", LARGE, lambda: aliases("x", 30, 10)),
    Case("YAML aliases of empty lists", LARGE, lambda: aliases("[]", 60, 2)),
    Case("A YAML alias of 1 MiB, 10,000 times", LARGE, lambda: aliases("x" * MIB, 1, 10_000)),
    Case("YAML aliases that nest 1,000 deep", DEEP, lambda: aliases("x", 1_000, 1)),
    Case("JSON a million deep", DEEP, lambda: '{"a":' + "[" * 10**6 + "]" * 10**6 + "}"),
    Case("YAML a million deep, in brackets", DEEP, lambda: "a: " + "[" * 10**6 + "]" * 10**6),
    Case("YAML a million deep, in dashes", DEEP, lambda: "- " * 10**6 + "x"),
    Case("10,001 nodes in JSON", "too_many_nodes", lambda: json.dumps(chain(10_001))),
    Case("10,001 nodes in YAML", "too_many_nodes", lambda: as_yaml(chain(10_001))),
    Case("An expression 49 deep", DEEP, lambda: json.dumps(document(initial=nested(48, core="input")))),
    *(Case(f"An input: {title}", code, build, as_input) for title, code, build in VALUES),
    *(Case(f"A result: {title}", code, build, as_result) for title, code, build in VALUES),
    Case("A state that two results take past 16 MiB", LARGE, lambda: "x" * 9 * MIB, accumulated),
    Case("An expression that repeats 8 MiB of text 1,000 times", LARGE, lambda: "x" * 8 * MIB, repeated),
    Case("An expression that repeats 200,000 numbers 1,000 times", LARGE, lambda: list(range(200_000)), repeated),
    Case("An `each` with 2,000 results of 1 MiB", LARGE, lambda: "x" * MIB, gathered),
    Case("A schema that doubles 30 times through `allOf`", UNSAFE, lambda: doubling("allOf"), typed),
    Case("A schema that doubles 30 times through `anyOf`", UNSAFE, lambda: doubling("anyOf"), typed),
    Case("A recursive schema", UNSAFE, lambda: {"anyOf": [{"items": {"$ref": "#"}}] * 2}, typed),
    Case(
        "A schema with `unevaluatedProperties` 25 deep",
        UNSAFE,
        lambda: nested(25, lambda inner: {"allOf": [inner], "unevaluatedProperties": False}, {}),
        typed,
    ),
    Case("A pattern of 2,000 `\\s`", "16 MiB", lambda: {"pattern": r"\s" * 2_000}, typed),
    Case(
        "Sixty patterns of 200 Unicode letters",
        "48 MiB",
        lambda: {"allOf": [{"pattern": rf"\p{{L}}{{200}}{at}"} for at in range(60)]},
        typed,
    ),
    Case("1 MiB of text against a pattern with 2,000 live states", "too_costly", lambda: "ab" * (MIB // 2), counting),
    Case("1 MiB of text against a pattern made to backtrack", "wrong_type", lambda: "a" * MIB + "!", backtracking),
]


def attempt(case: Case, parent: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    subject, fault = case.build(), "accepted"
    began, cpu = perf_counter(), process_time()
    try:
        case.offer(subject)
    except Invalid as error:
        said = " ".join([error.code, str(error), *(problem.code for problem in error.problems)])
        fault = "" if case.says in said else f"refused for another reason: {said[:150]!a}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_UNITS_IN_MB
    parent.send((fault, perf_counter() - began, process_time() - cpu, peak))


def judge(case: Case) -> tuple[str, str]:
    """The fault, if any, and the cells of figures."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=attempt, args=(case, writer))
    child.start()
    writer.close()
    try:
        if not reader.poll(PATIENCE):
            return f"no answer in {PATIENCE} s", " | | "
        fault, seconds, cpu, peak = reader.recv()
    except EOFError:
        child.join()
        return f"crashed with status {child.exitcode}", " | | "
    finally:
        child.kill()
        child.join()
    return fault or "slow" * (seconds > SECONDS), f"{seconds:.2f} | {cpu:.2f} | {peak:.0f}"


def main(words: list[str]) -> int:
    """With words, only the cases whose title has one of them."""
    faults = 0
    print("| Input | Seconds | CPU seconds | Peak MB | Outcome |\n| --- | --- | --- | --- | --- |", flush=True)
    for case in CASES:
        if not words or any(word in case.title for word in words):
            fault, figures = judge(case)
            faults += bool(fault)
            print(f"| {case.title} | {figures} | {f'**{fault}**' if fault else 'refused'} |", flush=True)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
