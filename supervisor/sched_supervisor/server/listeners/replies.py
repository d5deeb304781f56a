"""Answers that the server gives by itself, without a turn."""

from msgspec import Raw

from sched_protocol.errors import Refused
from sched_protocol.wire import Reply, encode
from sched_supervisor.engine import Ask


def answer(ask: Ask, value: object) -> None:
    ask.asker.reply(Reply(ask.token, Raw(encode(value))))


def refuse(ask: Ask, refusal: Refused) -> None:
    ask.asker.reply(Reply.refusing(ask.token, refusal))
