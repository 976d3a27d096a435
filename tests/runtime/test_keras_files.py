"""Keras file formats, nested models, shared layers and rejected files."""

import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import ConvertedModel, assert_converts, get_rejection_message, make_floats
from keras_models import (
    assert_matches_keras,
    build_model,
    parametrize_file_format,
    parametrize_keras_version,
    run_keras,
    save_model,
    seed_weights,
)

FEEDS = {"x": make_floats(2, 5, 4)}
SUGGESTION = 'tensorferry.convert(model, "out.tflite")'


def build_small_model(package):
    layers = package.layers
    layer_list = [layers.Dense(3, name="first"), layers.BatchNormalization(name="norm"), layers.Dense(2, name="last")]
    return seed_weights(package.Sequential([package.Input((5, 4), name="x"), *layer_list]))


def make_edited_h5(tmp_path, edit):
    """Returns the bytes of a .h5 file modified by `edit`, and the reference runs of its model."""
    model = build_small_model(tf_keras)
    with h5py.File(save_model(model, tmp_path / "m.h5"), "r+") as file:
        edit(file)
    return (tmp_path / "m.h5").read_bytes(), [(FEEDS, run_keras(model, FEEDS))]


def rewrite_zip(path, edit=lambda name, content: content):
    result = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as new:
        for name in sorted(old.namelist()):
            new.writestr(name, edit(name, old.read(name)))
    return result.getvalue()


@parametrize_keras_version
@parametrize_file_format
def test_nested_shared_and_frozen_models(package, suffix, tmp_path):
    layers = package.layers

    def build_block(**options):
        layer_list = [layers.BatchNormalization(), layers.Dense(4, trainable=False), layers.LayerNormalization()]
        return package.Sequential(layer_list, **options)

    def build_outputs(x):
        a, b = package.Input((5, 4), name="a"), package.Input((5, 4), name="b")
        shared, frozen = layers.Dense(4), build_block(name="frozen")
        attended = layers.MultiHeadAttention(2, 2)(shared(a), frozen(shared(b)))
        recurrent = layers.Bidirectional(layers.GRU(2, return_sequences=True))(build_block()(attended))
        inner = package.Model([a, b], [layers.Normalization()(recurrent), layers.Dense(4)(a)])
        frozen.trainable = False
        one, other = inner(inner([x, layers.Dense(4)(x)])[::-1])
        twice, base = build_block(), build_block()
        y = base(twice(twice(one)))
        base.trainable = False
        cells = layers.RNN([layers.LSTMCell(2), layers.LSTMCell(2)])
        return y, cells(other), layers.TimeDistributed(package.Sequential([package.Input((4,)), build_block()]))(x)

    assert_matches_keras(build_model(package, FEEDS, build_outputs), tmp_path / f"m{suffix}", FEEDS)


# Keras 2 writes an invalid .h5 file for this model, which it cannot load itself.
@pytest.mark.parametrize(("package", "suffix"), [(tf_keras, ".keras"), (keras, ".keras"), (keras, ".h5")])
def test_layer_shared_by_two_nested_models(package, suffix, tmp_path):
    def build_outputs(x):
        shared = package.layers.Dense(4)
        x = shared(x)
        for _ in range(2):
            start = package.Input((5, 4))
            x = package.Model(start, package.layers.Dense(4)(shared(start)))(x)
        return x

    assert_matches_keras(build_model(package, FEEDS, build_outputs), tmp_path / f"m{suffix}", FEEDS)


@parametrize_keras_version
@parametrize_file_format
def test_sequential_without_an_input_layer(package, suffix, tmp_path):
    model = package.Sequential([package.layers.Dense(3), package.layers.GRU(2)])
    model.build((None, 5, 4))
    path = save_model(seed_weights(model), tmp_path / f"modèle 1{suffix}")
    converted = ConvertedModel(path, "onnx")
    [name] = [tensor["name"] for tensor in converted.report["inputs"]]
    assert_converts(path, [({name: FEEDS["x"]}, run_keras(model, FEEDS))])


@parametrize_keras_version
def test_dictionary_keys_are_output_names(package, tmp_path):
    x = package.Input((5, 4), name="x")
    model = seed_weights(
        package.Model({"x": x}, {"score": package.layers.Dense(1)(x), "box": package.layers.Dense(4)(x)})
    )
    expected = model(FEEDS)
    results = assert_converts(save_model(model, tmp_path / "m.keras"), [(FEEDS, [expected["box"], expected["score"]])])
    assert [tensor["name"] for tensor in results["onnx"].report["outputs"]] == ["box", "score"]


def test_subgraph_of_nested_model_excludes_custom_layer(tmp_path):
    inner = build_small_model(keras)
    inner.name = "inner"
    model = build_model(keras, FEEDS, lambda x: keras.layers.Lambda(lambda y: y * 2)(inner(x)))
    middle = make_floats(2, 5, 3)
    runs = [({"inner/first": middle}, [inner.get_layer("norm")(middle)])]
    assert_converts(save_model(model, tmp_path / "m.keras"), runs, "--input", "inner/first", "--output", "inner/norm")


@parametrize_keras_version
def test_mixed_precision_keeps_the_output_type(package, tmp_path):
    def build_outputs(x):
        y = package.layers.Dense(3, dtype="mixed_float16")(x)
        return [y, y * 2, package.layers.Activation("softmax", dtype="float32")(y)]

    model = build_model(package, FEEDS, build_outputs)
    runs = [(FEEDS, run_keras(model, FEEDS))]
    results = assert_converts(save_model(model, tmp_path / "m.keras"), runs, tolerance=3e-3)
    assert "mixed precision" in results["onnx"].report["notes"][0]["text"]


@parametrize_keras_version
@parametrize_file_format
def test_single_output_is_named_after_its_layer(package, suffix, tmp_path):
    inputs = package.Input((4,), name="x")
    model = package.Model(inputs, package.layers.Dense(3, name="logits")(inputs))
    converted = assert_matches_keras(model, tmp_path / f"m{suffix}", {"x": make_floats(2, 4)}, targets=["onnx"])["onnx"]
    assert [output["name"] for output in converted.report["outputs"]] == ["logits"]


def test_bfloat16_weights(tmp_path):
    def build_outputs(x):
        return keras.layers.Activation("linear", dtype="float32")(keras.layers.Dense(3, dtype="bfloat16")(x))

    assert_matches_keras(
        build_model(keras, FEEDS, build_outputs), tmp_path / "m.keras", FEEDS, targets=["onnx"], tolerance=2e-2
    )


@parametrize_keras_version
def test_keras_applications_layers(package, tmp_path):
    applications = __import__(f"{package.__name__}.src.applications", fromlist=["convnext"])

    def build_outputs(x):
        scaled = applications.convnext.LayerScale(0.5, 4)(x)
        return applications.inception_resnet_v2.CustomScaleLayer(0.2)([x, scaled])

    assert_matches_keras(build_model(package, FEEDS, build_outputs), tmp_path / "m.keras", FEEDS)


def test_old_sequential_with_a_list_of_layers(tmp_path):
    def edit_file(file):
        layers = json.loads(file.attrs["model_config"])["config"]["layers"][1:]
        layers[0]["config"]["batch_input_shape"] = [None, 5, 4]
        layers[1]["class_name"] = "BatchNormalizationV1"
        file.attrs["model_config"] = np.bytes_(json.dumps({"class_name": "Sequential", "config": layers}))
        file.attrs["keras_version"] = np.bytes_("2.1.6")

    source, [(_, expected)] = make_edited_h5(tmp_path, edit_file)
    assert_converts(source, [({"first_input": FEEDS["x"]}, expected)])


def test_repacked_weights(tmp_path):
    def edit_file(file):
        group = file["model_weights/first/first"]
        kernel = group.pop("kernel:0")[()]
        group.create_dataset("kernel:0", data=kernel.astype(">f4"), compression="gzip")

    assert_converts(*make_edited_h5(tmp_path, edit_file))


def test_archive_from_windows_with_compression(tmp_path):
    def edit_file(name, content):
        if not name.endswith(".h5"):
            return content
        buffer = io.BytesIO(content)
        with h5py.File(buffer, "r+") as file:
            file.move("layers/dense", "_layer_checkpoint_dependencies\\dense")
            file.move("layers/dense_1", "_layer_checkpoint_dependencies\\dense_2")
        return buffer.getvalue()

    model = build_small_model(tf_keras)
    assert_converts(rewrite_zip(save_model(model, tmp_path / "m.keras"), edit_file), [(FEEDS, run_keras(model, FEEDS))])


def test_unzipped_directory(tmp_path):
    model = build_small_model(keras)
    model.save(tmp_path / "directory", zipped=False)
    assert_converts(tmp_path / "directory", [(FEEDS, run_keras(model, FEEDS))])


@parametrize_keras_version
@parametrize_file_format
def test_all_custom_layers_are_reported(package, suffix, tmp_path):
    class Attention(package.layers.Layer):
        def call(self, x):
            return x[0]

    class Twice(package.layers.Layer):
        def call(self, x):
            return x * 2

    def build_outputs(x):
        return Attention()([x, x]), Twice()(package.layers.Lambda(lambda y: y + 1, name="plus_one")(x))

    message = get_rejection_message(
        save_model(build_model(package, FEEDS, build_outputs), tmp_path / f"m{suffix}").read_bytes(), "litert"
    )
    assert all(part in " ".join(message.split()) for part in ("Attention", "Twice", "Lambda", "plus_one", SUGGESTION))


@parametrize_keras_version
def test_custom_class_with_builtin_name_is_rejected(package, tmp_path):
    class Dense(package.layers.Dense):
        def call(self, x):
            return super().call(x) * 2

    model = build_model(package, FEEDS, Dense(3))
    assert "custom layer Dense" in get_rejection_message(save_model(model, tmp_path / "m.keras").read_bytes(), "onnx")


@parametrize_file_format
@pytest.mark.parametrize(("package", "name"), [(keras, "gelu"), (keras, "tanh"), (tf_keras, "hard_swish")])
def test_custom_activation_with_builtin_name_is_rejected(package, name, suffix, tmp_path):
    def multiply_by_3(x):
        return x * 3

    multiply_by_3.__name__ = name
    model = build_model(package, FEEDS, package.layers.GRU(3, activation=multiply_by_3))
    assert f"activation {name} is custom" in get_rejection_message(
        save_model(model, tmp_path / f"m{suffix}").read_bytes(), "onnx"
    )


@pytest.mark.parametrize(("name", "version"), [("mish", "2.11.0"), ("gelu", "2.2.4-tf"), ("hard_swish", "2.12.0")])
def test_activation_newer_than_file_version_is_custom(name, version, tmp_path):
    def edit_file(file):
        file.attrs["model_config"] = file.attrs["model_config"].replace('"linear"', f'"{name}"')
        file.attrs["keras_version"] = version

    assert f"activation {name} is custom" in get_rejection_message(make_edited_h5(tmp_path, edit_file)[0], "onnx")


@parametrize_keras_version
def test_tf_and_keras_ops_functions_as_activations(package, tmp_path):
    functions = [tf.nn.gelu, tf.nn.relu, tf.nn.relu6, tf.nn.silu, tf.nn.softmax, tf.nn.log_softmax, tf.tanh]
    functions += [keras.ops.gelu, keras.ops.leaky_relu] if package is keras else []
    model = build_model(package, FEEDS, lambda x: [package.layers.Activation(function)(x) for function in functions])
    assert_matches_keras(model, tmp_path / "m.keras", FEEDS, targets=["onnx"], tolerance=1e-5)


def make_nested_h5(tmp_path, wrap, depth):
    """Returns a .h5 file whose only layer is a ReLU nested in `depth` wrappers."""
    layer = {"class_name": "ReLU", "config": {"name": "relu"}}
    for _ in range(depth):
        layer = wrap(layer)

    def edit_file(file):
        model = json.loads(file.attrs["model_config"])
        model["config"]["layers"][1:] = [layer]
        file.attrs["model_config"] = json.dumps(model)

    return make_edited_h5(tmp_path, edit_file)[0]


def test_exponential_wrapper_expansion_is_rejected(tmp_path):
    def wrap_in_bidirectional(layer):
        return {"class_name": "Bidirectional", "config": {"name": "both", "layer": layer}}

    def wrap_in_repeated_calls(layer):
        calls = [[["x", 0, 0]], *([["each", i, 0]] for i in range(9))]
        distributed = {
            "class_name": "TimeDistributed",
            "name": "each",
            "config": {"layer": layer},
            "inbound_nodes": calls,
        }
        layers = [{"class_name": "InputLayer", "name": "x", "config": {}}, distributed]
        io_config = {"input_layers": [["x", 0, 0]], "output_layers": [["each", 9, 0]]}
        inner = {"class_name": "Functional", "config": {"name": "inner", "layers": layers, **io_config}}
        shape = {"class_name": "Reshape", "config": {"name": "shape", "target_shape": [1, -1]}}
        return {"class_name": "Sequential", "config": {"name": "outer", "layers": [shape, inner]}}

    assert "more than 200000 layer calls" in get_rejection_message(
        make_nested_h5(tmp_path, wrap_in_bidirectional, 60), "onnx"
    )
    assert "more than 200000 layer calls" in get_rejection_message(
        make_nested_h5(tmp_path, wrap_in_repeated_calls, 12), "onnx"
    )


def test_subclassed_model_is_rejected(tmp_path):
    class Net(keras.Model):
        def call(self, x):
            return x

    model = Net()
    model(FEEDS["x"])
    message = get_rejection_message(save_model(model, tmp_path / "m.keras").read_bytes(), "onnx")
    assert "custom class Net" in message and SUGGESTION in message


def test_unsupported_argument_is_rejected(tmp_path):
    model = build_model(tf_keras, FEEDS, lambda x: tf.image.resize(x[..., None], (3, 3), preserve_aspect_ratio=True))
    assert "preserve_aspect_ratio" in get_rejection_message(save_model(model, tmp_path / "m.h5").read_bytes(), "onnx")


def test_quantized_layer_is_rejected(tmp_path):
    model = build_small_model(keras)
    model.quantize("int8")
    assert "--quantize" in get_rejection_message(save_model(model, tmp_path / "m.keras").read_bytes(), "litert")


def test_weights_only_file_is_rejected(tmp_path):
    build_small_model(keras).save_weights(tmp_path / "m.weights.h5")
    assert "only weights" in get_rejection_message((tmp_path / "m.weights.h5").read_bytes(), "onnx")


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_external_references_are_rejected(kind, tmp_path):
    other = str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["bias"] = make_floats(3)

    def edit_file(file):
        group = file["model_weights/first/first"]
        del group["bias:0"]
        if kind == "link":
            group["bias:0"] = h5py.ExternalLink(other, "bias")
        elif kind == "storage":
            group.create_dataset("bias:0", (3,), "f4", external=[(other, 0, 12)])
        else:
            layout = h5py.VirtualLayout((3,), "f4")
            layout[:] = h5py.VirtualSource(other, "bias", (3,))
            group.create_virtual_dataset("bias:0", layout)

    assert "external file" in get_rejection_message(make_edited_h5(tmp_path, edit_file)[0], "onnx")


def test_missing_weight_is_rejected(tmp_path):
    source, _ = make_edited_h5(tmp_path, lambda file: file.pop("model_weights/norm/norm/beta:0"))
    assert "has 3 weights for a BatchNormalization" in get_rejection_message(source, "onnx")


def test_excessive_decompressed_size_is_rejected(tmp_path):
    source, _ = make_edited_h5(tmp_path, lambda file: file.create_dataset("empty", (1 << 40,), "f4", chunks=(16,)))
    assert "would decompress" in get_rejection_message(source, "onnx")
    source = bytearray(rewrite_zip(save_model(build_small_model(keras), tmp_path / "m.keras")))
    # The uncompressed size of the first member, in its local header and in the central directory.
    for offset in (22, source.index(b"PK\x01\x02") + 24):
        source[offset : offset + 4] = (1 << 31).to_bytes(4, "little")
    assert "would decompress" in get_rejection_message(bytes(source), "onnx")


@parametrize_file_format
def test_truncated_file_is_rejected(suffix, tmp_path):
    source = save_model(build_small_model(keras), tmp_path / f"m{suffix}").read_bytes()
    for size in (100, len(source) // 2, len(source) - 30):
        assert "truncated" in get_rejection_message(source[:size], "onnx")


def test_corrupt_file_that_crashes_hdf5_is_rejected(tmp_path):
    source = bytearray(save_model(build_small_model(tf_keras), tmp_path / "m.h5").read_bytes())
    # The size of the first string in the global heap.
    source[source.index(b"GCOL") + 27] = 0xF0
    assert "corrupt" in get_rejection_message(bytes(source), "onnx")
