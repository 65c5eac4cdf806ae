import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from spectre import Runtime
from spectre.server import create_app
from spectre.server.api import api
from tests.server.desk import BEARER, OPT_INS, TOKEN, fill, make_agent

CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]
# Schemathesis draws on the global generator, which Hypothesis has seeded.
pytestmark = pytest.mark.filterwarnings("ignore:Do not use the `random` module")


@pytest.fixture(scope="module")
def schema():
    with Runtime(make_agent(), ":memory:") as runtime:
        fill(runtime, "acme")
        app = create_app(runtime, token=TOKEN, allow=OPT_INS)
        yield schemathesis.openapi.from_asgi("/openapi.json", app, headers=BEARER)


def real_names(route, loop):
    """Generated names would only ever get 404."""
    real = {"instance": "acme", "id": loop, "skill": "desk", "work": "echo"}
    return {name: real[name] for name in route.param_convertors}


@pytest.mark.parametrize("route", api.router.routes, ids=lambda route: route.operation_id)
def test_generated_requests_get_only_documented_answers(schema, route):
    operation = schema[route.path][next(iter(route.methods))]
    paths = [*(real_names(route, loop) for loop in ("waiting", "blocked", "failed", "completed")), None]
    cases = [operation.as_strategy(mode, path_parameters=path) for mode in GenerationMode for path in paths]

    @settings(max_examples=40, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.one_of(cases))
    def send(case):
        if route.operation_id == "watch_loop":  # or it would last as long as its loop
            case.query = {**(case.query or {}), "timeout": 0}
        case.validate_response(case.call(headers=BEARER), checks=CHECKS)

    send()
