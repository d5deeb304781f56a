"""These modules start a pool's worker processes, talk to them, and replace them."""
