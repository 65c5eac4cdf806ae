"""Running a Program in a Runtime, and timing the work that its meters count."""

import gc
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
    """The longest time with no chance to pause, without the garbage collector's."""
    collection_seconds: float = 0
    """The longest run of the garbage collector, during which nothing can pause either."""


def run(case: Case, timeout: float | None = None) -> Report:
    """After `timeout` seconds, the verdict is `running`."""
    report, charging = Report(), sidelane.charging
    collecting_since = collected = 0.0

    def time_collection(phase: str, _: object) -> None:
        nonlocal collecting_since, collected
        if phase == "start":
            collecting_since = thread_time()
        else:
            collected += (seconds := thread_time() - collecting_since)
            report.collection_seconds = max(report.collection_seconds, seconds)

    def timed(account: sidelane.Account, meter: Meter, work: Callable[[], Any], *first_slice: int) -> Any:
        began, pause = thread_time(), meter._pause
        paused = began - collected

        def end_stretch() -> None:
            nonlocal paused
            before, paused = paused, thread_time() - collected
            report.stretch_seconds = max(report.stretch_seconds, paused - before)

        def timed_pause() -> None:
            end_stretch()
            pause()

        meter._pause = timed_pause
        try:
            return charging(account, meter, work, *first_slice)
        finally:
            meter._pause = pause
            end_stretch()
            if account.allowance < sidelane.UNLIMITED:
                report.units += meter.spent
                report.seconds += (seconds := thread_time() - began)
                report.step_units = max(report.step_units, account.spent)
                report.step_seconds = max(report.step_seconds, seconds)

    program = Program.from_data(case.document)
    with patch.object(sidelane, "charging", timed), Runtime(Agent("costly", builtins=True), ":memory:") as runtime:
        gc.callbacks.append(time_collection)
        try:
            view = runtime.instance().run(program, case.input, timeout=timeout)
            report.verdict = view.error.code if view.error else view.status
        except Invalid as error:
            report.verdict = error.code
        finally:
            gc.callbacks.remove(time_collection)
    return report
