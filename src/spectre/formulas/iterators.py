"""What formulas have of `itertools`. Each item is charged for before it is made."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from spectre.formulas.costs import COPY, STEP, gather, metered
from spectre.formulas.failures import Refusal
from spectre.formulas.operators import add
from spectre.values.meter import charge


def _tuples(tuples: Iterator[Any], length: int) -> Iterator[Any]:
    charge(STEP + length * COPY)
    for each in tuples:
        yield each
        charge(STEP + length * COPY)


def _flattened(collections: Any, /) -> Iterator[Any]:
    return itertools.chain.from_iterable(map(_opened, metered(collections)))


def _opened(collection: Any) -> Iterator[Any]:
    charge(1_500)
    return metered(collection)


def _zip_longest(*collections: Any, fillvalue: Any = None) -> Iterator[Any]:
    return _tuples(itertools.zip_longest(*map(_opened, collections), fillvalue=fillvalue), len(collections))


def _product(*collections: Any, **options: Any) -> Iterator[Any]:
    if options:
        raise Refusal("product() takes no keyword here; give the collection once for each repeat")
    charge(len(collections) * 1_500)
    return _tuples(itertools.product(*map(gather, collections)), len(collections))


def _combinations(iterable: Any, r: Any) -> Iterator[Any]:
    length = max(r, 0) if isinstance(r, int) else 0
    charge(length * COPY)
    return _tuples(itertools.combinations(metered(iterable), r), length)


def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    if func is not None:
        raise Refusal("accumulate() only adds here; write a loop")
    return itertools.accumulate(metered(iterable), add, initial=initial)


OF_THE_FIRST: dict[str, Callable[..., Iterator[Any]]] = {
    "itertools.chain.from_iterable": _flattened,
    "itertools.islice": lambda items, /, *bounds: itertools.islice(metered(items), *bounds),
    "itertools.pairwise": lambda items, /: itertools.pairwise(metered(items)),
    "itertools.combinations": _combinations,
    "itertools.accumulate": _accumulate,
}
"""These loop over their first argument."""
OF_ALL: dict[str, Callable[..., Iterator[Any]]] = {
    "itertools.chain": lambda *collections: _flattened(collections),
    "itertools.zip_longest": _zip_longest,
    "itertools.product": _product,
}
