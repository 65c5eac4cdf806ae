"""What a model is told of a loop, a check or a refusal."""

from mcp.types import CallToolResult, TextContent

from spectre.agent.sizing import count_parts
from spectre.errors import SpectreError
from spectre.skills.checking import CheckResult
from spectre.values.portable import Value, encode, to_data
from spectre.views.summaries import LoopView

MAX_SHOWN_BYTES = 262_144
_MOST_PROBLEMS = 50
_ADVICE = {
    "running": "It is still running. Call get_loop for the rest.",
    "waiting": "It waits for a person, a signal or a time, which no tool can give. Tell the user; call get_loop later.",
    "paused": "Someone has paused it. Call get_loop later.",
    "blocked": "A person must look at it. An effect may have happened, so do not run it again under another id.",
    "failed": "The effects that came before the failure have happened. A run under a new id would make them again.",
}


def of_loop(view: LoopView) -> CallToolResult:
    data: dict[str, Value] = {"id": view.id, "work": view.work, "status": view.status}
    if view.line and view.status != "completed":
        data["line"] = view.line
    parts: dict[str, Value] = {"output": view.output} if view.status == "completed" else {}
    if error := view.error:
        data["error"] = {"code": error.code, "message": error.message[:2_000]}
        parts |= {"error_details": error.details} if error.details else {}
    if view.waiting:
        parts["waiting"] = to_data(view.waiting)
    data |= {name: part for name, part in parts.items() if _is_small(part)}
    if left_out := [name for name in parts if name not in data]:
        data["too_large_to_show"] = left_out
    if advice := _ADVICE.get(view.status):
        data["advice"] = advice
    return _answer(data | {"usage": to_data(view.usage)}, is_error=view.status in ("failed", "stopped", "blocked"))


def of_check(result: CheckResult) -> CallToolResult:
    data = {"ok": result.ok, "problems": result.problems[:_MOST_PROBLEMS], "warnings": result.warnings[:_MOST_PROBLEMS]}
    return _answer(to_data(data | {"bounds": result.bounds}), is_error=not result.ok)


def of_refusal(error: SpectreError) -> CallToolResult:
    data = {"code": error.code, "message": error.message, "problems": error.problems[:_MOST_PROBLEMS]}
    return _answer({"error": to_data(data)}, is_error=True)


def of_text(text: str) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=text)])


def _answer(data: dict[str, Value], is_error: bool) -> CallToolResult:
    """Always a map, since older clients take no other structured content."""
    return CallToolResult(content=[TextContent(text=encode(data).decode())], structured_content=data, is_error=is_error)


def _is_small(value: Value) -> bool:
    return count_parts(value, MAX_SHOWN_BYTES) is not None and len(encode(value)) <= MAX_SHOWN_BYTES
