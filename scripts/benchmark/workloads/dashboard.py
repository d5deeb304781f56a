"""The dashboard, as a browser would load it."""

import os
import secrets
from urllib.request import ProxyHandler, Request, build_opener

from benchmark.servers import free_port


def start_with_dashboard(rig, module):
    """Returns a function that loads a page of the dashboard."""
    port = free_port()
    os.environ["SCHED_WEB_TOKEN"] = token = secrets.token_hex()
    rig.warm_up(module=module, flags=["--web", port])
    opener = build_opener(ProxyHandler({}))

    def page(path):
        request = Request(f"http://127.0.0.1:{port}{path}", headers={"Authorization": f"Bearer {token}"})
        with opener.open(request) as response:
            response.read()

    page("/workers")  # The first page compiles the templates that all share.
    return page
