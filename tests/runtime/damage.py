"""Converts corrupted copies of models: `python damage.py COUNT MODEL...`, where a MODEL is a file or a directory.

Each conversion must succeed or print an error within the resource limits, and never crash. A model is sampled with a
probability inversely proportional to the square root of its conversion time.
"""

import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

COMMAND = os.environ.get("TENSORFERRY", str(Path(__file__).parents[2] / "build/bin/tensorferry"))
MAX_CPU_SECONDS, MAX_MEMORY_BYTES = 20, 8 << 30
TARGETS = ("litert", "onnx", "tensorrt-7.2")


def corrupt_bytes(content, rng):
    if rng.random() < 0.1:
        return content[: rng.randrange(len(content))]
    copy = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        # Most bytes are weights. Prefer regions of bytes below 128, which are likely to be metadata.
        offsets = (rng.randrange(len(copy)) for _ in range(1000))
        offset = next(
            (candidate for candidate in offsets if max(copy[max(candidate - 8, 0) : candidate + 8]) < 128),
            rng.randrange(len(copy)),
        )
        copy[offset] = rng.choice([0, 1, 127, 255, copy[offset] ^ 1, (copy[offset] + 1) % 256, rng.randrange(256)])
    return bytes(copy)


def write_corrupt_copy(model, copy, rng):
    """Corrupts one file of the copy. Larger files are more likely, and checkpoint data shards have a low weight."""
    if model.is_dir():
        shutil.copytree(model, copy, copy_function=shutil.copyfile)
    else:
        shutil.copyfile(model, copy)
    files = sorted(path for path in [copy, *copy.rglob("*")] if path.is_file() and path.stat().st_size > 0)
    [file] = rng.choices(files, [10 if ".data-" in path.name else path.stat().st_size ** 0.5 for path in files])
    file.write_bytes(corrupt_bytes(file.read_bytes(), rng))


def limit_resources():
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))


def run_conversion(model, target, directory):
    command = [COMMAND, "convert", model, "-o", Path(directory, "out"), "--target", target]
    # RLIMIT_CPU is independent of machine load. The wall-clock timeout catches a blocked process.
    return subprocess.run(command, capture_output=True, preexec_fn=limit_resources, timeout=30 * MAX_CPU_SECONDS)


def check_corrupt_copy(model, seed):
    """Converts one corrupted copy. Returns the exit status and a failure description (None on success)."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as directory:
        write_corrupt_copy(model, Path(directory, "model"), rng)
        process = run_conversion(Path(directory, "model"), target := rng.choice(TARGETS), directory)
        remaining_files = sorted(os.listdir(directory))
    status, message = process.returncode, (process.stdout + process.stderr).decode(errors="replace")
    has_no_stray_files = remaining_files == (["model", "out"] if status == 0 else ["model"])
    is_passed = status in (0, 1, 3) and message and "internal error" not in message and has_no_stray_files
    return status, None if is_passed else f"{target}: exit {status}: {message[-300:]}"


def measure_conversion_seconds(model):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as directory:
        run_conversion(model, "onnx", directory)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    count, models = int(sys.argv[1]), [Path(name) for name in sys.argv[2:]]
    sampling_weights = [(0.02 + measure_conversion_seconds(model)) ** -0.5 for model in models]
    statuses, failure_count = Counter(), 0
    for seed, model in enumerate(random.Random(0).choices(models, sampling_weights, k=count)):
        status, failure = check_corrupt_copy(model, seed)
        statuses[status] += 1
        if failure:
            failure_count += 1
            print(seed, model, failure, flush=True)
    print(
        f"{count - failure_count} of {count} corrupted copies passed; by exit status: {dict(sorted(statuses.items()))}"
    )
    sys.exit(failure_count > 0)
