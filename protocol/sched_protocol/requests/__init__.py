"""A client sends these requests. Each names the type of its answer."""

# Each name is listed only in its own module, and is imported from here.
# ruff: noqa: F403

from .admin import *
from .base import *
from .monitoring import *
from .runs import *
from .slots import *
from .submissions import *
