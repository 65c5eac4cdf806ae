"""Arguments and options that several commands take."""

from typing import Annotated

from typer import Argument, Option

from spectre.engine.state import Status
from spectre.values.labels import Labels, read_pairs
from spectre.views.filters import statuses_of

File = Annotated[str, Argument(metavar="FILE", help="A .py script, or a Program or a Skill; - for standard input.")]
LoopId = Annotated[str, Argument(metavar="ID", help="The loop's id.")]
NewId = Annotated[str | None, Option("--id", metavar="ID", help="The loop's id. If it exists, it is continued.")]
Work = Annotated[str | None, Option("--work", metavar="WORK", help="Which Work, if the file has several.")]
OfWork = Annotated[str | None, Option("--work", metavar="WORK", help="Only loops of this Work.")]
Statuses = Annotated[list[str] | None, Option("--status", metavar="STATUS", help="Only this status. May be repeated.")]
Input = Annotated[str | None, Option("--input", metavar="JSON", help="The Work's input; {} by default.")]
Context = Annotated[str | None, Option("--context", metavar="JSON", help="Values for the prompts' placeholders.")]
Provenance = Annotated[str | None, Option("--provenance", metavar="JSON", help="Who or what this came from.")]
LeaseMs = Annotated[int, Option("--lease-ms", min=1, help="How long others wait before they take a loop over.")]
Revision = Annotated[int | None, Option("--expected-revision", help="Refuse unless it is at this revision.")]
Generation = Annotated[int | None, Option("--expected-generation", help="Refuse unless it is at this generation.")]
RepeatEffects = Annotated[bool, Option("--repeat-effects", help="Go ahead although an effect may happen again.")]
By = Annotated[str | None, Option("--by", metavar="NAME", help="Who says so, for the history.")]
Labelled = Annotated[list[str] | None, Option("--label", metavar="NAME=TEXT", help="A label. May be repeated.")]
IdPrefix = Annotated[str | None, Option("--id-prefix", metavar="TEXT", help="Only loops whose id begins so.")]
ErrorCode = Annotated[str | None, Option("--error-code", metavar="CODE", help="Only loops with this error.")]
CreatedAfter = Annotated[str | None, Option("--created-after", metavar="TIME", help="A time, or an age such as 2h.")]
CreatedBefore = Annotated[str | None, Option("--created-before", metavar="TIME", help="A time, or an age such as 30d.")]
Destination = Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write to this file.")]

LEASE_MS = 15_000


def statuses(given: list[str] | None) -> list[Status] | None:
    return statuses_of(given) if given else None  # type: ignore[arg-type]


def labels(given: list[str] | None) -> Labels:
    return read_pairs(given or (), "--label")
