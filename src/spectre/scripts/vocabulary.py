"""The names that mean something in a script, and what to write in place of those that it lacks."""

from spectre.formulas.functions import CONSTANTS, FUNCTIONS, INSTEAD_OF_NAME

FORMS = frozenset(["call", "each", "parallel", "first", "infer", "wait", "wait_any", "sleep", "at_most"])
"""The functions that only scripts have."""
BUILTINS = frozenset([*FUNCTIONS, *CONSTANTS, "isinstance"])
MODULES = frozenset(["datetime", "decimal", "zoneinfo", "uuid", "math", "json", "itertools", "statistics"])
SHORTHANDS = frozenset(["collections.Counter", "collections.defaultdict", "operator.itemgetter"])
"""With `map` and `filter`, these are rewritten before any name is looked up."""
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
    "ValueError": ("ValueError", "JSONDecodeError", "StatisticsError"),
    "StatisticsError": ("StatisticsError",),
    "JSONDecodeError": ("JSONDecodeError",),
    "TypeError": ("TypeError",),
    "AttributeError": ("AttributeError",),
    "ZeroDivisionError": ("ZeroDivisionError", "DivisionByZero"),
    "OverflowError": ("OverflowError",),
    "InvalidOperation": ("InvalidOperation",),
    "ArithmeticError": ("ArithmeticError", *_ARITHMETIC),
    "AssertionError": ("AssertionError",),
    "RuntimeError": ("RuntimeError", "NotImplementedError"),
    "NotImplementedError": ("NotImplementedError",),
    "PermissionError": ("PermissionError",),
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
    **dict.fromkeys(["functools", "operator", "iter"], "write a loop or a comprehension"),
    "collections": "use a list or a dict; there are only Counter and defaultdict",
    "Counter": "write Counter() or Counter(items) in a `def`, or use a dict, with get(key, 0)",
    "defaultdict": "give it int, float, str, list, set, dict or Decimal, or use a dict, with setdefault(key, {})",
    **dict.fromkeys(["itemgetter", "attrgetter"], "write a lambda, as in key=lambda x: x.name"),
    "heapq": "write sorted(items)[:n]",
    **dict.fromkeys(
        ["dataclasses", "pydantic", "enum", "object"], "use a dict for a record, and a string for a choice"
    ),
    **dict.fromkeys(["bytes", "bytearray", "hash", "id"], "use strings, or call an operation"),
    **dict.fromkeys(["hex", "bin", "oct", "ascii"], 'write an f-string, as in f"{n:x}"'),
    **dict.fromkeys(["copy", "deepcopy"], "write list(items), dict(entries) or a comprehension"),
    "setattr": "write x[key] = value",
    "input": "take a parameter, or wait(signal, str) for a person's answer",
    "time.sleep": "write sleep(seconds), with no import",
}
