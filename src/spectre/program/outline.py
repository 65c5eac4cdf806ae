"""Reading a Program's document, as far as it can be read."""

from collections.abc import Iterator

from spectre.errors import Invalid, Problems, join, quote
from spectre.formulas.formula import Formula
from spectre.program.expressions import LOOP, Source, formulas_in, read_expression
from spectre.program.graph import Graph, check_graph
from spectre.program.labels import read_labels
from spectre.program.node_forms import ANY, read_node, without_aliases
from spectre.program.nodes import Budget, DeclaredMigration, Each, EachWork, Infer, Node, Parallel, Step, StepWork, Wait
from spectre.values.caching import cached_property
from spectre.values.canonical import normalize
from spectre.values.cost import cost_to_data, to_cost
from spectre.values.fields import Fields, a_map, a_name, a_string, a_version, an_integer, one_of
from spectre.values.meter import pace
from spectre.values.paths import Path, parse_path
from spectre.values.portable import Value, kind_of
from spectre.values.types import Type

MAX_NODES = 10_000
AUTO = "auto"
"""As a budget: the Authority's limits."""
FIELDS = (
    *("schema_version", "id", "version", "entry", "input", "state", "update", "initial", "nodes", "budget"),
    *("description", "output", "labels", "mutable_paths", "migrations", "metadata", "digest", "security", "$schema"),
)
_SEARCH_UNITS = 2_000
_MAP = Type("map")


class Outline:
    """A Program's parts, with placeholders where `problems` got a fault, so that its bindings can still be checked.

    `at` is the Program's path in its document, and `places` has the path of each node.
    """

    def __init__(self, data: Value, at: str, problems: Problems) -> None:
        fields = Fields(data, at, problems, FIELDS)
        self.at = at
        self.places: dict[str, str] = {}
        fields.optional("schema_version", one_of([1]), 1)
        self.id = fields.required("id", a_name, "")
        self.version = fields.required("version", a_version, 1)
        self.entry = fields.required("entry", a_name, "")
        self.input = fields.optional("input", Type, ANY)
        self.output = fields.optional("output", Type, ANY)
        self.description = fields.optional("description", a_string, "")
        self.state = fields.optional("state", Type, _MAP)
        self.update = fields.optional("update", Type, _MAP)
        self.initial = (
            read_expression(fields.data["initial"], join(at, "initial"), problems, ["input", LOOP])
            if "initial" in fields.data
            else Source("input")
        )
        self.labels = read_labels(fields)
        self.budget = _read_program_budget(fields)
        self.mutable_paths = tuple(sorted(set(fields.each("mutable_paths", parse_path))))
        self.migrations = _read_migrations(fields)
        self.metadata: dict[str, Value] = normalize(fields.optional("metadata", a_map, {}))
        self.claimed_digest = fields.optional("digest", a_string, None)
        if fields.data.get("security") not in (None, {}, []):
            fields.fault("security", "host_owned", "security belongs to the host's Authority; leave it empty")
        self.nodes = self._read_nodes(fields)
        if self.places and self.entry and self.entry not in self.places:
            hint = problems.nearest(self.entry, self.places)
            fields.fault("entry", "unknown_node", f"no node is called {quote(self.entry)}{hint}")
        check_graph(self.graph, self.places, self.places.keys() - self.nodes.keys(), problems)

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.entry, self.nodes)

    @cached_property
    def operations(self) -> frozenset[str]:
        """The operations that a loop of this Program can call itself, and not through its children."""
        return frozenset(name for node in self.nodes.values() for name in node.calls().values())

    def operations_from(self, node: str) -> set[str]:
        """Those that it can still call once it is at this node."""
        return {name for each in self.graph.reachable_from(node) for name in each.calls().values()}

    @cached_property
    def works(self) -> tuple[str, ...]:
        """The names by which it runs other Works."""
        return tuple(dict.fromkeys(name for node in self.nodes.values() for name in node.works().values()))

    @cached_property
    def save_paths(self) -> dict[str, Path | None]:
        """Where each node saves its result."""
        return {id: node.writes().get("save_as") for id, node in self.nodes.items()}

    @cached_property
    def branch_steps(self) -> dict[str, list[Step | StepWork]]:
        """For each `parallel`, its branches in order, each as the step that it amounts to."""
        found: dict[str, list[Step | StepWork]] = {}
        for node in self.nodes.values():
            for branch in node.branches.values() if isinstance(node, Parallel) else ():
                rest: dict[str, Value] = {"id": node.id, "input": branch.input, "next": ""}
                rest |= dict.fromkeys(["save_as", "on_error", "save_error_as"])
                step = Step(operation_ref=branch.operation_ref, **rest) if branch.operation_ref else None
                found.setdefault(node.id, []).append(step or StepWork(work=branch.work or "", **rest))
        return found

    @cached_property
    def formulas(self) -> dict[str, dict[str, list[Formula]]]:
        """For the nodes that have any, the formulas to evaluate before arriving, by field."""
        found: dict[str, dict[str, list[Formula]]] = {}
        for node in self.nodes.values():
            for field, expression in node.reads().items():
                if (own := list(formulas_in(expression))) and not (
                    field == "input" and isinstance(node, Each | EachWork)
                ):
                    found.setdefault(node.id, {})[field] = own
        return found

    @cached_property
    def item_formulas(self) -> dict[str, list[Formula]]:
        """For each `each` that has any, the formulas to evaluate for every item."""
        nodes = [node for node in self.nodes.values() if isinstance(node, Each | EachWork)]
        return {node.id: own for node in nodes if (own := list(formulas_in(node.input)))}

    @cached_property
    def has_initial_formulas(self) -> bool:
        return any(formulas_in(self.initial))

    @cached_property
    def continued_signals(self) -> frozenset[str]:
        waits = [node for node in self.nodes.values() if isinstance(node, Wait) and node.continues]
        return frozenset(name for wait in waits for name in wait.answers)

    def next_waits(self, start: str, signal: str) -> list[Wait]:
        """The waits for a signal that a loop can reach from a node without passing another."""
        found, queue, seen = [], [start], {start}
        for name in queue:
            pace(_SEARCH_UNITS)
            if isinstance(node := self.nodes[name], Wait) and signal in node.answers:
                found.append(node)
            else:
                queue += [target for target in self.graph.successors[name] if target not in seen]
                seen.update(self.graph.successors[name])
        return found

    @cached_property
    def prompt_refs(self) -> frozenset[str]:
        return frozenset(node.prompt_ref for node in self.nodes.values() if isinstance(node, Infer))

    def _read_nodes(self, fields: Fields) -> dict[str, Node]:
        nodes = {}
        for key, data, at in _node_entries(fields):
            own = Fields(data, at, fields.problems, data if type(data) is dict else ())
            if key is None:
                node_id = own.required("id", a_name, "")
            else:
                node_id = own.read(key, at, a_name, "")
                if own.data.get("id", key) != key:
                    own.fault("id", "conflicting_id", f"differs from the node's key {quote(key)}")
            node = read_node(node_id, data, at, fields.problems) if own.is_map else None
            if node_id in self.places:
                own.fault("id", "duplicate_node", f"another node is already called {quote(node_id)}")
            elif node_id:
                self.places[node_id] = at
                if node is not None:
                    nodes[node_id] = node
        return dict(sorted(nodes.items()))


def _node_entries(fields: Fields) -> Iterator[tuple[str | None, Value, str]]:
    raw = fields.required("nodes", lambda raw, _: raw, None)
    if raw is None:
        return
    if type(raw) not in (list, dict):
        fields.fault("nodes", "wrong_type", f"must be a list or a map of nodes, and is {kind_of(raw)}")
    elif not raw:
        fields.fault("nodes", "missing_field", "a Program needs at least one node")
    elif len(raw) > MAX_NODES:
        fields.fault("nodes", "too_many_nodes", f"{len(raw):,} nodes are more than the limit of {MAX_NODES:,}")
    elif type(raw) is dict:
        yield from ((key, data, join(fields.at, "nodes", key)) for key, data in raw.items())
    else:
        yield from ((None, data, at) for data, at in fields.items("nodes"))


def _read_program_budget(fields: Fields) -> Budget:
    if fields.data.get("budget") == AUTO:
        return Budget()
    data = fields.required("budget", _a_budget, None)
    return Budget() if data is None else read_budget(data, join(fields.at, "budget"), fields.problems, whole=True)


def _a_budget(raw: Value, at: str) -> dict[str, Value]:
    if type(raw) is not dict:
        raise Invalid.at(at, "wrong_type", f"must be a map or `{AUTO}`, and is {kind_of(raw)}")
    return raw


def read_budget(data: Value, at: str, problems: Problems, *, whole: bool) -> Budget:
    fields = Fields(data, at, problems, Budget.__struct_fields__)
    count = fields.required if whole else fields.optional
    return Budget(
        steps=count("steps", an_integer(), None),
        attempts=count("attempts", an_integer(), None),
        retries=fields.optional("retries", an_integer(0), None),
        cost=fields.optional("cost", to_cost, None),
        duration_ms=fields.optional("duration_ms", an_integer(), None),
    )


def budget_to_data(budget: Budget) -> dict[str, Value]:
    limits = {name: limit for name in budget.__struct_fields__ if (limit := getattr(budget, name)) is not None}
    return limits | ({} if budget.cost is None else {"cost": cost_to_data(budget.cost)})


def _read_migrations(fields: Fields) -> tuple[DeclaredMigration, ...]:
    known = ("from", "to", "operation_ref")
    migrations: dict[tuple[str, str], DeclaredMigration] = {}
    for data, at in fields.items("migrations"):
        own = Fields(without_aliases(data, at, known, fields.problems), at, fields.problems, known)
        source, target = own.required("from", a_version, ""), own.required("to", a_version, "")
        if (key := (str(source), str(target))) in migrations:
            own.fault("from", "duplicate_migration", f"another migration goes from {source} to {target}")
        migrations[key] = DeclaredMigration(source, target, own.required("operation_ref", a_name, ""))
    return tuple(migrations[key] for key in sorted(migrations))
