"""Doing a Program's work under the meter, with no store or worker, so that units can be compared with CPU time.

It knows only what the generated Programs use. As in a worker, a step's input, its operation and the saving of its
result share one allowance with the nodes before it that cost no step.
"""

from dataclasses import dataclass
from time import thread_time
from typing import Any

from benchmarks.costly.programs import Case
from spectre import Agent, Invalid, Program
from spectre.engine.transitions import initial_state
from spectre.program.expressions import evaluate
from spectre.program.nodes import Complete, Each, Repeat, Step
from spectre.values.meter import Meter
from spectre.values.paths import Tree
from spectre.values.portable import size_of

AGENT = Agent("costly", builtins=True)


@dataclass
class Report:
    verdict: str = "completed"
    units: int = 0
    seconds: float = 0
    step_units: int = 0
    step_seconds: float = 0
    """The most in any one step."""
    stretch_seconds: float = 0
    """The longest time with no chance to pause."""


def run(case: Case) -> Report:
    return _Run(Program.from_data(case.document), case.input).report


class _Run:
    def __init__(self, program: Program, input: Any) -> None:
        self.program, self.input, self.report = program, input, Report()
        self._begin_step()
        try:
            self._follow()
        except Invalid as error:
            self.report.verdict = error.code
        finally:
            self._end_step()

    def _follow(self) -> None:
        self.state = Tree(initial_state(self.program, self.input))
        self._next_step()
        node = self.program.nodes[self.program.entry]
        while not isinstance(node, Complete):
            assert isinstance(node, Repeat | Each | Step)
            if isinstance(node, Repeat):
                size_of(items := self._read(node.items))
                result, target = {"item": items[0], "index": 0}, node.body
            elif isinstance(node, Each):
                result, target = [], node.next
                for item in self._read(node.items):
                    result.append(self._call(node, item=item))
                    self._next_step()
            else:
                result, target = self._call(node), node.next
            self.state = self.state.write(node.save_as, result)
            self.program.state.check_write(self.state, node.save_as)
            if node.is_step:
                self._next_step()
            node = self.program.nodes[target]

    def _read(self, expression: Any, **more: Any) -> Any:
        return evaluate(expression, {"input": self.input, "state": self.state, **more})

    def _call(self, node: Step | Each, **more: Any) -> Any:
        operation = AGENT.find(node.operation_ref)
        return operation.result(operation(operation.input.load(self._read(node.input, **more))))

    def _begin_step(self) -> None:
        self._began = self._paused = thread_time()
        self._meter = Meter(pause=self._pause).__enter__()

    def _pause(self) -> None:
        before, self._paused = self._paused, thread_time()
        self.report.stretch_seconds = max(self.report.stretch_seconds, self._paused - before)

    def _end_step(self) -> None:
        self._meter.__exit__()
        self._pause()
        report, seconds = self.report, self._paused - self._began
        report.units += self._meter.spent
        report.seconds += seconds
        report.step_units = max(report.step_units, self._meter.spent)
        report.step_seconds = max(report.step_seconds, seconds)

    def _next_step(self) -> None:
        self._end_step()
        self._begin_step()
