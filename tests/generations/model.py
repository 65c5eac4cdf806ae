"""The rules of generations once more, as plainly as they can be put, and with nothing imported from Spectre.

A Definition is a number, and a branch is named by its Skill and generation. A method that refuses may leave the
model half changed, so callers work on a copy.
"""

from dataclasses import dataclass, field

SKILLS = {0: "xy", 1: "xy", 2: "x"}
NEXT_RETENTIONS = {
    "retained": ["gc_eligible", "abandoned"],
    "gc_eligible": ["abandoned", "purged"],
    "abandoned": ["purged"],
    "purged": [],
}


class Refused(Exception):
    pass


def need(condition):
    if not condition:
        raise Refused


@dataclass
class Branch:
    skill: str
    generation: int
    parent: int | None
    definition: int
    schema: str
    state: int | None
    revision: int = 0
    status: str = "active"
    retention: str = "retained"


@dataclass
class Loop:
    """It waits for a signal, and then adds one to its branch."""

    definition: int
    branch: Branch | None
    status: str = "waiting"


@dataclass
class Model:
    generation: int = 0
    current: int | None = None
    lifecycle: dict = field(default_factory=dict)
    branches: list = field(default_factory=list)
    loops: dict = field(default_factory=dict)

    def find(self, **fields):
        return [each for each in self.branches if all(getattr(each, name) == fields[name] for name in fields)]

    def only(self, **fields):
        need(len(found := self.find(**fields)) == 1)
        return found[0]

    def has_loops(self, definition):
        return any(loop.definition == definition for loop in self.loops.values())

    def activate(self, definition, choices, force, expected_generation):
        need(expected_generation == self.generation)
        need(self.lifecycle.get(definition) not in ("revoked", "purged"))
        need(force or not any(loop.status in ("waiting", "blocked") for loop in self.loops.values()))
        chosen = [self._choose(definition, skill, *choices[skill]) for skill in SKILLS[definition]]
        for branch in self.branches:
            branch.status = "active" if branch in chosen else "dormant"
        if self.lifecycle.get(self.current) == "active":
            self.lifecycle[self.current] = "draining"
        self.generation, self.current, self.lifecycle[definition] = self.generation + 1, definition, "active"

    def _choose(self, definition, skill, kind, named, schema, state):
        own = {"skill": skill, "definition": definition, "retention": "retained"}
        if kind is None:
            kept = self.find(**own, status="active")
            need(kept or not self.find(**own))
            return kept[0] if kept else None
        if kind in ("resume", "abandon"):
            branch = self.only(**own, status="dormant", **({"generation": named} if named else {}))
            if kind == "resume":
                return branch
            branch.retention, branch.revision = "abandoned", branch.revision + 1
            return None
        if kind == "init":
            need(not self.find(**own))
            parent = None
        elif kind == "migrate":
            parent = self.only(skill=skill, generation=named, retention="retained")
        else:
            parent = self.only(skill=skill, status="active")
            need(kind == "carry" or parent.schema == schema)
            schema, state = parent.schema, parent.state if kind == "carry" else state
        generation = len(self.find(skill=skill)) + 1
        self.branches.append(Branch(skill, generation, parent and parent.generation, definition, schema, state))
        return self.branches[-1]

    def update(self, skill, generation, revision, schema, state):
        branch = self.only(skill=skill, status="active", generation=generation, revision=revision, schema=schema)
        need(self.lifecycle[branch.definition] == "active")
        branch.state, branch.revision = state, revision + 1

    def retain(self, skill, generation, revision, retention):
        branch = self.only(skill=skill, generation=generation, revision=revision, status="dormant")
        need(retention in NEXT_RETENTIONS[branch.retention])
        if retention != "abandoned":
            need(not self.has_loops(branch.definition))
            need(all(child.retention == "purged" for child in self.find(skill=skill, parent=generation)))
        branch.retention, branch.revision = retention, revision + 1
        branch.state = None if retention == "purged" else branch.state

    def revoke(self, definition):
        need(self.lifecycle.get(definition) != "purged")
        self.lifecycle[definition] = "revoked"

    def purge(self, definition):
        need(definition in self.lifecycle and definition != self.current and not self.has_loops(definition))
        need(all(branch.retention == "purged" for branch in self.find(definition=definition)))
        self.lifecycle[definition] = "purged"

    def start(self, id, skill):
        need(self.lifecycle.get(self.current) == "active" and skill in SKILLS[self.current])
        self.loops[id] = Loop(self.current, next(iter(self.find(skill=skill, status="active")), None))

    def signal(self, id):
        loop = self.loops[id]
        if self.lifecycle[loop.definition] == "revoked" or (loop.branch and loop.branch.status == "dormant"):
            loop.status = "blocked"
        elif loop.branch is None:
            loop.status = "failed"
        else:
            loop.status = "completed"
            loop.branch.state, loop.branch.revision = loop.branch.state + 1, loop.branch.revision + 1

    def stop(self, id):
        self.loops[id].status = "stopped"

    def prune(self):
        self.loops = {id: loop for id, loop in self.loops.items() if loop.status in ("waiting", "blocked")}
