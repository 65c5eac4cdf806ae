import json
import secrets
import shutil
from functools import cached_property

import psycopg
import pytest

from tests.compatibility.release import Release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


class Filled:
    """A store as a released worker left it when it was killed. Tests work on copies."""

    def __init__(self, release, folder, postgres):
        self._release, self._folder, self._postgres = release, folder, postgres
        self._original = f"filled_{secrets.token_hex(6)}"
        self.left = release.run("fill", self._make(self._original), release.shop)
        """The `refs` that it published, and the `effects` and `shop_calls` that it made."""

    def copy(self):
        return self._make(f"copy_{secrets.token_hex(6)}", self._original)

    def empty(self):
        """A place for a new store of the same kind."""
        return self._make(f"empty_{secrets.token_hex(6)}")

    @cached_property
    def released(self):
        """What the release `read` in a copy, what is `inside` its loops, and how it `finished` them.

        `restored` is how it finished them after restoring their checkpoints.
        """
        effects = self._folder / "effects.json"
        effects.write_text(json.dumps(self.left["effects"]))
        return self._release.run("read_and_finish", self.copy(), self._folder / "restored.db", effects)

    def _make(self, name, original=None):
        if self._postgres:
            with psycopg.connect(self._postgres.url, autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name} TEMPLATE {original or 'template0'}")
            return f"{self._postgres.url.rpartition('/')[0]}/{name}"
        if original:
            shutil.copytree(self._folder / original, self._folder / name)  # with its write-ahead log
        else:
            (self._folder / name).mkdir()
        return str(self._folder / name / "spectre.db")


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def filled(request, release, tmp_path_factory):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return Filled(release, tmp_path_factory.mktemp("filled"), postgres)
