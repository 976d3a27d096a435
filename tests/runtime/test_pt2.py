"""torch.export archives: in-place writes to views, dynamic shapes, weight storage and corrupt files."""

import io
import json
import zipfile

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from harness import (
    TARGETS,
    ConvertedModel,
    assert_outputs_close,
    get_rejection_message,
    make_floats,
    make_ints,
    run_tensorferry,
)
from torch import nn
from torch.export import Dim
from torch_models import assert_matches_torch, assert_program_matches, export_program, run_torch, serialize_program


def apply_in_place_writes(x):
    a, b, c, d, e = (x * k for k in range(1, 6))
    row, column = a[1], a[..., 2]
    a[0, 1:3] = 7
    row.mul_(2)
    column += 1
    b[:, ::2, 1:].neg_()
    b.transpose(0, 2)[1].relu_()
    b.view(-1)[5:9] = x[0, 0, :4]
    left, right = c.chunk(2, 1)
    left *= right
    c.diagonal(0, 1, 2).zero_()
    c[x > 1] = -1
    copy, view = d.transpose(1, 2).reshape(-1), d.reshape(-1)
    copy.add_(100)
    view.sub_(1)
    d.to(torch.float32).clamp_(min=-3)
    d.double().add_(1000)
    d.mT.contiguous().zero_()
    with torch.no_grad():
        e[..., -1].sigmoid_()
    torch.add(x[0], 1, out=e[1])
    mask = x > 0
    mask &= x < 1
    return a, row, column, b, c, right, d, copy, e.unsqueeze_(0), mask


def test_in_place_writes_update_aliases_but_not_copies():
    assert_matches_torch(apply_in_place_writes, [make_floats(2, 4, 5)], [make_floats(2, 4, 5, seed=1)])


@pytest.mark.parametrize("seed", range(3))
def test_random_writes_through_random_views(seed):
    steps = [
        lambda x: x.transpose(0, -1),
        lambda x: x[1:] if x.shape[0] > 1 else x,
        lambda x: x[..., ::2],
        lambda x: x[-1] if x.dim() > 1 else x[None],
        lambda x: x.reshape(x.shape[0], -1),
        lambda x: x.flatten(),
        lambda x: x.contiguous(),
        lambda x: x.chunk(2, -1)[-1],
    ]

    def compute_outputs(x):
        random, pool = np.random.default_rng(seed), [x + 1]
        for k in range(25):
            pool.append(steps[random.integers(len(steps))](pool[random.integers(len(pool))]))
            pool[random.integers(len(pool))].add_(k)
        return pool

    assert_matches_torch(compute_outputs, [make_floats(3, 4, 5)])


def test_dynamic_dimensions_are_preserved():
    def compute_outputs(x, y):
        n, _, h, w = x.shape
        z = x.clone()
        z[:, :, 1 : h - 1] = 0
        return [
            *(z, x.view(n, -1), x.flatten(2).mT.unflatten(1, (h, w)), x[:, :, : h // 2], x.chunk(2, 1)),
            *(torch.arange(h) * w, x.new_ones(n, h + 1), y.expand(n, w) / w, x.mean((2, 3)) + y, x.var(3)),
            *(F.pad(x, (0, -w % 4)), x.repeat_interleave(2, 2), x.roll(1, 3), torch.ones(h, h).tril()),
            *(F.interpolate(x, scale_factor=scale) for scale in (2, 1.5)),
            *(F.interpolate(x, (h + 3, 2 * w), mode=mode) for mode in ("bilinear", "bicubic")),
            *(F.adaptive_avg_pool2d(x, (1, 3)), F.max_pool2d(x, 2), x * (w**-0.5)),
            *(x[..., : torch.sym_max(w - 9, 2)], x.new_ones(torch.sym_min(h, w)), x + x.numel()),
            *(x[:, :, : torch.sym_int(h * 0.75)], x[..., : torch.sym_int(w / 3)]),
        ]

    batch = Dim("batch")
    dynamic_shapes = ({0: batch, 2: Dim.AUTO, 3: Dim.AUTO}, {0: batch})
    runs = [[make_floats(n, 2, h, w), make_floats(n, 1)] for n, h, w in ((2, 8, 7), (1, 11, 9), (3, 6, 13))]
    assert_matches_torch(compute_outputs, *runs, dynamic_shapes=dynamic_shapes)


def test_input_flag_binds_shared_dimension_and_checks_its_range(tmp_path):
    batch = Dim("batch", max=8)
    source = serialize_program(
        export_program(torch.add, make_floats(2, 3), make_floats(2, 1), dynamic_shapes=({0: batch}, {0: batch}))
    )
    report = ConvertedModel(source, "onnx", "--input", "x_0=5,3").report
    assert [tensor["shape"] for tensor in report["inputs"]] == [[5, 3], [5, 1]]
    (tmp_path / "model.pt2").write_bytes(source)
    process = run_tensorferry("inspect", tmp_path / "model.pt2", "--input", "x_0=9,3")
    assert process.returncode == 2 and "at most 8" in process.stderr


def test_torchvision_ops():
    def compute_outputs(corners, scores, x):
        boxes = torch.cat([corners, corners + scores[:, None] * 6 + 1], 1)
        regions = [
            torchvision.ops.roi_align(x, [boxes], (2, 3), 0.5, *align_options)
            for align_options in ((2, True), (-1, False))
        ]
        return torchvision.ops.nms(boxes, scores, 0.3), regions

    assert_matches_torch(
        compute_outputs, [make_floats(12, 2, low=0, high=8), make_floats(12, low=0, high=1), make_floats(1, 2, 8, 8)]
    )


def test_control_flow():
    def compute_outputs(x, limit):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))
        return torch.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, y * x), (torch.tensor(0), y))

    assert_matches_torch(compute_outputs, [make_floats(4, low=0), np.array(3)], [make_floats(4, high=0), np.array(0)])


class SharedStorageModel(nn.Module):
    def __init__(self):
        super().__init__()
        memory = torch.randn(64)
        self.conv = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.window = nn.Parameter(memory[7:23].view(4, 4).T)
        self.register_buffer("whole", memory)
        self.register_buffer("passing", torch.randn(4).half(), persistent=False)
        self.plain = torch.arange(4)

    def forward(self, image, scale=2):
        y = self.second(self.first(self.conv(image).relu_().mean((2, 3))))
        return {"scores": y @ self.window * scale + self.passing + self.plain, "rest": self.whole[:4] * y}


def test_weights_in_shared_and_strided_storage_and_named_outputs():
    torch.manual_seed(0)
    report = assert_matches_torch(SharedStorageModel(), [make_floats(1, 3, 6, 6)], targets=TARGETS)["onnx"].report
    assert [tensor["name"] for tensor in report["inputs"] + report["outputs"]] == ["image", "scores", "rest"]


def test_subgraph_boundary_uses_value_before_in_place_write():
    model, image = SharedStorageModel(), make_floats(1, 3, 6, 6)
    source = serialize_program(export_program(model, image))
    head = ConvertedModel(source, "onnx", "--output", "conv2d").run({"image": image})
    assert_outputs_close(head, run_torch(model.conv, [image]))
    rest = ConvertedModel(source, "litert", "--input", "conv2d").run({"conv2d": head[0]})
    assert_outputs_close(rest, run_torch(model, [image]))


def test_transformer_with_dynamic_sequence_length():
    torch.manual_seed(0)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(20, 8)
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

        def forward(self, tokens):
            return self.layer(self.embed(tokens), src_key_padding_mask=tokens == 19).mean(1)

    runs = [[make_ints(*shape, low=0, high=20, dtype="int64")] for shape in ((2, 9), (1, 30))]
    assert_matches_torch(Model().eval(), *runs, dynamic_shapes=({0: Dim("batch"), 1: Dim("length")},))


@pytest.mark.parametrize("decomposed", [False, True])
def test_state_is_reported(decomposed):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(3))

        def forward(self, x):
            y = x + self.total
            self.total += x
            return y

    program = export_program(Counter(), make_floats(3))
    results = assert_program_matches(
        program.run_decompositions() if decomposed else program, lambda x: x + 1, [make_floats(3)], targets=["onnx"]
    )
    assert "reset to its saved value" in json.dumps(results["onnx"].report["notes"])


def test_training_mode_is_reported():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())
    results = assert_program_matches(
        export_program(model, make_floats(4, 3)), model[0], [make_floats(4, 3)], targets=["onnx"]
    )
    assert json.dumps(results["onnx"].report["notes"]).count("model.eval()") == 2


def test_all_unsupported_ops_are_reported_including_in_place_ops():
    @torch.library.custom_op("tests::double", mutates_args=["x"])
    def double_in_place(x: torch.Tensor) -> None:
        x *= 2

    def compute_outputs(x):
        y = x + 1
        double_in_place(y[0])
        torch.digamma(x)
        return y, torch.lgamma(x), torch.fft.rfft(x).abs()

    message = get_rejection_message(serialize_program(export_program(compute_outputs, make_floats(2, 4))), "onnx")
    assert all(op in message for op in ("tests.double", "aten.lgamma", "aten.fft_rfft")) and "digamma" not in message


def edit_archive(source, suffix, edit):
    """Recompresses the archive, applying `edit` to members whose names end in `suffix`. None deletes the member."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(source)) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            if (data := edit(old.read(name)) if name.endswith(suffix) else old.read(name)) is not None:
                new.writestr(name, data)
    return file.getvalue()


@pytest.fixture(scope="module")
def linear_archive():
    return serialize_program(export_program(nn.Linear(3, 2), make_floats(1, 3)))


@pytest.mark.parametrize(
    ("suffix", "edit", "message"),
    [
        ("weights_config.json", lambda data: None, "pickled"),
        ("weights_config.json", lambda data: data.replace(b'"use_pickle": false', b'"use_pickle": true'), "pickled"),
        ("weights_config.json", lambda data: data.replace(b'"as_int": 0', b'"as_int": 99'), "extends past its storage"),
        ("weights_config.json", lambda data: data.replace(b'"as_int": 1', b'"as_int": -1'), "invalid tensor layout"),
        ("byteorder", lambda data: b"big", "big-endian"),
        ("weight_0", lambda data: b"", "without its data"),
        ("model.json", lambda data: data[:-50], "malformed"),
        ("model.json", lambda data: data.replace(b'"nodes"', b'"knots"'), "malformed"),
        ("model.json", lambda data: data.replace(b'"major": 8', b'"major": 9'), "version 9"),
        ("model.json", lambda data: None, "no exported program"),
    ],
)
def test_corrupt_archive_is_rejected(linear_archive, suffix, edit, message):
    assert message in get_rejection_message(edit_archive(linear_archive, suffix, edit), "onnx")


def test_huge_zero_stride_weight_is_rejected(linear_archive):
    def edit_file(data):
        index = json.loads(data)
        index["config"]["bias"]["tensor_meta"] |= {"sizes": [{"as_int": 1 << 30}], "strides": [{"as_int": 0}]}
        return json.dumps(index)

    assert "expands 1 stored elements" in get_rejection_message(
        edit_archive(linear_archive, "weights_config.json", edit_file), "onnx"
    )


def test_pickled_example_input_is_not_read(linear_archive):
    assert (
        ConvertedModel(edit_archive(linear_archive, "model.pt", lambda data: b"junk"), "onnx").report["check"][
            "verdict"
        ]
        == "passed"
    )
