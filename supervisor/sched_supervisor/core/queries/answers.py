"""These requests only read the core, and are answered at once. A command can answer them from a store too."""

from typing import Any

from sched_protocol import requests
from sched_protocol.errors import InvalidRequest
from sched_supervisor.core.core import Core

from . import explanation, run_views, views
from .run_explanation import explain_run


def read(core: Core, request: requests.Request[Any]) -> Any:
    match request:
        case requests.ListRuns():
            return run_views.run_page(core, request)
        case requests.CountRuns():
            return run_views.run_count(core, request)
        case requests.ListFailures():
            return run_views.failure_page(core, request)
        case requests.ListMessages():
            return core.store.history.messages(request.run)
        case requests.FindSchedules():
            return views.found_schedules(core, request)
        case requests.ExplainRun():
            return explain_run(core, request.run)
        case requests.ListCalls():
            return run_views.call_page(core, request)
        case requests.ReadWorkflowLogs():
            return run_views.log_page(core, request)
        case requests.ListJobs():
            return views.job_page(core, request.after)
        case requests.ListSchedules():
            return views.schedule_page(core, request)
        case requests.ListSlots():
            return views.slot_page(core, request)
        case requests.ListQueues():
            return views.queues(core)
        case requests.ListWorkers():
            return views.workers(core)
        case requests.Explain():
            return explanation.explain(core, request.job)
    raise InvalidRequest(f"{type(request).__name__} is not a request that can be answered")
