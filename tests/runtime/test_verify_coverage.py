"""Verification covers every channel and several sizes, is rarely inconclusive, and stays within its limits."""

import json

import numpy as np
import pytest
from harness import ConvertedModel, get_rejection_message, make_floats, run_tensorferry
from onnx_models import parse_model


def build_model(graph, **initializers):
    return parse_model(graph, **initializers).SerializeToString()


def get_verification_result(source, target="litert"):
    verification = ConvertedModel(source, target).report["check"]
    assert verification["verdict"] == "passed"
    return verification


@pytest.fixture
def verify_pair(tmp_path):
    def run_verify(source, converted, *arguments):
        (tmp_path / "source").write_bytes(source)
        (tmp_path / "converted").write_bytes(converted)
        result = run_tensorferry("verify", "source", "converted", "--json", *arguments, cwd=tmp_path)
        return json.loads(result.stdout)["check"]

    return run_verify


@pytest.mark.parametrize("row_count", [1, 50])
@pytest.mark.parametrize("permutation", [[0, 1, 2], [0, 2, 1], [2, 1, 0]])
def test_pixel_coordinates_do_not_hide_a_wrong_score(verify_pair, row_count, permutation):
    def build_head(score_gain):
        graph = f"""main (float[1,{row_count},8] x) => (float[?,?,?] y) {{
            logits = MatMul (x, w)  unit = Sigmoid (logits)  rows = Mul (unit, scales)
            y = Transpose <perm={permutation}> (rows) }}"""
        return build_model(graph, w=make_floats(8, 15) / 2, scales=np.float32([640] * 14 + [score_gain]))

    assert verify_pair(build_head(1), ConvertedModel(build_head(1), "litert").bytes)["verdict"] == "passed"
    assert verify_pair(build_head(1), build_head(0.9))["verdict"] == "failed"


@pytest.mark.parametrize("mask", [np.arange(12) > 1, np.triu(np.ones((12, 12)), 1) + np.eye(12, k=-11)])
@pytest.mark.parametrize("mask_value", [-1e4, -1e9, -3e38])
def test_mask_does_not_hide_wrong_logits(verify_pair, mask, mask_value):
    def build_logits(gain):
        graph = f"main (float[{len(np.atleast_2d(mask))},8] x) => (float[?,12] y) {{ y = Gemm (x, w, mask) }}"
        return build_model(graph, w=make_floats(8, 12) * np.float32(gain), mask=np.float32(mask * mask_value))

    assert verify_pair(build_logits(1), ConvertedModel(build_logits(1), "litert").bytes)["verdict"] == "passed"
    assert verify_pair(build_logits(1), build_logits(1.02))["verdict"] == "failed"


def test_pixel_coordinates_do_not_hide_a_wrong_score_in_detection_rows(verify_pair):
    def build_detector(score_gain):
        graph = """main (float[60,5] x) => (float[20,5] y) {
            scores = Gather <axis=1> (x, four)  top, indices = TopK (scores, k)
            rows = Gather (x, indices)  unit = Sigmoid (rows)  y = Mul (unit, scales) }"""
        return build_model(graph, four=np.int64(4), k=np.int64([20]), scales=np.float32([1280] * 4 + [score_gain]))

    assert verify_pair(build_detector(1), build_detector(0.9))["verdict"] == "failed"


def test_channel_of_rounding_errors_is_no_mismatch(verify_pair):
    """Half of the channels are zero up to rounding error, which depends on the summation order."""
    weights = make_floats(32, 8) * 300
    weights[16:, ::2] = -weights[:16, ::2]

    def build_projection(order):
        graph = """main (float[40,16] x) => (float[40,8] y) {
            twice = Concat <axis=1> (x, x)  ordered = Gather <axis=1> (twice, order)  y = MatMul (ordered, w) }"""
        return build_model(graph, order=order, w=weights[order])

    assert verify_pair(build_projection(np.arange(32)), build_projection(np.arange(32)[::-1]))["verdict"] == "passed"


def build_pooling(attributes):
    graph = f"""main (float[N,2,H,W] x) => (float[?,2,?,?] y) {{
        y = MaxPool <kernel_shape=[3,3], strides=[2,2], {attributes}> (x) }}"""
    return build_model(graph)


def test_each_dynamic_dimension_is_odd_even_and_one():
    verification = get_verification_result(build_pooling('auto_pad="SAME_UPPER"'))
    shapes = np.array([inputs[0]["shape"] for inputs in [verification["inputs"], *verification["other_inputs"]]])
    for sizes in shapes.T[[0, 2, 3]]:
        assert {"one" if size == 1 else size % 2 for size in sizes} == {"one", 0, 1}


@pytest.mark.parametrize("has_data", [False, True])
def test_mismatch_at_even_sizes_is_found(verify_pair, tmp_path, has_data):
    np.save(tmp_path / "x.npy", make_floats(1, 2, 9, 9))
    arguments = ["--data=x.npy"] if has_data else []
    verification = verify_pair(build_pooling('auto_pad="SAME_UPPER"'), build_pooling("pads=[1,1,1,1]"), *arguments)
    assert verification["verdict"] == "failed"


def test_size_that_only_the_converted_model_rejects_is_a_mismatch(verify_pair):
    source = build_model("main (float[N,4] x) => (float[?,4] y) { y = Neg (x) }")
    graph = """main (float[N,4] x) => (float[?,4] y) {
        pairs = Reshape (x, wide)  negated = Neg (pairs)  y = Reshape (negated, narrow) }"""
    paired = build_model(graph, wide=np.int64([-1, 8]), narrow=np.int64([-1, 4]))
    assert verify_pair(source, paired)["verdict"] == "failed"
    assert verify_pair(paired, source)["verdict"] == "passed"


@pytest.mark.parametrize(
    "indices",
    ["Sub (ids, offset)", "Sub (offset, ids)", "Add (ids, offset)", "Div (shifted, ten)"],
)
def test_index_range_is_derived_through_arithmetic(indices):
    graph = f"""main (int64[2,9] ids) => (float[2,9,3] y) {{
        shifted = Sub (ids, offset)  indices = {indices}  y = Gather (table, indices) }}"""
    get_verification_result(
        build_model(graph, offset=np.int64(10**8 + 1), ten=np.int64(10), table=make_floats(7, 3)), "onnx"
    )


def test_compared_constants_occur_in_inputs(verify_pair):
    def build_mask(token):
        graph = """main (int64[40] ids) => (int64[40] y) {
            is_token = Equal (ids, token)  y = Where (is_token, zero, ids) }"""
        return build_model(graph, token=np.int64(token), zero=np.int64(0))

    assert verify_pair(build_mask(50256), build_mask(50257))["verdict"] == "failed"


@pytest.mark.parametrize(
    "graph",
    [
        "main (float[2,3,7] x, int64[2] shape) => (float[?,?] y) { y = Reshape (x, shape) }",
        "main (float[5] a, float[5] b) => (bool[5] y) { y = Equal (a, b) }",
        "main (float[5] x) => (bool[5] y) { y = IsNaN (x) }",
        "main (float[3,3] x) => (int64[2] y) { y = Shape (x) }",
        "main (float[0,3] x) => (float[0,3] y) { y = Neg (x) }",
        "main (float[3] x) => (float[3] y) { y = Sub (x, x) }",
        "main () => (float[2] y) { y = Constant <value = float[2] {1, 1}> () }",
    ],
)
def test_special_inputs_and_constant_outputs_are_verified(graph):
    get_verification_result(build_model(graph), "onnx")


def test_high_rank_shape_input_gets_small_dimensions():
    """The reshape needs size[0] == 3, and one run with large dimensions would use up the search budget."""
    graph = """main (float[3,1] x, int64[5] size) => (float[?,?,?,?] y) {
        batch = Slice (size, zero, one)  volume = Slice (size, two, five)  ones = Expand (unit, volume)
        row = Reshape (ones, flat)  product = MatMul (x, row)  positive = Max (batch, one)
        shape = Concat <axis=0> (positive, volume)  y = Reshape (product, shape) }"""
    bounds = {name: np.int64([i]) for name, i in {"zero": 0, "one": 1, "two": 2, "five": 5}.items()}
    get_verification_result(build_model(graph, unit=np.float32([1]), flat=np.int64([1, -1]), **bounds), "onnx")


def test_weights_that_no_input_reaches_are_inconclusive():
    graph = """main (float[2,4] x) => (float[2,4] y) {
        shifted = Sub (x, large)  dead = Relu (shifted)  y = MatMul (dead, w) }"""
    message = get_rejection_message(build_model(graph, large=np.float32(1e6), w=make_floats(4, 4)), "litert")
    assert "Not verified" in message and "--data" in message and "--no-verify" in message


def test_chaotic_model_is_compared_layer_by_layer(verify_pair):
    def build_chain(order, last_gain=1):
        layers = " ".join(
            f"p{i} = Gather <axis=1> (x{i}, order)  s{i} = MatMul (p{i}, {'last' if i == 39 else 'w'})"
            f"  x{i + 1} = Sin (s{i})"
            for i in range(40)
        )
        weights = make_floats(16, 16)[order]
        graph = f"main (float[4,16] x0) => (float[4,16] x40) {{ {layers} }}"
        return build_model(graph, order=order, w=weights, last=weights * np.float32(last_gain))

    forward, backward = np.arange(16), np.arange(16)[::-1]
    verification = verify_pair(build_chain(forward), build_chain(backward))
    assert verification["verdict"] == "passed" and "numerically unstable" in verification["remark"]
    assert verify_pair(build_chain(forward), build_chain(backward, 1.01))["verdict"] != "passed"


def test_memory_limit_is_inconclusive_and_dynamic_sizes_stay_below_it():
    def build_outer_product(length):
        graph = f"""main (float[{length}] x) => (float[?] y) {{
            rows = Unsqueeze (x, one)  square = Mul (rows, x)  planes = Unsqueeze (square, two)
            cube = Mul (planes, w)  y = ReduceMax <axes=[1,2], keepdims=0> (cube) }}"""
        return build_model(graph, one=np.int64([1]), two=np.int64([2]), w=make_floats(40_000))

    message = get_rejection_message(build_outer_product(200), "onnx")
    assert "resource limit" in message and "--no-verify" in message
    assert get_verification_result(build_outer_product("N"), "onnx")["inputs"][0]["shape"][0] < 75


def test_loop_writes_its_output_rows_in_place():
    """Copying the 23 MiB output in each iteration would exceed the step limit."""
    graph = """main (float[6000,1,2] x) => (float[6000,1,1,1024] y) { y = RNN <hidden_size=1024> (x, w, r) }"""
    get_verification_result(build_model(graph, w=make_floats(1, 1024, 2), r=make_floats(1, 1024, 1024) / 128))


@pytest.mark.parametrize("target", ["tensorrt", "litert"])
def test_lowered_score_threshold_leaves_an_equal_iou_threshold_unchanged(target):
    """No score reaches 0.7, and the boxes overlap enough for the IoU threshold to matter."""
    graph = """main (float[1,40,4] offsets, float[1,1,40] logits) => (int64[?,3] selected) {
        unit = Sigmoid (offsets)  boxes = Add (unit, corners)  raw = Sigmoid (logits)  scores = Mul (raw, gain)
        selected = NonMaxSuppression (boxes, scores, count, threshold, threshold) }"""
    constants = {"corners": np.float32([0, 0, 1, 1]), "gain": np.float32(0.1), "threshold": np.float32([0.7])}
    verification = get_verification_result(build_model(graph, count=np.int64([20]), **constants), target)
    assert "lower" in verification["remark"]
