"""A template finds the objects that the imports have made, without importing anything itself."""

import gc
import sys
from typing import Any


def instances_of(module: str, name: str) -> list[Any]:
    if (kind := getattr(sys.modules.get(module), name, None)) is None:
        return []
    # isinstance() would ask a lazy proxy for its class, and so evaluate it.
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]
