"""`python -m sched_supervisor.alerts` notifies the URLs in SCHED_NOTIFY_URLS. `--check` only checks them."""

import json
import os
import sys
import time

from sched_jobs import Client
from sched_supervisor import sidecar

from .delivery import Endpoint
from .watch import Watcher

_TIMEOUT_SECONDS = 30
_FLUSH_SECONDS = 1.0


def main() -> None:
    urls = json.loads(os.environ["SCHED_NOTIFY_URLS"])
    try:
        endpoints = [Endpoint(url, number) for number, url in enumerate(urls, 1)]
    except ValueError as error:
        sys.exit(str(error))
    if sys.argv[1:] == ["--check"]:
        return

    def flush() -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        for endpoint in endpoints:
            endpoint.flush(deadline - time.monotonic())

    watcher = Watcher(Client(os.environ["SCHED_STATE"], timeout=_TIMEOUT_SECONDS))
    senders = [endpoint.serve for endpoint in endpoints]
    sidecar.run(lambda: watcher.follow(endpoints), *senders, on_exit=flush)


main()
