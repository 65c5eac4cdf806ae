"""What a formula may learn beyond its scope. It comes as data, so the same surroundings give the same value."""

from hashlib import sha256

from msgspec import Struct


class Surroundings(Struct):
    """`read_clock` and `made_ids` record what the formulas that were given it have used."""

    now_ms: int
    seed: str
    read_clock: bool = False
    made_ids: int = 0

    def clock(self) -> int:
        self.read_clock = True
        return self.now_ms

    def next_id(self) -> str:
        """The 32 hex digits of a version 4 UUID."""
        octets = bytearray(sha256(f"{self.made_ids}:{self.seed}".encode()).digest()[:16])
        self.made_ids += 1
        octets[6] = octets[6] & 0x0F | 0x40
        octets[8] = octets[8] & 0x3F | 0x80
        return octets.hex()
