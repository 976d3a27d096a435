import pytest
from damage import check_corrupt_copy
from detector import build_detector
from harness import ConvertedModel


@pytest.mark.parametrize("model_format", ["graphdef", "onnx", "litert"])
def test_corrupt_model_converts_or_reports_an_error(model_format, tmp_path):
    content = build_detector().SerializeToString()
    (tmp_path / "model").write_bytes(
        content if model_format == "graphdef" else ConvertedModel(content, model_format, "--no-verify").bytes
    )
    statuses, failures = zip(*(check_corrupt_copy(tmp_path / "model", seed) for seed in range(100)), strict=True)
    assert set(failures) == {None} and {0, 1} <= set(statuses)
