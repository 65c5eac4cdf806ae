"""Formulas that must end in `too_costly`, and honest ones that must not.

`python -m benchmarks.costly_formulas` times them, or those with a given word in their names.
The costly ones read nothing, so any Program can hold them.
"""

import re
import resource
import sys
from itertools import pairwise
from time import process_time

from spectre.formulas.evaluation import Surroundings, evaluate
from spectre.formulas.formula import Formula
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
    "a product of ranges": "any(a < 0 for a, b in itertools.product(range(10 ** 5), range(10 ** 5)))",
    "wide products": "list(itertools.product(*[[0, 1]] * 10 ** 4))",
    "wide combinations": "list(itertools.combinations(range(10 ** 5), 50000))",
    "a combination too long": "list(itertools.combinations([], 10 ** 12))",
    "skipped items": "list(itertools.islice(range(10 ** 12), 10 ** 11, None))",
    "empty chains": "list(itertools.chain.from_iterable([] for i in range(10 ** 12)))",
    "padded rows": "list(itertools.zip_longest(range(10 ** 12), *[[]] * 10 ** 4))",
    "accumulated texts": "list(itertools.accumulate(['a' * 1000] * 10 ** 6))",
    "a product that repeats a list": "math.prod([10 ** 4] * 3, start=[0])",
    "a deviation of every magnitude": repeated("statistics.stdev(xs)", xs="[1.1 * 2.0 ** e for e in range(-999, 500)]"),
}


def calls(template, names, **given):
    """A case for each name, which stands in the template's `@`."""
    return {name: repeated(template.replace("@", name.rpartition(":")[2]), **given) for name in names.split()}


def of(owner, names):
    return " ".join(f"{owner}{name}" for name in names.split())


LONG, HUGE, TINY = "Decimal('1.' + '7' * 98)", "Decimal('7' * 99 + 'e+50')", "Decimal('7' * 99 + 'e-290')"
GREEK = "'\\u0390\\u03a3' * 2000"
TEXTS = "[str(i) for i in range(500)]"
CALLS = {
    **calls("@(d)", "len bool str repr", d="[1.2345678901234567e-300]"),
    **calls("@(d)", "abs float round Decimal math.floor math.ceil math.trunc", d=TINY),
    **calls("@(d)", "int", d="'0' * 399"),
    **calls("@(d, d)", "pow divmod", d=LONG),
    **calls("@(d, ',.300f')", "format", d=HUGE),
    **calls("@(ord('a'))", "chr"),
    **calls("@('a')", "ord"),
    **calls("@(0, i, 3)", "range"),
    **calls("@(xs)", "min max sum all sorted list tuple set dict.fromkeys", xs=f"[{LONG} + i for i in range(200)]"),
    **calls("@(xs)", "any", xs="[Decimal(0)] * 500"),
    **calls("@(x for x in 'a')", "next"),
    **calls("@(xs)", "dict", xs="[(i, i) for i in range(500)]"),
    **calls(
        "list(@(xs))", "reversed enumerate zip " + of("itertools.", "chain pairwise zip_longest product"), xs=TEXTS
    ),
    **calls("list(@(xs, 2))", "itertools.combinations itertools.islice", xs=TEXTS),
    **calls("list(@(xs))", "itertools.chain.from_iterable", xs="[{}] * 500"),
    **calls("list(@(xs))", "itertools.accumulate", xs=f"[{LONG}] * 500"),
    **calls("@(d)", of("math.", "sqrt log log2 log10 fabs sin cos tan radians degrees"), d=HUGE),
    **calls("@(d)", of("math.", "exp asin acos isfinite isinf isnan"), d=TINY),
    **calls("@(d, d)", of("math.", "pow copysign isclose atan2"), d=TINY),
    **calls("@(*xs)", "math.hypot", xs=f"[{TINY}] * 200"),
    **calls("@(*xs)", "math.gcd", xs="[7540113804746346429, 4660046610375530309]"),
    **calls("@(xs)", "math.prod", xs=f"[{LONG}, 1 / {LONG}] * 100"),
    **calls("@(xs)", "math.fsum statistics.fmean", xs=f"[{TINY}, {HUGE}] * 100"),
    **calls("@(xs)", "statistics.median", xs=f"[{LONG}] + [2 ** 62 + i * 7919 % 499 for i in range(499)]"),
    **calls("@(xs)", of("statistics.", "mean stdev pstdev"), xs=f"[{HUGE}, {TINY}]"),
    **calls(
        "@(xs)",
        of("of_many:statistics.", "mean stdev pstdev"),
        xs="[Decimal('7' * 90 + f'e{e}') for e in range(-285, 50, 5)]",
    ),
    **calls("@(xs)", of("of_floats:statistics.", "mean stdev pstdev"), xs="[5e-324, 1e150]"),
    **calls("@(d)", "json.dumps", d="1.2345678901234567e-300"),
    **calls("@(t)", "json.loads", t="'1.2345678901234567e-300'"),
    **calls("@()", "uuid4 datetime.now datetime.today datetime.utcnow date.today"),
    **calls("@(1, 2, 3)", "datetime date time timedelta date.fromisocalendar"),
    **calls("@(1)", "date.fromordinal"),
    **calls("@(1e10, z)", "datetime.fromtimestamp", z="ZoneInfo('Europe/Berlin')"),
    **calls("@('20240101')", "datetime.fromisoformat date.fromisoformat"),
    **calls("@(t)", "time.fromisoformat", t="'12:00:00.' + '1' * 5000"),
    **calls("@('1', '%d')", "datetime.strptime"),
    **calls("@(t, time.min)", "datetime.combine", t=ZONED),
    **calls("@(d, 'a')", "timezone", d="timedelta(0, 1)"),
    **calls("@('America/Argentina/Buenos_Aires')", "ZoneInfo"),
    **calls("@(t)", of("str.", "lower upper casefold title strip split isdigit"), t=GREEK),
    **calls("t.@()", "lower upper casefold title capitalize swapcase split rsplit splitlines", t=GREEK),
    **calls("t.@()", "isalnum isalpha isascii islower isidentifier isprintable", t="'\\u03b1' * 4000"),
    **calls("t.@()", "isdecimal isdigit isnumeric", t="'\\u0661' * 4000"),
    **calls("t.@()", "isspace isupper istitle", t="'\\u2003' * 4000"),
    **calls(
        "t.@(p)",
        "find rfind index rindex count partition rpartition",
        p="'a' * 30 + 'ba'",
        t="'a' * 999 + p + 'a' * 999",
    ),
    **calls("t.@(t)", "removeprefix removesuffix startswith endswith", t=GREEK),
    **calls("t.@(p)", "strip lstrip rstrip", t="'a' * 500", p=f"{WIDE} * 500 + 'a'"),
    **calls("t.@(9000)", "center ljust rjust zfill", t=WIDE),
    **calls("t.@('a', 'bc')", "replace", t="'a' * 4000"),
    **calls("'a'.@(xs)", "join", xs=TEXTS),
    **calls("xs.@(xs[-1])", "of_a_list:count of_a_list:index", xs=f"[{ZONED}] * 200 + [datetime.now()]"),
    **calls("xs.@()", "copy", xs=TEXTS),
    **calls("m.@(k)", "get", m="{}", k=f"({LONG}, 1)"),
    **calls("list(m.@())", "keys values items", m="{i: i for i in range(500)}"),
    **calls(
        "s.@(xs)",
        "union intersection difference symmetric_difference issubset issuperset isdisjoint",
        xs="[(i, 0.5) for i in range(100)]",
        s="set(xs)",
    ),
    **calls("(0.5).@()", "is_integer"),
    **calls("d.@(d)", "compare of_a_Decimal:min of_a_Decimal:max copy_sign", d=HUGE),
    **calls("d.@(1)", "scaleb quantize", d=LONG),
    **calls("d.@()", "sqrt normalize to_integral_value to_integral copy_abs copy_negate adjusted", d=LONG),
    **calls("d.@()", "is_zero is_finite is_infinite is_nan is_signed", d=LONG),
    **calls(
        "t.@()", "weekday isoweekday toordinal isoformat timetz utcoffset dst tzname astimezone timestamp", t=ZONED
    ),
    **calls("t.@()", of("of_a_datetime:", "date time replace"), t=ZONED),
    **calls("t.@('%G%V%Z')", "strftime", t=ZONED),
    **calls("d.@()", "total_seconds", d="timedelta(999999999, 1, 1)"),
    **calls("@(i)", "$constant $timeout $duration $listed"),
    **calls("@(t)", "$instant $week", t=ZONED),
    **calls("@([], 'append')", "$has"),
    **calls("@(m, 499.0, True, False)", "$key", m="{i: i for i in range(500)}"),
    **calls("@(s, k)", "$lacks", s="{1}", k=f"({LONG}, 1)"),
    **calls("@(xs, 'insert', 0, i)", "$changed", xs=TEXTS),
    **calls("@(m, 0)", "$taken", m="{i: i for i in range(500)}"),
    **calls("@([], '+', xs, False)", "$operand", xs=TEXTS),
    **calls("@(xs)", "$counted", xs=f"[{LONG} + i for i in range(200)]"),
}
"""Every function and method alone, so that no other's charge makes up for its own."""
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


def formula_of(text, names=()):
    """No text can name the functions that only scripts call, so `pow` stands in for one while the text is read."""
    if not (found := re.search(r"\$\w+", text)):
        return parse(text, names, "")
    tokens = parse(text.replace(found[0], "pow"), names, "").to_data()
    return Formula.from_data([["call", found[0], *t[2:]] if t[:2] == ["call", "pow"] else t for t in tokens], names, "")


def timed(text, scope):
    """How it ended, its CPU seconds, the longest of them with no pause, and the units that it was charged."""
    formula, moments = formula_of(text, scope), [process_time()]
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
    for formulas, scope, wanted in [
        (COSTLY | CALLS, {}, "too_costly"),
        (HONEST, {"state": {"rows": records()}}, "a value"),
    ]:
        for name, text in formulas.items():
            if not all(word in name for word in sys.argv[1:]):
                continue
            outcome, seconds, piece, units = timed(text, scope)
            print(f"{name:32} {outcome:12} {seconds:5.2f} s, {piece:4.2f} s in one piece, {units / 1e6:3.0f}M units")
            missed |= outcome != wanted or seconds > 1
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
