"""Comparing what the present code gives with what the release gave."""

import json
from collections import Counter

USERS_VALUES = {"input", "state", "output", "value", "payload", "result", "provenance"}
"""Nothing may be added below these keys, and the order of keys counts."""


def changes(old, new, path=""):
    """Where `new` differs from `old`, other than by a field that was added."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{path}/{key} is gone"
            elif key in USERS_VALUES:
                yield from _exactly(value, new[key], f"{path}/{key}")
            else:
                yield from changes(value, new[key], f"{path}/{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from changes(*pair, f"{path}/{index}")
    else:
        yield from _exactly(old, new, path)


def _exactly(old, new, path):
    """As JSON text, since `==` cannot tell 1.0 from 1."""
    if (before := json.dumps(old)) != (after := json.dumps(new)):
        yield f"{path} was {before:.300}, and is {after:.300}"


def assert_reads_the_same(old, new):
    """Both are from `depot.read`. A checkpoint's version and digests may change, as they do when it gains a field."""
    instances = {
        name: instance | {"checkpoint": _sections(instance["checkpoint"])}
        for name, instance in old["instances"].items()
    }
    assert list(changes(old | {"instances": instances}, new))[:10] == []


def _sections(checkpoint):
    return {name: part for name, part in checkpoint.items() if name not in ("schema_version", "digests")}


def assert_no_effect_is_repeated(effects):
    keys = Counter(key for operation, *_, key in effects if operation != "send")  # which is idempotent
    assert set(keys.values()) == {1}
