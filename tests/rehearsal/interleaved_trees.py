"""Seeded journals of whole trees from the pure engine, whose loops take turns in any order."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from spectre import Invalid, SpectreError
from spectre.engine.children import checked_for_room, report_of
from spectre.engine.commands import commands, later_branches
from spectre.engine.computing import compute_initial, first_surroundings
from spectre.engine.events import ENGINE, Dismissed, Parentage, Refused, Spawned, Started, Stopped, Unfunded
from spectre.engine.proposals import argument_for, stops_all
from spectre.engine.state import Joining
from spectre.engine.transitions import begin, judge_all
from spectre.engine.visits import call_node, target_of
from tests.rehearsal.interleaved import NAMED, _controls, _work


class Member:
    """One loop of a tree, with the part of a worker that starts its children and takes their reports."""

    def __init__(self, tree, works, name, started, agent, rng):
        self.tree, self.works, self.name, self.agent, self.rng = tree, works, name, agent, rng
        self.program, self.id = works.works.programs[name], f"loop-{len(tree)}"
        if self.program.has_initial_formulas:
            surroundings = first_surroundings(started.nonce, started.at)
            computed, used = compute_initial(self.program, started.input, surroundings, NAMED)
            started = replace(started, computed=computed, used=used)
        self.journal, self.loop = [started], begin(self.program, started)
        tree[self.id] = self

    def apply(self, events):
        for _, event, after in judge_all(self.program, self.loop, events):
            self.loop = after
            self.journal.append(event)

    def work(self, now):
        asked = commands(self.program, self.loop) + later_branches(self.program, self.loop)
        if any(each.kind in ("call", "spawn") for each in asked) and (fault := self._fault(now)):
            yield partial(list, [fault])
            return
        yield from _work(self.program, self.loop, now, self.agent, self.rng)
        for command in asked:
            if command.kind == "spawn":
                yield partial(self._spawn, command.item, now)
            elif command.kind == "dismiss":
                yield partial(self._dismiss, now)
        for item, child in self.loop.children.items():
            if (ended := self.tree[child.id].loop).end:
                yield partial(list, [checked_for_room(self.loop, report_of(ended, child.id, item, 0, now))])

    def _callee(self, item):
        written = target_of(self.program, self.loop, item).works().values()
        return next((self.works.funding(self.name).callee(each) for each in written), None)

    def _input(self, item, now):
        def checked(input):
            if callee := self._callee(item):
                self.works.check_input(callee, input)
            else:
                self.agent.check_input(call_node(self.program, self.loop, item).operation_ref, input)
            return input

        return argument_for(self.program, self.loop, item, now, checked)

    def _fault(self, now):
        fan = self.loop.fan
        if fan and not fan.has_begun and (isinstance(fan, Joining) or self._callee(0)):
            inputs = (self._input(item, now) for item in range(len(fan.items)))
            return next((each for each in inputs if isinstance(each, Refused) and stops_all(fan, each)), None)
        return None

    def _spawn(self, item, now):
        if isinstance(input := self._input(item, now), Refused):
            return [input]
        loop, callee = self.loop, self._callee(item)
        grant = self.works.funding(self.name).grant(loop, item, loop.limits, self.works.budget(callee))
        if grant is None:
            return [Unfunded(now)]
        parent = Parentage(self.id, item, 0, loop.signals)
        started = Started(now, ENGINE, loop.child_nonce(item), grant.limits, input, parent=parent)
        try:
            child = Member(self.tree, self.works, callee, started, self.agent, self.rng)
        except Invalid as error:
            return [Refused(now, error.code, error.message, item, False, error.details or None)]
        return [Spawned(now, item, child.id, grant.share)]

    def _dismiss(self, now):
        for child in (self.tree[each.id] for each in self.loop.children.values()):
            if not (child.loop.end or child.loop.stopping):
                child.apply([Stopped(now)])
        return [Dismissed(now)]


def random_tree(works, started, agent, rng):
    """The loops of a finished tree, the root first."""
    tree, now = {}, started.at
    root, meddling = Member(tree, works, works.root, started, agent, rng), rng.choice([0.02, 0.1, 0.3])
    while not root.loop.end:
        now += rng.choice([0, 0, 1, 20, 200])
        member = rng.choice([each for each in tree.values() if not each.loop.end])
        moves, refusals = list(member.work(now)), ()
        if rng.random() < meddling or not (moves or member.loop.children):
            moves, refusals = list(_controls(member.program, member.loop, now, rng)), (SpectreError,)
        with suppress(*refusals):
            member.apply(rng.choice(moves)() if moves else [])
    return list(tree.values())
