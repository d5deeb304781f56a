"""These modules print for the commands, and choose their exit codes."""
