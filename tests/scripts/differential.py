"""Compares random scripts with Python itself: `python -m tests.scripts.differential COUNT [FIRST_SEED]`."""

import json
import sys
import traceback
from collections import Counter
from datetime import datetime
from decimal import Decimal
from multiprocessing import Pool
from time import process_time

from spectre import Invalid, Skill
from tests.scripts.generator import INPUT, Generator
from tests.scripts.support import Run, assert_in_script_terms, make_agent, run_in_python

AGENT = make_agent()
REFUSALS = {"shared_change", "unassigned_variable", "syntax", "too_costly"}
CERTAIN_FAILURES = {"wrong_type", "path_missing", "unwritable_path", "too_many_items", "formula_failed"}
"""What the check may refuse of a script that compiles. Such a script is run all the same."""
BATCH = 50


def compare(source, seed=0):
    """What became of a script: `refused`, `refused as it ran`, or how it ended, which is as in Python."""
    try:
        skill = Skill.from_script(source)
    except Invalid as error:
        assert_in_script_terms(error.problems, source)
        assert [problem for problem in error.problems if problem.code not in REFUSALS] == []
        return "refused"
    checked = AGENT.check(skill)
    assert_in_script_terms(checked.problems + checked.warnings, source)
    assert [problem for problem in checked.problems if problem.code not in CERTAIN_FAILURES] == []
    run = Run(skill, "main", INPUT, seed=seed)
    assert run.loop.steps <= checked.bounds.steps
    made = Counter(name for name, _ in run.world.calls if name != "wait")
    assert all(count <= checked.bounds.calls[name] for name, count in made.items())
    if run.outcome == ["raised", None] or run.outcome[:2] in (["failed", "too_large"], ["failed", "too_costly"]):
        return "refused as it ran"
    arguments = json.loads(json.dumps(INPUT))
    arguments |= {"price": Decimal(INPUT["price"]), "when": datetime.fromisoformat(INPUT["when"])}
    calls, outcome = run_in_python(source, arguments)
    # As text, so that the order of keys counts, and 1 is not 1.0 or True.
    assert [json.dumps(call) for call in run.world.calls] == [json.dumps(call) for call in calls]
    if outcome[0] == "raised" and "add(b=" in source:  # of two keywords that raise, the first by name is reported
        assert run.outcome[0] == "raised"
    else:
        assert json.dumps(run.outcome) == json.dumps(outcome), run.loop.error
    return outcome[0]


def compare_many(seeds):
    """How many had each verdict. Each that `differs` is printed."""
    verdicts = Counter()
    for seed in seeds:
        source = Generator(seed).script()
        try:
            verdicts[compare(source, seed)] += 1
        except Exception:
            verdicts["differs"] += 1
            print(f"Seed {seed}:\n{source}\n{traceback.format_exc()}", flush=True)
    return verdicts


def _timed(seeds):
    began = process_time()
    return compare_many(seeds), process_time() - began


def main(count, first=0):
    seeds, verdicts, seconds = range(first, first + count), Counter(), 0
    with Pool() as pool:
        for more, spent in pool.imap_unordered(_timed, [seeds[at : at + BATCH] for at in range(0, count, BATCH)]):
            verdicts, seconds = verdicts + more, seconds + spent
            if (done := verdicts.total()) % 1_000 == 0 or done == count:
                shares = ", ".join(f"{name} {number / done:.1%}" for name, number in verdicts.most_common())
                print(f"{done:,} scripts, {done / seconds:.1f} in a second of CPU time: {shares}", flush=True)
    return f"{verdicts['differs']} differ from Python" if verdicts["differs"] else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
