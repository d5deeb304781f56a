"""These modules connect remote pools and clients to a supervisor, over TCP with CURVE."""
