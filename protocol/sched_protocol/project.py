"""The `[tool.sched]` table of a folder's `pyproject.toml`, which the commands and the clients read."""

import os
from collections.abc import Mapping
from typing import Any

from .text import one_line

FILE = "pyproject.toml"
TABLE = f"[tool.sched] of {FILE}"


def read_table(folder: str = "") -> Mapping[str, Any]:
    """Raises ValueError if the file is there and cannot be read."""
    if not os.path.exists(path := os.path.join(folder, FILE)):
        return {}
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            table = tomllib.loads(file.read())
    except UnicodeDecodeError:
        raise ValueError(f"Cannot read {path}: it is not UTF-8. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"Cannot read {path}: {one_line(str(error))}") from None
    for name in "tool", "sched":
        found = [value for key, value in table.items() if key.lower() == name] or [{}]
        if len(found) > 1 or not isinstance(found[0], dict):
            raise ValueError(f"{TABLE} must be one table.")
        table = found[0]
    return table
