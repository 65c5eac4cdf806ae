"""A host for Spectre's own MCP server. Each payment is a line of the file `ledger`, in the working folder."""

import asyncio
from pathlib import Path

from spectre import Agent, Authority, Skill

agent = Agent("bank", authority=Authority(require_approval={"pay": "= input.cents > 100"}, max_calls={"pay": 2}))
TILL = Skill.from_script('def tip(cents: int):\n    """Leave a tip."""\n    return pay(cents=cents)', id="till")


@agent.operation(side_effect="non_idempotent", input={"type": "object", "properties": {"cents": {"type": "integer"}}})
def pay(payment) -> int:
    """Pay so many cents."""
    print("This line must not reach the client.")
    with open("ledger", "a") as ledger:
        print(payment["cents"], file=ledger)
    return payment["cents"]


@agent.operation(side_effect="non_idempotent")
async def pass_gate(name: str) -> str:
    """Wait until a file of this name exists."""
    Path("at_gate").touch()
    while not Path(name).exists():
        await asyncio.sleep(0.01)
    return name


def payments():
    return list(map(int, Path("ledger").read_text().split())) if Path("ledger").exists() else []
