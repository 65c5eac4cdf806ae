"""Honest work at the stated limits, which must stay well within the allowances."""

from benchmarks.costly.programs import Case, each, program, step
from spectre.values.portable import MAX_VALUE_BYTES, encode

MAIL = r"^[^@\s]+@[^@\s]+\.[^@\s]+$"
BASE64 = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
RECORD = {
    "type": "object",
    "properties": {
        "id": {"type": "integer", "minimum": 0},
        "mail": {"type": "string", "pattern": MAIL, "maxLength": 254},
        "status": {"enum": ["open", "paid"]},
    },
    "required": ["id", "mail"],
    "additionalProperties": False,
}


def honest_cases(scale: float = 1, steps: int = 10) -> list[Case]:
    size = int((MAX_VALUE_BYTES - 100) * scale)
    record = {"id": 100_000, "mail": "ada@example.org", "status": "paid"}
    records = [record | {"id": 100_000 + at} for at in range(size // (len(encode(record)) + 1))]
    numbers = [100 + at % 800 + 0.25 for at in range(size // len("100.25,"))]
    text = "QUJD" * (size // 4)

    def passed_on(title: str, value: object, schema: object = True) -> Case:
        nodes = {f"n{at}": step("value", "state.s", "s") for at in range(steps)}
        state = "map" if schema is True else {"type": "object", "properties": {"s": schema}}
        return Case(title, program(nodes, state=state), {"s": value})

    items = [record] * int(10_000 * scale)
    chain = {f"n{at}": step("value", record["id"], f"k{at}") for at in range(int(10_000 * scale) - 1)}
    return [
        passed_on("16 MiB of text", text),
        passed_on("16 MiB of text, with a pattern for base64", text, {"type": "string", "pattern": BASE64}),
        passed_on("16 MiB of small records", records),
        passed_on("16 MiB of small records, with a schema and a pattern", records, {"type": "array", "items": RECORD}),
        passed_on("16 MiB of numbers, with a schema", numbers, {"items": {"type": "number", "minimum": 0}}),
        Case("An `each` of 10,000", program(each("item", 50)), {"items": items}),
        Case("10,000 nodes", program(chain), {}),
    ]
