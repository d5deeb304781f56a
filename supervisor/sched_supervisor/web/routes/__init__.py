"""These modules answer the dashboard's HTTP requests."""
