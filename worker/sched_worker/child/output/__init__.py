"""A worker sends its pool what jobs print and log, marked with the run that it belongs to."""

from .capture import OutputCapture
from .log_records import LogRecords


class Output:
    def __init__(self, reading_end: int, essential: tuple[int, ...]) -> None:
        """From now on, the standard streams and the log records of this process go to the pool."""
        self.capture = OutputCapture(reading_end, essential)
        self.records = LogRecords(self.capture)
        self.records.install()

    def end_run(self, run: int) -> None:
        self.records.end_run(run)
        self.capture.end_run(run)

    def end_sole_run(self, run: int) -> bool:
        """End a run that had the worker to itself. False if it has closed descriptors that are needed."""
        self.records.end_run(run)
        return self.capture.end_sole_run(run)
