"""The `--json` flag prints through these functions. Their output is ASCII, so it is safe for a terminal."""

import json
import sys
from base64 import b64encode
from collections.abc import Iterable
from datetime import date, time, timedelta
from math import isfinite
from typing import Any

import click
from msgspec import Struct
from msgspec.structs import asdict

from sched_protocol.records import Event, JobInfo, Problem, RunStatus
from sched_protocol.schedules import Schedule
from sched_protocol.values import unpack_call

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_LONGEST_INTEGER_BITS = 14_000
"""Python refuses to write or read a decimal integer of more than 4,300 digits."""


def print_json(value: object) -> None:
    click.echo(json.dumps(plain(value)))


def print_array(records: Iterable[object]) -> int:
    """One array, with a line for each record, printed as they come. Returns how many there were."""
    count = 0
    for count, record in enumerate(records, 1):
        sys.stdout.write(f"{',' if count > 1 else '['}\n{json.dumps(plain(record))}")
        sys.stdout.flush()
    click.echo("\n]" if count else "[]")
    return count


def plain(value: object) -> Any:
    """A record, or any value that a job can take or return, in JSON's own types."""
    match value:
        case None | str():
            return value
        case int():
            return value if value.bit_length() <= _LONGEST_INTEGER_BITS else hex(value)
        case float():
            return value if isfinite(value) else str(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case bytes() | bytearray():
            return b64encode(value).decode()
        case dict():
            return {_key(key): plain(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return [plain(item) for item in value]
        case Struct() if not isinstance(value, Schedule):
            return plain(_fields(value))
    return str(value)


def _key(key: object) -> str:
    return simple if isinstance(simple := plain(key), str) else json.dumps(simple)


def _fields(record: Struct) -> dict[str, Any]:
    fields = asdict(record)
    if "packed_call" in fields:
        fields["args"], fields["kwargs"] = unpack_call(fields.pop("packed_call"))
    match record:
        case RunStatus():
            del fields["packed_result"]
            fields |= {"result": record.result, "traceback": record.traceback}
        case Event():
            del fields["packed_data"]
            fields["data"] = record.data
        case Problem():
            fields["is_warning"] = record.is_warning
        case JobInfo():
            fields |= asdict(fields.pop("spec"))
            del fields["parameters"], fields["slot_window"], fields["hints"]
    return fields
