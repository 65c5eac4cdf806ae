"""The table of commands, the options that they share, and the one place where errors become output."""

import logging
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from copy import copy
from functools import lru_cache, wraps
from inspect import Parameter, signature
from io import TextIOBase
from itertools import takewhile
from typing import Annotated, Any, TextIO

import typer
from typer import Option
from typer.core import TyperCommand, TyperGroup, TyperOption

from spectre import Invalid, SpectreError
from spectre.cli import (
    approvals,
    authoring,
    definitions,
    demo,
    driving,
    loops,
    mcp,
    quotas,
    rehearsing,
    repairs,
    schedules,
    serving,
    state,
    upkeep,
)
from spectre.cli.invocation import DEFAULT_STORE, Invocation
from spectre.cli.output import Output, Styled
from spectre.cli.refusals import show_refusal
from spectre.cli.views import DONE, REFUSED

Command = Callable[..., int | None]

_PANELS: dict[str, list[Command]] = {
    "Begin": [demo.demo, authoring.init],
    "Write": [authoring.check, authoring.graph, authoring.schema],
    "Run": [driving.run, driving.start, driving.send, driving.worker, serving.serve],
    "Read": [loops.list_loops, loops.show, loops.history, loops.watch],
    "Control": [loops.pause, loops.resume, loops.stop, loops.amend, loops.resolve, loops.signal, repairs.rerun],
    "The host's rules": [approvals.approve, approvals.reject, quotas.quota],
    "Try without effects": [rehearsing.recordings, rehearsing.rehearse, rehearsing.replay],
    "Upkeep": [upkeep.checkpoint, upkeep.restore, upkeep.prune, repairs.erase],
    "Definitions and state": [
        definitions.install,
        definitions.works,
        definitions.publish,
        definitions.candidates,
        definitions.activate,
        definitions.rollout,
        definitions.revoke,
        definitions.purge,
    ],
}


def _shared(name: str, kind: Any, default: object, help: str, **settings: Any) -> Parameter:
    option = Option(f"--{name}", help=help, rich_help_panel="Shared options", **settings)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


_JSON = _shared("json", bool, False, "Print one JSON document.")
_PLACE = [
    _shared(
        "agent", str | None, None, "app.py:agent or package.module:agent.", metavar="AGENT", envvar="SPECTRE_AGENT"
    ),
    _shared("store", str, DEFAULT_STORE, "A file, or a postgresql:// URL.", metavar="STORE", envvar="SPECTRE_STORE"),
    _shared(
        "instance",
        str | None,
        None,
        "Whose loops and state; `default` unless named.",
        metavar="ID",
        envvar="SPECTRE_INSTANCE",
    ),
]


def _adapted(command: Command) -> Command:
    """Put the shared options in place of a command's first parameter, which is an Invocation or just an Output."""
    first, *own = signature(command).parameters.values()
    place = _PLACE if first.annotation is Invocation else []

    @wraps(command)
    def call(invoked: typer.Context, json: bool, **options: Any) -> int | None:
        out: Output = invoked.obj
        out.json = json
        subject = Invocation(out, *(options.pop(each.name) for each in place)) if place else out
        with redirect_stdout(sys.stderr):
            return command(subject, **options)

    parameters = [Parameter("invoked", Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context), *own, *place, _JSON]
    call.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"spectre {version('spectre-runtime')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run workflows that arrive as data: checked beforehand, durable, and never an effect twice."""


def _with_plain_flags(parameters: list[Any]) -> list[Any]:
    """Typer's help would show `<bool>` beside each flag, as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_plain_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_plain_flags(super().get_params(ctx))


class _ListingGroup(_Group):
    """With no command named, it lists."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_named = bool(args) and (args[0] in ctx.help_option_names or not args[0].startswith("-"))
        return super().parse_args(ctx, args if is_named else ["list", *args])


app = typer.Typer(
    cls=_Group, callback=_root, add_completion=False, context_settings={"help_option_names": ["--help", "-h"]}
)
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(_command.__name__.removesuffix("_loops"), cls=_Command, rich_help_panel=_panel)(_adapted(_command))
_state = typer.Typer(cls=_Group, help="Show and change Skill state and its branches.")
for _command in (state.show, state.branches, state.update, state.retention):
    _state.command(cls=_Command)(_adapted(_command))
app.add_typer(_state, name="state", rich_help_panel="Definitions and state")
_mcp = typer.Typer(cls=_Group, help="Pin the tools of MCP servers, or be one.")
for _command in (mcp.pin, mcp.serve):
    _mcp.command(cls=_Command)(_adapted(_command))
app.add_typer(_mcp, name="mcp", rich_help_panel="Run")
_schedule = typer.Typer(cls=_ListingGroup, help="Start Works at set times. Alone, it shows the next ones.")
for _name, _command in schedules.COMMANDS.items():
    _schedule.command(_name, cls=_Command)(_adapted(_command))
app.add_typer(_schedule, name="schedule", rich_help_panel="Run")


@lru_cache
def _parser(name: str) -> Any:
    """Building every command's options takes longer than running most, so only the named one's are built."""
    only = copy(app)
    only.registered_commands = [each for each in app.registered_commands if each.name == name]
    only.registered_groups = [each for each in app.registered_groups if each.name == name]
    return typer.main.get_command(only if only.registered_commands or only.registered_groups else app)


def execute(arguments: Sequence[str], stream: TextIO) -> int:
    """Run a command line, write its answer to `stream`, and give its exit status."""
    out = Output(stream, json="--json" in takewhile(lambda word: word != "--", arguments))  # for a usage error
    try:
        with redirect_stdout(_Help(out)), _warnings_shown(out.aside):
            command = _parser(arguments[0] if arguments else "")
            status = command.main(arguments or ["--help"], "spectre", standalone_mode=False, obj=out)
        return DONE if status is None else int(status)
    except SpectreError as error:
        refusal = error
    except typer.TyperException as error:
        name = getattr(getattr(error, "ctx", None), "command_path", "spectre")
        refusal = Invalid(f"{error.format_message().rstrip('.')}; see `{name} --help`", code="usage")
    except OSError as error:
        refusal = SpectreError(str(error), code="os_error")
    except Exception as error:  # not the user's mistake, so whoever mends it needs the traceback
        traceback.print_exc()
        refusal = SpectreError(f"this is a fault in Spectre: {type(error).__name__}", code="internal_error")
    for where in [out.aside] if out.answered else [out, out.aside]:
        with suppress(SpectreError):  # its disk may be full
            show_refusal(where, refusal)
            break
    return REFUSED


class _Help(TextIOBase):
    """Sends what typer prints the way of all other output, so that a closed pipe is no error."""

    def __init__(self, out: Output) -> None:
        self._out = out

    def write(self, text: str) -> int:
        self._out.write(text)
        return len(text)

    def isatty(self) -> bool:
        return self._out.stream.isatty()

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._out.stream.encoding


@contextmanager
def _warnings_shown(aside: Output) -> Iterator[None]:
    """Say what the Runtime warns of, such as a store that is down. A blocked loop is shown in full elsewhere."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno > logging.WARNING or not hasattr(record, "loop_id"):
                cause = f": {record.exc_info[1]}" if record.exc_info else ""
                with suppress(SpectreError):
                    aside.say(Styled("warning: ", "yellow"), record.getMessage(), cause)

    logger, handler = logging.getLogger("spectre"), Handler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
