"""The context variables that a worker's tasks begin with."""

import decimal
from contextvars import Context, copy_context


class OpeningContext:
    """The context as it is now. Copies share nothing that Python itself changes in place."""

    def __init__(self) -> None:
        self._variables, self._decimals = copy_context(), decimal.getcontext().copy()

    def copy(self) -> Context:
        context = self._variables.copy()
        context.run(decimal.setcontext, self._decimals.copy())
        return context
