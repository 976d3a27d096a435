"""The public functions. Each forwards its keyword options through `locals()`."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from . import _native
from ._options import Inputs, PathLike, Samples, check_keywords, make_options
from ._results import Result, unwrap_result
from ._sources import serialize_model


@check_keywords
def convert(
    model: Any,
    output: PathLike,
    example: Any = None,
    *,
    dynamic_shapes: Any = None,
    inputs: Inputs | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
    signature: str | None = None,
    tag: Sequence[str] | None = None,
    target: str | None = None,
    opset: int | None = None,
    layout: Literal["keep", "nhwc", "nchw"] = "keep",
    nms: Literal["exact", "plugin"] = "exact",
    allow_narrowing: bool = False,
    quantize: Literal["fp16", "dynamic", "int8"] | None = None,
    calibrate: Samples | None = None,
    io_type: Literal["int8", "uint8"] | None = None,
    max_error: float | None = None,
    verify: bool = True,
    tolerance: float = 1e-3,
    data: Samples | None = None,
    real: bool = False,
    image_scale: float | str | None = None,
    image_mean: float | Sequence[float] | None = None,
    image_std: float | Sequence[float] | None = None,
    image_bgr: bool = False,
    report: PathLike | None = None,
    repro: PathLike | None = None,
) -> Result:
    """Converts `model`, verifies the result, and writes `output`.

    Args:
        model: A path, bytes, an onnx.ModelProto, a GraphDef, a torch.nn.Module, an ExportedProgram, a Keras model or
            a tf.function. A framework's model is verified against that framework.
        output: The .tflite or .onnx file to write.
        example: Inputs for tracing and verifying a framework's model: an array, a tuple of positional arguments or a
            dictionary of keyword arguments.
        dynamic_shapes: Passed to torch.export.export, for a torch.nn.Module.
        inputs: The graph inputs, or tensors at which to cut the graph: names, or a mapping from names to shapes. A
            dimension is a size, the name of a dynamic dimension, or None.
        outputs: The names of the tensors to return.
        constants: A mapping from tensor names to the constant values that replace them.
        signature: The key of the signature to convert.
        tag: The tags of the MetaGraph in a SavedModel.
        target: The runtime, such as "litert", "onnx" or "tensorrt". By default, the extension of `output` selects it.
        opset: The ONNX opset to write.
        layout: The layout of image inputs and outputs.
        nms: For TensorRT, whether non-maximum suppression is exact or uses NVIDIA's plugin.
        allow_narrowing: Computes int64 and float64 in 32 bits where the target needs it, even if results may change.
        quantize: The quantization mode: float16 weights, dynamic range, or int8 weights and activations.
        calibrate: Calibration samples: a path, an iterable of samples, or a function that returns one. A sample is an
            array, a sequence of arrays in input order, or a mapping from input names to arrays.
        io_type: The integer type that float inputs and outputs get with quantize="int8".
        max_error: Keeps the fewest layers in float that bring each output's relative RMS error within this value.
        verify: False skips verification.
        tolerance: The largest accepted error, relative to the magnitude of an output.
        data: Samples for verification in place of synthetic inputs, in the same forms as `calibrate`.
        real: Also runs both models in the frameworks of the python3 on PATH.
        image_scale: A float input gets (pixel * image_scale - image_mean) / image_std from image files.
        image_mean: One value, or one for each channel.
        image_std: One value, or one for each channel.
        image_bgr: Feeds image files in BGR channel order.
        report: The HTML report to write.
        repro: The minimal reproducer to write after a failure. It has none of the model's names or weights.

    Returns:
        The fields of the command's JSON, such as `inputs`, `outputs`, `notes`, `check` and `bytes_written`.

    Raises:
        UsageError: An option is invalid, or does not match the model.
        MismatchError: The outputs differ, or quantization loses too much accuracy.
        Error: The model cannot be read, converted or verified. After any exception, `output` is left as it was.
    """
    return unwrap_result(_call_library(_native.convert_model, **locals()))


@check_keywords
def inspect(
    model: Any,
    example: Any = None,
    *,
    dynamic_shapes: Any = None,
    inputs: Inputs | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
    signature: str | None = None,
    tag: Sequence[str] | None = None,
    target: str | None = None,
    opset: int | None = None,
    layout: Literal["keep", "nhwc", "nchw"] = "keep",
    nms: Literal["exact", "plugin"] = "exact",
    allow_narrowing: bool = False,
    ir: bool = False,
    report: PathLike | None = None,
    repro: PathLike | None = None,
) -> Result:
    """Describes `model`. The parameters are those of `convert`, and `ir=True` adds the graph as text.

    Returns:
        The fields of the command's JSON, such as `inputs`, `outputs`, `ops` and `parameters`. Given a `target`,
        `obstacles` lists every error that prevents the conversion.

    Raises:
        UsageError: An option is invalid, or does not match the model.
        Error: The model cannot be read.
    """
    return unwrap_result(_call_library(_native.inspect_model, **locals()), allow_obstacles=True)


@check_keywords
def verify(
    source: Any,
    converted: PathLike,
    example: Any = None,
    *,
    dynamic_shapes: Any = None,
    inputs: Inputs | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
    signature: str | None = None,
    tag: Sequence[str] | None = None,
    tolerance: float = 1e-3,
    data: Samples | None = None,
    real: bool = False,
    image_scale: float | str | None = None,
    image_mean: float | Sequence[float] | None = None,
    image_std: float | Sequence[float] | None = None,
    image_bgr: bool = False,
    report: PathLike | None = None,
) -> Result:
    """Compares the outputs of the file `converted` with those of `source`. The parameters are those of `convert`.

    Returns:
        The comparison, as `check`.

    Raises:
        UsageError: An option is invalid, or does not match the model.
        MismatchError: The outputs differ.
        Error: A model cannot be read, or the comparison is inconclusive.
    """
    return unwrap_result(_call_library(_native.verify_model, **locals()))


def _call_library(function: Any, example: Any, dynamic_shapes: Any, **keywords: Any) -> _native.CallResult:
    model = keywords.pop("model" if "model" in keywords else "source")
    paths = [keywords.pop(name) for name in ("output", "converted") if name in keywords]
    with contextlib.ExitStack() as cleanup:
        source = serialize_model(model, example, dynamic_shapes, cleanup)
        options = source.interface | {name: value for name, value in keywords.items() if value is not None}
        is_verified = function is not _native.inspect_model and options.get("verify", True)
        if source.run_framework and is_verified and not options.keys() & {"data", "quantize"}:
            from ._reference import record_reference_run  # This imports NumPy.

            options["data"] = record_reference_run(source, options)
        return function(source.model, *paths, make_options(options))
