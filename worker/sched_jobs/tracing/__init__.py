"""Tracers watch enqueues and attempts. OpenTelemetry and Sentry each have one, and share what is here."""
