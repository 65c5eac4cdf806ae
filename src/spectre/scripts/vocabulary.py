"""The names that mean something in a script, and what to write in place of those that it lacks."""

from spectre.formulas.functions import CONSTANTS, FUNCTIONS, INSTEAD_OF_NAME

FORMS = frozenset(["call", "each", "parallel", "first", "infer", "wait", "wait_any", "sleep", "at_most"])
"""The functions that only scripts have."""
BUILTINS = frozenset([*FUNCTIONS, *CONSTANTS, "isinstance"])
MODULES = frozenset(["datetime", "decimal", "zoneinfo", "uuid", "math", "json"])
BUILTIN_ROOTS = MODULES | {name.partition(".")[0] for name in BUILTINS}
CHANGING_METHODS = frozenset(["append", "extend", "insert", "sort", "reverse", "pop", "remove", "clear"]) | {
    "update",
    "add",
    "discard",
    "setdefault",
}

OPERATION_ERROR, TIMEOUT_ERROR = "OperationError", "TimeoutError"
_ARITHMETIC = ("ZeroDivisionError", "DivisionByZero", "OverflowError", "InvalidOperation", "Overflow")
PYTHON_ERRORS: dict[str, tuple[str, ...]] = {
    "KeyError": ("KeyError",),
    "IndexError": ("IndexError",),
    "LookupError": ("LookupError", "KeyError", "IndexError"),
    "ValueError": ("ValueError", "JSONDecodeError"),
    "JSONDecodeError": ("JSONDecodeError",),
    "TypeError": ("TypeError",),
    "AttributeError": ("AttributeError",),
    "ZeroDivisionError": ("ZeroDivisionError", "DivisionByZero"),
    "OverflowError": ("OverflowError",),
    "InvalidOperation": ("InvalidOperation",),
    "ArithmeticError": ("ArithmeticError", *_ARITHMETIC),
    "AssertionError": ("AssertionError",),
    "RuntimeError": ("RuntimeError",),
}
"""Each class that a script may raise or catch, with the classes that it catches."""
ERROR_CLASSES = (OPERATION_ERROR, TIMEOUT_ERROR, *PYTHON_ERRORS, "Exception")

_OUTSIDE = "a script reaches the world only through operations; call one of those"
INSTEAD: dict[str, str] = {
    **INSTEAD_OF_NAME,
    **dict.fromkeys(["print", "logging", "logger", "pprint"], "return what you want to show, or call an operation"),
    **dict.fromkeys(["open", "os", "sys", "pathlib", "Path", "subprocess", "socket", "urllib"], _OUTSIDE),
    **dict.fromkeys(["requests", "httpx", "shutil"], _OUTSIDE),
    **dict.fromkeys(["eval", "exec", "compile", "__import__", "globals", "locals", "vars"], "write the code itself"),
    **dict.fromkeys(["exit", "quit"], "write `return`, or raise OperationError(code)"),
    **dict.fromkeys(["asyncio", "threading", "concurrent"], "use each(...) or parallel(...)"),
    **dict.fromkeys(["itertools", "functools", "operator", "iter"], "write a loop or a comprehension"),
    **dict.fromkeys(["collections", "Counter", "defaultdict"], "use a dict, with get(key, 0) or setdefault(key, [])"),
    **dict.fromkeys(
        ["dataclasses", "pydantic", "enum", "object"], "use a dict for a record, and a string for a choice"
    ),
    **dict.fromkeys(["bytes", "bytearray", "ord", "chr", "hash", "id"], "use strings, or call an operation"),
    **dict.fromkeys(["hex", "bin", "oct", "ascii"], 'write an f-string, as in f"{n:x}"'),
    **dict.fromkeys(["copy", "deepcopy"], "write list(items), dict(entries) or a comprehension"),
    "statistics": "write sum(items) / len(items), or use sorted(items)",
    "setattr": "write x[key] = value",
    "input": "take a parameter, or wait(signal, str) for a person's answer",
    "time.sleep": "write sleep(seconds), with no import",
}
