"""Random formulas and scopes. Most formulas fit their types, and a few parts are wrong on purpose.

This file uses the standard library alone, so that any version of Python makes the same texts from a seed.
"""

import re

TEXTS = [
    "",
    "a",
    "b",
    "ab",
    "Ada Lovelace",
    " x ",
    "a,b,,c",
    "12",
    "-7",
    "1.50",
    "\u00df\u0130",
    "l1\nl2",
    "\U0001f600",
]
INTEGERS = [0, 1, 1, 2, 2, 3, 5, 7, 10, 12, 28, -1, -2, -3, 100]
FLOATS = [0.0, 0.5, 1.0, 1.5, 2.5, -0.25, 0.1, 2.675, 1e-7, 1234567.891]
LITERALS = {
    "int": [*map(str, INTEGERS), "index", "input.n", "state.order.cents", "state['order']['cents']", "True"],
    "small": ["0", "1", "2", "3", "-1", "-2", "5", "index"],
    "float": [*map(str, FLOATS), "input.x", "1e22", "math.pi", "math.e"],
    "str": [*(ascii(text) for text in TEXTS if "\\" not in ascii(text)), "input.s", "input.t", "state.order.id"],
    "bool": ["True", "False", "input.flag"],
    "ints": ["[]", "[3, 1, 2]", "input.ns", "state.ns", "[1, 1.0, True]"],
    "strs": ["[]", "['b', 'A', 'a']", "input.words"],
    "tuple": ["()", "(1, 'a')", "(1, 2)", "(None,)"],
    "map": ["{}", "input.counts", "{'a': 1, 'b': 2}", "{'z': 0, 'a': 5}"],
    "records": ["input.rows"],
    "record": ["state.order", "item"],
    "set": ["set()", "{2, 1}", "{'a', 'b'}", "{3, 1.0, 2}"],
    "decimal": ["Decimal('19.99')", "Decimal('0.01')", "Decimal(3)", "Decimal('-2.5')", "Decimal(input.price)"],
    "zone": ["UTC", "timezone.utc", "ZoneInfo('Europe/Berlin')", "ZoneInfo('America/New_York')"],
    "aware": [
        "datetime.fromisoformat(input.at)",
        "datetime(2024, 3, 30, 2, 30, tzinfo=ZoneInfo('Europe/Berlin'))",
        "datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo('Europe/Berlin'))",
        "datetime.now()",
        "datetime.today()",
    ],
    "naive": [
        "datetime(2024, 2, 29, 13, 5, 9, 120)",
        "datetime.utcnow()",
        "datetime(2021, 1, 3)",
        "datetime.min",
        "datetime.max",
    ],
    "date": ["date(2024, 1, 31)", "date.today()", "date.min", "date.max", "date.fromisoformat('2023-12-31')"],
    "time": ["time(9, 30)", "time.min", "time.max", "time.fromisoformat('12:00:01+02:00')"],
    "delta": ["timedelta(days=1)", "timedelta(hours=1.5)", "timedelta()", "timedelta(weeks=-2, milliseconds=5)"],
    "rounding": [
        f"ROUND_{name}" for name in ["UP", "DOWN", "CEILING", "FLOOR", "HALF_UP", "HALF_DOWN", "HALF_EVEN", "05UP"]
    ],
    "edge": [
        "None",
        "2 ** 62",
        "float('inf')",
        "math.inf",
        "float('nan')",
        "Decimal('Infinity')",
        "last_result",
        "-0.0",
        "[[]]",
    ],
    "order": ["==", "!=", "<", "<=", ">", ">="],
    "arithmetic": ["+", "-", "*", "//", "%"],
    "spec": ["", ".2f", ">8", ",", "08.3f", "+", "_", "*^9", ".1%", "e", "x", ".3", "g", "s"],
    "stamp": [
        "%Y-%m-%d",
        "%d %B %Y, %A",
        "%a %b %e %I:%M %p",
        "%H:%M:%S.%f %z %Z",
        "%j %U %W %V %G %u %w %y",
        "%-d %F %T %R %%",
    ],
    "pattern": ["%Y-%m-%d", "%d %B %y %A", "%a %b %d %I:%M %p", "%H%M%S.%f%z", "%m%d%H", "%d/%m/%Y %H:%M%%"],
    "class": [
        "int",
        "str",
        "float",
        "bool",
        "list",
        "dict",
        "set",
        "tuple",
        "(int, float)",
        "date | time",
        "Decimal",
        "datetime",
        "timedelta",
    ],
    "case": ["lower", "upper", "title", "capitalize", "casefold", "swapcase", "strip", "lstrip", "rstrip"],
    "test": [
        f"is{name}"
        for name in [
            "alnum",
            "alpha",
            "ascii",
            "decimal",
            "digit",
            "numeric",
            "space",
            "lower",
            "upper",
            "title",
            "identifier",
            "printable",
        ]
    ],
}
# <kind> is an expression of that kind, <a|b> a choice of words, and <v:kind> a new variable for what is inside <<...>>.
FORMS = {
    "int": """
        <int> <arithmetic> <int> ; -<int> ; +<int> ; <int> ** <small> ; <int> <&|^> <int> ; <int> | <int> ; abs(<int>)
        len(<sized>) ; int(<number>) ; int(<str>) ; int(<str>, 16) ; round(<number>) ; round(<int>, <small>)
        next((<int> for _ in <ints>), <int>) ; divmod(<int>, <int>)[<0|1>]
        math.<floor|ceil>(<number>) ; sum(<iterable>) ; sum(<ints>, <int>) ; <min|max>(<int>, <int>)
        <min|max>(<iterable>, default=<int>) ; <min|max>(<ints>) ; <min|max>(*<ints>, 1, key=abs) ; <ints>[<small>]
        <str>.<find|rfind|index|rindex|count>(<str>) ; <str>.find(<str>, <small>) ; <ints>.<count|index>(<number>)
        <tuple>.<count|index>(<any>) ; <ints>.index(<int>, <small>) ; <map>.get(<str>, 0) ; <map>.a ; <map>[<str>]
        <record>.cents ; <day>.<year|month|day> ; <day>.<weekday|isoweekday|toordinal>() ; range(<int>)[<small>]
        <clock>.<hour|minute|second|microsecond|fold> ; <delta>.<days|seconds|microseconds> ; <delta> // <delta>
        pow(<int>, <small>) ; ord(<str>[:1]) ; math.trunc(<number>) ; math.gcd(<int>, <int>) ; math.prod(<iterable>)
        <decimal>.adjusted()
    """,
    "float": """
        <float> <arithmetic> <float> ; <int> / <int> ; <float> * <int> ; <float> ** <small> ; float(<number>)
        float(<str>) ; round(<float>, <small>) ; abs(<float>) ; -<float> ; <delta>.total_seconds() ; <aware>.timestamp()
        <delta> / <delta> ; sum([<float>, <float>, <int>]) ; math.<pow|copysign|atan2|hypot|log>(<number>, <number>)
        math.<sqrt|exp|log|log2|log10|fabs>(<number>) ; math.<sin|cos|tan|asin|acos|radians|degrees>(<number>)
        math.fsum([<float>, <number>]) ; statistics.<mean|fmean|median|stdev|pstdev>([<float>, *<iterable>])
    """,
    "str": """
        <str> + <str> ; <str> * <small> ; <small> * <str> ; <str>[<small>] ; <str>[<small>:<small>] ; <str>[::<small>]
        str(<any>) ; str() ; <str>.<case>() ; str.<lower|upper|casefold|strip>(<str>)
        <str>.<strip|lstrip|rstrip>(<str>) ; <str>.<removeprefix|removesuffix>(<str>) ; <str>.replace(<str>, <str>)
        <str>.replace(<str>, <str>, <small>) ; <str>.<center|ljust|rjust|zfill>(<int>) ; <str>.center(<int>, '*')
        <str>.join(<strs>) ; <str>.join(<map>) ; <str>.join(<<v:int>>str(<v>) for <v> in <iterable>)
        <min|max>(<strs>, key=len) ; <record>.id ; max(<map>, key=input.counts.get) ; f"a{ <any>}{{b}}"
        f"{ <any>!<r|s|a>:>4}" ; f"{ <number>:<spec>}" ; f"{ <str>:<spec>}" ; f"{ <float>:{ <small>}.{index}f}"
        f"{index = }" ; f"{ <moment>:<stamp>}" ; <moment>.strftime('<stamp>') ; <moment>.isoformat()
        <aware>.isoformat(' ', timespec='minutes') ; <clock>.tzname() ; json.dumps(<json>)
        json.dumps(<json>, indent=<small>, sort_keys=<bool>)
        json.dumps(<json>, ensure_ascii=False, separators=(',', ':')) ; json.dumps({<int>: 1, <float>: [{None: 2}]})
        str(uuid4()) ; uuid4().hex ; ZoneInfo('Asia/Tokyo').key ; repr(<any>) ; format(<number>, '<spec>')
        chr(<int> + 60) ; str.title(<str>)
    """,
    "bool": """
        <number> <order> <number> ; <int> <order> <int> <order> <float> ; <str> <order> <str> ; <any> == <any>
        <ints> <order> <ints> ; <tuple> <order> <tuple> ; <set> <order> <set> ; <map> != <map> ; <aware> <order> <aware>
        <date> <order> <date> ; <delta> <order> <delta> ; <map>.keys() <order> <set> ; not <any> ; bool(<any>)
        <any> is <None|True|not None> ; <key> <in|not in> <sized> ; <number> in <iterable> ; <str> in <str>
        (<str>, <int>) in <map>.items() ; <set> in <set> ; <any|all>(<iterable>) ; isinstance(<any>, <class>)
        <any|all>(<<v:int>><bool> for <v> in <iterable>) ; <str>.<test>() ; <str>.<startswith|endswith>(<str>)
        <str>.startswith((<str>, <str>), <small>) ; <set>.<issubset|issuperset|isdisjoint>(<sized>) ; <bool> & <bool>
        <map>.keys().isdisjoint(<strs>) ; (<float> + 0.0).is_integer() ; uuid4() == uuid4()
        <decimal>.<is_zero|is_finite|is_nan|is_signed|is_infinite>() ; math.<isfinite|isinf|isnan>(<number>)
        math.isclose(<number>, <number>, abs_tol=<float>) ; str.isdigit(<str>)
    """,
    "ints": """
        [<int>, <int>] ; [*<iterable>, <int>] ; <ints> + <ints> ; <ints> * <small> ; <ints>[<small>:] ; <ints>.copy()
        <ints>[:<small>:<small>] ; list(<iterable>) ; sorted(<iterable>) ; sorted(<ints>, reverse=<bool>)
        sorted(<ints>, key=<<v:int>>lambda <v>: <key>, reverse=<True|False>)
        [<<v:int>><int> for <v> in <iterable> if <bool>]
        [<<v:int>><<w:int>><v> * <w> for <v> in <ints> if <v> for <w> in range(<v> % 3) if <bool> if <w>]
        [<<v:record>><int> for <v> in <records>] ; [<<v:int>><<w:int>><int> for <v>, <w> in <pairs>]
        [<<v:int>><<w:ints>><v> + len(<w>) for <v>, *<w> in [<ints>, <ints>]] ; sum([<ints>, <ints>], [])
        [<<v:int>><<w:int>><int> for _, (*_, <v>, <w>) in enumerate(<pairs>)]
    """,
    "iterable": """
        <ints> ; <ints> ; range(<small>) ; range(<small>, <int>, <small>) ; range(<int>)[<small>:] ; reversed(<ints>)
        <map>.values() ; (<<v:int>><int> for <v> in <ints>) ; set(<ints>) ; tuple(<ints>) ; reversed(<map>.values())
        itertools.chain(<iterable>, <ints>) ; itertools.chain.from_iterable([<ints>, <ints>])
        itertools.islice(<iterable>, <0|1|2>, <None|3>) ; itertools.accumulate(<iterable>, initial=<None|1>)
    """,
    "pairs": """
        enumerate(<iterable>) ; enumerate(<ints>, start=<int>) ; zip(<iterable>, <iterable>) ; zip(*[<ints>, <ints>])
        zip(<ints>, <ints>, strict=True) ; [(<int>, <int>)] ; dict(enumerate(<ints>)).items()
        itertools.pairwise(<iterable>) ; itertools.product(<iterable>, <ints>) ; itertools.combinations(<ints>, 2)
        itertools.zip_longest(<iterable>, <ints>, fillvalue=<int>)
    """,
    "strs": """
        [<str>, <str>] ; <str>.<split|rsplit|splitlines>() ; <str>.<split|rsplit>(<str>, maxsplit=<small>) ; list(<str>)
        list(<map>) ; list(reversed(<map>)) ; sorted(<strs>, key=str.lower) ; sorted(<map>.keys())
        str.split(<str>)
        list(reversed(<str>)) ; [<<v:str>><<w:int>><str> for <v>, <w> in reversed(<map>.items()) if <bool>]
    """,
    "tuple": """
        (<any>, <any>) ; (*<ints>,) ; tuple(<pairs>) ; <tuple> + <tuple> ; <str>.<partition|rpartition>(<str>)
    """,
    "map": """
        {<str>: <int>, <str>: <int>} ; {**<map>, <str>: <int>} ; <map> | <map> ; dict(<map>, a=<int>)
        dict(**<map>, b=1) ; dict(zip(<strs>, <iterable>)) ; {<<v:str>><v>: <int> for <v> in <strs>} ; <map>.copy()
        dict.fromkeys(<strs>, <int>)
        dict(<map>.items()) ; {<<v:record>><v>.id: <int> for <v> in <records> if <bool>}
    """,
    "keyed": """
        {<key>: <any>, <key>: <any>} ; dict(<pairs>) ; {<<v:int>><key>: <v> for <v> in <iterable>} ; <keyed> | <map>
        {<key>: 1, <key>: 2}.<keys|values|items>() ; {<number>: 1, <number>: 2}.get(<number>) ; {<key>, <key>, <key>}
    """,
    "records": """
        sorted(<records>, key=<<v:record>>lambda <v>: (-<v>.cents, <v>.id)) ; <records>[<small>:]
        [<<v:record>><v> | {'cents': <int>} for <v> in <records> if <bool>]
    """,
    "record": """
        <records>[<small>] ; max(<records>, key=<<v:record>>lambda <v>: <int>, default=item)
    """,
    "set": """
        {<int>, <number>} ; {*<ints>, <int>} ; set(<sized>) ; {<<v:int>><int> for <v> in <iterable>}
        <set> <&|-|^> <set> ; <set> | <set> ; <set>.<union|intersection|difference>(<ints>, <set>)
        <set>.symmetric_difference(<ints>) ; <set>.copy() ; <map>.keys() <&|-|^> <strs> ; <set> | <map>.keys()
    """,
    "decimal": """
        <decimal> <arithmetic> <decimal> ; <decimal> / <int> ; <int> * <decimal> ; <decimal> ** <small> ; -<decimal>
        divmod(<decimal>, <number>)[<0|1>]
        <decimal> ** Decimal('0.5') ; Decimal(<number>) ; Decimal(str(<float>)) ; Decimal(<str>) ; abs(<decimal>)
        round(<decimal>, <small>) ; <decimal>.quantize(Decimal('0.1'), rounding=<rounding>)
        <decimal>.quantize(<decimal>) ; <decimal>.to_integral_value(<rounding>) ; <decimal>.normalize()
        sum([<decimal>, <decimal>]) ; <decimal>.scaleb(<small>) ; <decimal>.<copy_abs|copy_negate|sqrt|to_integral>()
        <decimal>.<copy_sign|compare|min|max>(<decimal>) ; statistics.<mean|median|stdev>([<decimal>, <decimal>])
    """,
    "zone": """
        timezone(timedelta(hours=<small>)) ; timezone(timedelta(minutes=<int>), 'X') ; <aware>.tzinfo ; <time>.tzinfo
    """,
    "aware": """
        <aware> <+|-> <delta> ; <aware>.astimezone(<zone>) ; <aware>.astimezone() ; <naive>.replace(tzinfo=<zone>)
        datetime.now(<zone>) ; datetime.fromtimestamp(<number>, tz=<zone>) ; <aware>.replace(hour=<int>)
        datetime.combine(<date>, <time>, <zone>)
    """,
    "naive": """
        <naive> + <delta> ; datetime(2023, <int>, <int>) ; datetime.combine(<date>, <naive>.time())
        datetime.strptime(<aware>.strftime(input.pattern), input.pattern) ; datetime.strptime(<str>, '%m%d')
        datetime.strptime(<aware>.strftime('<pattern>')[<small>:], '<pattern>') ; datetime.fromisoformat(str(<moment>))
    """,
    "date": """
        <date> <+|-> <delta> ; <aware>.date() ; <date>.replace(month=<int>) ; date(2024, <int>, <int>)
        date.fromordinal(738000 + <int>) ; date.fromisocalendar(2024, <int>, 1)
    """,
    "time": """
        <aware>.<time|timetz>() ; time(<int>, <int>) ; <time>.replace(second=<int>)
    """,
    "delta": """
        <aware> - <aware> ; <date> - <date> ; <delta> <+|-|%> <delta> ; <delta> * <number> ; <delta> / <int>
        abs(<delta>) ; timedelta(<days|minutes|seconds>=<float>) ; <aware>.<utcoffset|dst>() ; <time>.utcoffset()
        -<delta> ; sum([<delta>], timedelta())
    """,
    "json": """
        <int> ; <str> ; <float> ; <map> ; <records> ; [<json>, <json>] ; {<str>: <json>} ; <tuple> ; state
        input.nested ; json.loads(json.dumps(<json>)) ; json.loads(<str>) ; json.loads(str(<ints>)) ; state.ns[0]
        input['ns']['0'] ; state.order.missing ; state.order.items ; input.nested['0']
    """,
}
UNIONS = {
    "number": ["int", "float", "decimal"],
    "sized": ["str", "ints", "strs", "map", "set", "tuple"],
    "day": ["date", "aware", "naive"],
    "clock": ["time", "aware", "naive"],
    "moment": ["date", "time", "aware", "naive"],
    "key": ["int", "int", "str", "float", "decimal", "bool", "tuple", "date", "aware", "naive", "time", "delta"],
    "any": [
        "int",
        "float",
        "str",
        "bool",
        "ints",
        "strs",
        "tuple",
        "map",
        "keyed",
        "records",
        "set",
        "decimal",
        "aware",
        "naive",
        "date",
        "time",
        "delta",
        "json",
        "edge",
    ],
}
WORDS = {"order", "arithmetic", "spec", "stamp", "pattern", "class", "case", "test"}
NAMES = ("input", "state", "last_result", "item", "index")
_FORMS = {kind: [form.strip() for form in re.split(r" ; |\n", forms.strip())] for kind, forms in FORMS.items()}
_HOLE = re.compile(r"<<(\w):(\w+)>>|<([^<> ][^<>]*)>")


def formula(random):
    kind = random.choice([*UNIONS["any"], "int", "str", "str", "bool", "bool", "ints"])
    return expression(random, kind, random.choice([1, 2, 2, 3, 3, 4]), {}, quoted=False)


def expression(random, kind, depth, variables, quoted):
    if kind in WORDS:
        return random.choice(LITERALS[kind])
    if random.random() < 0.02:
        kind = "any"
    while kind in UNIONS:
        kind = random.choice(UNIONS[kind])
    fitting = [name for name, held in variables.items() if held == kind]
    if fitting and random.random() < 0.5:
        return random.choice(fitting)
    if kind not in _FORMS or (kind in LITERALS and (depth <= 0 or random.random() < 0.15)):
        return f"({random.choice(LITERALS[kind])})"
    form = random.choice([form for form in _FORMS[kind] if not (quoted and 'f"' in form)])
    if random.random() < 0.06 and kind in LITERALS:
        form = random.choice(["<K> if <any> else <K>", "<K> or <K>", "<K> and <K> and <K>"]).replace("K", kind)
    return f"({_fill(random, form, depth, variables, quoted or 'f' + chr(34) in form)})"


def _fill(random, form, depth, outer, quoted):
    names, inner = {}, dict(outer)

    def replace(hole):
        if hole[1]:  # a variable may hide another
            names[hole[1]] = random.choice([name for name in "pqrs" if name not in names.values()])
            inner[names[hole[1]]] = hole[2]
            return ""
        if hole[3] in names:
            return names[hole[3]]
        if "|" in hole[3]:
            return random.choice(hole[3].split("|"))
        is_source = " for " in form[: hole.start()] and " if " not in form[: hole.start()]
        return expression(random, hole[3], depth - 1, outer if is_source else inner, quoted)

    return _HOLE.sub(replace, form)


def scope(random):
    def some(make):
        return [make() for _ in range(random.choice([0, 1, 2, 3, 3, 4, 5]))]

    def integer():
        return random.choice(INTEGERS)

    def text():
        return random.choice(TEXTS)

    def record():
        return {"id": text(), "cents": integer() * 25, "items": some(text)}

    return {
        "input": {
            "n": integer(),
            "x": random.choice([*FLOATS, random.uniform(-50, 50)]),
            "s": text(),
            "t": text() + text(),
            "flag": random.random() < 0.5,
            "ns": some(integer),
            "words": some(text),
            "counts": {"a": integer(), **{key: integer() for key in some(text)}},
            "rows": some(record),
            "price": f"{random.randrange(-500, 100_000) / 100:.2f}",
            "at": f"20{random.randrange(10, 40)}-{random.randrange(1, 13):02}-{random.randrange(1, 29):02}"
            f"T{random.randrange(24):02}:15:00{random.choice(['Z', '+05:30', '.250-08:00'])}",
            "pattern": random.choice(LITERALS["pattern"]),
            "nested": {"0": [None, {"k": 1.0}], "b": {}},
        },
        "state": {"order": record(), "ns": some(integer)},
        "last_result": random.choice([None, 2**63, "done", [1]]),
        "item": record(),
        "index": random.randrange(4),
    }


_PIECES = [
    *"()[]{}'\"\\#:,.=!*%@~;?$ \n\t\f\r\0",
    *[
        "f'",
        'f"',
        "'''",
        "{{",
        "}}",
        "!r",
        ":=",
        "lambda ",
        "lambda x:",
        " for x in ",
        " if ",
        " else ",
        " not ",
        " is ",
    ],
    *[
        "await ",
        "yield ",
        "async ",
        "**",
        "0x",
        "1e999",
        "1j",
        "b'",
        "r'",
        "\\N{DASH}",
        "\\ud800",
        "\\777",
        "\\d",
        "9" * 30,
    ],
    *[
        "\u00e9",
        "\ufb01",
        "\u201c",
        "\ud800",
        "\U00011f04",
        "\u00a0",
        "...",
        "__class__",
        "key=",
        "{x=}",
        "{index:{index}}",
    ],
]


def mutated(random):
    text = formula(random)
    for _ in range(random.choice([1, 1, 2, 4])):
        start = random.randrange(len(text) + 1)
        end = start + random.choice([0, 0, 1, 1, 3, 10])
        text = (
            text[:start]
            + random.choice(["", random.choice(_PIECES), random.choice(_PIECES), text[start:end] * 2])
            + text[end:]
        )
    return text


def mutated_fstring(random):
    pieces = [
        "{",
        "{",
        "}",
        "}",
        "{index",
        "{input.s}",
        "index",
        "'a'",
        '"a"',
        ":",
        ">3",
        "{index}",
        "=",
        "!r",
        "!=",
        " ",
    ]
    quote = random.choice(["'", '"', '"""'])
    body = "".join(random.choice(pieces if random.random() < 0.85 else _PIECES) for _ in range(random.randrange(1, 7)))
    return random.choice(["f", "f", "rf", "'a' f"]) + quote + random.choice([body, "{index" + body + "}"]) + quote
