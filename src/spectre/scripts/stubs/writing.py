"""The whole text: the page on the language, the Authority's limits, and a stub for each allowed operation."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from spectre.contracts.authority import Authority
from spectre.contracts.operations import Contract, Registry
from spectre.contracts.rules import condition_of
from spectre.scripts.page import language_page
from spectre.scripts.stubs import prelude
from spectre.scripts.stubs.quoting import docstring, indented, is_plain_name, literal
from spectre.scripts.stubs.types import ANY, ANY_MAP, Side, Types, about
from spectre.scripts.vocabulary import BUILTIN_ROOTS, ERROR_CLASSES, FORMS, INSTEAD
from spectre.views.text import amount, count, duration

_RESERVED = frozenset([*BUILTIN_ROOTS, *ERROR_CLASSES, *FORMS, *INSTEAD, *prelude.NAMES])
_MOST_DOTS = 8
_INFER = "prompt: str, input: Any = None, **constraints: Any"


class Stub(NamedTuple):
    contract: Contract
    forms: list[list[str]]
    """The parameters of each way to call it."""
    result: str
    doc: list[str]


Namespace: TypeAlias = dict[str, "Stub | Namespace"]


def stubs(registry: Registry, authority: Authority, parameters: Mapping[str, str]) -> str:
    """`parameters` has the host's name for each operation's input. `core.*` is left out, since Python does the same."""
    allowed = [
        contract
        for name, contract in sorted(registry.contracts.items())
        if not authority.objection(name, contract.side_effect)
        and authority.max_calls.get(name) != 0
        and not (name.startswith("core.") and authority.formulas)
    ]
    types = Types(_RESERVED | {contract.name.partition(".")[0] for contract in allowed})
    owners = {each.name[:at] for each in allowed for at, letter in enumerate(each.name) if letter == "."}
    named: Namespace = {}
    quoted: list[Stub] = []
    for contract in allowed:
        stub = _stub(contract, parameters.get(contract.name, ""), authority, types)
        if contract.name in owners or not _can_be_written_bare(contract.name):
            quoted.append(stub)
            continue
        *path, last = contract.name.split(".")
        namespace = named
        for part in path:
            inner = namespace.setdefault(part, {})
            assert isinstance(inner, dict)
            namespace = inner
        namespace[last] = stub
    operations = [*_members(named, types, in_class=False), *_by_quoted_name(quoted)]
    blocks = [
        [prelude.DIRECTIVES, *docstring(f"{language_page()}\n{_limits(authority)}", "'")],
        [prelude.PRELUDE],
        ["# The operations. A parameter before `/` is given without its name. An empty map is given as f({})."],
        *operations,
        *types.classes(),
    ]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _can_be_written_bare(name: str) -> bool:
    parts = name.split(".")
    return (
        parts[0] not in _RESERVED
        and len(parts) <= _MOST_DOTS
        and all(is_plain_name(part) and part[0] != "_" and part not in ("overload", "staticmethod") for part in parts)
    )


def _limits(authority: Authority) -> str:
    limits = authority.limits
    sentences = [
        f"A run may take at most {count(limits.steps, 'step')} and {count(limits.attempts, 'attempt')}.",
        f"It may cost {amount(limits.cost)}, and last {duration(limits.duration_ms)} without its waits.",
        "A script whose worst case passes one of these is refused."
        if authority.require_sufficient_budget
        else "A run that reaches one of these fails.",
    ]
    if not authority.formulas:
        sentences.append("This host allows no computing and no tests: a script may only pass values on.")
    return "\n".join(["## This host's limits", "", *sentences])


def _stub(contract: Contract, parameter: str, authority: Authority, types: Types) -> Stub:
    given, returned = Side(contract.input_schema, is_input=True), Side(contract.output_schema, is_input=False)
    result = types.annotation(returned.root, returned, f"{contract.name} result")
    schema = given.resolved(given.root)
    parameter = parameter if is_plain_name(parameter) and parameter != "_" else "input"
    notes = {}
    if not contract.cognitive and schema.get("properties") and all(map(is_plain_name, schema["properties"])):
        fields = types.fields(schema, given, contract.name)
        keywords = [f"{each.name}: {each.annotation}{'' if each.is_required else ' = ...'}" for each in fields]
        forms = [["*", *keywords], [f"{parameter}: {ANY_MAP}", "/"]]
        notes = {each.name: each.about for each in fields}
    else:
        annotation = types.annotation(given.root, given, contract.name)
        default = " = None" if {ANY, "None"} & set(annotation.split(" | ")) else ""
        forms = [[f"{parameter}: {annotation}{default}", "/"]]
        if annotation == ANY or annotation.startswith("dict[") or annotation.endswith(ANY_MAP):
            forms.append([f"**fields: {ANY}"])
        if contract.cognitive and annotation != ANY:
            notes["Its input"] = annotation
        notes[parameter] = about(given.root, given)
    notes["Returns"] = about(returned.root, returned)
    lines = [contract.description.strip(), _terms(contract, authority)]
    lines += [f"{name}: {note}" for name, note in notes.items() if note]
    return Stub(contract, forms, result, docstring("\n".join(filter(None, lines))))


def _terms(contract: Contract, authority: Authority) -> str:
    terms = [f"Effect: {contract.side_effect}.", f"Cost: {amount(contract.cost)}."]
    if contract.retry.max_attempts > 1:
        terms.append(f"Up to {contract.retry.max_attempts:,} attempts, each at that cost.")
    if contract.name in authority.max_calls:
        terms.append(f"At most {count(authority.max_calls[contract.name], 'call')} in a script's worst case.")
    if rules := authority.rules_on(contract.name):
        terms += [f"The host refuses a call unless {condition_of(rule)}." for rule in rules.allow_if]
        terms += [
            f"A call waits for the host's approval if {condition_of(rule)}, and a rejection raises approval_denied."
            for rule in rules.require_approval
            if rule is not True
        ]
        if True in rules.require_approval:
            terms.append("Each call waits for the host's approval, and a rejection raises approval_denied.")
    if contract.cognitive:
        terms.append("Cognitive: call it through infer.")
    if contract.skill_state == "write":
        terms.append("It writes Skill state, so each, parallel and first cannot call it.")
    return " ".join(terms)


def _function(name: str, signatures: list[tuple[str, list[str]]], decorators: list[str]) -> list[str]:
    """Each signature comes with its docstring, which may be empty."""
    lines = []
    for signature, doc in signatures:
        lines += ["@overload"] if len(signatures) > 1 else []
        lines += [*decorators, f"def {name}{signature}:{'' if doc else ' ...'}", *indented(doc)]
    return lines


def _members(namespace: Namespace, types: Types, in_class: bool) -> Iterator[list[str]]:
    def typed(annotation: str) -> str:
        return types.unshadowed(annotation, namespace) if in_class else annotation

    def parameter(text: str) -> str:
        name, colon, annotation = text.partition(":")
        return name + colon + typed(annotation)

    for name, member in namespace.items():
        if isinstance(member, dict):
            yield [f"class {name}:", *indented([line for each in _members(member, types, True) for line in each])]
        elif member.contract.cognitive:
            yield [f"{name}: {typed(f'Cognitive[{member.result}]')}", member.doc[0], *indented(member.doc[1:])]
        else:
            signatures = [f"({', '.join(map(parameter, form))}) -> {typed(member.result)}" for form in member.forms]
            documented = [(each, [] if position else member.doc) for position, each in enumerate(signatures)]
            yield _function(name, documented, ["@staticmethod"] if in_class else [])


def _by_quoted_name(quoted: list[Stub]) -> Iterator[list[str]]:
    """`call` and `infer`, with an overload for each name that a script cannot write bare."""
    calls, infers = [], []
    for contract, forms, result, doc in quoted:
        name = f"_name: Literal[{literal(contract.name)}]"
        if contract.cognitive:
            infers.append((f"({name}, {_INFER}) -> {result}", doc))
            continue
        for position, form in enumerate(forms):
            calls.append((f"({', '.join([name, *form])}) -> {result}", [] if position else doc))
    yield _function("call", [*calls, ("(name: str, input: Any = None, /, **fields: Any) -> Any", [])], [])
    yield _function("infer", [*infers, (f"(operation: Cognitive[_T] | str, {_INFER}) -> _T", [])], [])
