"""One request to a Profile's model, through pydantic-ai. Only this module needs the `models` extra."""

import os
from contextlib import AsyncExitStack
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import httpx2
import openai.resources  # the client would import these on the event loop
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelConnectionError, UserError
from pydantic_ai.messages import ModelRequest, ModelResponse, UserPromptPart
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
from pydantic_ai.settings import ModelSettings

from spectre.contracts.inference import Plan, Profile
from spectre.errors import OperationError, quote
from spectre.values.portable import Value, copy

_MOST_TOKENS = 10**9
_ANY_SERVER = OpenAIModelProfile(
    supports_json_schema_output=True,
    native_output_requires_schema_in_instructions=True,  # such servers enforce a schema without showing it to the model
    openai_chat_supports_max_completion_tokens=False,  # some ignore the newer name of `max_tokens`
)


class Fault(NamedTuple):
    code: str
    reason: str
    retryable: bool
    is_free: bool = False
    """The model certainly did no work."""


class Reply(NamedTuple):
    text: str = ""
    tokens: tuple[int, int] | None = None
    """Input and output, if the provider counted them."""
    fault: Fault | None = None


_ENDINGS: dict[str | None, Fault] = {
    "content_filter": Fault("model_refused", "refused to answer", False),
    "length": Fault("model_truncated", "was cut off at its limit of output tokens", True),
    "error": Fault("model_unavailable", "broke off its answer", True),
}
_SILENCE = Fault("model_invalid_output", "gave an empty answer", True)


class Client:
    """Good for one `send`. Making one blocks, and opens no connection."""

    def __init__(self, profile: Profile) -> None:
        self._closing = AsyncExitStack()
        self._is_ours = isinstance(profile.model, str)
        if not self._is_ours:
            self._model = _given(profile)
        else:
            self._model = self._on_server(profile, profile.base_url) if profile.base_url else _hosted(profile)
        self._is_constrained = profile.structured_output and self._model.profile.get("supports_json_schema_output")
        self.provider, self.model_name = self._model.system, self._model.model_name

    def _on_server(self, profile: Profile, base_url: str) -> Model:
        url = urlsplit(base_url)
        http = httpx2.AsyncClient(
            auth=None if url.username is None else (unquote(url.username), unquote(url.password or "")),
            trust_env=profile.privacy == "cloud_allowed",  # a proxy from the environment is somewhere else
        )
        self._closing.push_async_callback(http.aclose)
        provider = OpenAICompatibleProvider(
            "openai-compatible",
            base_url=url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(),  # the client logs its URL
            api_key=profile.api_key,
            http_client=http,
            profile=_ANY_SERVER,
        )
        return OpenAIChatModel(profile.model.removeprefix("openai-chat:").removeprefix("openai:"), provider=provider)

    async def send(
        self, plan: Plan, data: str | None, schema: Value, most_tokens: int | None, timeout_ms: int
    ) -> Reply:
        settings = ModelSettings(max_retries=0, timeout=timeout_ms / 1000)
        if most_tokens:
            settings["max_tokens"] = most_tokens
        if self._is_ours and self.provider != "openai":
            settings["extra_headers"] = _without_openai_account(getattr(self._model, "client", None))
        parameters = ModelRequestParameters()
        if schema is not None:
            is_open = _has_free_keys(schema)
            parameters = ModelRequestParameters(
                output_mode="native" if self._is_constrained and not is_open else "prompted",
                output_object=OutputObjectDefinition(copy(schema), "answer", strict=False if is_open else None),
            )
        async with self._closing:
            if self._is_ours:
                await self._closing.enter_async_context(self._model)
            try:
                response = await model_request(
                    self._model,
                    [_message(plan, data)],
                    model_settings=settings,
                    model_request_parameters=parameters,
                    instrument=False,  # its spans would hold the prompt
                )
            except Exception as error:
                return Reply(fault=_fault(error))
        return _reply(response)


def _misconfigured(profile: Profile, advice: str) -> OperationError:
    return OperationError("model_misconfigured", f"the profile {quote(profile.id)} {advice}")


def _given(profile: Profile) -> Model:
    if isinstance(profile.model, FallbackModel):
        raise _misconfigured(profile, "has a FallbackModel, whose further requests would not be on record")
    if not isinstance(profile.model, Model):
        raise _misconfigured(profile, "needs a model's name or a pydantic-ai Model")
    return profile.model


def _hosted(profile: Profile) -> Model:
    if profile.privacy == "local_only":
        raise _misconfigured(
            profile, "is local_only, so it needs a base_url: the environment may not choose its server"
        )
    name = profile.model.partition(":")[0]
    try:
        provider: Any = infer_provider_class(name)
    except ValueError:
        raise _misconfigured(profile, "needs a base_url, or a model written as 'provider:name'") from None
    except ImportError:
        raise _misconfigured(profile, f"needs pydantic-ai's optional packages for {quote(name)}") from None
    try:
        if profile.api_key:
            return infer_model(profile.model, lambda _: provider(api_key=profile.api_key))
        return infer_model(profile.model)
    except (UserError, openai.OpenAIError, TypeError):
        sources = " or ".join(["its api_key", *provider.credential_env_vars])
        raise _misconfigured(profile, f"lacks a model's name or the settings of {quote(name)}; set {sources}") from None


def _without_openai_account(client: object) -> dict[str, Any]:
    """Headers that undo those which OpenAI's client takes from the environment, whoever it is talking to."""
    if not isinstance(client, openai.AsyncOpenAI):
        return {}
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    return {
        name: f"Bearer {client.api_key}" if name.lower() == "authorization" else openai.omit
        for name in ("OpenAI-Organization", "OpenAI-Project", *custom)
    }


def _has_free_keys(schema: Value) -> bool:
    """Providers that enforce a schema allow only the keys that it lists, so they would leave such a map empty."""
    if type(schema) is not dict:
        return type(schema) is list and any(map(_has_free_keys, schema))
    if schema.get("type") == "object" and schema.get("additionalProperties", "properties" not in schema):
        return True
    return any(map(_has_free_keys, schema.values()))


def _message(plan: Plan, data: str | None) -> ModelRequest:
    pieces = [] if data is None else [f"Input, as JSON:\n{data}"]
    if plan.placement == "instructions":
        return ModelRequest([UserPromptPart(pieces[0] if pieces else "Begin.")], instructions=plan.text)
    pieces = [plan.text, *pieces] if plan.placement == "context" else [*pieces, plan.text]
    return ModelRequest([UserPromptPart(pieces if data else plan.text)])


def _reply(response: ModelResponse) -> Reply:
    tokens = response.usage.input_tokens, response.usage.output_tokens
    counted = any(tokens) and all(type(count) is int and 0 <= count < _MOST_TOKENS for count in tokens)
    fault = _ENDINGS.get(response.finish_reason) or (None if response.text else _SILENCE)
    return Reply(response.text or "", tokens if counted else None, fault)


def _fault(error: Exception) -> Fault:
    # pydantic-ai gives a redirect's status only through the client's own error.
    status: int = getattr(error, "status_code", 0) or getattr(error.__cause__, "status_code", 0)
    if status >= 300:
        if status == 429:
            return Fault("model_rate_limited", "answered HTTP 429", True, is_free=True)
        if status == 408 or status >= 500:
            return Fault("model_unavailable", f"answered HTTP {status}", True)
        hint = {401: "; check its key", 403: "; check its key", 404: "; check its name and base_url"}.get(status, "")
        return Fault("model_rejected", f"answered HTTP {status}{hint}", False, is_free=True)
    kind = type(error).__name__
    if isinstance(error, UserError):
        return Fault("model_misconfigured", f"cannot take this request ({kind})", False, is_free=True)
    if isinstance(error, ModelConnectionError):
        return Fault("model_unavailable", "could not be reached, or dropped the connection", True)
    return Fault("model_unavailable", f"gave no usable response ({kind})", True)
