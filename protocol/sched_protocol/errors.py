"""A client can meet these errors. A refusal travels by its class's name."""


class SchedError(Exception):
    """Every error of this package's own derives from this one."""


class Refused(SchedError):
    """The supervisor turned a request down, and the request had no effect."""


class InvalidRequest(Refused, ValueError):
    """The request makes no sense, or passes a stated limit."""


class InvalidArguments(Refused, TypeError):
    """The arguments do not fit the job's signature."""


class UnknownJob(Refused, LookupError):
    """No job has this name."""


class UnknownRun(Refused, LookupError):
    """The run is not in the history: it never existed, or it was pruned or deleted."""

    @classmethod
    def named(cls, run: int | str) -> "UnknownRun":
        return cls(f"Run {run} is not in the history.")


class Forbidden(Refused, PermissionError):
    """This client may not do that."""


class StoreFailed(Refused):
    """The store cannot be written, for instance because the disk is full."""


class ReloadFailed(Refused):
    """The new code did not boot. The old code goes on."""


class TryAgain(Refused):
    """The supervisor cannot answer just now. Clients resend by themselves."""


class InDoubt(Refused):
    """The store was lost during the commit, which may have landed. Clients resend, and never raise this."""


class Unreachable(SchedError, ConnectionError):
    """No supervisor answered in time."""

    def __init__(self, message: str, may_have_landed: bool = False) -> None:
        super().__init__(message)
        self.may_have_landed = may_have_landed


REFUSALS = {error.__name__: error for error in Refused.__subclasses__()}
