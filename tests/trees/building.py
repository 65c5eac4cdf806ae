"""Short ways to write Skills whose Works run each other."""

from spectre import Skill
from tests.support.building import program


def work(id, *nodes, **fields):
    data = program(*nodes, id=id, **{"initial": {}} | fields).to_data()
    del data["digest"]
    return data if "budget" in fields else data | {"budget": "auto"}


def skill(*works, id="tree", **fields):
    return Skill.from_data({"id": id, "version": 1, "programs": list(works), **fields})


def run(id, name, next="done", **fields):
    return {"id": id, "kind": "step", "work": name, "input": "input", "next": next, **fields}


def run_each(id, name, next="done", **fields):
    return {"id": id, "kind": "each", "work": name, "items": "input", "max_items": 100, "next": next, **fields}


def parallel(id, next="done", join="all", **branches):
    return {"id": id, "kind": "parallel", "branches": branches, "join": join, "next": next}


def wait(id, signal="go", next="done", **fields):
    return {"id": id, "kind": "wait", "signal": signal, "next": next, **fields}


def gives(output="last_result", id="done"):
    return {"id": id, "kind": "complete", "output": output}
