"""How long a check takes, or how close its bounds are. Run: python -m benchmarks.analysis [--tightness]"""

import argparse
from collections.abc import Callable
from random import Random
from statistics import mean
from time import process_time
from typing import Any

import yaml

from spectre import Agent, Program
from tests.analysis.programs import in_skill, make_agent, random_program
from tests.analysis.search import figures_of, worst_case
from tests.analysis.shop import FIND, branch, document, make_shop, repeat, step

Nodes = dict[str, Any]
SMALL_PROGRAMS = 2_000


def chain(size: int) -> Nodes:
    return {f"n{at}": step("count", 1, save_as="count") for at in range(size - 1)}


def own_keys(size: int) -> Nodes:
    reads = [1, *(f"state.k{at}" for at in range(size - 2))]
    return {f"n{at}": step("count", read, save_as=f"k{at}") for at, read in enumerate(reads)}


def shared_handler(size: int) -> Nodes:
    return {name: node | {"on_error": "done"} for name, node in own_keys(size).items()}


def branches_in_a_repeat(size: int) -> Nodes:
    nodes, pairs = {"loop": repeat(3, "d0", next="done")}, size // 2 - 1
    for at in range(pairs):
        onward = f"d{at + 1}" if at + 1 < pairs else "loop"
        nodes |= {f"d{at}": branch(f"n{at}", onward), f"n{at}": FIND | {"save_as": f"k{at}", "next": onward}}
    return nodes


def nested_repeats(count: int) -> Nodes:
    nodes: Nodes = {}
    for at in range(count):
        nodes[f"r{at}"] = repeat(2, f"n{at}", next=f"r{at - 1}" if at else "done")
        nodes[f"n{at}"] = step("count", 1, save_as=f"k{at}", next=f"r{min(at + 1, count - 1)}")
    return nodes


def chained_repeats(count: int) -> Nodes:
    nodes: Nodes = {}
    for at in range(count):
        nodes[f"r{at}"] = repeat(2, f"n{at}", next=f"r{at + 1}" if at + 1 < count else "done")
        nodes[f"n{at}"] = step("count", 1, save_as=f"k{at}", next=f"r{at}")
    return nodes


WORKLOADS: list[tuple[str, Callable[[int], Nodes], list[int]]] = [
    ("{:,} nodes in a chain", chain, [1_000, 10_000]),
    ("{:,} nodes, each saving a key of its own", own_keys, [1_000, 10_000]),
    ("{:,} such nodes, with one error handler", shared_handler, [1_000, 10_000]),
    ("{:,} nodes, as branches in a repeat", branches_in_a_repeat, [1_000, 10_000]),
    ("{:,} chained repeats", chained_repeats, [50, 4_999]),
    ("{:,} nested repeats", nested_repeats, [50, 4_999]),
]


def time_checks() -> None:
    agent = make_shop()
    agent.check(document(chain(10)))  # imports are paid for once
    print("| Program | From YAML | Once parsed | Data flow |\n| --- | --- | --- | --- |")
    for title, make, sizes in WORKLOADS:
        for size in sizes:
            text = yaml.dump(document(make(size)), Dumper=yaml.CSafeDumper, default_flow_style=None)
            (result, whole), (_, analysis) = timed(agent, text), timed(agent, Program.parse(text))
            assert result.ok and result.bounds, result.problems[:3]
            flow = "unchecked" if any(each.code == "data_flow_unchecked" for each in result.warnings) else "checked"
            print(f"| {title.format(size)} | {whole:.2f} s | {analysis:.2f} s | {flow} |", flush=True)


def timed(agent: Agent, subject: object) -> tuple[Any, float]:
    started = process_time()
    return agent.check(subject), process_time() - started


def measure_tightness() -> None:
    agent = make_agent()
    print("| Programs | A bound too low | Every bound exact | Worst run's steps over the bound: mean | Least |")
    print("| --- | --- | --- | --- | --- |")
    for shape, tangled in [("Nested", False), ("Tangled", True)]:
        low, exact, reached = 0, 0, []
        for seed in range(SMALL_PROGRAMS):
            program = random_program(Random(seed), 9, tangled=tangled, computing=True)
            most, worst = figures_of(agent.check(in_skill(program)).bounds), worst_case(program, agent)
            low += any(worst[name] > most[name] for name in most)
            exact += all(worst[name] == most[name] for name in most)
            reached.append(worst["steps"] / most["steps"] if most["steps"] else 1)
        shares = f"{exact / SMALL_PROGRAMS:.1%} | {mean(reached):.2%} | {min(reached):.0%}"
        print(f"| {shape}, {SMALL_PROGRAMS:,} | {low} | {shares} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tightness", action="store_true", help="compare bounds with every run of small Programs")
    (measure_tightness if parser.parse_args().tightness else time_checks)()
