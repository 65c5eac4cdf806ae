"""Between the store's times, which count from 1970, and datetimes."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def moment(ms: int, microseconds: int = 0) -> datetime:
    return _EPOCH + _MICROSECOND * (1_000 * ms + microseconds)


def microseconds(when: datetime) -> int:
    return (when - _EPOCH) // _MICROSECOND
