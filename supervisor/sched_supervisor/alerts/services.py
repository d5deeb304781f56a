"""A service is what one Apprise URL names. It is sent text that fits its limits, and that stays text."""

import html
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType, OverflowMode
from apprise.conversion import convert_between

from .answers import Answer, Verdict, noted_answers
from .wording import Message, shortenings

for _library in "apprise", "urllib3":  # Their messages quote URLs, which hold secrets.
    logging.getLogger(_library).propagate = False

_TITLE_BYTES = 150
_JOINT_BYTES = 16
"""Apprise puts at most this between a title and a body that go as one text."""
_BODY_BYTES = {"Slack": 3000, "PagerDuty": 1024, "WeComBot": 2048}
"""Apprise 1.9 lacks these limits. Slack's is that of a block."""
_VERBATIM = {"JSON", "XML", "Form", "Email", "Syslog", "RSyslog", "MQTT"}
"""These have no mentions, and programs may read them."""
_ALWAYS_MARKDOWN = {"Discord", "Mattermost", "Fluxer", "Revolt"}
"""These render what Apprise sends them as plain text."""
_MENTION_OR_LINK = re.compile(r"[@<](?=\S)|\](?=\()")
_MARKDOWN = re.compile(r"[\\*~`|\[\]<>#]|(?<![^\W_])_|_(?![^\W_])")
_ZERO_WIDTH_SPACE = "\u200b"


class Result(NamedTuple):
    verdict: Verdict
    cause: str = ""
    is_partial: bool = False
    """Some of the URL's targets may have the message, and would get it again."""
    retry_after: float = 0.0


class Service:
    def __init__(self, plugin: Any, name: str, key: str) -> None:
        self.name = name
        """Logs call it this, as the rest of its URL may be secret."""
        self.key = key
        """It outlasts a change of the URL's secrets or of its place among other schemes."""
        self._plugin = plugin
        self._kinds = {kind.__name__.removeprefix("Notify") for kind in type(plugin).__mro__}
        self._apprise_escapes = hasattr(plugin, "resolve_format")  # Apprise 1.9 escapes only for HTML.
        if "Slack" in self._kinds and not self._apprise_escapes:
            plugin.notify_format = NotifyFormat.TEXT  # or it makes a mention even of "!channel>"
        self._format = (
            plugin.resolve_format(NotifyFormat.TEXT) if self._apprise_escapes else plugin.notify_format
        )

    def send(self, message: Message) -> Result:
        title, body = self.fit(message)
        kind = NotifyType.SUCCESS if message.good else NotifyType.FAILURE
        with noted_answers() as answers:
            if Apprise(self._plugin).notify(body, title, kind, body_format=NotifyFormat.TEXT):
                return Result("taken")
        return self._failure(answers)

    def fit(self, message: Message) -> tuple[str, str]:
        """Title and body are counted together, escaped and in bytes, as the strictest services count."""
        plugin = self._plugin
        room = min([plugin.body_maxlen, *(_BODY_BYTES[kind] for kind in self._kinds & _BODY_BYTES.keys())])
        title_room = min(_TITLE_BYTES, plugin.title_maxlen or room // 2)
        is_apart = plugin.title_maxlen > 0 and not self._kinds & _ALWAYS_MARKDOWN
        escape = self._defuse if is_apart else self._escape
        title = self._first_within(title_room, map(escape, shortenings(message.title, _TITLE_BYTES)))
        bodies = map(self._escape, message.bodies())
        if plugin.overflow_mode not in (OverflowMode.UPSTREAM, OverflowMode.TRUNCATE):
            return title, next(bodies)  # The URL asks for all of it, as with overflow=split.
        return title, self._first_within(room - self._size(title) - _JOINT_BYTES, bodies)

    def _first_within(self, room: int, texts: Iterable[str]) -> str:
        return next((text for text in texts if self._size(text) <= room), "-")

    def _size(self, text: str) -> int:
        convert: Callable[..., str] = convert_between
        text = convert(NotifyFormat.TEXT, self._format, text)
        if hasattr(self._plugin, "dialect_convert"):
            text = max(text, self._plugin.dialect_convert(text, self._format), key=len)
        return len(text.encode())

    def _defuse(self, text: str) -> str:
        """No escape stops a mention in every service, and a space that cannot be seen does."""
        return text if self._kinds & _VERBATIM else _MENTION_OR_LINK.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)

    def _escape(self, text: str) -> str:
        text = self._defuse(text)
        if "Slack" in self._kinds:
            return text if self._apprise_escapes else html.escape(text, quote=False)
        if self._format == NotifyFormat.MARKDOWN:
            needs_escapes = not self._apprise_escapes
        else:
            needs_escapes = bool(self._kinds & _ALWAYS_MARKDOWN)
        return _MARKDOWN.sub(r"\\\g<0>", text) if needs_escapes else text

    def _failure(self, answers: list[Answer]) -> Result:
        taken = {answer.address for answer in answers if answer.verdict == "taken"}
        failed = [answer for answer in answers if answer.verdict != "taken"]
        if not failed:  # Some services refuse in the body of an HTTP 200, and some use other protocols.
            return Result("unclear", "an error in its answer" if taken else "no cause is known", bool(taken))
        # A request that was taken may be only a login, which has an address of its own.
        is_partial = bool(taken) and (
            len(failed) < len(self._plugin) or any(answer.address in taken for answer in failed)
        )
        last = next((answer for answer in reversed(failed) if answer.verdict != "refused"), failed[-1])
        return Result(last.verdict, last.cause, is_partial, last.retry_after)


def services_of(urls: Sequence[str]) -> Iterator[Service]:
    """Raises ValueError, which names the URL by its place and scheme alone."""
    kinds: list[str] = []
    for number, url in enumerate(urls, 1):
        scheme = re.match(r"\s*([A-Za-z0-9]{1,20})://", url)
        name = f"--notify URL {number}" + (f" ({scheme[1]}://...)" if scheme else "")
        apprise = Apprise(asset=AppriseAsset(app_id="sched", app_desc="sched-supervisor"))
        if not apprise.add(url.strip()):
            raise ValueError(f"{name} {_why_invalid(scheme[1].lower() if scheme else None)}")
        for part, plugin in enumerate(apprise, 1):  # Apprise takes a list of URLs as one.
            kinds.append(kind := type(plugin).__name__)
            label = name if len(apprise) == 1 else f"{name}, part {part},"
            yield Service(plugin, label, f"{kind} {kinds.count(kind)}")


def _why_invalid(scheme: str | None) -> str:
    if scheme in ("http", "https"):
        return "is no service that Apprise knows: for a plain webhook, write json:// or jsons:// (with TLS)"
    if scheme:
        return "is not valid: Apprise does not know the scheme, or a part that it needs is missing"
    return "has no scheme: write an Apprise URL, such as json://HOST/PATH or slack://TOKEN/CHANNEL"
