"""Between the store's times, which count from 1970, and datetimes."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(ms: int, microseconds: int = 0) -> datetime:
    return _EPOCH + timedelta(milliseconds=ms, microseconds=microseconds)


def microseconds(when: datetime) -> int:
    return (when - _EPOCH) // timedelta(microseconds=1)
