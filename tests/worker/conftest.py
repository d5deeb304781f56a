import signal

import pytest

from sched_worker.system.reactor import Reactor


@pytest.fixture
def reactor():
    """A reactor takes over the signals of its process."""
    handler, wakeup = signal.getsignal(signal.SIGCHLD), signal.set_wakeup_fd(-1)
    made = Reactor()
    made.on_signal(signal.SIGCHLD, lambda: None)  # other tests' children are not its to reap
    yield made
    signal.signal(signal.SIGCHLD, handler)
    signal.set_wakeup_fd(wakeup)
