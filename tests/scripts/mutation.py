"""Checks damaged scripts: `python -m tests.scripts.mutation COUNT [FIRST_SEED]`."""

import re
import sys
import traceback
import warnings
from collections import Counter
from keyword import iskeyword
from random import Random

from tests.scripts import test_language, test_skills
from tests.scripts.shop import make_shop
from tests.scripts.support import OPERATIONS, assert_in_script_terms

SOURCES = [test_skills.REFUND, *map(test_language.main, test_language.COMPLETES.values())]
WORDS = """each first parallel wait wait_any sleep infer call at_most think echo main print loop error None True 0 -1
    1e400 '' 'a' [] {} () ... f'{n}' [*given] {**given} *given **given _ lambda:0 (n:=1) (yield) given.pop() given[:]
    _half OperationError Decimal datetime.now() sorted range(3) (e for e in given) number(1)
    [number(e) for e in given]"""
WORDS = re.findall(r"\(e for.*?\)|\[number.*?\]|\S+", WORDS)
LINES = ["break", "continue", "return", "raise", "del n", "global n", "pass", "n += n", "given.sort(1)", "import json"]
LINES += ["while n: n = echo(n)", "with n as a: pass", "a, *b, *c = n", "n.a[1:2] = n", "class n: pass", "n: int"]
LINES += ["infer(think, f'{n}', n)", "each(main, given)", "def f(): pass", "assert n, n", "raise n from n"]
_TOKEN = re.compile(r"""f?"[^"\n]*"|\w+|\S""")


def mutated(random):
    source = random.choice(SOURCES)
    for _ in range(random.choice([1, 1, 2, 3])):
        tokens, lines, roll = list(_TOKEN.finditer(source)), source.split("\n"), random.random()
        operands = [token for token in tokens if re.match(r"""[\w"]""", token[0]) and not iskeyword(token[0])]
        if roll < 0.6:
            token, other = random.choice(operands), random.choice([random.choice(WORDS), random.choice(operands)[0]])
        elif roll < 0.7:
            token, other = (
                random.choice(tokens),
                random.choice(["", random.choice(tokens)[0], "\0", "\ud800", "é", "\f"]),
            )
        else:
            at = random.randrange(len(lines))
            margin, line = re.match(" *", lines[at])[0], random.choice([random.choice(LINES), random.choice(lines)])
            lines[at : at + random.randrange(2)] = [margin + line.strip()]
            source = "\n".join(lines)
            continue
        source = source[: token.start()] + other + source[token.end() :]
    return source


def check_mutants(seeds):
    """How many had each verdict. Each that `raised` is printed."""
    agent, verdicts = make_shop(), Counter()
    for name in OPERATIONS:
        agent.operation(name, side_effect="idempotent")(lambda value: value)
    for seed in seeds:
        source = mutated(Random(seed))
        try:
            result = agent.check_script(source)
            if [problem.code for problem in result.problems] != ["invalid_encoding"]:
                assert_in_script_terms(result.problems + result.warnings, source)
            if result.ok:  # whatever is a script is also Python
                with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                    compile(source, "script", "exec")
            verdicts["accepted" if result.ok else "refused"] += 1
        except Exception:
            verdicts["raised"] += 1
            print(f"Seed {seed}:\n{source}\n{traceback.format_exc()}", flush=True)
    return verdicts


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    print(found := check_mutants(range(first, first + count)))
    sys.exit(found["raised"] > 0)
