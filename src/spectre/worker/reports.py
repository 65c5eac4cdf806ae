"""A parent's reading of the reports that its children have sent."""

from collections.abc import Mapping

from msgspec.structs import replace

from spectre.contracts.operations import Contract
from spectre.engine.children import checked_for_room
from spectre.engine.events import Reported
from spectre.engine.state import Loop
from spectre.engine.visits import target_of
from spectre.errors import Invalid
from spectre.program.nodes import EachWork, StepWork
from spectre.store.damage import reading
from spectre.store.records import StoredLoop
from spectre.values.meter import pace
from spectre.values.portable import decoder
from spectre.worker.trees import UNKNOWN_ITEM

_decode = decoder(Reported)
_DECODE_BYTE = 20  # units of work


def read_report(
    stored: StoredLoop, loop: Loop, contracts: Mapping[str, Contract], sender: str, body: bytes
) -> Reported | None:
    """None if `loop`, which may be ahead of what is stored, has taken it already. Raises `Corrupt`."""
    pace(len(body) * _DECODE_BYTE)
    with reading("the report of", sender):
        report = _decode(body)
        if is_of_damage := report.item == UNKNOWN_ITEM:
            items = (item for item, child in stored.loop.children.items() if child.id == sender)
            report = replace(report, item=next(items, UNKNOWN_ITEM))
        child = stored.loop.children.get(report.item)
        if not (child and child.id == report.id == sender) or (report.status == "failed" and not report.error):
            raise Invalid("it is not one that its parent waits for")
    if loop.children.get(report.item) != child:
        return None
    if is_of_damage:
        report = replace(report, effects=_possible_effects(stored, report.item, contracts))
    return checked_for_room(loop, report)


def _possible_effects(stored: StoredLoop, item: int, contracts: Mapping[str, Contract]) -> tuple[str, ...]:
    target, tree = target_of(stored.program, stored.loop, item), stored.definition.tree
    assert isinstance(target, StepWork | EachWork)
    work = tree.find(stored.name, target.work)
    assert work is not None
    terms = {name: contracts[name].terms() for name in tree.operations(work) if name in contracts}
    harmless = {name for name, each in terms.items() if not (each.has_effect or each.writes_skill_state)}
    return tuple(sorted(tree.operations(work) - harmless))
