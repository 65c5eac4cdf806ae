"""The released Spectre, in the async set-up of today's. PYTHONPATH must name the folder of its source."""

import os
from collections.abc import Callable
from typing import Any

import spectre
from benchmarks.speed.systems.spectre import asynchronous
from benchmarks.speed.workloads import Workload

if os.path.dirname(spectre.__path__[0]) != os.environ.get("PYTHONPATH"):
    raise ImportError(f"{spectre.__path__[0]} is not the released Spectre that PYTHONPATH should name")


def setups(workload: Workload) -> dict[str, Callable[..., Any]]:
    return {} if workload.children or workload.formulas else {"async": asynchronous}
