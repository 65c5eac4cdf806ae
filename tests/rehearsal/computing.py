"""Adds formulas, `set`, `decide.when` and the new waits to a random Program."""

from tests.analysis.programs import EDGES

FORMULAS = [
    "= uuid4()",
    "= [datetime.now(), uuid4()]",
    "= f'{loop.instance}/{loop.id}'",
    "= state.note + 1",
    "= 6 // (state.note % 3)",
    "= datetime.now() if state.note > 4 else 1.0",
    "= 'x' * 40 * state.note",
]
ITEM_FORMULAS = ["= [item, uuid4()]", "= 6 // (item - 1)", "= datetime.now() if index % 2 else item + state.note"]
DEADLINES = [
    {"timeout_ms": "= timedelta(milliseconds=10 * (state.note - 2))"},
    {"timeout_ms": "= 150 // state.note"},
    {"until": "= datetime.now() + timedelta(milliseconds=150)"},
    {"until": {"fixed": "2001-01-01T00:00:00Z"}},
    {"until": "state.x?"},
]


def add_formulas(rng, document):
    nodes = document["nodes"]
    if rng.random() < 0.3:
        kept = {name: f"input.{name}" for name in ("choice", "items", "note")}
        document["initial"] = kept | {"first": rng.choice(FORMULAS[:3])}
    for name, node in list(nodes.items()):
        if rng.random() < 0.75:
            _change(rng, node)
        if rng.random() < 0.4 and (edges := [edge for edge in EDGES if edge in node]):
            edge = rng.choice(edges)
            nodes[f"{name}_set"], node[edge] = _set(rng, node[edge]), f"{name}_set"


def _set(rng, onward):
    node = {"kind": "set", "value": rng.choice([*FORMULAS, "state.note", "last_result?", 1]), "next": onward}
    node |= rng.choice([{"save_as": "x"}, {"save_as": "log", "append": True}, {"save_as": "y", "key": "= str(1)"}])
    return node | rng.choice([{}, {"on_error": onward, "save_error_as": "error"}])


def _change(rng, node):
    match node["kind"]:
        case "step" if node["operation"] != "core.add":
            node["input"] = rng.choice(FORMULAS)
        case "decide" if "predicate" in node:
            del node["predicate"]
            node.pop("input", None)
            node["when"] = rng.choice(["= state.note < 5", "= 6 // state.note > 1", "= str(uuid4()) < 'a'", True])
        case "each":
            node["items"] = rng.choice(["state.items", "= sorted(state.items)"])
            node["input"] = rng.choice([*ITEM_FORMULAS, "item"])
            node |= {"on_item_error": "collect"} if rng.random() < 0.7 else {}
        case "repeat" if "items" in node:
            node["items"] = "= [uuid4() for _ in range(state.note % 4)]"
        case "switch":
            node["value"] = "= 'abc'[state.note % 4]"
        case "wait":
            node.pop("timeout_ms", None)
            node |= rng.choice(DEADLINES)
            if "signal" in node:
                node["continues"] = rng.random() < 0.5
            if "signal" in node and rng.random() < 0.6:
                go = {
                    "payload": rng.choice(["any", "integer"]),
                    "save_as": node.pop("save_as"),
                    "next": node.pop("next"),
                }
                node["signals"] = {node.pop("signal"): go, "cancel": {"next": node["on_timeout"]}}
        case "complete":
            node["output"] = rng.choice(FORMULAS)
        case "fail" if "reason" in node:
            del node["reason"]
            node |= {"code": "= f'gave_up_{state.note}'", "message": "= loop.id", "details": "last_result?"}
