"""The server runs the engine as a service, with listeners, a pool of workers and sidecars."""
