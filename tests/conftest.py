import os
import secrets

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import Postgres, find_binaries

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_sessionfinish(session):
    """CI installs everything, so there a skipped test is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("SPECTRE_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def postgres():
    if find_binaries() is None:
        pytest.skip("PostgreSQL's initdb is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_store(postgres):
    return f"{postgres.url}?schema=test_{secrets.token_hex(6)}"


@pytest.fixture
def sqlite_store(tmp_path):
    return str(tmp_path / "spectre.db")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The location of an empty store. A test that takes it runs on each kind."""
    return request.getfixturevalue(f"{request.param}_store")
