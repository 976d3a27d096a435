"""Bundles a wheel's shared libraries and their licenses into it: bundle_wheel.py WHEEL OUTPUT_DIRECTORY.

It needs auditwheel, patchelf and nanobind, and a system whose libraries come from Debian packages.
"""

import importlib.metadata
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from auditwheel.wheeltools import InWheel

# Packages whose headers, static libraries or scripts are compiled in, which auditwheel cannot detect.
COMPILED_IN = (
    *("libcli11-dev", "libflatbuffers-dev", "libfp16-dev", "libprotozero-dev", "nlohmann-json3-dev"),
    *("libaec-dev", "libhdf5-dev", "zlib1g-dev", "python3-xstatic-dagre"),
    *("libgomp1", "libstdc++6"),
)


def add_licenses(root: Path) -> None:
    [sbom] = root.glob("*.dist-info/sboms/auditwheel.cdx.json")
    bundled = [x["name"] for x in json.loads(sbom.read_text())["components"] if x["purl"].startswith("pkg:deb/")]
    directory = sbom.parents[1] / "licenses/bundled"
    directory.mkdir()
    for package in {*bundled, *COMPILED_IN}:
        notice = Path("/usr/share/doc", package, "copyright").read_bytes()
        (directory / package).write_bytes(notice)
        # Debian's copyright files refer to the full license texts by path.
        for text in Path("/usr/share/common-licenses").iterdir():
            if bytes(text) in notice:
                shutil.copy(text, directory)
    nanobind = {file.name: file for file in importlib.metadata.files("nanobind") or []}
    (directory / "nanobind").write_text(nanobind["LICENSE"].read_text())
    (directory / "robin_map").write_text(nanobind["robin_map.h"].read_text().partition("#ifndef")[0])


def bundle_wheel(input_wheel: Path, destination: Path) -> None:
    destination.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        # The command finds the library only once it is installed, and auditwheel would wrap it in a Python script.
        options = ["--zip-compression-level=0", "--exclude=libtensorferry.so"]
        subprocess.run(["auditwheel", "repair", *options, "-w", temporary_directory, input_wheel], check=True)
        [repaired] = Path(temporary_directory).iterdir()
        with InWheel(repaired, destination / repaired.name) as root:
            add_licenses(root)


if __name__ == "__main__":
    bundle_wheel(*map(Path, sys.argv[1:]))
