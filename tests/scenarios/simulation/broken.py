"""Every check fails in this way, which tells a broken promise from a fault of the simulation."""


class Broken(AssertionError):
    """A promise was broken."""


def require(kept: object, complaint: str) -> None:
    if not kept:
        raise Broken(complaint)
