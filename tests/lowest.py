"""Run the tests on the lowest versions that pyproject.toml allows. `make test-lowest` gives it an empty venv.

It goes in two rounds, because some extras and tools need later versions of the core's libraries than the core does.
Arguments name the test files or folders to run in place of all.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

PROJECT = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
FIRST_EXTRAS = ["postgres", "server", "otel"]
SECOND_TOOLS = ["schemathesis", "mcp-server-git", "mcp-server-time"]
NOT_FOR_TESTS = ("spectre-runtime", "import-linter", "ruff")
FIRST_TOOLS = [tool for tool in EXTRAS["dev"] if not tool.startswith((*NOT_FOR_TESTS, *SECOND_TOOLS))]
SECOND_TESTS = [
    *("tests/models", "tests/mcp", "tests/server/test_openapi.py", "tests/test_docs.py", "tests/test_examples.py"),
    *("tests/skills/test_privacy.py", "tests/test_surface.py", "examples"),
]
"""These need the other extras, or the second round's tools."""


def lowest(requirements):
    return [requirement.replace(">=", "==", 1) for requirement in requirements]


def of_extras(names):
    return [requirement for name in names for requirement in EXTRAS[name]]


def run_round(packages, files):
    print("Installing", *packages, flush=True)
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--editable", ".", *packages], check=True)
    return subprocess.run([sys.executable, "-m", "pytest", *files]).returncode if files else 0


def main(places):
    files = [file for place in map(Path, places) for file in (place.rglob("test_*.py") if place.is_dir() else [place])]
    second = {file for file in files if any(map(file.is_relative_to, SECOND_TESTS))}
    second_extras = sorted(EXTRAS.keys() - {*FIRST_EXTRAS, "dev"})
    statuses = [
        run_round(lowest(PROJECT["dependencies"] + of_extras(FIRST_EXTRAS)) + FIRST_TOOLS, sorted({*files} - second)),
        # The server's packages are named again, so that pip raises them to what the MCP library's Starlette needs.
        run_round(lowest(of_extras(second_extras)) + EXTRAS["server"] + SECOND_TOOLS, sorted(second)),
    ]
    return max(statuses, key=abs)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["tests", "examples"]))
