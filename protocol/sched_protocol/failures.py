"""Failed runs are grouped by their job and their error, less the parts that differ from run to run."""

import re
from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter

from msgspec.structs import replace

from .records import FailureGroup

ERROR_HEAD = 300
"""Only this much of an error decides its group."""
LEFT_OUT = "…"
_VARYING = re.compile(
    r"""(?<!\w)b?(?:'[^']*(?:'|$)|"[^"]*(?:"|$))"""  # a quotation
    r"|(?<![\w.+-])[\w.+-]+@[\w.-]+"  # an address
    r"|(?<!\w)[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"  # a UUID
    r"|(?<!\w)\w*[0-9]\w*(?:[.:,-][0-9]\w*)*"  # a number, or a word with a digit
)
_CLASS = re.compile(r"[\w.]+(?::|$)")


@lru_cache(maxsize=1024)
def error_group(error: str) -> str:
    """The class of the exception always counts, even with a digit in its name."""
    line = error[:ERROR_HEAD].strip().partition("\n")[0]
    start = named.end() if (named := _CLASS.match(line)) else 0
    return (line[:start] + _VARYING.sub(LEFT_OUT, line[start:])).strip() or LEFT_OUT


class FailureGroups:
    """This joins the parts of each group."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], FailureGroup] = {}

    def add(self, parts: Iterable[FailureGroup]) -> None:
        for part in parts:
            key = part.job, part.error_group
            if known := self._groups.get(key):
                later = part if part.last_at > known.last_at else known
                first_at = min(known.first_at, part.first_at)
                self._groups[key] = replace(later, count=known.count + part.count, first_at=first_at)
            else:
                self._groups[key] = part

    def newest_first(self) -> list[FailureGroup]:
        return sorted(self._groups.values(), key=attrgetter("last_at", "run"), reverse=True)
