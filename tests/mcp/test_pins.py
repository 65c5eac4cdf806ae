import pytest

from spectre import Invalid
from spectre.mcp.pins import read_pins


@pytest.mark.parametrize("damaged", ["not JSON", '{"tools": []}'])
def test_a_damaged_file_of_pins_is_named(tmp_path, damaged):
    (file := tmp_path / "pins.json").write_text(damaged)
    with pytest.raises(Invalid, match=r"pins\.json.*restore it"):
        read_pins(file)
