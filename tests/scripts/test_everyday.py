"""Everyday Python. Each piece does what Python does, or the refusal says what to write."""

import re

import pytest

from spectre.formulas.functions import CONSTANTS, FUNCTIONS
from spectre.formulas.methods import ATTRIBUTES, METHOD_NAMES
from spectre.scripts.page import language_page
from spectre.scripts.vocabulary import CHANGING_METHODS
from tests.scripts import differential
from tests.scripts.test_language import main
from tests.scripts.test_refusals import assert_told

ACCEPTED = r"""
return list(dict.fromkeys(given + given)), dict.fromkeys("ab", 0)
d = dict.fromkeys("ab", 0); d["a"] += price; return d
return pow(n, 2), repr(label), format(price, ",.2f"), chr(ord("a") + n)
return price.scaleb(-2), price.copy_abs(), price.sqrt(), price.to_integral(), price.max(1), price.adjusted()
return math.sqrt(n), math.prod(given), math.isclose(0.1 + 0.2, 0.3), min(math.inf, n), math.gcd(n, 6)
import statistics; m = statistics.mean([price, price * 2]); return m, statistics.median([1, n, 4, 9])
import statistics\ntry: statistics.mean([])\nexcept ValueError: return "none"
from itertools import chain; return list(chain(given, [price])), list(chain.from_iterable([given, given]))
from itertools import pairwise\nfor a, b in pairwise(given): log(b - a)
import itertools; out = []; out.extend(itertools.accumulate(given)); return out
from itertools import product, combinations; return list(product("ab", given)), list(combinations(given, 2))
from itertools import islice, zip_longest; return list(islice(zip_longest(given, "a", fillvalue=0), 2))
return min([when.date(), date.max]), datetime.min.year
return list(map(str, given)), ", ".join(map(str.title, ["a b"])), sum(map(lambda e: e * n, given))
return list(map(number, given)), list(map("-".join, ["ab"]))
return list(filter(None, [0, n])), next(filter(lambda e: e > 1, given), None), list(map(str, filter(bool, given)))
item1 = 5; return list(map(lambda e: e + item1, map(abs, given)))
e = 9\nfor text in map(str, filter(lambda e: number(e), given)): log([text, e])\nelse: log(e)
try:\n    for e in (6 // e for e in [2, 0]): log(e)\nexcept ZeroDivisionError: return 1
a, b = map(int, "1:2".split(":")); return a + b
return "{} of {:>6.2f}{{}}".format(n, price), "{1}{0}{1!r}".format(number(1), number(2)), "{a}".format(a=label)
T = "Dear {name}, {sum:,}"\ndef main(): return T.format(name=label, sum=n), T.format(**{"name": 1, "sum": 2000})
try: return "{a}".format(**record())\nexcept KeyError: return "{}".format("{}".format(n))
from operator import itemgetter; rows = records(); return sorted(rows, key=itemgetter("n", "tags")), list(map(itemgetter("n"), rows))
pairs = zip(given, "abc")\nreturn list(pairs)
big = (e for e in given if e)\ntwice = (e * 2 for e in big)\nreturn sum(twice)
d = {"a": 1}\nentries = d.items()\nfor k, v in entries: log([k, v])
double = lambda e: e * 2; return double(n), [double(e) for e in given], sorted(given, key=double)
k = 1; far = lambda e: abs(e - k); k = 3; return sorted(given, key=far), far(0), list(map(far, given))
out = []\ndef note(e, times=2):\n    out.append(number(e) * times)\nnote(1); note(2, times=n); return out
def one(e): return e + n\ndef two(e): return one(e) * 2\nreturn two(1), each(two, given)
def outer(a):\n    def inner(b): return a + b + n\n    return inner(1)\nreturn outer(2)
from collections import defaultdict\ng = defaultdict(list)\nfor e in given: g[str(e % 2)].append(e)\nlog(g["z"]); return {"g": g}
from collections import defaultdict\nt = defaultdict(Decimal)\nfor e in given: t[str(number(e))] += price\nreturn dict(t), len(t)
import collections\nt = collections.defaultdict(lambda: {"n": 0, "s": set()})\nfor e in "aba": t[e]["n"] += 1; t[e]["s"].add(1)\nreturn t
from collections import defaultdict\nt = defaultdict(int); t["a"] = 2; t["b"] += t["c"] + t["a"]; return sorted(t.items()), "z" in t
from collections import defaultdict\nt = defaultdict(int); t["a"] += 2; t["b"] += 1\nfor k in t: log(t[k])\nreturn sorted(t, key=lambda k: t[k]), {k: t[k] for k in sorted(t)}
from collections import defaultdict\nt = defaultdict(int); t["a"] += 2\nfor k in list(t): k += "x"; log(t[k])\nfor k in list(t): t.pop(k); log(t[k])\nreturn t
from collections import Counter; c = Counter("abb"); c["z"] += n; return c["q"], c.most_common(2), c.most_common(n), c.total(), c
from collections import Counter; return Counter(e % 2 for e in given).most_common(), dict(Counter(map(str, given)))
from collections import Counter; c = Counter(number(e) for e in given); return [k for k in c if c[k] > 0], max(c, key=lambda k: c[k])
from collections import Counter; d = {"a": 1}; c = Counter(d); c["a"] += 1; return d, dict(c)
g = {"b": [2, 1], "a": [4, 3]}\nfor k, v in sorted(g.items()):\n    v.sort(); log([k, v])\nreturn g
g = {"b": [2, 1], "a": [4]}\nfor k, v in sorted(g.items(), key=lambda p: -len(p[1]))[:5]:\n    v.append(k); log(v)
y, w, _ = when.isocalendar(); return y, w, when.date().isocalendar().week, when.isocalendar()[:2]
return next(iter({"a": 1})), next(iter(given), None)
return next((e for e in given if number(e) > 2), None), next((number(e) for e in given if e > 99), label)
A, B = 1, 2\ndef main(): return A + B
rows = records()\nfor at, r in enumerate(rows, 1): r["at"] = at\nfor at, r in enumerate(rows, start=5): r["to"] = at\nreturn rows
from collections import Counter; c = Counter("aba"); return add(a=c, b={"c": c})
try: raise NotImplementedError("no")\nexcept RuntimeError as e: return str(e)
return "{:'>5}|{!r:\">9}".format(n, label)
from collections import Counter, defaultdict; c, bad, g = Counter(), [], defaultdict(list); c["a"] += 1; g["b"].append(n); return c, bad, g
rows = records()\nfor c in rows: c["n"] = 1\nreturn sorted(rows, key=lambda c: c.n)
log(1); log(2); return first(*[flaky(e) for e in given]), first(*(add(a=e, b=n) for e in given[:5] if e))
def half(e): return flaky(e) * price\nlog(1); log(2); return first(half, given, max_items=20), first(lambda e: log(e * 2), [price])
try: first(number, given[:0])\nexcept ValueError: return first(number, numbers() + [1])
rows = [{"n": 1}, {"n": 2}]; rows[0]["n"] = 3; return first(*[number(r.n) for r in rows])
rows = records()\nfor r in rows: r["n"] = 7\nfor e in given:\n    r = record(e); log(r)\nreturn rows
a, b = map(int, str(number(1) + 10)); return a + b
from collections import defaultdict; t = defaultdict(int); t["a"] += 2; t["b"] += 1; del t["a"]; return sorted(t, key=lambda k: t[k])
try: a, b = (6 // e for e in [1, 2, 3, 0] + given)\nexcept ValueError: a, b = map(abs, given[:2]); return a + b
t = defaultdict(int); t["a"] += 2\nfor k in list(t):\n    t["b"] += 1; log(t[k])\nreturn t
S = {"yes": int, "no": int}\ndef main(): return wait_any(S)
N = int | None\nM = N\ndef main(): return wait("a", M), _h(1)\ndef _h(e: list[N]): return e
for at in range(2): log(wait("a", int, timeout=5, continues=at > 0))
"""  # noqa: E501


@pytest.mark.parametrize("text", ACCEPTED.strip().split("\n"), ids=lambda text: text[-40:])
def test_it_does_what_python_does(text):
    source = main(text.replace(r"\n", "\n"))
    assert not differential.AGENT.check_script(source).problems
    assert differential.compare(source) == "completed"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("d = dict.fromkeys(xs, [])\n«d[x].append(1)\nreturn d", "held in two places"),
        ("for y in itertools.pairwise(xs):\n    «xs.append(y)", "for x in list(items)"),
        ("for y in «itertools.chain(xs, xs):\n    echo(y)", "put list(...) around it"),
        ("rows = [[1], [2]]\nfor a, b in itertools.pairwise(rows):\n    «b.append(1)\nreturn rows", "in place"),
        (
            "g = {'a': []}\nfor v in g.values():\n    «v.append(1)\n    «g.setdefault(x, [])\nreturn g",
            ["in place", "while a loop goes through it"],
        ),
        ("c = Counter(xs)\nd = «c\nreturn d[x]", "put dict(...) around it"),
        ("c = Counter(xs)\n«c.update(xs)", "counts[key] += 1"),
        ("def main(): return _h()\ndef _h():\n    d = defaultdict(int)\n    return «d", "dict(...)"),
        ("d = «defaultdict(lambda: x)", "setdefault"),
        ("g = «(y for y in xs)\nreturn list(g), list(g)", "[square brackets]"),
        ("g = «zip(xs, xs)\nfor y in xs:\n    echo(list(g))", "list(...)"),
        ("«def inner(): return x\nreturn [inner() for x in xs]", "move it to the top"),
        ("«def inner(y=x): return y\nreturn inner()", "move it to the top"),
        ("return «'{0.real}'.format(1)", "f-string"),
        ("return «'{} {}'.format(1)", "f-string"),
        ("return list(«itertools.groupby(xs))", "group in a dict"),
        ("return «Decimal(x).as_tuple()", "round(x, 2)"),
        ("return «Decimal(x).radix()", "compute it with"),
        ("T = {'a': «str}\ndef main(): return T", "annotation, a wait"),
    ],
)
def test_what_would_differ_is_refused(text, words):
    assert_told(text, [words] if isinstance(words, str) else words)


@pytest.mark.parametrize(
    "text",
    [
        "T0 = {'a': int}\n"
        + "".join(f"T{at + 1} = {{'a': T{at}, 'b': T{at}}}\n" for at in range(60))
        + "def main(x: T60): pass",
        "def main(g0):\n"
        + "".join(f"    g{at + 1} = (e for e in g{at})\n" for at in range(1_500))
        + "    return list(g1500)",
    ],
    ids=["types", "generators"],
)
def test_shorthands_cannot_multiply(text):
    assert {problem.code for problem in differential.AGENT.check_script(text).problems} & {"too_costly", "too_deep"}


def test_the_page_lists_all_that_exists_and_nothing_else():
    lists = language_page().partition("| These exist")[2].partition("\n\n")[0]
    listed = set()
    for group in re.findall(r"`([^`]+)`", lists):
        module, _, names = group.rpartition(": ")
        listed |= {f"{module}.{name}" if module else name for name in names.split()}
    fields = {name for names in ATTRIBUTES.values() for name in names}
    assert listed == {*FUNCTIONS, *CONSTANTS, *METHOD_NAMES, *CHANGING_METHODS, *fields, "isinstance"}
