"""The dashboard, server-sent events and Prometheus metrics: a client of the supervisor."""
