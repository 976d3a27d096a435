"""Conditionals, loops, tensor lists and training-only ops."""

import numpy as np
import pytest
from harness import FORMATS, TARGETS, assert_converts, make_floats
from onnx_models import check_onnx, parse_model
from tf_models import build_graph_def, check_tf, create_graph, run_tensorflow, tf

parametrize_control_flow_version = pytest.mark.parametrize("frames", [True, False], ids=["frames", "functions"])


@parametrize_control_flow_version
def test_cond_on_static_shape_is_folded(frames):
    def build_outputs(x):
        return tf.cond(tf.shape(x)[0] > 1, lambda: x * 2, lambda: tf.exp(x))

    assert check_tf(build_outputs, make_floats(3, 4), frames=frames)["litert"].ops == ["MUL"]


@parametrize_control_flow_version
def test_data_dependent_cond_runs_both_branches(frames):
    weights = make_floats(4, 4)

    def build_outputs(x):
        inner = lambda: tf.cond(x[0, 0] > 1, lambda: x @ weights, lambda: x)  # noqa: E731
        return tf.cond(tf.reduce_sum(x) > 0, inner, lambda: -x)

    x = np.abs(make_floats(3, 4)) / 2
    check_tf(build_outputs, x, extra_inputs=[(x + 1,), (-x,)], frames=frames, targets=TARGETS)


@parametrize_control_flow_version
def test_data_dependent_loop_is_preserved(frames):
    def build_outputs(x, limit):
        return tf.while_loop(lambda n, y: tf.reduce_max(y) < limit, lambda n, y: (n + 1, y * 1.5 + x), (0, x))

    x = np.abs(make_floats(2, 3))
    limits = [np.array(limit, "float32") for limit in (50, -1)]
    results = check_tf(build_outputs, x, limits[0], extra_inputs=[(x, limits[1])], frames=frames)
    assert "WHILE" in results["litert"].ops and "Loop" in results["onnx"].ops


@parametrize_control_flow_version
def test_map_fn_over_dynamic_batch_is_vectorized(frames):
    def build_outputs(x):
        return tf.map_fn(lambda row: tf.nn.softmax(row * 2)[1:], x)

    results = check_tf(
        build_outputs, make_floats(3, 5), shapes=[(None, 5)], extra_inputs=[(make_floats(1, 5),)], frames=frames
    )
    assert "WHILE" not in results["litert"].ops and "Loop" not in results["onnx"].ops


@parametrize_control_flow_version
@pytest.mark.parametrize("length", [4, None])
def test_scan_returns_all_iterations(frames, length):
    weights = make_floats(3, 3)

    def build_outputs(x):
        return tf.scan(lambda state, step: tf.tanh(state @ weights + step), x, tf.zeros((2, 3)))

    targets = TARGETS if length else FORMATS
    check_tf(build_outputs, make_floats(4, 2, 3), shapes=[(length, 2, 3)], frames=frames, targets=targets)


@parametrize_control_flow_version
def test_nested_loops(frames):
    def build_outputs(x, trip_count):
        def run_outer_iteration(i, y):
            return i + 1, tf.while_loop(lambda k, z: k < i, lambda k, z: (k + 1, z * 0.5 + x), (0, y))[1]

        return tf.while_loop(lambda i, y: i < trip_count, run_outer_iteration, (0, x))[1]

    x = make_floats(3)
    check_tf(build_outputs, x, np.array(4, "int32"), extra_inputs=[(x, np.array(0, "int32"))], frames=frames)


def test_onnx_if_and_loop():
    model = parse_model("""main (float[3] x, bool flag, int64 trips) => (float[3] y) {
        side = If (flag) <then_branch = yes () => (float[3] a) { a = Neg (x) },
                          else_branch = no () => (float[3] b) { b = Identity (x) }>
        y = Loop (trips, "", side) <body = step (int64 i, bool going, float[3] state) => (bool on, float[3] next) {
            on = Identity (going)
            number = Cast <to = 1> (i)
            scaled = Mul (state, x)
            next = Add (scaled, number) }> }""")
    cases = [(True, 3), (False, 5), (True, 0)]
    check_onnx(model, *({"x": make_floats(3), "flag": np.array(f), "trips": np.array(n, "int64")} for f, n in cases))


def test_queue_becomes_dynamic_batch_input_and_dropout_is_removed():
    weights = make_floats(6, 4)
    with create_graph(frames=True) as graph:
        batch = tf.FIFOQueue(10, tf.float32, shapes=[(2, 3)]).dequeue_many(100, name="batch")
        hidden = tf.reshape(batch, [100, 6]) @ weights
        tf.nn.softmax(tf.nn.dropout(hidden, rate=0.5), name="scores")
    reference, outputs = build_graph_def(
        lambda x: tf.nn.softmax(tf.reshape(x, [-1, 6]) @ weights), make_floats(5, 2, 3)
    )
    run = {"batch": make_floats(5, 2, 3)}, run_tensorflow(reference, {"x0": make_floats(5, 2, 3)}, outputs)
    results = assert_converts(graph.as_graph_def().SerializeToString(), [run], targets=TARGETS)
    notes = " ".join(note["text"] for note in results["onnx"].report["notes"])
    assert "queue" in notes and "dropout" in notes and "saved as 100" in notes


@parametrize_control_flow_version
def test_learning_phase_is_set_to_false(frames):
    with create_graph(frames) as graph:
        x, training = tf.placeholder(tf.float32, (2, 3), "x"), tf.placeholder(tf.bool, (), "phase")
        tf.exp(tf.cond(training, lambda: x + tf.random.uniform((2, 3)), lambda: x), name="y")
    feeds = {"x": make_floats(2, 3)}
    expected = run_tensorflow(graph.as_graph_def(), feeds | {"phase": False}, ["y"])
    assert_converts(graph.as_graph_def().SerializeToString(), [(feeds, expected)])
