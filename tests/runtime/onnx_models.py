"""Builds ONNX models, and takes their expected outputs from ONNX Runtime."""

import numpy as np
import onnx
from harness import FORMATS, assert_converts, run_onnx
from onnx import helper, numpy_helper


class Constant:
    """Marks an input of `check_op` as an initializer."""

    def __init__(self, value, dtype=None):
        self.value = np.asarray(value, dtype)


def parse_model(graph, opset=17, **initializers):
    """`graph` is in ONNX's own text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in initializers.items())
    return model


def check_onnx(model, *feeds, arguments=(), targets=FORMATS, tolerance=1e-4):
    source = model.SerializeToString()
    runs = [(sample_feeds, run_onnx(source, sample_feeds)) for sample_feeds in feeds]
    return assert_converts(source, runs, *arguments, targets=targets, tolerance=tolerance)


def make_op_model(op, *inputs, opset=17, outputs=1, dynamic_dims=(), **attributes):
    """Returns a single-node model and its feeds. An input is an array (a graph input), a Constant, or None (omitted).

    `op` may have a domain prefix. `outputs` is the output count, or the indices of the requested outputs. A dimension
    of a graph input is declared dynamic if its value is in `dynamic_dims`.
    """
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if isinstance(x, np.ndarray)}
    output_indices = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{i}" if i in output_indices else "" for i in range(max(output_indices) + 1)]
    domain, _, op = op.rpartition(".")

    def make_value_info(name, x):
        shape = [f"size{size}" if size in dynamic_dims else size for size in x.shape]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [make_value_info(name, x) for name, x in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        [numpy_helper.from_array(x.value, f"x{i}") for i, x in enumerate(inputs) if isinstance(x, Constant)],
    )
    opsets = [helper.make_opsetid("", opset)] + [helper.make_opsetid(domain, 1)] * bool(domain)
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds


def check_op(op, *inputs, targets=FORMATS, tolerance=1e-4, **settings):
    return check_onnx(*make_op_model(op, *inputs, **settings), targets=targets, tolerance=tolerance)
