"""Runs a script twice: by Python itself, and compiled, on the pure engine."""

import ast
import json
import math
import random
import re
import warnings
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from operator import itemgetter
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import replace

from spectre import Agent, OperationError
from spectre.contracts.authority import Limits
from spectre.contracts.operations import Terms
from spectre.engine import commands, computing, events, proposals, snapshots, transitions, visits
from spectre.engine.state import Share, Signal
from spectre.errors import Invalid
from spectre.values.meter import Meter

OPERATIONS = ["number", "numbers", "flaky", "record", "records", "add", "log", "is it?"]
LIMITS = Limits(steps=10**9, attempts=10**9)
_decode_event = msgspec.json.Decoder(events.Event).decode
_INTERNAL = re.compile(
    r"""\$(?!py:set')[\w:]+|#\w* \d|['`]state\b|last_result|\b(?:un)?pack\(|programs\.\d|save_as|on_error"""
    r"|\b(?:nodes?|formulas?|tokens?|repeat|max_iterations)\b"
)


def assert_in_script_terms(notes, source):
    """Each has a place, and no word of the graph, no tag and no temporary, unless the script itself has it."""
    for note in notes:
        assert note.path == "" and 1 <= note.line <= source.count("\n") + 2 and note.column >= 1, note
        assert all(found.lstrip("'`") in source for found in _INTERNAL.findall(note.message)), note


def make_agent():
    agent = Agent("random")
    for name in OPERATIONS:
        agent.operation(name, side_effect="idempotent")(lambda value: value)
    return agent


class World:
    """The operations and signals. Each answer follows from how many came before it."""

    def __init__(self):
        self.calls = []

    def call(self, name, value):
        self.calls.append([name, dict(sorted(value.items())) if name == "add" else value])  # keywords have no order
        count = len(self.calls)
        record = {"n": count % 4, "tags": [count % 3], "inner": {"k": 1}, "$py:set": [1]}
        if name == "flaky" and count % 3 == 0:
            raise OperationError("hard" if count % 2 else "soft", "It failed.", details={"count": count})
        results = {"numbers": [(count * at) % 5 for at in range(count % 4)], "record": record, "log": None}
        return json.loads(json.dumps((results | {"records": [record, record]}).get(name, count * 7 % 5)))

    def signal(self, names):
        """None for a timeout."""
        self.calls.append(["wait", sorted(names)])
        count = len(self.calls)
        return (sorted(names)[count % len(names)], count % 5) if names and count % 4 else None


class Uncatchable(BaseException):
    pass


def as_json(value, depth=0):
    if depth > 30:
        raise Uncatchable("endless")
    if isinstance(value, dict):
        return {key: as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [as_json(item, depth + 1) for item in value]
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return str(value) if isinstance(value, Decimal | date | time) else value


class _AsPython(ast.NodeTransformer):
    """`a.b` is a map's key, and the branches of `first` are made one at a time."""

    def visit_Call(self, node):
        if isinstance(node.func, ast.Name) and node.func.id == "first":
            match node.args:
                case [ast.Call(), *_]:
                    node.args = [ast.parse(f"lambda: {ast.unparse(each)}", mode="eval").body for each in node.args]
                case [ast.Starred(calls)]:
                    item = calls.generators[0].target.id
                    calls.elt = ast.parse(f"lambda {item}={item}: {ast.unparse(calls.elt)}", mode="eval").body
                case _:
                    node.func.id = "race"
        if not isinstance(method := node.func, ast.Attribute):
            return self.generic_visit(node)
        node.func = method.value
        method.value, node.func = self.generic_visit(node).func, method
        return node

    def visit_Attribute(self, node):
        fields = ast.Call(ast.Name("fields_of", ast.Load()), [self.visit(node.value)], [])
        return ast.Subscript(fields, ast.Constant(node.attr), node.ctx)


class _Fields:
    def __init__(self, owner):
        self.owner = owner

    def __getitem__(self, name):
        return getattr(self.owner, name)

    def __setitem__(self, name, value):
        raise TypeError("only a map has fields")


def _forms(world):
    def operation(name):
        return lambda *given, **named: world.call(name, as_json(named or (*given, None)[0]))

    def at_most(most, items):
        if len(items := list(items)) > most:
            raise Uncatchable("too_many_items")
        return items

    def wait_any(types, **options):
        if (answer := world.signal(list(types))) is None:
            raise TimeoutError
        return answer

    def outcome(function, item):
        try:
            return {"ok": True, "value": function(item)}
        except Exception:
            return {"ok": False}

    def each(function, items, collect=False, **options):
        return [outcome(function, item) if collect else function(item) for item in list(items)]

    def first(*branches):
        errors = []
        for position, branch in enumerate(branches):
            try:
                return position, branch()
            except OperationError as error:
                errors.append(error)
        raise errors[0] if errors else ValueError

    def race(function, items, max_items=10):
        return first(*[partial(function, item) for item in at_most(max_items, items)])

    return {
        **{name: operation(name) for name in OPERATIONS},
        **{each.__name__: each for each in (at_most, wait_any, each, first, race, OperationError, Decimal, ZoneInfo)},
        **{each.__name__: each for each in (Counter, defaultdict, itemgetter)},
        "datetime": datetime,
        "date": date,
        "timedelta": timedelta,
        "UTC": UTC,
        "json": json,
        "math": math,
        "call": lambda name, *given, **named: operation(name)(*given, **named),
        "wait": lambda name, type=None, **options: wait_any({name: type})[1],
        "sleep": lambda duration: world.signal([]),
        "parallel": lambda *results: list(results),
        "fields_of": lambda owner: owner if isinstance(owner, dict) else _Fields(owner),
    }


def run_in_python(source, arguments):
    """The calls and the outcome."""
    world = World()
    names = _forms(world)
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        exec(compile(ast.fix_missing_locations(_AsPython().visit(ast.parse(source))), "script", "exec"), names)
    try:
        return world.calls, ["completed", as_json(names["main"](**arguments))]
    except OperationError as error:
        return world.calls, ["failed", error.code, str(error.message)]
    except Uncatchable as error:
        return world.calls, ["failed", str(error)]
    except TimeoutError:
        return world.calls, ["failed", "wait_timeout"]
    except Exception as error:
        return world.calls, ["raised", type(error).__name__]


class Run:
    """A loop, driven as a worker would, by workers that crash."""

    def __init__(self, skill, work, input, world=None, seed=0, crashes=0.05):
        self.skill, self.program, self.world = skill, skill.programs[work], world or World()
        self.chance, self.crashes, self.results = random.Random(seed), crashes, {}
        named = computing.identity("default", "run")
        first = computing.first_surroundings("nonce", 0)
        computed, _ = computing.compute_initial(self.program, input, first, named)
        transitions.check_start(self.program, input)
        started = events.Started(0, events.ENGINE, "nonce", LIMITS, input, computed=computed)
        self.journal, self.loop = [msgspec.json.encode(started)], transitions.begin(self.program, started)
        while not self.loop.end:
            with Meter():
                self.obey(commands.commands(self.program, self.loop), named)

    @property
    def outcome(self):
        if self.loop.end == "completed":
            return ["completed", self.loop.output]
        error = self.loop.error
        if error.code in ("formula_failed", "exception_raised"):
            details = error.details.get("items", [{"details": error.details}])
            return ["raised", next(item["details"]["error"] for item in details if "details" in item)]
        return ["failed", error.code] + [error.message] * (error.code not in ("too_many_items", "wait_timeout"))

    def record(self, event):
        event, self.loop = transitions.judge(self.program, self.loop, event)
        self.journal.append(msgspec.json.encode(event))
        if self.chance.random() < self.crashes:
            self.recover()

    def recover(self):
        if self.chance.random() < 0.9:
            self.loop = replace(snapshots.from_snapshot(snapshots.to_snapshot(self.loop)), input=self.loop.input)
        else:
            *_, (_, _, self.loop) = transitions.walk(self.program, map(_decode_event, self.journal))

    def obey(self, pending, named):
        program, loop = self.program, self.loop
        if loop.waiting:
            answer = self.world.signal([name for name in loop.waiting.numbers if name])
            self.record(events.Signalled(0, Signal(*answer)) if answer else events.TimedOut(0))
            return
        kind, item = pending[0].kind, pending[0].item
        if kind == "proceed":
            self.record(events.Proceeded(0))
        elif kind in ("compute", "compute_item"):
            surroundings = computing.surroundings_of(loop, 0)
            self.record(computing.compute(program, loop, item if kind != "compute" else None, surroundings, named))
        elif kind == "spawn":
            self.spawn(item)
        else:
            self.call(item)

    def call(self, item):
        program, loop = self.program, self.loop
        event, value = proposals.propose(
            program, loop, item, 0, terms=Terms("idempotent"), limits=LIMITS, prepare=lambda value: value
        )
        self.record(event)
        if isinstance(event, events.Refused):
            return
        key = loop.idempotency_key(item)
        if key in self.results:
            outcome = self.results[key]
        else:
            try:
                name = visits.target_of(program, loop, item).operation_ref
                outcome = events.Outcome(0, "ok", item, self.world.call(name, value))
            except OperationError as error:
                outcome = events.Outcome(0, "error", item, None, error.code, error.message, details=error.details)
            self.results[key] = outcome
            if outcome.status == "ok" and self.chance.random() < self.crashes:  # after the effect, before its record
                outcome = events.Outcome(0, "unknown", item, code=events.CRASHED)
        self.record(outcome)

    def spawn(self, item):
        try:
            input = proposals.input_of(self.program, self.loop, item)
        except Invalid as error:
            self.record(events.Refused(0, error.code, error.message, item, False, error.details))
            return
        work = visits.target_of(self.program, self.loop, item).work
        self.record(events.Spawned(0, item, "child", Share()))
        child = Run(self.skill, work, input, self.world, self.chance.random(), self.crashes).loop
        is_fatal = bool(child.error) and child.error.code == "too_many_items"
        used = Share(steps=child.steps)
        self.record(events.Reported(0, item, "child", child.end, used, 0, child.output, child.error, is_fatal))
