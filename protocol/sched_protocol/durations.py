"""These functions read durations, rates, sizes and instants as people write them."""

import re
from datetime import datetime, timedelta
from math import isfinite
from numbers import Real
from typing import TypeAlias

from .text import quoted

Duration: TypeAlias = float | timedelta | str

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 365.25 * DAY
LONGEST = 100 * YEAR

_UNITS = {
    name: length
    for length, names in {
        7 * DAY: "w week weeks",
        DAY: "d day days",
        HOUR: "h hr hrs hour hours",
        MINUTE: "m min mins minute minutes",
        1: "s sec secs second seconds",
        0.001: "ms millisecond milliseconds",
    }.items()
    for name in names.split()
}
_NUMBER = r"[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}"
_TERM = rf"({_NUMBER})\s*([A-Za-z]+)\s*"


def seconds(value: Duration, field: str) -> float:
    """Read a duration of zero or more. `field` names it in the error."""
    length: float | Real | None = None
    if isinstance(value, str):
        length = _read(value.strip(), field)
    elif isinstance(value, timedelta):
        length = value.total_seconds()
    elif isinstance(value, float | int | Real) and not isinstance(value, bool):
        length = value
    if length is None or length != length:  # NaN; `isnan` would overflow on a huge integer
        raise ValueError(
            f"{field} must be seconds, a timedelta, or text such as '250ms', '90s', '1h30m' or '2d', "
            f"not {quoted(value)}"
        )
    if length < 0:
        raise ValueError(f"{field} cannot be negative")
    if not length <= LONGEST:
        raise ValueError(f"{field} cannot be longer than 100 years")
    return float(length)


def positive_seconds(value: Duration, field: str) -> float:
    """Read a duration of more than zero."""
    length = seconds(value, field)
    if length == 0:
        raise ValueError(f"{field} must be longer than zero")
    return length


def _read(text: str, field: str) -> float | None:
    sign, text = (-1, text[1:]) if text.startswith("-") else (1, text)
    if re.fullmatch(_NUMBER, text):
        return sign * float(text)
    if not re.fullmatch(f"(?:{_TERM}){{1,6}}", text):
        return None
    amounts, names = zip(*re.findall(_TERM, text), strict=True)
    units = [_UNITS.get(name.lower(), 0) for name in names]
    if not all(units) or units != sorted(set(units), reverse=True):
        return None
    if "M" in names and HOUR not in units and 1 not in units:
        raise ValueError(f"{field}: 'M' could mean minutes or months; write 'm' for minutes, or use days")
    return sign * round(sum(float(amount) * unit for amount, unit in zip(amounts, units, strict=True)), 9)


def format_duration(seconds: float) -> str:
    """Write a duration as `seconds()` reads it, to the millisecond (to the microsecond below a second)."""
    if not isfinite(seconds):
        return str(seconds)
    if seconds < 0:
        return f"-{format_duration(-seconds)}"
    if 0 < round(seconds, 6) < 1:
        return f"{round(seconds * 1000, 3):g}ms"
    rest = round(seconds * 1000)
    text = ""
    for name, length in ("d", DAY), ("h", HOUR), ("m", MINUTE):
        amount, rest = divmod(rest, length * 1000)
        text += f"{amount}{name}" if amount else ""
    return f"{text}{rest / 1000:g}s" if rest or not text else text


def parse_rate(text: str, field: str = "rate") -> tuple[int, float]:
    """Read "100/m" or "5/10s" as a count and its period in seconds."""
    match = re.fullmatch(r"([0-9]{1,12})\s*/\s*(.+)", text.strip()) if isinstance(text, str) else None
    if not match or int(match[1]) == 0:
        raise ValueError(
            f"{field} must be a count of 1 or more per period, such as '100/m' or '5/10s', not {quoted(text)}"
        )
    period = f"1{match[2]}" if match[2].lower() in _UNITS else match[2]
    return int(match[1]), positive_seconds(period, f"the period of {field}")


def parse_size(value: int | str, field: str) -> int:
    """Read a number of bytes, such as "512MB". Units are powers of 1,024, as is usual for memory."""
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if not 0 < size < 2**63:
        raise ValueError(f"{field} must be a size above zero, such as '512MB' or '2GB', not {quoted(value)}")
    return size


def timestamp(dt: datetime, field: str) -> float:
    """The Unix time of an aware datetime. A naive one names no instant, and is refused."""
    if not isinstance(dt, datetime):
        raise ValueError(f"{field} must be a datetime with a time zone, not {quoted(dt)}")
    if dt.utcoffset() is None:
        raise ValueError(
            f"{field} is a naive datetime ({dt.isoformat()}): give it a time zone or an offset, "
            "or call .astimezone() on it if it is local time"
        )
    return dt.timestamp()
