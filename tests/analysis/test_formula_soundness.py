"""The check against the evaluator: it refuses no formula that gives a value, and that value has the shape it said."""

from collections import Counter
from random import Random

import pytest

from spectre import Invalid
from spectre.analysis.declared import shape_of
from spectre.analysis.formulas import signatures
from spectre.analysis.formulas.faults import Words
from spectre.analysis.formulas.walking import Formulas
from spectre.analysis.shapes import ABSENT, ANY, Shapes
from spectre.errors import nearest
from spectre.formulas import functions, methods, tree
from spectre.formulas.formula import Formula
from spectre.formulas.printing import excerpt
from tests.formulas import generator
from tests.formulas.support import formula, value_of

INT, STR, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}


def closed(optional=(), **fields):
    required = [name for name in fields if name not in optional]
    return {"type": "object", "properties": fields, "required": required, "additionalProperties": False}


def many(item):
    return {"type": "array", "items": item}


def either(*options):
    return {"anyOf": list(options)}


RECORD = closed(["note"], id=STR, cents=INT, items=many(STR), note=either(STR, NULL))
LOOSE = {
    "u": either(INT, STR, NULL),
    "v": either(closed(["b"], a=INT, b=either(STR, NULL)), many(INT), NULL),
    "w": either({"type": "number"}, {"type": "boolean"}, closed(a=STR)),
}
SCHEMAS = {
    "input": closed(
        list(LOOSE),
        **dict.fromkeys(["s", "t", "price", "at", "pattern"], STR),
        **LOOSE,
        n=INT,
        x={"type": "number"},
        flag={"type": "boolean"},
        ns=many(INT),
        words=many(STR),
        counts={"type": "object", "additionalProperties": INT},
        rows=many(RECORD),
        nested={},
    ),
    "state": closed(order=RECORD, ns=many(INT)),
    "last_result": either(NULL, INT, STR, many(INT)),
    "item": RECORD,
    "index": INT,
}
DECLARED = {name: shape_of(schema, Shapes(10**6)) for name, schema in SCHEMAS.items()}
LOOSE_VALUES = {
    "u": [0, 2, 1.0, "", "a", None],
    "v": [{"a": 1}, {"a": 0, "b": "x"}, {"a": 2, "b": None}, [], [1, 2], None],
    "w": [0, 1.5, True, False, {"a": "k"}],
}
PLACES = ["input.u", "input.v", "input.w", "input.v.a", "input.v.b", "input.get('u')", "input.get('v')", "last_result"]
PLACES += ["input.v.get('b')", "item.note", "item.get('note')", "input['w']", "input.w.a", "input.nested"]
OPERATORS = [*tree.BINARY, "<", "==", "in", "and", "or"]
KINDS = [*generator.UNIONS["any"], "zone", "rounding", "int", "int", "str", "str", "small"]


def a_scope(rng):
    scope = generator.scope(rng)
    scope["input"] |= {name: rng.choice(values) for name, values in LOOSE_VALUES.items() if rng.random() < 0.85}
    scope["item"] |= rng.choice([{}, {"note": None}, {"note": "n"}])
    return scope


def a_test(rng, places=PLACES):
    place = rng.choice(places)
    forms = ["{}", "not {}", "{} is None", "{} is not None", "{} != None", "'b' in {}", "'a' not in {}", "'u' in input"]
    forms += [f"isinstance({{}}, {rng.choice(generator.LITERALS['class'])})"] * 3
    test = rng.choice(forms).format(place)
    return f"({test} {rng.choice(['and', 'or'])} {a_test(rng, places)})" if rng.random() < 0.3 else f"({test})"


def careless(rng, depth=2, places=PLACES):
    """A formula that pays no heed to types."""

    def part():
        return careless(rng, depth - 1, places)

    def arguments(table):
        names = [each.name for each in table.parameters if each.name] + ["key"]
        keywords = [f"{name}={part()}" for name in dict.fromkeys(rng.choices(names, k=rng.choice([0, 0, 0, 1])))]
        return ", ".join([part() for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3]))] + keywords)

    if depth == 0 or rng.random() < 0.3:
        if rng.random() < 0.35:
            return rng.choice(places)
        return generator.expression(rng, rng.choice(KINDS), rng.choice([0, 0, 1]), {}, quoted=True)
    match rng.randrange(9):
        case 0 | 1:
            name = rng.choice(list(signatures.FUNCTIONS))
            text = f"{name}({arguments(signatures.FUNCTIONS[name])})"
            return f"list({text})" if functions.FUNCTIONS[name].lazy else text
        case 2:
            owner = rng.choice(list(signatures.METHODS))
            name = rng.choice(list(signatures.METHODS[owner]))
            return f"{rng.choice([OWNERS[owner], part()])}.{name}({arguments(signatures.METHODS[owner][name])})"
        case 3:
            return f"({part()} {rng.choice(OPERATORS)} {part()})"
        case 4:
            return f"({part()} if {a_test(rng, places)} else {part()})"
        case 5:
            return f"({a_test(rng, places)} {rng.choice(['and', 'or'])} {part()})"
        case 6:
            own = ["p", "p", "p.note", "p.get('note')", "p[0]"]
            source = rng.choice([part(), "input.rows", f"[{part()}, {part()}]"])
            return f"[{careless(rng, depth - 1, own + places[:2])} for p in {source} if {a_test(rng, own)}]"
    forms = ["{}[{}]", "{}[{}:]", "{{{}: {}}}", "{{**{}, 'a': {}}}", "[*{}, {}]", "({}, {})[-1]", "(-{}, {}.a)"]
    return rng.choice([*forms, "[q for p, q in [{}, {}]]", "{}[0]", "{}.days"]).format(part(), part())


OWNERS = {
    "str": "input.s",
    "list": "input.ns",
    "tuple": "(1, 'a')",
    "dict": "item",
    "set": "{1}",
    "int": "input.n",
    "dict_keys": "item.keys()",
    "float": "input.x",
    "Decimal": "Decimal(2)",
    "date": "date.today()",
    "datetime": "datetime.now()",
    "time": "time(1)",
    "timedelta": "timedelta(1)",
}


def allows(shape, value):
    if "any" in shape.kinds:
        return True
    if "float" in shape.kinds and type(value) is dict and list(value) == ["$py:float"]:
        return True  # a packed infinity or NaN, which shapes count as the float that it stands for
    if type(value) is dict or type(value) is list:
        inside = shape.map if type(value) is dict else shape.list
        entries = value if type(value) is dict else {str(index): item for index, item in enumerate(value)}
        if inside is None or not all(allows(inside[key], item) for key, item in entries.items()):
            return False
        return all(key in entries or inner.kinds & ABSENT for key, inner in inside.listed().items())
    if type(value) is str:
        return "string" in shape.kinds and (shape.strings is None or value in shape.strings)
    if type(value) is float:
        return bool(shape.kinds & {"float", "integer" if value.is_integer() else "fraction"})
    return {type(None): "null", bool: "boolean", int: "integer"}[type(value)] in shape.kinds


def roots_for(rng, shapes, scopes):
    """Shapes that allow all these scopes: those of their types, those of the values themselves, or none at all."""
    if (style := rng.random()) < 0.6:
        return dict(DECLARED)
    if style < 0.9:
        return {name: shapes.union(*(shapes.literal(scope[name]) for scope in scopes)) for name in SCHEMAS}
    return dict.fromkeys(SCHEMAS, ANY)


def trials(seeds, make):
    for seed in seeds:
        rng, shapes = Random(seed), Shapes(10**6)
        try:
            parsed = formula(make(rng))
        except Invalid:
            continue
        scopes = [a_scope(rng) for _ in range(rng.choice([1, 3]))]
        yield seed, rng, parsed, scopes, shapes, roots_for(rng, shapes, scopes)


def values_of(parsed, scopes):
    for scope in scopes:
        try:
            yield scope, value_of(parsed, **scope)
        except Invalid:
            continue


def compare(seeds, make):
    seen = Counter()
    for seed, _, parsed, scopes, shapes, roots in trials(seeds, make):
        shape, faults = Formulas(shapes).follow(parsed, roots, False)
        messages = [fault.message(Words(excerpt, nearest)) for fault in faults]
        is_refused = any(fault.fails for fault in faults)
        seen["refused"] += is_refused
        for _, value in values_of(parsed, scopes):
            assert not is_refused, (seed, str(parsed), messages)
            assert allows(shape, value), (seed, str(parsed), value, shape)
            seen["untyped" if "any" in shape.kinds else "typed"] += 1
    return seen


def compare_packed(seeds):
    """A value goes into a variable, perhaps beside another's, and a second formula reads it."""
    seen = Counter()
    for seed, rng, first, scopes, shapes, roots in trials(seeds, lambda rng: careless(rng, rng.choice([0, 1, 1]))):
        formulas, packing = Formulas(shapes), Formula(tree.Pack(first.tree))
        others = [Formula(tree.Pack(formula(careless(rng, 0)).tree)) for _ in range(rng.choice([0, 0, 1]))]
        packed = shapes.union(*(formulas.follow(each, roots, False).shape for each in [packing, *others]))
        roots["state"] = shapes.write(roots["state"], ("x",), packed)
        try:
            second, test = (with_variable(formula(text)) for text in (careless(rng, 1, OF_X), a_test(rng, OF_X)))
        except Invalid:
            continue
        shape, faults = formulas.follow(second, roots, False)
        for scope, value in values_of(packing, scopes):
            assert allows(packed, value), (seed, str(first))
            scope["state"]["x"] = value
            for _, result in values_of(second, [scope]):
                assert not any(fault.fails for fault in faults) and allows(shape, result), (
                    seed,
                    str(first),
                    str(second),
                )
                seen["read"] += 1
            for _, outcome in values_of(Formula(tree.Call("bool", (test.tree,))), [scope]):
                after = formulas.assuming(test, roots, outcome)
                assert after and all(allows(after[name], scope[name]) for name in roots), (seed, str(first), str(test))
                seen["narrowed"] += after != roots
    return seen


OF_X = ["state.x"] * 5 + ["state.x.a", "state.x.get('a')", "input.u", "item.get('note')"]
VARIABLE = tree.Attribute(tree.Root("state"), "x")


def with_variable(parsed):
    def unpacking(part):
        if isinstance(part, tuple):
            return tuple(map(unpacking, part))
        if not isinstance(part, tree.Part):
            return part
        fields = (unpacking(getattr(part, name)) for name in part.__struct_fields__)
        return tree.Unpack(part) if part == VARIABLE else type(part)(*fields)

    return Formula(unpacking(parsed.tree))


def test_formulas_that_mostly_fit_their_types():
    seen = compare(range(700), generator.formula)
    assert seen["refused"] > 15 and seen["typed"] > 5 * seen["untyped"] > 0


def test_formulas_that_pay_no_heed_to_types():
    seen = compare(range(2_000), careless)
    assert seen["refused"] > 400 and seen["typed"] > 1_000


def test_a_scripts_variables_and_what_a_test_proves():
    seen = compare_packed(range(1_000))
    assert seen["read"] > 400 and seen["narrowed"] > 100


@pytest.mark.parametrize(
    "ours, theirs", [(signatures.METHODS, methods.METHODS), (signatures.ATTRIBUTES, methods.ATTRIBUTES)]
)
def test_every_member_that_the_evaluator_has_is_known(ours, theirs):
    names = {"OrderedSet": "set", "KeysView": "dict_keys", "Id": "UUID"}
    expected = {names.get(owner.__name__, owner.__name__): set(members) for owner, members in theirs.items()}
    assert {owner: set(members) for owner, members in ours.items() if owner != "int"} == expected
    assert signatures.FUNCTIONS.keys() == functions.FUNCTIONS.keys()
