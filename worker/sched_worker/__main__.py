"""A pool starts each worker process by running this module."""

import os
import sys

import msgspec

from .child.main import Worker
from .messages import WORKER_ARGS, WorkerArgs

if __name__ == "__main__":  # multiprocessing imports this again in a job's children.
    sys.exit(Worker(msgspec.json.decode(os.environ.pop(WORKER_ARGS), type=WorkerArgs)).serve())
