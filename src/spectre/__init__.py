"""Spectre runs workflows that arrive as data over operations that your code registers."""

from typing import TYPE_CHECKING

from spectre.agent.agent import Agent
from spectre.agent.context import Context
from spectre.contracts.authority import Authority
from spectre.contracts.inference import InferenceRequest, Profile
from spectre.contracts.operations import NotApplied, Retry
from spectre.contracts.rates import Quota, Throttle
from spectre.errors import Conflict, Denied, Invalid, NotFound, OperationError, Problem, SpectreError, StoreUnavailable
from spectre.generations.activation import Abandon, Carry, Fork, Init, Migrate, Resume
from spectre.generations.bindings import StateBinding
from spectre.program.dsl import Work, decide, each, fail, finish, infer, parallel, repeat, save, step, switch, wait
from spectre.program.program import Program
from spectre.runtime.blocking import Instance, Runtime
from spectre.runtime.instance import AsyncInstance
from spectre.runtime.runtime import AsyncRuntime
from spectre.skills.definitions import Candidate
from spectre.skills.handoffs import Handoff
from spectre.skills.materialization import Materialization
from spectre.skills.migrations import Migration
from spectre.skills.skill import Skill
from spectre.values.canonical import digest
from spectre.views.cursors import WatchedEntry
from spectre.views.history import HistoryEntry
from spectre.views.summaries import LoopSummary, LoopView
from spectre.worker.observers import AttemptInfo, AttemptResult, Observer

if TYPE_CHECKING:
    from spectre.rehearsal.rehearse import rehearse
else:

    def __getattr__(name: str) -> object:
        """A worker never rehearses, and starts sooner without those modules."""
        if name != "rehearse":
            raise AttributeError(f"module 'spectre' has no attribute {name!r}")
        from spectre.rehearsal.rehearse import rehearse

        return rehearse


__all__ = [
    "Abandon",
    "Agent",
    "AsyncInstance",
    "AsyncRuntime",
    "AttemptInfo",
    "AttemptResult",
    "Authority",
    "Candidate",
    "Carry",
    "Conflict",
    "Context",
    "Denied",
    "Fork",
    "Handoff",
    "HistoryEntry",
    "InferenceRequest",
    "Init",
    "Instance",
    "Invalid",
    "LoopSummary",
    "LoopView",
    "Materialization",
    "Migrate",
    "Migration",
    "NotApplied",
    "NotFound",
    "Observer",
    "OperationError",
    "Problem",
    "Profile",
    "Program",
    "Quota",
    "Resume",
    "Retry",
    "Runtime",
    "Skill",
    "SpectreError",
    "StateBinding",
    "StoreUnavailable",
    "Throttle",
    "WatchedEntry",
    "Work",
    "decide",
    "digest",
    "each",
    "fail",
    "finish",
    "infer",
    "parallel",
    "rehearse",
    "repeat",
    "save",
    "step",
    "switch",
    "wait",
]
