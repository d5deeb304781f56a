"""POSIX lets `TZ` spell out a zone's offsets and changes, as in `UTC0` or `CET-1CEST,M3.5.0,M10.5.0/3`."""

import io
import re
import struct
from datetime import tzinfo

PREFIX = "TZ="
"""It starts such a zone's name. Without it, "UTC+2" would be taken, and POSIX puts that west of Greenwich."""

_NAME = r"(?:[A-Za-z]{3,}|<[A-Za-z0-9+-]+>)"
_TIME = r"[+-]?(?:[01]?[0-9]|2[0-3])(?::[0-5][0-9]){0,2}"
_CHANGE = r",(?:M|J(?!0*59\b))[0-9.:/+-]+"
"""zoneinfo is a day off for J59 and for a day's bare number, so those are not taken."""
_FORM = rf"{_NAME}{_TIME}(?:(?P<summer>{_NAME}(?:{_TIME})?)(?P<changes>{_CHANGE}{_CHANGE})?)?"
_DEFAULT_CHANGES = ",M3.2.0,M11.1.0"
"""POSIX leaves them open, and C libraries take those of the United States."""


def posix_zone(rule: str) -> tzinfo | None:
    """The zone that the text spells out, if it does."""
    from zoneinfo import ZoneInfo

    if not (form := re.fullmatch(_FORM, rule)):
        return None
    whole = rule + _DEFAULT_CHANGES if form["summer"] and not form["changes"] else rule
    # A zone's file ends with such a rule, for the time after its listed changes (RFC 8536). Ours lists none.
    block = struct.pack(">5s15x6l", b"TZif3", 0, 0, 0, 0, 1, 1) + bytes(7)
    try:
        return ZoneInfo.from_file(io.BytesIO(2 * block + f"\n{whole}\n".encode()), PREFIX + rule)
    except ValueError:
        return None
