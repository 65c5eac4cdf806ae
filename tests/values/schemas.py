"""Seeded schemas, and values from the same few words and numbers, so that about half of them fit."""

KEYS = ["a", "b", "ab", "a/b", "$ref", "é"]
SCALARS = [None, True, False, 0, 1, 1.0, 2, 2.5, -3, 0.1, 2**63, 2.0**63, 1e300, "", "a", "ab", "b1", "é", "a@b.c"]
PATTERNS = ["^a", "b$", r"^\w*$", r"\d", r"^\p{L}+$", "^$|@", "(?i)^A", "^[a-c]{1,2}$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
REFS = [
    *("#/$defs/x", "#/$defs/y", "#/definitions/x", "#/$defs/a~1b", "#/$defs/a%2Fb", "#/$defs/%78", "#/$defs/x/not"),
    *("#/$defs/x/$defs/y", "#/properties/a", "#/allOf/0", "#one", "#two", "#"),
]


def random_value(random, depth=3):
    draw = random.random()
    if depth == 0 or draw < 0.45:
        return random.choice(SCALARS)
    if draw < 0.7:
        return [random_value(random, depth - 1) for _ in range(random.randrange(4))]
    return {key: random_value(random, depth - 1) for key in random.sample(KEYS, random.randrange(4))}


def random_schema(random, depth=3):
    """Its references often lead nowhere or in a circle, and then it is refused."""
    schema = _subschema(random, depth, refs=0.12)
    if type(schema) is dict:
        definitions = {name: _subschema(random, 2, refs=0.08) for name in ("x", "y", "a/b")}
        for name, anchor in [("x", {"$anchor": "one"}), ("y", {"$dynamicAnchor": "two"})]:
            if type(definitions[name]) is dict:
                definitions[name] |= anchor
        schema |= {"$defs": definitions | {"a": {"b": {"type": "string"}}}, "definitions": {"x": {"maximum": 1}}}
    return schema


def random_record(random, depth=2):
    """A schema under which a write is checked by itself."""
    if depth == 0 or random.random() < 0.25:
        return _subschema(random, 1, refs=0)
    schema = {"type": "object", "properties": {key: random_record(random, depth - 1) for key in random.sample(KEYS, 2)}}
    if random.random() < 0.4:
        schema["additionalProperties"] = random_record(random, depth - 1)
    if depth < 2 and random.random() < 0.3:
        schema["required"] = [random.choice(KEYS)]
    return schema


def _subschema(random, depth, refs):
    if random.random() < 0.1:
        return random.random() < 0.7

    def inner():
        return _subschema(random, depth - 1, refs)

    def several():
        return [inner() for _ in range(random.randint(1, 3))]

    def keys():
        return random.sample(KEYS, random.randint(1, 2))

    makers = {
        "type": lambda: random.sample(TYPES, random.randint(1, 5)),
        "enum": lambda: [random_value(random, 1) for _ in range(6)],
        "const": lambda: random_value(random, 1),
        "pattern": lambda: random.choice(PATTERNS),
        "format": lambda: "email",
        "multipleOf": lambda: random.choice([2, 0.5, 0.1]),
        "uniqueItems": lambda: random.random() < 0.9,
        "required": keys,
        "dependentRequired": lambda: {key: keys() for key in keys()},
        **dict.fromkeys(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], lambda: random.choice([1, 2.5])
        ),
        **{
            bound + what: lambda: random.randrange(3)
            for bound in ("min", "max")
            for what in ("Length", "Items", "Properties")
        },
    }
    applicators = {
        **dict.fromkeys(["items", "contains", "additionalProperties", "propertyNames", "not", "if"], inner),
        **dict.fromkeys(["contentSchema", "additionalItems"], inner),
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several),
        **dict.fromkeys(["properties", "dependentSchemas"], lambda: {key: inner() for key in keys()}),
        "patternProperties": lambda: {pattern: inner() for pattern in random.sample(PATTERNS, 2)},
        "dependencies": lambda: {key: random.choice([inner, keys])() for key in keys()},
    }
    schema = {key: makers[key]() for key in random.sample(sorted(makers), random.randrange(3))}
    if depth:
        schema |= {key: applicators[key]() for key in random.sample(sorted(applicators), random.randrange(4))}
    companions = {
        "if": {"then": inner, "else": inner},
        "contains": dict.fromkeys(["minContains", "maxContains"], lambda: random.randrange(3)),
        "prefixItems": {"items": inner},
        "patternProperties": {"additionalProperties": inner, "properties": applicators["properties"]},
    }
    for keyword in [keyword for keyword in companions if keyword in schema]:
        schema |= {key: make() for key, make in companions[keyword].items() if random.random() < 0.6}
    if random.random() < refs:
        schema["$ref"] = random.choice(REFS)
    if random.random() < refs / 2:
        schema["$id"] = f"urn:example:{random.getrandbits(40)}"
        schema["$defs"] = {"y": {"$anchor": "one", "type": random.choice(TYPES)}}
        schema["$ref"] = random.choice(["#/$defs/y", "#one", "#/$defs/x"])
    return schema
