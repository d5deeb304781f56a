"""The durations say how long a job's runs are expected to take, going by its recent ones."""

BATCH_SECONDS = 0.008
"""Short runs go out together, up to this much measured work. The pool takes a batch back if it stalls."""


class Durations:
    def __init__(self) -> None:
        self.measured: dict[str, float] = {}
        self.longest: dict[str, float] = {}
        self.unmeasured = BATCH_SECONDS / 64
        """A guess for a job that has not run yet: how long the first runs of others have lately taken."""

    def expected(self, job: str) -> float:
        return self.measured.get(job, self.unmeasured)

    def measure(self, job: str, seconds: float) -> None:
        if job not in self.measured:
            self.unmeasured = (self.unmeasured + min(seconds, BATCH_SECONDS)) / 2
        self.measured[job] = (self.measured.get(job, seconds) + seconds) / 2
        self.longest[job] = max(self.longest.get(job, 0.0), seconds)

    def lengthen(self, job: str, seconds: float) -> None:
        """The run that was measured last has cost this much more."""
        self.measured[job] = self.expected(job) + seconds / 2
