"""Works that run other Works, with both joins. Their leaves are the Works that the plain schedules run alone."""

TREES = 30
_MIDDLES = 10
_OPERATIONS = ("look", "quote", "put", "ship", "pay")


def tree_programs(random, leaves, version):
    """`leaves` may run side by side. The first of the trees run only those, and the others run the first ones too."""
    asking = [_asking(version, "ask", {}), _asking(version, "ask_briefly", {"timeout_ms": 300, "on_timeout": "done"})]
    leaves = [*leaves, *["ask", "ask", "ask_briefly"] * (len(leaves) // 6)]
    trees = []
    for number in range(TREES):
        middles = [f"tree{at}" for at in range(_MIDDLES if number >= _MIDDLES else 0)]
        trees.append(_tree(random, f"tree{number}", version, leaves + middles * 2))
    return asking + trees


def _head(id, version, entry):
    return {"id": id, "version": version, "entry": entry, "mutable_paths": ["note"]}


def _asking(version, id, deadline):
    nodes = {
        "ask": {"kind": "wait", "signal": "go", "save_as": "answer", "next": "pay"} | deadline,
        "pay": {"kind": "step", "operation_ref": "pay", "input": "state.note", "next": "done"},
        "done": {"kind": "complete"},
    }
    return _head(id, version, "ask") | {"budget": {"steps": 2, "attempts": 6, "retries": 3, "cost": 30}, "nodes": nodes}


def _tree(random, id, version, works):
    names = [f"n{at}" for at in range(random.choice((1, 1, 2)))]
    nodes = {"done": {"kind": "complete"}}
    for name, next in zip(names, [*names[1:], "done"], strict=True):
        nodes[name] = _node(random, works) | {"next": next} | ({"on_error": next} if random.random() < 0.6 else {})
    budget = {"steps": 200, "attempts": 400, "retries": 200, "cost": 1_000, "duration_ms": 600_000}
    budget |= random.choice([{"steps": 8}, {"attempts": 6}, {"retries": 1}, {"cost": 12}, {"cost": 30}] + [{}] * 6)
    return _head(id, version, names[0]) | {"budget": budget, "nodes": nodes}


def _node(random, works):
    def child():
        return {"work": random.choice(works), "input": {"note": "state.note"}}

    def branch():
        return child() if random.random() < 0.65 else {"operation": random.choice(_OPERATIONS), "input": "state.note"}

    match random.choice(("step", "each", "all", "first", "first")):
        case "step":
            return {"kind": "step"} | child()
        case "each":
            fan = {"kind": "each", "items": [1, 2, 3], "max_items": 3, "concurrency": random.randint(1, 3)}
            return fan | child() | ({"on_item_error": "collect"} if random.random() < 0.5 else {})
        case join:
            branches = [child(), *(branch() for _ in range(random.randint(1, 2)))]
            random.shuffle(branches)
            return {"kind": "parallel", "join": join, "branches": {f"b{at}": each for at, each in enumerate(branches)}}
