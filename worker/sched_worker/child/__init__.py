"""This code runs in a worker process, beside the user's code. It never imports `pool`."""
