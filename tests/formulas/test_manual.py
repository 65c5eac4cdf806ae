import json
import re
from pathlib import Path

from tests.formulas.support import value_of

PAGE = (Path(__file__).parents[2] / "docs" / "formulas.md").read_text(encoding="utf-8")


def test_the_examples_give_their_values():
    given = json.loads(re.search(r"Given the input `(.*?)`", PAGE, re.DOTALL)[1])
    examples = re.findall(r"^\| `=(.*)` \| `(.*)` \|$", PAGE, re.MULTILINE)
    assert examples
    for text, value in examples:
        assert value_of(text, input=given) == json.loads(value)
