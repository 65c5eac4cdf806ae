"""The examples in the release's manual run on the present code."""

import pytest

from tests.support.forks import Forked
from tests.support.pages import plain_environment

PAGES_WITH_EXAMPLES = [
    "README.md",
    *(f"docs/{name}.md" for name in ["checking", "cli", "deployment", "models", "observability", "reference"]),
    *(f"docs/{name}.md" for name in ["server", "skills", "testing", "tutorial", "upgrades", "waiting"]),
]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_the_released_examples_run(release, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = release.folder / page, release.shop
    with Forked("tests.compatibility.released_page", *arguments, environment=plain_environment()) as process:
        printed = process.stdout.read()
        assert process.wait() == 0, printed
