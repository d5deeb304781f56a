"""These modules are at work only while the supervisor leads its store."""
