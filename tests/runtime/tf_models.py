"""Builds TensorFlow graphs, and takes their expected outputs from TensorFlow."""

import os
from contextlib import contextmanager

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
import tensorflow.compat.v1 as tf  # noqa: E402
from harness import FORMATS, assert_converts  # noqa: E402


@contextmanager
def create_graph(frames=False):
    """With `frames`, control flow is TensorFlow 1's Switch, Merge and Enter."""
    (tf.disable_control_flow_v2 if frames else tf.enable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        tf.enable_control_flow_v2()


def build_graph_def(function, *inputs, shapes=None, frames=False):
    """Returns the GraphDef of `function`, with inputs x0, x1, ..., and its output names."""
    with create_graph(frames) as graph:
        shapes = shapes or [x.shape for x in inputs]
        placeholders = [tf.placeholder(x.dtype, shapes[i], f"x{i}") for i, x in enumerate(inputs)]
        names = [tf.identity(y, f"y{i}").op.name for i, y in enumerate(tf.nest.flatten(function(*placeholders)))]
    return graph.as_graph_def(), names


def run_tensorflow(graph_def, feeds, outputs):
    def get_tensor_name(name):
        return name if ":" in name else name + ":0"

    config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        tf.import_graph_def(graph_def, name="")
        return session.run(list(map(get_tensor_name, outputs)), {get_tensor_name(name): x for name, x in feeds.items()})


def check_tf(function, *inputs, shapes=None, extra_inputs=(), frames=False, targets=FORMATS, tolerance=1e-4):
    """Converts the graph of `function` and compares it on `inputs` and each list in `extra_inputs`."""
    graph_def, outputs = build_graph_def(function, *inputs, shapes=shapes, frames=frames)
    feeds = [{f"x{i}": x for i, x in enumerate(arrays)} for arrays in (inputs, *extra_inputs)]
    runs = [(arrays, run_tensorflow(graph_def, arrays, outputs)) for arrays in feeds]
    selection = [f"--input=x{i}" for i in range(len(inputs))] + [f"--output={name}" for name in outputs]
    return assert_converts(graph_def.SerializeToString(), runs, *selection, targets=targets, tolerance=tolerance)
