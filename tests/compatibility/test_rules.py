"""A rule that is new holds the loops that the release stored."""

import json
import shutil
from random import Random
from unittest.mock import patch

import pytest

from spectre import Authority, Runtime
from spectre.worker.dispatch import Dispatcher
from tests.rules import vault
from tests.rules.cheats import document, payments
from tests.rules.clerk import Clerk

pytestmark = pytest.mark.new_store


def trial(store, names):
    warden = vault.Warden()
    with Runtime(vault.vault(Authority(**vault.RULES)), str(store), deps=warden) as runtime:
        runtime.wait_idle()
        for name in names:
            Clerk(Random(name), runtime, warden, runtime.instance(name)).work(6)
    return warden


def test_no_loop_of_the_release_gets_round_a_rule(release, tmp_path):
    random, file = Random(0), tmp_path / "cheats.json"
    cheats = {f"tenant{number}": [document(random), {"ps": payments(random)}] for number in range(16)}
    for _, input in list(cheats.values())[::4]:
        input["ps"] = [{"amount": 900, "payee": "lost"}] * 3  # so that some are stored with a visit in doubt
    file.write_text(json.dumps(cheats))
    (folder := tmp_path / "sound").mkdir()
    statuses = release.run("leave_cheats", folder / "spectre.db", vault.__file__, file)
    assert {"running", "waiting", "blocked"} <= set(statuses)
    faulty = shutil.copytree(folder, tmp_path / "faulty")

    warden = trial(folder / "spectre.db", cheats)
    assert (warden.breaches, warden.tally["approved calls"] > 0) == ([], True)
    with patch.object(Dispatcher, "_rules_on", lambda dispatcher, name: dispatcher._authority.rules_on(name)):
        assert trial(faulty / "spectre.db", []).breaches  # with only the rules that a loop began under
