"""Keeping what a server was given in `env=` or `headers=` out of what it says back."""

import json
import logging
import re
from collections.abc import Iterable, Mapping
from contextvars import ContextVar

from spectre.values.portable import Value, encode

MASK = "***"
_SHORTEST, _SHORTEST_CREDENTIAL = 4, 8
_CREDENTIAL_NAME = re.compile(r"key|token|secret|passw|credential|cookie|authorization|(^|[_-])(auth|pass|pat)\b", re.I)
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_SDK_LOGGERS = ("client", "mcp.client.client", "mcp.client.streamable_http", "mcp.shared.jsonrpc_dispatcher")

sdk_is_silent = ContextVar("sdk_is_silent", default=False)
"""The SDK logs a server's messages as they came. That is off in Spectre's own tasks, and stays on in the host's."""
for _name in _SDK_LOGGERS:
    logging.getLogger(_name).addFilter(lambda _: not sdk_is_silent.get())


class Mask:
    def __init__(self, given: Mapping[str, str]) -> None:
        passwords = [found for value in given.values() for found in _PASSWORD_IN_URL.findall(value)]
        named = [value for name, value in given.items() if _CREDENTIAL_NAME.search(name)]
        credentials = [*named, *(word for value in named for word in value.split()), *passwords]
        self._credentials = _forms(credentials, _SHORTEST_CREDENTIAL)
        self._all = _forms([*given.values(), *passwords, *self._credentials], _SHORTEST)

    def message(self, text: str) -> str:
        """For an error or a log, where nothing is lost by hiding every value."""
        return _without(self._all, text)

    def value(self, value: Value) -> Value:
        """For a result, which may rightly hold a setting such as a path. Only credentials are hidden."""
        if not self._credentials:
            return value
        text = encode(value)
        return self._walk(value) if any(encode(each)[1:-1] in text for each in self._credentials) else value

    def _walk(self, value: Value) -> Value:
        if type(value) is dict:
            return {self._walk(key): self._walk(inner) for key, inner in value.items()}
        if type(value) is list:
            return list(map(self._walk, value))
        return _without(self._credentials, value) if type(value) is str else value


def _forms(secrets: Iterable[str], shortest: int) -> list[str]:
    """Each as it is, line by line and as JSON writes it. The longest come first, since they may hold the others."""
    forms = {form for secret in secrets for form in (secret, json.dumps(secret)[1:-1], *secret.splitlines())}
    return sorted((form for form in forms if len(form) >= shortest), key=len, reverse=True)


def _without(secrets: list[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text
