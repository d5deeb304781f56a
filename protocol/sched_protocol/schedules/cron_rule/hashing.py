"""`H` stands for a value that a job's name chooses, so that equal expressions fire at different times."""


def spread(expr: str, names: tuple[str, ...]) -> str:
    return expr
