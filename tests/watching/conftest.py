from tests.waiting.conftest import agent, calls, clock, runtime, shop

__all__ = ["agent", "calls", "clock", "runtime", "shop"]
