"""The examples' documents, as written, against the schemas that their Agents give to editors and models."""

import json
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from jsonschema_rs import Draft202012Validator

from spectre import Authority


@pytest.mark.parametrize(
    ("module_name", "file", "kind", "operation"),
    [
        ("examples.approval.app", "refund.yaml", "program", "refund"),
        ("examples.booking.app", "trip.yaml", "program", "cancel"),
        ("examples.paged_import.app", "import.yaml", "program", "save_price"),
        ("examples.web.mail", "signup.yaml", "program", "welcome"),
        ("spectre.cli.shop.app", "support.yaml", "skill", "refund"),
    ],
)
def test_an_example_fits_its_agents_schema_unless_an_operation_of_it_is_forbidden(module_name, file, kind, operation):
    module = import_module(module_name)
    agent, document = module.agent, yaml.safe_load(Path(module.__file__).with_name(file).read_text())

    def fits(document, authority=None):
        return Draft202012Validator(agent.schema(kind, authority=authority)).is_valid(document)

    result = agent.check(document)
    assert result.ok and not result.warnings
    assert fits(document) and fits(document, Authority(operations=list(agent.contracts)))
    assert not fits(document, Authority(operations=[name for name in agent.contracts if name != operation]))
    assert not fits(json.loads(json.dumps(document).replace(f'"{operation}"', '"wire_money"')))
