"""The visits of a wide `each`. A transition copies and looks at only a few of them, however many are in flight."""

from collections.abc import Iterator, Mapping

from spectre.engine.state import Visit

_BUCKET = 32


class _Wide(Mapping[int, Visit]):
    """An immutable map in buckets, which knows the visits that are not flying."""

    __slots__ = ("_buckets", "_size", "landed")

    def __init__(self, buckets: dict[int, dict[int, Visit]], size: int, landed: dict[int, Visit]) -> None:
        self._buckets, self._size, self.landed = buckets, size, landed

    @classmethod
    def of(cls, visits: Mapping[int, Visit]) -> "_Wide":
        buckets: dict[int, dict[int, Visit]] = {}
        for item, visit in visits.items():
            buckets.setdefault(item // _BUCKET, {})[item] = visit
        return cls(buckets, len(visits), {item: visit for item, visit in visits.items() if visit.phase != "flying"})

    def __getitem__(self, item: int) -> Visit:
        return self._buckets[item // _BUCKET][item]

    def __iter__(self) -> Iterator[int]:
        return (item for bucket in self._buckets.values() for item in bucket)

    def __len__(self) -> int:
        return self._size

    def changed(self, item: int, visit: Visit | None) -> "_Wide":
        buckets, landed = self._buckets.copy(), self.landed
        old = buckets.get(item // _BUCKET, {})
        bucket = buckets[item // _BUCKET] = _changed(old, item, visit)
        if not bucket:
            del buckets[item // _BUCKET]
        if visit and visit.phase != "flying":
            landed = _changed(landed, item, visit)
        elif item in landed:
            landed = _changed(landed, item, None)
        return _Wide(buckets, self._size + len(bucket) - len(old), landed)


def with_visit(visits: Mapping[int, Visit], item: int, visit: Visit | None) -> Mapping[int, Visit]:
    """A copy in which the item has this visit, or none."""
    if type(visits) is dict and len(visits) <= _BUCKET:
        return _changed(visits, item, visit)
    return (visits if isinstance(visits, _Wide) else _Wide.of(visits)).changed(item, visit)


def landed(visits: Mapping[int, Visit]) -> Mapping[int, Visit]:
    """Every visit that is not flying, in the order of their items, and perhaps some that are."""
    return dict(sorted(visits.landed.items())) if type(visits) is _Wide else visits


def _changed(visits: dict[int, Visit], item: int, visit: Visit | None) -> dict[int, Visit]:
    copy = visits.copy()
    if visit is None:
        copy.pop(item, None)
    else:
        copy[item] = visit
    return copy
