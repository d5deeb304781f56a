"""Days off are named by weekday, by date, or by a place whose holidays the `holidays` package knows."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import date
from functools import lru_cache
from typing import Any

from msgspec import Struct

from sched_protocol.text import plural, quoted

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
WEEKEND = (5, 6)
_MOST_DATES = 1000
_MOST_PLACES = 20
_DATES_SHOWN = 3


class UnknownHolidays(ValueError):
    """This process cannot look up some holidays. The rule may be sound, and another process able to."""


class Holidays(Struct, frozen=True, omit_defaults=True):
    """This names a place and holds no dates, so that stored schedules follow the package's updates."""

    country: str
    subdiv: str | None = None
    categories: tuple[str, ...] = ()
    observed: bool = True

    def validate(self) -> None:
        _look_up(self, None)

    def __str__(self) -> str:
        place = f"{self.country}-{self.subdiv}" if self.subdiv else self.country
        notes = ", ".join(self.categories if self.observed else [*self.categories, "no substitute days"])
        return f"{place} holidays ({notes})" if notes else f"{place} holidays"


class DaysOff(Struct, frozen=True, omit_defaults=True):
    """These are the days that a calendar leaves out. Each field is sorted."""

    weekdays: tuple[int, ...] = ()
    """Monday is 0."""
    dates: tuple[date, ...] = ()
    holidays: tuple[Holidays, ...] = ()

    def validate(self) -> None:
        if len(self.dates) > _MOST_DATES or len(self.holidays) > _MOST_PLACES:
            raise ValueError(
                f"skip takes {_MOST_DATES:,} dates and the holidays of {_MOST_PLACES} places at most"
            )
        if not set(self.weekdays) <= set(range(7)) or list(self.dates) != sorted(self.dates):
            raise ValueError("skip must be made of weekends(), holidays() and dates")
        for place in self.holidays:
            place.validate()

    def reason(self, day: date) -> str | None:
        """Why the day is left out, if it is."""
        for place in self.holidays:
            if name := _look_up(place, day.year).get(day):
                return f"{name}, one of the {place}"
        if day.weekday() in self.weekdays:
            return "the weekend" if self.weekdays == WEEKEND else "a skipped day of the week"
        index = bisect_left(self.dates, day)
        return "a skipped date" if self.dates[index : index + 1] == (day,) else None

    def __str__(self) -> str:
        *others, last = [*self._parts()] or ["nothing"]
        return f"{', '.join(others)} and {last}" if others else last

    def _parts(self) -> Iterator[str]:
        if self.weekdays == WEEKEND:
            yield "weekends"
        else:
            yield from (f"{name}s" for number, name in enumerate(WEEKDAYS) if number in self.weekdays)
        yield from map(str, self.holidays)
        if len(self.dates) > _DATES_SHOWN:
            yield plural(len(self.dates), "date")
        else:
            yield from map(str, self.dates)


@lru_cache(maxsize=4096)
def _look_up(place: Holidays, year: int | None) -> dict[date, str]:
    """A year's holidays with their names. With no year, it only checks that the place is known."""
    try:
        from holidays import country_holidays
    except ImportError:
        raise UnknownHolidays(f"{place} need the holidays package: pip install holidays") from None
    # The package takes any attribute of its own for a country, and this text may come from a store.
    if not re.fullmatch("[A-Z]{2,6}", place.country):
        raise UnknownHolidays(f"holidays() takes a code such as 'DE' or 'NYSE', not {quoted(place.country)}")
    options: dict[str, Any] = {"observed": place.observed, "categories": place.categories or None}
    try:
        return dict(country_holidays(place.country, place.subdiv, year, language="en_US", **options))
    except (NotImplementedError, TypeError, ValueError) as error:
        raise UnknownHolidays(f"the holidays package does not know {place}: {error}") from None
