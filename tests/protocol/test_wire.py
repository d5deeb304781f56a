import pytest

from sched_protocol.errors import InvalidRequest
from sched_protocol.limits import MESSAGE_BYTES
from sched_protocol.wire import Deframer, frame

MESSAGES = [b"one", b"", b"a longer third", b"4"]
STREAM = b"".join(map(frame, MESSAGES))


@pytest.mark.parametrize("size", [1, 2, 3, 5, 7, 12, 20, len(STREAM)])
def test_messages_come_whole_however_the_stream_is_cut_and_its_buffer_reused(size):
    deframer, buffer, messages = Deframer(), memoryview(bytearray(size)), []
    for start in range(0, len(STREAM), size):
        chunk = STREAM[start : start + size]
        buffer[: len(chunk)] = chunk
        messages += deframer.feed(buffer[: len(chunk)])
    assert messages == MESSAGES


def test_a_message_that_is_too_long_is_refused_on_its_length_alone():
    with pytest.raises(InvalidRequest, match="limit"):
        Deframer(limited=True).feed((MESSAGE_BYTES + 1).to_bytes(4))
