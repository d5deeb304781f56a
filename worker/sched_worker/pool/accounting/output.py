"""The output reader finds out which run wrote a worker's output, and bounds how much of it is kept."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Mapping
from logging import WARNING, getLevelName
from typing import NamedTuple

import msgspec

from sched_protocol.limits import OUTPUT_BYTES
from sched_protocol.pool.job_log import log_entries
from sched_protocol.pool.messages import LogEntry, OutputWritten, Task
from sched_protocol.text import storable
from sched_worker.messages import END_OF_RUN, FLAG, HEADER, RECORD_PART, TEXT

from .ports import Emit, PoolClock, Timer

_TAIL_BYTES = OUTPUT_BYTES // 16
_HEAD_BYTES = OUTPUT_BYTES - _TAIL_BYTES - 1024  # the rest is for the notices
_SHOWN_TAIL_BYTES = 16 * 1024
_TAIL_SECONDS = 1.0
"""Past the cut, the latest output is sent this often, for those who watch the run."""
_CUT_NOTICE = "\n[... output is cut here: only its end will follow ...]\n"

_decode_entry = msgspec.msgpack.Decoder(LogEntry).decode

_Piece = bytearray | LogEntry
"""Output is printed text, and log records."""


class _Tagged(NamedTuple):
    run: int | None
    kind: int
    thread: int
    data: bytes


class OutputReader:
    def __init__(
        self, read: Callable[[], bytes], speaker: str, clock: PoolClock, held: Mapping[int, Task], emit: Emit
    ) -> None:
        """What none of the `held` runs has written is logged under the name `speaker`."""
        self._read = read
        self._speaker = speaker
        self._clock = clock
        self._held = held
        self._emit = emit
        self._transcripts: dict[int, _Transcript] = {}
        self._tail_timers: dict[int, Timer] = {}
        self._record_parts: dict[int, bytearray] = {}
        """These are the records that have begun to arrive, by the thread that writes each."""

    def collect(self, finished: Iterable[int], shared: bool) -> None:
        """Read the pipe. `finished` must have been known before."""
        if not (data := self._read()):
            return
        pieces: dict[int | None, list[_Piece]] = {}
        ended = set(finished)
        unclaimed: list[_Piece] = []
        for untagged, tagged in _split_at_tags(data):
            _append(unclaimed, untagged)
            piece = tagged.data if tagged.kind in (TEXT, END_OF_RUN) else self._assemble(tagged)
            if tagged.run is None:
                _append(unclaimed, piece)
                continue
            for each in unclaimed:
                _append(pieces.setdefault(self._author(tagged.run, ended, shared), []), each)
            unclaimed = []
            _append(pieces.setdefault(tagged.run, []), piece)
            if tagged.kind == END_OF_RUN:
                ended.add(tagged.run)
        for each in unclaimed:
            _append(pieces.setdefault(self._author(None, ended, shared), []), each)
        for author, written in pieces.items():
            if written:
                self._keep(author, written)

    def close(self, runs: set[int]) -> None:
        for run in self._transcripts.keys() & runs:
            if timer := self._tail_timers.pop(run, None):
                timer.cancel()
            for chunk in self._transcripts.pop(run).close():
                self._emit(chunk)

    def _assemble(self, part: _Tagged) -> LogEntry | None:
        self._record_parts.setdefault(part.thread, bytearray()).extend(part.data)
        if part.kind == RECORD_PART:
            return None
        try:
            return _decode_entry(self._record_parts.pop(part.thread))
        except ValueError:  # A signal's handler has logged in the middle of a long record.
            return None

    def _author(self, next_tag: int | None, ended: set[int], shared: bool) -> int | None:
        """Return the run that wrote some untagged text. Among shared runs, that cannot be known."""
        if shared:
            return next(iter(self._held)) if len(self._held) == 1 else None
        return next_tag or next((run for run in self._held if run not in ended), None)

    def _keep(self, run: int | None, pieces: list[_Piece]) -> None:
        if run is None or run not in self._held:
            entries = [
                piece if isinstance(piece, LogEntry) else LogEntry.printed(piece.decode(errors="replace"))
                for piece in pieces
            ]
            log_entries(entries, self._speaker)
            return
        if run not in self._transcripts:
            self._transcripts[run] = _Transcript(self._held[run])
        for chunk in self._transcripts[run].add(pieces):
            self._emit(chunk)
        if self._transcripts[run].is_cut and run not in self._tail_timers:
            self._tail_timers[run] = self._clock.after(_TAIL_SECONDS, lambda: self._send_tail(run))

    def _send_tail(self, run: int) -> None:
        del self._tail_timers[run]
        self._emit(self._transcripts[run].tail())


def _append(pieces: list[_Piece], piece: bytes | _Piece | None) -> None:
    if isinstance(piece, LogEntry):
        pieces.append(piece)
    elif piece and pieces and isinstance(pieces[-1], bytearray):
        pieces[-1] += piece
    elif piece:
        pieces.append(bytearray(piece))


def _split_at_tags(data: bytes) -> Iterator[tuple[bytes, _Tagged]]:
    """Yield untagged text, with the tagged data that follows it."""
    position = 0
    while 0 <= (flag := data.find(FLAG, position)) <= len(data) - len(FLAG) - HEADER.size:
        run, length, kind, thread = HEADER.unpack_from(data, flag + len(FLAG))
        start = flag + len(FLAG) + HEADER.size
        yield data[position:flag], _Tagged(run or None, kind, thread, data[start : start + length])
        position = start + length
    yield data[position:], _Tagged(None, TEXT, 0, b"")


class _Transcript:
    """A transcript cuts one attempt's output into chunks. Of too much, the start and the end are kept."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._chunks = self._size = 0
        self._tail = b""
        self._late_room = OUTPUT_BYTES
        """Past the cut, so many more bytes of warnings and errors still reach the supervisor's log."""

    @property
    def is_cut(self) -> bool:
        return self._size > _HEAD_BYTES

    def tail(self) -> OutputWritten:
        """No chunk has position 0. An older supervisor stores the empty text there, and loses nothing."""
        text = storable(self._tail[-_SHOWN_TAIL_BYTES:].decode(errors="ignore"))
        return OutputWritten(self._task.run, self._task.attempt, 0, "", self._task.job, [], text)

    def add(self, pieces: list[_Piece]) -> Iterator[OutputWritten]:
        texts = []
        entries = []
        for piece in pieces:
            data = _line_of(piece).encode() if isinstance(piece, LogEntry) else bytes(piece)
            if text := storable(self._fit(data)):
                texts.append(text)
            if not isinstance(piece, LogEntry):
                entries += [LogEntry.printed(text)] if text else []
            elif text or self._admits_late(piece, len(data)):
                entries.append(piece)
        has_records = any(entry.logger for entry in entries)
        return self._chunk("".join(texts), entries if has_records else None)

    def close(self) -> Iterator[OutputWritten]:
        dropped = self._size - _HEAD_BYTES - len(self._tail)
        notice = f"[... {dropped:,} bytes cut ...]\n" if dropped > 0 else ""
        is_logged = self._late_room < OUTPUT_BYTES  # Then the end would repeat records.
        return self._chunk(storable(notice + self._decode(self._tail, True)), [] if is_logged else None)

    def _fit(self, data: bytes) -> str:
        room = max(_HEAD_BYTES - self._size, 0)
        was_cut = self.is_cut
        self._size += len(data)
        text = self._decode(data[:room])
        if len(data) > room:
            self._tail = (self._tail + data[room:])[-_TAIL_BYTES:]
            text += "" if was_cut else _CUT_NOTICE
        return text

    def _admits_late(self, entry: LogEntry, size: int) -> bool:
        if entry.level < WARNING or self._late_room <= 0:
            return False
        self._late_room -= size
        return True

    def _chunk(self, text: str, entries: list[LogEntry] | None) -> Iterator[OutputWritten]:
        if text or entries:
            self._chunks += 1
            yield OutputWritten(
                self._task.run, self._task.attempt, self._chunks, text, self._task.job, entries
            )


def _line_of(entry: LogEntry) -> str:
    return f"{entry}\n" if entry.is_formatted else f"{getLevelName(entry.level)} {entry}\n"
