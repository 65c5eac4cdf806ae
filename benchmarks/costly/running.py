"""Running a Program in a Runtime, and timing the work that its meters count."""

from collections.abc import Callable
from dataclasses import dataclass
from time import thread_time
from typing import Any
from unittest.mock import patch

from benchmarks.costly.programs import Case
from spectre import Agent, Invalid, Program, Runtime
from spectre.values.meter import Meter
from spectre.worker import sidelane


@dataclass
class Report:
    verdict: str = ""
    units: int = 0
    seconds: float = 0
    step_units: int = 0
    step_seconds: float = 0
    """The most under any one allowance."""
    stretch_seconds: float = 0
    """The longest time with no chance to pause."""


def run(case: Case, timeout: float | None = None) -> Report:
    """After `timeout` seconds, the verdict is `running`."""
    report, charging = Report(), sidelane.charging

    def timed(account: sidelane.Account, meter: Meter, work: Callable[[], Any]) -> Any:
        began = paused = thread_time()
        pause = meter._pause

        def end_stretch() -> None:
            nonlocal paused
            before, paused = paused, thread_time()
            report.stretch_seconds = max(report.stretch_seconds, paused - before)

        def timed_pause() -> None:
            end_stretch()
            pause()

        meter._pause = timed_pause
        try:
            return charging(account, meter, work)
        finally:
            end_stretch()
            if account.allowance < sidelane.UNLIMITED:
                report.units += meter.spent
                report.seconds += paused - began
                report.step_units = max(report.step_units, account.spent)
                report.step_seconds = max(report.step_seconds, paused - began)

    program = Program.from_data(case.document)
    with patch.object(sidelane, "charging", timed), Runtime(Agent("costly", builtins=True), ":memory:") as runtime:
        try:
            view = runtime.instance().run(program, case.input, timeout=timeout)
            report.verdict = view.error.code if view.error else view.status
        except Invalid as error:
            report.verdict = error.code
    return report
