from random import Random

import msgspec
import pytest

from spectre.engine.events import Started
from spectre.engine.snapshots import from_snapshot, to_snapshot
from spectre.store.records import decode_events
from spectre.values import piecewise
from spectre.values.meter import Meter
from spectre.values.portable import Value, encode
from tests.analysis.programs import INPUT, NO_LIMITS, make_agent, random_program, random_run

ODD = [1.0, 1, -0.0, 1e300, 2**64 - 1, '[{\\"', "é\0", None, True, {}, [], {"z": 1, "a": {"": [[]]}}]


def test_events_and_snapshots_come_out_the_same_in_pieces(monkeypatch):
    monkeypatch.setattr(piecewise, "ONE_PIECE_BYTES", 24)
    monkeypatch.setattr(piecewise, "_MANY_CONTAINERS", 0)
    monkeypatch.setattr(piecewise, "BATCH", 3)
    agent, random, compared = make_agent(), Random(0), 0

    def answer(node, _):
        return random.random() < 0.5 if node.kind == "decide" else random.sample(ODD, 7)

    for _ in range(40):
        program, started = random_program(random), Started(0, 2, "nonce", NO_LIMITS, INPUT)
        for _, event, loop in random_run(program, agent, random, answer=answer):
            body, snapshot = encode([started, event]), to_snapshot(loop)
            assert (decode_events(body), encode(decode_events(body))) == ([started, event], body)
            assert to_snapshot(rebuilt := from_snapshot(snapshot)) == snapshot
            assert (rebuilt.visits, rebuilt.counters, rebuilt.cost) == (loop.visits, loop.counters, loop.cost)
            compared += 1
    assert compared > 300


def test_many_small_lists_are_decoded_with_pauses():
    value, pauses = {"s": [[[[[]]]]] * 100_000}, []
    with Meter(pause=lambda: pauses.append(1)) as meter:
        assert piecewise.piecewise_decoder(Value)(encode(value)) == value
    assert (len(pauses) > 10, meter.spent) == (True, 0)


def test_damage_is_refused_as_it_is_in_one_piece():
    with pytest.raises(msgspec.DecodeError, match="truncated"):
        piecewise.piecewise_decoder(Value)(encode([[]] * 200_000)[:-5])
