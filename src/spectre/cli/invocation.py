"""The Agent, the store and the Instance that a command's shared options name."""

import importlib
import importlib.util
import os
import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Unpack

from spectre import Agent, Instance, Invalid, NotFound, Runtime, SpectreError
from spectre.cli.output import Output
from spectre.errors import quote
from spectre.runtime.runtime import RuntimeOptions
from spectre.store.locations import without_password
from spectre.values.caching import cached_property

DEFAULT_STORE, DEFAULT_INSTANCE = "spectre.db", "default"


@dataclass
class Invocation:
    out: Output
    agent_name: str | None = None
    store: str = DEFAULT_STORE
    named_instance: str | None = None
    """None if the user named none, which some commands take to mean all of them."""

    @property
    def instance_id(self) -> str:
        return DEFAULT_INSTANCE if self.named_instance is None else self.named_instance

    @cached_property
    def agent(self) -> Agent:
        if self.agent_name is None:
            raise Invalid(
                "this needs the Agent: pass --agent app.py:agent, or set SPECTRE_AGENT", code="agent_required"
            )
        return load_agent(self.agent_name)

    @property
    def agent_if_named(self) -> Agent | None:
        return None if self.agent_name is None else self.agent

    def runtime(self, agent: Agent | None = None, **options: Unpack[RuntimeOptions]) -> Runtime:
        """A Runtime that, by default, drives no loop and does not create a missing store."""
        options.setdefault("drive", "none")
        options.setdefault("create", False)
        try:
            with explaining_lifespan_errors():
                return Runtime(agent, self.store, **options)
        except NotFound as error:
            if error.code != "no_store":
                raise
            message = f"{error}; name yours with --store, or make one with run or publish"
            raise NotFound(message, code=error.code) from None

    @contextmanager
    def instance(self, agent: Agent | None = None) -> Iterator[Instance]:
        with self.runtime(agent) as runtime:
            yield runtime.instance(self.instance_id)

    def command(self, name: str, *arguments: str, options: tuple[str, ...] = (), needs_agent: bool = False) -> str:
        """A command to paste into the same shell, which reaches the same store and Instance."""
        flags = list(options)
        if needs_agent and (self.agent_name is None or self.agent_name != os.environ.get("SPECTRE_AGENT")):
            flags += ["--agent", self.agent_name or "FILE.py:AGENT"]
        store, ambient = without_password(self.store), os.environ.get("SPECTRE_STORE") or DEFAULT_STORE
        if self.store != ambient or store == self.store != DEFAULT_STORE:  # a password stays in the environment
            flags += ["--store", store]
        if {self.instance_id, os.environ.get("SPECTRE_INSTANCE") or DEFAULT_INSTANCE} != {DEFAULT_INSTANCE}:
            flags += ["--instance", self.instance_id]
        dashed = any(argument.startswith("-") for argument in arguments)
        return shlex.join(["spectre", *name.split(), *([*flags, "--", *arguments] if dashed else [*arguments, *flags])])


@contextmanager
def explaining_lifespan_errors() -> Iterator[None]:
    """Wraps opening a Runtime. The store raises only SpectreErrors, so any other comes from the Agent's lifespan."""
    try:
        yield
    except SpectreError:
        raise
    except Exception as error:
        raise Invalid(f"the Agent's lifespan raised {_explain(error)}", code="lifespan_failed") from None


def load_agent(name: str) -> Agent:
    """From `app.py:agent` or `package.module:agent`."""
    place, _, attribute = name.rpartition(":")
    if not place or not attribute.isidentifier():
        raise _bad_agent(f"--agent takes app.py:agent or package.module:agent, not {quote(name)}")
    if place.endswith(".py") and not os.path.isfile(place):
        raise _bad_agent(f"--agent names the file {place!r}, which does not exist")
    try:
        module = _import(place)
    except (Exception, SystemExit) as error:
        raise _bad_agent(f"importing {place!r} raised {_explain(error)}") from None
    if isinstance(found := getattr(module, attribute, None), Agent):
        return found
    fault = f"is a {type(found).__name__}, not an Agent" if hasattr(module, attribute) else "does not exist"
    others = [key for key, value in vars(module).items() if isinstance(value, Agent)]
    raise _bad_agent(f"{attribute!r} in {place!r} {fault}" + (f"; try --agent {place}:{others[0]}" if others else ""))


def _import(place: str) -> ModuleType:
    """Import as `python` would: a file may import its neighbours, and a module is looked for in the working folder."""
    if not place.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(place)
    path = Path(place).absolute()
    sys.path.insert(0, str(path.parent))
    name = f"_spectre_agent_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _bad_agent(message: str) -> Invalid:
    return Invalid(message, code="invalid_agent")


def _explain(error: BaseException) -> str:
    """Describe an exception in one line, with the last place in the host's own code that it passed through."""
    libraries = (str(Path(__file__).parents[1]), os.path.dirname(os.__file__), "<")
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not each.filename.startswith(libraries) and "site-packages" not in each.filename]
    return f"{type(error).__name__}: {error}" + (f" ({own[-1].filename}, line {own[-1].lineno})" if own else "")
