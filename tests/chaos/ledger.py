"""The outside ledger, in files, for processes that may be killed or stopped at any instant."""

import json
import os
from contextlib import suppress

from tests.simulation.ledger import Fact, Ledger


class FileLedger(Ledger):
    """Each change is one system call, so there is no lock for a stopped process to hold."""

    def __init__(self, folder):
        self._fates, self._path = folder / "fates", folder / "facts"
        self._fates.mkdir(exist_ok=True)
        self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def close(self):
        os.close(self._file)

    def note(self, fact):
        os.write(self._file, f"\n{json.dumps(fact)}".encode())

    def facts(self):
        facts = []
        for line in self._path.read_text().splitlines():
            with suppress(json.JSONDecodeError):  # a kill can cut a write short, before what it announces
                facts.append(Fact(*json.loads(line)))
        return facts

    def effects(self):
        """How many attempts have had their fate decided."""
        return len(os.listdir(self._fates))

    def decide(self, attempt, fate):
        with suppress(FileExistsError):
            os.symlink(fate, self._fates / attempt)
        return os.readlink(self._fates / attempt)
