"""--quantize fp16 for the ONNX targets."""

import numpy as np
import onnx
import pytest
from harness import ConvertedModel, assert_outputs_close, make_floats, run_onnx
from onnx_models import parse_model
from tensorrt_checks import TENSORRT_VERSIONS, assert_accepted, get_notes

FEEDS = {"x": make_floats(1, 3, 8, 8, low=0, high=1)}


def run_with_float16_rounding(model, feeds):
    """ONNX Runtime keeps float32 between float16 nodes, unless each result is an output. That would hide overflow."""
    proto = onnx.load_from_string(model)
    count = len(proto.graph.output)
    proto.graph.output.extend(
        v for v in proto.graph.value_info if v.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    )
    results = run_onnx(proto.SerializeToString(), feeds)
    assert all(np.isfinite(x).all() for x in results)
    return results[:count]


def convert_to_fp16(body, target="tensorrt", **initializers):
    """Converts with --quantize fp16 and checks the outputs. Returns the conversion and its float16 op types."""
    initializers = {"w": make_floats(8, 3, 3, 3), "v": make_floats(8, 8, 1, 1) / 8} | initializers
    source = parse_model("g (float[1,3,8,8] x) => (y) {" + body + "}", 13, **initializers).SerializeToString()
    converted = ConvertedModel(source, target, "--quantize", "fp16")
    assert_outputs_close(run_with_float16_rounding(converted.bytes, FEEDS), run_onnx(source, FEEDS), tolerance=5e-3)
    graph = onnx.load_from_string(converted.bytes).graph
    float16_names = {v.name for v in graph.value_info if v.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    return converted, [
        node.op_type for node in graph.node if node.output[0] in float16_names and node.op_type != "Cast"
    ]


@pytest.mark.parametrize("target", ["onnx", *TENSORRT_VERSIONS])
def test_weighted_ops_are_float16_and_io_types_are_preserved(target):
    converted, float16_ops = convert_to_fp16(
        "a = Conv(x, w)  b = Relu(a)  c = Conv(b, v)  d = Add(b, c)  y = Conv(d, v)", target
    )
    assert float16_ops == ["Conv", "Relu", "Conv", "Add", "Conv"]
    assert converted.ops.count("Cast") == 2
    assert len(onnx.load_from_string(converted.bytes).graph.initializer) == 2
    if target != "onnx":
        assert ("--stronglyTyped" if target == "tensorrt" else "--fp16") in converted.report["trtexec"]
        assert_accepted(converted)


def test_box_arithmetic_stays_float32():
    anchors = make_floats(1, 8, 6, 6, low=2000, high=4000)
    _, float16_ops = convert_to_fp16("a = Conv(x, w)  b = Tanh(a)  c = Mul(b, b)  y = Add(c, anchors)", anchors=anchors)
    assert float16_ops == ["Conv"]


def test_sums_and_squares_between_layers_stay_float32():
    body = """a = Conv(x, w)  square = Mul(a, a)  sum = ReduceSum(square, axes)  norm = Sqrt(sum)
              b = Div(a, norm)  y = Conv(b, v)"""
    _, float16_ops = convert_to_fp16(body, w=make_floats(8, 3, 3, 3, low=-20, high=20) / 8, axes=np.array([1, 2, 3]))
    assert float16_ops == ["Conv", "Conv"]


@pytest.mark.parametrize("scale", [1e5, 1e-9])
def test_op_outside_float16_range_stays_float32(scale):
    body = "a = Conv(x, w)  b = Tanh(a)  c = Conv(b, far)  d = Relu(c)  e = Conv(d, back)  f = Tanh(e)  y = Conv(f, v)"
    weights = make_floats(8, 8, 1, 1, low=-0.1, high=0.1)
    converted, float16_ops = convert_to_fp16(
        body, w=make_floats(8, 3, 3, 3) / 8, far=weights * np.float32(scale), back=weights / np.float32(scale)
    )
    assert float16_ops.count("Conv") == 2
    assert "stay float32" in get_notes(converted)
