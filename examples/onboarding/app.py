"""A bank's operations. The script beside this file runs them as a tree, with a child for each document."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from spectre import Agent, Context, OperationError

Kind = Literal["identity", "address", "other"]
SCANS = {"passport.pdf": "PASSPORT No. 0001", "bill.pdf": "ELECTRICITY BILL for 1 Main Street", "note.txt": "Hello"}


class Filing(BaseModel):
    account: str
    file: str
    kind: Kind


@dataclass
class Bank:
    """Stands in, in memory, for the bank's systems. Like them, it takes a repeated request as the same one."""

    sanctioned: set[str] = field(default_factory=set)
    accounts: dict[str, dict[str, Kind]] = field(default_factory=dict)
    cards: set[str] = field(default_factory=set)


@contextmanager
def connect() -> Iterator[Bank]:
    yield Bank(sanctioned={"Mallory"})


agent = Agent("bank", lifespan=connect)


@agent.operation(side_effect="none", timeout_ms=10_000)
def verify_identity(name: str) -> bool:
    """Whether the population register knows this name."""
    return name.istitle()


@agent.operation(side_effect="none", timeout_ms=10_000)
def screen_sanctions(name: str, ctx: Context[Bank]) -> bool:
    """Whether this name is on a sanctions list."""
    return name in ctx.deps.sanctioned


@agent.operation(side_effect="idempotent", timeout_ms=10_000)
def open_account(name: str, ctx: Context[Bank]) -> str:
    """Open an account, and give its number."""
    account = f"{name}-{ctx.idempotency_key}"
    ctx.deps.accounts.setdefault(account, {})
    return account


@agent.operation(side_effect="none", timeout_ms=10_000)
def read_document(file: str) -> str:
    """The text of an uploaded file."""
    if file not in SCANS:
        raise OperationError("unreadable", f"no text can be read in {file}")
    return SCANS[file]


@agent.operation(side_effect="none", timeout_ms=10_000)
def classify(text: str) -> Kind:
    """What a document proves."""
    return "identity" if "PASSPORT" in text else "address" if "BILL" in text else "other"


@agent.operation(side_effect="idempotent", timeout_ms=10_000)
def archive(filing: Filing, ctx: Context[Bank]) -> None:
    """Keep a document with its account."""
    ctx.deps.accounts[filing.account][filing.file] = filing.kind


@agent.operation(side_effect="idempotent", timeout_ms=10_000)
def issue_card(account: str, ctx: Context[Bank]) -> None:
    """Send the account's card."""
    ctx.deps.cards.add(account)


@agent.operation(side_effect="idempotent", timeout_ms=10_000)
def close_account(account: str, ctx: Context[Bank]) -> None:
    """Close an account, and discard its documents."""
    ctx.deps.accounts.pop(account, None)
