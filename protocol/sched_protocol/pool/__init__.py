"""These modules define how a pool of workers and the engine talk to each other."""
