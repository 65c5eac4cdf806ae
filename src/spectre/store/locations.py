"""Which database a store's location names. What is meant for a server never becomes a file."""

import logging
import os
import re
from collections.abc import Callable
from urllib.parse import unquote

from spectre.errors import Invalid, missing_extra
from spectre.store.database import Database
from spectre.store.sqlite import SQLite

URL_PREFIXES = ("postgresql://", "postgres://")
_SETTING = re.compile(r"""([^\s=]+)\s*=\s*('(?:\\.|[^'\\])*'|(?:\\.|\S)*)""", re.DOTALL)
"""One of libpq's `name=value` settings, whose value may be quoted."""
_CONNECTION_STRING = re.compile(
    r"""\s*(host|hostaddr|port|dbname|user|service|sslmode)\s*=
      | [\s"']*\w+\s*=.*[\s;]\w+\s*=
      | [\s"']*(\w[\w ]*=.*)?password\s*=""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_MISTYPED_URL = re.compile(
    r"""[\s"']*(jdbc:)?postgres(ql)?(\+\w+)?(:|//)  # a slash or a colon is missing, as after Path(url)
      | [^/\\@]{2,}:[^\\]*@                          # user:password@host
      | ([^/\\@]+@)?[\w.-]{2,}:\d{4,5}(/|$)          # host:5432/database
      | (\$\w+|\$\{\w+\}|%\w+%)$                     # a variable that no shell expanded""",
    re.VERBOSE | re.IGNORECASE,
)
_ADVICE = "give a file's path or a postgresql:// URL"


def database_at(location: str | os.PathLike[str] | Database) -> Database:
    """No message quotes a location that may hold a password."""
    if isinstance(location, Database):
        return location
    if not isinstance(location, str | os.PathLike) or not (location := os.fspath(location)) or "\0" in location:
        raise Invalid("a store is a file's path, a postgresql:// URL or ':memory:'", code="not_a_store")
    if not is_for_a_server(location):
        return SQLite(location)
    if "://" not in location and os.path.isfile(location):  # an earlier release made it, and it may hold loops
        logging.getLogger("spectre").warning(
            "the store's location looks like a server's, but a file has that name and is used as the store; "
            "rename the file, or begin its path with ./"
        )
        return SQLite(location, place="the file that is named like a server")
    if location.lstrip().startswith(URL_PREFIXES) or _CONNECTION_STRING.match(location):
        try:
            from spectre.store.postgres import PostgreSQL
        except ImportError:
            raise missing_extra("postgres") from None
        return PostgreSQL(location)
    if scheme := re.match(r"((?:jdbc:)?[\w+]+)://", location):
        raise Invalid(f"{scheme[1]!r} is no kind of store; {_ADVICE}", code="not_a_store")
    message = f"the store looks like a server's address, but is not a URL; {_ADVICE}, and begin such a path with ./"
    raise Invalid(message, code="not_a_store")


def is_for_a_server(location: str) -> bool:
    if "://" in location:
        return True
    return not location.startswith((".", "/")) and bool(
        _CONNECTION_STRING.match(location) or _MISTYPED_URL.match(location)
    )


def take_options(location: str, is_taken: Callable[[str], bool]) -> tuple[str, dict[str, str]]:
    """A URL or connection string without some of its options, and those options. The rest is left as written."""
    taken: dict[str, str] = {}
    if location.startswith(URL_PREFIXES):
        address, _, query = location.partition("?")
        kept = []
        for option in filter(None, query.split("&")):
            name, _, value = map(unquote, option.partition("="))
            if is_taken(name):
                taken[name] = value
            else:
                kept.append(option)
        return f"{address}?{'&'.join(kept)}" if kept else address, taken

    def take(setting: re.Match[str]) -> str:
        if not is_taken(setting[1]):
            return setting[0]
        taken[setting[1]] = setting[2].strip("'")
        return ""

    return _SETTING.sub(take, location).strip(), taken


def without_password(location: str) -> str:
    """The location as it may be shown."""
    if not is_for_a_server(location):
        return location
    location = re.sub(r"^(\w+://[^:/@]*):(?![0-9]*\?\w+=)[^/]*@", r"\1@", location.strip())  # not a port
    return take_options(location, lambda name: "password" in name or "secret" in name)[0]
