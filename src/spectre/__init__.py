"""Spectre runs workflows that arrive as data over operations that your code registers."""

from spectre.agent.agent import Agent
from spectre.agent.context import Context
from spectre.contracts.authority import Authority
from spectre.contracts.inference import InferenceRequest, Profile
from spectre.contracts.operations import NotApplied, Retry
from spectre.errors import Conflict, Denied, Invalid, NotFound, OperationError, SpectreError, StoreUnavailable
from spectre.program.dsl import Work, decide, each, fail, finish, infer, repeat, step, switch, wait
from spectre.program.program import Program
from spectre.skills.skill import Skill
from spectre.values.canonical import digest
