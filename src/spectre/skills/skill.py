"""The Skill: Programs, prompt fragments and routes, as one document."""

from collections.abc import Iterable
from os import PathLike
from typing import Self

from spectre.errors import Invalid, Problems, join, quote
from spectre.program.dsl import Work
from spectre.program.nodes import Infer
from spectre.program.program import Program
from spectre.skills.prompts import MAX_TOKENS_PER_WORK, read_fragment
from spectre.skills.routes import Route, read_route
from spectre.skills.scripted import is_script, script_document, script_id, with_script_compiled
from spectre.values.admission import new_document
from spectre.values.caching import cached_property
from spectre.values.canonical import digest_of, in_key_order, normalize
from spectre.values.documents import MAX_DOCUMENT_BYTES, Document, read_file
from spectre.values.fields import Fields, a_list, a_map, a_name, a_string, a_version, one_of
from spectre.values.portable import Value, copy, measure, size_of, to_data

FIELDS = (
    "schema_version",
    "id",
    "version",
    "description",
    "scopes",
    "programs",
    "script",
    "lines",
    "prompts",
    "routes",
    "examples",
    "metadata",
    "digest",
    "$schema",
)
MAX_ROUTES = MAX_EXAMPLES = 500


class Skill(Document):
    """Make one with `load`, `parse`, `from_data` or `from_script`."""

    def __init__(self, data: Value, problems: Problems, programs: Iterable[Program] | None = None) -> None:
        before = len(problems)
        data, self.script = with_script_compiled(data, problems)
        fields = Fields(data, "", problems, FIELDS)
        fields.optional("schema_version", one_of([1]), 1)
        self.id = fields.required("id", _a_skill_id, "")
        self.version = fields.required("version", a_version, 1)
        self.description = fields.optional("description", a_string, "")
        self.scopes = tuple(sorted(set(fields.each("scopes", a_name))))
        self.metadata: dict[str, Value] = normalize(fields.optional("metadata", a_map, {}))
        prompts = fields.optional("prompts", a_map, {})
        self.prompts = {
            fields.read(name, "prompts", a_name, name): read_fragment(prompts[name], join("prompts", name), problems)
            for name in in_key_order(prompts)
        }
        self.programs = self._index(_read_programs(fields) if programs is None else programs, problems)
        self.route_places: dict[str, str] = {}
        self.routes = self._read_routes(fields)
        if self.script:
            for name, program in self.programs.items():
                program.source, program.lines = self.script.source, self.script.lines.get(name, {})
            self.script.check_claims(self.programs, self.prompts, problems)
            problems[before:] = self.script.refusals + self.script.retold(problems[before:], self.programs)
        examples = Fields(fields.optional("examples", a_map, {}), "examples", problems, ("positive", "negative"))
        self.examples = {kind: examples.each(kind, a_string) for kind in ("positive", "negative")}
        if sum(map(len, self.examples.values())) > MAX_EXAMPLES:
            fields.fault("examples", "too_many_examples", f"there are more than the limit of {MAX_EXAMPLES}")
        self.digest = digest_of(self._normal_form(whole=False)) if len(problems) == before else ""
        if self.digest and fields.optional("digest", a_string, None) not in (None, self.digest):
            fields.fault("digest", "digest_mismatch", f"the Skill's digest is {self.digest}")

    def __repr__(self) -> str:
        return f"<Skill {self.id!r} version {self.version} {self.digest[:12]}>"

    @classmethod
    def from_data(cls, data: Value) -> Self:
        """Check and normalize JSON-shaped data. Raises `Invalid` with every problem."""
        problems = Problems()
        with new_document(measure(data, limit=MAX_DOCUMENT_BYTES)):
            skill = cls(data, problems)
        problems.refuse("the script" if skill.script and skill.script.is_whole else "the Skill")
        measure(skill.to_data(), "the normalized document", limit=MAX_DOCUMENT_BYTES)
        return skill

    @classmethod
    def from_script(cls, text: str | bytes, *, id: str = "script", version: int | str = 1) -> Self:
        """Compile a script. Raises `Invalid` with every problem."""
        return cls.from_data(script_document(text, id, version))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a JSON or YAML file, or a script whose name ends in `.py`. Its stem is then the id."""
        if (id := script_id(path)) is None:
            return super().load(path)
        return cls.from_script(read_file(path), id=id)

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        """Read JSON or YAML text, or a script."""
        return cls.from_script(text) if is_script(text) else super().parse(text)

    @cached_property
    def works(self) -> list[str]:
        """The Programs that can be started: all but a script's helpers."""
        return [name for name in self.programs if not (self.script and name.startswith("_"))]

    def line_of(self, work: str, node: str | None) -> int | None:
        """The line of the script from which a node was compiled."""
        return self.script.lines.get(work, {}).get(node or "") if self.script else None

    def to_data(self) -> dict[str, Value]:
        """The normal form, with its digest."""
        data: dict[str, Value] = copy(self._normal_form(whole=True))
        return data | {"digest": self.digest}

    @cached_property
    def size(self) -> int:
        """About the bytes of its normal form."""
        return size_of(self._normal_form(whole=False)) + sum(program.size for program in self.programs.values())

    def admit(self, problems: Problems) -> None:
        """Note what would be refused in a new document, if any of its Programs was loaded without those checks."""
        if any(program.was_stored for program in self.programs.values()):
            Skill(self.to_data(), problems)

    def _normal_form(self, whole: bool) -> dict[str, Value]:
        return {
            "schema_version": 1,
            "id": self.id,
            "version": self.version,
            "scopes": list(self.scopes),
            "programs": [program.to_data() if whole else program.digest for program in self.programs.values()],
            "prompts": {
                name: to_data(fragment) | {"digest": fragment.digest} for name, fragment in self.prompts.items()
            },
            "routes": [route.to_data() for route in self.routes.values()],
            "examples": self.examples,
            "metadata": self.metadata,
            **({"description": self.description} if self.description else {}),
            **({"script": self.script.source, "lines": self.script.lines} if self.script else {}),
        }

    def _index(self, programs: Iterable[Program], problems: Problems) -> dict[str, Program]:
        by_id: dict[str, Program] = {}
        for program in programs:
            if program.id and program.id in by_id:
                problems.add(join(program.at, "id"), "duplicate_work", f"another Program is called {quote(program.id)}")
            by_id[program.id] = program
            self._check_prompts(program, problems)
        return dict(sorted(by_id.items()))

    def _check_prompts(self, program: Program, problems: Problems) -> None:
        for node in program.nodes.values():
            if isinstance(node, Infer) and node.prompt_ref and node.prompt_ref not in self.prompts:
                hint = problems.nearest(node.prompt_ref, self.prompts) or "; prompts are declared in a Skill"
                message = f"no prompt is called {quote(node.prompt_ref)}{hint}"
                problems.add(join(program.places[node.id], "prompt_ref"), "unknown_prompt", message)
        tokens = sum(self.prompts[name].token_cap for name in program.prompt_refs if name in self.prompts)
        if tokens > MAX_TOKENS_PER_WORK:
            message = f"its prompts' token caps add up to {tokens:,}, more than the limit of {MAX_TOKENS_PER_WORK:,}"
            problems.add(program.at, "token_cap_exceeded", message)

    def _read_routes(self, fields: Fields) -> dict[str, Route]:
        routes: dict[str, Route] = {}
        for data, at in fields.items("routes"):
            if len(routes) == MAX_ROUTES:
                fields.fault("routes", "too_many_routes", f"there are more than the limit of {MAX_ROUTES}")
                break
            route = read_route(data, at, fields.problems)
            if route.id and route.id in routes:
                fields.problems.add(join(at, "id"), "duplicate_route", f"another route is called {quote(route.id)}")
            if route.work and route.work not in self.works and not (self.script and self.script.is_faulty):
                message = f"no Program is called {quote(route.work)}{fields.problems.nearest(route.work, self.works)}"
                fields.problems.add(join(at, "work"), "unknown_work", message)
            routes[route.id], self.route_places[route.id] = route, at
        return dict(sorted(routes.items()))


def _a_skill_id(raw: Value, at: str) -> str:
    if "/" in (name := a_name(raw, at)) or name == "*":
        raise Invalid.at(at, "invalid_name", "a Skill's id has no '/', and is not '*'")
    return name


def _read_programs(fields: Fields) -> list[Program]:
    programs = fields.required("programs", a_list, None)
    if programs == [] and "script" not in fields.data:
        fields.fault("programs", "missing_field", "a Skill needs at least one Program")
    return [Program(data, join("programs", index), fields.problems) for index, data in enumerate(programs or [])]


def around(program: Program, problems: Problems) -> Skill:
    """The Skill that holds just this Program."""
    name = program.id.replace("/", "_").replace("*", "_") or "_"
    return Skill({"id": name, "version": program.version}, problems, [program])


def as_skill(document: Skill | Program | type[Work]) -> Skill:
    if isinstance(document, Skill):
        return document
    if not isinstance(document, Program | type):
        raise Invalid.at(
            "work", "wrong_type", "must be a Program, a Work class or a Skill; read a file with Program.load"
        )
    problems = Problems()
    skill = around(document if isinstance(document, Program) else Program.from_compiled(document), problems)
    problems.refuse("the Program")
    return skill


def is_skill(data: Value) -> bool:
    return (
        type(data) is dict
        and "nodes" not in data
        and not data.keys().isdisjoint(("programs", "routes", "prompts", "script"))
    )
