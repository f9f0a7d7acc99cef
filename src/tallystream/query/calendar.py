"""Ranges and buckets in the project's time zone."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import cache, lru_cache
from itertools import count, islice, pairwise, takewhile
from zoneinfo import ZoneInfo

from tallystream.clickhouse.quoting import EPOCH, micros
from tallystream.errors import UsageError
from tallystream.query.model import MAX_BUCKETS, Moment

_RELATIVE = re.compile(r"(now|today|yesterday|tomorrow)(?:\s*([+-])\s*(\d{1,6})([hdw]))?")
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_EARLIEST = datetime(1899, 12, 30, tzinfo=UTC)
_LATEST = datetime(2300, 1, 3, tzinfo=UTC)
_fixed_zone = cache(timezone)


class Calendar:
    """Its times have fixed offsets, so an hour that repeats when clocks go back is two hours."""

    def __init__(self, zone: str) -> None:
        self._zone = ZoneInfo(zone)

    def local(self, moment: datetime) -> datetime:
        """A moment with the zone's offset. One without a zone is read in the project's."""
        aware = moment if moment.tzinfo else moment.replace(tzinfo=self._zone)
        zoned = aware.astimezone(UTC).astimezone(self._zone)
        return zoned.replace(tzinfo=_fixed_zone(zoned.utcoffset() or timedelta()), fold=0)

    def midnight(self, day: date) -> datetime:
        return _midnight(self._zone.key, day)

    def resolve(self, moment: Moment, now: datetime) -> datetime:
        try:
            resolved = self.local(self._read(moment, self.local(now)))
        except (ValueError, OverflowError):
            resolved = None
        if resolved is None or not _EARLIEST <= resolved <= _LATEST:
            raise UsageError(
                f"{str(moment)!r} is not a date from 1900 to 2299. Write 2026-03-01, "
                "2026-03-01T09:30, 2026-03-01T09:30+02:00, now, today, yesterday, tomorrow, "
                "or a shift such as today-7d or now-24h."
            )
        return resolved

    def before(self, start: datetime, end: datetime) -> datetime:
        """The start of the previous period. Whole months and days stay whole."""
        first, last = start.date(), end.date()
        if (start, end) != (self.midnight(first), self.midnight(last)):
            return self.local(start - (end - start))
        if first.day == last.day == 1:
            return self.midnight(_month(2 * _months(first) - _months(last)))
        return self.midnight(first - (last - first))

    def key(self, grain: str, moment: datetime) -> int:
        """A moment's bucket, numbered as `TimeRange.key` numbers it."""
        day = self.local(moment).date()
        if grain == "hour":
            midnight = self._second(day)
            return midnight + (micros(moment) // 10**6 - midnight) // 3600 * 3600
        if grain in _MONTHS:
            day = _month(_months(day) - _months(day) % _MONTHS[grain])
        return (day - EPOCH.date()).days - (day.weekday() if grain == "week" else 0)

    def start(self, grain: str, key: int) -> datetime:
        if grain == "hour":
            offset = datetime.fromtimestamp(key, self._zone).utcoffset()
            return datetime.fromtimestamp(key, _fixed_zone(offset or timedelta()))
        return self.midnight(_day(key))

    def end(self, grain: str, moment: datetime) -> datetime:
        """The end of a moment's bucket."""
        _, following = islice(self.keys(grain, self.key(grain, moment)), 2)
        return self.start(grain, following)

    def window_start(self, end: datetime, window: str) -> datetime:
        """Days go back on the calendar to the same time of day, and hours are elapsed time."""
        amount = int(window[:-1])
        if window.endswith("h"):
            return self.local(end - timedelta(hours=amount))
        if end == self.midnight(end.date()):
            return self.midnight(end.date() - timedelta(days=amount))
        return self.local(end.replace(tzinfo=None) - timedelta(days=amount))

    def between(self, grain: str, first: int, last: int) -> list[int]:
        """The buckets from one to another, with both."""
        following = takewhile(lambda key: key <= last, self.keys(grain, first))
        keys = list(islice(following, MAX_BUCKETS + 1))
        if len(keys) > MAX_BUCKETS:
            raise UsageError(
                f"The series has over {MAX_BUCKETS:,} buckets. Narrow the range with `from` and "
                "`to`, or choose a longer grain."
            )
        return keys

    def keys(self, grain: str, first: int) -> Iterator[int]:
        """The buckets from one onwards."""
        if grain == "hour":
            today = self.start(grain, first).date()
            for start, end in pairwise(self._second(today + timedelta(days=n)) for n in count()):
                yield from [hour for hour in range(start, end, 3600) if hour >= first]
        elif grain in _MONTHS:
            months = count(_months(_day(first)), _MONTHS[grain])
            yield from ((_month(index) - EPOCH.date()).days for index in months)
        elif grain == "week":
            yield from count(first, 7)
        else:
            # A zone that crosses the date line skips a day.
            yield from (key for key in count(first) if self.start(grain, key).date() == _day(key))

    def _second(self, day: date) -> int:
        return micros(self.midnight(day)) // 10**6

    def _read(self, moment: Moment, now: datetime) -> datetime:
        if isinstance(moment, date):
            return moment if isinstance(moment, datetime) else self.midnight(moment)
        match = _RELATIVE.fullmatch(moment.strip().lower())
        if not match:
            return datetime.fromisoformat(moment.strip().upper())
        word, sign, amount, unit = match.groups()
        base = now if word == "now" else self.midnight(now.date() + timedelta(days=_DAYS[word]))
        if not unit:
            return base
        shift = int(sign + amount)
        if unit == "h":
            return base + timedelta(hours=shift)
        wall = base.replace(tzinfo=None) if word == "now" else datetime.combine(base, time())
        return wall + timedelta(days=shift * (7 if unit == "w" else 1))


@lru_cache(maxsize=4096)
def _midnight(zone: str, day: date) -> datetime:
    return Calendar(zone).local(datetime.combine(day, time()))


def _day(key: int) -> date:
    return EPOCH.date() + timedelta(days=key)


def _months(day: date) -> int:
    return day.year * 12 + day.month - 1


def _month(index: int) -> date:
    return date(index // 12, index % 12 + 1, 1)
