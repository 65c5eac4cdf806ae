"""Showing a refusal, and a document's problems beside the lines that have them."""

from collections.abc import Sequence

from rich.cells import cell_len

from spectre import Problem, SpectreError
from spectre.cli.files import AuthoredFile, RefusedFile
from spectre.cli.output import Output, Styled
from spectre.views.text import clipped, printable

_MOST_SHOWN = 50
_LINE_WIDTH = 160
_HINTS = {
    "unknown_loop": "`spectre list --all` shows the loops of every Instance.",
    "unknown_candidate": "`spectre candidates` shows what has been published.",
    "id_taken": "Choose another --id, or leave out --input to continue that loop.",
    "would_repeat_effects": "The option for that is --repeat-effects.",
    "writers_unfinished": "The option for that is --force.",
    "attempt_required": "The option for that is --attempt-id.",
    "unknown_step": "The option for that is --from-step.",
}


def show_refusal(out: Output, error: SpectreError) -> None:
    """With --json the refusal is the command's answer. Otherwise it goes to standard error."""
    if out.json:
        out.document({"error": error.to_data()})
        return
    aside = out.aside
    aside.say(Styled(f"error[{error.code}]: ", "red"), error.message)
    if isinstance(error, RefusedFile):
        show_problems(aside, error.file, error.problems, "red")
        return
    others = [text for problem in error.problems if (text := str(problem)) not in error.message]
    for text in others[:_MOST_SHOWN]:
        aside.say("  ", text)
    _show_rest(aside, len(others))
    if hint := _HINTS.get(error.code):
        aside.say(hint)


def show_problems(out: Output, file: AuthoredFile, problems: Sequence[Problem], style: str, label: str = "") -> None:
    lines = file.lines() if problems else []
    for problem in problems[:_MOST_SHOWN]:
        column = problem.column if file.script_id is not None else None
        place = ":".join(str(part) for part in (file.name, problem.line, column) if part)
        path = f"{clipped(problem.path, 200)}: " if problem.path else ""
        out.say(Styled(f"{place}: ", "bold"), Styled(f"{label}{problem.code}: ", style), path, problem.message)
        if problem.line and problem.line <= len(lines):
            _show_line(out, problem.line, lines[problem.line - 1], column, style)
    _show_rest(out, len(problems))


def _show_line(out: Output, number: int, text: str, column: int | None, style: str) -> None:
    """With a column, a caret stands under it, and a long line is cut around it."""
    before, rest = text[: (column or 1) - 1], text[(column or 1) - 1 :]
    if len(before) > _LINE_WIDTH - 40:
        before = "..." + before[-80:]
    if column:  # a script may be indented with tabs
        before = printable(before.replace("\t", "    "))
    out.say(Styled(f"{number:>6} | ", "dim"), before, clipped(rest, max(_LINE_WIDTH - len(before), 40)))
    if column:
        out.say(Styled("       | ", "dim"), " " * cell_len(before), Styled("^", style))


def _show_rest(out: Output, total: int) -> None:
    if total > _MOST_SHOWN:
        out.say(f"and {total - _MOST_SHOWN:,} more; --json has them all")
