import secrets

import pytest

from tests.support.pgbouncer import PgBouncer, find_pgbouncer
from tests.support.proxy import Proxy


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
    return f"test_{secrets.token_hex(6)}"


@pytest.fixture
def proxy(entrance):
    with Proxy(entrance.port) as proxy:
        yield proxy
