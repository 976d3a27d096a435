"""The target litert-gpu."""

import pytest
from ai_edge_litert.interpreter import Interpreter
from detector import build_detector
from gpu_delegate import DRIVER, GpuRunner
from harness import ConvertedModel, assert_outputs_close, make_floats
from tf_models import build_graph_def, check_tf, run_tensorflow, tf


def get_op_ranks(converted):
    """Returns the set of (op name, output rank)."""
    interpreter = Interpreter(model_content=converted.bytes)
    ranks = {tensor["index"]: len(tensor["shape"]) for tensor in interpreter.get_tensor_details()}
    return {(op["op_name"], ranks[op["outputs"][0]]) for op in interpreter._get_ops_details()}


def get_cpu_fallback_nodes(converted):
    return {note["text"]: note["nodes"] for note in converted.report["notes"] if "CPU" in note["text"]}


def build_gpu_unsupported_ops(x):
    y = tf.nn.conv2d(tf.concat([x[:, 1::2], x[:, ::2]], 1), make_floats(1, 1, 3, 8), 1, "SAME")
    windows = tf.reshape(tf.transpose(tf.reshape(y, [1, 2, 3, 2, 3, 2, 4]), [0, 1, 3, 5, 2, 4, 6]), [8, 9, 4])
    mixed = tf.broadcast_to(tf.reduce_mean(windows, 1, True), [8, 9, 4])
    return tf.reshape(tf.concat([windows, mixed], 2), [8, -1])[:, 1:-1]


def test_high_ranks_broadcasts_and_rank_2_slices_are_legalized():
    def get_unsupported_ops(converted):
        return {
            op for op, rank in get_op_ranks(converted) if rank > 4 or op == "BROADCAST_TO" or (op, rank) == ("SLICE", 2)
        }

    results = check_tf(build_gpu_unsupported_ops, make_floats(1, 6, 6, 3), targets=("litert", "litert-gpu"))
    assert get_unsupported_ops(results["litert"]) >= {"TRANSPOSE", "BROADCAST_TO", "SLICE"}
    assert not get_unsupported_ops(results["litert-gpu"]) and not get_cpu_fallback_nodes(results["litert-gpu"])


def test_cpu_fallback_nodes_are_reported():
    ((text, nodes),) = get_cpu_fallback_nodes(
        ConvertedModel(build_detector().SerializeToString(), "litert-gpu")
    ).items()
    assert "before or after" in text and any("NonMaxSuppression" in node for node in nodes)


@pytest.mark.skipif(not DRIVER.exists(), reason="needs Chromium's Vulkan driver")
def test_gpu_target_is_fully_delegated_where_cpu_target_is_not():
    x = make_floats(1, 6, 6, 3)
    graph, outputs = build_graph_def(build_gpu_unsupported_ops, x)
    for_cpu, for_gpu = (
        GpuRunner(ConvertedModel(graph.SerializeToString(), name).bytes) for name in ("litert", "litert-gpu")
    )
    assert for_cpu.ops_on_gpu < for_cpu.ops and for_gpu.ops_on_gpu == for_gpu.ops
    assert_outputs_close(for_gpu.run({"x0": x}), run_tensorflow(graph, {"x0": x}, outputs))


def test_activation_after_conv3d_converts():
    def build_outputs(x):
        return tf.nn.relu(tf.nn.conv3d(x, make_floats(1, 1, 1, 2, 3), [1] * 5, "SAME"))

    assert get_cpu_fallback_nodes(
        check_tf(build_outputs, make_floats(1, 2, 3, 4, 2), targets=["litert-gpu"])["litert-gpu"]
    )


@pytest.mark.skipif(not DRIVER.exists(), reason="needs Chromium's Vulkan driver")
def test_infinity_cumsum_and_odd_top_k_match_on_delegate():
    x = make_floats(3, 10)
    graph, outputs = build_graph_def(
        lambda x: tf.nn.top_k(tf.where_v2(x < 1, tf.cumsum(x, 1, reverse=True), float("-inf")), 3), x
    )
    gpu = GpuRunner(ConvertedModel(graph.SerializeToString(), "litert-gpu").bytes)
    assert_outputs_close(gpu.run({"x0": x}), run_tensorflow(graph, {"x0": x}, outputs))
