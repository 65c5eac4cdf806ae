"""The sealed result of selecting a Work: all that a loop needs to start, and digests to verify it by."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from spectre.analysis.rules import require_sound_rules
from spectre.contracts.authority import Authority, Limits
from spectre.contracts.inference import Plan
from spectre.contracts.operations import Registry
from spectre.engine.transitions import check_start
from spectre.errors import Invalid, quote
from spectre.formulas import evaluation
from spectre.formulas.surroundings import Surroundings
from spectre.program.expressions import evaluate, formulas_in
from spectre.program.program import Program
from spectre.skills import prompts
from spectre.skills.definitions import Definition, require_allowed
from spectre.skills.skill import Skill
from spectre.values.admission import stored_document
from spectre.values.canonical import digest_of, sealed
from spectre.values.cost import cost_to_data
from spectre.values.fields import a_map, a_string
from spectre.values.paths import MISSING
from spectre.values.portable import MAX_DEPTH, MAX_VALUE_BYTES, Value, copy, measure, to_data

_PROJECTED_RECEIPT_FIELDS = ("fragment_digest", "rendered_bytes", "rendered_digest", "digest")


class Materialization(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    definition_ref: str
    mount: dict[str, Value]
    route: dict[str, Value]
    """How the Work was selected: by a route, by the host naming it, or by a handoff."""
    continuation: dict[str, Value]
    program: Program
    input: Value
    plans: dict[str, Plan]
    receipts: dict[str, dict[str, Value]]
    narrowing: dict[str, Value] | None
    """The Authority by which the host narrowed this one loop."""
    budget: dict[str, Value]
    projection: dict[str, Value]
    """Identity, lineage and digests. It holds no input or prompt content, so it is safe to log."""
    digest: str
    context: dict[str, Value] = {}
    """By placeholder, the values of the host's context that its descendants' prompts name."""

    def verify(self) -> None:
        """Raise `Invalid` unless every part still agrees with the others and with the projection."""
        measure(self.input, "input")
        projection = _project(self)
        if projection != self.projection:
            differing = [
                name for name in projection | self.projection if projection.get(name) != self.projection.get(name)
            ]
            raise _drift(f"projection ({', '.join(map(quote, differing[:5]))})")
        _require(self.continuation == _continuation(self.program), "continuation")
        _require(self.route.get("work") == self.program.id, "route")
        _require(self.plans.keys() == self.receipts.keys() == self.program.prompt_refs, "plans")
        for name, plan in self.plans.items():
            expected = {
                "definition_ref": self.definition_ref,
                "input_digest": projection["input_digest"],
                "prompt_ref": name,
            }
            receipt = self.receipts[name]
            _require(receipt == sealed(receipt | prompts.plan_evidence(plan) | expected), f"receipt for {quote(name)}")
        _require(self.digest == digest_of(projection) == digest_of(self.projection), "digest")

    def verify_against(self, definition: Definition) -> None:
        """Like `verify`, and also check that this Definition would have made the same Materialization."""
        self.verify()
        skill = definition.skills.get(str(self.mount.get("skill_id")))
        if definition.ref != self.definition_ref or skill is None or self.mount != _mount(skill):
            raise _drift("mount")
        _require(skill.programs.get(self.program.id) == self.program, "Program")
        if self.route.get("kind") == "route":
            route, scope = skill.routes.get(str(self.route.get("id"))), self.route.get("scope")
            _require(route is not None and route.work == self.program.id, "route")
            _require(scope is None or not skill.scopes or scope in skill.scopes, "route")
        authority = self.authority(definition)
        _require(self.budget == _budget(self.program, authority), "budget")
        _require(self.context == _context_below(definition, skill, self.program, self.context, authority), "context")
        for name, plan in self.plans.items():
            fragment = skill.prompts[name]
            rebuilt = prompts.render(
                name, fragment, prompts.resolve(name, fragment, self.input, plan.values), authority
            )
            receipt = prompts.receipt_for(rebuilt, fragment, definition.ref, self.projection["input_digest"])
            _require(self.receipts[name] == receipt, f"plan {quote(name)}")

    def authority(self, definition: Definition) -> Authority:
        return narrowed(definition, self.narrowing)

    @property
    def limits(self) -> Limits:
        return msgspec.convert([self.budget[name] for name in Limits.__struct_fields__], Limits)

    def to_data(self) -> dict[str, Value]:
        data: dict[str, Value] = to_data(msgspec.structs.asdict(self) | {"program": self.program.to_data()})
        if not self.context:
            del data["context"]
        return data

    @classmethod
    def from_data(cls, data: Value) -> "Materialization":
        """Load one, and verify it."""
        measure(data, limit=4 * MAX_VALUE_BYTES, depth=2 * MAX_DEPTH)
        try:
            with stored_document():
                loaded = msgspec.convert(copy(data), cls, dec_hook=lambda _, program: Program.from_data(program))
        except msgspec.ValidationError as error:
            raise Invalid.at("", "invalid_materialization", f"not a Materialization: {error}") from None
        loaded.verify()
        return loaded

    def seal(self) -> dict[str, Value]:
        """The parts that a loop stores. With its Definition and input, `from_seal` rebuilds the rest from them."""
        parts = {"route": self.route, "plans": self.plans, "receipts": self.receipts, "narrowing": self.narrowing}
        parts["context"] = self.context
        return {"digest": self.digest} | {name: to_data(part) for name, part in parts.items() if part}

    @classmethod
    def from_seal(cls, definition: Definition, skill: Skill, input: Value, seal: Value) -> "Materialization":
        plans = msgspec.convert(seal.get("plans", {}), dict[str, Plan])
        program = skill.programs[seal["route"]["work"]]
        receipts, narrowing, context = seal.get("receipts", {}), seal.get("narrowing"), seal.get("context", {})
        rebuilt = _assemble(definition, skill, program, input, seal["route"], plans, receipts, narrowing, context)
        _require(rebuilt.digest == seal["digest"], "digest")
        rebuilt.verify()
        return rebuilt


def narrowed(definition: Definition, narrowing: Value) -> Authority:
    return definition.authority.narrowed_by(Authority.from_data(narrowing)) if narrowing else definition.authority


def materialize(
    definition: Definition,
    skill: Skill,
    program: Program,
    input: Value,
    route: dict[str, Value],
    context: Mapping[str, Value] | None = None,
    authority: Authority | None = None,
) -> Materialization:
    measure(input, "input")
    return materialize_value(definition, skill, program, copy(input), route, context, authority)


def materialize_value(
    definition: Definition,
    skill: Skill,
    program: Program,
    input: Value,
    route: dict[str, Value],
    context: Mapping[str, Value] | None,
    authority: Authority | None,
) -> Materialization:
    """For an input that has been measured, and that nobody will change."""
    check_start(program, input)
    narrowing = (authority.to_data() or None) if authority else None
    plans, receipts, kept = {}, {}, {}
    if program.prompt_refs or program.works:
        measure(context := a_map(context or {}, "context"), "context")
        kept = _context_below(definition, skill, program, context, narrowed(definition, narrowing))
    if program.prompt_refs:
        assert context is not None
        input_digest, effective = digest_of(input), narrowed(definition, narrowing)
        for name in sorted(program.prompt_refs):
            fragment = skill.prompts[name]
            plans[name] = prompts.render(name, fragment, prompts.resolve(name, fragment, input, context), effective)
            receipts[name] = prompts.receipt_for(plans[name], fragment, definition.ref, input_digest)
    return _assemble(definition, skill, program, input, route | {"work": program.id}, plans, receipts, narrowing, kept)


def _context_below(
    definition: Definition, skill: Skill, program: Program, context: Mapping[str, Value], authority: Authority
) -> dict[str, Value]:
    """What descendants will need of the context. A prompt that no input could make good is refused now."""
    works, kept = definition.tree, dict[str, Value]()
    below = works.below(f"{skill.id}/{program.id}") if program.works else []
    used = {(work.partition("/")[0], name) for work in below for name in works.programs[work].prompt_refs}
    for skill_id, name in sorted(used):
        fragment = definition.skills[skill_id].prompts[name]
        named = name if skill_id == skill.id else f"{skill_id}/{name}"
        values = prompts.resolve(named, fragment, MISSING, context)
        prompts.render(named, fragment, values, authority)
        kept |= prompts.from_context(values)
    measure(kept, "context")
    return kept


def materialize_selection(
    registry: Registry,
    definition: Definition,
    generation: int,
    work: str,
    input: Value,
    context: Mapping[str, Value] | None,
    authority: Authority | None,
) -> Materialization:
    """For a Work of the active Definition that the host named."""
    skill, program = definition.find(work)
    if authority:
        require_sound_rules(authority, registry)
        require_allowed(definition, f"{skill.id}/{program.id}", registry, definition.authority.narrowed_by(authority))
    route = {"kind": "selection", "generation": generation}
    return materialize(definition, skill, program, input, route, context, authority)


def materialize_message(
    definition: Definition,
    text: str,
    meta: Value,
    context: Mapping[str, Value] | None,
    scope: str | None,
    generation: int,
    surroundings: Surroundings,
) -> Materialization:
    message = {"text": a_string(text, "text"), "meta": a_map(meta or {}, "meta")}
    measure(message, "message")
    skill, route, params = definition.route(text, scope)
    seen = {"input": message | {"params": params}}
    input = evaluate(
        route.input, seen, [evaluation.evaluate(each, seen, surroundings) for each in formulas_in(route.input)]
    )
    evidence = {
        "kind": "route",
        "id": route.id,
        "scope": scope,
        "generation": generation,
        "message_digest": digest_of(message),
    }
    return materialize(definition, skill, skill.programs[route.work], input, evidence, context)


def _assemble(
    definition: Definition,
    skill: Skill,
    program: Program,
    input: Value,
    route: dict[str, Value],
    plans: dict[str, Plan],
    receipts: dict[str, dict[str, Value]],
    narrowing: Value,
    context: dict[str, Value],
) -> Materialization:
    parts = Materialization(
        definition_ref=definition.ref,
        mount=_mount(skill),
        route=route,
        continuation=_continuation(program),
        program=program,
        input=input,
        plans=plans,
        receipts=receipts,
        narrowing=narrowing,
        budget=_budget(program, narrowed(definition, narrowing)),
        projection={},
        digest="",
        context=context,
    )
    projection = _project(parts)
    return msgspec.structs.replace(parts, projection=projection, digest=digest_of(projection))


def _project(parts: Materialization) -> dict[str, Value]:
    context = {"context_digest": digest_of(parts.context)} if parts.context else {}
    return {
        "program": {"id": parts.program.id, "version": parts.program.version, "digest": parts.program.digest},
        "definition_ref": parts.definition_ref,
        "mount": dict(parts.mount),
        "route": dict(parts.route),
        "continuation": dict(parts.continuation),
        "input_digest": digest_of(parts.input),
        "plans": {name: digest_of(to_data(plan)) for name, plan in parts.plans.items()},
        "receipts": {
            name: {key: receipt.get(key) for key in _PROJECTED_RECEIPT_FIELDS}
            for name, receipt in parts.receipts.items()
        },
        "narrowing_digest": parts.narrowing and digest_of(parts.narrowing),
        "budget": dict(parts.budget),
        **context,
    }


def _mount(skill: Skill) -> dict[str, Value]:
    return {"skill_id": skill.id, "skill_version": skill.version, "skill_digest": skill.digest}


def _continuation(program: Program) -> dict[str, Value]:
    return {"work": program.id, "entry": program.entry}


def _budget(program: Program, authority: Authority) -> dict[str, Value]:
    limits = authority.limits.overridden_by(program.budget)
    return msgspec.structs.asdict(limits) | {"cost": cost_to_data(limits.cost)}


def _drift(part: str) -> Invalid:
    return Invalid.at("", "materialization_drift", f"the Materialization's {part} does not match the rest of it")


def _require(holds: bool, part: str) -> None:
    if not holds:
        raise _drift(part)
