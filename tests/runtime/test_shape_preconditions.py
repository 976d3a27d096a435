"""Input shapes that the source rejects stay errors: at run time, or at conversion if --input fixes them."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from harness import (
    FORMATS,
    TARGETS,
    ConvertedModel,
    assert_outputs_close,
    get_rejection_message,
    make_floats,
    run_litert,
    run_tensorferry,
)
from onnx_models import parse_model
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from torch.export import Dim
from torch_models import FunctionModule, assert_matches_torch, export_program, run_torch, serialize_program, to_tensors

RUNTIME_ERRORS = (Fail, InvalidArgument, RuntimeException, RuntimeError)


def run_converted(converted, arrays):
    return converted.run({tensor["name"]: x for tensor, x in zip(converted.report["inputs"], arrays, strict=True)})


def assert_fails_at_run_time(converted, arrays):
    feeds = {tensor["name"]: x for tensor, x in zip(converted.report["inputs"], arrays, strict=True)}
    with pytest.raises(RUNTIME_ERRORS):
        run_litert(converted.bytes, feeds) if converted.target == "litert" else converted.run(feeds)


def assert_accepts_same_shapes(program, runs, targets=FORMATS):
    """The conversions match the exported program where it runs, and fail where it fails. Both must occur."""
    module, source = program.module(), serialize_program(program)
    conversions = [ConvertedModel(source, target) for target in targets]
    rejected_count = 0
    for arrays in runs:
        try:
            outputs = run_torch(module, arrays)
        except (AssertionError, RuntimeError):
            rejected_count += 1
            for converted in conversions:
                assert_fails_at_run_time(converted, arrays)
        else:
            for converted in conversions:
                assert_outputs_close(run_converted(converted, arrays), outputs, converted.target)
    assert 0 < rejected_count < len(runs)


def slice_prefix(x):
    return x[: int(x.shape[0] * 0.75)]


def convert_with_inputs(directory, program, *inputs):
    (directory / "model.pt2").write_bytes(serialize_program(program))
    flags = [argument for text in inputs for argument in ("--input", text)]
    return run_tensorferry("convert", "model.pt2", "-o", "out.onnx", *flags, cwd=directory)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[: int(x.shape[0] * 0.7)],
        lambda x: x * int(x.shape[0] ** 0.5),
        lambda x: x * int(x.shape[0] // 7 * 7),
        lambda x: x * (2 if x.shape[0] % 3 == 2 else 3),
        lambda x: x > 0 if x.shape[0] / 3 > 2.5 and x.shape[0] != 9 else x,
        lambda x: x * int(math.ceil(x.shape[0] / 6)),
    ],
    ids=["inexact_factor", "square_root", "floor_division", "remainder", "comparisons", "ceiling"],
)
def test_guard_is_checked_at_run_time(function):
    program = export_program(function, make_floats(20, 3), dynamic_shapes=({0: Dim.AUTO},))
    assert_accepts_same_shapes(program, [[make_floats(length, 3)] for length in range(2, 32)])


def test_guard_is_checked_on_every_target():
    program = export_program(slice_prefix, make_floats(20, 3), dynamic_shapes=({0: Dim.AUTO},))
    assert_accepts_same_shapes(program, [[make_floats(length, 3)] for length in range(18, 24)], TARGETS)


def test_ranges_and_derived_dimensions_are_checked():
    half = Dim("half", min=3, max=6)
    program = export_program(
        lambda x, y: x.sum() + y, make_floats(9), make_floats(4), dynamic_shapes=({0: 2 * half + 1}, {0: half})
    )
    assert_accepts_same_shapes(
        program, [[make_floats(2 * n + extra), make_floats(n)] for n in range(2, 8) for extra in (1, 2)]
    )


@pytest.mark.parametrize("option", ["prefer_deferred_runtime_asserts_over_guards", "strict"])
def test_assertion_nodes_and_strict_guards_are_checked(option):
    def compute_output(x):
        torch._check(x.shape[0] % 4 == 0)
        return x * 2

    program = torch.export.export(
        FunctionModule(compute_output),
        to_tensors([make_floats(8)]),
        dynamic_shapes=[({0: Dim.AUTO},)],
        **{option: True},
    )
    assert_accepts_same_shapes(program, [[make_floats(length)] for length in range(2, 13)])


def test_guards_resolve_inputs_in_containers_and_keywords():
    class Model(torch.nn.Module):
        def forward(self, Batch, **options):
            return slice_prefix(Batch["a.b"][1]).sum() + Batch["a.b"][0] + slice_prefix(options["Mask"]).sum()

    first, second, mask = to_tensors([make_floats(2), make_floats(8), make_floats(12)])
    axes = {"Batch": {"a.b": [None, {0: Dim.AUTO}]}, "Mask": {0: Dim.AUTO}}
    program = torch.export.export(Model(), ({"a.b": [first, second]},), {"Mask": mask}, dynamic_shapes=axes)
    converted = ConvertedModel(serialize_program(program), "onnx")
    run_converted(converted, [make_floats(2), make_floats(9), make_floats(13)])
    for lengths in ((2, 10, 13), (2, 9, 14)):
        assert_fails_at_run_time(converted, [make_floats(length) for length in lengths])


def test_convolution_guards_reduce_to_lower_bounds():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3, 2), torch.nn.MaxPool2d(2), torch.nn.Flatten(2))
    program = export_program(model, make_floats(2, 2, 32, 40), dynamic_shapes=[{0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}])
    assert_accepts_same_shapes(program, [[make_floats(1, 2, height, 12)] for height in range(5, 12)])
    assert ConvertedModel(serialize_program(program), "onnx").ops.count("Less") == 2


@pytest.mark.parametrize("target", FORMATS)
def test_squeeze_of_dynamic_batch_fails_at_1(target):
    program = export_program(lambda x: x.squeeze(0).softmax(1), make_floats(3, 4, 5), dynamic_shapes=({0: Dim.AUTO},))
    converted = ConvertedModel(serialize_program(program), target)
    assert_outputs_close(
        run_converted(converted, [make_floats(2, 4, 5)]), run_torch(program.module(), [make_floats(2, 4, 5)])
    )
    assert_fails_at_run_time(converted, [make_floats(1, 4, 5)])


def test_valid_batch_of_1_needs_no_check():
    def compute_output(x):
        return F.relu(x).squeeze().view(-1, 4)

    results = assert_matches_torch(
        compute_output, [make_floats(3, 4, 1)], [make_floats(1, 4, 1)], dynamic_shapes=({0: Dim.AUTO},)
    )
    assert results["onnx"].ops == ["Relu", "Reshape"]


def test_static_shape_is_checked_at_conversion(tmp_path):
    program = export_program(slice_prefix, make_floats(20, 3), dynamic_shapes=({0: Dim.AUTO},))
    assert ConvertedModel(serialize_program(program), "onnx", "--input", "x_0=21,3").ops == ["Slice"]
    process = convert_with_inputs(tmp_path, program, "x_0=24,3")
    assert process.returncode == 2 and "math.trunc(0.75" in process.stderr


def test_fixing_a_dimension_fixes_derived_dimensions(tmp_path):
    half = Dim("half")
    program = export_program(
        lambda x, y: x.sum() + y, make_floats(8), make_floats(4), dynamic_shapes=({0: 2 * half}, {0: half})
    )
    for flag in ("x_0=10", "x_1=5"):
        inputs = ConvertedModel(serialize_program(program), "onnx", "--input", flag).report["inputs"]
        assert {tensor["name"]: tensor["shape"] for tensor in inputs} == {"x_0": [10], "x_1": [5]}
    assert convert_with_inputs(tmp_path, program, "x_0=9").returncode == 2


def test_unsupported_guard_needs_static_shapes():
    def compute_output(x):
        return x * (2 if x.shape[0] * 0.7 > x.shape[1] else 3)

    source = serialize_program(
        export_program(compute_output, make_floats(9, 4), dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO},))
    )
    assert "--input" in get_rejection_message(source, "onnx")
    converted = ConvertedModel(source, "onnx", "--input", "x_0=12,5")
    assert_outputs_close(
        run_converted(converted, [make_floats(12, 5)]), run_torch(compute_output, [make_floats(12, 5)])
    )


def test_runtime_check_is_preserved_by_quantization_and_reconversion():
    torch.manual_seed(0)
    source = serialize_program(
        export_program(torch.nn.Linear(64, 32), make_floats(2, 64), dynamic_shapes=[{0: Dim("batch", max=4)}])
    )
    for converted in (
        ConvertedModel(source, "litert", "--quantize", "dynamic"),
        ConvertedModel(ConvertedModel(source, "onnx").bytes, "litert", "--no-verify"),
    ):
        run_converted(converted, [make_floats(4, 64)])
        assert_fails_at_run_time(converted, [make_floats(5, 64)])


def test_trtexec_shapes_satisfy_constraints():
    axes = {0: Dim("batch", min=3, max=5), 1: 14 * Dim("patches", min=3, max=9), 2: Dim("length", min=600)}
    source = serialize_program(export_program(torch.relu, make_floats(3, 56, 700), dynamic_shapes=(axes,)))
    line = ConvertedModel(source, "tensorrt").report["trtexec"]
    shapes = [tuple(map(int, shape)) for shape in re.findall(r"Shapes=x_0:(\d+)x(\d+)x(\d+)", line)]
    assert shapes[0] == (3, 42, 600) and shapes[2] == (5, 126, 2400) and shapes[1][1] % 14 == 0


@pytest.mark.parametrize("target", FORMATS)
def test_onnx_squeeze_of_dynamic_dimension_requires_1(target):
    model = parse_model(
        "main (float[N,L] x) => (float[L] y) { axes = Constant<value_ints=[0]>() y = Squeeze(x, axes) }"
    )
    converted = ConvertedModel(model.SerializeToString(), target)
    assert_outputs_close(run_converted(converted, [make_floats(1, 5)]), [make_floats(1, 5)[0]])
    assert_fails_at_run_time(converted, [make_floats(2, 5)])


def test_fixing_a_shape_keeps_unused_inputs():
    source = serialize_program(
        export_program(lambda x, y: x * 2, make_floats(2, 3), make_floats(4), dynamic_shapes=({0: Dim.AUTO}, None))
    )
    inputs = ConvertedModel(source, "onnx", "--input", "x_0=5,3").report["inputs"]
    assert [tensor["name"] for tensor in inputs] == ["x_0", "x_1"]


def test_guards_that_follow_from_a_modulus_are_proved():
    program = export_program(
        lambda x: F.pixel_unshuffle(x, 2), make_floats(1, 2, 8, 12), dynamic_shapes=({2: Dim.AUTO, 3: Dim.AUTO},)
    )
    assert_accepts_same_shapes(program, [[make_floats(1, 2, height, 6)] for height in range(4, 9)])
    assert ConvertedModel(serialize_program(program), "onnx").ops.count("Less") <= 4
