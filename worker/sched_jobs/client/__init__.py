"""These modules enqueue runs, and ask the supervisor about them."""
