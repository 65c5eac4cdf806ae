"""How Spectre's tools are described to a model."""

import re
from hashlib import sha256

from mcp.types import ListToolsResult, Tool, ToolAnnotations

from spectre.skills.works import WorkView
from spectre.values.portable import MAX_NAME_LENGTH, Value, encode
from spectre.views.text import clipped

WAIT_SECONDS = 20
"""The longest that a call waits for its loop. Clients commonly give up after a minute."""
_PAGE_BYTES, _SCHEMA_BYTES, _DESCRIPTION_LENGTH = 262_144, 65_536, 4_000
_PLAIN = re.compile(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
_NAME_LENGTH, _HASH_LENGTH = 64, 12

_ID = {"type": "string", "minLength": 1, "maxLength": MAX_NAME_LENGTH}
_NEW_ID = _ID | {
    "description": "A name of your choice for this run, unlike that of any other. Sending the same request with the "
    "same id again finds the run, and repeats nothing."
}
_SCRIPT = {"type": "string", "description": "Python source, in the language that describe_operations gives."}
_RUNS = f"It gives the run's status after at most {WAIT_SECONDS} s. The run goes on by itself; follow it with get_loop."


def _tool(name: str, description: str, required: list[str], properties: Value, only_reads: bool = False) -> Tool:
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    hints = ToolAnnotations(read_only_hint=only_reads, idempotent_hint=True)
    return Tool(name=name, description=description, input_schema=schema, annotations=hints)


GET_LOOP = _tool(
    "get_loop",
    f"The status of a run, with its output or error. It waits at most {WAIT_SECONDS} s for one that is running.",
    ["id"],
    {"id": _ID},
    only_reads=True,
)
DESCRIBE_OPERATIONS = _tool(
    "describe_operations",
    "The script language, and the operations that a script may call. Read it before you write a script.",
    [],
    {},
    only_reads=True,
)
CHECK_SCRIPT = _tool(
    "check_script",
    "Check a script without running it. It gives each problem with its line, or the most that the script can do.",
    ["script"],
    {"script": _SCRIPT},
    only_reads=True,
)
RUN_SCRIPT = _tool(
    "run_script",
    f"Check a script and run it durably. One script can make many calls. {_RUNS}",
    ["script", "id"],
    {
        "script": _SCRIPT,
        "id": _NEW_ID,
        "input": {"type": "object", "description": "The arguments of its `def`, by name."},
        "work_id": {"type": "string", "description": "Which `def` to run, if the script has several."},
    },
)


def name_of(work: WorkView) -> str:
    """`skill__work`, in the characters and length that models' providers take. It depends on no other Work."""
    name = f"{work.skill_id}__{work.id}"
    if len(name) <= _NAME_LENGTH and _PLAIN.fullmatch(work.skill_id) and _PLAIN.fullmatch(work.id):
        return name
    readable = re.sub(r"[^A-Za-z0-9-]+", "_", work.name)[: _NAME_LENGTH - _HASH_LENGTH - 3]
    return f"{readable}___{sha256(work.name.encode()).hexdigest()[:_HASH_LENGTH]}"


def tool_of(work: WorkView) -> Tool:
    schema = (
        work.input if len(encode(work.input)) <= _SCHEMA_BYTES else {"description": "Its type is too long to list."}
    )
    description = clipped(work.description or f"Run the Work {work.name}.", _DESCRIPTION_LENGTH)
    required = ["id", "input"] if work.input.get("required") or work.input.get("type", "object") != "object" else ["id"]
    return _tool(name_of(work), f"{description}\n\n{_RUNS}", required, {"id": _NEW_ID, "input": schema})


def page_of(own: list[Tool], works: list[WorkView], after: str | None) -> ListToolsResult:
    """The cursor is a tool's name, so that a change between two pages repeats none and skips none."""
    tools, size = [] if after else list(own), 0
    for work in sorted((work for work in works if name_of(work) > (after or "")), key=name_of):
        if size > _PAGE_BYTES:
            return ListToolsResult(tools=tools, next_cursor=tools[-1].name)
        tools.append(tool := tool_of(work))
        size += len(encode([tool.description, tool.input_schema]))
    return ListToolsResult(tools=tools)
