"""A run's life is a series of stages, and `TRANSITIONS` lists each step that it may take."""

from typing import Literal

from sched_protocol.records import RunState

Stage = Literal[
    "waiting",  # for other runs
    "delayed",  # for its time
    "ready",  # for a worker
    "held",  # for code that its arguments fit
    "suspended",  # a workflow, for what it has asked to wait for
    "running",
    "succeeded",
    "failed",  # a slot's run, whose place the next slot takes, or a step whose workflow knows of it
    "dead",  # an enqueued run that failed: never pruned
    "cancelled",
    "abandoned",  # a follower of a dead run, which a retry of that run revives: never pruned
    "skipped",
]

TRANSITIONS: dict[Stage, set[Stage]] = {
    "waiting": {"ready", "delayed", "cancelled", "abandoned", "skipped"},
    "delayed": {"ready", "held", "failed", "cancelled"},
    "held": {"ready", "delayed", "cancelled"},
    "ready": {"running", "delayed", "cancelled"},
    "running": {"succeeded", "failed", "dead", "cancelled", "ready", "delayed", "held", "suspended"},
    "suspended": {"ready", "cancelled"},
    "failed": {"ready", "waiting"},
    "dead": {"ready", "failed"},
    "cancelled": {"ready", "delayed", "waiting", "abandoned"},
    "abandoned": {"ready", "delayed", "waiting", "cancelled"},
    "succeeded": set(),
    "skipped": set(),
}

STATE_OF: dict[Stage, RunState] = {
    "waiting": "queued",
    "delayed": "queued",
    "ready": "queued",
    "held": "queued",
    "suspended": "queued",
    "running": "running",
    "succeeded": "succeeded",
    "failed": "failed",
    "dead": "failed",
    "cancelled": "cancelled",
    "abandoned": "cancelled",
    "skipped": "skipped",
}
"""Users see these states in place of the stages."""

QUEUED: frozenset[Stage] = frozenset({"waiting", "delayed", "ready", "held", "suspended"})
UNFINISHED: frozenset[Stage] = QUEUED | {"running"}
RETRYABLE: frozenset[Stage] = frozenset({"failed", "dead", "cancelled", "abandoned"})
PRUNABLE: frozenset[Stage] = frozenset({"succeeded", "failed", "cancelled", "skipped"})
KEPT_WITH_LOG: frozenset[Stage] = PRUNABLE & RETRYABLE
"""In these stages a workflow is history, but still has its log for a retry."""
