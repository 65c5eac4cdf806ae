"""Live progress. It goes to standard error, and only if that is a terminal."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from spectre import LoopSummary
from spectre.cli.output import Styled
from spectre.cli.views import entry_row
from spectre.views.history import HistoryEntry
from spectre.views.scripts import place
from spectre.views.text import printable
from spectre.worker.observers import AttemptInfo, AttemptResult

_RECENT = 12
_HIDDEN_KINDS = ("started", "arrived", "computed", "intent", "completed", "failed", "stopped", "blocked")


class LoopProgress:
    """An observer that only records what happened. Another thread draws it, so drawing never slows the loop."""

    def __init__(self) -> None:
        self.status_text = "starting"
        self._recent: deque[HistoryEntry] = deque(maxlen=_RECENT)
        self._flying: dict[str, AttemptInfo] = {}

    def attempting(self, attempt: AttemptInfo) -> Callable[[AttemptResult | None], None]:
        def attempt_ended(outcome: AttemptResult | None) -> None:
            self._flying.pop(attempt.attempt_id, None)

        self._flying[attempt.attempt_id] = attempt
        return attempt_ended

    def committed(self, loop: LoopSummary, entries: Sequence[HistoryEntry]) -> None:
        self._recent.extend(entry for entry in entries if entry.kind not in _HIDDEN_KINDS)
        self.status_text = f"{loop.id}: step {loop.usage.steps:,}, at {place(loop)}"

    @contextmanager
    def shown(self) -> Iterator[None]:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner, ended = Spinner("dots"), False

        def line(entry: HistoryEntry, width: int) -> Text:
            node, kind, details = entry_row(entry)
            assert isinstance(kind, Styled)
            text = f"  {printable(str(node)):<{width}}  ", (f"{kind.text:<11}", kind.style), " "
            return Text.assemble(*text, printable(str(details)), no_wrap=True, overflow="ellipsis")

        def draw() -> Group:
            recent, flying = self._recent.copy(), list(self._flying.copy().values())
            width = max((len(place(entry)) for entry in recent), default=0)
            calls = f", calling {flying[0].operation}" if flying else ""
            if len(flying) > 1:
                calls += f" and {len(flying) - 1} more"
            spinner.update(text=Text(printable(self.status_text + calls)))
            return Group(*(line(entry, width) for entry in recent), *([] if ended else [spinner]))

        with Live(console=Console(file=sys.stderr), get_renderable=draw, refresh_per_second=10):
            try:
                yield
            finally:
                ended = True


@contextmanager
def status_line(first: str) -> Iterator[Callable[[str], None]]:
    """A spinner beside a line of text, and the function that changes the text."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(file=sys.stderr).status(Text(first)) as status:
        yield lambda text: status.update(Text(text))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar, and the function that gives it a caption, how much is done, and of how much."""
    if not sys.stderr.isatty():
        yield lambda caption, done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=Console(file=sys.stderr), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda caption, done, total: bar.update(task, description=printable(caption), completed=done, total=total)
