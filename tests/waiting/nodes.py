from tests.support.building import call

DAY_MS = 86_400_000


def wait(id, signal=None, next="done", **fields):
    return {"id": id, "kind": "wait", "signal": signal, "next": next, **fields}


def each(operation, next="done", **fields):
    return call("all", operation, next, "each", **{"items": "state.items", "max_items": 100, "save_as": "got"} | fields)


def repeat(body, times, next="done"):
    return {"id": "again", "kind": "repeat", "body": body, "next": next, "max_iterations": times}


def kinds(instance, loop_id):
    return [entry.kind for entry in instance.history(loop_id)]
