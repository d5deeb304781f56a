"""These parameter types read and check the values on a command line."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from sched_protocol.durations import DAY, parse_size, seconds
from sched_protocol.requests import RUN_REF
from sched_protocol.schedules import parse_datetime
from sched_protocol.schedules.zones import zone_name
from sched_protocol.text import quoted

Value = TypeVar("Value")

LOOPBACK = "127.0.0.1"
_HOST = r"\[[0-9A-Fa-f:.]+\]|[\w.*-]+"


class ValueType(click.ParamType[Value, str]):
    """This makes a Click type of a function that reads text or raises ValueError."""

    def __init__(self, name: str, read: Callable[[str], Value]) -> None:
        self.name = name
        self.read = read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Value:
        try:
            return self.read(str(value).strip())
        except ValueError as error:
            self.fail(str(error), param, ctx)

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def split_envvar_value(self, rv: str) -> Sequence[str]:
        return rv.replace(",", " ").split()


def count(least: int) -> ValueType[int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,15}", text) or int(text) < least:
            raise ValueError(f"it must be a whole number, {least} or more, not {quoted(text)}")
        return int(text)

    return ValueType("N", read)


def _filled(text: str) -> str:
    if not text:
        raise ValueError("it cannot be empty")
    return text


def _names(text: str) -> list[str]:
    return [_filled(name.strip()) for name in text.split(",")]


def _function(text: str) -> str:
    if not re.fullmatch(r".+:[\w.]+", text):
        raise ValueError(f"it must be MODULE:FUNCTION, such as 'django:setup', not {quoted(text)}")
    return text


def _pool(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+?)\s*=\s*([1-9][0-9]{0,5})", text)
    if not match:
        raise ValueError(f"it must be QUEUE=N with 1 or more workers, such as 'mail=2', not {quoted(text)}")
    return match[1], int(match[2])


def _web_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(rf"(?:({_HOST})?:)?([0-9]{{1,5}})", text)
    if not match or int(match[2]) >= 2**16:
        raise ValueError(f"it must be PORT or HOST:PORT, such as '8080' or '[::1]:8080', not {quoted(text)}")
    return (match[1] or LOOPBACK).strip("[]"), int(match[2])


def _tcp_address(text: str) -> str:
    match = re.fullmatch(rf"tcp://(?:{_HOST}):([0-9]{{1,5}})", text)
    if not match or int(match[1]) >= 2**16:
        raise ValueError(f"it must be tcp://HOST:PORT, such as 'tcp://10.0.0.5:7700', not {quoted(text)}")
    return text


def _lease(text: str) -> float:
    from sched_protocol.pool.session import SHORTEST_LEASE  # `sched` has no other use for the pools' messages

    if not SHORTEST_LEASE <= (length := seconds(text, "it")) <= DAY:
        raise ValueError(f"it must be from {SHORTEST_LEASE:.0f}s to 1d, not {quoted(text)}")
    return length


def _run_id(text: str) -> int | str:
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    if not re.fullmatch(RUN_REF, text):
        raise ValueError(f"a run's id is a number, not {quoted(text)}; `sched runs --job NAME` lists a job's")
    return text


DURATION = ValueType("DURATION", lambda text: seconds(text, "it"))
SIZE = ValueType("SIZE", lambda text: parse_size(text, "it"))
LEASE_LENGTH = ValueType("DURATION", _lease)
FOLDER = ValueType("DIR", _filled)
MODULE = ValueType("MODULE", _filled)
NAMES = ValueType("NAME,...", _names)
FUNCTION = ValueType("MODULE:FUNCTION", _function)
POOL = ValueType("QUEUE=N", _pool)
WEB_ADDRESS = ValueType("[HOST:]PORT", _web_address)
TCP_ADDRESS = ValueType("tcp://HOST:PORT", _tcp_address)
RUN = ValueType("RUN", _run_id)
INSTANT = ValueType("DATETIME", parse_datetime)
SINCE = ValueType("DURATION", lambda text: (INSTANT if re.match(r"[0-9]{4}-", text) else DURATION).read(text))
ZONE = ValueType("ZONE", zone_name)
