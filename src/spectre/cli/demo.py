"""The demo: the shop at work in a temporary folder. Each figure that it prints is read back from a database."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Option

from spectre import Carry, Init, LoopView, Resume, Runtime, Skill, SpectreError
from spectre.cli.authoring import SHOP
from spectre.cli.invocation import Invocation
from spectre.cli.output import Output, Piece, Styled, brief
from spectre.cli.rehearsing import show_replay
from spectre.cli.serving import LOOPBACK, PORT, Port, launch
from spectre.cli.state import show_branches
from spectre.cli.views import DONE, FAILED, coloured, entry_row
from spectre.values.portable import Value
from spectre.views.advice import remark
from spectre.views.text import count

_AGENT = "spectre.cli.shop.app:agent"
_INDENT = "   "
_PATIENCE_SECONDS = 60
_LIMIT, _LOWER_LIMIT = 100_000, 5_000


def demo(
    out: Output,
    serve: Annotated[bool, Option("--serve", help="Then open the console, with an approval waiting.")] = False,
    port: Port = PORT,
) -> int:
    """See refunds survive kill -9 and wait for approval, and a Skill upgraded. Needs no key or network."""
    if serve:
        import_module("spectre.server")  # fail now, and not after the tour, if the extra is missing
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, to kill the child and remove the folder
    with tempfile.TemporaryDirectory(prefix="spectre-demo-") as folder:
        tour = _Tour(out, Path(folder))
        tour.refund()
        paid_once = tour.crash()
        tour.approve()
        tour.route()
        tour.upgrade()
        if serve:
            tour.await_approval()
            launch(Invocation(out, _AGENT, str(tour.store)), LOOPBACK, port, tour.report, tour.shop)
        else:
            out.document(tour.report)
            out.say()
            out.say("To make this shop your own: ", Styled("spectre init shop", "cyan"))
    return DONE if paid_once else FAILED


class _Tour:
    def __init__(self, out: Output, folder: Path) -> None:
        from spectre.cli.shop import app

        self.out, self.folder = out, folder
        self.agent, self.shop, self.store = app.agent, app.Shop(folder / "shop.db"), folder / "spectre.db"
        self.source = SHOP.joinpath("refund.py").read_text("utf-8")
        self.script = Skill.from_script(self.source, id="refund")
        self.support = SHOP.joinpath("support.yaml").read_text("utf-8")
        self.report: dict[str, Value] = {}
        self._parts = 0

    def refund(self) -> None:
        self._heading("Refund order A-17 with this script, which is checked and compiled, and never executed")
        for number, line in enumerate(self.source.splitlines(), 1):
            self._say(Styled(f"{number:>3} | ", "dim"), line)
        most = self.agent.check(self.script).works["refund_order"]
        self._say(f"The check proves at most {count(most.calls['refund'], 'refund')}, and cost {most.cost:f}.")
        with self._runtime() as runtime:
            view = runtime.instance().run(self.script, {"order_id": "A-17"}, id="refund-A-17")
            self._show_history(runtime, view)
        self.report["refund"] = view

    def crash(self) -> bool:
        self._heading("Refund order A-18, and kill the worker just after it has paid")
        with Runtime(self.agent, self.store, drive="none") as runtime:
            view = runtime.instance().start(self.script, {"order_id": "A-18"}, id="refund-A-18")
        with self._worker() as child:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not self._payments("A-18"):
                if child.poll() is not None or time.monotonic() > deadline:
                    raise SpectreError("the demo's worker never made the payment", code="demo_failed")
                time.sleep(0.01)
        self._say(f"Worker {child.pid} paid, and got ", Styled("SIGKILL", "red"), " before it could record the result.")
        self._say("A new worker takes over. It does not pay again: it asks the shop's reconciler.")
        with self._runtime() as runtime:
            view = runtime.instance().wait_loop(view.id, timeout=_PATIENCE_SECONDS)
            self._show_history(runtime, view)
        payments = self._payments("A-18")
        paid_once = len(payments) == 1 and view.status == "completed"
        verdict = Styled(count(len(payments), "payment"), "green" if paid_once else "red")
        self._say("The shop's own table has ", verdict, " for A-18:")
        self.out.table(([str(cell) for cell in row.values()] for row in payments), list(payments[0]), _INDENT + "  ")
        self.report["crash"] = {"worker_status": child.returncode, "loop": view, "payments": payments}
        return paid_once

    def approve(self) -> None:
        self._heading("Refund order A-25. The script asks nobody, but the shop's Authority holds large refunds")
        with self._runtime() as runtime:
            instance = runtime.instance()
            view = instance.run(self.script, {"order_id": "A-25"}, id="refund-A-25")
            self._say("It is ", coloured(view.status), f" {remark(view)}, with ", self._paid("A-25"), ".")
            instance.approve_loop(view.id, by="manager")
            self.report["approved"] = view = instance.wait_loop(view.id)
            self._say("The manager approves. It is ", coloured(view.status), ", with ", self._paid("A-25"), ".")

    def route(self) -> None:
        self._heading("Publish the Skill in support.yaml, and send it a message")
        with self._runtime() as runtime:
            self.first = runtime.publish(Skill.parse(self.support))
            totals = Init("support/1", {"refunds": 0, "cents": 0})
            runtime.instance().activate(self.first, skill_state_transitions={"support": totals})
            self.report["message"] = self._send(runtime, "refund order A-19")
            if self.agent.profiles:
                self.report["triage"] = self._send(runtime, "My parcel is a week late.")
            else:
                self.report["triage"] = None
                self._say("No model is configured (SHOP_MODEL), so triage of other messages is left out.")

    def upgrade(self) -> None:
        self._heading(f"Upgrade the Skill, so that it refunds at most {_LOWER_LIMIT:,} cents, and roll it back")
        text = self.support.replace("version: 1", "version: 2").replace(f"> {_LIMIT}", f"> {_LOWER_LIMIT}")
        with self._runtime() as runtime:
            instance, second = runtime.instance(), runtime.publish(Skill.parse(text))
            self._say("First, what would version 2 have done differently?")
            show_replay(self.out, runtime.replay(second, work="refund_order", limit=1), _INDENT + "  ")
            instance.activate(second, skill_state_transitions={"support": Carry()})
            self._say("Version 2 is active, on a branch of its own of the Skill's state.")
            self._send(runtime, "refund order A-21")
            instance.activate(self.first, skill_state_transitions={"support": Resume()})
            self._say("Version 1 is back, with its state as it left it. Version 2's is kept:")
            self.report["branches"] = instance.skill_state_branches("support")
        show_branches(self.out, self.report["branches"], _INDENT + "  ")

    def await_approval(self) -> None:
        self._heading("Ask for a large refund, which you can approve in the console")
        with self._runtime() as runtime:
            self.report["approval"] = self._send(runtime, "refund order A-20")
        self.out.say()

    def _runtime(self) -> Runtime:
        return Runtime(self.agent, self.store, deps=self.shop)

    @contextmanager
    def _worker(self) -> Iterator["subprocess.Popen[bytes]"]:
        """A real `spectre worker`, whose refund stalls once it has paid. Leaving the block kills it."""
        command = [sys.executable, "-m", "spectre", "worker", "--until-idle", "--json", "--lease-ms", "2000"]
        command += ["--agent", _AGENT, "--store", str(self.store)]
        environment = os.environ | {"SHOP_DB": str(self.shop.path), "SHOP_STALL": str(_PATIENCE_SECONDS)}
        with subprocess.Popen(command, cwd=self.folder, env=environment, stdout=subprocess.DEVNULL) as child:
            try:
                yield child
            finally:
                child.kill()

    def _payments(self, order_id: str) -> list[dict[str, Value]]:
        with self.shop.transaction() as db:
            return [dict(row) for row in db.execute("SELECT * FROM payments WHERE order_id = ?", [order_id])]

    def _paid(self, order_id: str) -> str:
        return count(len(self._payments(order_id)), "payment")

    def _send(self, runtime: Runtime, text: str) -> LoopView:
        instance = runtime.instance()
        started = instance.start_execution(instance.materialize(text), id="-".join(text.rstrip(".").split()))
        view = instance.wait_loop(started.id)
        self._say(f'"{text}" starts {view.work}: ', coloured(view.status), " ", remark(view) or brief(view.output))
        return view

    def _show_history(self, runtime: Runtime, view: LoopView) -> None:
        entries = runtime.instance().history(view.id)
        shown = [entry for entry in entries if entry.kind not in ("started", "arrived", "computed", "intent")]
        self.out.table(map(entry_row, shown), indent=_INDENT + "  ")

    def _heading(self, text: str) -> None:
        if self._parts:
            self.out.say()
        self._parts += 1
        self.out.say(Styled(f"{self._parts}. {text}", "bold"))

    def _say(self, *pieces: Piece) -> None:
        self.out.say(_INDENT, *pieces)
