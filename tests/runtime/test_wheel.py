"""The installed wheel: its dynamic dependencies, and the side effects of a call on the host process."""

import importlib.metadata
import os
import re
import subprocess
import sys

import pytest
from harness import make_floats
from onnx_models import parse_model

DEBIAN_12_SYMBOL_VERSIONS = {"GLIBC": (2, 36), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)}


def list_elf_files():
    paths = [file.locate() for file in importlib.metadata.files("tensorferry")]
    return [path for path in paths if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]


def test_wheel_needs_no_symbol_newer_than_debian_12():
    requirements = subprocess.check_output(["objdump", "--private-headers", *list_elf_files()], text=True)
    versions = re.findall(r"\b(GLIBC|GLIBCXX|CXXABI|GCC)_([\d.]+)$", requirements, re.MULTILINE)
    assert versions
    for library, version in versions:
        assert tuple(map(int, version.split("."))) <= DEBIAN_12_SYMBOL_VERSIONS[library]


def test_wheel_contains_the_converter_once():
    assert [path.name for path in list_elf_files() if b"NonMaxSuppression" in path.read_bytes()] == [
        "libtensorferry.so"
    ]


@pytest.fixture
def run_script(tmp_path):
    """Runs a script in a new interpreter, beside a model that is large enough for the parallel kernels."""
    graph = "main (float[16,1024] x) => (float[16,1024] y) { y = MatMul (x, w) }"
    (tmp_path / "model.onnx").write_bytes(parse_model(graph, w=make_floats(1024, 1024)).SerializeToString())

    def run_in_subprocess(script, **environment):
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment, text=True, timeout=120)

    return run_in_subprocess


def test_forked_child_converts_after_its_parent(run_script):
    script = """
import multiprocessing, tensorferry
def convert(output):
    return tensorferry.convert("model.onnx", output).check.verdict
convert("parent.tflite")
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(convert, ["child.tflite"]).get(60))
"""
    assert run_script(script, OMP_NUM_THREADS="2") == "passed\n"


def test_call_keeps_the_malloc_settings(run_script):
    script = """
import ctypes, tensorferry
tensorferry.convert("model.onnx", "out.tflite")
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
IS_MMAPPED = 2
print(ctypes.c_size_t.from_address(libc.malloc(20 << 20) - 8).value & IS_MMAPPED)
"""
    assert run_script(script, MALLOC_MMAP_THRESHOLD_="65536") == "2\n"


def test_exception_from_protobuf_crosses_the_two_cxx_runtimes(run_script):
    """Protobuf allocates through the system's libstdc++, and the converter catches with its own static copy."""
    script = """
import resource, tensorferry
# A ModelProto whose graph (field 7) holds 16 million empty nodes (field 1).
open("nodes.onnx", "wb").write(b"\\x08\\x08\\x3a\\x80\\x80\\x80\\x10" + b"\\x0a\\x00" * 2**24)
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2**29
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    tensorferry.inspect("nodes.onnx")
except tensorferry.Error as error:
    print(error)
"""
    assert "not enough memory" in run_script(script)
