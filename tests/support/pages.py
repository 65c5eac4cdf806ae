"""Running the examples on a page of the manual, in the current folder.

A block with `title="name"` is written to that file. Plain `python` blocks share a namespace. In a `console` block each
`$ spectre ...` line must exit with 0, or with N if it ends in `# exit N`. On the pages that a new user reads, the
lines under a command must be among those that it prints, where `...` stands for any text.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
WITH_EXACT_OUTPUT = [ROOT / "README.md", ROOT / "docs" / "tutorial.md"]
BLOCK = re.compile(r"^```(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def in_a_shell(line):
    done = subprocess.run(line, shell=True, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def run_console(block, run_command, is_exact):
    for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.replace("\\\n", ""), re.MULTILINE):
        if change := re.fullmatch(r"cd (\S+)", line):
            os.chdir(change[1])
        elif setting := re.fullmatch(r"export (\w+)=(\S+)", line):
            os.environ[setting[1]] = setting[2]
        else:
            expected = int(wanted[1]) if (wanted := re.search(r"# exit (\d+)$", line)) else 0
            status, output = run_command(line)
            assert status == expected, f"{line}\n{output}"
            for told in shown.splitlines() if is_exact else ():
                pattern = re.escape(told).replace(re.escape("..."), ".*")
                assert re.search(f"^{pattern}$", output, re.MULTILINE), f"{line}\n{output}\nlacks\n{told}"


def run_page(page, run_command=in_a_shell):
    sys.modules["page"] = type(sys)("page")
    sys.path[0] = ""  # the page's own files, in place of this folder
    for info, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title := re.search(r'title="(.*?)"', info):
            Path(title[1]).write_text(block, encoding="utf-8")
        elif info == "python":
            exec(compile(block, page.name, "exec"), vars(sys.modules["page"]))
        elif info == "console":
            run_console(block, run_command, page in WITH_EXACT_OUTPUT)


def plain_environment():
    """This process's environment, without the settings of Spectre and of the shop."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("SPECTRE_", "SHOP_"))}


def run_page_in_a_process(page, folder):
    environment = plain_environment()
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    command = [sys.executable, __file__, page]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
