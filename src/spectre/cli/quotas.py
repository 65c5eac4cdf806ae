"""The command that shows and sets an Instance's quota."""

from typing import Annotated, Any

from msgspec.structs import asdict
from typer import Option

from spectre import Invalid, Quota
from spectre.cli.invocation import Invocation
from spectre.cli.output import Styled
from spectre.views.summaries import Spending
from spectre.views.text import period, when


def quota(
    cli: Invocation,
    running: Annotated[int | None, Option(metavar="N", help="The most loops that workers hold at once.")] = None,
    unfinished: Annotated[int | None, Option(metavar="N", help="The most roots that have not ended.")] = None,
    cost: Annotated[str | None, Option(metavar="AMOUNT", help="The most that it spends in each window.")] = None,
    per_ms: Annotated[int | None, Option("--per-ms", metavar="MS", help="The window; a day by default.")] = None,
    clear: Annotated[bool, Option("--clear", help="Remove its own quota, so that the Agent's holds.")] = False,
) -> None:
    """Show the Instance's quota and spending. Limits that are given change, and the others stay."""
    given: dict[str, Any] = {"running": running, "unfinished": unfinished, "cost": cost, "per_ms": per_ms}
    changes = {name: value for name, value in given.items() if value is not None}
    if clear and changes:
        raise Invalid("--clear takes no limits; clear the quota first, and then set them", code="usage")
    with cli.instance(cli.agent_if_named) as instance:
        if changes:
            instance.set_quota(Quota(**asdict(instance.spending().quota or Quota()) | changes))
        elif clear:
            instance.set_quota(None)
        _show(cli, instance.spending())


def _show(cli: Invocation, spending: Spending) -> None:
    cli.out.document(spending)
    quota = spending.quota or Quota()
    facts = {"running": _of(spending.running, quota.running), "unfinished": _of(spending.unfinished, quota.unfinished)}
    facts["cost"] = "not limited, and so not counted"
    if quota.cost is not None and spending.window_ends_at:
        window = f"in this window of {period(quota.per_ms)}, which ends {when(spending.window_ends_at)}"
        facts["cost"] = f"{spending.cost:f} of {quota.cost:f} {window}"
    cli.out.table([Styled(name, "dim"), text] for name, text in facts.items())


def _of(used: int, most: int | None) -> str:
    return f"{used:,}, not limited" if most is None else f"{used:,} of {most:,}"
