"""What a PostgreSQL location says. libpq reads all of it but `schema`, which is Spectre's own."""

import re
from dataclasses import dataclass, field

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from spectre.errors import Invalid
from spectre.store.locations import URL_PREFIXES, take_options

_DEFAULTS = {
    "fallback_application_name": "spectre",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
}
# libpq ends the password at the first @ before any /. After any other @ in the address, part of a password would be
# taken for the host or the database, and be shown in messages.
_CLEAR_URL = re.compile(r"\w+://([^@/?]*@[^@/?]*|[^@/?]*(?![^/]*@))(/[^@?]*)?(\?.*)?", re.DOTALL)


@dataclass(frozen=True)
class Settings:
    conninfo: str = field(repr=False)
    schema: str
    place: str
    """How messages name the store, without any password."""


def read_settings(location: str) -> Settings:
    location, own = take_options(location.strip(), lambda name: name == "schema")
    given = _parse(location)
    schema = own.get("schema") or "spectre"
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise Invalid("the store's schema must be a lower-case SQL name", code="not_a_store")
    effective = _from_environment() | given
    hosts = effective.get("host") or effective.get("hostaddr", "")
    defaults = dict(_DEFAULTS)
    if "," in hosts:  # libpq would take the first that answers, even a standby
        defaults["target_session_attrs"] = "read-write"
    defaults = {name: value for name, value in defaults.items() if name not in effective}
    conninfo = make_conninfo("", **(defaults | given | {"client_encoding": "UTF8"}))
    server = hosts or (f"the service {effective['service']}" if "service" in effective else "its socket")
    port = f":{effective['port']}" if effective.get("port", "").strip(",") else ""
    return Settings(conninfo, schema, f"PostgreSQL at {server}{port} (schema {schema})")


def _parse(location: str) -> dict[str, str]:
    is_url = location.startswith(URL_PREFIXES)
    try:
        given = {name: str(value) for name, value in conninfo_to_dict(location).items()}
    except (psycopg.Error, ValueError):  # their messages may quote the password
        raise _malformed(is_url) from None
    if (is_url and not _CLEAR_URL.fullmatch(location)) or not re.fullmatch(r"[0-9, ]*", given.get("port", "")):
        raise _malformed(is_url)
    if any(re.search(r"(^|;)\s*password\s*=", value, re.I) for name, value in given.items() if name != "password"):
        raise _malformed(is_url)  # as in `user= password=x`, where the blank setting takes the next for its value
    return given


def _malformed(is_url: bool) -> Invalid:
    if is_url:
        kind, advice = "URL", "percent-encode any @, /, ?, &, = or % inside its parts"
    else:
        kind, advice = (
            "connection string",
            "separate them with spaces, and put ' around a blank value or one with spaces",
        )
    message = f"the store is not a valid PostgreSQL {kind}; check its options' names, {advice}"
    return Invalid(message, code="not_a_store")


def _from_environment() -> dict[str, str]:
    """What libpq takes from variables such as PGHOST, which Spectre's defaults must not override."""
    options = psycopg.pq.Conninfo.get_defaults()
    return {
        each.keyword.decode(): each.val.decode(errors="replace")
        for each in options
        if each.val and each.val != each.compiled
    }
