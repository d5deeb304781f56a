"""The supervisor describes jobs, runs and workers to its clients in these records. Times are in UTC."""

# Each name is listed only in its own module, and is imported from here.
# ruff: noqa: F403

from .jobs import *
from .monitoring import *
from .runs import *
from .supervisor import *
