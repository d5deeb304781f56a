"""A phrase is looked for in two steps: SQL finds the rows that have its bytes, and Python reads their values.

So a search needs no index, and costs an enqueue nothing.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import product
from typing import Any, NamedTuple

import msgpack

from sched_protocol.text import storable
from sched_protocol.values import unpack
from sched_supervisor.store.database import Database

_NUMBER = re.compile(r"-?[0-9]{1,19}(\.[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_CASED_LETTERS = 2
"""SQL folds only the case of ASCII, so each form of another letter doubles the bytes to look for."""
_COLLECTIONS = (list, tuple, set, frozenset)


class _Needle(NamedTuple):
    data: bytes
    is_folded: bool = False
    """It is looked for once the ASCII letters are in lower case, which doubles the cost."""


class Phrase:
    """It matches a part of a text, a whole number or date, or an entry that is written as `name=value`."""

    def __init__(self, text: str) -> None:
        self._text = _unquoted(text).lower()
        name, _, value = self._text.partition("=")
        self._entry = (name.strip(), _unquoted(value.strip())) if name and value.strip() else None
        wanted = self._entry[1] if self._entry else self._text
        self._forms = _text_forms(wanted)
        self._needles = [*self._forms, *_packed_forms(wanted)]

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
        return text is not None and self._text in text.lower()

    def is_in_packed(self, data: bytes | None) -> bool:
        if not data or not any(
            each.data in (data.lower() if each.is_folded else data) for each in self._needles
        ):
            return False
        try:
            return self._is_in(unpack(data))
        except (ValueError, RecursionError):
            return False

    def _is_in(self, value: Any) -> bool:
        if isinstance(value, dict):
            if entry := self._entry:
                name, wanted = entry
                if any(_text_of(key) == name and _text_of(each) == wanted for key, each in value.items()):
                    return True
            return any(map(self._is_in, value)) or any(map(self._is_in, value.values()))
        if isinstance(value, _COLLECTIONS):
            return any(map(self._is_in, value))
        if isinstance(value, int | float):
            return _text_of(value) == self._text
        if isinstance(value, date):
            return value.isoformat()[:10] == self._text
        return value is not None and self._text in _text_of(value)


def _unquoted(text: str) -> str:
    """Lists show text in quotes, which are copied with it."""
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"" else text


def _text_of(value: Any) -> str:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace").lower()
    return "" if isinstance(value, (dict, *_COLLECTIONS)) else storable(str(value)).lower()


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


def _packed_forms(text: str) -> Iterator[_Needle]:
    """The bytes of the number, date or truth value that the text stands for."""
    with suppress(ValueError, OverflowError):
        if number := _NUMBER.fullmatch(text):
            yield _Needle(msgpack.packb(float(text) if number[1] else int(text)))
        elif _DATE.fullmatch(text):
            yield _Needle(msgpack.packb(date.fromisoformat(text).toordinal()))
        elif text in ("true", "false"):
            yield _Needle(msgpack.packb(text == "true"))


def _stretches(text: str) -> Iterator[list[set[str]]]:
    """The longest part that ends at each character and has few cased letters, as the forms of each."""
    stretch: list[set[str]] = []
    for char in text:
        stretch = [*stretch, {char} if char.isascii() else {char, char.upper(), char.upper().lower()}]
        while sum(len(forms) > 1 for forms in stretch) > _CASED_LETTERS:
            stretch = stretch[1:]
        yield stretch
