"""One request to a Profile's model, through pydantic-ai. This needs the `models` extra."""

import os
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx2
import openai.resources  # the client would import these on the event loop
from openai.types.chat import ChatCompletion
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelRequestRejectedError, UserError
from pydantic_ai.messages import ModelRequest, UserPromptPart
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputMode, OutputObjectDefinition
from pydantic_ai.profiles.openai import OpenAIModelProfile, openai_model_profile
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
from pydantic_ai.settings import ModelSettings

from spectre.agent.replies import Fault, Reply, fault_of, reply_of
from spectre.contracts.inference import Plan, Profile
from spectre.errors import OperationError, quote
from spectre.values.portable import Value, copy

_is_ours_to_retry: ContextVar[bool] = ContextVar("is_ours_to_retry", default=False)
"""True within a request of Spectre's. A Model that the host also uses elsewhere keeps its retries there."""


class _AnyServer(OpenAIChatModel):
    def validate_completion(self, response: ChatCompletion) -> Any:
        """Pydantic-ai counts the tokens that are only in the total, but not if the server also gives details."""
        completion = super().validate_completion(response)
        if (usage := completion.usage) and usage.total_tokens > usage.prompt_tokens + usage.completion_tokens:
            usage.completion_tokens_details = None
        return completion


def _any_server_profile(name: str) -> OpenAIModelProfile:
    return OpenAIModelProfile(
        supports_json_schema_output=True,
        # Such servers enforce a schema without showing it to the model.
        native_output_requires_schema_in_instructions=True,
        # Some ignore this newer name of `max_tokens`, and OpenAI's reasoning models refuse the older one.
        openai_chat_supports_max_completion_tokens=bool(openai_model_profile(name).get("openai_supports_reasoning")),
        openai_chat_completion_tokens_omit_reasoning=True,
    )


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
        if type(client := getattr(self._model, "client", None)).__module__ == "botocore.client":
            _stop_bedrock_retries(client)

    def _on_server(self, profile: Profile, base_url: str) -> Model:
        url, name = urlsplit(base_url), profile.model.removeprefix("openai-chat:").removeprefix("openai:")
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
            profile=_any_server_profile(name),
        )
        return _AnyServer(name, provider=provider)

    async def send(
        self, plan: Plan, data: str | None, schema: Value, most_tokens: int | None, timeout_ms: int
    ) -> Reply:
        settings = self._settings(most_tokens, timeout_ms)
        async with self._closing:
            if self._is_ours:
                await self._closing.enter_async_context(self._model)
            try:
                parameters = self._parameters(schema, settings)
            except Exception as error:
                reason = f"cannot take this output type or these settings ({type(error).__name__})"
                return Reply(fault=Fault("model_misconfigured", reason, False, is_free=True))
            self._closing.callback(_is_ours_to_retry.reset, _is_ours_to_retry.set(True))
            try:
                response = await model_request(
                    self._model,
                    [_message(plan, data)],
                    model_settings=settings,
                    model_request_parameters=parameters,
                    instrument=False,  # its spans would hold the prompt
                )
            except Exception as error:
                return Reply(fault=fault_of(error))
        return reply_of(response)

    def _settings(self, most_tokens: int | None, timeout_ms: int) -> ModelSettings:
        settings, unsupported = ModelSettings(), _unwrapped(self._model).unsupported_settings
        if "max_retries" not in unsupported:
            settings["max_retries"] = 0
        if "timeout" not in unsupported:
            settings["timeout"] = timeout_ms / 1000
        if most_tokens:
            settings["max_tokens"] = most_tokens
        client = getattr(self._model, "client", None)
        if self._is_ours and self.provider != "openai" and isinstance(client, openai.AsyncOpenAI):
            settings["extra_headers"] = _without_openai_account(client)
        return settings

    def _parameters(self, schema: Value, settings: ModelSettings) -> ModelRequestParameters:
        """Have the provider enforce the schema if it can, and otherwise tell it to the model. This sends nothing."""

        def prepared(mode: OutputMode, strict: bool | None = None) -> ModelRequestParameters:
            output = None if schema is None else OutputObjectDefinition(copy(schema), "answer", strict=strict)
            parameters = ModelRequestParameters(output_mode=mode, output_object=output)
            self._model.prepare_request(settings, parameters)
            return parameters

        if schema is None:
            return prepared("text")
        if _has_free_keys(schema):
            return prepared("prompted", strict=False)
        if self._is_constrained:
            with suppress(ValueError, UserError, ModelRequestRejectedError):  # Anthropic's takes no Any or recursion
                return prepared("native")
        return prepared("prompted")


def _unwrapped(model: Model) -> Model:
    while isinstance(model, WrapperModel):
        model = model.wrapped
    return model


def _stop_bedrock_retries(client: Any) -> None:
    """Botocore has no setting for one request, but the first handler of this event to answer decides."""

    def needs_retry(**_: object) -> bool | None:
        return False if _is_ours_to_retry.get() else None

    client.meta.events.register_first("needs-retry.bedrock-runtime", needs_retry, unique_id="spectre-one-request")


def _misconfigured(profile: Profile, advice: str) -> OperationError:
    return OperationError("model_misconfigured", f"the profile {quote(profile.id)} {advice}")


def _given(profile: Profile) -> Model:
    if isinstance(_unwrapped(profile.model), FallbackModel):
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
    except ImportError:
        raise _misconfigured(profile, f"needs pydantic-ai's optional packages for {quote(name)}") from None
    except Exception:  # each provider's client has errors of its own
        sources = " or ".join(["its api_key", *provider.credential_env_vars])
        raise _misconfigured(profile, f"lacks a model's name or the settings of {quote(name)}; set {sources}") from None


def _without_openai_account(client: openai.AsyncOpenAI) -> dict[str, Any]:
    """Headers that undo those which OpenAI's client takes from the environment, whoever it is talking to."""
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
