"""Makes the graph a legal Program's, and takes out the steps that a careful author would not have written."""

from spectre.formulas import tree
from spectre.formulas.tree import Constant, Node, rewritten
from spectre.scripts.graph import (
    CALLS,
    Instruction,
    Read,
    Routine,
    Variable,
    arrivals,
    call,
    can_raise,
    compare,
    unwrapped,
)
from spectre.scripts.kinds import fact_of


def tidy(routine: Routine) -> None:
    _shape_loops(routine)
    _skip_labels(routine)
    _save_directly(routine, routine.instructions())
    _skip_labels(routine)
    _drop_unread(routine.instructions())
    _skip_labels(routine)
    instructions = routine.instructions()
    _use_last_result(instructions)
    _give_every_pass_a_step(instructions)


def _become_label(instruction: Instruction) -> None:
    instruction.kind, instruction.reads, instruction.writes = "label", {}, {}
    instruction.edges = {"next": instruction.edges["next"]}


def _skip_labels(routine: Routine) -> None:
    def beyond(start: Instruction) -> Instruction:
        passed, target = [], start
        while target.kind in ("label", "unbind"):
            passed.append(target)
            target = target.edges["next"]
        for label in passed:
            label.edges["next"] = target
        return target

    for instruction in routine.instructions():
        instruction.edges = {edge: beyond(target) for edge, target in instruction.edges.items()}
    routine.entry = beyond(routine.entry)


def _shape_loops(routine: Routine) -> None:
    instructions = routine.instructions()
    reachable = set(instructions)
    for instruction in instructions:
        if instruction.kind == "iterate":
            _take_items(instruction, reachable)
        elif instruction.kind == "repeat" and instruction.again not in reachable:
            _as_branch(instruction)


def _take_items(iterate: Instruction, reachable: set[Instruction]) -> None:
    """The `repeat` computes its items itself, unless an error there could be caught."""
    head = iterate.edges["next"].edges["next"]
    match items := iterate.reads["value"]:
        case tree.Call("list", [inner]) if fact_of(inner).kind == "list" and not isinstance(inner, tree.Star):
            items = inner
    if head.again in reachable and "on_error" not in iterate.edges:
        head.reads["items"] = items
        _become_label(iterate)
    else:
        iterate.kind, iterate.reads["value"] = "set", items


def _as_branch(head: Instruction) -> None:
    """A loop that cannot go round is no `repeat`."""
    place, body, done, most = head.place, head.edges["body"], head.edges["next"], head.fields["max_iterations"]
    if (items := head.reads.get("items")) is None:
        # It keeps both edges, so that the loops around it can still go round.
        head.kind, head.reads, head.fields = "decide", {"when": Constant(True)}, {}
        head.edges = {"on_true": body, "on_false": done}
        return
    item = head.writes["body"]
    item.is_item = False
    first = Instruction("set", place, {"value": tree.Index(items, Constant(0))}, {"next": body}, {"next": item})
    first = Instruction("decide", place, {"when": call("bool", items)}, {"on_true": first, "on_false": done})
    message = Constant(f"there are more items than the bound of {most:,}")
    too_many = Instruction("fail", place, {"message": message}, fields={"reason": "too_many_items"})
    head.kind, head.reads = "decide", {"when": compare(call("len", items), ">", Constant(most))}
    head.edges, head.writes, head.fields = {"on_true": too_many, "on_false": first}, {}, {}


def _uses(
    instructions: list[Instruction],
) -> tuple[dict[Variable, list[Instruction]], dict[Variable, list[Instruction]]]:
    """The instructions that read each variable, once for each time, and those that write it."""
    readers: dict[Variable, list[Instruction]] = {}
    writers: dict[Variable, list[Instruction]] = {}
    for instruction in instructions:
        for each in instruction.variables_read():
            readers.setdefault(each.variable, []).append(instruction)
        for variable in instruction.writes.values():
            writers.setdefault(variable, []).append(instruction)
    return readers, writers


def _is_whole(instruction: Instruction) -> bool:
    """Whether what it saves replaces the variable."""
    return not (instruction.path or "key" in instruction.reads or "append" in instruction.fields)


def _save_directly(routine: Routine, instructions: list[Instruction]) -> None:
    """Where a temporary is only copied to a variable at once, save to that variable."""
    (readers, writers), before = _uses(instructions), arrivals(instructions)

    def is_copy(copy: Instruction) -> bool:
        source = copy.reads.get("value")
        return (
            copy.kind == "set"
            and isinstance(source, Read)
            and source.variable.is_temporary
            and _is_whole(copy)
            and len(readers[source.variable]) == 1
            and len(before[copy]) == len(writers[source.variable])
            and all(saves(writer, edge, source.variable) for writer, edge in before[copy])
        )

    def saves(writer: Instruction, edge: str, variable: Variable) -> bool:
        return writer.writes.get(edge) is variable and edge != "on_error" and _is_whole(writer)

    def binds_an_item(copy: Instruction) -> bool:
        return is_copy(copy) and before[copy][0][0].kind == "repeat"

    only_items = {
        variable
        for variable, own in writers.items()
        if variable not in routine.parameters and all(map(binds_an_item, own))
    }
    for copy in reversed(instructions):
        if not is_copy(copy):
            continue
        target, sources = copy.writes["next"], before[copy]
        if binds_an_item(copy):
            if target not in only_items:
                continue
            target.is_item = True
        elif target.is_tagged and any(writer.kind != "set" for writer, _ in sources):
            continue
        for writer, edge in sources:
            writer.writes[edge] = target
        _become_label(copy)


def _drop_unread(instructions: list[Instruction]) -> None:
    readers, _ = _uses(instructions)
    for instruction in instructions:
        for edge, variable in list(instruction.writes.items()):
            if variable in readers or not (variable.is_temporary or (variable.name == "_" and edge == "body")):
                continue
            if instruction.kind != "set" or edge == "on_error":
                del instruction.writes[edge]
            elif "on_error" not in instruction.edges and not can_raise(instruction.reads["value"]):
                _become_label(instruction)


def _use_last_result(instructions: list[Instruction]) -> None:
    """A result that is used before the next one comes need not be saved."""
    (readers, writers), before = _uses(instructions), arrivals(instructions)
    for writer in instructions:
        result = writer.writes.get("next")
        if writer.kind not in CALLS or not result or not result.is_temporary or len(writers[result]) > 1:
            continue
        reached = [target for target in [writer.edges["next"]] if len(before[target]) == 1]
        for test in reached:
            if test.kind == "decide":
                branches = dict.fromkeys([test.edges["on_true"], test.edges["on_false"]])
                reached += [branch for branch in branches if _only_follows(test, before[branch])]
        own_readers = dict.fromkeys(readers.get(result, ()))
        if own_readers.keys() <= set(reached):
            del writer.writes["next"]
            for reader in own_readers:
                reader.reads = {field: _reading_last(value, result) for field, value in reader.reads.items()}
                while reader is not writer and not reader.needs_last_result:
                    reader.needs_last_result, reader = True, before[reader][0][0]


def _only_follows(test: Instruction, ways: list[tuple[Instruction, str]]) -> bool:
    return all(source is test and edge != "on_error" for source, edge in ways)


def _reading_last(value: Node, result: Variable) -> Node:
    def replace(part: tree.Part) -> Node | None:
        return tree.Root("last_result") if isinstance(part, Read) and part.variable is result else None

    return unwrapped(rewritten(value, replace))


def _give_every_pass_a_step(instructions: list[Instruction]) -> None:
    """A cycle must pass a step, so that the budget ends it."""
    for head in instructions:
        if head.kind == "repeat" and (body := head.edges["body"]).kind == "repeat":
            edges = {"on_true": body, "on_false": body}
            head.edges["body"] = Instruction("decide", head.place, {"when": Constant(True)}, edges)
