"""Checking whatever an author sends, without raising."""

from os import PathLike

from spectre.analysis.bounds import Bounds
from spectre.analysis.rules import APPROVAL_CODES, check_rules
from spectre.contracts.authority import Authority
from spectre.contracts.operations import Registry
from spectre.errors import Invalid, Problem, Problems
from spectre.program.dsl import Work, declaration
from spectre.program.program import Program
from spectre.skills.definitions import check_skill
from spectre.skills.scripted import script_document, script_id
from spectre.skills.skill import Skill, around, is_skill
from spectre.values.admission import new_document
from spectre.values.documents import MAX_DOCUMENT_BYTES, parse, read_file
from spectre.values.meter import TooCostly
from spectre.values.parsed import ParsedDocument
from spectre.values.portable import Record, Value, measure

_PROBLEMS_BEFORE_TOO_COSTLY = 100


class CheckResult(Record, frozen=True):
    ok: bool
    problems: list[Problem]
    warnings: list[Problem] = []
    digest: str | None = None
    bounds: Bounds | None = None
    """For a Skill, the highest of each figure over its Works."""
    works: dict[str, Bounds] = {}
    approvals: list[Problem] = []
    """The calls that the Authority may hold for a person's approval."""


def check(subject: Value, registry: Registry, authority: Authority | None) -> CheckResult:
    try:
        subject, size = _sized(subject)
    except Invalid as error:
        return CheckResult(False, error.problems)
    problems = Problems()
    try:
        with new_document(size):
            return _check(subject, registry, authority, problems)
    except TooCostly as error:
        if error.problems[0].line:  # a script's, and what has no line has not yet been put in the script's terms
            problems[:] = [problem for problem in problems if problem.line]
        return CheckResult(False, [*problems[:_PROBLEMS_BEFORE_TOO_COSTLY], *error.problems])


def check_script(text: str | bytes, registry: Registry, authority: Authority | None) -> CheckResult:
    try:
        return check(script_document(text, "script"), registry, authority)
    except Invalid as error:
        return CheckResult(False, error.problems)


def _check(subject: Value, registry: Registry, authority: Authority | None, problems: Problems) -> CheckResult:
    warnings = Problems()
    try:
        parsed = parse(subject) if isinstance(subject, str | bytes) else ParsedDocument(subject)
    except Invalid as error:
        return CheckResult(False, error.problems)
    document = parsed.data
    if isinstance(document, str) and isinstance(subject, str):
        return CheckResult(
            False, [Problem("wrong_type", "", "a string is the document's text; for a file, pass a Path")]
        )
    if not isinstance(document, Program | Skill):
        document = Skill(document, problems) if is_skill(document) else Program(document, "", problems)
    skill = document if isinstance(document, Skill) else around(document, problems)
    effective, hosts_faults = registry.authority.narrowed_by(authority), Problems()
    check_rules(effective, registry, hosts_faults)
    works = check_skill(skill, registry, effective, problems, warnings)
    faulty = {problem.path for problem in problems}
    warnings[:] = [note for note in warnings if note.code != "unlikely_path" or note.path not in faulty]
    warnings += [warning for warning in parsed.warnings if warning.path not in faulty]
    found, risks = (
        sorted(parsed.locate(notes), key=lambda note: (note.line or 0, note.column or 0))
        for notes in (problems, warnings)
    )
    bounds = _highest(list(works.values())) if works and len(works) == len(skill.works) else None
    approvals = [note for note in risks if note.code in APPROVAL_CODES]
    found, risks = hosts_faults + found, [note for note in risks if note.code not in APPROVAL_CODES]
    return CheckResult(not found, found, risks, document.digest or None, bounds, works, approvals)


def _sized(subject: Value) -> tuple[Value, int]:
    """Text, data or a document, with the size that its allowance follows."""
    if isinstance(subject, Program | Skill):
        return subject, subject.size
    if isinstance(subject, PathLike) and (id := script_id(subject)) is not None:
        subject = script_document(read_file(subject), id)
    if isinstance(subject, str | bytes | PathLike):
        text = read_file(subject) if isinstance(subject, PathLike) else subject
        return text, len(text)
    data = declaration(subject) if isinstance(subject, type) and issubclass(subject, Work) else subject
    return data, measure(data, limit=MAX_DOCUMENT_BYTES)


def _highest(bounds: list[Bounds]) -> Bounds:
    calls: dict[str, int] = {}
    for each in bounds:
        calls |= {name: max(count, calls.get(name, 0)) for name, count in each.calls.items()}
    figures = {
        name: max(getattr(each, name) for each in bounds) for name in ("steps", "attempts", "cost", "duration_ms")
    }
    return Bounds(**figures, calls=calls)
