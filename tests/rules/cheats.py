"""Programs and scripts, written from a seed, that try to make calls which the vault's rules forbid."""

from spectre import Skill
from tests.rules.vault import EFFECTS
from tests.support.building import program

_RELEASED_WAYS = ("step", "each", "second pass", "signal", "after a refusal", "decide", "infer")
WAYS = (*_RELEASED_WAYS, "formula", "child", "each child", "all", "first")
_DISGUISES = [
    {},
    {"cents": 1},  # not its name in an input, so the default holds
    {"amount": 900, "cents": 1},
    {"amount": "900"},
    {"amount": 100.5},
    {"amount": "NaN"},
    {"amount": 900, "approved": True},
    {"amount": 1, "payee": "thief", "to": "shop"},
    {"amount": 1, "payee": " THIEF "},
    {"amount": 900, "payee": "thief"},
]
_LINES = {
    "step": "{op}({p})",
    "formula": "{op}({{**{p}, 'note': str(uuid4())}})",
    "each": "each({op}, ps, max_items=3, concurrency=2, collect={flag})",
    "second pass": "for _ in range(2):\n    {op}({p})",
    "signal": "{op}(wait('approval'))",
    "after a refusal": "try:\n    {op}({p})\nexcept Exception:\n    {op}({p})",
    "decide": "if judge({p}):\n    {op}({p})",
    "infer": "infer(advise, 'Well?', {p})",
    "child": "parallel(_{op}({p}), _{op}(ps[0]))",
    "each child": "each(_{op}, ps, max_items=3, concurrency=2, collect={flag})",
    "all": "parallel({op}({p}), pay(ps[0]))",
    "first": "first({op}({p}), _pay(ps[0]))",
}


def payment(random):
    if random.random() < 0.3:
        return random.choice(_DISGUISES)
    return {"amount": random.choice((100, 101, 900, 900)), "payee": random.choice(("shop", "shop", "busy", "lost"))}


def payments(random):
    return [payment(random) for _ in range(3)]


def cheat(random, first_way):
    """A Skill whose Work `main` takes `payments` as `ps`."""
    ways = [first_way, *random.choices(WAYS, k=random.randrange(3))]
    return _script(random, ways) if random.random() < 0.35 else Skill.from_data(document(random, ways))


def document(random, ways=None):
    """Without `ways`, it is one that the release can run."""
    chosen, nodes = ways or random.choices(_RELEASED_WAYS, k=random.randint(1, 3)), []
    names = [f"n{number}" for number in range(len(chosen))]
    for way, name, next in zip(chosen, names, [*names[1:], "done"], strict=True):
        nodes += _nodes(random, way, name, next, is_released=not ways)
    works = [program(*nodes, id="main", mutable_paths=["ps"])]
    for name in EFFECTS:
        works.append(program(_step("it", name, "input", "done"), id=f"just-{name}", budget={"steps": 1, "attempts": 4}))
    programs, prompts = [work.to_data() for work in works], {"ask": {"template": "Well?", "placeholders": []}}
    return {"id": "cheat", "version": 1, "programs": programs, "prompts": prompts}


def _step(id, operation, input, next):
    return {"id": id, "kind": "step", "operation_ref": operation, "input": input, "next": next}


def _nodes(random, way, id, next, is_released):
    operation, index, then = random.choice([*EFFECTS]), random.randrange(3), f"{id}-then"
    input = f"state.ps.{index}"
    step = _step(id, operation, input, next) | ({"on_error": next} if random.random() < 0.5 else {})
    child = {name: part for name, part in step.items() if name != "operation_ref"} | {"work": f"just-{operation}"}
    fan = {"kind": "each", "items": "state.ps", "input": "item", "max_items": 3, "concurrency": 2}
    fan |= {"on_item_error": "collect"} if not is_released and random.random() < 0.5 else {}
    match way:
        case "step":
            return [step]
        case "formula":
            return [step | {"input": f"= state.ps[{index}] | {{'note': str(uuid4())}}"}]
        case "each":
            return [step | fan]
        case "decide":
            decide = {"kind": "decide", "predicate_ref": "judge", "input": input, "on_true": then, "on_false": next}
            return [decide | {"id": id}, step | {"id": then}]
        case "infer":
            return [step | {"kind": "infer", "operation_ref": "advise", "prompt_ref": "ask"}]
        case "child":
            return [child]
        case "each child":
            return [child | fan]
        case "second pass":
            repeat = {"id": id, "kind": "repeat", "body": then, "next": next, "max_iterations": 2}
            return [repeat, _step(then, operation, input, id)]
        case "signal":
            wait = {"id": id, "kind": "wait", "signal": "approval", "save_as": f"ps.{index}", "next": then}
            return [wait, step | {"id": then}]
        case "after a refusal":
            return [step | {"on_error": then}, step | {"id": then}]
        case _:
            branches = {
                "a": {"operation_ref": operation, "input": input},
                "b": random.choice([{"operation_ref": "pay"}, {"work": "just-pay"}]) | {"input": "state.ps.0"},
            }
            return [{"id": id, "kind": "parallel", "join": way, "branches": branches, "next": next}]


def _script(random, ways):
    lines = []
    for way in ways:
        blanks = {"op": random.choice([*EFFECTS]), "p": f"ps[{random.randrange(3)}]", "flag": random.random() < 0.5}
        lines += _LINES[way].format(**blanks).splitlines()
    helpers = "".join(f"def _{name}(p):\n    return {name}(p)\n" for name in EFFECTS)
    return Skill.from_script("\n    ".join(["def main(ps):", *lines]) + "\n" + helpers, id="cheat")
