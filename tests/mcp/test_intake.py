import asyncio
import json
import random

from spectre.mcp import intake
from spectre.mcp.intake import Gauge, Pace


def test_parts_are_counted_outside_strings_wherever_the_pieces_are_cut(monkeypatch):
    dice = random.Random(20)
    for _ in range(300):
        texts = ["".join(dice.choices('\\",[{a', k=dice.randint(0, 8))) for _ in range(dice.randint(1, 6))]
        message, size = json.dumps(texts).encode(), dice.randint(1, 7)
        gauge = Gauge(Pace())
        for start in range(0, len(message), size):
            gauge.add(message[start : start + size])
        for limit, is_past in [(len(texts), False), (len(texts) - 1, True)]:
            monkeypatch.setattr(intake, "MAX_MESSAGE_PARTS", limit)
            assert gauge.is_past_limit is is_past


def test_costly_messages_that_come_together_take_turns(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    async def arrive(pace):
        for _ in range(4):
            await pace.wait(1)

    monkeypatch.setattr(intake, "monotonic", lambda: 100)
    monkeypatch.setattr(intake.asyncio, "sleep", sleep)
    asyncio.run(arrive(Pace()))
    assert [round(each) for each in waits] == [3, 6, 9]
