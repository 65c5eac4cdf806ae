"""Starting the HTTP API and the console."""

import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from typer import Option

from spectre import AsyncRuntime
from spectre.cli.driving import WorkerLog
from spectre.cli.interruption import must_exit
from spectre.cli.invocation import Invocation, explaining_lifespan_errors
from spectre.cli.output import Styled

Port = Annotated[int, Option(min=1, max=65_535, help="The port to listen on.")]
LOOPBACK, PORT = "127.0.0.1", 8_000


def serve(
    cli: Invocation,
    host: Annotated[str, Option(help="The address to listen on.")] = LOOPBACK,
    port: Port = PORT,
    allow: Annotated[list[str] | None, Option(metavar="ACTION", help="Turn on an action, such as mcp.")] = None,
) -> None:
    """Serve the HTTP API and the console, and drive the Agent's loops. The token is SPECTRE_TOKEN, or a new one."""
    launch(cli, host, port, report={}, allow=allow or ())


def launch(
    cli: Invocation, host: str, port: int, report: Mapping[str, object], deps: object = None, allow: Sequence[Any] = ()
) -> None:
    from spectre.server.launch import serve as listen

    given = os.environ.get("SPECTRE_TOKEN")
    token, url = given or secrets.token_urlsafe(32), f"http://{f'[{host}]' if ':' in host else host}:{port}/"

    class AnnouncingRuntime(AsyncRuntime):
        """Prints the address on opening. The server has bound its port by then, so the address is sure to work."""

        async def __aenter__(self) -> Self:
            with explaining_lifespan_errors():
                await super().__aenter__()
            cli.out.document({**report, "url": url, "token": None if given else token})
            cli.out.say("Console: ", Styled(url, "cyan"))
            cli.out.say("Token:   ", "the value of SPECTRE_TOKEN" if given else token)
            return self

    must_exit.set()  # only a signal or a failure ends the server
    runtime = AnnouncingRuntime(cli.agent, cli.store, deps=deps, observers=[] if cli.out.json else [WorkerLog(cli)])
    listen(runtime, host=host, port=port, token=token, allow=allow)
