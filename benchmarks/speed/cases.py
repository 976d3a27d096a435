"""A case is a directory with a model and a case.json.

The JSON gives `model` (the file), `format`, `inputs` (each with `shape`, `dtype` and `range`), `outputs`, and
optionally `fixed`, the values of inputs that become constants.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Case:
    directory: Path
    name: str
    format: str
    model: Path
    inputs: dict[str, dict[str, Any]]
    outputs: list[str]
    fixed: dict[str, Any]
    keras_package: str

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: spec["shape"] for name, spec in self.inputs.items()}


def read_case(directory: Path) -> Case:
    spec = json.loads((directory / "case.json").read_text())
    name = f"{directory.parent.name}/{directory.name}"
    io_fields = spec["inputs"], spec["outputs"], spec.get("fixed", {})
    return Case(directory, name, spec["format"], directory / spec["model"], *io_fields, spec.get("keras", "tf_keras"))


def find_cases(directories: list[Path]) -> list[Case]:
    """Skips cases whose weights are absent."""
    files = [file for directory in directories for file in sorted(directory.resolve().rglob("case.json"))]
    return [read_case(file.parent) for file in files if json.loads(file.read_text()).get("weights") != "absent"]
