"""What Sentry's SDK has sent, read from its envelopes alike for each of its releases."""

import json
from typing import NamedTuple


class Span(NamedTuple):
    op: str
    trace: str
    id: str
    parent: str | None
    is_ok: bool
    data: dict


class Inbox:
    def __init__(self):
        self._items = []

    def add(self, envelope):
        self._items += [(item.type, json.loads(item.get_bytes())) for item in envelope.items]

    def of_type(self, wanted):
        return [payload for kind, payload in self._items[:] if kind == wanted]

    @property
    def events(self):
        return self.of_type("event")

    @property
    def errors(self):
        """The type of each event's exception, and its attempt."""
        return [(exception_of(event)["type"], event["tags"]["sched.attempt"]) for event in self.events]

    @property
    def check_ins(self):
        return self.of_type("check_in")

    @property
    def statuses(self):
        return [check_in["status"] for check_in in self.check_ins]

    def spans(self, op):
        spans = [span for batch in self.of_type("span") for span in batch["items"]]
        for transaction in self.of_type("transaction"):
            spans += [transaction["contexts"]["trace"], *transaction["spans"]]
        return [span for span in map(_read_span, spans) if span.op == op]


def exception_of(event):
    return event["exception"]["values"][-1]


def _read_span(span):
    data = span.get("data") or {name: each["value"] for name, each in span.get("attributes", {}).items()}
    is_ok = "ok" in (span.get("status"), span.get("tags", {}).get("status"))
    op = span.get("op") or data.get("sentry.op")
    return Span(op, span["trace_id"], span["span_id"], span.get("parent_span_id"), is_ok, data)
