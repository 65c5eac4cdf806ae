"""Each line of surface.txt is a promise: a name with its arguments, a command's flag, or a route.

Lines may be added, with `python -m tests.test_surface`. One that a release had is never changed or taken out.
"""

import inspect
from pathlib import Path

import typer

import spectre
import spectre.mcp
import spectre.otel
import spectre.server
import spectre.testing
from spectre.agent.operation import Options
from spectre.cli.commands import app
from spectre.runtime.runtime import RuntimeOptions
from spectre.server import api, mcp
from spectre.server.console import sessions
from spectre.server.console.routes import ROUTERS

PINNED = Path(__file__).with_name("surface.txt")
DOCUMENT = ("load", "parse", "from_data", "to_data", "to_json")
METHODS = {
    "Agent": ("operation", "cognitive", "check", "schema", "execute"),
    "Program": (*DOCUMENT, "from_compiled"),
    "Skill": DOCUMENT,
    "Context": ("report", "next_wait_id", "set_skill_state"),
    "Materialization": ("verify", "from_data", "to_data"),
    "Handoff": ("validate_target", "event", "from_data", "to_data"),
    "Migration": ("prepare", "commit"),
    "Observer": ("attempting", "committed"),
    **{name: [each for each in dir(getattr(spectre, name)) if each[0] != "_"] for name in ("Runtime", "Instance")},
}
MADE_BY_SPECTRE = ("Program", "Skill", "Context", "Instance", "AsyncInstance", "Materialization", "Migration", "Work")
MADE_BY_SPECTRE += ("AttemptInfo", "AttemptResult", "HistoryEntry", "Observer")
ONCE_REQUIRED = (
    "spectre.step(operation)",
    "spectre.each(operation)",
    "spectre.decide(predicate)",
    "spectre.fail(reason)",
    "spectre.wait(next)",
)
"""These became optional, which breaks no caller. The lines that a release had still hold."""


def arguments(name, thing):
    yield name
    for position, parameter in enumerate(
        each for each in inspect.signature(thing).parameters.values() if each.name != "self"
    ):
        if parameter.kind is not parameter.VAR_KEYWORD:
            place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
            argument = f"{name}({parameter.name})"
            yield f"{argument} {place}{' required' * (parameter.default is parameter.empty)}"
            if argument in ONCE_REQUIRED:
                yield f"{argument} {place} required"


def names():
    for module in (spectre, spectre.testing, spectre.otel, spectre.server, spectre.mcp):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield from [path] if name in MADE_BY_SPECTRE else arguments(path, thing)
            for method in METHODS.get(name, ()):
                yield from arguments(f"{path}.{method}", getattr(thing, method))
    yield from (f"spectre.Runtime({option}) keyword" for option in RuntimeOptions.__annotations__)
    yield from (f"spectre.Agent.operation({option}) keyword" for option in Options.__annotations__)


def flags(command, path):
    yield path
    for parameter in command.params:
        yield from (f"{path} {option}" for option in [*parameter.opts, *parameter.secondary_opts])
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{path} {name}")


def routes():
    for router in (api.api.router, mcp.router, *ROUTERS, sessions.router):
        yield from (f"{method} {route.path}" for route in router.routes for method in route.methods)


def surface():
    return sorted({*names(), *flags(typer.main.get_command(app), "$ spectre"), *routes()})


def test_the_names_flags_and_routes_are_those_promised():
    assert surface() == PINNED.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()), encoding="utf-8")
