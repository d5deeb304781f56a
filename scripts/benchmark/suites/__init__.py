"""The rows of each sub-command."""
