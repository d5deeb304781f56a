"""This sidecar serves the dashboard, server-sent events and metrics, as a client of the supervisor."""
