"""The output file is written atomically."""

import os
import resource
import signal
import stat
import subprocess
import time

import numpy as np
import pytest
from detector import build_detector
from harness import COMMAND, TARGETS, ConvertedModel, make_floats, run_tensorferry
from onnx_models import parse_model

EXISTING_CONTENT = b"an older model"


@pytest.fixture
def work_directory(tmp_path):
    """A directory with a model that takes seconds to verify, and an existing output file."""
    graph = """main (float[300,300] x, bool go) => (float[300,300] y) {
        y = Loop (trips, "", x) <body = step (int64 i, bool going, float[300,300] state)
                                           => (bool on, float[300,300] next) {
            on = Identity (going)
            product = MatMul (state, w)
            next = Tanh (product) }> }"""
    model = parse_model(graph, w=make_floats(300, 300), trips=np.array(20_000))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "out.tflite").write_bytes(EXISTING_CONTENT)
    return tmp_path


def assert_directory_unchanged(directory):
    assert sorted(os.listdir(directory)) == ["model.onnx", "out.tflite"]
    assert (directory / "out.tflite").read_bytes() == EXISTING_CONTENT


def test_full_disk_preserves_existing_output(work_directory):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    command = [COMMAND, "convert", "model.onnx", "-o", "out.tflite"]
    process = subprocess.run(command, cwd=work_directory, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert process.returncode == 1 and "cannot write out.tflite" in process.stderr
    assert_directory_unchanged(work_directory)


def test_read_only_directory_is_reported(work_directory):
    unprivileged_prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    work_directory.chmod(0o555)
    command = [*unprivileged_prefix, COMMAND, "convert", "model.onnx", "-o", "out.tflite"]
    process = subprocess.run(command, cwd=work_directory, capture_output=True, text=True)
    work_directory.chmod(0o755)
    assert process.returncode == 1 and "cannot write out.tflite: Permission denied" in process.stderr
    assert_directory_unchanged(work_directory)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_preserves_existing_output(work_directory, signal_number):
    def restore_sigint_handler():  # Background jobs of a shell inherit an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [COMMAND, "convert", "model.onnx", "-o", "out.tflite"]
    with subprocess.Popen(command, cwd=work_directory, preexec_fn=restore_sigint_handler) as process:
        while process.poll() is None and not list(work_directory.glob(".*/out.tflite")):
            time.sleep(0.002)
        process.send_signal(signal_number)
    assert process.returncode == -signal_number
    assert (work_directory / "out.tflite").read_bytes() == EXISTING_CONTENT
    if signal_number != signal.SIGKILL:
        assert_directory_unchanged(work_directory)


@pytest.mark.parametrize(("output", "message"), [("missing/out.onnx", "No such file"), (".", "not a file")])
def test_unwritable_output_path_is_reported(work_directory, output, message):
    process = run_tensorferry("convert", "model.onnx", "-o", output, "--target=onnx", cwd=work_directory)
    assert process.returncode == 1 and message in process.stderr
    assert_directory_unchanged(work_directory)


@pytest.mark.parametrize("target", TARGETS)
def test_output_is_deterministic(target):
    source = build_detector(batch=2).SerializeToString()
    assert ConvertedModel(source, target, "--no-verify").bytes == ConvertedModel(source, target, "--no-verify").bytes


def convert_unverified(directory, *flags, **options):
    command = [COMMAND, "convert", "model.onnx", "-o", "out.tflite", "--no-verify", *flags]
    return subprocess.run(command, cwd=directory, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_replaced_output_keeps_its_mode(work_directory, mode):
    (work_directory / "out.tflite").chmod(mode)
    assert convert_unverified(work_directory).returncode == 0
    assert (work_directory / "out.tflite").read_bytes() != EXISTING_CONTENT
    assert stat.S_IMODE((work_directory / "out.tflite").stat().st_mode) == mode


@pytest.mark.parametrize("is_dangling", [False, True])
def test_output_is_written_through_symlinks(work_directory, is_dangling):
    (work_directory / "releases").mkdir()
    (work_directory / "out.tflite").rename(
        work_directory / "releases" / ("other.tflite" if is_dangling else "v2.tflite")
    )
    (work_directory / "releases/latest").symlink_to("v2.tflite")
    (work_directory / "out.tflite").symlink_to("releases/latest")
    assert convert_unverified(work_directory).returncode == 0
    assert (work_directory / "out.tflite").is_symlink() and (work_directory / "releases/latest").is_symlink()
    assert (work_directory / "releases/v2.tflite").read_bytes()[4:8] == b"TFL3"


def test_failed_write_to_stdout_exits_nonzero(work_directory):
    with open("/dev/full", "w") as full_device:
        result = convert_unverified(work_directory, "--json", stdout=full_device)
    assert result.returncode == 1 and "No space left" in result.stderr


@pytest.mark.parametrize("output_flag", ["--report", "--repro"])
@pytest.mark.parametrize("samples", ["samples", "samples/0.npy"])
def test_calibration_samples_are_not_overwritten(work_directory, output_flag, samples):
    (work_directory / "samples").mkdir()
    np.save(work_directory / "samples/0.npy", make_floats(300, 300))
    expected = (work_directory / "samples/0.npy").read_bytes()
    result = convert_unverified(work_directory, "--quantize=int8", "--calibrate", samples, output_flag, "samples/0.npy")
    assert result.returncode == 2 and "overwritten" in result.stderr
    assert (work_directory / "samples/0.npy").read_bytes() == expected


def test_tflite_file_has_16_bytes_after_its_last_weight():
    weights = make_floats(7, 9)
    model = parse_model("main (float[7,9] x) => (float[7,9] y) { y = Mul (x, w) }", w=weights)
    assert ConvertedModel(model.SerializeToString(), "litert").bytes.endswith(weights.tobytes() + bytes(16))


@pytest.mark.parametrize("control", ["\x9b", "\x85", "\u202e"])
def test_control_characters_in_names_are_escaped(tmp_path, control):
    model = parse_model("main (float[2] x) => (float[2] y) { y = Neg (x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = f'é"{control}2J'
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    printed = run_tensorferry("inspect", tmp_path / "model.onnx", "--ir").stdout
    assert 'é"\\' in printed and control not in printed
