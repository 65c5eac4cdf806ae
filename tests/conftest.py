import fcntl
import gc
import os
import shutil
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import find_binaries, quick_postgres
from tests.support.scratch import scratch_root
from tests.support.stores import Schemas, make_tables, new_schema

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
        gc.set_threshold(50_000)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Processes take turns at each file, so that on a fresh clone only the first has to compile it."""
    descriptor = os.open(collector.path, os.O_RDONLY)
    try:
        if isinstance(collector, pytest.Module):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        return (yield)
    finally:
        os.close(descriptor)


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


@pytest.fixture(scope="session")
def schemas(postgres):
    with closing(Schemas(postgres.url)) as schemas:
        yield schemas


@pytest.fixture(scope="session")
def empty_file(tmp_path_factory):
    return make_tables(str(tmp_path_factory.mktemp("empty") / "spectre.db"))


@pytest.fixture
def postgres_store(request, postgres):
    if request.node.get_closest_marker("new_store"):
        yield f"{postgres.url}?schema={new_schema()}"
    else:
        with request.getfixturevalue("schemas").empty() as location:
            yield location


@pytest.fixture
def sqlite_store(request, empty_file, tmp_path):
    if not request.node.get_closest_marker("new_store"):
        shutil.copy(empty_file, tmp_path)
    return str(tmp_path / "spectre.db")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The location of an empty store. A test that takes it runs on each kind."""
    return request.getfixturevalue(f"{request.param}_store")
