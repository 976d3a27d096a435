"""Verification has no false positives or vacuous passes, and localizes each injected error to its node."""

import json
import os

import numpy as np
import pytest
from harness import ConvertedModel, make_floats, make_ints, run_onnx, run_tensorferry
from onnx_models import parse_model
from PIL import Image
from tf_models import build_graph_def, tf


def build_model(graph, **initializers):
    return parse_model(graph, **initializers).SerializeToString()


@pytest.fixture
def run_verify(tmp_path):
    def verify_pair(source, converted, *arguments):
        (tmp_path / "source").write_bytes(source)
        (tmp_path / "converted").write_bytes(converted)
        process = run_tensorferry("verify", "source", "converted", "--json", *arguments, cwd=tmp_path)
        verification = json.loads(process.stdout).get("check")
        assert verification, process.stdout
        assert (process.returncode, verification["code"]) == {
            "passed": (0, None),
            "inconclusive": (1, "verification-inconclusive"),
            "failed": (3, "verification-mismatch"),
        }[verification["verdict"]]
        assert "<option:" not in process.stdout
        return verification

    return verify_pair


WEIGHTS = {f"w{i}": make_floats(6, 6, 3, 3, seed=i) / 8 for i in range(4)}


def build_network(pads="1,1,1,1", alpha=0.1, mode="nearest", **changed):
    graph = f"""main (float[1,6,12,12] x) => (float[1,6,24,24] y) {{
        c0 = Conv <pads=[1,1,1,1]> (x, w0)   r0 = Relu (c0)
        c1 = Conv <pads=[{pads}]> (r0, w1)   r1 = LeakyRelu <alpha={alpha}> (c1)
        c2 = Conv <pads=[1,1,1,1]> (r0, w2)  sum = Add (r1, c2)
        up = Resize <mode="{mode}"> (sum, , scales)
        y = Conv <pads=[1,1,1,1]> (up, w3) }}"""
    return build_model(graph, scales=np.float32([1, 1, 2, 2]), **WEIGHTS | changed)


def perturb_element(x, seed):
    changed = x.copy()
    changed.flat[np.random.default_rng(seed).integers(x.size)] += 0.5
    return changed


INJECTED_ERRORS = {
    **{node: {f"w{i}": perturb_element(WEIGHTS[f"w{i}"], i)} for i, node in enumerate(["c0", "c1", "c2", "y"])},
    "r1": {"alpha": 0.2},
    "up": {"mode": "linear"},
}


@pytest.mark.parametrize("node", INJECTED_ERRORS)
@pytest.mark.parametrize("arguments", [["litert", "--layout=nhwc"], ["onnx"]])
def test_injected_error_is_localized(run_verify, node, arguments):
    verification = run_verify(build_network(), ConvertedModel(build_network(**INJECTED_ERRORS[node]), *arguments).bytes)
    assert verification["verdict"] == "failed" and verification["divergence"]["nodes"][0] == node
    errors = {layer["node"]: layer["error"] for layer in verification["layers"]}
    assert errors["y"] > 1e-4 and (node == "c0" or errors["r0"] < 1e-5)


def test_third_party_names_order_and_layout_are_matched(run_verify):
    kernel = make_floats(4, 4, 1, 1)
    source = build_model(
        """main (float[N,4,H,W] image, float[N,2] gain) => (float[N,4,H,W] features, float[N,2] up, float[N,2] down) {
            features = Conv (image, kernel)  up = Exp (gain)  down = Neg (gain) }""",
        kernel=kernel,
    )

    def build_outputs(gain, image):
        return -gain, tf.nn.conv2d(image, kernel.transpose(2, 3, 1, 0), 1, "SAME"), tf.exp(gain)

    verification = run_verify(
        source, build_graph_def(build_outputs, make_floats(1, 2), make_floats(1, 4, 4, 4))[0].SerializeToString()
    )
    assert verification["verdict"] == "passed"
    assert (
        "y2 corresponds to up" in verification["remark"]
        and "transposes image with the permutation [0,2,3,1]" in verification["remark"]
    )


def test_subgraph_is_compared_with_source_subgraph(run_verify):
    verification = run_verify(
        build_network(), ConvertedModel(build_network(), "litert", "--input=r0", "--output=sum").bytes
    )
    assert verification["verdict"] == "passed" and "from r0 to sum" in verification["remark"]


CORNERS = make_floats(1, 300, 2, low=0, high=1)
ANCHORS = np.concatenate([CORNERS, CORNERS + 0.2], -1)


def build_detector(anchors=ANCHORS, iou_threshold=0.5, score_threshold=0.1):
    graph = """main (float[1,300,4] offsets, float[1,1,300] logits) => (float[?,4] kept) {
        small = Tanh (offsets)  shifts = Mul (small, tenth)  boxes = Add (shifts, anchors)  scores = Sigmoid (logits)
        chosen = NonMaxSuppression (boxes, scores, most, overlap, least)
        places = Gather <axis=1> (chosen, two)  flat = Squeeze (boxes, zero)  kept = Gather (flat, places) }"""
    limits = {"most": np.int64([20]), "overlap": np.float32([iou_threshold]), "least": np.float32([score_threshold])}
    return build_model(graph, anchors=anchors, tenth=np.float32(0.01), two=np.int64(2), zero=np.int64([0]), **limits)


@pytest.mark.parametrize("seed", range(3))
def test_wrong_anchor_is_detected_even_if_unused(run_verify, seed):
    verification = run_verify(
        build_detector(), ConvertedModel(build_detector(perturb_element(ANCHORS, seed)), "litert").bytes
    )
    assert verification["verdict"] == "failed" and verification["divergence"]["nodes"][0] == "boxes"


def test_wrong_iou_threshold_is_localized_through_nms_lowering(run_verify):
    assert run_verify(build_detector(), ConvertedModel(build_detector(), "litert").bytes)["verdict"] == "passed"
    verification = run_verify(build_detector(), ConvertedModel(build_detector(iou_threshold=0.05), "litert").bytes)
    assert verification["divergence"]["nodes"][0] == "chosen"


def test_empty_nms_is_compared_with_a_lower_threshold(run_verify):
    verification = run_verify(
        build_detector(score_threshold=2), ConvertedModel(build_detector(score_threshold=2), "litert").bytes
    )
    assert verification["verdict"] == "passed" and "lower" in verification["remark"]
    assert (
        run_verify(build_detector(score_threshold=2), build_detector(score_threshold=2, iou_threshold=0.05))["verdict"]
        == "failed"
    )
    assert (
        run_verify(build_detector(score_threshold=2), build_detector(perturb_element(ANCHORS, 0), score_threshold=2))[
            "verdict"
        ]
        == "failed"
    )
    verification = run_verify(build_detector(score_threshold=2), build_detector(score_threshold=3))
    assert verification["verdict"] == "inconclusive" and "--data" in verification["remark"]


def test_inputs_are_resampled_until_nms_output_is_nonempty(run_verify):
    assert (
        run_verify(build_detector(score_threshold=0.999), build_detector(score_threshold=0.999))["verdict"] == "passed"
    )


def test_argmax_near_tie_passes_and_large_gap_fails(run_verify):
    def build_classifier(bias):
        graph = """main (float[1,1] x) => (int64[1,1] label) {
            size = Abs (x)  logits = Mul (size, bias)  label = ArgMax <axis=1> (logits) }"""
        return build_model(graph, bias=np.float32([bias]))

    verification = run_verify(build_classifier([0, 1, 1]), build_classifier([0, 1, 1 + 1e-6]))
    assert verification["verdict"] == "passed" and "near tie" in verification["remark"]
    assert run_verify(build_classifier([0, 1, 1]), build_classifier([0, 1, 1.1]))["divergence"]["nodes"][0] == "logits"


def test_synthetic_integer_inputs_respect_their_uses():
    graph = """main (int64[1,9] ids, int64 rate) => (float[1,9,4] y) {
        rows = Gather (table, ids)  is_known = Equal (rate, known)  y = Where (is_known, rows, zero) }"""
    source = build_model(graph, table=make_floats(5, 4), known=np.int64(16000), zero=np.float32(0))
    assert ConvertedModel(source, "litert").report["check"]["verdict"] == "passed"


def test_mismatch_on_negative_integers_is_detected(run_verify):
    floored = build_graph_def(lambda x: x // 3, make_ints(40))[0].SerializeToString()
    truncated = build_model("main (int32[40] x0) => (int32[40] y0) { y0 = Div (x0, three) }", three=np.int32(3))
    assert run_verify(floored, truncated)["verdict"] == "failed"


def test_float16_source_may_be_computed_in_float32(run_verify):
    layers = " ".join(f"s{i} = MatMul (x{i}, w)  x{i + 1} = Tanh (s{i})" for i in range(8))
    weights = (make_floats(32, 32) / 4).astype("float16")
    half = build_model(f"main (float16[4,32] x0) => (float16[4,32] x8) {{ {layers} }}", w=weights)

    def build_float32_model(w):
        return build_model(f"main (float[4,32] x0) => (float[4,32] x8) {{ {layers} }}", w=w.astype("float32"))

    verification = run_verify(half, build_float32_model(weights))
    assert verification["verdict"] == "passed" and "sensitivity to rounding" in verification["remark"]
    assert run_verify(half, build_float32_model(weights * 1.2))["verdict"] == "failed"


def test_mismatch_within_widened_float16_tolerance_is_detected(run_verify):
    def build_cancellation_model(gain):
        graph = """main (float16[64,32] x) => (float16[64,32] y) {
            fine = MatMul (x, w)  coarse = Add (fine, large)  y = Sub (coarse, large) }"""
        return build_model(graph, w=(make_floats(32, 32) * gain / 4).astype("float16"), large=np.float16(400))

    verification = run_verify(build_cancellation_model(1), build_cancellation_model(1.02))
    assert verification["outputs"][0]["passed"] and verification["divergence"]["nodes"][0] == "fine"


def test_quantized_values_may_differ_by_one_step(run_verify):
    def build_quantized_model(gain):
        graph = """main (float[8,500] x) => (int8[8,500] y) {
            scaled = Mul (x, gain)  y = QuantizeLinear (scaled, step, zero) }"""
        return build_model(graph, gain=np.float32(gain), step=np.float32(0.01), zero=np.int8(0))

    assert run_verify(build_quantized_model(0.9), build_quantized_model(0.9002))["verdict"] == "passed"
    assert run_verify(build_quantized_model(0.9), build_quantized_model(1.1))["divergence"]["nodes"][0] == "scaled"


def build_quantized_network(pads="1,1,1,1"):
    layers = " ".join(
        f"""c{i} = Conv <pads=[{pads if i == 9 else "1,1,1,1"}]> (x{i}, w{i % 4})
            q{i} = QuantizeLinear (c{i}, step, zero)  x{i + 1} = DequantizeLinear (q{i}, step, zero)"""
        for i in range(12)
    )
    graph = f"main (float[1,6,64,64] x0) => (float[1,6,64,64] x12) {{ {layers} }}"
    return build_model(graph, step=np.float32(0.05), zero=np.int8(0), **WEIGHTS)


def test_quantized_model_is_compared_with_identical_tie_rounding(run_verify):
    verification = run_verify(build_quantized_network(), ConvertedModel(build_quantized_network(), "litert").bytes)
    assert verification["verdict"] == "passed"
    verification = run_verify(
        build_quantized_network(), ConvertedModel(build_quantized_network("0,1,2,1"), "litert").bytes
    )
    assert verification["verdict"] == "failed" and verification["divergence"]["nodes"][0] == "c9"


def test_mismatch_in_loop_is_localized_to_first_divergent_node(run_verify):
    def build_recurrent_model(bias):
        def run_iteration(state, x):
            gate = tf.sigmoid(tf.matmul(state + x, make_floats(8, 8)))
            return tf.tanh(tf.add(tf.matmul(gate, make_floats(8, 8, seed=1) / 4), bias, name="biased"))

        return build_graph_def(lambda x: tf.scan(run_iteration, x), make_floats(300, 1, 8), frames=True)[
            0
        ].SerializeToString()

    verification = run_verify(
        build_recurrent_model(make_floats(8)),
        ConvertedModel(build_recurrent_model(perturb_element(make_floats(8), 0)), "onnx").bytes,
    )
    assert verification["divergence"]["nodes"][0].endswith("biased")


def test_score_mismatch_is_detected_when_labels_match(run_verify):
    def build_segmenter(gain):
        graph = """main (float[1,6,12,12] x) => (int64[1,1,12,12] labels) {
            c = Conv <pads=[1,1,1,1]> (x, w)  labels = ArgMax <axis=1> (c) }"""
        return build_model(graph, w=WEIGHTS["w0"] * np.float32(gain))

    verification = run_verify(build_segmenter(1), build_segmenter(1.03))
    assert verification["outputs"][0]["passed"] and verification["divergence"]["nodes"] == ["c"]


def test_user_data_detects_mismatch_that_synthetic_inputs_miss(run_verify, tmp_path):
    source, clipped = (
        build_model("main (float[N,3] x) => (float[N,3] y) { y = Min (x, top) }", top=np.float32(top))
        for top in (1e9, 1e3)
    )
    np.save(tmp_path / "data.npy", np.float32([[1, 2, 3], [4, 5e3, 6]]))
    assert run_verify(source, clipped)["verdict"] == "passed"
    assert run_verify(source, clipped, "--data=data.npy")["verdict"] == "failed"


def test_image_scale_is_applied_and_corrupt_image_is_an_error(run_verify, tmp_path):
    source, clipped = (
        build_model("main (float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Min (x, top) }", top=np.float32(top))
        for top in (1e9, 200)
    )
    (tmp_path / "photos").mkdir()
    for i in range(3):
        Image.fromarray(make_ints(20, 30, 3, low=200, high=256, seed=i, dtype="uint8")).save(
            tmp_path / f"photos/{i}.png"
        )
    verification = run_verify(source, clipped, "--data=photos")
    assert verification["verdict"] == "passed" and "3 images" in verification["remark"]
    assert run_verify(source, clipped, "--data=photos/0.png", "--image-scale=1")["verdict"] == "failed"
    os.truncate(tmp_path / "photos/2.png", 200)
    process = run_tensorferry("verify", "source", "converted", "--data=photos", cwd=tmp_path)
    assert process.returncode == 1 and "2.png" in process.stderr


def test_recorded_outputs_are_used_as_reference(run_verify, tmp_path):
    x = make_floats(1, 6, 12, 12)
    (y,) = run_onnx(build_network(), {"x": x})
    np.savez(tmp_path / "right.npz", x=x, y=y)
    np.savez(tmp_path / "wrong.npz", x=x, y=y * 1.01)
    verification = run_verify(build_network(), build_network(), "--data=right.npz")
    assert (verification["verdict"], verification["source_runtime"]) == ("passed", "the recorded outputs")
    assert (
        "differs from the recorded outputs on the source"
        in run_verify(build_network(), build_network(), "--data=wrong.npz")["cause"]
    )
    process = run_tensorferry("convert", "source", "-o", "out.tflite", "--data=wrong.npz", cwd=tmp_path)
    assert process.returncode == 3 and not (tmp_path / "out.tflite").exists()
