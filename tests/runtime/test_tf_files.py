"""TensorFlow file formats: GraphDef, text GraphDef, checkpoint and SavedModel."""

import json
import shutil
import subprocess
import tempfile

import numpy as np
import pytest
import tensorflow as tf2
import tf_keras
from google.protobuf import text_format
from harness import (
    COMMAND,
    ConvertedModel,
    assert_converts,
    assert_outputs_close,
    get_rejection_message,
    make_floats,
    make_ints,
    run_tensorferry,
)
from tf_models import build_graph_def, create_graph, run_tensorflow, tf

X = make_floats(2, 6)


def get_error_output(*arguments, exit_code=1):
    with tempfile.TemporaryDirectory() as directory:
        process = run_tensorferry("convert", *arguments, "-o", f"{directory}/out.onnx")
    assert process.returncode == exit_code, process.stdout + process.stderr
    return process.stdout + process.stderr


def get_io_names(converted):
    return [[tensor["name"] for tensor in converted.report[key]] for key in ("inputs", "outputs")]


def build_network(x, resource=False, partitioner=None):
    def create_variable(name, *shape):
        initializer = tf.random_normal_initializer(seed=len(name))
        return tf.get_variable(name, shape, initializer=initializer, use_resource=resource, partitioner=partitioner)

    hidden = tf.nn.relu(tf.matmul(x, create_variable("w", 6, 200)) + create_variable("bias", 200))
    return tf.matmul(hidden, create_variable("dense/kernel", 200, 3), name="y")


def save_checkpoint(prefix, sharded=False, **options):
    """Saves a checkpoint at `prefix` and returns the reference (feeds, outputs) pairs."""
    with create_graph(), tf.Session(config=tf.ConfigProto(device_count={"CPU": 2})) as session:
        x = tf.placeholder("float32", [None, 6], "x")
        with tf.device(lambda op: "/cpu:1" if sharded and op.name.startswith("bias") else "/cpu:0"):
            y = build_network(x, **options)
        session.run(tf.global_variables_initializer())
        tf.train.Saver(sharded=sharded).save(session, str(prefix))
        return [({"x": X}, [session.run(y, {x: X})])]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("modèle v1.0")
    return directory, save_checkpoint(directory / "model.ckpt-10")


@pytest.mark.parametrize("transform_text", [str, lambda text: "\ufeff# saved by hand\r\n" + text.replace("\n", "\r\n")])
def test_text_graph(transform_text):
    graph, outputs = build_graph_def(lambda x: tf.cast(tf.matmul(x, make_floats(6, 40)) > [0.5], "int64") + [3], X)
    runs = [({"x0": X}, run_tensorflow(graph, {"x0": X}, outputs))]
    assert_converts(transform_text(text_format.MessageToString(graph)).encode(), runs)


def test_malformed_text_graph_is_rejected():
    text = 'node {\n  name: "x"\n  op: 3\n}'
    assert "line 3" in get_rejection_message(text.encode(), "onnx")
    assert "UTF-16" in get_rejection_message(text.encode("utf-16"), "onnx")
    assert "too deep" in get_rejection_message(b"node {" + b"a {" * 100_000, "onnx")
    assert "git lfs pull" in get_rejection_message(b"version https://git-lfs.github.com/spec/v1\n", "onnx")


@pytest.mark.parametrize("suffix", ["", ".meta", ".index", ".data-00000-of-00001", "/..", "/../checkpoint"])
def test_checkpoint_path_variants(checkpoint, suffix):
    directory, runs = checkpoint
    path = f"{directory}{suffix[3:]}" if suffix.startswith("/") else f"{directory}/model.ckpt-10{suffix}"
    assert_converts(path, runs, targets=["onnx"])


@pytest.mark.parametrize(
    "options", [{"resource": True}, {"sharded": True}, {"partitioner": tf.fixed_size_partitioner(3)}], ids=" ".join
)
def test_resource_sharded_and_partitioned_checkpoints(options, tmp_path):
    runs = save_checkpoint(tmp_path / "model", **options)
    assert len(list(tmp_path.glob("*.data-*"))) == 1 + ("sharded" in options)
    assert_converts(tmp_path, runs, "--output=y")


def test_saver_maps_variables_to_checkpoint_keys(tmp_path):
    with create_graph(), tf.Session() as session:
        a, b = (tf.Variable(make_floats(6, seed=i), name=name, use_resource=False) for i, name in enumerate("ab"))
        y = tf.subtract(tf.placeholder("float32", [2, 6], "x") * a, b, "y")
        session.run(tf.global_variables_initializer())
        tf.train.Saver({"a": b, "b": a}).save(session, str(tmp_path / "model"))
        assert_converts(tmp_path, [({"x": X}, [session.run(y, {"x:0": X})])])


def test_moved_directory_resolves_to_latest_checkpoint(tmp_path):
    with create_graph(), tf.Session() as session:
        step = tf.Variable(0.0)
        tf.add(tf.placeholder("float32", [2, 6], "x"), step, "y")
        saver = tf.train.Saver()
        for number in (9, 10):
            step.load(number, session)
            saver.save(session, str(tmp_path / "old/model"), global_step=number)
    directory = (tmp_path / "old").rename(tmp_path / "new")
    assert_converts(directory, [({"x": X}, [X + 10])], "--output=y")
    (directory / "checkpoint").unlink()
    assert "model-9.meta" in get_error_output(directory, exit_code=2)


@pytest.mark.parametrize(
    ("missing_suffix", "suggestion"),
    [(".index", "weights are missing"), (".data-00000-of-00001", "weights are missing"), (".meta", "no graph")],
)
def test_incomplete_checkpoint(checkpoint, tmp_path, missing_suffix, suggestion):
    directory = shutil.copytree(checkpoint[0], tmp_path / "copy")
    (directory / f"model.ckpt-10{missing_suffix}").unlink()
    message = get_error_output(directory)
    assert suggestion in message
    assert f"model.ckpt-10{missing_suffix}" in message


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001", ".meta"])
def test_corrupt_checkpoint(checkpoint, tmp_path, suffix):
    file = shutil.copytree(checkpoint[0], tmp_path / "copy") / f"model.ckpt-10{suffix}"
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2])
    assert "truncated" in get_error_output(file.parent)
    for offset in np.random.default_rng(0).integers(len(content), size=30):
        file.write_bytes(content[:offset] + b"\xff" + content[offset + 1 :])
        process = subprocess.run([COMMAND, "inspect", file.parent], capture_output=True)
        assert process.returncode in (0, 1, 2)
        assert b"internal error" not in process.stderr


@pytest.mark.parametrize("has_softmax", [False, True])
def test_outputs_of_a_training_graph(tmp_path, has_softmax):
    with create_graph(), tf.Session() as session:
        x, labels = tf.placeholder("float32", [None, 6], "x"), tf.placeholder("float32", [None, 3])
        logits = build_network(x)
        y = tf.nn.softmax(logits) if has_softmax else logits
        loss = tf.reduce_mean(tf.square(labels - logits))
        tf.summary.scalar("loss", loss)
        tf.assign_add(tf.Variable(0.0), tf.reduce_mean(logits))
        tf.train.AdamOptimizer().minimize(loss)
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(tmp_path / "model"))
        assert_converts(tmp_path, [({"x": X}, [session.run(y, {x: X})])])


def test_unfrozen_graph_is_rejected():
    assert "not frozen" in get_rejection_message(
        build_graph_def(build_network, X)[0].SerializeToString(), "onnx", "--output=y"
    )


class Scaler(tf2.Module):
    def __init__(self):
        self.table = tf2.Variable(make_floats(9, 6), name="same")
        self.scale = tf2.Variable(make_floats(6), name="same")
        self.calls = tf2.Variable(0.0)

    @tf2.function
    def apply_scale(self, x):
        return tf2.nn.leaky_relu(x * self.scale)

    @tf2.function(input_signature=[tf2.TensorSpec([None, 6], name="x"), tf2.TensorSpec([None], "int32", name="ids")])
    def compute_totals(self, x, ids):
        total = tf2.gather(self.table, ids)
        for _ in tf2.range(ids[0]):
            total += self.apply_scale(x)
        return {"total": total, "mean": tf2.cond(ids[1] > 2, lambda: self.apply_scale(x), lambda: x)}

    @tf2.function(input_signature=[tf2.TensorSpec([2, 6], name="x")])
    def label(self, x):
        return {"text": tf2.strings.as_string(x), "value": self.apply_scale(x)}

    @tf2.function(input_signature=[tf2.TensorSpec([2, 6], name="x")])
    def count_after(self, x):
        y = x + self.calls
        self.calls.assign_add(1)
        return y

    @tf2.function(input_signature=[tf2.TensorSpec([2, 6], name="x")])
    def count_before(self, x):
        self.calls.assign_add(1)
        return x + self.calls


@pytest.fixture(scope="module")
def saved_module(tmp_path_factory):
    directory, model = tmp_path_factory.mktemp("saved"), Scaler()
    names = {"serving_default": "compute_totals"} | {name: name for name in ("label", "count_after", "count_before")}
    tf2.saved_model.save(model, str(directory), {key: getattr(model, name) for key, name in names.items()})
    return directory, model


@pytest.mark.parametrize("relative_path", ["", "saved_model.pb", "variables/variables.index"])
def test_signature_keys_are_io_names(saved_module, relative_path):
    directory, model = saved_module
    feeds = [{"ids": np.int32(ids), "x": make_floats(len(ids), 6)} for ids in ([3, 8], [0, 1, 2])]
    runs = [(sample_feeds, tf2.nest.flatten(model.compute_totals(**sample_feeds))) for sample_feeds in feeds]
    for converted in assert_converts(directory / relative_path, runs).values():
        assert get_io_names(converted) == [["ids", "x"], ["mean", "total"]]


def test_signature_and_output_selection(saved_module):
    directory, model = saved_module
    assert_converts(directory, [({"x": X}, [model.label(X)["value"]])], "--signature=label", "--output=value")
    assert "AsString" in get_error_output(directory, "--signature=label")
    assert "--signature label" in get_error_output(directory, "--signature=lable", exit_code=2)
    assert "did you mean total" in get_error_output(directory, "--output=totl", exit_code=2)


def test_mutated_variables(saved_module):
    converted = ConvertedModel(saved_module[0], "onnx", "--signature=count_after")
    assert_outputs_close(converted.run({"x": X}), [X])
    assert "saved values" in json.dumps(converted.report)
    assert "read after it is updated" in get_error_output(saved_module[0], "--signature=count_before")


def test_saved_model_without_a_signature(tmp_path):
    model = tf2.Module()
    model.weight = tf2.Variable(1.0)
    tf2.saved_model.save(model, str(tmp_path))
    assert "signatures=" in get_error_output(tmp_path)


def test_keras_saved_model_with_masked_recurrent_layers(tmp_path):
    layers = tf_keras.layers
    model = tf_keras.Sequential(
        [layers.Embedding(9, 4, mask_zero=True), layers.GRU(3, return_sequences=True), layers.LSTM(2)]
    )
    feeds = [make_ints(*shape, low=0, high=4) for shape in [(2, 5), (3, 2)]]
    runs = [({"words": words}, [model(words)]) for words in feeds]
    serve = tf2.function(lambda words: model(words), input_signature=[tf2.TensorSpec([None, None], "int32")])
    holder = tf2.Module()
    holder.weights = model.weights
    tf2.saved_model.save(holder, str(tmp_path), serve)
    assert_converts(tmp_path, runs)


@pytest.mark.parametrize("as_text", [False, True])
def test_tagged_graphs_of_tensorflow_1(tmp_path, as_text):
    builder, expected = tf.saved_model.Builder(str(tmp_path / "1")), {}
    for tags, activation in [(["train"], tf.sin), (["serve"], tf.cos), (["serve", "gpu"], tf.tanh)]:
        with create_graph(), tf.Session() as session:
            x = tf.placeholder("float32", [None, 6]) * 3
            y = activation(build_network(x))
            session.run(tf.global_variables_initializer())
            expected[",".join(tags)] = [({"pixels": X}, [session.run(y, {x: X})])]
            signatures = {"predict": tf.saved_model.predict_signature_def({"pixels": x}, {"scores": y})}
            if tags == ["train"]:
                builder.add_meta_graph_and_variables(session, tags, signatures, strip_default_attrs=True)
            else:
                builder.add_meta_graph(tags, signatures, strip_default_attrs=True)
    builder.save(as_text)
    assert get_io_names(assert_converts(tmp_path, expected["serve"])["onnx"]) == [["pixels"], ["scores"]]
    assert_converts(tmp_path, expected["serve,gpu"], "--tag=gpu,serve", targets=["onnx"])
    assert "--tag train" in get_error_output(tmp_path, "--tag=eval", exit_code=2)


def test_output_never_replaces_a_file_of_the_source(checkpoint, saved_module):
    for directory in (checkpoint[0], saved_module[0]):
        for file in filter(lambda path: path.is_file(), directory.rglob("*")):
            before = file.read_bytes()
            process = run_tensorferry("convert", directory, "-o", file, "--target=onnx")
            assert (process.returncode, file.read_bytes()) == (2, before), file


def test_decoders_become_inputs():
    with create_graph() as graph:
        image = tf.image.decode_png(tf.placeholder("string", []), channels=3, name="image")
        sound = tf.audio.decode_wav(tf.placeholder("string", []), 1, 12, name="sound").audio
        tf.add(tf.reduce_mean(tf.cast(image, "float32")), sound, "y")
    feeds = {"image": make_ints(4, 5, 3, low=0, high=256, dtype="uint8"), "sound": make_floats(12, 1)}
    graph = graph.as_graph_def()
    assert_converts(graph.SerializeToString(), [(feeds, run_tensorflow(graph, feeds, ["y"]))])


def test_subgraph_excludes_string_ops():
    with create_graph() as graph:
        features = {"a": tf.VarLenFeature("int64"), "b": tf.FixedLenFeature([], "string")}
        parsed = tf.parse_example(tf.placeholder("string", [2]), features | {"c": tf.FixedLenFeature([6], "float32")})
        ids = tf.reshape(tf.string_to_hash_bucket_fast(parsed["b"], 9), [2, 1])
        tf.add(parsed["c"], tf.cast(ids, "float32"), "y")
    feeds = {parsed["c"].name: X, ids.name: make_ints(2, 1, dtype="int64")}
    graph = graph.as_graph_def()
    input_flags = [f"--input={name}=2,{x.shape[1]}" for name, x in feeds.items()]
    assert_converts(
        graph.SerializeToString(), [(feeds, run_tensorflow(graph, feeds, ["y"]))], *input_flags, "--output=y"
    )


def test_inputs_keep_the_order_of_their_nodes():
    graph_def, _ = build_graph_def(lambda a, b, c: tf.sin(c) * tf.cos(a) - b, X, X, X)
    assert get_io_names(ConvertedModel(graph_def.SerializeToString(), "onnx"))[0] == ["x0", "x1", "x2"]
