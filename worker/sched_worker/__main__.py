"""Where a pool starts a worker."""

import os
import sys

import msgspec

from .child.main import Worker
from .messages import BRIEFING, Briefing

if __name__ == "__main__":  # multiprocessing imports this again in a job's children
    sys.exit(Worker(msgspec.json.decode(os.environ.pop(BRIEFING), type=Briefing)).serve())
