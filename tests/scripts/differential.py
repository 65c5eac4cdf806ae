"""Compares random scripts with Python itself: `python -m tests.scripts.differential COUNT [FIRST_SEED]`."""

import json
import sys
from collections import Counter
from datetime import datetime
from decimal import Decimal

from spectre import Invalid, Skill
from tests.scripts.generator import INPUT, Generator
from tests.scripts.support import Run, make_agent, run_in_python

AGENT = make_agent()
REFUSALS = {"shared_change", "unassigned_variable", "syntax"}
CERTAIN_FAILURES = {"wrong_type", "path_missing", "too_many_items", "formula_failed"}
"""What the check may refuse of a script that compiles. Such a script is run all the same."""


def compare(source, seed=0):
    """What became of a script: `refused`, `refused as it ran`, or how it ended, which is as in Python."""
    try:
        skill = Skill.from_script(source)
    except Invalid as error:
        assert {problem.code for problem in error.problems} <= REFUSALS, [
            p for p in error.problems if p.code not in REFUSALS
        ]
        return "refused"
    checked = AGENT.check(skill)
    assert {problem.code for problem in checked.problems} <= CERTAIN_FAILURES, checked.problems
    run = Run(skill, "main", INPUT, seed=seed)
    arguments = json.loads(json.dumps(INPUT))
    arguments |= {"price": Decimal(INPUT["price"]), "when": datetime.fromisoformat(INPUT["when"])}
    if run.outcome == ["raised", None] or run.outcome[:2] in (["failed", "too_large"], ["failed", "too_costly"]):
        return "refused as it ran"
    calls, outcome = run_in_python(source, arguments)
    # As text, so that the order of keys counts, and 1 is not 1.0 or True.
    assert [json.dumps(call) for call in run.world.calls] == [json.dumps(call) for call in calls]
    if outcome[0] == "raised" and "add(b=" in source:  # of two keywords that raise, the first by name is reported
        assert run.outcome[0] == "raised"
    else:
        assert json.dumps(run.outcome) == json.dumps(outcome), run.loop.error
    assert run.loop.steps <= checked.bounds.steps
    made = Counter(name for name, _ in calls if name != "wait")
    assert all(count <= checked.bounds.calls[name] for name, count in made.items())
    return outcome[0]


def compare_many(seeds):
    verdicts = Counter()
    for seed in seeds:
        source = Generator(seed).script()
        try:
            verdicts[compare(source, seed)] += 1
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source}")
            raise
    return verdicts


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    print(dict(compare_many(range(first, first + count))))
