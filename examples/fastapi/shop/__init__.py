"""A small shop: orders come over HTTP, and a workflow fulfils each."""
