import json
import re
from pathlib import Path

from spectre.formulas.functions import FUNCTIONS
from spectre.formulas.methods import METHOD_NAMES
from tests.formulas.support import value_of

PAGE = (Path(__file__).parents[2] / "docs" / "formulas.md").read_text(encoding="utf-8")


def test_the_examples_give_their_values():
    given = json.loads(re.search(r"Given the input `(.*?)`", PAGE, re.DOTALL)[1])
    examples = re.findall(r"^\| `=(.*)` \| `(.*)` \|$", PAGE, re.MULTILINE)
    assert examples
    for text, value in examples:
        assert value_of(text, input=given) == json.loads(value)


def test_every_function_and_method_is_listed():
    names = {name.rpartition(".")[2] for name in [*FUNCTIONS, *METHOD_NAMES]}
    assert names - set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGE)))) == set()
