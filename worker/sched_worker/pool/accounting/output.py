"""The output reader finds out which run wrote a worker's output, and bounds how much of it is kept."""

import codecs
import logging
from collections.abc import Iterable, Iterator, Mapping

from sched_protocol.limits import OUTPUT_BYTES
from sched_protocol.pool.messages import OutputWritten, Task
from sched_protocol.text import storable
from sched_worker.messages import FLAG, HEADER

from .ports import Emit, WorkerPort

_TAIL_BYTES = OUTPUT_BYTES // 16
_HEAD_BYTES = OUTPUT_BYTES - _TAIL_BYTES - 1024  # the rest is for the notices

log = logging.getLogger("sched")


class OutputReader:
    def __init__(self, port: WorkerPort, held: Mapping[int, Task], emit: Emit) -> None:
        self._port = port
        self._held = held
        self._emit = emit
        self._transcripts: dict[int, _Transcript] = {}

    def collect(self, finished: Iterable[int], shared: bool) -> None:
        """Read the pipe. `finished` must have been known before."""
        if not (data := self._port.read_output()):
            return
        texts: dict[int | None, bytearray] = {}
        ended = set(finished)
        for untagged, run, text in _split_at_tags(data):
            if untagged:
                texts.setdefault(self._author(run, ended, shared), bytearray()).extend(untagged)
            if text:
                texts.setdefault(run, bytearray()).extend(text)
            elif run:
                ended.add(run)
        for author, written in texts.items():
            self._keep(author, bytes(written))

    def close(self, runs: set[int]) -> None:
        for run in self._transcripts.keys() & runs:
            for chunk in self._transcripts.pop(run).close():
                self._emit(chunk)

    def _author(self, next_tag: int | None, ended: set[int], shared: bool) -> int | None:
        """Return the run that wrote some untagged text. Among shared runs, that cannot be known."""
        if shared:
            return next(iter(self._held)) if len(self._held) == 1 else None
        return next_tag or next((run for run in self._held if run not in ended), None)

    def _keep(self, run: int | None, data: bytes) -> None:
        if run is None or run not in self._held:
            text = data.decode(errors="replace").removesuffix("\n")
            log.info("%s", text, extra={"speaker": f"worker {self._port.pid}"})
            return
        if run not in self._transcripts:
            self._transcripts[run] = _Transcript(self._held[run])
        for chunk in self._transcripts[run].add(data):
            self._emit(chunk)


def _split_at_tags(data: bytes) -> Iterator[tuple[bytes, int | None, bytes]]:
    """Yield untagged text, with the run and the text of the tag that follows it, if one does."""
    position = 0
    while 0 <= (flag := data.find(FLAG, position)) <= len(data) - len(FLAG) - HEADER.size:
        run, length = HEADER.unpack_from(data, flag + len(FLAG))
        start = flag + len(FLAG) + HEADER.size
        yield data[position:flag], run, data[start : start + length]
        position = start + length
    yield data[position:], None, b""


class _Transcript:
    """A transcript cuts one attempt's output into chunks. Of too much, the start and the end are kept."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._chunks = self._size = 0
        self._tail = b""

    def add(self, data: bytes) -> Iterator[OutputWritten]:
        room = max(_HEAD_BYTES - self._size, 0)
        was_cut = self._size > _HEAD_BYTES
        self._size += len(data)
        text = self._decode(data[:room])
        if len(data) > room:
            self._tail = (self._tail + data[room:])[-_TAIL_BYTES:]
            text += "" if was_cut else "\n[... output is cut here: only its end will follow ...]\n"
        return self._chunk(text)

    def close(self) -> Iterator[OutputWritten]:
        dropped = self._size - _HEAD_BYTES - len(self._tail)
        notice = f"[... {dropped:,} bytes cut ...]\n" if dropped > 0 else ""
        return self._chunk(notice + self._decode(self._tail, True))

    def _chunk(self, text: str) -> Iterator[OutputWritten]:
        if text:
            self._chunks += 1
            yield OutputWritten(self._task.run, self._task.attempt, self._chunks, storable(text))
