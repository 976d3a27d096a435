"""Checks that each directory of src/ includes only the layers before it, and that no importer includes another."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src"


def read_layers() -> list[str]:
    [names] = re.findall(r"set\(layers ([^)]*)\)", (SOURCE_DIRECTORY / "CMakeLists.txt").read_text())
    return names.split()


def get_frontend(path: Path) -> str | None:
    is_in_frontend = len(path.parts) > 2 and path.parts[0] == "frontends" and path.parts[1] != "common"
    return path.parts[1] if is_in_frontend else None


def find_violations(layers: list[str]) -> Iterator[str]:
    for file in sorted([*SOURCE_DIRECTORY.rglob("*.cc"), *SOURCE_DIRECTORY.rglob("*.h")]):
        path = file.relative_to(SOURCE_DIRECTORY)
        if path.parts[0] not in layers:
            yield f"{path} is in no layer"
            continue
        for header in map(Path, re.findall(r'^#include "(.+/.+)"', file.read_text(), re.MULTILINE)):
            # The installed headers declare the api layer.
            layer = "api" if header.parts[0] == "tensorferry" else header.parts[0]
            if layer not in layers[: layers.index(path.parts[0]) + 1]:
                yield f"{path} includes {header}, from a later layer"
            elif (
                len(path.parts) > 2
                and path.parts[0] == "frontends"
                and get_frontend(header) not in (None, path.parts[1])
            ):
                yield f"{path} includes {header}, from another frontend"


if __name__ == "__main__":
    sys.exit("\n".join(find_violations(read_layers())) or None)
