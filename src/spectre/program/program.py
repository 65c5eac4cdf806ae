"""The Program: an Outline with no faults, identified by its digest."""

from typing import Self

from spectre.errors import Invalid, Problems, join
from spectre.program.dsl import Work, declaration
from spectre.program.expressions import expression_to_data
from spectre.program.node_forms import node_to_data
from spectre.program.outline import AUTO, Outline, budget_to_data
from spectre.values.admission import admission, new_document
from spectre.values.caching import cached_property
from spectre.values.canonical import digest_of
from spectre.values.documents import MAX_DOCUMENT_BYTES, Document
from spectre.values.meter import TooCostly
from spectre.values.portable import Value, copy, measure


class Program(Outline, Document):
    """A workflow as an immutable, finite graph. Make one with `load`, `parse`, `from_data` or `from_compiled`."""

    def __init__(self, data: Value, at: str, problems: Problems) -> None:
        before = len(problems)
        super().__init__(data, at, problems)
        self.digest, self.size = "", 0
        self.was_stored = admission().stored
        self.source = ""
        self.lines: dict[str, int] = {}
        """For people to read, its Skill gives it the script that it was compiled from, and each node's line there."""
        if len(problems) > before:
            return
        try:
            # The normal form is what gets stored and sent, so it must load again too.
            self.size = measure(self._normal_form, at or "the normalized document", limit=MAX_DOCUMENT_BYTES - 100)
        except TooCostly:
            raise
        except Invalid as error:
            problems.extend(error.problems)
            return
        self.digest = digest_of(self._normal_form)
        if self.claimed_digest not in (None, self.digest):
            problems.add(join(at, "digest"), "digest_mismatch", f"the Program's digest is {self.digest}")

    def __repr__(self) -> str:
        return f"<Program {self.id!r} version {self.version} {self.digest[:12]}>"

    @classmethod
    def from_data(cls, data: Value) -> Self:
        """Check and normalize JSON-shaped data. Raises `Invalid` with every problem."""
        problems = Problems()
        with new_document(measure(data, limit=MAX_DOCUMENT_BYTES)):
            program = cls(data, "", problems)
        problems.refuse("the Program")
        return program

    @classmethod
    def from_compiled(cls, work: type[Work]) -> Self:
        """The Program that a `Work` class declares."""
        return cls.from_data(declaration(work))

    def to_data(self) -> dict[str, Value]:
        """The normal form, with its digest."""
        data: dict[str, Value] = copy(self._normal_form)
        return data | {"digest": self.digest}

    @cached_property
    def _normal_form(self) -> dict[str, Value]:
        labels = {name: expression_to_data(expression) for name, expression in self.labels.items()}
        return {
            "schema_version": 1,
            "id": self.id,
            "version": self.version,
            "entry": self.entry,
            "input": self.input.spec,
            "state": self.state.spec,
            "update": self.update.spec,
            "initial": expression_to_data(self.initial),
            "budget": budget_to_data(self.budget) or AUTO,
            "mutable_paths": [list(path) for path in self.mutable_paths],
            "migrations": [
                {"from": migration.source, "to": migration.target, "operation_ref": migration.operation_ref}
                for migration in self.migrations
            ],
            "metadata": self.metadata,
            "nodes": [node_to_data(node) for node in self.nodes.values()],
            # These are left out when unset, so that a Program without them keeps its digest.
            **({} if self.output.spec == "any" else {"output": self.output.spec}),
            **({"description": self.description} if self.description else {}),
            **({"labels": labels} if labels else {}),
        }
