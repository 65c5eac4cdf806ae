import gc
import os
import secrets

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import find_binaries, quick_postgres
from tests.support.scratch import scratch_root

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", scratch_root())


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and the tests last to the end, so the garbage collector need not go through them again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_sessionfinish(session):
    """CI installs everything, so there a skipped test is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("SPECTRE_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def postgres():
    if find_binaries() is None:
        pytest.skip("PostgreSQL's initdb is not installed")
    with quick_postgres() as server:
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
