"""Prompt fragments, and their rendering into plans with receipts."""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import get_args

from msgspec import Struct

from spectre.contracts.authority import PRIORITIES, TRUSTS, Authority, Priority, Trust
from spectre.contracts.inference import Placement, Plan
from spectre.errors import Invalid, Problems, join, quote
from spectre.values.canonical import canonical, digest_of, normalize, sealed
from spectre.values.fields import Fields, a_map, a_name, a_string, an_integer, one_of
from spectre.values.meter import batches, charge, charged
from spectre.values.paths import MISSING, parse_path, read
from spectre.values.portable import MAX_VALUE_BYTES, Value, kind_of, to_data

GENERATOR = {"id": "spectre.prompts", "version": 1}
BYTES_PER_TOKEN = 4  # the model is not yet chosen, so its tokenizer cannot be asked
TOKEN_CAPS = {"small": 512, "standard": 4_096, "large": 32_768}
MAX_TOKEN_CAP = 1_000_000
MAX_TOKENS_PER_WORK = MAX_VALUE_BYTES // BYTES_PER_TOKEN  # all of a Work's prompts are rendered at once
PLACEMENTS: tuple[Placement, ...] = get_args(Placement)
VISIBILITIES = ("private", "public")
_NAME = re.compile(r"[^\W\d][\w.-]*+")
_PLACEHOLDER = re.compile(r"\{\{ *(" + _NAME.pattern + r") *\}\}")
_SCAN_CHARACTER, _PART, _VALUE = 25, 500, 5_000  # units of work


class Fragment(Struct, frozen=True):
    template: str
    placeholders: tuple[str, ...]
    token_cap: int
    placement: Placement
    trust: Trust
    visibility: str
    priority: Priority
    budget_class: str
    provenance: dict[str, Value]
    kind: str = "static"

    @property
    def digest(self) -> str:
        return digest_of(to_data(self))


def read_fragment(data: Value, at: str, problems: Problems) -> Fragment:
    before = len(problems)
    fields = Fields(data, at, problems, (*Fragment.__struct_fields__, "digest"))
    budget_class = fields.optional("budget_class", one_of(TOKEN_CAPS), "standard")
    fragment = Fragment(
        template=fields.required("template", a_string, ""),
        placeholders=tuple(sorted(set(fields.each("placeholders", _a_placeholder)))),
        token_cap=fields.optional("token_cap", an_integer(1, MAX_TOKEN_CAP), TOKEN_CAPS[budget_class]),
        placement=fields.optional("placement", one_of(PLACEMENTS), "task"),
        trust=fields.optional("trust", one_of(TRUSTS), "untrusted"),
        visibility=fields.optional("visibility", one_of(VISIBILITIES), "private"),
        priority=fields.optional("priority", one_of(PRIORITIES), "normal"),
        budget_class=budget_class,
        provenance=normalize(fields.optional("provenance", a_map, {})),
        kind=fields.optional("kind", one_of(["static"]), "static"),
    )
    parts = _split(fragment.template)
    for name in charged(sorted(set(parts[1::2]) - set(fragment.placeholders)), 4 * _VALUE):
        hint = problems.nearest(name, fragment.placeholders)
        fields.fault("template", "undeclared_placeholder", f"{quote(name)} is not among the `placeholders`{hint}")
    if _tokens(len("".join(parts[::2]).encode())) > fragment.token_cap:
        fields.fault("token_cap", "token_cap_exceeded", "the template alone is longer than its token cap")
    if len(problems) == before and fields.optional("digest", a_string, None) not in (None, fragment.digest):
        fields.fault("digest", "digest_mismatch", f"the fragment's digest is {fragment.digest}")
    return fragment


def _a_placeholder(raw: Value, at: str) -> str:
    if not _NAME.fullmatch(a_name(raw, at)):
        raise Invalid.at(at, "invalid_name", "must be a dotted name with no braces or spaces, such as input.text")
    parse_path(raw, at)
    return str(raw)


def _split(template: str) -> list[str]:
    """Text and placeholders' names in turn."""
    charge(len(template) * _SCAN_CHARACTER)
    parts, start = [], 0
    for batch in batches(_PLACEHOLDER.finditer(template), 2 * _PART):
        for found in batch:
            parts += [template[start : found.start()], found[1]]
            start = found.end()
    return [*parts, template[start:]]


def _tokens(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def resolve(name: str, fragment: Fragment, input: Value, context: Mapping[str, Value]) -> dict[str, Value]:
    """What the template's placeholders stand for. `input.*` is the Work's input, whatever the context holds.

    An `input` that is `MISSING` is not yet known, and its placeholders then stand for no text.
    """
    values = {}
    for placeholder in charged(sorted(set(_split(fragment.template)[1::2])), _VALUE):
        root, *rest = parse_path(placeholder, name)
        if root == "input":
            value = "" if input is MISSING else read(input, tuple(rest))
        else:
            value = context.get(placeholder, read(context, (root, *rest)))
        if type(value) not in (str, int, float, bool):
            source = "the input" if root == "input" else "the context"
            found = f"{source} has nothing there" if value is MISSING else f"it is {kind_of(value)}"
            message = f"the placeholder {quote(placeholder)} needs a string, number or boolean, and {found}"
            raise Invalid.at(join("prompts", name), "invalid_placeholder", message)
        values[placeholder] = value
    return values


def from_context(values: Mapping[str, Value]) -> dict[str, Value]:
    """Those of a template's values that the context gave."""
    return {placeholder: value for placeholder, value in values.items() if placeholder.partition(".")[0] != "input"}


def render(name: str, fragment: Fragment, values: dict[str, Value], authority: Authority) -> Plan:
    entries = charged(values.items(), _VALUE)
    texts = {key: value if type(value) is str else canonical(value).decode() for key, value in entries}
    charge(4 * sum(map(len, texts.values())))
    sizes = {key: len(text.encode()) for key, text in texts.items()}
    parts = _split(fragment.template)  # in one pass, so that inserted text stays text
    tokens = _tokens(
        sum(sizes[part] if index % 2 else len(part.encode()) for index, part in enumerate(charged(parts, _PART)))
    )
    if tokens > fragment.token_cap:
        message = f"would be about {tokens:,} tokens, and its cap is {fragment.token_cap:,}"
        raise Invalid.at(join("prompts", name), "token_cap_exceeded", message)
    text = "".join(texts[part] if index % 2 else part for index, part in enumerate(charged(parts, _PART)))
    trust = min(fragment.trust, authority.max_trust or "untrusted", key=TRUSTS.index)
    priority = min(fragment.priority, authority.max_priority or "normal", key=PRIORITIES.index)
    placement = "context" if fragment.placement == "instructions" and trust != "trusted" else fragment.placement
    return Plan(name, text, values, placement, trust, priority)


def plan_evidence(plan: Plan) -> dict[str, Value]:
    """The part of a receipt that follows from the plan alone."""
    rendered = plan.text.encode()
    return {
        "prompt_ref": plan.prompt_ref,
        "plan_digest": digest_of(to_data(plan)),
        "rendered_bytes": len(rendered),
        "rendered_digest": sha256(rendered).hexdigest(),
        "placement": plan.placement,
        "trust": plan.trust,
        "priority": plan.priority,
    }


def receipt_for(plan: Plan, fragment: Fragment, definition_ref: str, input_digest: str) -> dict[str, Value]:
    return sealed(
        plan_evidence(plan)
        | {
            "definition_ref": definition_ref,
            "fragment_digest": fragment.digest,
            "input_digest": input_digest,
            "provenance_digest": digest_of(fragment.provenance),
            "visibility": fragment.visibility,
            "budget_class": fragment.budget_class,
            "token_cap": fragment.token_cap,
            "generator": dict(GENERATOR),
        }
    )
