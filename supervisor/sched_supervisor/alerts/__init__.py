"""This sidecar notifies people when something goes wrong and when it is over. It is only a client."""
