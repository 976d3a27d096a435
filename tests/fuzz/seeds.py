"""Builds a fuzzer's seed corpus from the models that the tests generate: `python seeds.py READER DIRECTORY`."""

import hashlib
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

RUNTIME = Path(__file__).parents[1] / "runtime"
TESTS = {
    "keras": ["test_keras_*.py"],
    "onnx": ["test_onnx_*.py", "test_quantized_onnx.py"],
    "pt2": ["test_pt2*.py"],
    "tensorflow": ["test_tf_*.py", "test_control_flow.py", "test_detection.py"],
    "tflite": ["test_tflite_ops.py", "test_tflite_quantized.py"],
}
MAX_SEED_BYTES = 64 << 10


def pack_files(files):
    """Concatenates (name, content) pairs in the format described in files.h."""
    return b"".join(b"\n==> %s <==\n%s" % (name.encode(), content) for name, content in files)


def encode_fuzzer_input(model):
    if model.is_file() and zipfile.is_zipfile(model):
        with zipfile.ZipFile(model) as archive:
            return pack_files((name, archive.read(name)) for name in archive.namelist())
    if model.is_file() and model.suffix != ".meta":
        return model.read_bytes()
    directory = model if model.is_dir() else model.parent
    files = sorted(directory.rglob("*"), key=lambda path: (path.stem != "saved_model" and path.suffix != ".meta", path))
    return pack_files((str(path.relative_to(directory)), path.read_bytes()) for path in files if path.is_file())


def split_by_output(graph_bytes):
    """Extracts one subgraph per output, since the tests put many ops in one graph and small seeds fuzz better."""
    from tf_models import tf

    graph = tf.GraphDef.FromString(graph_bytes)
    outputs = [node.name for node in graph.node if re.fullmatch(r"y\d+", node.name)]
    return [tf.graph_util.extract_sub_graph(graph, [name]).SerializeToString() for name in outputs] or [graph_bytes]


def collect_seeds(reader, directory):
    """Runs the tests with a stub CLI that saves each model and fails, which skips the comparisons."""

    def save_seed(_command, model, *arguments, cwd=None):
        encoded_model = encode_fuzzer_input(Path(cwd or ".", model))
        for content in (
            split_by_output(encoded_model) if "--output=y0" in arguments and reader == "tensorflow" else [encoded_model]
        ):
            if 0 < len(content) <= MAX_SEED_BYTES:
                (directory / hashlib.sha1(content).hexdigest()).write_bytes(content)
        return subprocess.CompletedProcess([], 1, "", "not run")

    sys.path.insert(0, str(RUNTIME))
    import harness

    harness.run_tensorferry = save_seed
    directory.mkdir(parents=True, exist_ok=True)
    tests = [str(path) for pattern in TESTS[reader] for path in RUNTIME.glob(pattern)]
    pytest.main(["-qq", "--tb=no", "--no-summary", "-p", "no:cacheprovider", *tests])


if __name__ == "__main__":
    collect_seeds(sys.argv[1], Path(sys.argv[2]))
