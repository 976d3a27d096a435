"""Converts samples to the arrays that the library reads in place."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._results import Error, UsageError

# An input's name (empty to match by index), a dtype name, and a contiguous array.
NamedArray = tuple[str, str, Any]


def to_numpy(tensor: Any) -> Any:
    if hasattr(
        tensor, "detach"
    ):  # A PyTorch tensor may have a gradient, be on a GPU, or have a dtype that NumPy lacks.
        tensor = tensor.detach().cpu()
        tensor = tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor
    return np.asarray(tensor)


def _to_named_array(option: str, name: str, tensor: Any, copy: bool) -> NamedArray:
    array = to_numpy(tensor)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        message = f"{option}= has an array of dtype {array.dtype}; expected booleans, integers or floats"
        raise Error._from_message("invalid-samples", message)
    dtype = "bool" if array.dtype.kind == "b" else f"{array.dtype.kind}{8 * array.itemsize}"
    return name, dtype, array.astype(array.dtype.newbyteorder("="), order="C", copy=copy)


def _to_array_set(option: str, sample: Any, copy: bool) -> list[NamedArray]:
    if isinstance(sample, Mapping):
        return [_to_named_array(option, str(name), tensor, copy) for name, tensor in sample.items()]
    tensors = sample if isinstance(sample, list | tuple) else [sample]
    return [_to_named_array(option, "", tensor, copy) for tensor in tensors]


def to_array_sets(option: str, samples: Any) -> list[list[NamedArray]]:
    """`samples` is an iterable of samples, a function that returns one, or one sample with a long leading axis."""
    if isinstance(samples, Mapping) or hasattr(samples, "shape"):
        samples = [samples]
    # A generator may yield the same buffer each time.
    copy = not isinstance(samples, list | tuple)
    samples = samples() if callable(samples) else samples
    try:
        iterator = iter(samples)
    except TypeError:
        message = f"{option}= must be a path or an iterable of samples, but its type is {type(samples).__name__}"
        raise UsageError._from_message("invalid-option", message) from None
    return [_to_array_set(option, sample, copy) for sample in iterator]


def make_synthetic_input(info: Any) -> Any:
    """Returns seeded values for a graph input. A dynamic batch is 1, and other dynamic dimensions allow for pooling."""
    shape = [size if isinstance(size, int) else (96 if axis else 1) for axis, size in enumerate(info.shape)]
    kind = {"f": "float", "i": "int", "u": "uint"}.get(info.dtype[0])
    dtype = np.dtype(kind + info.dtype[1:] if kind else {"bool": bool}.get(info.dtype, np.float32))
    high = 256 if dtype == np.uint8 else (1 if dtype.kind == "f" else 2)
    values = np.random.default_rng([len(info.name), *shape]).uniform(0, high, shape)
    return np.asarray(values if dtype.kind == "f" else np.floor(values), dtype)
