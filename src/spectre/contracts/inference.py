"""Model profiles, the request that a cognitive operation gets, and the choice between profiles."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import Any, Literal, TypeAlias
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from spectre.contracts.authority import Authority, Priority, Trust
from spectre.errors import Invalid
from spectre.program.nodes import LEVELS, PRIVACIES, TIERS, Constraints, Level, Privacy, Tier
from spectre.values.cost import EXACT, to_cost
from spectre.values.fields import one_of
from spectre.values.portable import Value, check_integer, check_name

Placement: TypeAlias = Literal["instructions", "context", "task"]


@dataclass(frozen=True)
class Profile:
    """A model that the host offers. Prices are for a million tokens, in the unit of budgets.

    Without prices, a call costs what its operation declares.
    `privacy` is the strictest constraint that it meets, and `risk` the highest that it may take on.
    With a `base_url`, `model` is a name on that OpenAI-compatible server, which gets `api_key` and no other key.
    """

    id: str
    model: Any
    _: KW_ONLY
    level: Level = "balanced"
    privacy: Privacy = "cloud_allowed"
    risk: Tier = "high"
    cost_tier: Tier = "medium"
    structured_output: bool = True
    context_tokens: int | None = None
    latency_ms: int | None = None
    input_price: Decimal | float | str | None = None
    output_price: Decimal | float | str | None = None
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_name(self.id, "id")
        for name, choices in [("level", LEVELS), ("privacy", PRIVACIES), ("risk", TIERS), ("cost_tier", TIERS)]:
            one_of(choices)(getattr(self, name), name)
        for name in ("context_tokens", "latency_ms"):
            if getattr(self, name) is not None:
                check_integer(getattr(self, name), name)
        self.cost(0, 0)
        if not isinstance(self.model, str) and (self.base_url or self.api_key):
            raise Invalid.at("model", "wrong_type", "must be a name, since a Model object has its own URL and key")
        if self.base_url is not None and not _is_base_url(self.base_url):
            message = "must be an http or https URL with no query, such as http://127.0.0.1:8080/v1"
            raise Invalid.at("base_url", "invalid_url", message)
        key = self.api_key
        if key is not None and not (isinstance(key, str) and key.isascii() and key.isprintable()):
            raise Invalid.at("api_key", "wrong_type", "must be a string of printable ASCII, with no line break")

    @property
    def is_priced(self) -> bool:
        return self.input_price is not None or self.output_price is not None

    def cost(self, input_tokens: int, output_tokens: int) -> Decimal:
        output = EXACT.multiply(to_cost(self.output_price or 0, "output_price"), output_tokens)
        return EXACT.fma(to_cost(self.input_price or 0, "input_price"), input_tokens, output).scaleb(-6, EXACT)

    def fits(self, wanted: Constraints) -> bool:
        """Whether it meets every constraint. A size or latency that it does not state meets none."""
        return (
            wanted.profile_ref in (None, self.id)
            and LEVELS.index(self.level) >= LEVELS.index(wanted.minimum_level or "fast")
            and PRIVACIES.index(self.privacy) >= PRIVACIES.index(wanted.privacy or "cloud_allowed")
            and TIERS.index(self.risk) >= TIERS.index(wanted.risk or "low")
            and TIERS.index(self.cost_tier) <= TIERS.index(wanted.maximum_cost_tier or "high")
            and (self.structured_output or not wanted.structured_output)
            and (self.context_tokens or 0) >= (wanted.context_tokens or 0)
            and (wanted.maximum_latency_ms is None or (self.latency_ms or 2**53) <= wanted.maximum_latency_ms)
        )


def _is_base_url(text: object) -> bool:
    if not (isinstance(text, str) and text.isprintable()):
        return False
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and not url.query + url.fragment
    except ValueError:
        return False


class Plan(Struct, frozen=True):
    """A rendered prompt. `values` has what each placeholder stood for."""

    prompt_ref: str
    text: str
    values: dict[str, Value]
    placement: Placement
    trust: Trust
    priority: Priority


class InferenceRequest(Struct, frozen=True):
    """What a cognitive operation is asked. `input` is data for the model, and never went through the template."""

    plan: Plan
    input: Value
    constraints: Constraints
    profile: Profile | None


Selector: TypeAlias = Callable[[Constraints, Sequence[Profile]], Profile | str | None]
"""Chooses among the profiles that fit, by profile or id."""


def governed(constraints: Constraints, authority: Authority) -> Constraints:
    """A node's constraints, with the Authority's privacy where that is stricter."""
    privacies: Iterable[Privacy] = (constraints.privacy or PRIVACIES[0], authority.privacy or PRIVACIES[0])
    return replace(constraints, privacy=max(privacies, key=PRIVACIES.index))


def cheapest(constraints: Constraints, profiles: Sequence[Profile]) -> Profile | None:
    """The default selector: the cheapest profile, among those of the preferred level if there are any."""
    among = [profile for profile in profiles if profile.level == constraints.preferred_level] or profiles
    if not all(profile.is_priced for profile in among):  # a price that is not stated is not a low one
        return min(among, key=lambda profile: (TIERS.index(profile.cost_tier), profile.cost(1, 1)))
    return min(among, key=lambda profile: (profile.cost(1, 1), TIERS.index(profile.cost_tier)), default=None)
