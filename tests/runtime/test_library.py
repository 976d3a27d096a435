"""The installed C++ library, and the error of a build in which a system library is missing."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from harness import COMMAND, assert_outputs_close, make_floats, run_litert

ROOT = Path(__file__).parents[2]


def run_process(*arguments, stdin=None):
    return subprocess.run(list(map(str, arguments)), stdin=stdin, capture_output=True, text=True)


def test_examples_build_against_the_installed_library(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    for arguments in (
        ("--install", Path(COMMAND).parents[1], "--prefix", prefix),
        ("-S", ROOT / "examples/library", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"),
        ("--build", build),
    ):
        process = run_process("cmake", *arguments)
        assert process.returncode == 0, process.stdout + process.stderr

    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[N] x) => (float[N] y) { y = Tanh(x) }'
    onnx.save(onnx.parser.parse_model(text), model := tmp_path / "model.onnx")
    assert run_process(build / "ferry", model, tmp_path / "out.tflite", "--input", "x=5").returncode == 0
    assert_outputs_close(
        run_litert((tmp_path / "out.tflite").read_bytes(), {"x": make_floats(5)}), [np.tanh(make_floats(5))]
    )
    process = run_process(build / "ferry", model, tmp_path / "out.uff")
    assert process.returncode == 2 and "UFF" in process.stderr

    with model.open("rb") as stdin:
        process = run_process(build / "quantize", tmp_path / "int8.tflite", stdin=stdin)
    assert process.returncode == 0 and "y: SQNR" in process.stdout and "note [samples-used]" in process.stderr
    with model.open("rb") as stdin:
        process = run_process(build / "quantize", tmp_path / "int8.uff", stdin=stdin)
    assert process.returncode == 2 and "error [invalid-option]" in process.stderr
    assert "try: tensorferry convert '<memory>'" in process.stderr


def test_missing_libraries_are_named_in_one_command(tmp_path):
    hidden = ("-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_PNG=ON")
    process = run_process("cmake", "-S", ROOT, "-B", tmp_path, *hidden)
    assert process.returncode != 0 and "sudo apt-get install libfmt-dev libpng-dev\n" in process.stderr
