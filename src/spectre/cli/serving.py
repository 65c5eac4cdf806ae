"""Starting the HTTP API and the console."""

import os
import secrets
from typing import Annotated

from typer import Option

from spectre import AsyncRuntime
from spectre.cli.invocation import Invocation
from spectre.cli.output import Output, Styled

Port = Annotated[int, Option(min=1, max=65_535, help="The port to listen on.")]
LOOPBACK, PORT = "127.0.0.1", 8_000


def serve(
    cli: Invocation,
    host: Annotated[str, Option(help="The address to listen on.")] = LOOPBACK,
    port: Port = PORT,
) -> None:
    """Serve the HTTP API and the console, and drive the Agent's loops. The token is SPECTRE_TOKEN, or a new one."""
    launch(cli.out, AsyncRuntime(cli.agent, cli.store), host, port)


def launch(out: Output, runtime: AsyncRuntime, host: str, port: int, report: dict[str, object] | None = None) -> None:
    from spectre.server.launch import serve as listen

    given = os.environ.get("SPECTRE_TOKEN")
    token, url = given or secrets.token_urlsafe(32), f"http://{f'[{host}]' if ':' in host else host}:{port}/"
    out.document((report or {}) | {"url": url, "token": None if given else token})
    out.say("Console: ", Styled(url, "cyan"))
    out.say("Token:   ", "the value of SPECTRE_TOKEN" if given else token)
    listen(runtime, host=host, port=port, token=token)
