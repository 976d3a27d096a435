"""Builds engines with NVIDIA's TensorRT-RTX. These run only where it is installed, as by `make engines`.

CORPUS is a colon-separated list of directories. Each model has a case.json with `model`, `inputs` and `outputs`.
"""

import json
import os
from pathlib import Path

import pytest
from harness import ConvertedModel
from onnx_models import parse_model
from tensorrt_checks import HAS_BUILDER, assert_accepted, call_with_temporary_file, check_engine

pytestmark = pytest.mark.skipif(not HAS_BUILDER, reason="tensorrt-rtx is not installed")
CORPUS_DIRECTORIES = [Path(name) for name in os.environ.get("CORPUS", "").split(":") if name]
CASES = {
    file.parent: json.loads(file.read_text())
    for directory in CORPUS_DIRECTORIES
    for file in sorted(directory.rglob("case.json"))
}


def test_builder_reports_unsupported_op():
    model = parse_model("g (float[2,2] x) => (float y) { y = Det(x) }").SerializeToString()
    engine = call_with_temporary_file(model, check_engine)
    assert not engine and "Det" in engine.errors[0]


@pytest.mark.parametrize("flags", [(), ("--quantize", "fp16")])
@pytest.mark.parametrize("batch", [1, None])
def test_detector_is_one_engine(batch, flags):
    from detector import build_detector

    assert_accepted(ConvertedModel(build_detector(batch).SerializeToString(), "tensorrt", *flags))


@pytest.mark.parametrize(
    "directory",
    [directory for directory, case in CASES.items() if case.get("weights") != "absent"],
    ids=lambda directory: f"{directory.parent.name}/{directory.name}",
)
def test_corpus_model_is_one_engine(directory):
    case = CASES[directory]
    flags = [f"--input={name}={','.join(map(str, tensor['shape']))}" for name, tensor in case["inputs"].items()]
    flags += [f"--output={name}" for name in case["outputs"]]
    flags += [f"--set={name}={json.dumps(value)}" for name, value in case.get("fixed", {}).items()]
    assert_accepted(ConvertedModel(directory / case["model"], "tensorrt", "--no-verify", *flags))
