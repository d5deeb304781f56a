"""These helpers word messages, and make users' text safe to print and to store."""

import re
from collections.abc import Collection

_SURROGATES = r"\ud800-\udfff"
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029"
_BIDI_CONTROLS = r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"

_UNPRINTABLE = re.compile(f"[{_CONTROLS}{_BIDI_CONTROLS}{_SURROGATES}]")
_UNSTORABLE = re.compile(rf"[\x00{_SURROGATES}]")


def printable(text: str) -> str:
    """Show as escapes the characters that could steer a terminal. Newlines and tabs stay."""
    return _UNPRINTABLE.sub(_escape, text)


def one_line(text: str) -> str:
    """Like `printable`, with newlines escaped too, so that text cannot forge a line of a log."""
    return printable(text).replace("\n", r"\n")


def storable(text: str) -> str:
    """Show as escapes the characters that a database or a message cannot hold."""
    return _UNSTORABLE.sub(_escape, text)


def clip(text: str, limit: int) -> str:
    """Cut the middle out of `text` to leave at most `limit` characters, which any database can store."""
    text = storable(text)
    if len(text) <= limit:
        return text
    kept = limit - len(_cut_notice(len(text)))
    if kept <= 0:
        return text[:limit]
    tail = kept // 2
    return text[: kept - tail] + _cut_notice(len(text) - kept) + text[len(text) - tail :]


def quoted(value: object) -> str:
    """A short, printable repr of bad input, for the message that refuses it."""
    return one_line(clip(repr(value), 120))


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that offers the jobs whose names are close to this one, or no text."""
    from difflib import get_close_matches

    close = [each for each in known if each.endswith(f".{name}")][:3] or get_close_matches(name, known)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]


def _cut_notice(count: int) -> str:
    return f"[... {count:,} characters cut ...]"
