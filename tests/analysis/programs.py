"""Seeded random Programs of every node kind, an Agent for them, and a driver of the pure engine."""

from collections.abc import Iterator
from decimal import Decimal
from random import Random

from spectre import Agent, Authority, Invalid, Program, Retry, Skill
from spectre.contracts.authority import Limits
from spectre.engine.commands import commands
from spectre.engine.computing import compute, identity, surroundings_of
from spectre.engine.events import ENGINE, Amended, Asked, Outcome, Proceeded, Resolved, Signalled, Started, TimedOut
from spectre.engine.proposals import propose
from spectre.engine.state import Signal
from spectre.engine.transitions import begin, check_start, judge
from spectre.program.nodes import Decide

ROOMY = {"steps": 10**9, "attempts": 10**9, "retries": 10**9, "cost": 10**12, "duration_ms": 10**15}
NO_LIMITS = Limits(**ROOMY | {"cost": Decimal(ROOMY["cost"])})
KINDS = ("step", "step", "decide", "decide", "infer", "each", "repeat", "repeat", "repeat", "switch", "wait")
COMPUTING_KINDS = (*KINDS, "set", "when", "wait")
OPERATIONS = ("look", "put", "send", "pay")
EDGES = ("body", "next", "on_true", "on_false", "default", "on_timeout", "on_error")
INPUT = {"choice": "a", "items": [1, 2, 3]}
COMPUTED_ITEMS = ["= range(2)", "= input.items[:2]", "= [1, *input.items[-1:]]", "= [n for n in input.items if n]"]
DEADLINES = [{"timeout_ms": 10}, {"timeout_ms": "= timedelta(days=1)"}, {"until": "= datetime.now() + timedelta(1)"}]


def make_agent():
    """Untyped operations of every effect class, with different costs, timeouts and retries."""
    agent = Agent("random", authority=Authority(budget=ROOMY), builtins=True)
    for name, side_effect, cost, retry in [
        ("look", "none", "0.1", Retry(2, 7, 10)),
        ("put", "idempotent", "0.25", Retry(3, 5, 8)),
        ("send", "reconcilable", 1, Retry(2, 3, 100)),
        ("pay", "non_idempotent", 3, Retry(1)),
    ]:
        agent.operation(name, side_effect=side_effect, cost=cost, timeout_ms=len(name) * 10, retry=retry)(lambda v: v)
    agent.operation("test", side_effect="none", output="boolean", timeout_ms=5)(lambda v: bool(v))
    agent.cognitive("ask", output="any", cost="0.01", timeout_ms=90, retry=Retry(2))(lambda request: "a")
    return agent


def random_program(rng: Random, size=8, decorate=None, *, tangled=True, computing=False) -> Program:
    """A Program of about `size` nodes that passes the checks of structure.

    `decorate(rng, document)` may change the document first. An `infer` node names the prompt `p`. With `computing`
    it has formulas, and the nodes and fields that came with them.
    """
    return _first_valid(Program.from_data, rng, size, decorate, tangled, computing)


def checked_program(agent, rng: Random, size=8, decorate=None, *, tangled=True, computing=False):
    """What `random_program` gives, and the Agent's verdict on it. It is read only once."""
    skill = _first_valid(lambda data: Skill.from_data(in_skill(data)), rng, size, decorate, tangled, computing)
    return skill.programs["random"], agent.check(skill)


def _first_valid(read, rng, size, decorate, tangled, computing):
    while True:
        document = random_document(rng, size, tangled=tangled, computing=computing)
        if decorate:
            decorate(rng, document)
        try:
            return read(document)
        except Invalid:
            continue


def random_document(rng: Random, size=8, *, tangled=True, computing=False):
    """Nested sequences, branches and loops with early exits.

    If `tangled`, up to three edges are then pointed anywhere, which may break the rules of termination.
    """
    nodes = {"done": {"kind": "complete"}, "failed": {"kind": "fail", "reason": "gave_up"}}
    entry = _block(rng, nodes, size - 2, "done", ["failed"], computing)
    for _ in range(rng.randint(1, 3) if tangled else 0):
        node = nodes[rng.choice(list(nodes))]
        if edges := [edge for edge in EDGES if edge in node]:
            node[rng.choice(edges)] = rng.choice(list(nodes))
    reached = [entry]
    for name in reached:
        targets = [*(nodes[name].get(edge) for edge in EDGES), *nodes[name].get("cases", {}).values()]
        targets += [answer["next"] for answer in nodes[name].get("signals", {}).values()]
        reached += [target for target in dict.fromkeys(targets) if target and target not in reached]
    budget = {"steps": ROOMY["steps"], "attempts": ROOMY["attempts"]}
    budget = "auto" if computing and rng.random() < 0.2 else budget
    return {"id": "random", "version": 1, "entry": entry, "budget": budget, "nodes": {n: nodes[n] for n in reached}}


def _block(rng, nodes, size, after, exits, computing):
    """Add `size` nodes that lead to `after`, or early to one of `exits`, and give the first."""
    if size <= 0:
        return after
    kind = rng.choice([kind for kind in (COMPUTING_KINDS if computing else KINDS) if size > 1 or kind != "repeat"])
    name, inner = f"n{len(nodes)}", rng.randint(kind == "repeat", size - 1)
    node = nodes[name] = {"kind": kind}
    if kind not in ("repeat", "decide", "when", "switch"):
        inner = 0
    onward = _block(rng, nodes, size - 1 - inner, after, exits, computing)
    if kind in ("step", "decide", "infer", "each", "set", "when") and rng.random() < 0.3:
        node["on_error"] = rng.choice([onward, *exits])
    match kind:
        case "step":
            node |= {"operation": rng.choice(OPERATIONS), "next": onward}
        case "infer":
            node |= {"operation": "ask", "prompt": "p", "next": onward}
            node |= {"constraints": {"max_attempts": 1}} if rng.random() < 0.5 else {}
        case "each":
            node |= {"operation": rng.choice(OPERATIONS), "items": rng.choice([[], [1], [1, 2], "input.items"])}
            node |= {"max_items": 3, "concurrency": rng.randint(1, 3), "next": onward}
            node |= (
                {"items": rng.choice(COMPUTED_ITEMS), "input": "= item * 2"} if computing and rng.random() < 0.3 else {}
            )
            node |= {"on_item_error": "collect"} if computing and rng.random() < 0.3 else {}
        case "set":
            # With `on_error`, the formula fails for one choice.
            value = "= 1 // (input.choice != 'b')" if "on_error" in node else rng.choice([1, "= input.choice"])
            node |= {"value": value, "save_as": name, "next": onward}
            node |= rng.choice([{}, {"append": True}, {"key": "= input.choice"}])
        case "when":
            test = "= {'a': True, 'c': False}[input.choice]" if "on_error" in node else "= input.choice == 'a'"
            node |= {"kind": "decide", "when": test, "on_true": _block(rng, nodes, inner, onward, exits, computing)}
            node |= {"on_false": rng.choice([onward, *exits])}
        case "decide":
            branch = _block(rng, nodes, inner, onward, exits, computing)
            node |= {"predicate": "test", "on_true": branch, "on_false": rng.choice([onward, *exits])}
        case "switch":
            cases = {"a": _block(rng, nodes, inner, onward, exits, computing), "b": rng.choice(exits)}
            node |= {"value": "input.choice", "cases": cases, "default": onward}
        case "wait" if rng.random() < 0.3:
            node |= {"next": onward, **(rng.choice(DEADLINES) if computing else DEADLINES[0])}
        case "wait" if computing and rng.random() < 0.5:
            node |= {"signals": {"go": {"next": onward}, "stop": {"next": rng.choice(exits)}}, **rng.choice(DEADLINES)}
            node |= {"on_timeout": rng.choice([onward, *exits]), "continues": rng.random() < 0.5}
        case "wait":
            node |= {"signal": "go", "timeout_ms": 10, "next": onward, "on_timeout": rng.choice([onward, *exits])}
        case "repeat":
            body = _block(rng, nodes, inner, name, [*exits, onward, name], computing)
            node |= {"body": body, "next": onward, "max_iterations": rng.randint(1, 3)}
            if (style := rng.random()) < 0.25:
                node |= {
                    "items": rng.choice([[1, 2], "input.items", *(COMPUTED_ITEMS if computing else ())]),
                    "max_iterations": 3,
                }
            elif style < 0.5:
                return body  # the count comes after the work, as in a retry
    return name


def in_skill(program):
    """A document for `agent.check`, with the prompt that `infer` nodes name."""
    data = program.to_data() if isinstance(program, Program) else program
    return {"id": "random", "version": 1, "programs": [data], "prompts": {"p": {"template": "Answer."}}}


def start(program, input=INPUT, limits=NO_LIMITS):
    check_start(program, input)
    engine = ENGINE if program.formulas or program.item_formulas else 1  # so that both are tried
    return begin(program, Started(0, engine, "nonce", limits, input))


def dispatch(program, loop, item, agent):
    """The intent or refusal that answers a `call` command, and the operation's argument."""
    node = program.nodes[loop.node]
    terms, prepare = agent.contracts[node.operation_ref].terms(node), agent.find(node.operation_ref).input.load
    return propose(program, loop, item, 0, terms=terms, limits=loop.limits, prepare=prepare)


def computed(program, loop, command):
    """The event that answers a `compute` or `compute_item` command."""
    item = command.item if command.kind == "compute_item" else None
    return compute(program, loop, item, surroundings_of(loop, 0), identity("shop", "loop"))


def random_run(program, agent, rng, input=INPUT, *, limits=NO_LIMITS, answer=None, amend=None) -> Iterator[tuple]:
    """Drive a loop to its end with random outcomes and no crash, yielding (loop before, event, loop after).

    `answer(node, argument)` gives a call's result or, given a signal's name, its payload. `amend()` gives changes to
    the state, if any.
    """
    answer = answer or (lambda node, argument: rng.random() < 0.5 if isinstance(node, Decide) else "a")
    loop, arguments, luck = start(program, input, limits), {}, rng.choice([0.3, 0.7, 0.95])
    while not loop.end:
        node = program.nodes[loop.node]
        open_visits = [item for item, visit in loop.visits.items() if visit.is_out or visit.phase == "blocked"]
        choice = rng.choice([*commands(program, loop), *open_visits, *(node.answers if loop.waiting else ())])
        if amend and not (loop.visits or loop.fan) and (changes := amend()):
            event = Amended(0, changes)
        elif isinstance(choice, str):
            event = Signalled(0, Signal(choice, answer(node, choice)))
        elif isinstance(choice, int):
            event = _conclusion(rng, choice, loop.visits[choice], luck, answer(node, arguments[choice]))
        elif choice.kind.startswith("compute"):
            event = computed(program, loop, choice)
        elif choice.kind == "call":
            event, arguments[choice.item] = dispatch(program, loop, choice.item, agent)
        else:
            event = {"proceed": Proceeded(0), "time_out": TimedOut(0), "reconcile": Asked(0, choice.item)}[choice.kind]
        try:
            event, after = judge(program, loop, event)
        except Invalid:  # an amendment, signal or resolution that the host would be refused
            if isinstance(event, Resolved):
                return
            continue
        yield loop, event, after
        loop = after


def _conclusion(rng, item, visit, luck, value):
    if visit.phase == "blocked":
        return Resolved(0, rng.choice(["ok", "error"]), item, value, "no", "resolved as failed")
    timing = {"elapsed_ms": rng.choice([0, visit.timeout_ms, visit.timeout_ms + 5]), "jitter": rng.choice([0, 0, 50])}
    if rng.random() < luck:
        return Outcome(0, "ok", item, value, **timing)
    status = rng.choice(["not_applied", "unknown"] if visit.phase == "asking" else ["error", "error", "unknown"])
    return Outcome(0, status, item, code="timeout", message="no luck", retryable=rng.random() < 0.8, **timing)
