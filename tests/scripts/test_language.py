"""What is accepted does what Python does. Each script is run by both, on an engine that crashes."""

import pytest

from spectre import Invalid, Skill
from tests.scripts import differential
from tests.scripts.generator import INPUT, PARAMETERS
from tests.scripts.shop import script
from tests.scripts.support import Run


def main(text):
    return script(text.replace("def main():", f"def main({PARAMETERS}):"), PARAMETERS)


def run(text, **input):
    return Run(Skill.from_script(main(text)), "main", INPUT | input)


COMPLETES = {
    "one argument, keywords or none": "return [number(n), add(b=1, a=[price]), number(), call('is it?', when)]",
    "assignment": "a = b = n\na += (c := number(a))\na, *d = [*given, b]\n(e, f), g = (a, c), d\nreturn [e, f, g]",
    "an assignment that a shorthand moves into a comprehension": """
        texts = list(map(str, (ys := numbers(n))))
        pairs = zip((zs := given[:2]), texts)
        kept = [e for e in pairs]
        return [kept, "{}{}".format(a := number(n), a), ys, zs, a]
    """,
    "an inner def sees what a comprehension assigns": """
        a = 0
        def note(e):
            return add(a=e, b=a)
        seen = [note(e) for e in given if (a := e + n)]
        return [seen, [note(e) for e in [a for a in given]], a]
    """,
    "a tuple takes no assignment": "p = (n, [n])\ntry:\n    p[0] += 1\nexcept TypeError:\n    return p",
    "a guarded name before other cases": "match n:\n    case a if a < 0: return a\n    case _: return 'other'",
    "changes at any path": """
        r = {"a": {"xs": [3], "s": set(), "d": {}}}
        r["a"]["xs"].append(1)
        r.a.xs.extend(given)
        r.a.xs.sort(key=lambda e: -e)
        last = r.a.xs.pop()
        r.a.d.update({"k": 1}, j=2)
        r.a.s.add(n)
        r.a.d.setdefault(label, []).append(last)
        r.a.d["k"] += 5
        del r.a.d["j"]
        return r
    """,
    "a change that nothing else sees": "xs = given\nxs.append(1)\nreturn xs",
    "divmod": "euros, cents = divmod(n * 777, 100)\nreturn [euros, cents, divmod(price, 3), divmod(-7.5, n)]",
    "a starred parallel": "parallel(*[add(a=e, b=n) for e in given if e])\nreturn parallel(*[log(e) for e in 'ab'])",
    "an error that is kept": """
        last = None
        log([str(last), last is None, not last, last.code if last else 0])
        for _ in range(4):
            try:
                flaky(1)
            except OperationError as error:
                last = error
        try:
            if last:
                raise last
        except OperationError as again:
            return [again.code, f"{last}", last.details, last is not None]
    """,
    "None is no error": """
        last = None
        try:
            number(1)
        except OperationError as error:
            last = error
        try:
            raise last
        except TypeError:
            return 1
    """,
    "a generator that is unpacked": "a, b = (int(e) for e in '12')\nreturn a + b",
    "a name for an entry": """
        totals = {}
        for e in given:
            entry = totals.setdefault(str(e), {"n": 0, "seen": []})
            e += 1
            entry["n"] += number(e)
            seen = entry.seen
            seen.append(e)
            log(entry)
        one, other = "4", "0"
        a = totals[one]
        b = totals[other]
        a.n -= 1
        b.n += a.n
        return totals
    """,
    "a loop's item that is changed": """
        rows, groups = records(1), {"a": [1], "b": []}
        for row in rows:
            row["n"] += 1
        for at, row in enumerate(at_most(5, rows)):
            row.tags.append(at)
        for row in rows[:1]:
            del row["inner"]
        for key, group in groups.items():
            group.append(key)
        for group in groups.values():
            group.reverse()
        for row in rows:
            for tags in [row.tags]:
                log(tags)
        nested = [{"lines": [{"n": 1}, {"n": 2}]}]
        for order in nested:
            for line in order.lines:
                line.n *= 2
        out = []
        for new in records(2):
            new.n = 0
            out.append(new)
        return [rows, groups, nested, out, [row.n for row in rows]]
    """,
    "a lambda's parameter that has the name of a changed item": """
        rows = records(1)
        for row in rows:
            row["n"] = -row["n"]
        return sorted(rows, key=lambda row: row["n"])
    """,
    "a change of a copy": "for e in list(given):\n    given.remove(e)\nreturn given",
    "a helper's change": "def main():\n    _add(given)\n    return given\ndef _add(xs):\n    xs.append(1)",
    "if and match": """
        for e in given + [None, "a", True]:
            match e:
                case 0 | "a": log("first")
                case None: continue
                case other if other == 4: log(other)
                case _: break
            if e == 4: log(1)
            elif e: log(2)
            else: log(3)
    """,
    "loops with else": """
        while n < 5:
            n += 1
            for e in given:
                if e == n: break
            else:
                continue
            log(n)
        else:
            return n
    """,
    "order and short circuits": """
        a = number(1) + number(2) * number(3)
        b = number(4) and number(5) or number(6)
        c = number(7) < number(8) < number(9)
        d = {str(number(10)): number(11) if number(12) else number(13)}
        return [a, b, c, d, f"{number(14)}{number(15)}", any(number(e) for e in given)]
    """,
    "a failed operation": """
        for e in given:
            try:
                flaky(e)
            except OperationError as error:
                return [error.code, error.message, error.details, f"{error}"]
    """,
    "Python's errors": """
        seen = []
        for e in range(4):
            try:
                1 // e, {}[e] if e == 1 else [][e] if e == 2 else int(label)
            except ZeroDivisionError: seen.append("zero")
            except KeyError: seen.append("key")
            except LookupError: seen.append("lookup")
            except (TypeError, ValueError): seen.append("value")
        return seen
    """,
    "a bare raise": """
        try:
            try:
                raise ValueError("inner")
            except ValueError:
                log(1)
                raise
        except Exception as error:
            return str(error)
    """,
    "a timeout": """
        for e in range(5):
            try:
                log(wait("go", int, timeout=timedelta(hours=n)))
            except TimeoutError:
                log("late")
        sleep(2)
        log(0)
        return wait_any({"yes": int, "no": int}, until=when)
    """,
    "rich values across calls": """
        t = datetime(2025, 3, 29, 12, tzinfo=ZoneInfo("Europe/Berlin"))
        kept = {(1, 2): {3}, 4: (price, timedelta(days=1))}
        log(None)
        return [t + kept[4][1], kept[4][0] * 3, 3 in kept[1, 2], isinstance(kept[4], tuple), when.hour]
    """,
    "data that looks like a tag": """
        kept = (record(1), {"$py:tuple": [1]})
        log(None)
        return [kept, isinstance(kept[1], dict), isinstance(kept[0]["$py:set"], list)]
    """,
    "constants and shadowed names": """
        RATE = Decimal("0.5")
        SIZES = [1, 2]
        def main():
            date, sum, first, state, input, loop = 1, 2, 3, 4, 5, 6
            return [date + sum + first + state + input + loop, [RATE * size for size in SIZES]]
    """,
    "helpers that compute, nested deeply": "def main(): return [_h0(e) for e in given], _h0(1)\n"
    + "".join(f"def _h{at}(x):\n    y = x + 1\n    z = y * 2\n    return _h{at + 1}(z)\n" for at in range(8))
    + "def _h8(x): return x",
    "each, parallel and first": """
        def main():
            both = parallel(number(1), _half(price))
            return [each(_half, [price], concurrency=1), each(lambda e: add(a=e), given), both, first(number(2))]
        def _half(amount):
            return amount / 2
    """,
}
FAILS = {
    "raise": ("raise OperationError('no', f'Not {n}.')", "failed"),
    "a failure passed on": ("try:\n    [flaky(e) for e in given]\nexcept OperationError:\n    raise", "failed"),
    "assert": ("assert n > 2, 'too few'", "raised"),
    "a formula": ("log(1)\nreturn given[n + 1]", "raised"),
    "a bound": ("try:\n    for e in at_most(2, given):\n        log(e)\nexcept Exception:\n    pass", "failed"),
}


@pytest.mark.parametrize("title", COMPLETES)
def test_it_completes_as_in_python(title):
    assert differential.compare(main(COMPLETES[title])) == "completed"


@pytest.mark.parametrize("title", FAILS)
def test_it_fails_as_in_python(title):
    text, outcome = FAILS[title]
    assert differential.compare(main(text)) == outcome


@pytest.mark.parametrize(
    "change", ["p[1] += [8]", "p[-3] *= 2", "p[2] |= {'a': 1}", "p[3] -= {1}", "q[n - n][1] += [8]"]
)
def test_what_python_would_change_inside_a_tuple_before_it_raises_cannot_be_caught(change):
    text = f"p = (n, [n], {{}}, {{1}})\nq = [(n, [n])]\ntry:\n    {change}\nexcept Exception:\n    pass\nreturn [p, q]"
    assert "nothing inside a tuple can be changed in place" in run(text).loop.error.message


def test_random_scripts():
    verdicts = differential.compare_many(range(40))
    assert not verdicts["differs"] and verdicts["completed"] >= 20 and verdicts["refused"] <= 14


def test_the_comparison_notices_a_wrong_compiler(monkeypatch):
    monkeypatch.setattr("spectre.scripts.compiler.refuse_shared_changes", lambda *_: None)
    with pytest.raises(AssertionError):
        differential.compare(main("xs = given\nxs.append(1)\nreturn given"))


@pytest.mark.parametrize(
    ("items", "bound"),
    [
        *[("[1, 2, 3]", 3), ("range(5)", 5), ("range(2, LIMIT * 2, 2)", 3), ("given[:20]", 20), ("given[-4:]", 4)],
        *[("at_most(50, given)", 50), ("enumerate(sorted(given[:7]))", 7), ("given[n : n + 6]", 6), ("given", 1_000)],
    ],
)
def test_a_bound_is_read_from_the_text(items, bound):
    result = differential.AGENT.check_script(main(f"LIMIT = 4\ndef main():\n    for e in {items}:\n        log(e)"))
    assert result.bounds.calls == {"log": bound}
    assert [warning.code for warning in result.warnings] == (["default_bound"] if bound == 1_000 else [])


def test_too_many_items_fail_before_the_first_pass():
    ended = run("for e in given:\n    log(e)", given=[0] * 1_001)
    assert (ended.outcome, ended.world.calls) == (["failed", "too_many_items"], [])


def test_a_while_has_a_thousand_passes():
    text = "while n:\n    n -= 1\nreturn 'done'"
    assert [run(text, n=n).outcome for n in (1_000, 1_001)] == [["completed", "done"], ["failed", "too_many_items"]]


def test_a_comprehension_that_makes_no_call_needs_no_bound():
    assert run("return sum([e + 1 for e in given])", given=[0] * 1_500).outcome == ["completed", 1_500]


def test_a_map_of_types_is_a_type():
    source = 'def main(line: {"sku": str, "part": {"price": Decimal}}): return [line.part.price * 2, line.more]'
    skill, line = Skill.from_script(source), {"sku": "a", "part": {"price": "1.10"}, "more": 1}
    assert Run(skill, "main", {"line": line}).outcome == ["completed", ["2.20", 1]]
    with pytest.raises(Invalid, match="sku"):
        Run(skill, "main", {"line": line | {"sku": 1}})


def test_a_loop_over_a_dict_is_not_taken_for_one_over_its_values():
    ended = run("d = record(1)\nfor key in d:\n    key.append(1)\nreturn list(d.values())")
    assert "loop over values()" in ended.loop.error.message


def test_a_loop_saves_no_item_that_has_no_name():
    assert "_" not in run("for _ in range(2):\n    log(1)").loop.state.value


def test_imports_are_accepted():
    text = """
        import datetime as dt, json, math
        from decimal import ROUND_UP, Decimal as D
        from typing import Literal
        def main():
            return [D("1.01").quantize(D("0.1"), ROUND_UP), dt.date(2025, 1, 2), json.dumps(math.ceil(1.5))]
    """
    assert run(text).outcome == ["completed", ["1.1", "2025-01-02", "2"]]


def test_a_run_time_error_is_in_the_scripts_names():
    text = "def main():\n    each(_h, [(price, n)])\ndef _h(pair):\n    kept = {1: pair}\n    return kept[pair[1]]"
    assert "`kept[pair[1]]`" in run(text).loop.error.message
    assert "`row.nope`" in run("each(lambda row: log(row.nope), [record(1)])").loop.error.message


def test_the_state_begins_with_the_parameters_and_keeps_no_dead_value():
    text = """
        def main():
            count = len(records(1) + records(2)) + _size(3)
            log(count)
        def _size(x):
            rows = records(x)
            return len(rows)
    """
    held = {key: value for key, value in run(text).loop.state.value.items() if isinstance(value, list | dict)}
    assert held.keys() <= INPUT.keys()
    initial = Skill.from_script(main(text)).programs["main"].to_data()["initial"]
    assert initial["fields"].keys() == {*INPUT, "label"}
