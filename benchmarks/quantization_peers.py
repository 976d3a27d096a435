"""Quantizes a case as a user of TFLiteConverter or ONNX Runtime would: CASE OUTPUT [CALIBRATION.npy]."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np


def quantize_with_tflite_converter(model: Path, spec: dict[str, Any], output: Path, samples: np.ndarray | None) -> None:
    import tensorflow as tf

    if spec["format"] == "keras":
        import tf_keras

        converter = tf.lite.TFLiteConverter.from_keras_model(tf_keras.models.load_model(model, compile=False))
    elif spec["format"] == "saved_model":
        converter = tf.lite.TFLiteConverter.from_saved_model(str(model))
    else:
        shapes = {name.removesuffix(":0"): item["shape"] for name, item in spec["inputs"].items()}
        outputs = [name.removesuffix(":0") for name in spec["outputs"]]
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(model), list(shapes), outputs, shapes)
    if samples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample] for sample in samples)
    output.write_bytes(converter.convert())


def quantize_with_onnx_runtime(model: Path, spec: dict[str, Any], output: Path, samples: np.ndarray) -> None:
    """Uses per-channel scales and 7-bit weights, as the ONNX Runtime docs recommend for CPUs without VNNI."""
    import onnx
    from onnxruntime import quantization

    fixed = {name: np.asarray(x, "float32") for name, x in spec.get("fixed", {}).items()}
    feeds = ({next(iter(spec["inputs"])): sample} | fixed for sample in samples)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    source = onnx.load(model)
    constants = {tensor.name for tensor in source.graph.initializer}
    inputs = [item for item in source.graph.input if item.name not in constants]
    source.graph.ClearField("input")
    source.graph.input.extend(inputs)
    source.ir_version = max(source.ir_version, 7)
    if source.opset_import[0].version < 13:
        source = onnx.version_converter.convert_version(source, 13)
    onnx.save(source, output)
    quantization.quant_pre_process(output, output, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        output, output, Reader(), per_channel=True, reduce_range=True, activation_type=unsigned
    )


def main(case: str, output: str, calibration: str | None = None) -> None:
    spec = json.loads(Path(case, "case.json").read_text())
    samples: Any = np.load(calibration) if calibration else None
    convert = quantize_with_onnx_runtime if spec["format"] == "onnx" else quantize_with_tflite_converter
    convert(Path(case, spec["model"]), spec, Path(output), samples)


if __name__ == "__main__":
    main(*sys.argv[1:])
