"""Formulas that must end in `too_costly`, and honest ones that must not.

`python -m benchmarks.costly_formulas` times them. The costly ones read nothing, so any Program can hold them.
"""

import resource
import sys
from itertools import pairwise
from time import process_time

from spectre.formulas.evaluation import Surroundings, evaluate
from spectre.formulas.parsing import parse
from spectre.values.meter import Meter, TooCostly


def repeated(expression, **given):
    """Computes an expression without end and keeps every value. What it is given is computed once."""
    clauses = "".join(f" for {name} in [{value}]" for name, value in given.items())
    return f"len([{expression}{clauses} for i in range(10 ** 12)])"


def doubled(start, brackets="[]", times=13):
    """A value whose parts are shared, so that it is tiny in memory and has 4 ** `times` leaves."""
    return f"[a for a in [{start}]{f' for a in [{brackets[0]}a, a, a, a{brackets[1]}]' * times}][0]"


WIDE = "'\\U0001f600'"
ZONED = "datetime(2400, 7, 1, tzinfo=ZoneInfo('Europe/Berlin'))"
DEEP = "json.loads('[' * 120 + '0,' * 2000 + '{}' + ']' * 120)"
COSTLY = {
    "empty passes": "[0 for a in range(10 ** 12) if False]",
    "nested loops": "[0 for a in range(999) for b in range(999) for c in range(999) for d in []]",
    "numbers": repeated("i"),
    "arithmetic": repeated("i * 3 + 1 - i // 2"),
    "lists": repeated("[[], [], [i]]"),
    "maps": repeated("{'a': {}, 'b': {'c': i}}"),
    "sets": repeated("{i, 'a'}"),
    "comparisons": repeated("0 <= i < 5 or i == 'a' or not i"),
    "unpacking": "[0 for a, (b, *c) in zip(range(10 ** 12), (('a', 1, 2) for i in range(10 ** 12)))]",
    "scattered records": repeated(
        "[r for r in rows if r.k == 'a']",
        rows="sorted(({'n': i * 7919 % 50021, 'k': str(i)} for i in range(50000)), key=lambda r: r.n)",
    ),
    "calls": repeated("max(abs(i), len('a'), int('1'), bool(i))"),
    "method calls": repeated("m.get('a', '').strip().lower()", m="{}"),
    "a long text": "'a' * 10 ** 12",
    "a long list": "[0] * 10 ** 12",
    "a long range": "list(range(10 ** 12))",
    "a range as the value": "range(10 ** 12)",
    "a sum": "sum(range(10 ** 12))",
    "a sum of lists": "sum([[0]] * 10 ** 6, [])",
    "a float in a range": "0.5 in range(10 ** 12)",
    "a search of an iterator": "-1 in (i for i in range(10 ** 12))",
    "a greatest": "max(range(10 ** 12), key=lambda i: (i, i))",
    "wide texts": repeated("t + 'a'", t=f"{WIDE} * 10 ** 6"),
    "characters": repeated("list(t)", t=f"{WIDE} * 10 ** 5"),
    "slices": repeated("t[::-1]", t=f"{WIDE} * 10 ** 6"),
    "copies": repeated("xs + xs", xs="[[i] for i in range(10 ** 5)]"),
    "shared lists compared": f"{doubled('0')} == {doubled('0')}",
    "shared lists as text": f"str({doubled('0')})",
    "shared lists as JSON": f"json.dumps({doubled('0')})",
    "shared tuples as the value": doubled("0", "()"),
    "shared tuples as a key": f"{{{doubled('0', '()')}: 1}}",
    "deep lists ordered": repeated("a < b", a=DEEP.replace("{}", "0"), b=DEEP.replace("{}", "1")),
    "deep lists as text": repeated("str(a)", a=DEEP),
    "deep lists indented": repeated("json.dumps(a, indent=0)", a=DEEP),
    "colliding keys": "{Decimal(i) * (2 ** 61 - 1) for i in range(10 ** 9)}",
    "colliding tuples": "{tuple([-1 - i // 2 ** b % 2 for b in range(30)]) for i in range(10 ** 9)}",
    "integer keys": "{i: i for i in range(10 ** 12)}",
    "times as keys": repeated("{t}", t=ZONED),
    "long keys": repeated("a | b", a="{'k' * 10 ** 6: 0}", b="{'k' * 10 ** 6: 1}"),
    "merges": repeated("m | m", m="{str(i): i for i in range(10 ** 5)}"),
    "set operations": repeated("a ^ b", a="set(range(30000))", b="set(range(30000, 60000))"),
    "sets compared": repeated("a == b", a="[{i} for i in range(9999)]", b="[{i} for i in range(9999)]"),
    "pairs": repeated("dict(m.items())", m="{str(i): i for i in range(10 ** 4)}"),
    "keywords": repeated("dict(**m)", m="{str(i): i for i in range(10 ** 4)}"),
    "sorts": repeated("sorted(xs)", xs="[i * 7919 % 100003 for i in range(10 ** 5)]"),
    "sorts of times": repeated(
        "sorted(xs)", xs=f"[{ZONED} + timedelta(i * 7919 % 1009) for i in range(999)] + [datetime.now()]"
    ),
    "sorts of floats and decimals": repeated("sorted(xs)", xs="[5e-324, Decimal('1e-200'), 1e308, Decimal(1)] * 99"),
    "floats among decimals": repeated("5e-324 in xs", xs="[Decimal(1)] * 1000"),
    "integers among decimals": repeated("2 ** 63 in xs", xs="[Decimal(1)] * 1000"),
    "long texts among texts": repeated("t + 'b' in xs", t=f"{WIDE} * 10 ** 4", xs="[t + 'a'] * 10 ** 4"),
    "long texts ordered": repeated("a < b", a=f"'a' * 10 ** 6 + {WIDE}", b="'a' * 10 ** 6"),
    "strip": "('a' * 10 ** 6).strip('b' * 10 ** 6 + 'a')",
    "rfind": "('a' * 10 ** 6).rfind('ab' + 'a' * 10 ** 5)",
    "short searches": repeated("t.rfind('ab' + 'a' * 50)", t="'a' * 2000"),
    "replace": "('a' * 10 ** 5).replace('', 'b' * 10 ** 5)",
    "join": "('a' * 10 ** 5).join(['b'] * 10 ** 5)",
    "splits": repeated("t.split()", t=f"({WIDE} + ' ') * 10 ** 5"),
    "lines": repeated("t.splitlines()", t=f"({WIDE} + '\\n') * 10 ** 5"),
    "changes of case": repeated("t.title()", t="'\\u0390 \\u03a3' * 10 ** 5"),
    "changes of case in ASCII": repeated("t.title()", t="'a b' * 10 ** 5"),
    "prefixes": repeated("'a'.startswith(p)", p="('b',) * 10 ** 5"),
    "padding": "'a'.center(10 ** 12)",
    "a format's width": "f'{1:1000000000}'",
    "a format's precision": "f'{1.0:.1000000000f}'",
    "grouped zeros": repeated("f'{Decimal(1):0100000,}'"),
    "formats": repeated("f'{i:,} {1e308:.300f} {i!r}'"),
    "floats as text": repeated("str(xs)", xs="[1.2345678901234567e-300] * 1000"),
    "times as text": repeated("str(xs)", xs=f"[{ZONED}] * 1000"),
    "times as the value": f"[{ZONED}] * 10 ** 6",
    "escapes": repeated("f'{t!a}'", t=f"{WIDE} * 10 ** 5"),
    "an indent": "json.dumps([[0]], indent=10 ** 9)",
    "JSON written": repeated("json.dumps(m, sort_keys=True)", m="{i * 7919 % 10007: [] for i in range(9999)}"),
    "JSON read": repeated("json.loads(t)", t="'[' + '[[]],' * 10 ** 5 + '0]'"),
    "small JSON": repeated("json.dumps(json.loads('1'), indent=1)"),
    "remainders": repeated("1e308 % 5e-324"),
    "rounding": repeated("round(1e308, -300) + round(1e-300, 320) + round(1, -400)"),
    "long numbers": repeated("float(t)", t="'2.' + '4' * 390 + 'e-308'"),
    "decimals": repeated("(d / 7 * d + d).quantize(d)", d="Decimal('1.23')"),
    "decimal roots": repeated("d ** d", d="Decimal('1.' + '7' * 98)"),
    "decimal powers": repeated("d ** -999", d="Decimal('1.00' + '7' * 96)"),
    "times": repeated("(t + d).astimezone(UTC).date() == t.date()", t=ZONED, d="timedelta(1)"),
    "strftime": repeated("t.strftime('%z%U' * 1000)", t=ZONED),
    "strptime": repeated("datetime.strptime('111111', '%m%d%H%M%S%f')"),
    "clocks and ids": repeated("(datetime.now(), uuid4())"),
}
HONEST = {
    "filter": "[r for r in state.rows if r.cents > 500 and r.status == 'open']",
    "sort": "sorted(state.rows, key=lambda r: (r.region, -r.cents))",
    "sort by time": "[r.id for r in sorted(state.rows, key=lambda r: datetime.fromisoformat(r.at))]",
    "group": "{g: [r for r in state.rows if r.region == g] for g in {r.region for r in state.rows}}",
    "index": "len({r.id: r for r in state.rows})",
    "total": "sum(Decimal(r.price) * r.cents for r in state.rows)",
    "report": "'\\n'.join(f'{r.id}: {r.cents / 100:.2f}' for r in state.rows)",
    "filter, sort and group": """[
        {g: [r.id for r in rows if r.region == g] for g in sorted({r.region for r in rows})}
        for rows in [sorted((r for r in state.rows if r.status == 'open'), key=lambda r: -r.cents)]
    ][0]""",
}


def records(count=50_000):
    """For `state.rows`. They are in 20 regions, and three in four are open."""
    return [
        {
            "id": number,
            "region": f"region {number * 7 % 20}",
            "status": "open" if number // 20 % 4 else "paid",
            "cents": number * 7919 % 10_007,
            "price": f"{number % 977}.50",
            "at": f"2024-{number % 12 + 1:02}-{number % 28 + 1:02}T{number % 23:02}:00:00Z",
        }
        for number in range(count)
    ]


def timed(text, scope):
    """How it ended, its CPU seconds, the longest of them with no pause, and the units that it was charged."""
    formula, moments = parse(text, scope, ""), [process_time()]
    with Meter(pause=lambda: moments.append(process_time())) as meter:
        try:
            evaluate(formula, scope, Surroundings(0, ""))
            outcome = "a value"
        except TooCostly as error:
            outcome = error.code
    moments.append(process_time())
    return outcome, moments[-1] - moments[0], max(end - start for start, end in pairwise(moments)), meter.spent


def main():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    missed = False
    for formulas, scope, wanted in [(COSTLY, {}, "too_costly"), (HONEST, {"state": {"rows": records()}}, "a value")]:
        for name, text in formulas.items():
            outcome, seconds, piece, units = timed(text, scope)
            print(f"{name:32} {outcome:12} {seconds:5.2f} s, {piece:4.2f} s in one piece, {units / 1e6:3.0f}M units")
            missed |= outcome != wanted or seconds > 1
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
