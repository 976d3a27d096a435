"""Compares every supported TensorFlow op with TensorFlow."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf2
from google.protobuf import text_format
from harness import assert_converts, get_rejection_message, make_floats
from tf_cases import CASES, IMAGE, POSITIVE, X, Y, raw
from tf_models import build_graph_def, check_tf, create_graph, run_tensorflow, tf


@pytest.mark.parametrize("name", CASES)
def test_ops(name):
    function, inputs, options = CASES[name]
    check_tf(function, *inputs, **options)


def build_case_graph(name):
    function, inputs, options = CASES[name]
    return build_graph_def(function, *inputs, shapes=options.get("shapes"), frames=options.get("frames", False))


@pytest.mark.parametrize(
    "name", ["losses", "gathers", "sets_and_bins", "window_ops", "normalizations", "nms", "rnn_cells", "quantization"]
)
def test_outputs_are_found_by_name_inside_a_function(name):
    function, inputs, _ = CASES[name]
    check_tf(tf2.function(function, autograph=False), *inputs, targets=["onnx"])


def test_cond_results_share_one_conv():
    function, inputs, options = CASES["condition_with_several_results"]
    assert check_tf(function, *inputs, **options, targets=["onnx"])["onnx"].report["ops"]["conv"] == 1


def build_variables_graph():
    with create_graph() as graph:
        x, indices = tf.placeholder("float32", X.shape, "x"), tf.placeholder("int32", [2], "at")
        table, old = tf.Variable(Y, use_resource=True), tf.Variable(POSITIVE, use_resource=False)
        oldest = raw.Variable(shape=[5], dtype="float32", name="oldest")
        tf.group(tf.global_variables_initializer(), tf.assign(oldest, Y[0]), name="start")
        outputs = [
            x * table + old + oldest,
            raw.VariableShape(input=table.handle),
            raw.ResourceGather(resource=table.handle, indices=tf.stack([indices] * 3), dtype="float32", batch_dims=1),
            raw.ResourceGatherNd(resource=table.handle, indices=indices, dtype="float32"),
        ]
        return graph, [y.op.name for y in outputs], tf.train.Saver({"a": table, "b": old, "c": oldest})


def test_variables(tmp_path):
    graph, outputs, saver = build_variables_graph()
    with tf.Session(graph=graph) as session:
        session.run("start")
        saver.save(session, str(tmp_path / "model"))
        expected = session.run([name + ":0" for name in outputs], {"x:0": X, "at:0": [2, 0]})
    assert_converts(tmp_path, [({"x": X, "at": np.int32([2, 0])}, expected)], *(f"--output={y}" for y in outputs))


def build_internal_ops_graph():
    """Builds the ops that have no Python API: deprecated ops and Grappler's fused ops."""
    constants = {
        "filter": make_floats(2, 2, 3, 3),
        "matrix": make_floats(5, 3),
        "a": make_floats(3),
        "b": POSITIVE[:, 0],
    }
    graph, _ = build_graph_def(
        lambda *_: [tf.constant(value, name=name) for name, value in constants.items()], IMAGE, X
    )
    conv = "attr {key: 'padding' value {s: 'SAME'}} attr {key: 'strides' value {list {i: [1, 1, 2, 1]}}}"

    def format_fusion_attributes(ops, count):
        return f"attr {{key: 'fused_ops' value {{list {{s: {ops}}}}}}} attr {{key: 'num_args' value {{i: {count}}}}}"

    def make_fused_conv(ops, arguments):
        types = f"attr {{key: 'TArgs' value {{list {{type: [{', '.join(['DT_FLOAT'] * len(arguments))}]}}}}}}"
        return (
            "_FusedConv2D",
            ["x0", "filter", *arguments],
            conv + types + format_fusion_attributes(ops, len(arguments)),
        )

    norm = "attr {key: 'variance_epsilon' value {f: 0.01}} attr {key: 'scale_after_normalization' value {b: %s}}"
    nodes = [
        *(("BatchNormWithGlobalNormalization", ["x0", *"abba"], norm % scales) for scales in ("true", "false")),
        make_fused_conv(["BiasAdd", "LeakyRelu"], "a"),
        make_fused_conv(["FusedBatchNorm", "Relu6"], "abab"),
        ("_FusedMatMul", ["x1", "matrix", "a"], format_fusion_attributes(["BiasAdd", "Elu"], 1)),
    ]
    for i, (op, inputs, attributes) in enumerate(nodes):
        text = f"name: 'z{i}' op: '{op}' input: {inputs} attr {{key: 'T' value {{type: DT_FLOAT}}}} {attributes}"
        text_format.Parse(text, graph.node.add())
    graph.versions.producer = 6
    return graph, [f"z{i}" for i in range(len(nodes))]


def test_ops_without_python_api():
    graph, outputs = build_internal_ops_graph()
    feeds = {"x0": IMAGE, "x1": X}
    runs = [(feeds, run_tensorflow(graph, feeds, outputs))]
    assert_converts(graph.SerializeToString(), runs, *(f"--output={name}" for name in outputs))


def collect_reachable_ops(graph, outputs):
    nodes, pending, ops = {node.name: node for node in graph.node}, list(outputs), set()
    while pending:
        if node := nodes.pop(pending.pop().partition(":")[0], None):
            ops.add(node.op)
            pending += node.input
    return ops | {node.op for function in graph.library.function for node in function.node_def}


def test_every_supported_op_has_a_case():
    variables, outputs, _ = build_variables_graph()
    graphs = [*map(build_case_graph, CASES), build_internal_ops_graph(), (variables.as_graph_def(), outputs)]
    compared = set().union(*(collect_reachable_ops(*item) for item in graphs))
    sources = Path(__file__).parents[2].glob("src/frontends/tensorflow/*.cc")
    tables = [table for file in sources for table in re.findall(r"(?sm)^Importers \w+\(\) {.*?^}", file.read_text())]
    supported = set(re.findall(r'{"(\w+)",', "".join(tables)))
    assert supported - compared == set()
    assert len(supported) >= 300


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.signal.rfft(x), "an output is complex"),
        (lambda x: tf.abs(tf.sqrt(tf.complex(x, x))), "Sqrt on complex numbers"),
        (lambda x: tf.nn.conv2d_transpose(x[None, None, :, :4], IMAGE[:1, :1, :2, [0] * 4], [1, 1, 3, 4], 1), "groups"),
        (lambda x: raw.Fill(dims=[3, 5], value=tf.placeholder_with_default(x, None)), "expected a scalar"),
        (lambda x: tf.bitcast(x, "int32"), "bitcast from f32 to i32"),
        (lambda x: tf.assign_add(tf.Variable(Y, use_resource=False), x), "mutable variables are not supported"),
    ],
)
def test_unsupported_graphs_are_rejected(function, message):
    assert message in get_rejection_message(build_graph_def(function, X)[0].SerializeToString(), "onnx", "--output=y0")
