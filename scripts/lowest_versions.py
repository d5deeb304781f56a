"""Prints pip constraints that hold each requirement in pyproject.toml to its lowest version.

They are exact, so a floor that cannot be installed is an error. A resolver would quietly take a later one.
"""

import re
import sys
import tomllib
from pathlib import Path

_FLOOR = re.compile(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)(;.*)?")


def main() -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for group, requirements in {"": project["dependencies"], **project["optional-dependencies"]}.items():
        for requirement in requirements:
            if floor := _FLOOR.fullmatch(requirement):
                print(floor.expand(r"\1==\2\3"))
            elif group != "dev" and not requirement.startswith(project["name"]):
                sys.exit(f"pyproject.toml must give the lowest version of {requirement!r}, as NAME>=VERSION.")


main()
