from spectre import Agent, Runtime
from tests.support.building import call, program


def test_every_activation_is_kept_and_survives_a_checkpoint(store):
    agent = Agent("test", builtins=True)
    with Runtime(agent, store) as runtime, Runtime(agent, ":memory:") as elsewhere:
        acme = runtime.instance("acme")
        a, b = (runtime.publish(program(call("a", "core.value"), version=version)) for version in (1, 2))
        made = [acme.activate(candidate, provenance=n) for n, candidate in enumerate([a, b, a])]
        assert acme.activations() == made[::-1]
        assert acme.activations(before=3, limit=1) == [made[1]]
        assert elsewhere.restore(acme.checkpoint()).activations() == made[::-1]
