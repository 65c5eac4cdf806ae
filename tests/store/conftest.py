import pytest

from tests.support.pgbouncer import PgBouncer, find_pgbouncer
from tests.support.proxy import Proxy
from tests.support.stores import new_schema


@pytest.fixture(params=["direct", "pgbouncer"])
def entrance(request, postgres):
    """What clients connect to: the server, or PgBouncer in transaction mode."""
    if request.param == "direct":
        yield postgres
    elif not find_pgbouncer():
        pytest.skip("PgBouncer is not installed")
    else:
        with PgBouncer(postgres) as pooler:
            yield pooler


@pytest.fixture
def schema():
    return new_schema()


@pytest.fixture
def proxy(entrance):
    with Proxy(entrance.port) as proxy:
        yield proxy
