"""Runs TFLite files. As a script, it is a worker process for tflite-runtime 2.14, which requires NumPy 1."""

import functools
import os
import pickle
import subprocess
import sys

import numpy as np

# The path of a Python interpreter with tflite-runtime 2.14. `make test` sets it on platforms that have a wheel.
OLD_PYTHON = os.environ.get("TENSORFERRY_OLD_PYTHON", "")


def run_interpreter(interpreter, feeds):
    input_indices = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
    assert input_indices.keys() == feeds.keys()
    for name, x in feeds.items():
        interpreter.resize_tensor_input(input_indices[name], x.shape, strict=True)
    interpreter.allocate_tensors()
    for name, x in feeds.items():
        interpreter.set_tensor(input_indices[name], x)
    interpreter.invoke()
    # The Python binding's get_tensor fails on an empty tensor.
    return [
        np.empty(detail["shape"], detail["dtype"]) if 0 in detail["shape"] else interpreter.get_tensor(detail["index"])
        for detail in interpreter.get_output_details()
    ]


def serialize_array(x):
    """Converts an array to built-in types, since NumPy 1 and NumPy 2 pickles are incompatible."""
    return x.tobytes(), x.dtype.name, x.shape


def deserialize_array(data, dtype, shape):
    return np.frombuffer(data, dtype).reshape(shape).copy()


@functools.cache
def start_worker():
    return subprocess.Popen([OLD_PYTHON, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def run_old_litert(model, feeds):
    worker = start_worker()
    pickle.dump((model, {name: serialize_array(np.asarray(x)) for name, x in feeds.items()}), worker.stdin)
    worker.stdin.flush()
    try:
        response = pickle.load(worker.stdout)
    except EOFError:
        start_worker.cache_clear()
        response = f"the worker exited with status {worker.wait()}"
    assert not isinstance(response, str), f"tflite-runtime 2.14: {response}"
    return [deserialize_array(*y) for y in response]


def serve_requests():
    from tflite_runtime.interpreter import Interpreter

    while sys.stdin.buffer.peek():
        model, feeds = pickle.load(sys.stdin.buffer)
        try:
            interpreter = Interpreter(model_content=model, num_threads=1)
            response = list(
                map(
                    serialize_array,
                    run_interpreter(interpreter, {name: deserialize_array(*x) for name, x in feeds.items()}),
                )
            )
        except (RuntimeError, ValueError) as error:
            response = str(error)
        pickle.dump(response, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve_requests()
