"""The examples in the release's manual run on the present code."""

import pytest

from tests.support.pages import ROOT, run_script

PAGES_WITH_EXAMPLES = [
    "README.md",
    *(f"docs/{name}.md" for name in ["checking", "cli", "deployment", "models", "observability", "reference"]),
    *(f"docs/{name}.md" for name in ["server", "skills", "testing", "tutorial", "upgrades", "waiting"]),
]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_the_released_examples_run(release, page, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    run_script(tmp_path, "-m", "tests.compatibility.released_page", release.folder / page, release.shop)
