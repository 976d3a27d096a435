"""Measures the single-thread latency of converted files: `python latency.py CASE FILE...`.

Prints each file's minimum CPU time in milliseconds as JSON, with null for one that does not run.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from cases import Case, read_case

SECONDS_PER_FILE, MIN_RUN_COUNT = 0.5, 6
CONSECUTIVE_RUN_COUNT = 2  # The first run warms the caches.
Run = Callable[[], object]


def make_feeds(case: Case, input_specs: list[tuple[str, list[Any], Any]]) -> list[Any]:
    """Returns the same random inputs for every file, converted to each input's element type and layout."""
    rng = np.random.default_rng(0)
    ranges = {name: spec.get("range", (0, 1)) for name, spec in case.inputs.items()}
    random_inputs = {name: rng.uniform(low, high, case.shapes[name]) for name, (low, high) in ranges.items()}
    by_name = {name.removesuffix(":0"): np.asarray(x) for name, x in (random_inputs | case.fixed).items()}
    arrays = []
    for (name, shape, dtype), positional_input in zip(input_specs, by_name.values(), strict=False):
        x = by_name.get(name.removesuffix(":0").removeprefix("serving_default_"), positional_input)
        if x.ndim > 2 and list(x.shape) != shape and list(np.moveaxis(x, 1, -1).shape) == shape:
            x = np.moveaxis(x, 1, -1)
        arrays.append(np.asarray(x, dtype, order="C"))
    return arrays


def create_onnx_runner(file: str, case: Case) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    dtypes = {"tensor(float)": "float32", "tensor(double)": "float64"}
    input_specs = [(i.name, i.shape, dtypes.get(i.type, i.type[len("tensor(") : -1])) for i in session.get_inputs()]
    arrays = {name: x for (name, _, _), x in zip(input_specs, make_feeds(case, input_specs), strict=True)}
    return lambda: session.run(None, arrays)


def create_litert_runner(file: str, case: Case) -> Run:
    interpreter = Interpreter(file, num_threads=1)
    details = interpreter.get_input_details()
    arrays = make_feeds(case, [(detail["name"], detail["shape"].tolist(), detail["dtype"]) for detail in details])
    for detail, x in zip(details, arrays, strict=True):
        interpreter.resize_tensor_input(detail["index"], x.shape)
    interpreter.allocate_tensors()

    def run_model() -> None:
        for detail, x in zip(details, arrays, strict=True):
            interpreter.set_tensor(detail["index"], x)
        interpreter.invoke()

    return run_model


def measure_min_milliseconds(case: Case, files: list[str]) -> list[float | None]:
    runs = {}
    for index, file in enumerate(files):
        try:
            run = (create_onnx_runner if file.endswith(".onnx") else create_litert_runner)(file, case)
            run()
            runs[index] = run
        except Exception as error:  # Each runtime has its own exception types.
            print(file, error, file=sys.stderr)
    times: dict[int, list[float]] = {index: [] for index in runs}
    end = time.perf_counter() + SECONDS_PER_FILE * len(runs)
    while any(len(durations) < MIN_RUN_COUNT for durations in times.values()) or time.perf_counter() < end:
        for index, run in runs.items():
            for _ in range(CONSECUTIVE_RUN_COUNT):
                start = time.thread_time()
                run()
                times[index].append(time.thread_time() - start)
    return [1e3 * min(times[index]) if index in times else None for index in range(len(files))]


if __name__ == "__main__":
    print(json.dumps(measure_min_milliseconds(read_case(Path(sys.argv[1])), sys.argv[2:])))
