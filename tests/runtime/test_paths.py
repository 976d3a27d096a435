"""File paths, tensor names with special characters, and the symlinks that a model may follow."""

import os

import onnx
import pytest
from harness import assert_converts, make_floats, run_onnx, run_tensorferry
from onnx import helper, numpy_helper
from onnx_models import parse_model
from tf_models import create_graph, tf

X, W = make_floats(4, 3), make_floats(3, 5)


def save_onnx(directory):
    path = directory / "model.onnx"
    model = parse_model("g (float[4, 3] x) => (float[4, 5] y) { y = MatMul(x, w) }", w=W)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path, directory / "weights"


def call_with_session(save):
    with create_graph(), tf.Session() as session:
        x = tf.placeholder("float32", X.shape, "x")
        y = tf.matmul(x, tf.Variable(W), name="y")
        session.run(tf.global_variables_initializer())
        save(session, x, y)


def save_checkpoint(directory):
    call_with_session(lambda session, *_: tf.train.Saver().save(session, str(directory / "model")))
    return directory / "model.meta", directory / "model.data-00000-of-00001"


def save_saved_model(directory):
    call_with_session(lambda session, x, y: tf.saved_model.simple_save(session, str(directory), {"x": x}, {"y": y}))
    return directory / "saved_model.pb", directory / "variables/variables.data-00000-of-00001"


@pytest.fixture(params=[save_onnx, save_checkpoint, save_saved_model])
def model_paths(request, tmp_path):
    """The paths of a model file and of its weight file."""
    directory = tmp_path / "modèle à moi"
    directory.mkdir()
    return request.param(directory)


def assert_loads_weights(path):
    assert_converts(path, [({"x": X}, [X @ W])], targets=["onnx"])


def move_and_link(path, destination):
    destination.parent.mkdir(exist_ok=True)
    path.rename(destination)
    path.symlink_to(os.path.relpath(destination, path.parent))


def test_symlink_to_model_or_its_directory(model_paths, tmp_path):
    (tmp_path / "latest").symlink_to(model_paths[0])
    (tmp_path / "directory").symlink_to(model_paths[0].parent)
    assert_loads_weights(tmp_path / "latest")
    assert_loads_weights(tmp_path / "directory" / model_paths[0].name)
    assert run_tensorferry("convert", tmp_path / "latest", "-o", model_paths[1], "--target=onnx").returncode == 2


def test_symlinks_into_one_cache_directory(model_paths, tmp_path):
    for i, path in enumerate([path for path in model_paths[0].parent.rglob("*") if path.is_file()]):
        move_and_link(path, tmp_path / f"blobs/{i}")
    assert_loads_weights(model_paths[0])


def test_weight_symlink_outside_model_directory_is_rejected(model_paths, tmp_path):
    move_and_link(model_paths[1], tmp_path / "private/key")
    process = run_tensorferry("convert", model_paths[0], "-o", tmp_path / "out.onnx")
    assert process.returncode == 1 and "outside the model's directory" in process.stderr


@pytest.mark.parametrize("location", ["{}/weights", "../{.name}/../weights", "inner/../../weights"])
def test_external_data_path_outside_model_directory_is_rejected(tmp_path, location):
    (tmp_path / "model/inner").mkdir(parents=True)
    model = onnx.load(save_onnx(tmp_path)[0], load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    (tmp_path / "model/m.onnx").write_bytes(model.SerializeToString())
    process = run_tensorferry("convert", tmp_path / "model/m.onnx", "-o", tmp_path / "out.onnx")
    assert process.returncode == 1 and "outside its directory" in process.stderr


@pytest.mark.parametrize("save", [save_checkpoint, save_saved_model])
def test_directory_with_trailing_slash(tmp_path, save):
    save(tmp_path)
    assert_loads_weights(f"{tmp_path}/")


@pytest.mark.parametrize(("name", "magic_bytes"), [("Mon Modèle.TFLITE", b"TFL3"), ("OUT.Onnx", b"\x08")])
def test_extensions_in_upper_case(tmp_path, name, magic_bytes):
    save_onnx(tmp_path)[0].rename(tmp_path / "MODEL.ONNX")
    assert run_tensorferry("convert", "MODEL.ONNX", "-o", name, cwd=tmp_path).returncode == 0
    assert magic_bytes in (tmp_path / name).read_bytes()[:8]


@pytest.mark.parametrize("name", ["a=b", "size=3", "scope/x:0", "a,b", "l'entrée n°1", "-x"])
def test_tensor_names_with_special_characters(name):
    def make_value_info(name, *shape):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    gain, middle = f"{name} gain", f"{name} product"
    nodes = [helper.make_node("MatMul", [name, "w"], [middle]), helper.make_node("Mul", [middle, gain], ["y"])]
    inputs, weights = [make_value_info(name, None, 3), make_value_info(gain)], [numpy_helper.from_array(W, "w")]
    graph = helper.make_graph(
        nodes, "g", inputs, [make_value_info("y", None, 5), make_value_info(middle, None, 5)], weights
    )
    source = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    runs = [({name: X}, run_onnx(source, {name: X, gain: 2}))]
    assert_converts(source, runs, f"--input={name}=4,3", f"--set={gain}=2", "--output=y", f"--output={middle}")
