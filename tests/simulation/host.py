"""The host application: it starts and controls loops, and notes what it asked and what it was told."""

from contextlib import suppress
from itertools import count

from spectre import Carry, Conflict, Denied, Init, Invalid, NotFound, StoreUnavailable
from tests.simulation.ledger import Fact, instance_of
from tests.simulation.workload import WORKS, result_of, skills

_REFUSALS = (Conflict, Denied, Invalid, NotFound)


async def prepare(runtime, instances):
    """Publish every version, and activate the first with its counter at 0."""
    candidates = [await runtime.publish(skill) for skill in skills()]
    for name in instances:
        await runtime.instance(name).activate(candidates[0], skill_state_transitions={"trial": Init("count/1", 0)})
    return candidates


class Host:
    def __init__(self, ledger, random, candidates):
        self._ledger, self._random, self._candidates = ledger, random, candidates
        self._tokens, self.works = count(), {}

    async def start(self, runtime, id):
        work = self.works.setdefault(id, f"trial/work{self._random.randrange(WORKS)}")
        return await self._ask(runtime, id, "start", lambda instance, _: instance.start(work, {"note": id}, id=id))

    async def meddle(self, runtime, id):
        """Make one request at random, whether or not it suits the loop."""
        requests = (self.start, self.pause, self.resume, self.stop, self.amend, self.signal, self.activate, self.help)
        (request,) = self._random.choices(requests, (1, 4, 2, 1, 3, 3, 2, 3))
        await request(runtime, id)

    async def pause(self, runtime, id):
        await self._ask(runtime, id, "pause", lambda instance, _: instance.pause_loop(id))

    async def resume(self, runtime, id):
        await self._ask(runtime, id, "resume", lambda instance, _: instance.resume_loop(id))

    async def stop(self, runtime, id):
        await self._ask(runtime, id, "stop", lambda instance, _: instance.stop_loop(id))

    async def amend(self, runtime, id):
        await self._ask(
            runtime, id, "amend", lambda instance, token: instance.update_and_resume_loop(id, {"note": token})
        )

    async def signal(self, runtime, id):
        await self._ask(runtime, id, "signal", lambda instance, token: instance.signal_loop(id, "go", token))

    async def activate(self, runtime, id):
        candidate, force = self._random.choice(self._candidates), self._random.random() < 0.5
        options = {"skill_state_transitions": {"trial": Carry()}, "force": force}
        await self._ask(
            runtime, id, "activate", lambda instance, token: instance.activate(candidate, provenance=token, **options)
        )

    async def help(self, runtime, id):
        """Give a loop what it stands still for."""
        with suppress(NotFound, StoreUnavailable):
            view = await runtime.instance(instance_of(id)).loop(id)
            if view.status == "paused":
                await self.resume(runtime, id)
            elif view.status == "waiting" and view.waiting and not view.waiting.deadline:  # a parent may have none
                await self.signal(runtime, id)
            elif view.status == "blocked" and view.error.details:
                await self._resolve(runtime, id, view.error.details)

    async def _resolve(self, runtime, id, details):
        """As a careful person would: find out what happened, and say so."""
        visit = self._random.choice(details["visits"])
        key, attempt_id = visit["idempotency_key"], visit["attempt_id"]
        if self._ledger.took_effect(key, int(attempt_id.rpartition(".")[2])):
            verdict = {"result": result_of(key)}
        else:
            verdict = self._random.choice(({"retry": True}, {"error": "not_done"}))
        await self._ask(
            runtime,
            id,
            "resolve",
            lambda instance, token: instance.resolve_loop(id, attempt_id=attempt_id, by=token, **verdict),
        )

    async def _ask(self, runtime, id, name, request):
        """Make a request, and say whether its outcome is known."""
        token = f"request {next(self._tokens)}"
        self._ledger.note(Fact("asked", id, name, token))
        try:
            answer = await request(runtime.instance(instance_of(id)), token)
        except StoreUnavailable:
            return False  # it may or may not have been made
        except _REFUSALS as error:
            if error.code == "runtime_closed":  # a request of a tree takes several transactions
                return False
            self._ledger.note(Fact("denied", id, name, token, value=error.code))
        else:
            told = answer.generation if name == "activate" else [answer.revision, answer.status, answer.state]
            self._ledger.note(Fact("answered", id, name, token, value=told))
            self._answered(id, name, token)
        return True

    def _answered(self, id, name, token):
        """A request has just returned."""


def is_at_rest(summary):
    """Finished, or blocked for something that no resolution settles."""
    return summary.finished or (summary.status == "blocked" and summary.error.code == "definition_superseded")
