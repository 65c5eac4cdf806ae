"""Random scripts. Most are well typed, so that they run far; some of their expressions raise."""

import itertools
import random
import re

ERRORS = ["OperationError", "KeyError", "IndexError", "LookupError", "ZeroDivisionError", "ValueError", "TypeError"]
ERRORS += ["TimeoutError", "AssertionError", "Exception", "(KeyError, OperationError)", "ArithmeticError"]
FIRST_VALUES = {
    "a": ["0", "n", "number(1)"],
    "b": ["2", "n + 1"],
    "xs": ["[]", "[3, 1, 2]", "numbers(2)", "list(given)"],
    "ys": ["[5]", "numbers(3)", "given[:2]"],
    "d": ["{}", '{"b": 1, "a": 2}', "{1: 2}", '{"$py:tuple": 3}'],
    "g": ["{}", '{"a": [1]}', "{(1, 2): []}"],
    "r": ["record(n)", '{"n": 1, "tags": [], "inner": {"k": 0}}'],
    "rows": ["[]", "records(2)"],
    "s": ["set()", "{1, 2}"],
    "m": ["price", 'Decimal("1.10")'],
    "t": ["when", 'datetime(2025, 3, 29, 12, tzinfo=ZoneInfo("Europe/Berlin"))'],
    "last": ["None"],
    "p": ["(1, 2)", "(n, [n])"],
}
PARAMETERS = "n: int, given: list[int], price: Decimal, when: datetime, label: str = 'a'"
INPUT = {"n": 2, "given": [4, 0, 4], "price": "19.99", "when": "2025-01-31T09:00:00+01:00"}
KEYS = ['"a"', '"b"', '"7"', "label", '"$py:tuple"', "{int}", "str({int})", "(1, 2)", "True", "1.0"]
GRAMMAR = {
    "int": [
        *["{small}", "a", "b", "n", "LIMIT"] * 3,
        *["({int} + {int})", "({int} - {int})", "({int} * {small} % 7)", "({int} // {int})", "-{int}", "len({list})"],
        *["{list}[{index}]", "d[{key}]", "d.get({key}, {int})", "r.n", 'r["inner"].k', "p[0]", "len(s)", "t.hour"],
        *["number({int})", "number({int})", "flaky({int})", "record({int}).n", "add(a={int}, b={int})"],
        *["divmod({int}, {int})[1]", "sum(parallel(*[number(e) for e in {list} if e]))"],
        *["add(b={int}, a={int})", 'call("is it?", {int})', "({int} if {bool} else {int})", "({int} or {int})"],
        *[
            "({int} and {int})",
            "(a := {int})",
            "xs.pop()",
            "ys.pop(0)",
            "d.pop({key}, 0)",
            "d.setdefault({key}, {int})",
        ],
        *["sum({element} for e in {list})", "max(({element} for e in {list}), default=0)", "min({list})", "int(m)"],
        *["next((e for e in {list} if e > 1), 0)", "int({text})", 'wait("go", int, timeout={small} + 1)'],
        *[
            "_pick({int})",
            "_pick(y={int}, x={int})",
            "_twice({int})",
            "_fill(xs, {int})",
            "first(flaky(a), number(b))[1]",
        ],
    ],
    "small": ["0", "1", "2", "3"],
    "index": ["0", "-1", "1", "{int}"],
    "key": KEYS,
    "element": ["e", "e + a", "number(e)", "flaky(e)", "6 // e", "_pick(e)", "_twice(e)"],
    "bool": [
        *["{int} < {int}", "{int} == {int}", "{int} < {int} <= {int}", "{int} in {list}", "({key} in d)", "{int} in s"],
        *["not {int}", "({bool} and {bool})", "({bool} or {bool})", "{list}", "m > {decimal}", "t < when", "True"],
        *["any({element} > 1 for e in {list})", "all({element} for e in {list})", "number({int}) % 2"],
    ],
    "list": [
        *["xs", "ys", "given", "r.tags", "SIZES"],
        *["[{int}, {int}]", "{list}[:2]", "numbers({int})", "sorted({list})", "({list} + [{int}])", "[*{list}, {int}]"],
        *["[{element} for e in {list}]", "[{element} for e in {list} if {element}]", "g.get({key}, [])", "sorted(s)"],
        *["[{element} for f in range(2) for e in {list}]", "list(d.values())", "each(flaky, {list}, concurrency=1)"],
        *["each(_pick, {list}[:3], concurrency=1)", "each(lambda e: add(a=e, b=a), {list}, concurrency=1)"],
        *["parallel(flaky(a), _pick(b))", "sorted({list}, key=lambda e: -_twice(e))", "sorted({list}, key=_twice)"],
    ],
    "text": ['"12"', "label", 'f"{{a}}"', "str({int})", '"".join(str({element}) for e in {list}[:2])'],
    "decimal": ["m", "price", "({decimal} * {int})", "({decimal} / 3).quantize(CENT)", "_double({decimal})"],
    "any": [
        *["{int}", "{list}", "{text}", "{decimal}", "t", "p", "r", "rows", "list(d.items())", "list(g.items())"],
        *["sorted(s)", '{{"z": {int}, "k": {list}}}', "({int}, {decimal})", 'f"{{number(a)}}:{{m:.1f}}:{{flaky(b)}}"'],
        *["[o.ok for o in each(_pick, {list}[:3], concurrency=1, collect=True)]", "each(_double, [m], concurrency=1)"],
        *["list({{e: {element} for e in {list}}}.items())", "sorted({{{element} for e in {list}}})"],
    ],
    "simple": [
        *["a = {int}", "b = {int}", "a += {int}", "log({any})", "log({any})", "xs = list({list})", "ys = {list}[:]"],
        *["a, b = {int}, {int}", "a, b = b, a", "a, *ys = {list}", "a, b = {list}", "a = b = {int}", "p = ({int}, 1)"],
        *["xs.append({int})", "xs.extend({list}[:3])", "ys.extend({element} for e in {list}[:2])", "xs += [{int}]"],
        *["ys += ({int}, 1)", "xs.sort(reverse=True)", "xs.insert({index}, {int})", "xs.remove({int})", "ys.reverse()"],
        *["xs[{index}] = {int}", "xs[{index}] += {int}", "del xs[{index}]", "d[{key}] = {int}", "d[{key}] += {int}"],
        *["del d[{key}]", "d.update(a={int})", "d |= {{{key}: {int}}}", "g.setdefault({key}, []).append({int})"],
        *["g[{key}] = [{int}]", "g[{key}].append({int})", "g[{key}] += [{int}]", "g[{key}][0] = {int}", "r.n = {int}"],
        *['r["inner"]["k"] += {int}', "r.tags.append({int})", "r = record({int})", "rows.append(record({int}))"],
        *[
            "rows[{index}].tags.append({int})",
            'rows[{index}]["inner"]["k"] = {int}',
            "s.add({int})",
            "s.discard({int})",
        ],
        *["s |= {{{int}}}", "s.update({list})", "m = {decimal}", "m += {int}", "t += timedelta(days={int} % 3)"],
        *["sleep({small} + 1)", "label, a = wait_any({{'x': int, 'y': int}}, timeout=timedelta(hours=1))"],
        *["assert {bool}, label", "_fill(ys, {int})", "{list}[{index}]", "r.m = m"],
    ],
    # These make two names share a value, so most scripts that go on to change it are refused.
    "shared": ["xs", "ys", "r", "rows", "g", "p"],
    "held": [
        *["{shared}"] * 6,
        *[
            "[]",
            "[[1], [2]]",
            '{{"a": [1]}}',
            "[{held}]",
            "[{held}, {held}]",
            '{{"a": {held}}}',
            "({held}, 1)",
            "SIZES",
        ],
        *[
            "{shared}[0]",
            "{shared}[-1]",
            '{shared}["a"]',
            '{shared}.get("a", [])',
            "list({held})",
            "{held}[:]",
            "[{held}] * 2",
        ],
        *["[e for e in {held}]", "[{shared} for e in range(2)]", "[[e] for e in {held}]", "({held} or {held})"],
        *["_same({held})", "{shared}.pop()", "{shared}.copy()", "({held} + {held})", "list(zip({held}, {held}))"],
        *["[e for e in {held} for f in range(2)]", '{{**{held}, "b": []}}', "each(_same, [{held}], concurrency=1)"],
        *["dict(a={held})", "list({shared}.values())", "max([{held}], key=len)", "[_same(e) for e in {held}]"],
    ],
    "place": ["{shared}", "{shared}", "{shared}[0]", "{shared}[-1]", '{shared}["a"]', "{shared}[0][0]"],
    "sharing": [
        *["{shared} = {held}"] * 5,
        *[
            "{place}.append(7)",
            "{place}.append({held})",
            "{place}[0] = {held}",
            '{place}["a"] = {held}',
            "_fill({place}, 1)",
        ],
        *["{place} += [8]", "{place}.extend({held})", "log({shared})", "{shared}, {shared} = {held}, {held}"],
        *["{shared} = {shared} = {held}", '{shared}.setdefault("a", {held})', "{place} *= 2"],
    ],
}
SHORTHANDS = {
    "int": [
        *["sum(map({function}, {list}))", "next(filter({function}, {list}), 0)", "next(iter({list}), a)"],
        *["c[{key}]", "c.total()", "len(c)", "dd[{key}]", "len(dl[{key}])", "near({int})", "note({int})"],
        *["t.isocalendar().week", "first(*[flaky(e) for e in {list}[:3]])[0]", "first(_pick, {list}, max_items=4)[1]"],
    ],
    "bool": ["({key} in dd)", "any(map({function}, {list}))", "(not c)"],
    "list": [
        *["list(map({function}, {list}))", "list(filter({function}, {list}))", "list(filter(None, {list}))"],
        *["sorted({list}, key=near)", "list(map(itemgetter('n'), rows))", "list(c.values())", "dl[{key}][:]"],
        *["[dd[k] for k in dd]", "list(Counter({element} for e in {list}).values())"],
    ],
    "text": ['"{{}}{{:02}}".format({int}, {int})', '"{{1}}{{0}}{{1}}".format({int}, {int})', '"{{n}}".format(**r)'],
    "any": [
        *["c.most_common(2)", "c.most_common(a)", "Counter({list}).most_common()", "list(dd.items())"],
        *["sorted(rows, key=itemgetter('n', 'tags'))", "sorted(dd, key=lambda k: dd[k])", "list(dl.values())"],
    ],
    "simple": [
        *["c[{key}] += {int}", "c[{key}] = {int}", "c[{key}] -= 1", "c.pop({key}, 0)", "dd[{key}] += {int}"],
        *["dd[{key}]", "del dd[{key}]", "dl[{key}].append({int})", "dl[{key}] += [{int}]", "note({int})"],
        *["a, b = map(abs, {list}[:2])", "ys.extend(map({function}, {list}[:2]))", "a, b, _ = t.isocalendar()"],
        *["log(wait('go', int, timeout=1, continues=a > {small}))", "rows = records({int})"],
    ],
}
"""Some scripts draw on these too."""
GRAMMAR["function"] = ["abs", "number", "flaky", "_pick", "_twice", "near", "note", "lambda e: {element}"]
PIECES = [
    "for a in map({function}, {list}[:3]):\n    {simple}",
    "for a in filter({function}, {list}[:3]):\n    {simple}\nelse:\n    {simple}",
    "for a in ({element} for e in {list}[:3] if e):\n    {simple}",
    "NAME = map({function}, {list})\nlog(list(NAME))",
    "NAME = zip({list}[:], {list}[:2])\nfor a, b in NAME:\n    {simple}",
    "for NAME in list(dd):\n    {simple}\n    log(dd[NAME])",
    "for NAME in rows:\n    NAME.n = {int}\n    {simple}\n    NAME.tags.append({int})",
    "for a, NAME in enumerate(rows, 1):\n    NAME['inner']['k'] += {int}\n    log(NAME)",
    "for NAME in rows[:1]:\n    for a in NAME.tags[:2]:\n        NAME.n += {int}",
    "for NAME in g.values():\n    NAME.append({int})\n    {simple}",
    "for _, NAME in g.items():\n    NAME.sort(reverse=True)",
    "NAME = g.setdefault({key}, [])\n{simple}\nNAME.append({int})",
    "NAME = dl[{key}]\nNAME.append({int})\n{simple}",
]
TALLIES = {"c": ["Counter()", "Counter(given)"], "dd": ["defaultdict(int)"], "dl": ["defaultdict(list)"]}
CLOSURES = {
    "near": ["near = lambda e: abs(e - a)"],
    "note": ["def note(e):", "    log([e, a])", "    ys.append(e)", "    return len(ys)"],
}
SOURCES = ["{list}", "{list}[:2]", "range({small})", "at_most(3, {list})", "list(xs)", "range({int} % 3)", "[{int}, 1]"]
ALIASES = ["ALIAS = rows[{small} - 1]", 'ALIAS = g.setdefault("b", [[]])', 'ALIAS = g["a"][0]', "ALIAS = g.a"]
ALIASES += ["for ALIAS in rows:"]
ALIASES += ["for a, ALIAS in enumerate(rows[:1]):", "for ALIAS in g.values():", "for ALIAS in g.a:"]
BESIDE_AN_ALIAS = ["ALIAS.append(7)", "ALIAS[0] = [a]", "log(ALIAS.pop())"] * 3 + ["log(ALIAS)", "{sharing}"]
BESIDE_AN_ALIAS += ["rows.reverse()", "rows[0] = [9]", 'g["a"] = [[8]]', "rows[1].append(5)", "xs = ALIAS", "g.a.pop()"]
HEADING = """\
LIMIT = 3
SIZES = [1, 2]
CENT = Decimal("0.01")

def _twice(x):
    return x * 2 // (x + 1)

def _double(x):
    return x * 2

def _same(x):
    return x

def _fill(items, x):
    items.append(x)
    return len(items)

def _pick(x, y=1):
    for tries in range(2):
        try:
            return flaky(x) // y
        except OperationError as error:
            if error.code == "hard":
                raise
    return -1
"""


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.shares = seed % 4 == 0
        self.has_helper, self.has_shorthands = False, seed % 4 in (1, 2)
        self.deepest = self.random.choice([1, 1, 2, 2, 2, 3])  # most of a deep script never runs
        self.is_careful = self.random.random() < 0.6  # it catches most errors, and so runs to its end

    def expand(self, template, depth=0):
        generator = self

        class Parts(dict):
            def __missing__(self, kind):
                is_short = generator.has_shorthands and kind in SHORTHANDS and generator.random.random() < 0.25
                options = (SHORTHANDS if is_short else GRAMMAR)[kind]
                if depth > 2 or (depth > 1 and generator.random.random() < 0.5):
                    options = [option for option in options if "{" not in option or option == "{shared}"]
                    options = options or GRAMMAR[kind][:2]
                if kind == "int" and generator.has_helper and generator.random.random() < 0.05:
                    return generator.expand("_own({int}, list(given), price, when)", depth + 1)
                return generator.expand(generator.random.choice(options), depth + 1)

        return template.format_map(Parts())

    def block(self, depth, in_loop, in_handler=False):
        count = self.random.randint(1, 3) if depth else self.random.randint(2, 7)
        return ["    " + line for _ in range(count) for line in self.statement(depth, in_loop, in_handler)]

    def statement(self, depth, in_loop, in_handler):
        chance, expand, roll = self.random, self.expand, self.random.random()

        def block(in_loop=in_loop, in_handler=in_handler):
            return self.block(depth + 1, in_loop, in_handler)

        def otherwise():
            return ["else:", *block()] if chance.random() < 0.3 else []

        if self.shares and depth < 2 and chance.random() < 0.3:
            return self.alias()
        if self.shares and (depth >= 2 or roll < 0.8):
            line = expand("{sharing}")
            return ["try:", f"    {line}", "except Exception:", "    pass"] if chance.random() < 0.8 else [line]
        if self.shares:
            return [expand("for {shared} in {held}:" if roll < 0.93 else "for _ in range(2):"), *block(True)]
        if self.has_shorthands and depth < 2 and chance.random() < 0.15:
            return expand(chance.choice(PIECES)).replace("NAME", f"piece{next(self.numbers)}").split("\n")
        if depth >= self.deepest or roll < 0.5:
            line = expand("{simple}")
            return ["try:", f"    {line}", "except Exception:", "    b = 1"] if chance.random() < 0.3 else [line]
        if roll < 0.58 and depth:
            exits = ["return {int}", 'raise OperationError("own", {text})', 'raise ValueError("no")']
            return [expand(chance.choice(exits + ["break", "continue"] * 2 * in_loop + ["raise"] * 2 * in_handler))]
        if roll < 0.7:
            more = [expand("elif {bool}:"), *block()] if chance.random() < 0.3 else []
            return [expand("if {bool}:"), *block(), *more, *otherwise()]
        if roll < 0.82:
            heads = [f"for {name} in {source}:" for name in ("a", f"i{depth}") for source in SOURCES]
            head = chance.choice([*heads, "for a, b in enumerate({list}):", "for label, a in list(d.items()):"])
            uses = [f"    b += i{depth}"] if f" i{depth} " in head else []
            return [expand(head), *uses, *block(True), *otherwise()]
        if roll < 0.86:
            name = f"w{depth}"
            head = expand(chance.choice([f"while ({name} := {name} + 1) < 3 and {{bool}}:", "while True:"]))
            guard = [f"    {name} += 1", f"    if {name} > 2:", "        break"]
            return [f"{name} = 0", head, *guard, *block(True), *otherwise()]
        if roll < 0.9:
            cases = ["case 0 | 1:", expand("case 2 if {bool}:"), chance.choice(["case _:", "case b:", "case None:"])]
            return [expand("match {int}:"), *["    " + line for case in cases for line in [case, *block()]]]
        lines = ["try:", *block()]
        for name in chance.sample(ERRORS, chance.randint(1, 2)):
            is_named = name == "OperationError"
            lines += [f"except {name} as error:", "    log([error.code, str(error), error.details])"] * is_named
            lines += ["    last = error"] * is_named
            lines += [f"except {name}:"] * (not is_named) + block(in_handler=True)
        keeps = "    last = error" in lines
        return lines + otherwise() + [chance.choice(["log(str(last))", "if last: raise last"])] * keeps

    def alias(self):
        """A name for a part of a variable, and changes through it and beside it."""
        name, head = f"part{self.random.randrange(100)}", self.expand(self.random.choice(ALIASES))
        lines = [self.expand(self.random.choice(BESIDE_AN_ALIAS)) for _ in range(self.random.randint(1, 3))]
        margin = "    " if head.endswith(":") else ""
        body = [head, *(margin + line for line in lines)]
        return ["try:", *("    " + line.replace("ALIAS", name) for line in body), "except Exception:", "    pass"]

    def outermost(self):
        lines = self.statement(0, False, False)
        if self.is_careful and not self.shares:
            lines = ["try:", *("    " + line for line in lines), "except Exception:", "    b += 1"]
        return ["    " + line for line in lines]

    def function(self, name):
        lines = []
        if self.shares:
            lines += [f"    {name} = {self.expand('{held}', 2)}" for name in ("xs", "ys")]
            lines += ["    rows = [[1], [2]]", '    g = {"a": [[3]]}']
        lines += [line for _ in range(self.random.randint(2, 5)) for line in self.outermost()]
        shown = {"xs": "xs", "ys": "ys", "r": "r", "rows": "rows", "g": "g", "p": "p"}
        if not self.shares:
            shown |= {"g": "list(g.items())", "d": "list(d.items())", "s": "sorted(s)", "m": "m", "t": "t", "b": "b"}
            shown |= {name: f"list({name}.items())" for name in TALLIES}
        used = words_in("\n".join(lines)) | {"a"}
        lines[:0] = [f"    {line}" for name, closure in CLOSURES.items() if name in used for line in closure]
        used |= words_in("\n".join(lines))
        changed = [text for name, text in shown.items() if name in used]
        if self.shares:  # what is read afterwards decides what is refused
            changed = self.random.sample(changed, self.random.randint(1, 2))
        values = {name: self.random.choice(each) for name, each in (FIRST_VALUES | TALLIES).items() if name in used}
        first = [f"    {name} = {value}" for name, value in values.items()]
        return [f"def {name}({PARAMETERS}):", *first, *lines, f"    log([{', '.join(changed)}])", "    return a"]

    def script(self):
        helper = self.function("_own") if not self.shares and self.random.random() < 0.2 else []
        self.has_helper = bool(helper)
        source = "\n".join([*helper, "", *self.function("main"), ""])
        constants, *helpers = HEADING.split("\n\n")
        used = [each for each in helpers if re.match(r"def (\w+)", each)[1] in words_in(source)]
        return "\n\n".join([constants, *used, source])


def words_in(text):
    return set(re.findall(r"\w+", text))
