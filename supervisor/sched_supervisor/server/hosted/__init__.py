"""A hosted supervisor is the child of an application, its host, and serves for as long as that wants."""
