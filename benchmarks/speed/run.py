"""Compares tensorferry with other converters by conversion time and by the latency of the converted model.

Prints a summary, and writes the results and a plot into the work directory.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cases import Case, find_cases
from converters import SCRIPT_DIRECTORY, list_peers, make_peer_command, make_tensorferry_command, prepare_environment

TIMEOUT_SECONDS = 300
Cost = dict[str, float]


def measure_cost(command: Sequence[str | Path], directory: Path) -> Cost | None:
    """Returns the CPU time and peak memory of `command`, or None if it fails."""
    # Use time(1): a direct child's ru_maxrss would include the memory that it inherits from this process.
    arguments = ["time", "-f", "%M", "-o", "peak", "timeout", str(TIMEOUT_SECONDS), *command]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with (directory / "log").open("w") as log:
        if subprocess.run(arguments, cwd=directory, stdout=log, stderr=log).returncode:
            return None
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"cpu": cpu, "megabytes": int((directory / "peak").read_text()) / 1024}


def measure_median_cost(command: Sequence[str | Path], directory: Path, runs: int) -> Cost | None:
    costs = [cost for _ in range(runs) if (cost := measure_cost(command, directory))]
    return {key: statistics.median(cost[key] for cost in costs) for key in costs[0]} if costs else None


def run_peer(peer: str, case: Case, output: Path, options: argparse.Namespace) -> Cost | None:
    record = output.with_name("cost.json")
    if not (options.reuse and record.exists()):
        shutil.rmtree(output.parent, ignore_errors=True)
        output.parent.mkdir(parents=True)
        cost = measure_cost(make_peer_command(peer, case, output, options.work), output.parent)
        for peer_output in output.parent.glob("*_float32.tflite"):  # onnx2tf chooses the output file name.
            peer_output.rename(output)
        for file in set(output.parent.iterdir()) - {output, output.with_name("log")}:
            shutil.rmtree(file) if file.is_dir() else file.unlink()
        record.write_text(json.dumps(cost if output.exists() else None))
    return json.loads(record.read_text())


def measure_case(case: Case, extension: str, options: argparse.Namespace) -> dict[str, Any]:
    directory = options.work / "files" / case.name / extension
    files = {peer: directory / peer / f"model.{extension}" for peer in list_peers(case, extension)}
    peers = {peer: cost for peer, file in files.items() if (cost := run_peer(peer, case, file, options))}

    tensorferry_output = directory / f"model.{extension}"
    tensorferry_output.unlink(missing_ok=True)
    command = make_tensorferry_command(case, tensorferry_output) + (["--layout", "nhwc"] if "onnx2tf" in files else [])
    row: dict[str, Any] = {"case": case.name, "extension": extension, "peers": peers}
    row["checked"] = measure_cost(command, directory)
    row["unchecked"] = measure_median_cost([*command, "--no-verify"], directory, 3)
    row["megabytes"] = tensorferry_output.stat().st_size / 2**20 if row["unchecked"] else 0
    row["copy"] = measure_median_cost(["cp", "--reflink=never", tensorferry_output, "copy"], directory, 3)
    (directory / "copy").unlink(missing_ok=True)

    # tensorferry's file is timed twice, to measure the timing noise.
    timed = {"ours": tensorferry_output} | {peer: files[peer] for peer in peers} | {"control": tensorferry_output}
    process = subprocess.run(
        [sys.executable, SCRIPT_DIRECTORY / "latency.py", case.directory, *timed.values()], capture_output=True
    )
    row["milliseconds"] = {} if process.returncode else dict(zip(timed, json.loads(process.stdout), strict=True))
    return row


def generate_default_cases(work: Path) -> list[Path]:
    for family, name in (("torchvision", "torch"), ("keras", "tensorflow")):
        if not (work / "models" / family).exists():
            python = prepare_environment(name, work) / "python"
            with tempfile.TemporaryDirectory(dir=work) as temporary_directory:
                subprocess.run(
                    [python, SCRIPT_DIRECTORY / "models.py", family, Path(temporary_directory, family)], check=True
                )
                (work / "models").mkdir(exist_ok=True)
                Path(temporary_directory, family).rename(work / "models" / family)
    return [work / "models"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path, help="case directories (default: models.py's cases)")
    parser.add_argument("--name", default="results", help="base name of the JSON file and the plot")
    parser.add_argument("--work", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--formats", nargs="+", default=["tflite", "onnx"])
    parser.add_argument("--reuse", action="store_true", help="reuse the other converters' cached results")
    options = parser.parse_args()

    # OpenMP threads spin-wait, which would inflate the CPU time on a loaded machine.
    os.environ["OMP_NUM_THREADS"] = "1"
    rows = []
    for case in find_cases(options.directories or generate_default_cases(options.work)):
        for extension in options.formats:
            if list_peers(case, extension):
                rows.append(measure_case(case, extension, options))
                times = (f"{name} {ms:.3f} ms" for name, ms in rows[-1]["milliseconds"].items() if ms)
                print(f"{case.name} to {extension}:", ", ".join(times), flush=True)
                (options.work / f"{options.name}.json").write_text(json.dumps(rows))
    python = prepare_environment("plot", options.work) / "python"
    files = (options.work / f"{options.name}.{extension}" for extension in ("png", "json"))
    subprocess.run([python, SCRIPT_DIRECTORY / "summary.py", *files], check=True)


if __name__ == "__main__":
    main()
