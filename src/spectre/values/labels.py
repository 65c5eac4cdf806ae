"""Labels: short strings by which loops are found."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from spectre.errors import Invalid, join, quote
from spectre.values.portable import Value, kind_of

Labels: TypeAlias = dict[str, str]
MAX_LABELS, MAX_NAME_LENGTH, MAX_TEXT_LENGTH = 16, 50, 200
SCHEDULE = "schedule"
"""Only a schedule sets this label."""
_NAME = re.compile(rf"[\w./-]{{1,{MAX_NAME_LENGTH}}}")
_TEXT = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{MAX_TEXT_LENGTH}}}")


def check_label_names(labels: Value, at: str, *, to_set: bool = True) -> dict[str, Value]:
    """Labels that are only searched for may include the reserved one."""
    if not isinstance(labels, Mapping):
        raise Invalid.at(at, "wrong_type", f"must be a map, and is {kind_of(labels)}")
    if len(labels) > MAX_LABELS:
        raise Invalid.at(at, "too_many_labels", f"{len(labels):,} labels are more than the limit of {MAX_LABELS}")
    for name in labels:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            rule = f"1 to {MAX_NAME_LENGTH} letters, digits or any of _ . / -"
            raise Invalid.at(at, "invalid_label", f"a label's name must be {rule}, and is {quote(name)}")
        if to_set and name == SCHEDULE:
            raise Invalid.at(join(at, name), "reserved_label", "only a schedule sets this label")
    return dict(labels)


def check_label(text: Value, at: str) -> str:
    if not isinstance(text, str):
        raise Invalid.at(at, "wrong_type", f"a label must be a string, and is {kind_of(text)}")
    if not _TEXT.fullmatch(text):
        rule = f"1 to {MAX_TEXT_LENGTH} characters with no control character"
        raise Invalid.at(at, "invalid_label", f"a label must be {rule}")
    return "".join(text)  # a plain string, also from a member of an Enum


def check_labels(labels: Mapping[str, str] | None, at: str = "labels", *, to_set: bool = True) -> Labels:
    named = {} if labels is None else check_label_names(labels, at, to_set=to_set)
    return {"".join(name): check_label(text, join(at, name)) for name, text in named.items()}


def read_pairs(pairs: Iterable[str], at: str) -> Labels:
    """Labels as a command line or a query gives them, each as `name=text`."""
    labels: Labels = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise Invalid.at(at, "invalid_label", f"must be name=text, and is {quote(pair)}")
        if labels.setdefault(name, text) != text:
            raise Invalid.at(at, "invalid_label", f"a loop has one label {quote(name)}, and two are given")
    return labels
