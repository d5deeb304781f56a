"""These modules decide how runs begin, end and follow one another."""
