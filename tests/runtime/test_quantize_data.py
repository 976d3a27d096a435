"""Loading of --calibrate data. The calibrated ranges reveal the loaded values."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from harness import make_floats, run_tensorferry
from onnx_models import parse_model
from PIL import Image, ImageOps, PngImagePlugin


@pytest.fixture
def run_calibration(tmp_path):
    def run_conversion(graph, data, *arguments, **constants):
        (tmp_path / "model.onnx").write_bytes(parse_model(graph, **constants).SerializeToString())
        if not data.endswith((".npy", ".npz", "data")) and "--image-scale" not in arguments:
            arguments = (*arguments, "--image-scale", "1/255")
        flags = ("--quantize", "int8", "--io-type", "int8", "--calibrate", data, "--no-verify", *arguments)
        return run_tensorferry("convert", "model.onnx", "-o", "out.tflite", *flags, cwd=tmp_path)

    return run_conversion


@pytest.fixture
def read_calibrated_values(run_calibration, tmp_path):
    """Returns a function that recovers the elements at `indices` of the only sample from calibrated output ranges."""

    def read_values(shape, element_indices, data, *arguments):
        outputs = ", ".join(f"float[1] y{i}" for i in range(len(element_indices)))
        nodes = " ".join(f"y{i} = Gather (flat, i{i})" for i in range(len(element_indices)))
        constants = {
            f"i{i}": np.array([np.ravel_multi_index(element_index, shape)])
            for i, element_index in enumerate(element_indices)
        }
        graph = f"g (float{list(shape)} x) => ({outputs}) {{ flat = Reshape (x, all) {nodes} }}"
        process = run_calibration(graph, data, *arguments, all=np.array([-1]), **constants)
        assert process.returncode == 0, process.stderr
        quantization_parameters = [
            output["quantization"] for output in Interpreter(str(tmp_path / "out.tflite")).get_output_details()
        ]
        return np.array([255 * scale * (-1 if zero_point > 0 else 1) for scale, zero_point in quantization_parameters])

    return read_values


def make_quadrant_image():
    colors = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 220, 90]]], "uint8")
    return Image.fromarray(colors.repeat(32, 0).repeat(48, 1))


CORNERS = [(0, y, x, c) for y in (1, 6) for x in (1, 6) for c in range(3)]


def get_corner_pixels(image):
    pixels = np.asarray(image.convert("RGB").resize((8, 8), Image.Resampling.BOX))[None]
    return np.array([pixels[element_index] for element_index in CORNERS]) / 255


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a.JPG"), ("L", "a.jpg"), ("CMYK", "a.jpg"), ("RGBA", "é b.png"), ("LA", "a.png"), ("P", "a")],
)
def test_image_formats_and_modes(read_calibrated_values, tmp_path, mode, name):
    image = make_quadrant_image().convert(mode, dither=Image.Dither.NONE)
    image.save(tmp_path / name, "JPEG" if "jpg" in name.lower() else "PNG", quality=95)
    np.testing.assert_allclose(read_calibrated_values((1, 8, 8, 3), CORNERS, name), get_corner_pixels(image), atol=0.02)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "1"])
def test_png_gamma_is_ignored(read_calibrated_values, tmp_path, mode):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    make_quadrant_image().convert(mode, dither=Image.Dither.NONE).save(tmp_path / "a.png", pnginfo=chunks)
    expected = get_corner_pixels(Image.open(tmp_path / "a.png"))
    actual = read_calibrated_values((1, 8, 8, 3), CORNERS, "a.png")
    np.testing.assert_allclose(actual[expected > 0], expected[expected > 0], atol=1e-4)


def test_16_bit_png_uses_high_byte(read_calibrated_values, tmp_path):
    Image.fromarray(np.full((8, 8), 0x40F0, "uint16")).save(tmp_path / "a.png")
    np.testing.assert_allclose(read_calibrated_values((1, 8, 8, 3), CORNERS[:1], "a.png"), 0x40 / 255, atol=1e-4)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation(read_calibrated_values, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    make_quadrant_image().save(tmp_path / "a.jpg", exif=exif, quality=95)
    expected = get_corner_pixels(ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")))
    np.testing.assert_allclose(read_calibrated_values((1, 8, 8, 3), CORNERS, "a.jpg"), expected, atol=0.02)


def test_scaling_order_and_layout(read_calibrated_values, tmp_path):
    make_quadrant_image().save(tmp_path / "a.png")
    flags = ("--image-scale", 1, "--image-mean", "100,110,120", "--image-std", 2, "--image-bgr")
    read = read_calibrated_values((1, 3, 8, 8), [(0, c, 1, 1) for c in range(3)], "a.png", *flags)
    np.testing.assert_allclose(read, [-30, -35, 40], atol=0.01)
    np.testing.assert_allclose(read_calibrated_values((1, 8, 8, 1), [(0, 1, 1, 0)], "a.png"), 0.3445, atol=0.002)


@pytest.mark.parametrize(
    "transform",
    [lambda x: x, np.asfortranarray, lambda x: x.astype("float64"), lambda x: x.astype(">f4"), lambda x: x[:, None]],
)
@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_array_dtypes_and_layouts(read_calibrated_values, tmp_path, transform, save):
    x, name = make_floats(1, 3, 4), "a.npy" if save is np.save else "a.npz"
    save(tmp_path / name, transform(np.concatenate([x, 2 * x])))
    np.testing.assert_allclose(read_calibrated_values((1, 3, 4), list(np.ndindex(1, 3, 4)), name), x.ravel(), rtol=1e-5)


IDENTITY = "g (float[1, 8, 8, 3] x) => (float[1, 8, 8, 3] y) { y = Relu (x) }"
SUM = "g (float[1, 4] a, float[1, 4] b) => (float[1, 4] y) { y = Add (a, b) }"


def test_other_files_are_skipped_and_counted(run_calibration, tmp_path):
    (tmp_path / "photos/more").mkdir(parents=True)
    for name in ("a.png", "more/b.jpg"):
        make_quadrant_image().save(tmp_path / "photos" / name)
    for name, text in (("labels.txt", "cat"), (".DS_Store", "")):
        (tmp_path / "photos" / name).write_text(text)
    process = run_calibration(IDENTITY, "photos")
    assert "2 images scaled to [0, 1]; 2 other files were skipped" in process.stdout + process.stderr


@pytest.mark.parametrize(("name", "message"), [("a.png", "both images"), ("a.bmp", "a.bmp"), ("a.webp", "a.webp")])
def test_sample_that_would_be_ignored_is_rejected(run_calibration, tmp_path, name, message):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/0.npy", make_floats(4, 8, 8, 3))
    make_quadrant_image().save(tmp_path / "data" / name)
    process = run_calibration(IDENTITY, "data")
    assert process.returncode == 1 and message in process.stderr


def test_linked_directories_are_read_once(run_calibration, tmp_path):
    for name in ("data", "other"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "0.npy", make_floats(3, 8, 8, 3))
    (tmp_path / "data/link").symlink_to(tmp_path / "other")
    (tmp_path / "other/cycle").symlink_to(tmp_path / "data")
    process = run_calibration(IDENTITY, "data")
    assert "on 6 samples" in process.stdout + process.stderr


def test_unnamed_arrays_and_partial_batches_are_samples(run_calibration, tmp_path):
    np.savez(tmp_path / "a.npz", make_floats(3, 4), make_floats(2, 4))
    process = run_calibration("g (float[2, 4] x) => (float[2, 4] y) { y = Relu (x) }", "a.npz")
    assert "on 3 samples" in process.stdout + process.stderr


def test_directory_of_npz_files_feeds_multiple_inputs(run_calibration, tmp_path):
    (tmp_path / "data").mkdir()
    np.savez(tmp_path / "data/0.npz", b=make_floats(3, 4), a=make_floats(3, 4))
    np.savez(tmp_path / "data/1.npz", make_floats(1, 4), make_floats(1, 4))
    process = run_calibration(SUM, "data")
    assert "4 samples" in process.stdout + process.stderr


@pytest.mark.parametrize(
    ("graph", "arrays", "message"),
    [
        (IDENTITY, {"x": make_floats(5, 3, 8, 8)}, "the array is f32[5,3,8,8] and the input x is f32[1,8,8,3]"),
        (IDENTITY, {"x": np.zeros((5, 8, 8, 3), "uint8")}, "the array is u8[5,8,8,3]"),
        (IDENTITY, {"x": np.zeros((5, 8, 8, 3), "complex64")}, "not real numbers"),
        (IDENTITY, {"x": np.array([[1], [2, 3]], object)}, "Python objects"),
        (IDENTITY, {"x": make_floats(0, 8, 8, 3)}, "does not fill one batch"),
        (IDENTITY, {"x": np.full((2, 8, 8, 3), np.nan)}, "the data for x holds NaN"),
        (
            SUM,
            {"a": make_floats(3, 4), "c": make_floats(3, 4)},
            "no array is named after the input b; the arrays are a, c",
        ),
        (SUM, {"a": make_floats(3, 4), "b": make_floats(2, 4)}, "3 samples for a and 2 for b"),
    ],
)
def test_invalid_arrays_are_rejected(run_calibration, tmp_path, graph, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    process = run_calibration(graph, "data.npz")
    assert process.returncode == 1
    assert message in process.stderr


def truncate_header(data):
    return data[:40]


def truncate_data(data):
    return data[: len(data) * 3 // 4]


def corrupt_header(data):
    return data[:12] + b"\xff" * 200 + data[212:]


@pytest.mark.parametrize("corrupt", [truncate_header, truncate_data, corrupt_header])
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.npy", "a.npz"])
def test_corrupt_file_is_reported(run_calibration, tmp_path, name, corrupt):
    save = {"a.npy": np.save, "a.npz": np.savez_compressed}.get(name, lambda path, _: make_quadrant_image().save(path))
    save(tmp_path / name, make_floats(2, 8, 8, 3))
    (tmp_path / name).write_bytes(corrupt((tmp_path / name).read_bytes()))
    process = run_calibration(IDENTITY, name)
    assert process.returncode == 1
    assert name in process.stderr
