"""A line's name has a few words of its command, for people, and a digest of what it does and when."""

import os
import re
from hashlib import sha256

from .program import program_of
from .reader import Line


def names_of(line: Line) -> tuple[str, str]:
    """The line's name, and the one under which a store of the first release has its history."""
    identity = ascii((str(line.schedule).lower(), line.command, line.stdin))
    digest = sha256(identity.encode()).hexdigest()[:8]
    return _name(program_of(line.command), digest), _name(line.command.split(), digest)


def _name(words: list[str], digest: str) -> str:
    plain = [os.path.basename(word) for word in words if "=" not in word]
    start = "-".join(re.findall(r"[A-Za-z0-9]+", " ".join(plain))[:3])[:30]
    return f"crontab.{start or 'line'}-{digest}"
