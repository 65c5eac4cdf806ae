import os
import pty
import signal
from contextlib import suppress
from pathlib import Path

from spectre import Runtime, Skill
from spectre.cli.invocation import load_agent

OUTAGE = """
import os
import signal
from pathlib import Path

from spectre import Agent, OperationError
from spectre.runtime import rerunning

agent = Agent("depot")


def note(text):
    with open("effects", "a") as effects:
        effects.write(f"{text}\\n")


@agent.operation(side_effect="non_idempotent")
async def pay(order: int) -> None:
    note(f"pay {order}")


@agent.operation(side_effect="non_idempotent")
async def ship(order: int) -> int:
    if not Path("mended").exists():
        raise OperationError("carrier_down")
    note(f"ship {order}")
    return order


if "DIE_AFTER" in os.environ:
    made, begun = [], rerunning.begun

    def begun_or_killed(*arguments):
        made.append(1)
        if len(made) == int(os.environ["DIE_AFTER"]):
            os.kill(os.getpid(), signal.SIGKILL)
        return begun(*arguments)

    rerunning.begun = begun_or_killed
"""
ORDER = "def order(number: int):\n    pay(number)\n    return ship(number)\n"


def fail_and_deploy(monkeypatch, store, orders):
    """One more loop fails in a Work that the new Definition has changed."""
    Path("outage.py").write_text(OUTAGE)
    monkeypatch.setenv("SPECTRE_AGENT", "outage.py:agent")
    monkeypatch.setenv("SPECTRE_STORE", store)
    with Runtime(load_agent("outage.py:agent"), store) as runtime:
        shop = runtime.instance()
        shop.install(Skill.from_script(f"{ORDER}\ndef odd():\n    ship(-1)\n", id="shop"))
        for number in range(orders):
            shop.start("order", {"number": number}, id=f"order-{number}", labels={"customer": str(number)})
        shop.start("odd", id="odd")
        runtime.wait_idle()
        shop.install(Skill.from_script(f"{ORDER}\ndef odd():\n    ship(-2)\n", id="shop"))
    Path("mended").touch()


def test_one_command_reruns_an_outage_and_repeats_nothing_if_it_is_killed(spectre, spawn, monkeypatch, store):
    fail_and_deploy(monkeypatch, store, 200)
    command = "rerun", "--error-code", "carrier_down"
    told = spectre(*command, "--dry-run", status=2).out
    assert "Would rerun 200 loops and refuse 1" in told and "changed the Program of 'shop/odd'" in told
    assert spawn(*command, env={"DIE_AFTER": "100"}).wait(300) == -signal.SIGKILL
    spectre("worker", "--until-idle")
    assert Path("effects").read_text().count("ship") == 100

    ours, theirs = pty.openpty()
    process = spawn(*command, stderr=theirs, env={"TERM": "xterm", "COLUMNS": "99"})
    os.close(theirs)
    seen = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # how Linux says that the other end has closed
        while chunk := terminal.read(4096):
            seen += chunk
    assert b"201/201" in seen and "━".encode() in seen
    assert "Reran 100 loops and refused 1; 100 already had a rerun" in process.stdout.read()
    spectre("worker", "--until-idle")
    effects = sorted(Path("effects").read_text().splitlines())
    assert effects == sorted(f"{name} {number}" for name in ("pay", "ship") for number in range(200))


def test_one_loop_is_given_a_result_and_shown_with_its_rerun_and_erased(spectre, monkeypatch, sqlite_store):
    fail_and_deploy(monkeypatch, sqlite_store, 2)
    for wrong in ([], ["order-0", "--dry-run"], ["--status", "failed", "--result", "1"]):
        assert "ID" in spectre("rerun", *wrong, status=2).err
    spectre("rerun", "order-0", "--result", "7", "--new-id", "again", "--by", "ann")
    assert "again" in spectre("show", "order-0").out and "order-0" in spectre("show", "again").out
    spectre("pause", "again", "--by", "bob")
    assert [entry.get("by") for entry in spectre("history", "again", "--json").data] == ["ann", "bob"]
    everywhere = spectre("rerun", "--all", "--work", "order", "--dry-run", "--json").data
    assert [each["outcome"] for each in everywhere["default"]["loops"]] == ["already_rerun", "rerun"]

    assert "id or at least one label" in spectre("erase", status=2).err
    assert "is_origin" in spectre("erase", "again", "--dry-run", status=2).out
    assert "Erased 2 loops" in spectre("erase", "--label", "customer=0").out
    assert [loop["id"] for loop in spectre("list", "--json").data] == ["odd", "order-1"]
