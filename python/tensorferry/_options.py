"""Converts keyword arguments to the library's ConvertOptions."""

import difflib
import functools
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec

from . import _native
from ._results import Result, UsageError, unwrap_result

PathLike = str | os.PathLike[str]
Shape = Sequence[int | str | None] | str
Inputs = Mapping[str, Shape | None] | Sequence[str]
Samples = PathLike | Iterable[Any] | Callable[[], Iterable[Any]]
Parameters = ParamSpec("Parameters")

# These flags select what the command prints, and a call prints nothing.
_IGNORED_KEYWORDS = ("json", "quiet")


def check_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes an unknown keyword a UsageError that suggests the nearest parameter of `function`."""
    names = [name for name in function.__annotations__ if name != "return"]

    @functools.wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        for name in _IGNORED_KEYWORDS:
            kwargs.pop(name, None)
        for name in kwargs.keys() - names:
            hint = "".join(f"; did you mean {match}=?" for match in difflib.get_close_matches(name, names, 1))
            raise UsageError._from_message("invalid-option", f"{function.__name__}() has no option {name}={hint}")
        return function(*args, **kwargs)

    return call_function


def _to_list(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _split_commas(value: Any) -> list[Any]:
    return [part for item in _to_list(value) for part in (item.split(",") if isinstance(item, str) else [item])]


def _to_dimensions(shape: Shape) -> list[int | str]:
    if isinstance(shape, str):
        separator = "[xX]" if "," not in shape and re.search(r"\d", shape) else ","
        shape = [token for token in re.split(separator, shape.strip(" []()")) if token]
    return [size if type(size) is int else str(size) for size in shape]


def _to_inputs(inputs: Inputs) -> list[_native.InputSpec]:
    shapes: Mapping[str, Shape | None]
    if isinstance(inputs, Mapping):
        shapes = inputs
    else:
        shapes = dict(text.rsplit("=", 1) if "=" in text else (text, None) for text in _to_list(inputs))
    return [_native.InputSpec(name, None if shape is None else _to_dimensions(shape)) for name, shape in shapes.items()]


def _to_constants(constants: Mapping[str, Any]) -> list[_native.ConstantSpec]:
    from ._samples import to_numpy

    arrays = {name: to_numpy(value).astype(float) for name, value in constants.items()}
    return [_native.ConstantSpec(name, array.ravel().tolist(), list(array.shape)) for name, array in arrays.items()]


def _parse_fraction(value: float | str) -> float:
    numerator, _, denominator = value.partition("/") if isinstance(value, str) else (value, "", "")
    return float(numerator) / float(denominator or 1)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "inputs": _to_inputs,
    "outputs": _to_list,
    "constants": _to_constants,
    "tag": _split_commas,
    "opset": lambda value: int(value) if isinstance(value, str) else operator.index(value),
    "image_scale": _parse_fraction,
    **dict.fromkeys(("image_mean", "image_std"), lambda value: [float(x) for x in _split_commas(value)]),
    **dict.fromkeys(("tolerance", "max_error"), float),
    **dict.fromkeys(("allow_narrowing", "verify", "real", "image_bgr", "ir"), bool),
}


def make_options(keywords: Mapping[str, Any]) -> _native.ConvertOptions:
    """Returns the options for `keywords`, in which None selects the default. Raises UsageError for an invalid value."""
    options = _native.ConvertOptions()
    for name, value in keywords.items():
        if value is None:
            continue
        if name in ("calibrate", "data") and not isinstance(value, str | os.PathLike):
            from ._samples import to_array_sets  # NumPy takes longer to import than most models take to convert.

            value = to_array_sets(name, value)
        try:
            setattr(options, name, _CONVERTERS[name](value) if name in _CONVERTERS else value)
        except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
            reason = f": {error}" if isinstance(error, ValueError) else ""
            raise UsageError._from_message("invalid-option", f"{name}={value!r} is invalid{reason}") from error
    return options


def inspect_serialized_model(model: PathLike | memoryview, keywords: Mapping[str, Any]) -> Result:
    return unwrap_result(_native.inspect_model(model, make_options(keywords)), allow_obstacles=True)
