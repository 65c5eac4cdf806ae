import pytest

from tests.chaos.trial import FAULTS, run_trial
from tests.support.pgbouncer import find_pgbouncer
from tests.support.postgres import find_binaries

needs_pgbouncer = pytest.mark.skipif(not find_pgbouncer(), reason="PgBouncer is not installed")


@pytest.mark.skipif(not find_binaries(), reason="PostgreSQL's initdb is not installed")
@pytest.mark.parametrize(
    "pooled", [pytest.param(False, id="direct"), pytest.param(True, id="pgbouncer", marks=needs_pgbouncer)]
)
def test_every_promise_holds_under_real_faults(pooled):
    breaches, tally = run_trial(250, pooled=pooled)
    assert breaches == []
    assert [name for name in (*FAULTS, "effects", "children", "loops completed") if not tally[name]] == []
