"""A phrase is looked for in two steps: SQL finds the rows that have its bytes, and Python reads their values.

So a search needs no index, and costs an enqueue nothing.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import product
from typing import Any

import msgpack

from sched_protocol.text import storable
from sched_protocol.values import unpack
from sched_supervisor.store.database import Database

_NUMBER = re.compile(r"-?[0-9]{1,19}(\.[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_CASED_LETTERS = 2
"""SQL folds only the case of ASCII, so each form of another letter doubles the bytes to look for."""
_COLLECTIONS = (list, tuple, set, frozenset)


class Phrase:
    """It matches a part of a text, a whole number or date, or an entry that is written as `name=value`."""

    def __init__(self, text: str) -> None:
        self._text = _unquoted(text).lower()
        name, _, value = self._text.partition("=")
        self._entry = (name.strip(), _unquoted(value.strip())) if name and value.strip() else None
        self._needles = _needles(self._entry[1] if self._entry else self._text)

    def may_be_in(self, database: Database, blobs: list[str], texts: list[str]) -> tuple[str, list[Any]]:
        """A condition on these columns, and its values. It holds for each match, and few other rows."""
        has_letters = any(needle != needle.upper() for needle in self._needles)
        if database.shared:
            parts = [*blobs, *(f"convert_to({column}, 'UTF8')" for column in texts)]
            data = " || ".join(f"coalesce({part}, '')" for part in parts)
            folded = """lower(encode({}, 'escape') COLLATE "C")""" if has_letters else "{}"
            test = f"position({folded.format('?::bytea')} IN ({folded.format(data)})) > 0"
        else:
            data = " || ".join(f"coalesce({column}, '')" for column in (*blobs, *texts))
            test = f"instr(CAST({f'lower({data})' if has_letters else data} AS BLOB), ?)"
        return f"({' OR '.join([test] * len(self._needles))})", [*self._needles]

    def is_in_text(self, text: str | None) -> bool:
        return text is not None and self._text in text.lower()

    def is_in_packed(self, data: bytes | None) -> bool:
        if not data or not any(map(data.lower().__contains__, self._needles)):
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


def _needles(text: str) -> list[bytes]:
    """The packed form of a value that matches has one of these, once its ASCII is in lower case."""
    needles = {
        "".join(forms).encode(errors="surrogatepass") for forms in product(*max(_stretches(text), key=len))
    }
    with suppress(ValueError, OverflowError):
        if number := _NUMBER.fullmatch(text):
            needles.add(msgpack.packb(float(text) if number[1] else int(text)))
        elif _DATE.fullmatch(text):
            needles.add(msgpack.packb(date.fromisoformat(text).toordinal()))
        elif text in ("true", "false"):
            needles.add(msgpack.packb(text == "true"))
    return sorted({needle.lower() for needle in needles})


def _stretches(text: str) -> Iterator[list[set[str]]]:
    """The longest part that ends at each character and has few cased letters, as the forms of each."""
    stretch: list[set[str]] = []
    for char in text:
        stretch = [*stretch, {char} if char.isascii() else {char, char.upper(), char.upper().lower()}]
        while sum(len(forms) > 1 for forms in stretch) > _CASED_LETTERS:
            stretch = stretch[1:]
        yield stretch
