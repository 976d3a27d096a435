"""For each TensorRT legality rule, `inspect` reports the violation and `convert` legalizes it."""

import shlex
from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest
from harness import ConvertedModel, get_rejection_message, make_floats, make_ints
from onnx_models import check_onnx, parse_model
from tensorrt_checks import TENSORRT_VERSIONS, assert_accepted, get_notes, get_rejections

V7, V8_2, V8_6, V10 = TENSORRT_VERSIONS


def make_int64_array(*numbers):
    return np.array(numbers, "int64")


def make_float32_array(*numbers):
    return np.array(numbers, "float32")


@dataclass
class RuleCase:
    """`message` is a substring of the rejection that `inspect` reports for each version up to `last_version`."""

    message: str
    last_version: str
    graph: str
    feeds: dict
    initializers: dict = field(default_factory=dict)
    opset: int = 11

    def make_model(self):
        return parse_model("g " + self.graph, self.opset, **self.initializers)


IMAGE = {"x": make_floats(1, 2, 6, 7)}
BYTES = {"x": make_ints(1, 2, 6, 7, low=0, high=256, dtype="uint8")}
BOOLEANS = {"x": make_floats(4, 3) > 0}
EMPTY = make_float32_array()
RULES = {
    "opset": RuleCase("opset 18", V8_6, "(float[1,2,6,7] x) => (y) { y = Relu(x) }", IMAGE, opset=18),
    "missing op": RuleCase("Round needs TensorRT 8.2", V7, "(float[1,2,6,7] x) => (y) { y = Round(x) }", IMAGE),
    "uint8 input": RuleCase("outputs of u8", V8_2, "(uint8[1,2,6,7] x) => (y) { y = Cast<to=1>(x) }", BYTES),
    "uint8 data movement": RuleCase(
        "Transpose: works on uint8",
        V10,
        "(uint8[1,2,6,7] x) => (y) { t = Transpose<perm=[0,2,3,1]>(x)  y = Pad(t, pads) }",
        BYTES,
        {"pads": make_int64_array(0, 1, 0, 0, 0, 2, 1, 0)},
    ),
    "bytes wrap around": RuleCase(
        "Add: works on uint8", V10, "(uint8[1,2,6,7] x) => (y) { s = Add(x, x)  y = Cast<to=1>(s) }", BYTES, opset=14
    ),
    "floats to bytes": RuleCase(
        "Cast: works on uint8",
        V10,
        "(float[9] x) => (y) { b = Cast<to=2>(x)  y = Cast<to=1>(b) }",
        {"x": make_floats(9, low=0, high=255)},
    ),
    "int16": RuleCase(
        "element type",
        V10,
        "(int32[9] x) => (y) { s = Cast<to=5>(x)  y = Cast<to=6>(s) }",
        {"x": make_ints(9, low=-99999, high=99999)},
    ),
    "int64": RuleCase(
        "int64",
        V8_6,
        "(int64[9] x) => (y) { y = Gather(w, x) }",
        {"x": make_ints(9, dtype="int64")},
        {"w": make_floats(10)},
    ),
    "double": RuleCase(
        "inputs",
        V10,
        "(double[9] x) => (y) { s = Mul(x, x)  y = Cast<to=1>(s) }",
        {"x": make_floats(9).astype("float64")},
    ),
    "boolean concat": RuleCase(
        "Concat: TensorRT 7 does not move", V7, "(bool[4,3] x) => (y) { y = Concat<axis=0>(x, x) }", BOOLEANS
    ),
    "gathered booleans": RuleCase(
        "does not gather or scatter booleans",
        V8_2,
        "(bool[4,3] x) => (y) { y = Gather(x, i) }",
        BOOLEANS,
        {"i": make_int64_array(3, 0, 2)},
    ),
    "cast to bool": RuleCase(
        "cast to bool", V8_2, "(float[1,2,6,7] x) => (y) { r = Relu(x)  y = Cast<to=9>(r) }", IMAGE
    ),
    "integer abs": RuleCase("Abs: takes no integers", V7, "(int32[9] x) => (y) { y = Abs(x) }", {"x": make_ints(9)}),
    "integer product": RuleCase(
        "only matrices of floats",
        V10,
        "(int32[2,3,4] x) => (y) { y = MatMul(x, w) }",
        {"x": make_ints(2, 3, 4, high=9999)},
        {"w": make_ints(4, 5, high=9999)},
    ),
    "integer power": RuleCase(
        "no powers of integers",
        V10,
        "(int32[40] x, int32[40] e) => (y) { y = Pow(x, e) }",
        {"x": make_ints(40, low=-6, high=7), "e": make_ints(40, low=0, high=12, seed=1)},
        opset=13,
    ),
    "integer argmax": RuleCase(
        "ArgMax: takes no integers",
        V8_2,
        "(int32[5,9] x) => (y) { y = ArgMax<axis=1>(x) }",
        {"x": 2**30 + make_ints(5, 9)},
    ),
    "integer top k": RuleCase(
        "TopK: takes no integers",
        V8_2,
        "(int32[9] x) => (y, i) { r = Mod(x, m)  y, i = TopK(r, k) }",
        {"x": make_ints(9)},
        {"k": make_int64_array(4), "m": np.array(99, "int32")},
    ),
    "smallest k": RuleCase(
        "largest=0",
        V8_2,
        "(float[1,2,6,7] x) => (y, i) { y, i = TopK<largest=0>(x, k) }",
        IMAGE,
        {"k": make_int64_array(3)},
    ),
    "large k": RuleCase(
        "k is above",
        V10,
        "(float[5000] x) => (y, i) { y, i = TopK(x, k) }",
        {"x": make_floats(5000)},
        {"k": make_int64_array(4000)},
    ),
    "dynamic k": RuleCase(
        "k to be constant",
        V8_2,
        "(float[N] x) => (y, i) { n = Shape(x)  k = Min(n, most)  y, i = TopK(x, k) }",
        {"x": make_floats(4)},
        {"most": make_int64_array(6)},
        opset=13,
    ),
    "early axis": RuleCase(
        "last four axes", V10, "(float[3,2,2,2,2] x) => (y) { y = ArgMin(x) }", {"x": make_floats(3, 2, 2, 2, 2)}
    ),
    "argmax of a vector": RuleCase(
        "two or more axes", V10, "(float[9] x) => (y) { y = ArgMax(x) }", {"x": make_floats(9)}
    ),
    "integer resize": RuleCase(
        "resizes only floats",
        V10,
        "(int32[1,2,3,3] x) => (y) { y = Resize(x, none, scales) }",
        {"x": make_ints(1, 2, 3, 3)},
        {"none": EMPTY, "scales": make_float32_array(1, 1, 2, 2)},
    ),
    "dynamic argmax": RuleCase("static shape", V8_2, "(float[N,2,6,7] x) => (y) { y = ArgMin<axis=2>(x) }", IMAGE),
    "negative index": RuleCase(
        "negative indices", V7, "(float[N,2,6,7] x) => (y) { y = Gather(x, i) }", IMAGE, {"i": make_int64_array(-1, 0)}
    ),
    "far bound": RuleCase(
        "far outside",
        V7,
        "(float[1,2,H,7] x) => (y) { y = Slice(x, begin, end, axes) }",
        IMAGE,
        {"begin": make_int64_array(1), "end": make_int64_array(2**63 - 1), "axes": make_int64_array(2)},
    ),
    "computed weights": RuleCase(
        "constant weights",
        V8_2,
        "(float[1,2,6,7] x, float[4,1,2,3] w, float[4] b) => (y) "
        "{ y = Conv<group=2, strides=[2,1], dilations=[1,2], pads=[1,0,2,1]>(x, w, b) }",
        IMAGE | {"w": make_floats(4, 1, 2, 3), "b": make_floats(4)},
    ),
    "computed bias": RuleCase(
        "bias to be constant",
        V8_2,
        "(float[1,2,6,7] x, float[3] b) => (y) { y = ConvTranspose<strides=[2,2]>(x, w, b) }",
        IMAGE | {"b": make_floats(3)},
        {"w": make_floats(2, 3, 2, 2)},
    ),
    "uneven deconvolution": RuleCase(
        "symmetrically",
        V8_2,
        "(float[1,1,3,3,3] x) => (y) { y = ConvTranspose<pads=[0,0,0,1,0,0]>(x, w) }",
        {"x": make_floats(1, 1, 3, 3, 3)},
        {"w": make_floats(1, 2, 2, 2, 2)},
    ),
    "dilated pool": RuleCase(
        "dilated", V10, "(float[1,2,6,7] x) => (y) { y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x) }", IMAGE
    ),
    "uneven average": RuleCase(
        "symmetrically",
        V8_2,
        "(float[1,2,6,7] x) => (y) { y = AveragePool<kernel_shape=[3,3], pads=[1,0,0,2]>(x) }",
        IMAGE,
    ),
    "resize form": RuleCase(
        "lacks this resize mode",
        V7,
        '(float[1,2,6,7] x) => (y) { y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">'
        "(x, none, none, sizes) }",
        IMAGE,
        {"none": EMPTY, "sizes": make_int64_array(1, 2, 9, 10)},
    ),
    "computed scales": RuleCase(
        "constant scales",
        V8_2,
        "(float[1,2,6,7] x) => (y) { scales = Concat<axis=0>(a, b)  y = Resize(x, none, scales) }",
        IMAGE,
        {"none": EMPTY, "a": make_float32_array(1, 1), "b": make_float32_array(2, 2)},
    ),
    "inexact scale": RuleCase(
        "ratio of the dimensions",
        V10,
        '(float[1,2,6,7] x) => (y) { y = Resize<mode="linear">(x, none, scales) }',
        IMAGE,
        {"none": EMPTY, "scales": make_float32_array(1, 1, 1.7, 0.6)},
    ),
    "mirrored pad": RuleCase(
        "last two axes",
        V7,
        '(float[1,2,6,7] x) => (y) { y = Pad<mode="reflect">(x, pads) }',
        IMAGE,
        {"pads": make_int64_array(0, 1, 2, 0, 0, 0, 1, 3)},
    ),
    "negative pad": RuleCase(
        "negative amounts",
        V10,
        "(float[1,2,6,7] x) => (y) { y = Pad(x, pads) }",
        IMAGE,
        {"pads": make_int64_array(0, 0, -1, 0, 0, 0, 1, -2)},
    ),
    "adding scatter": RuleCase(
        "no reduction",
        V10,
        '(float[4] x, float[3] u) => (y) { y = ScatterND<reduction="add">(x, i, u) }',
        {"x": make_floats(4), "u": make_floats(3)},
        {"i": make_int64_array(1, 3, 1).reshape(3, 1)},
        opset=16,
    ),
    "branch": RuleCase(
        "computed condition",
        V7,
        "(bool c, float[1,2,6,7] x) => (y) { y = If(c) <then_branch = t () => (float[1,2,6,7] a) { a = Relu(x) }, "
        "else_branch = e () => (float[1,2,6,7] b) { b = Neg(x) }> }",
        IMAGE | {"c": np.array(False)},
    ),
    "early exit": RuleCase(
        "only counted loops",
        V7,
        "(float x) => (y) { y = Loop(trips, yes, x) <body = b (int64 i, bool c, float v) => (bool more, float w) "
        "{ w = Add(v, v)  more = Less(w, limit) }> }",
        {"x": np.array(1.5, "float32")},
        {"trips": np.array(20), "yes": np.array(True), "limit": np.array(100, "float32")},
    ),
    "iteration number": RuleCase(
        "no iteration index",
        V7,
        "(float[5] x) => (y) { y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[5] v) => (bool d, float[5] w) "
        "{ d = Identity(c)  f = Cast<to=1>(i)  s = Sin(f)  w = Add(s, v) }> }",
        {"x": make_floats(5)},
        {"trips": np.array(300), "yes": np.array(True)},
    ),
    "reducing loop": RuleCase(
        "in its body",
        V7,
        "(float[5] x) => (y) { y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[5] v) => (bool d, float[5] w) "
        "{ d = Identity(c)  m = ReduceMean(v)  s = Sin(v)  w = Add(s, m) }> }",
        {"x": make_floats(5)},
        {"trips": np.array(300), "yes": np.array(True)},
    ),
}
# The first version that has the op. Older versions report a missing op instead of the attribute violation.
FIRST_VERSION = {"adding scatter": V8_2}


@pytest.mark.parametrize("name", RULES)
def test_violation_is_reported_and_legalized(name):
    rule = RULES[name]
    model = rule.make_model()
    first, last = TENSORRT_VERSIONS.index(FIRST_VERSION.get(name, V7)), TENSORRT_VERSIONS.index(rule.last_version)
    for i, target in list(enumerate(TENSORRT_VERSIONS))[first : last + 2]:
        matches = [text for text in get_rejections(model.SerializeToString(), target) if rule.message in text]
        assert bool(matches) == (i <= last), target
        assert all(text.endswith("convert fixes this") for text in matches)
    for converted in check_onnx(model, rule.feeds, targets=TENSORRT_VERSIONS).values():
        assert_accepted(converted)


NMS_GRAPH = """g (float[1,3000,4] boxes, float[1,2,3000] scores) => (rows) {
    rows = NonMaxSuppression(boxes, scores, most, overlap) }"""


def make_nms_model():
    return parse_model(NMS_GRAPH, 11, most=make_int64_array(5), overlap=make_float32_array(0.5))


def test_nms_is_decomposed_where_tensorrt_nms_is_inexact():
    source = make_nms_model()
    messages = "\n".join(get_rejections(source.SerializeToString(), V10))
    assert "best 5000 scores" in messages and "without a score threshold" in messages
    feeds = {"boxes": make_floats(1, 3000, 4), "scores": make_floats(1, 2, 3000, low=-2, high=-1)}
    for converted in check_onnx(source, feeds, targets=(V8_6, V10)).values():
        assert "NonMaxSuppression" not in converted.ops
        assert "often fail to build" in get_notes(converted)
        assert_accepted(converted)


def test_data_dependent_output_is_compacted_by_the_last_op():
    graph = "g (float[200] x) => (y) { big = Less(zero, x)  kept = Compress(x, big)  y = CumSum(kept, axis) }"
    source = parse_model(graph, zero=np.array(0, "float32"), axis=np.array(0))
    runs = [{"x": make_floats(200)}, {"x": make_floats(200, high=-1)}, {"x": make_floats(200, low=1)}]
    results = check_onnx(source, *runs, targets=(V8_6, V10))
    for converted in results.values():
        assert converted.ops[-1] == "Gather" and "CumSum" not in converted.ops
        assert_accepted(converted)
    assert "NonZero" in results[V8_6].ops and "NonZero" not in results[V10].ops


def test_per_class_ops_are_fused_horizontally():
    def make_class_nodes(i):
        return f"""s{i} = Slice(x, n{i}, n{i + 1}, n1)  v{i} = Reshape(s{i}, flat)  m{i} = Less(t{i}, v{i})
                   w{i} = Where(m{i}, v{i}, t0)  r{i} = Slice(rows, n{i}, n{i + 1})  y{i} = Gather(w{i}, r{i})"""

    classes = range(1, 13)
    body = " ".join(map(make_class_nodes, classes)) + f" y = Concat<axis=1>({', '.join(f'y{i}' for i in classes)})"
    initializers = {f"n{i}": make_int64_array(i) for i in range(14)} | {
        f"t{i}": np.array(i / 9 - 1, "float32") for i in range(13)
    }
    source = parse_model(
        "g (float[20,13] x, int32[14,5] rows) => (y) {" + body + "}", flat=make_int64_array(-1), **initializers
    )
    feeds = {"x": make_floats(20, 13), "rows": make_ints(14, 5, low=-20, high=20)}
    for converted in check_onnx(source, feeds, targets=(V7, V10)).values():
        assert converted.ops.count("Gather") == 1


def test_shape_tensor_input_needs_no_profile():
    source = parse_model("g (float[3] x, int64[1] n) => (y) { y = Tile(x, n) }")
    assert_accepted(check_onnx(source, {"x": make_floats(3), "n": make_int64_array(2)}, targets=(V10,))[V10])


def test_single_step_lstm_is_unrolled():
    graph = "g (float[1,1,4] x, float[1,1,4] h) => (y) { y = LSTM<hidden_size=4>(x, w, w, , , h, h) }"
    source = parse_model(graph, w=make_floats(1, 16, 4))
    converted = check_onnx(source, {"x": make_floats(1, 1, 4), "h": make_floats(1, 1, 4, seed=1)}, targets=(V10,))[V10]
    assert "LSTM" not in converted.ops


def test_unfixable_violation_is_reported_by_inspect_and_convert():
    source = make_nms_model().SerializeToString()
    assert get_rejections(source, V7) == ["NonMaxSuppression needs TensorRT 8.0; convert cannot fix this"]
    assert "no data-dependent dimensions" in get_rejection_message(source, V7)


def test_unknown_op_makes_only_downstream_legalization_unknown():
    source = parse_model("g (float[4] x) => (y) { a = Round(x)  b = my.Secret(a)  y = Sign(b) }", 11)
    assert get_rejections(source.SerializeToString(), V7) == [
        "Round needs TensorRT 8.2; convert fixes this",
        "Secret is in no TensorRT, which looks for a plugin of that name; convert cannot fix this",
        "Sign needs TensorRT 8.2; whether convert fixes this shows once the errors are resolved",
    ]


def test_loop_with_growing_state_is_unrolled():
    graph = """g (float[16] x) => (y) { n, y = Loop("", yes, size, x)
        <body = b (int64 i, bool c, int64[1] m, float[N] v) => (bool more, int64[1] half, float[M] w)
        { half = Div(m, two)  part = Slice(x, zero, half)  w = Concat<axis=0>(v, part)
          left = Squeeze(half)  more = Less(one, left) }> }"""
    source = parse_model(
        graph,
        yes=np.array(True),
        size=make_int64_array(16),
        two=make_int64_array(2),
        zero=make_int64_array(0),
        one=np.array(1),
    )
    for converted in check_onnx(source, {"x": make_floats(16)}, targets=(V7, V10)).values():
        assert converted.report["outputs"][0]["shape"] == [31]
        assert_accepted(converted)


UNBOUNDED_LOOP = """g (float[1] x) => (y, rows) { y, rows = Loop("", yes, x)
    <body = b (int64 i, bool c, float[1] v) => (bool more, float[1] w, float[1] row)
    { w = Add(v, v)  row = Identity(w)  top = ReduceMax<keepdims=0>(w)  more = Less(top, limit) }> }"""


def test_scan_output_without_trip_count_is_not_truncated_at_1024():
    source = parse_model(UNBOUNDED_LOOP, 11, yes=np.array(True), limit=np.array(99, "float32")).SerializeToString()
    assert any("1024 rows" in text and "cannot fix" in text for text in get_rejections(source, V10))
    assert "must keep its shape" in get_rejection_message(source, V10)


@pytest.mark.parametrize(
    ("graph", "initializers", "target", "reason"),
    [
        ("(int64[3] x) => (y) { y = Mul(x, big) }", {"big": make_int64_array(2**40)}, V8_6, "--allow-narrowing"),
        ("(float[1] x) => (y) { y = Expand(x, big) }", {"big": make_int64_array(2**16, 2**15)}, V10, "fewer than 2^31"),
        ("(float[2,2,2,2,2,2,2,2,2] x) => (y) { y = Relu(x) }", {}, V10, "maximum rank is 8"),
        (
            "(float[1,1,2,2,2,2] x) => (y) { y = MaxPool<kernel_shape=[2,2,2,2]>(x) }",
            {},
            V10,
            "at most three axes",
        ),
        (
            "(float[N] x) => (y) { n = Shape(x)  f = Cast<to=1>(n)  r = Sqrt(f)  k = Cast<to=7>(r)  y = Tile(x, k) }",
            {},
            V8_2,
            "--input NAME=SHAPE",
        ),
    ],
)
def test_exceeded_limit_is_rejected_with_reason(graph, initializers, target, reason):
    assert reason in get_rejection_message(parse_model("g " + graph, 13, **initializers).SerializeToString(), target)


def test_changed_io_types_are_reported():
    source = parse_model("g (uint8[3] x, int64[3] n) => (y, m) { y = Add(x, x)  m = Add(n, n) }", 14)
    types = {}
    for target in TENSORRT_VERSIONS:
        converted = ConvertedModel(source.SerializeToString(), target, "--allow-narrowing")
        types[target] = [tensor["dtype"] for tensor in converted.report["inputs"] + converted.report["outputs"]]
        assert ("no u8 inputs or outputs" in get_notes(converted)) == (target in (V7, V8_2))
        assert ("no i64 inputs or outputs" in get_notes(converted)) == (target != V10)
    assert types == {V7: ["f32", "i32"] * 2, V8_2: ["f32", "i32"] * 2, V8_6: ["u8", "i32"] * 2, V10: ["u8", "i64"] * 2}


def test_old_versions_get_no_boolean_constants():
    source = parse_model("g (float[4] x, float[4] z) => (y) { y = Where(mask, x, z) }", 11, mask=make_floats(4) > 0)
    for converted in check_onnx(
        source, {"x": make_floats(4), "z": make_floats(4, seed=1)}, targets=(V7, V8_2)
    ).values():
        initializers = onnx.load_from_string(converted.bytes).graph.initializer
        assert initializers and onnx.TensorProto.BOOL not in [tensor.data_type for tensor in initializers]


def get_trtexec_arguments(graph, target, **initializers):
    model = parse_model("g " + graph, 13, **initializers)
    model.graph.input[0].name = model.graph.node[0].input[0] = "my image:0"
    converted = ConvertedModel(model.SerializeToString(), target)
    assert_accepted(converted)
    return shlex.split(converted.report["trtexec"])[3:]


def test_trtexec_command_has_valid_shape_ranges():
    assert get_trtexec_arguments("(float[1,3] x) => (y) { y = Relu(x) }", V10) == []
    assert get_trtexec_arguments("(float[1,3] x) => (y) { y = Relu(x) }", V7) == ["--explicitBatch", "--workspace=1024"]
    assert get_trtexec_arguments("(float[N,C,H,W] x) => (y) { y = Conv(x, w) }", V10, w=make_floats(2, 3, 1, 1)) == [
        "--minShapes='my image:0':1x3x128x128",
        "--optShapes='my image:0':1x3x256x256",
        "--maxShapes='my image:0':8x3x512x512",
    ]
    one_image = get_trtexec_arguments(
        "(float[N,4] x) => (y) { y = Reshape(x, shape) }", V10, shape=make_int64_array(2, 2)
    )
    assert one_image[-1] == "--maxShapes='my image:0':1x4"
