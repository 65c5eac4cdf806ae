"""Write the fixtures anew: `python -m tests.compatibility.write_fixtures`.

They stand for data that users already have. Once a format is released, a test that fails on them calls for a
reader that still takes them, not for this script.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from spectre import digest
from tests.compatibility.shop import lived_in, observe

FIXTURES = Path(__file__).parent / "fixtures"
ADDED_BY_SCHEMA = {2: ["activation"], 3: ["lifecycle", "events"], 4: ["skill_states"]}


def resealed(document):
    """A checkpoint with its sections' digests computed again."""
    sections = {name: part for name, part in document.items() if name not in ("schema_version", "digests")}
    return document | {"digests": {name: digest(part) for name, part in sections.items()}}


def in_schema(version, checkpoint):
    later = [name for since, names in ADDED_BY_SCHEMA.items() if since > version for name in names]
    document = json.loads(json.dumps({name: part for name, part in checkpoint.items() if name not in later}))
    if version < 4:
        for loop in document["loops"]:
            loop["branch_id"] = None
    if version in (2, 3):
        del document["activation"]["bindings"], document["activation"]["without_state"]
    return resealed(document | {"schema_version": version})


def write(name, data):
    (FIXTURES / name).write_text(json.dumps(data, separators=(",", ":")) + "\n")


def main():
    FIXTURES.mkdir(exist_ok=True)
    (FIXTURES / "store.sqlite").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder, lived_in(f"{folder}/spectre.db") as (acme, world):
        with closing(sqlite3.connect(f"{folder}/spectre.db")) as live:  # as a crash would leave it, leases and all
            live.execute("PRAGMA page_size = 1024")
            live.execute("VACUUM INTO ?", [str(FIXTURES / "store.sqlite")])
        write("observed.json", observe(acme))
        write("calls_in_flight.json", [call for call in world.calls if call[1] == "slow"])
        for version in range(1, 5):
            write(f"checkpoint-{version}.json", in_schema(version, acme.checkpoint()))


if __name__ == "__main__":
    main()
