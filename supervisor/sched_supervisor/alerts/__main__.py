"""`python -m sched_supervisor.alerts` notifies the URLs in SCHED_NOTIFY_URLS. `--check` only checks them."""

import json
import os
import sys

from sched_jobs import Client
from sched_supervisor import sidecar

from .notifier import Notifier
from .services import services_of

_TIMEOUT_SECONDS = 30


def main() -> None:
    try:
        services = list(services_of(json.loads(os.environ["SCHED_NOTIFY_URLS"])))
    except ValueError as error:
        sys.exit(str(error))
    if sys.argv[1:] == ["--check"]:
        return
    notifier = Notifier(Client(os.environ["SCHED_STATE"], timeout=_TIMEOUT_SECONDS), services)
    sidecar.run(*notifier.tasks(), on_exit=notifier.flush)


main()
