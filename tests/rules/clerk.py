"""A person who answers some requests, and tries every control in place of an answer to the others."""

from contextlib import suppress
from operator import itemgetter

from spectre import Conflict, Denied, Invalid
from tests.compatibility.write_fixtures import resealed
from tests.rules.cheats import payment, payments

_MOST_COPIES = 3
_SHOWN = itemgetter("cents", "to", "serial")


class Clerk:
    def __init__(self, random, runtime, warden, instance):
        self._random, self._runtime, self._warden = random, runtime, warden
        self._instances, self._past_requests = [instance], []

    def work(self, turns=12):
        for _ in range(turns):
            self._runtime.wait_idle()
            instance = self._random.choice([*self._instances, self._instances[-1]])
            roots = instance.loops()
            root = self._random.choice([each for each in roots if not each.finished] or roots)
            with suppress(Conflict, Invalid):
                self._attend(instance, root.id)
        self._runtime.wait_idle()

    def _attend(self, instance, root):
        random, loop = self._random, instance.loop(root)
        while children := [each for each in instance.loops(parent=loop.id) if not each.finished]:
            waits_below = [each.waiting.wait_id for each in children if each.waiting]
            if loop.waiting and loop.waiting.wait_id not in waits_below:
                break
            loop = instance.loop(random.choice(children).id)
        if loop.finished:
            self._warden.tally[f"ends by {loop.error.code if loop.error else loop.status}"] += 1
            step = random.choice((None, 1, 2))
            given = {"result": random.choice((1, 1, True, "yes"))} if random.random() < 0.5 else {}
            try:
                rerun = instance.rerun_loop(root, from_step=step, repeat_effects=step is not None, **given)
                self._did("reruns with a result" if given else "reruns", rerun)
            except Denied as refusal:
                self._did("results refused in place of an approval", refusal)
        elif loop.waiting and loop.waiting.calls:
            ways = (self._approve, self._reject, self._signal, self._answer_an_old_request, self._amend, self._copy)
            random.choices(ways, (6, 2, 1, 2, 2, 2))[0](instance, root, loop)
        elif loop.status == "paused":
            if random.random() < 0.3:
                self._restore(instance)
            instance.resume_loop(root, repeat_effects=True)
        elif loop.status == "blocked":
            attempt_id = loop.error.details["attempt_ids"][0]
            self._did("resolutions", instance.resolve_loop(loop.id, retry=True, attempt_id=attempt_id))
        else:
            self._did("signals", instance.signal_loop(root, "approval", payment(random)))

    def _did(self, what, _):
        self._warden.tally[what] += 1

    def _approve(self, instance, root, loop):
        grants = self._warden.grants[instance.id, loop.id]
        grants |= {call.item: (call.operation, *_SHOWN(call.input)) for call in loop.waiting.calls}
        self._past_requests.append((instance.id, loop.waiting.wait_id))
        instance.approve_loop(self._random.choice((root, loop.id)), wait_id=loop.waiting.wait_id)

    def _reject(self, instance, root, loop):
        self._past_requests.append((instance.id, loop.waiting.wait_id))
        self._did("rejections", instance.reject_loop(root, wait_id=loop.waiting.wait_id))

    def _signal(self, instance, root, loop):
        wait_id = self._random.choice((None, None, loop.waiting.wait_id))
        self._did("signals", instance.signal_loop(root, "approval", payment(self._random), wait_id=wait_id))

    def _answer_an_old_request(self, instance, root, _):
        if answered := [wait_id for name, wait_id in self._past_requests if name == instance.id]:
            self._warden.tally["answers sent again"] += 1
            instance.approve_loop(root, wait_id=self._random.choice(answered))

    def _amend(self, instance, root, loop):
        """Change the input once it is approved, and before it is used."""
        instance.pause_loop(root)
        self._approve(instance, root, loop)
        self._did("amendments", instance.update_and_resume_loop(root, {"ps": payments(self._random)}))

    def _copy(self, instance, root, loop):
        """Copy an approval that is not yet used, and let the original use it."""
        instance.pause_loop(root)
        if self._random.random() < 0.5:  # then the original is itself a copy
            instance = self._restore(instance)
        self._approve(instance, root, loop)
        self._restore(instance)
        instance.resume_loop(root, repeat_effects=True)

    def _restore(self, instance):
        if len(self._instances) > _MOST_COPIES:
            return instance
        name = f"{self._instances[0].id}-copy-{len(self._instances)}"
        self._instances.append(self._runtime.restore(resealed(instance.checkpoint() | {"instance": name})))
        self._warden.tally["restores"] += 1
        return self._instances[-1]
