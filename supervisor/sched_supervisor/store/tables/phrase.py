"""A phrase is looked for in two steps: SQL finds the rows that have its bytes, and Python reads their values.

So a search needs no index, and costs an enqueue nothing.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from itertools import chain, product
from types import NoneType
from typing import Any, NamedTuple

from sched_protocol.values import HAS_MARKERS, pack, unpack
from sched_supervisor.store.database import Database

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)((?:\.[0-9]+)?(?:e[+-][0-9]+)?)")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_CASED_LETTERS = 2
"""SQL folds only the case of ASCII, so each form of another letter doubles the bytes to look for."""
_SIGMAS = "\N{GREEK SMALL LETTER FINAL SIGMA}\N{GREEK SMALL LETTER SIGMA}\N{GREEK CAPITAL LETTER SIGMA}"
_COLLECTIONS = (list, tuple, set, frozenset)

_Value = int | float | date | None


class _Needle(NamedTuple):
    data: bytes
    is_folded: bool = False
    """It is looked for once the ASCII letters are in lower case, which doubles the cost."""


class Phrase:
    """It matches a part of a text, a whole number or date, or an entry that is written as `name=value`."""

    def __init__(self, text: str) -> None:
        text = _unquoted(text)
        name, _, value = text.partition("=")
        self._text = _folded(text)
        self._name = _folded(name.strip()) if name and value.strip() else None
        wanted = text if self._name is None else _unquoted(value.strip())
        self._wanted = _folded(wanted)
        is_none = self._name is not None and self._wanted == "none"
        self._values: list[_Value] = [None] if is_none else _values_of(self._wanted)
        self._forms = _text_forms(wanted)
        self._needles = [*self._forms, *map(_packed, self._values)]

    def may_be_in(self, database: Database, blobs: list[str], texts: list[str]) -> tuple[str, list[Any]]:
        """A condition on these columns, and its values. It holds for each match, and few other rows."""
        tests = []
        values = []
        for column in (*blobs, *texts):
            data = f"convert_to({column}, 'UTF8')" if database.shared and column in texts else column
            needles = self._forms if column in texts else self._needles
            found = " OR ".join(_has_bytes(database, data, needle.is_folded) for needle in needles)
            tests.append(f"{column} <> '' AND ({found})")  # Most columns are empty, and so cost little.
            values += [needle.data for needle in needles]
        return f"({' OR '.join(tests)})", values

    def is_in_text(self, text: str | None) -> bool:
        return text is not None and self._text in _folded(text)

    def is_in_packed(self, data: bytes | None) -> bool:
        if not data or not any(
            each.data in (data.lower() if each.is_folded else data) for each in self._needles
        ):
            return False
        try:
            return self._is_in(unpack(data))
        except (ValueError, RecursionError):
            return False

    def _is_in(self, whole: Any) -> bool:
        """Values of one depth and type are tested together, as one argument may have millions."""
        level = [whole]
        while level:
            by_type = defaultdict(list)
            for value in level:
                by_type[type(value)].append(value)
            level = []
            for kind, values in by_type.items():
                if issubclass(kind, dict):
                    if self._name is not None and self._has_entry(values):
                        return True
                    level += chain(*values, *map(dict.values, values))
                elif kind in _COLLECTIONS:
                    level += chain(*values)
                elif self._is_among(kind, values):
                    return True
        return False

    def _has_entry(self, dicts: list[dict[Any, Any]]) -> bool:
        keys = [key for key in set(chain(*dicts)) if _text_of(key) == self._name]
        values = (each[key] for key in keys for each in dicts if key in each)
        return any(_text_of(each) == self._wanted or self._has_value(type(each), [each]) for each in values)

    def _is_among(self, kind: type, values: list[Any]) -> bool:
        if kind in (int, float, bool, date, datetime, NoneType):
            return self._name is None and self._has_value(kind, values)
        return self.is_in_text("\0".join(values if kind is str else map(_text_of, values)))

    def _has_value(self, kind: type, values: list[Any]) -> bool:
        if kind is datetime:
            kind, values = date, [each.date() for each in values]
        return any(kind is type(value) and value in values for value in self._values)


def _unquoted(text: str) -> str:
    """Lists show text in quotes, which are copied with it."""
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"" else text


def _text_of(value: Any) -> str:
    if isinstance(value, bytes | bytearray):
        return _folded(value.decode(errors="replace"))
    return "" if isinstance(value, (dict, *_COLLECTIONS)) else _folded(str(value))


def _folded(text: str) -> str:
    """The lower case of a sigma depends on whether its word goes on, which a part does not show."""
    return text.lower().replace(_SIGMAS[0], _SIGMAS[1])


def _has_bytes(database: Database, data: str, is_folded: bool) -> str:
    if database.shared:
        form = """lower(encode({}, 'escape') COLLATE "C")""" if is_folded else "{}"
        # As a subquery, the needle is folded only once.
        return f"position((SELECT {form.format('?::bytea')}) IN ({form.format(data)})) > 0"
    return f"instr(CAST({f'lower({data})' if is_folded else data} AS BLOB), ?)"


def _text_forms(text: str) -> list[_Needle]:
    """A text that matches has one of these."""
    forms = {
        "".join(form).encode(errors="surrogatepass").lower()
        for form in product(*max(_stretches(text), key=len))
    }
    return [_Needle(form, form != form.upper()) for form in sorted(forms)]


def _values_of(text: str) -> list[_Value]:
    """The date or truth value that the text stands for, or its number as an int and as a float."""
    with suppress(ValueError):
        if number := _NUMBER.fullmatch(text):
            real = float(text)
            if number[1]:
                return [real, int(real)] if real.is_integer() else [real]
            return [int(text), real] if int(text) == real else [int(text)]
        if _DATE.fullmatch(text):
            return [date.fromisoformat(text)]
    return [text == "true"] if text in ("true", "false") else []


def _packed(value: _Value) -> _Needle:
    """A date and a datetime both begin with the number of their day."""
    data = pack(value.toordinal() if isinstance(value, date) else value, "the phrase")
    return _Needle(data.removeprefix(HAS_MARKERS))


def _stretches(text: str) -> Iterator[list[set[str]]]:
    """The longest part that ends at each character and has few cased letters, as the forms of each."""
    stretch: list[set[str]] = []
    for char in text:
        cases = {char} if char.isascii() else {char, char.lower(), char.upper(), char.upper().lower()}
        stretch = [*stretch, cases | set(_SIGMAS) if char in _SIGMAS else cases]
        while sum(len(forms) > 1 for forms in stretch) > _CASED_LETTERS:
            stretch = stretch[1:]
        yield stretch
