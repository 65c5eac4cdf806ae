"""What is refused, where, and what the author is told to write. In each case, a « stands where a problem is."""

import ast
import re

import pytest

from spectre import Authority, Invalid, Skill
from spectre.formulas import tree
from spectre.formulas.retelling import as_written
from spectre.formulas.scripting import SCRIPT_FUNCTIONS
from tests.scripts.shop import make_shop, script
from tests.scripts.support import assert_in_script_terms

SHOP = make_shop()


def unmarked(text):
    """The script, and the line and column of each mark."""
    lines = script(text).split("\n")
    places = [
        (number, found.start() + 1 - before)
        for number, line in enumerate(lines, 1)
        for before, found in enumerate(re.finditer("«", line))
    ]
    return "\n".join(lines).replace("«", ""), places


def assert_told(text, said, authority=None):
    source, places = unmarked(text)
    result = SHOP.check_script(source, authority=authority)
    assert_in_script_terms(result.problems + result.warnings, source)
    assert [(problem.line, problem.column) for problem in result.problems] == places, result.problems
    for problem, words in zip(result.problems, said, strict=True):
        assert words in problem.message
    assert not result.ok


def cases(*rows):
    return pytest.mark.parametrize(("text", "said"), [(text, said) for text, *said in rows], ids=lambda x: str(x)[:30])


@cases(
    ("def main():\n    return«\u00a01", "non-breaking space"),
    ("def main(): pass\n«main()", "move this into a `def`"),
    ("def main(): pass\n«def main(): pass", "defined twice; rename one"),
    ("«class Order: pass\ndef main(): return Order(id=1)", "use a dict for a record"),
    ("«async def main(): return «await echo(1)", "write a plain `def`", "no `await`; take it out"),
    ("@«cache\ndef main(*«more): return more", "no decorator", "take a list or a dict"),
    ("«# def main(\ndef _helper(): pass", "one whose name does not begin with _"),
    ("def main(): return _a()\ndef _a(): return «_b()\ndef _b(): «_a()", "write a loop", "write a loop"),
    ("def main(xs): return each(«main, xs)", "no recursion"),
    ("def main(): «_h(1, 2), «_h(), «_h(z=1)\ndef _h(y): pass", "write _h(y)", "needs 'y'", "has no 'z'"),
    ("def main(): return «_h\ndef _h(): pass", "call it, as in _h(...)"),
    ("A = «echo(1)\nB = «C\nC = «uuid4()\ndef main(): pass", "inside the `def`", "move it up", "in a `def`"),
    ("def main(t: «timedelta, d: dict[«int, str], q: «'int'): pass", "seconds", "dict[str, ...]", "unquoted"),
    ("def main(v: «Decimal | date): pass", "give one"),
    ("import «re, json\nfrom os import «path\ndef main(): pass", "methods of strings", "operations"),
    ("def main(): pass\ndef _unused(): return «missing", "no 'missing'"),
)
def test_the_top_level(text, said):
    assert_told(text, said)


@cases(
    ("return [e for e in [(«x := 1)]]", "assign first"),
    ("for y in (echo(e) for e in [1, («x := 2)]): pass", "assign first"),
    ("for y in (e for e in (f for f in [(«x := 1)])): pass", "assign first"),
    ("parallel(*[echo(e) for e in [(«x := 1)]])", "assign first"),
    ("first(*[echo(e) for e in [(«x := 1)]])", "assign first"),
    ("for y in ((«e := echo(e)) for e in [1]): pass", "another name"),
    ("for y in (e for e in [1] if («e := 2)): pass", "another name"),
    ("return [[(«e := 1) for f in xs] for e in xs]", "another name"),
    ("def unused(y, «y): pass", "rename one"),
    ("def main(y, *, «y): pass", "rename one"),
    ("try: echo(1)\n«except: pass\nexcept ValueError: pass", "move it to the end"),
    ("match x:\n    case «_: pass\n    case «y: pass\n    case 'a': pass", "to the end", "to the end"),
    ("match x:\n    case «f'a': pass", "compare with `if`"),
    ("«__debug__ = dict(«__debug__=1)", "choose another", "choose another"),
    ("y = {}\n«y.__debug__ = 1", "choose another"),
    ("import «json as __debug__", "choose another"),
    ("«from typing import *", "move it to the top"),
    ("import json\n«from __future__ import annotations\ndef main(): pass", "move it up"),
    ("'Words.'\nfrom __future__ import annotations, «braces\ndef main(): pass", "take it out"),
)
def test_what_python_parses_but_would_not_compile(text, said):
    ast.parse(source := unmarked(text)[0])
    with pytest.raises(SyntaxError):
        compile(source, "script", "exec")
    assert_told(text, said)


@cases(
    ("«print(x)", "return what you want to show"),
    ("y = «open(x).read()", "only through operations"),
    ("«re.match('a', x), «random.random()", "methods of strings", "uuid4()"),
    ("«eval(x), «__import__(x), «getattr(x, x)", "write the code itself", "write the code itself", "getattr"),
    ("return list(«map(max, xs, xs)), «Counter(a=1)", "comprehension", "get(key, 0)"),
    ("«time.sleep(1)", "write sleep(seconds)"),
    ("refund(order_id=x, «amount_cents=Decimal(x))", "convert it with float() or int()"),
    ("«time.convert(x)", "call('time.convert', ...)"),
    ("«refund(x, 5)", "write refund(first=..., second=...)"),
    ("«echo(x, more=1), «echo(*xs)", "only keywords", "only keywords"),
    ("call(«x, 1)", "choose among several with `if`"),
    ("echo = 1\n«echo(2)", "rename it, or write call('echo', ...)"),
    ("return «'%s' % x, «x.format(1)", "f-string", "f-string"),
    ("total = 1\nreturn «totl", "did you mean 'total'?"),
    ("return «state, «last_result", "assign it first", "assign it first"),
    ("return 'é€', «nope", "no 'nope'"),
    ("y = «zip(xs, xs)\nz = «(a for a in xs)", "list(...)", "[square brackets]"),
    ("«y = {x: 1}.keys()", "list(...)"),
    ("sorted(xs, key=«lambda a: echo(a))", "get the values first"),
    ("return «(x", "never closed"),
    ("if x«\n    pass", "write valid Python 3.11"),
)
def test_calls_and_expressions(text, said):
    assert_told(text, said)


@cases(
    ("try:\n    echo(1)\nfinally:\n    «echo(2)", "write `except Exception:` with the clean-up"),
    ("«with x as f:\n    y = f.name\nreturn y", "one after the other"),
    ("if x:\n    «def inner(): pass\ninner()", "move it to the top"),
    ("«global count\ncount += 1", "return the new one"),
    ("«yield 1", "build a list"),
    ("«break", "write `return`"),
    ("«raise", "write raise OperationError(code)"),
    ("raise «Missing('a')", "told apart by its `code`"),
    ("raise «OperationError('')", "short_code"),
    ("raise «OperationError('wait_timeout')", "choose another"),
    ("try:\n    echo(1)\nexcept «ValueErorr:\n    pass", "did you mean 'ValueError'?"),
    ("try:\n    echo(1)\nexcept Exception as e:\n    «return e.args", "use e.code, e.message, e.details or str(e)"),
    ("match xs:\n    case «[a, *b]:\n        return a, b", "test anything else with `if`"),
    ("«xs[:1] = []", "build the new list"),
    ("if x:\n    y = 1\nreturn «y", "first write y = None"),
    ("for y in xs:\n    pass\nreturn «y", "may have no value"),
    ("try:\n    y = echo(1)\nexcept OperationError:\n    return «y", "may have no value"),
    ("del x\nreturn «x", "may have no value"),
    ("ys = xs\n«ys.append(x)\nreturn xs", "'xs' may hold it too"),
    (
        "o = find_order(x)\nfor line in sorted(o.lines, key=len):\n    «line['count'] = 2\nreturn o",
        "x = {**x, key: value}",
    ),
    ("rows = [[]] * 2\n«rows[0].append(1)", "held in two places"),
    ("d = {'a': []}\ne = d['a']\nd['a'] = [2]\nlog = [e]\n«e.append(1)\nreturn d, log", "in place"),
    ("d = {'a': []}\ne = d['a']\nif x: d['a'] = [2]\n«e.append(1)\nreturn d", "in place"),
    ("rows, row = [[1]], 0\nfor row in rows:\n    «row.append(1)\nreturn row, rows", "in place"),
    ("«xs.append([xs])\nreturn xs", "inside itself"),
    ("rows = [{}]\n«rows[0]['a'] = rows[0]\nreturn rows", "inside itself"),
    ("ys = xs\n«xs.append(ys)\nreturn xs", "inside itself"),
    ("SEEN = []\ndef main(): «SEEN.append(1)", "`SEEN` cannot be changed in place, since it may be a constant"),
    ("def main(): _h()\ndef _h(seen=[]): «seen.append(1)", "a default"),
    ("def main(xs): each(_h, xs)\ndef _h(x): «x.append(1)", "passed through each"),
    ("for y in xs:\n    «xs.remove(y)", "for x in list(items)"),
    ("for y in «(echo(a) for a in xs for _ in xs):\n    pass", "put list(...) around it"),
)
def test_statements(text, said):
    assert_told(text, said)


@cases(
    ("for y in at_most(«len(xs), xs): pass", "write a whole number"),
    ("for y in «at_most(xs): pass", "write at_most(50, items)"),
    ("«for y in range(2_000_000_000): pass", "write a smaller number"),
    ("each(«len, xs)", "write each(send, items)"),
    ("each(lambda y: echo(«echo(y)), xs)", "makes one call"),
    ("each(echo, xs, concurrency=«0, collect=«x)", "whole number", "True or False"),
    ("parallel(echo(1), «2)", "write parallel(f(x), g(y))"),
    ("first(echo, «at_most(21, xs))", "at most 20 items"),
    ("first(«*[echo(a) for a, b in xs])", "first(f, items) for a list"),
    ("first(*[echo(«echo(a)) for a in xs])", "move the rest into a `def`"),
    ("first(*[find_order(a) for a in xs])[1].total, first(«ech, xs)", "'echo'"),
    ("orders = each(find_order, xs)\nfirst(*[echo(«order.totl) for order in orders])", "`order` has no 'totl'"),
    ("«first()", "write first(f(x), g(y))"),
    ("wait(«x, int)", "put what varies in its payload"),
    ("wait('a', timeout=1, until=«datetime.now())", "take one out"),
    ("«wait_any(xs)", 'as in wait_any({"yes": bool, "no": str})'),
    ("«wait('a', within=3)", "timeout=, until=, continues="),
    ("infer(think, «x)", "put what varies in its braces"),
    ("infer(think, «'Hello {{name}}')", "single braces"),
    ("infer(think, 'Hello', risk=«x)", "write it out"),
    ("infer(think, 'Hello', risk=«'wild')", "not one of low, medium, high"),
)
def test_the_forms(text, said):
    assert_told(text, said)


@cases(
    ("«fnd_order(x)", "did you mean 'find_order'?"),
    ("each(«ech, xs), parallel(echo(1), «git.stats())", "'echo'", "'git.status'"),
    ("«think(x), infer(«echo, 'Hello')", "write infer(operation, prompt, input)", "call it directly"),
    ("find_order(«1)", "must be a string"),
    ("«refund(order_id=x)", "'amount_cents' in the input of 'refund' is missing"),
    ("refund(order_id=x, «amount_cents=x, «more=1)", "must be an integer", "not allowed"),
    (
        "o = find_order(x)\nreturn {\n    'id': o.id,\n    'sum': «o.totl,\n}",
        "`o` has no 'totl'; did you mean 'total'?",
    ),
    ("return «find_order(x).totl", "`find_order(...)` has no 'totl'"),
    ("for line in find_order(x).lines:\n    echo(«line.skew)", "`line` has no 'skew'"),
    ("def main(x): _h(x), _h(x)\ndef _h(x):\n    o = find_order(x)\n    return «o.idd", "`o` has no 'idd'"),
    ("def main(xs): each(_h, xs)\ndef _h(x): return «find_order(x).idd", "did you mean 'id'?"),
    ("each(lambda n: echo(«n.id), [1])", "`n` is an int"),
    ("o = find_order(x)\nif x and «o.total > '10.00': pass", "write `Decimal(o.total)`"),
    ("d = {'a': Decimal(1)}\nreturn «d['b']", "`d` has no 'b'; it has 'a'"),
    ("o = find_order(x)\n«o.lines.add(1)", "`o.lines` cannot be changed so; add() is for sets"),
    ("def main(x): _h(x)\ndef _h(x):\n    o = find_order(x)\n    «o.id.append(1)", "`o.id` is a string"),
    ("for n in «find_order(x).total_cents: pass", "cannot be looped over"),
    ("«a, b = 1, 2, 3", "`(a, b)` takes 2 values, and is given 3"),
    ("return «max(find_order(y).lines for y in xs) + 1", "`max(...) + 1` fails"),
    ("«each(echo, [1, 2, 3], max_items=2)", "more items than the bound of 2"),
    ("def main(n: int) -> str: «return n", "the returned value is an integer"),
    ("«raise OperationError(xs)", "the error's code is a list"),
    ("return «timedelta(days=1)", "total_seconds()"),
    ("wait('a', timeout=«x)", "timeout= takes seconds or a timedelta"),
    ("wait('a', until=«x)", "until= takes a datetime"),
    ("sleep(«x)", "sleep() takes seconds"),
    ("return «[date.today().isocalendar()[1]][1]", "`[date.today().isocalendar()[1]]` has no item 1"),
    ("return «[len(Counter(xs))][1]", "`[len(Counter(xs))]` has no item 1"),
)
def test_what_the_check_finds_is_in_the_scripts_terms(text, said):
    assert_told(text, said)


@pytest.mark.parametrize("name", SCRIPT_FUNCTIONS)
def test_no_function_of_the_compilers_own_is_shown_by_its_name(name):
    calls = [tree.Call(name, (tree.Constant("a"),) * arguments, ()) for arguments in range(5)]
    assert any(as_written(call, str, (), {}) != call for call in calls)


@pytest.mark.parametrize(
    ("limits", "text", "words"),
    [
        ({"operations": ["echo"]}, "echo(«find_order(x))", "does not allow the operation 'find_order'"),
        ({"side_effects": ["none"]}, "«refund(order_id=x, amount_cents=1)", "'refund'"),
        ({"max_calls": {"echo": 3}}, "for y in xs[:4]:\n    «echo(y)", "can be called 4 times"),
        ({"max_calls": {"echo": 3}}, "def main(xs): «each(_h, xs[:4])\ndef _h(x): echo(x)", "can be called 4 times"),
        ({"formulas": False}, "echo(«x + 'a')", "does not allow computing"),
        (
            {"budget": {"steps": 10}, "require_sufficient_budget": True},
            "«def main(xs):\n    echo(1)\n    for x in xs[:20]:\n        echo(x)",
            "longest loop is at line 3",
        ),
    ],
)
def test_the_authority(limits, text, words):
    assert_told(text, [words], Authority(**limits))


def test_children_that_nest_too_deeply():
    helpers = "".join(f"def _h{at}(x): each(_h{at + 1}, [x])\n" for at in range(18))
    source = f"def main(x): _h0(x)\n{helpers}def _h18(x): pass\n"
    problems = SHOP.check_script(source).problems
    assert_in_script_terms(problems, source)
    assert problems and all("16" in problem.message for problem in problems)


def test_the_problems_of_every_pass_come_at_once():
    text = """
        import «random
        def main(x: str, xs: list[str]):
            order = find_order(x)
            «print(order)
            chance = «random.random()
            if chance > 0.5:
                late = 1
            ys = xs
            «ys.append(x)
            refund(order_id=order.id, «amount_cents=order.id)
            «notify(«late + «nope)
            for y in xs[:4]:
                echo(«order.totl)
            return xs
    """
    said = ["import", "print", "uuid4", "in place", "an integer", "no operation", "no value", "no 'nope'", "'total'"]
    assert_told(text, said)


def test_from_script_raises_with_the_compilers_problems():
    with pytest.raises(Invalid, match="the script has 2 problems\n  line 2, column 5: scripts have no 'print'"):
        Skill.from_script(script("print(1)\nreturn nope"))


def test_a_loop_with_no_bound_is_named():
    source, places = unmarked("«for y in xs: pass\n«while x: break\n«each(echo, xs)\nreturn [y for y in xs]")
    result = SHOP.check_script(source)
    assert [(each.line, each.column) for each in result.warnings] == places
    assert result.ok and all("1,000 passes; to set one" in each.message for each in result.warnings)
