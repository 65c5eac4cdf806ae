"""The worker's side: the operations. Mail is written to files, in a folder that stands in for a mail service."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from spectre import Agent, Context


@contextmanager
def open_outbox() -> Iterator[Path]:
    outbox = Path(os.environ.get("OUTBOX", "outbox"))
    outbox.mkdir(exist_ok=True)
    yield outbox


agent = Agent("newsletter", lifespan=open_outbox)


def send(ctx: Context[Path], address: str, text: str) -> None:
    """An attempt that is repeated writes the same file again, so there is still one message."""
    (ctx.deps / f"{ctx.idempotency_key}.txt").write_text(f"To: {address}\n\n{text}\n", encoding="utf-8")


@agent.operation(side_effect="idempotent", timeout_ms=10_000)
def ask_to_confirm(address: str, ctx: Context[Path]) -> None:
    """Send the link that answers the next wait for `confirmed`."""
    link = f"/signups/{quote(ctx.loop_id)}/confirm/{ctx.next_wait_id('confirmed')}"
    send(ctx, address, f"To confirm, POST to {link}")


@agent.operation(side_effect="idempotent", timeout_ms=10_000)
def welcome(address: str, ctx: Context[Path]) -> None:
    """Welcome a new subscriber."""
    send(ctx, address, "Welcome.")
