"""Mounting Skills under an Authority, into a Definition; and Candidates, which publish one."""

import sys
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from spectre.analysis.bounds import Bounds
from spectre.analysis.check import check_program
from spectre.analysis.routes import RouteInput, check_routes
from spectre.analysis.rules import require_sound_rules
from spectre.analysis.trees import WorkName, Works
from spectre.contracts.authority import NO_FORMULAS, Authority
from spectre.contracts.operations import Registry
from spectre.errors import Conflict, Invalid, NotFound, Problems, join, nearest, quote
from spectre.program.expressions import formulas_in
from spectre.program.program import Program
from spectre.skills.routes import Route, select
from spectre.skills.skill import Skill
from spectre.values.admission import new_document, stored_document
from spectre.values.caching import cached_property
from spectre.values.canonical import digest_of
from spectre.values.fields import a_string
from spectre.values.portable import MAX_DEPTH, Record, Value, json_of, measure

MEMORY_PER_BYTE = 40
"""What a parsed Definition takes at most, for each byte of its JSON."""


class Definition:
    """An immutable set of mounted Skills with their Authority. A `shortcut` wraps what the host started directly."""

    def __init__(self, agent: str, skills: Iterable[Skill], authority: Authority, shortcut: bool = False) -> None:
        self.agent, self.authority, self.shortcut = agent, authority, shortcut
        self.skills = {skill.id: skill for skill in sorted(skills, key=lambda skill: skill.id)}
        self.size = 0
        """Of its JSON, once that has been made or read."""
        self.ref = digest_of(self._heading() | {"skills": [skill.digest for skill in self.skills.values()]})

    @property
    def memory(self) -> int:
        """About how many bytes it takes."""
        return (self.size or len(self.encode())) * MEMORY_PER_BYTE

    def encode(self) -> bytes:
        body = json_of(self.to_data())
        self.size = len(body)
        return body

    @cached_property
    def tree(self) -> Works:
        return Works({skill.id: skill.programs for skill in self.skills.values()})

    @cached_property
    def operations(self) -> frozenset[str]:
        return frozenset[str]().union(*(program.operations for program in self.tree.programs.values()))

    def _heading(self) -> dict[str, Value]:
        return {
            "schema_version": 1,
            "agent": self.agent,
            "authority": self.authority.to_data(),
            "shortcut": self.shortcut,
        }

    def to_data(self) -> dict[str, Value]:
        return self._heading() | {"skills": [skill.to_data() for skill in self.skills.values()], "ref": self.ref}

    @classmethod
    def from_data(cls, data: Value) -> "Definition":
        """Load one that was published. It need not pass today's limits, and none of its types is compiled."""
        with stored_document():
            return cls._load(data)

    @classmethod
    def _load(cls, data: Value) -> "Definition":
        measure(data, "definition", limit=sys.maxsize, depth=2 * MAX_DEPTH)  # it may hold any number of Skills
        problems = Problems()
        try:
            skills = [Skill(skill, problems) for skill in data["skills"]]
            definition = cls(data["agent"], skills, Authority.from_data(data["authority"]), data["shortcut"])
            intact = definition.ref == data["ref"] and data["schema_version"] == 1
        except (KeyError, TypeError):
            intact = False
        if problems or not intact:
            raise Invalid("a Definition does not match its digest", code="digest_mismatch", problems=problems)
        return definition

    def find(self, name: str) -> tuple[Skill, Program]:
        """A Work by `skill/work`, or by its id alone where only one Skill has it."""
        skill_id, _, work = name.partition("/")
        if (skill := self.skills.get(skill_id)) and work in skill.works:
            return skill, skill.programs[work]
        owners = [skill for skill in self.skills.values() if name in skill.works]
        if len(owners) == 1:
            return owners[0], owners[0].programs[name]
        if owners:
            names = " or ".join(quote(f"{skill.id}/{name}") for skill in owners[:20])
            raise NotFound(f"several Skills have the Work {quote(name)}; write {names}", code="unknown_work")
        known = self.works()
        hint = nearest(name, known) or f"; it has {', '.join(map(quote, known[:20])) or 'none'}"
        raise NotFound(f"the Definition has no Work {quote(name)}{hint}", code="unknown_work")

    def find_only(self, name: str | None) -> tuple[Skill, Program]:
        """The Work of that name or, given none, the only one."""
        if name is None and len(works := self.works()) > 1:
            raise Invalid.at(
                "work_id", "missing_field", f"say which Work to start: {', '.join(map(quote, works[:20]))}"
            )
        return self.find(works[0] if name is None else a_string(name, "work_id"))

    def works(self) -> list[str]:
        return [f"{skill.id}/{work}" for skill in self.skills.values() for work in skill.works]

    def route(self, text: str, scope: str | None) -> tuple[Skill, Route, dict[str, str]]:
        skills = [skill for skill in self.skills.values() if scope is None or not skill.scopes or scope in skill.scopes]
        return _route(skills, text)


class Candidate(Record, frozen=True):
    """A published Definition, which an Instance may activate."""

    ref: str
    definition_ref: str
    agent: str
    skills: dict[str, int | str]
    """Each Skill's version, by its id."""
    provenance: Value
    published_at: datetime

    @classmethod
    def of(cls, definition: Definition, provenance: Value, at: datetime) -> "Candidate":
        ref = digest_of({"definition_ref": definition.ref, "provenance": provenance})
        versions = {skill.id: skill.version for skill in definition.skills.values()}
        return cls(ref, definition.ref, definition.agent, versions, provenance, at)


def mount(
    skills: Iterable[Skill],
    registry: Registry,
    authority: Authority | None,
    shortcut: bool = False,
    may_be_empty: bool = False,
) -> Definition:
    """Check Skills against the Agent's Authority, narrowed by `authority`. Raises `Invalid` with every problem."""
    skills = list(skills)
    effective = registry.authority.narrowed_by(authority)
    require_sound_rules(effective, registry)
    if not (skills or may_be_empty):
        raise Invalid.at("skills", "missing_field", "a Definition needs at least one Skill")
    if repeated := [name for name, count in Counter(skill.id for skill in skills).items() if count > 1]:
        raise Invalid.at("skills", "duplicate_skill", f"several Skills are called {quote(repeated[0])}")
    definition = Definition(registry.name, skills, effective, shortcut)
    for skill in skills:
        problems = Problems()
        rivals = [other for other in skills if other is not skill and _share_a_scope(skill, other)]
        with new_document(skill.size):
            check_skill(skill, registry, effective, problems, Problems(), rivals, definition.tree)
        problems.refuse(quote(skill.id))
    return definition


def check_skill(
    skill: Skill,
    registry: Registry,
    authority: Authority,
    problems: Problems,
    warnings: Problems,
    rivals: Iterable[Skill] = (),
    works: Works | None = None,
) -> dict[str, Bounds]:
    """Note what keeps a Skill from being mounted, and give the bounds of each Work that has them."""
    before = len(problems)
    skill.admit(problems)
    if len(problems) > before:
        return {}
    for route in () if authority.formulas else skill.routes.values():
        if any(formulas_in(route.input)):
            problems.add(join("routes", route.id, "input"), "authority_denied", NO_FORMULAS)
    if skill.digest:
        _check_examples(skill, [skill, *rivals], problems)
        inputs = (
            RouteInput(
                route.input, route.placeholders, skill.programs[route.work], join(skill.route_places[id], "input")
            )
            for id, route in skill.routes.items()
        )
        check_routes(inputs, problems, warnings)
    works, warned = works or Works({skill.id: skill.programs}), len(warnings)
    bounds = {
        work: check_program(works, f"{skill.id}/{work}", registry, authority, problems, warnings)
        for work in skill.programs
    }
    if script := skill.script:
        problems[before:] = script.retold(problems[before:], skill.programs)
        warnings[warned:] = script.retold_warnings(warnings[warned:], skill.programs)
        if script.is_faulty:
            return {}
    return {work: found for work in skill.works if (found := bounds[work]) is not None}


def require_allowed(definition: Definition, name: WorkName, registry: Registry, authority: Authority) -> None:
    """Check a Work, and all that it can run, under a narrower Authority."""
    problems, works = Problems(), definition.tree
    for each in (name, *works.below(name)):
        check_program(works, each, registry, authority, problems, Problems())
    if script := (skill := definition.skills[name.partition("/")[0]]).script:
        problems[:] = script.retold(problems, skill.programs)
    problems.refuse(quote(works.programs[name].id))


def _share_a_scope(skill: Skill, other: Skill) -> bool:
    return not (skill.scopes and other.scopes and set(skill.scopes).isdisjoint(other.scopes))


def _route(skills: Iterable[Skill], text: str) -> tuple[Skill, Route, dict[str, str]]:
    return select(((skill, skill.id, route) for skill in skills for route in skill.routes.values()), text)


def _check_examples(skill: Skill, skills: list[Skill], problems: Problems) -> None:
    # A fallback takes anything, so it proves nothing of a Skill that has other routes.
    only_fallback = all(route.kind == "fallback" for route in skill.routes.values())
    for kind, texts in skill.examples.items():
        for index, text in enumerate(texts):
            positive, reason = kind == "positive", "no `match` or `prefix` route of this Skill takes it"
            try:
                owner, route, _ = _route(skills if positive else [skill], text)
                taken = owner is skill and (route.kind != "fallback" or (positive and only_fallback))
            except NotFound:
                taken = False
            except Conflict as error:
                taken, reason = not positive, error.message
            if taken != positive:
                reason = reason if positive else "a route of this Skill takes it"
                problems.add(join("examples", kind, index), "example_failed", f"{quote(text)}: {reason}")
