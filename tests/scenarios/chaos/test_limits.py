"""Past a stated limit comes a quick refusal, with the supervisor and its client under caps."""

import struct
import sys

import pytest

from sched_jobs import ResultUnavailable
from sched_protocol.limits import ENQUEUE_RUNS, MESSAGE_BYTES, MIB, PARENT_RUNS, VALUE_BYTES, VALUE_DEPTH
from sched_protocol.wire import VERSION, encode, frame
from tests.harness import TIMEOUT

CAPS = ["prlimit", f"--data={400 * MIB}", "--cpu=10"]
"""Seconds of CPU, which a loaded machine does not stretch."""

CLIENT = """
import itertools
from sched_jobs import Client, UnsupportedValue

def nest(depth, width=1):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value

loop = []
loop.append(loop)
client = Client()
try:
    {call}
except (ValueError, UnsupportedValue) as error:
    print(error)
"""


@pytest.fixture
def capped(host):
    return host.start("jobs", "--paused", workers=1, prefix=CAPS)


def test_a_client_refuses_what_is_past_a_limit_and_names_the_limit(capped):
    limit_of = {
        f"client.enqueue('note', bytes({VALUE_BYTES + 1}))": "16 MiB",
        "client.enqueue('note', nest(100_000))": str(VALUE_DEPTH),
        "client.enqueue('note', loop)": "contains itself",
        "client.enqueue('note', nest(60, width=2))": "16 MiB",
        f"client.enqueue('note', [bytes({MIB})] * 100_000)": "16 MiB",
        "client.enqueue_many('note', itertools.repeat((1,)))": f"{ENQUEUE_RUNS:,}",
        f"client.enqueue_many('note', itertools.repeat((bytes({MIB}),)))": "64 MiB",
        "client.using(unique='k' * 501).enqueue('note', 1)": "500",
    }
    for call, limit in limit_of.items():
        assert limit in capped.run(*CAPS, sys.executable, "-c", CLIENT.format(call=call)).stdout, call
    assert not capped.client.status().runs["queued"]


def test_what_is_just_within_the_limits_is_accepted(capped):
    client = capped.client

    client.enqueue_many("note", [(1, bytes(VALUE_BYTES - 100))] * 3)
    client.enqueue_many("note", [(1,)] * ENQUEUE_RUNS)

    assert client.status().runs["queued"] == ENQUEUE_RUNS + 3


def test_a_result_past_a_limit_is_dropped_with_the_cause(capped):
    capped.client.resume()

    for job, argument, limit in ("sized", VALUE_BYTES + 1, "16 MiB"), ("nested", 100_000, str(VALUE_DEPTH)):
        with pytest.raises(ResultUnavailable, match=limit):
            capped.client.enqueue(job, argument).result(TIMEOUT)


def array(length, item=b""):
    return b"\xdd" + struct.pack("!I", length) + item * length


def enqueue(calls=b"\x91\xc4\x00", origin=b"\x80", options=b"\x80"):
    request = array(5) + encode("Enqueue") + encode("note") + calls + origin + options
    return frame(array(3) + encode(VERSION) + encode(b"token") + request)


def test_the_supervisor_refuses_what_a_client_should_not_have_sent(capped, exchange):
    many = MESSAGE_BYTES // 3 - 100

    def cause(message):
        kind, text = exchange(message).refusal
        assert kind == "InvalidRequest"
        return text

    assert "64 MiB" in cause(struct.pack("!I", 2**32 - 1))
    assert "truncated" in cause(enqueue(calls=array(2**32 - 1)))
    assert f"<= {ENQUEUE_RUNS}" in cause(enqueue(calls=array(many, b"\xc4\x01x")))
    assert f"<= {VALUE_BYTES}" in cause(enqueue(calls=encode([bytes(VALUE_BYTES + 1)])))
    parents = b"\x81" + encode("after") + array(many, encode(4096))
    assert f"<= {PARENT_RUNS}" in cause(enqueue(options=parents))
    keywords = b"\x81\x92\x00" + array(many, encode("kw")) + encode(None)
    assert "length <=" in cause(enqueue(origin=keywords))
    nesting = b"\x81" + encode("other") + b"\x91" * MIB + encode(None)
    too_deep = "Stack overflow" if sys.version_info >= (3, 14) else "recursion"
    assert too_deep in cause(enqueue(options=nesting))
    assert exchange(enqueue()).refusal is None
