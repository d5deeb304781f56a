"""Whatever bytes arrive, the decoder gives a request or a refusal, and the supervisor goes on."""

from math import inf, nan

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sched_protocol import requests
from sched_protocol.schedules import Cron, Every, Once
from sched_protocol.values import pack_call
from sched_protocol.wire import VERSION, Unreadable, decode_request, encode, frame, new_request_id
from tests.harness import TIMEOUT

CALL = pack_call((1,), {})
DECLARED = requests.Declared()
EVERY_OPTION = requests.Options(1.0, 2e9, 2e9, 1, "q", 1.0, "key", 1.0, "host", (1,))
SELECTOR = requests.Selector((1,), "note", "default", "queued", 1.0)
SAMPLES = [
    requests.Enqueue("note", [CALL], DECLARED, EVERY_OPTION),
    requests.Enqueue("note", [CALL], {(1, ("padding",)): None}),
    requests.PutSchedule("note", "s", Every(3600.0), CALL, DECLARED),
    requests.PutSchedule("note", "s", Cron("0 0 * * *", "UTC"), CALL, DECLARED),
    requests.PutSchedule("note", "s", Once(2e9), CALL, DECLARED),
    requests.RemoveSchedule("note", "s"),
    requests.ListSchedules("note"),
    requests.GetRun(1),
    requests.ReadOutput(1),
    requests.ListRuns(SELECTOR, 5, 5),
    requests.ChangeRuns("retry", SELECTOR, 5),
    requests.SetPaused(False, "note"),
    requests.ListJobs(),
    requests.Explain("note"),
    requests.ReadEvents("reader", "runs", ("failed",)),
]
ODDITIES = [
    None,
    True,
    0,
    -1,
    2**62,
    2**64 - 1,
    -(2**63),
    1e-300,
    1e300,
    inf,
    nan,
    "",
    "\0",
    "[",
    b"",
    [],
    {},
]

quickly = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def spoilings(value):
    """Every way to put one oddity in the place of one part."""
    yield from ODDITIES
    if isinstance(value, list):
        for index, part in enumerate(value):
            yield from ([*value[:index], odd, *value[index + 1 :]] for odd in spoilings(part))
    elif isinstance(value, dict):
        for key, part in value.items():
            yield from (value | {key: odd} for odd in spoilings(part))


SPOILED = [
    encode((VERSION, b"token", spoiled))
    for sample in SAMPLES
    for spoiled in spoilings(msgspec.msgpack.decode(encode(sample)))
]


@st.composite
def garbled_bytes(draw):
    message = encode((VERSION, b"token", draw(st.sampled_from(SAMPLES))))
    start = draw(st.integers(0, len(message)))
    return message[:start] + draw(st.binary(max_size=4)) + message[start + draw(st.integers(0, 4)) :]


messages = st.sampled_from(SPOILED) | garbled_bytes() | st.binary(max_size=40)


@settings(quickly, max_examples=1000)
@given(messages)
def test_any_message_decodes_to_a_request_or_to_a_refusal(message):
    try:
        _, outcome = decode_request(message)
    except Unreadable as unreadable:
        outcome = unreadable.reply.refusal[0]
    assert isinstance(outcome, requests.Request) or outcome == "InvalidRequest"


def test_every_malformed_message_is_answered_and_the_supervisor_goes_on(host, exchange):
    client = host.start("jobs", workers=1).client
    client.enqueue("note", 1).result(TIMEOUT)

    def is_answered(message):
        # A request id of its own, or the answer would be that of an earlier request.
        reply = exchange(frame(message.replace(b"token", new_request_id()[-5:], 1)))
        assert "internal error" not in str(reply.refusal), message

    for message in SPOILED:
        is_answered(message)
    settings(quickly, max_examples=500)(given(messages)(is_answered))()

    client.resume("note")
    assert client.enqueue("sized", 1).result(TIMEOUT) == b"\0"
    assert client.runs()
    assert client.jobs()
    assert client.schedules()
    assert "internal error" not in host.log


def test_another_version_is_refused_with_both_numbers(host, exchange):
    client = host.start("jobs", workers=1).client

    reply = exchange(frame(encode((VERSION + 1, b"token", {"any": "shape"}))))

    assert reply.request_id == b"token"
    assert f"speaks protocol {VERSION + 1} and the supervisor speaks {VERSION}" in reply.refusal[1]
    assert client.status().ready
