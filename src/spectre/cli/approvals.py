"""Commands that answer for the calls which the Authority holds."""

from typing import Annotated

from typer import Option

from spectre.cli.invocation import Invocation
from spectre.cli.options import By, LoopId, Revision
from spectre.cli.views import show_loop

WaitId = Annotated[str | None, Option(metavar="ID", help="Answer only the request that was shown with this id.")]


def approve(
    cli: Invocation, id: LoopId, wait_id: WaitId = None, by: By = None, expected_revision: Revision = None
) -> None:
    """Let through the calls that wait for an approval."""
    with cli.instance() as instance:
        show_loop(cli, instance.approve_loop(id, wait_id=wait_id, by=by, expected_revision=expected_revision))


def reject(
    cli: Invocation,
    id: LoopId,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why. The workflow can read it.")] = None,
    wait_id: WaitId = None,
    by: By = None,
    expected_revision: Revision = None,
) -> None:
    """Fail the calls that wait for an approval."""
    with cli.instance() as instance:
        view = instance.reject_loop(id, wait_id=wait_id, by=by, reason=reason, expected_revision=expected_revision)
    show_loop(cli, view)
