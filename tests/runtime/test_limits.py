"""Recursive, cyclic, oversized and non-terminating models are rejected quickly."""

import numpy as np
import onnx
import pytest
from harness import get_rejection_message, make_floats
from onnx_models import parse_model
from tflite_models import ModelBuilder, make_input, make_options

TF_INPUT = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
TF_SELECTION = ("--input=x=3", "--output=y")


def make_onnx_call_graph(callees):
    """Function i calls the function callees[i] twice, or nothing if that is None."""
    text = '<ir_version: 10, opset_import: ["": 17, "my": 1]> g (float[3] x) => (float[3] y) { y = my.F0(x) }'
    for i, callee in enumerate(callees):
        op = "Identity" if callee is None else f"my.F{callee}"
        text += f'<domain: "my", opset_import: ["": 17, "my": 1]> F{i} (a) => (c) {{ b = {op}(a) c = {op}(b) }}'
    return onnx.parser.parse_model(text).SerializeToString(), ()


def make_tensorflow_call_graph(callees):
    text = TF_INPUT + 'node { name: "y" op: "F0" input: "x" } library {'
    for i, callee in enumerate(callees):
        op = "Identity" if callee is None else f"F{callee}"
        text += f"""function {{
            signature {{ name: "F{i}" input_arg {{ name: "a" }} output_arg {{ name: "out" }} }}
            node_def {{ name: "b" op: "{op}" input: "a" }}
            node_def {{ name: "c" op: "{op}" input: "b" }}
            ret {{ key: "out" value: "c" }} }}"""
    return (text + "}").encode(), TF_SELECTION


def make_tflite_call_graph(callees):
    def add_call(model, x, callee):
        if callee is None:
            return model.add_op("DENSIFY", x)
        op_options = make_options("StableHLOComposite", decomposition_subgraph_index=callee + 1)
        return model.add_op("STABLEHLO_COMPOSITE", x, options=op_options)

    model, x = ModelBuilder(), make_input(make_floats(3))
    for callee in callees:
        model.add_subgraph(lambda inner, a, callee=callee: [add_call(inner, add_call(inner, a, callee), callee)], x)
    return model.set_outputs(add_call(model, x, 0)).bytes, ()


@pytest.mark.parametrize("make_call_graph", [make_onnx_call_graph, make_tensorflow_call_graph, make_tflite_call_graph])
@pytest.mark.parametrize(
    ("callees", "message"),
    [
        ([0], "is recursive"),
        ([1, 0], "is recursive"),
        ([*range(1, 300), None], "more than 200 levels deep"),
    ],
    ids=["recursion", "mutual recursion", "depth"],
)
def test_recursive_or_too_deep_calls_are_rejected(make_call_graph, callees, message):
    source, selection = make_call_graph(callees)
    assert message in get_rejection_message(source, "onnx", *selection)


def test_exponential_inlining_is_rejected():
    assert "more than 1000000 nodes" in get_rejection_message(make_tflite_call_graph([*range(1, 40), None])[0], "onnx")


def test_cycles_are_rejected():
    model = parse_model("g (float[3] x) => (float[3] y) { a = Add(x, y)  y = Neg(a) }")
    assert "cycle" in get_rejection_message(model.SerializeToString(), "onnx")
    text = 'node { name: "a" op: "Add" input: "x" input: "y" } node { name: "y" op: "Neg" input: "a" }'
    assert "cycle" in get_rejection_message((TF_INPUT + text).encode(), "onnx", *TF_SELECTION)
    # TFLite executes ops in file order, so a cycle reads an uninitialized tensor.
    model = ModelBuilder()
    y = model.add_op("NEG", model.add_op("ABS", make_input(make_floats(3))))
    model.graph.operators[0].inputs = [model.add_tensor(y)]
    assert "0 bytes of data" in get_rejection_message(model.set_outputs(y).bytes, "onnx")


def test_undefined_tensors_are_rejected():
    model = parse_model("g (float[3] x) => (float[3] y) { y = Add(x, ghost) }")
    assert "ghost" in get_rejection_message(model.SerializeToString(), "onnx")
    assert "ghost" in get_rejection_message((TF_INPUT + 'node { name: "y" op: "Neg" input: "ghost" }').encode(), "onnx")
    model = ModelBuilder()
    model.set_outputs(model.add_op("NEG", make_input(make_floats(3)))).graph.operators[0].inputs = [99]
    assert "table index 99 is out of range" in get_rejection_message(model.bytes, "onnx")


@pytest.mark.parametrize(
    ("node", "sizes", "message"),
    [
        ("Tile(x, sizes)", [1, -2], "dimension -6"),
        ("Tile(x, sizes)", [1, 2**40], f"dimension {3 * 2**40}"),
        ("Tile(x, sizes)", [1, 2**62], "overflows int64"),
        ("Gather(x, sizes)", np.zeros([1] * 32, "int64"), "the maximum is 32"),
    ],
)
def test_invalid_shapes_are_rejected(node, sizes, message):
    model = parse_model(f"g (float[2,3] x) => (float y) {{ y = {node} }}", sizes=np.array(sizes))
    assert message in get_rejection_message(model.SerializeToString(), "onnx")


def test_infinite_loop_does_not_hang_verification(tmp_path):
    graph = """g (float[3] x) => (float[3] y) {
        y = Loop ("", "", x) <body = step (int64 i, bool going, float[3] state) => (bool on, float[3] next) {
            on = Identity (going)
            next = Neg (state) }> }"""
    np.save(tmp_path / "x.npy", make_floats(3))
    message = get_rejection_message(parse_model(graph).SerializeToString(), "onnx", "--data", tmp_path / "x.npy")
    assert "--no-verify" in message and "a loop did not terminate" in message
