"""Commands that copy an Instance out and in, and remove its finished loops."""

import json
from typing import Annotated

from typer import Argument, Option

from spectre.cli.definitions import find_definition
from spectre.cli.files import deliver, read, time_argument
from spectre.cli.invocation import Invocation
from spectre.cli.options import Destination, Statuses, statuses
from spectre.cli.output import Styled
from spectre.views.text import count


def checkpoint(cli: Invocation, output: Destination = None) -> None:
    """Print the whole Instance as one JSON document. It holds inputs, results and prompts."""
    with cli.instance() as instance:
        document = instance.checkpoint()
    deliver(cli.out, json.dumps(document, separators=(",", ":")) + "\n", output)


def restore(
    cli: Invocation, file: Annotated[str, Argument(metavar="FILE", help="A checkpoint; - for standard input.")]
) -> None:
    """Load a checkpoint into a store where its Instance is new. Unfinished loops come back paused."""
    text = read(file.removeprefix("@"), None)
    with cli.runtime(create=True) as runtime:
        cli.named_instance = runtime.restore(text).id
    cli.out.document({"instance": cli.instance_id})
    cli.out.say("Restored ", Styled(cli.instance_id, "bold"), ". Its unfinished loops are paused; to see them:")
    cli.out.say("  ", Styled(cli.command("list", options=("--status", "paused")), "cyan"))


def prune(
    cli: Invocation,
    before: Annotated[str | None, Option(metavar="TIME", help="Only if it ended before this time or age.")] = None,
    status: Statuses = None,
    definition: Annotated[str | None, Option(metavar="REF", help="Only loops of this Definition.")] = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="Only this loop.")] = None,
) -> None:
    """Remove the Instance's finished loops, with their histories. Their ids stay taken."""
    with cli.runtime() as runtime:
        pruned = runtime.instance(cli.instance_id).prune_loops(
            before=time_argument(before, "--before"),
            status=statuses(status),
            definition_ref=None if definition is None else find_definition(runtime, definition),
            id=id,
        )
    cli.out.document({"pruned": pruned})
    cli.out.say(f"Pruned {count(pruned, 'finished loop')}.")
