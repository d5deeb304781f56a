"""Crontabs are read at a start and at a reload alone, so that a replacement worker has the same lines."""

import zlib
from pathlib import Path

from msgspec.structs import replace

from sched_worker.config import Code

_MOST_BYTES = 90_000
"""Linux allows a variable 128 KiB, and base64 adds a third."""


def with_crontab_copies(code: Code) -> Code:
    """Read the crontabs into a copy of the code. Raises ValueError."""
    copies = {path: zlib.compress(content_of(path)) for path in code.crontabs}
    if sum(map(len, copies.values())) > _MOST_BYTES:
        raise ValueError(f"the crontabs are too long: compressed, they may have {_MOST_BYTES:,} bytes")
    return replace(code, crontab_copies=copies)


def crontab_contents(code: Code) -> dict[str, bytes]:
    """Each crontab's content, by path. Raises ValueError if there are no copies, and none can be made."""
    copies = code.crontab_copies or with_crontab_copies(code).crontab_copies
    return {path: zlib.decompress(copy) for path, copy in copies.items()}


def content_of(path: str) -> bytes:
    file = Path(path)
    try:
        # A pipe could block the pool, and would be empty at a reload.
        if file.exists() and not file.is_file():
            raise ValueError(f"the crontab {path} is not a regular file: save the lines in one")
        return file.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read the crontab {path}: {error.strerror}") from None
