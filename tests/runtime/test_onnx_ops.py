"""Compares with ONNX Runtime the ops, attributes, opsets and dynamic shapes that the ONNX node tests do not cover."""

import re

import numpy as np
import pytest
from harness import get_rejection_message, make_floats, make_ints
from onnx_models import Constant, check_onnx, check_op, make_op_model, parse_model

MS = "com.microsoft."
ML = "ai.onnx.ml."
IMAGE = make_floats(2, 4, 7, 9)
TOKENS = make_floats(2, 5, 12)


def make_weights(*shape, seed=1):
    return Constant(make_floats(*shape, low=-0.7, high=0.7, seed=seed))


def make_int64_constant(*values):
    return Constant(values, "int64")


def make_float_constant(*values):
    return Constant(values, "float32")


def make_case(op, *inputs, **settings):
    return pytest.param(op, inputs, settings, id=op.rpartition(".")[2])


def parametrize_cases(*cases):
    return pytest.mark.parametrize(("op", "inputs", "settings"), cases)


@parametrize_cases(
    make_case("Affine", IMAGE, alpha=2.0, beta=-1.0, opset=9),
    make_case("ScaledTanh", IMAGE, alpha=2.0, beta=0.5, opset=9),
    make_case("ParametricSoftplus", IMAGE, alpha=2.0, beta=0.5, opset=9),
    make_case("ImageScaler", IMAGE, scale=2.0, bias=[1.0, 2.0, 3.0, 4.0], opset=9),
    make_case("Crop", IMAGE, border=[1, 2, 3, 1], opset=9),
    make_case("Crop", IMAGE, border=[1, 2, 0, 0], scale=[3, 4], opset=9),
    make_case("DynamicSlice", IMAGE, make_int64_constant(1), make_int64_constant(-1), make_int64_constant(3), opset=9),
    make_case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    make_case("Resize", IMAGE, make_float_constant(1, 1, 0.6, 1.7), opset=10),
    make_case("Softmax", IMAGE, opset=11),
    make_case("Hardmax", IMAGE, axis=2, opset=11),
    make_case("Clip", IMAGE, min=-0.5, opset=10),
    make_case("Pad", IMAGE, pads=[0, 0, 1, -2, 0, 0, -1, 3], value=1.5, opset=10),
    make_case("TopK", IMAGE, k=3, axis=2, outputs=2, opset=9),
    make_case(
        "BatchNormalization", IMAGE, *[make_weights(4, 7, 9)] * 3, Constant(IMAGE[0] ** 2 + 1), spatial=0, opset=7
    ),
    make_case(
        "GroupNormalization",
        IMAGE,
        make_weights(4),
        make_weights(4, seed=2),
        num_groups=2,
        opset=21,
        dynamic_dims=[2, 7],
    ),
    make_case("Div", *[make_ints(50, low=1, high=2**bits, dtype="uint32") for bits in (32, 9)]),
    make_case("Div", make_ints(50, low=-(2**62), high=2**62, dtype="int64"), make_int64_constant(-(2**33) - 5)),
    make_case(
        "BitwiseXor", *[make_ints(9, low=-(2**63), high=2**63, dtype="int64", seed=seed) for seed in (0, 1)], opset=18
    ),
    make_case("CastLike", IMAGE, make_int64_constant(1)),
    make_case("Einsum", TOKENS, make_floats(2, 12, 3), equation="bik,bkj->bji", dynamic_dims=[2, 5]),
    make_case("Einsum", make_floats(3, 4, 4), equation="...ii->...i"),
    make_case("Det", make_floats(3, 5, 5), dynamic_dims=[3]),
    make_case(
        "MaxRoiPool",
        IMAGE,
        np.array([[1, 2, 1, 15, 9], [0, -4, 3, 5, 30]], "f"),
        pooled_shape=[2, 3],
        spatial_scale=0.5,
    ),
    make_case("MaxPool", IMAGE.round(), kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1, outputs=2),
    make_case(
        "MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1, outputs=2, dynamic_dims=[2, 7, 9]
    ),
    make_case("LpPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, p=3, opset=18),
    make_case(
        "Col2Im",
        make_floats(2, 12, 12),
        make_int64_constant(5, 6),
        make_int64_constant(2, 2),
        strides=[2, 2],
        pads=[1, 1, 1, 1],
        opset=18,
    ),
    make_case(
        "DeformConv",
        *(IMAGE, make_weights(6, 2, 2, 3), make_floats(2, 24, 3, 7), make_weights(6), make_floats(2, 12, 3, 7)),
        **{"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [0, 1, 0, 1], "opset": 19},
    ),
    make_case(
        "GridSample", IMAGE, make_floats(2, 3, 5, 2), mode="bicubic", padding_mode="reflection", dynamic_dims=[5, 7, 9]
    ),
    make_case("GatherND", IMAGE, make_ints(2, 5, 3, low=-4, high=4, dtype="int64"), batch_dims=1, dynamic_dims=[2, 5]),
    make_case("GatherElements", IMAGE, make_ints(2, 3, 5, 8, low=-7, high=7), axis=2, dynamic_dims=[2, 7]),
    make_case("Unique", make_ints(40, low=-5, high=5, dtype="int64"), sorted=0, outputs=4, dynamic_dims=[40]),
    make_case("Trilu", IMAGE, make_int64_constant(-1), upper=0, dynamic_dims=[7, 9]),
    make_case("STFT", make_floats(2, 40), Constant(3), make_weights(8), Constant(8), dynamic_dims=[2, 40]),
    make_case("CenterCropPad", IMAGE, make_int64_constant(10, 4), axes=[2, 3], opset=18, dynamic_dims=[7, 9]),
    make_case(
        "Attention",
        *[make_floats(2, 3, 5, 4, seed=seed) for seed in range(3)],
        is_causal=1,
        opset=23,
        dynamic_dims=[2, 5],
    ),
)
def test_standard_op(op, inputs, settings):
    check_op(op, *inputs, **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "coordinate_mode", ["half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize(mode, coordinate_mode):
    settings = {"mode": mode, "coordinate_transformation_mode": coordinate_mode, "opset": 19}
    check_op("Resize", IMAGE, None, make_float_constant(1, 1, 1.7, 0.7), **settings)
    check_op("Resize", IMAGE, None, None, make_int64_constant(2, 4, 12, 4), dynamic_dims=[7, 9], **settings)


def test_resize_by_computed_scales():
    graph = """g (float[1, 2, h, w] x, float[2] factors) => (float[1, 2, ?, ?] y) {
        scales = Concat<axis = 0>(ones, factors)
        y = Upsample<mode = "linear">(x, scales)
    }"""
    feeds = {"x": make_floats(1, 2, 3, 4), "factors": np.array([2, 1.5], "f")}
    check_onnx(parse_model(graph, 9, ones=np.ones(2, "f")), feeds)


def make_rnn_case(op, *optional_inputs, directions=2, **settings):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * 4
    layer = make_weights(directions, gates, 3), make_weights(directions, gates, 4), make_weights(directions, 2 * gates)
    settings.setdefault("direction", "bidirectional")
    return make_case(
        op, make_floats(5, 2, 3), *layer, *optional_inputs, hidden_size=4, outputs=3 if op == "LSTM" else 2, **settings
    )


@parametrize_cases(
    make_rnn_case("RNN", activations=["LeakyRelu", "Affine"], activation_alpha=[0.3, 0.5], activation_beta=[0.1]),
    make_rnn_case("GRU", np.array([3, 5], "int32"), make_floats(2, 2, 4), linear_before_reset=1),
    make_rnn_case("GRU", directions=1, direction="reverse", clip=0.5, dynamic_dims=[2, 5]),
    make_rnn_case("LSTM", None, make_floats(2, 2, 4), make_floats(2, 2, 4, seed=1), dynamic_dims=[2, 5]),
    make_rnn_case("LSTM", np.array([4, 1], "int32"), None, None, make_weights(2, 12), input_forget=1, dynamic_dims=[5]),
    make_rnn_case("LSTM", directions=1, direction="forward", activations=["HardSigmoid", "Softsign", "Relu"]),
)
def test_recurrent_layer(op, inputs, settings):
    check_op(op, *inputs, **settings)


MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], "int32")
ANGLES = Constant(np.cos(make_floats(16, 8))), Constant(np.sin(make_floats(16, 8)))


def make_gqa_case(new_length, past_length, cache_length=0, **settings):
    """A GroupQueryAttention case with batch size 2. With `cache_length`, the cache is preallocated and padded."""
    last = np.array([past_length + new_length - 1, past_length + new_length - 1 - (cache_length > 0)], "int32")
    cache = [make_floats(2, 2, cache_length or past_length, 16, seed=seed) for seed in (3, 4)]
    inputs = (
        make_floats(2, new_length, 64),
        make_floats(2, new_length, 32),
        make_floats(2, new_length, 32, seed=1),
        *cache,
        last,
    )
    angles = ANGLES if settings.get("do_rotary") else ()
    total = Constant(past_length + new_length, "int32")
    return make_case(
        MS + "GroupQueryAttention", *inputs, total, *angles, num_heads=4, kv_num_heads=2, outputs=3, **settings
    )


@parametrize_cases(
    make_case(MS + "Gelu", TOKENS),
    make_case(MS + "BiasGelu", TOKENS, make_weights(12)),
    make_case(MS + "FastGelu", TOKENS, make_weights(12)),
    make_case(MS + "QuickGelu", TOKENS),
    make_case(
        MS + "FusedConv",
        IMAGE,
        make_weights(3, 4, 3, 3),
        make_weights(3),
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    make_case(
        MS + "FusedConv",
        IMAGE,
        make_weights(4, 4, 1, 1),
        make_weights(4),
        make_floats(2, 4, 7, 9, seed=1),
        activation="Relu",
    ),
    make_case(
        MS + "FusedGemm",
        TOKENS[0],
        make_weights(3, 12),
        make_weights(3),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    make_case(
        MS + "FusedMatMul",
        make_floats(3, 2, 5, 4),
        make_floats(2, 5, 6, 3),
        alpha=0.5,
        transA=1,
        transB=1,
        transBatchA=1,
    ),
    make_case(MS + "GridSample", IMAGE, make_floats(2, 3, 5, 2), mode="bilinear"),
    make_case("SimplifiedLayerNormalization", TOKENS, make_weights(12)),
    make_case(
        MS + "SkipLayerNormalization",
        TOKENS,
        make_floats(1, 5, 12),
        make_weights(12),
        make_weights(12, seed=2),
        make_weights(12, seed=3),
        outputs=[0, 3],
    ),
    make_case(
        MS + "SkipSimplifiedLayerNormalization",
        TOKENS,
        -2 * TOKENS,
        make_weights(12),
        make_weights(12, seed=2),
        outputs=[0, 3],
    ),
    make_case(
        MS + "EmbedLayerNormalization",
        *(
            make_ints(2, 5, low=0),
            1 - MASK,
            make_weights(10, 12),
            make_weights(8, 12),
            make_weights(2, 12),
            make_weights(12),
            make_weights(12),
            MASK,
        ),
        outputs=3,
        dynamic_dims=[2, 5],
    ),
    make_case(MS + "Attention", TOKENS, make_weights(12, 36), make_weights(36), MASK, num_heads=3, dynamic_dims=[2, 5]),
    make_case(
        MS + "Attention",
        TOKENS,
        make_weights(12, 21),
        make_weights(21),
        np.array([5, 4, 1, 0], "int32"),
        num_heads=3,
        qkv_hidden_sizes=[6, 6, 9],
    ),
    make_case(
        MS + "Attention",
        TOKENS,
        make_weights(12, 36),
        make_weights(36),
        None,
        make_floats(2, 2, 3, 6, 4),
        num_heads=3,
        unidirectional=1,
        outputs=2,
    ),
    make_case(
        MS + "MultiHeadAttention",
        make_floats(2, 3, 12),
        TOKENS,
        -TOKENS,
        make_weights(36),
        MASK,
        make_floats(1, 3, 3, 5),
        num_heads=3,
    ),
    make_case(
        MS + "MultiHeadAttention",
        TOKENS,
        make_floats(2, 3, 6, 4),
        make_floats(2, 3, 6, 4, seed=1),
        num_heads=3,
        scale=0.3,
    ),
    make_case(
        MS + "MultiHeadAttention",
        *[TOKENS] * 3,
        None,
        None,
        None,
        *[make_floats(2, 3, 6, 4)] * 2,
        num_heads=3,
        unidirectional=1,
        outputs=3,
    ),
    make_case(
        MS + "RotaryEmbedding", make_floats(2, 5, 32), make_ints(2, 5, low=0, dtype="int64"), *ANGLES, interleaved=1
    ),
    make_case(
        MS + "RotaryEmbedding", make_floats(2, 3, 5, 20), np.array([4]), *ANGLES, rotary_embedding_dim=16, num_heads=3
    ),
    make_gqa_case(5, 0, do_rotary=1, softcap=2.0),
    make_gqa_case(1, 6, do_rotary=1, rotary_interleaved=1, local_window_size=3),
    make_gqa_case(1, 6, cache_length=10),
)
def test_fused_op(op, inputs, settings):
    check_op(op, *inputs, **settings)


@parametrize_cases(
    make_case(ML + "Scaler", make_ints(3, 2), offset=[1.0, 2.0], scale=[0.5, 3.0]),
    *[make_case(ML + "Normalizer", TOKENS[0], norm=norm) for norm in ("MAX", "L1", "L2")],
    make_case(
        ML + "Imputer",
        np.array([[1, np.nan], [np.nan, 2]], "f"),
        imputed_value_floats=[7.0, 8.0],
        replaced_value_float=np.nan,
    ),
    make_case(ML + "LinearRegressor", make_floats(4, 3), coefficients=make_floats(3).tolist(), intercepts=[1.0]),
)
def test_ml_op(op, inputs, settings):
    check_op(op, *inputs, **settings)


def test_half_precision():
    graph = """g (float16[n, 4, 7, 9] x) => (float16[n, 3, 5, 7] y) {
        convolved = Conv(x, w)
        normal = LayerNormalization(convolved, scale)
        y = Softmax(normal)
    }"""
    model = parse_model(graph, w=make_floats(3, 4, 3, 3).astype("float16"), scale=make_floats(7).astype("float16"))
    check_onnx(model, {"x": IMAGE.astype("float16")}, tolerance=5e-3)


@parametrize_cases(
    make_case("ReduceSum", IMAGE, np.array([1]), message="the axes of ReduceSum must be constant.*--set x1=VALUE"),
    make_case("ConvTranspose", IMAGE, make_weights(4, 2, 3), message="weights have rank 3; expected 4"),
    make_case("RandomNormalLike", IMAGE, message="RandomNormalLike generates random numbers"),
    make_case("Cast", IMAGE, to=17, message="float8e4m3fn is not supported"),
    make_case("my.domain.Thing", IMAGE, message="my.domain.Thing is not supported"),
    make_case(
        "LSTM",
        make_floats(5, 2, 3),
        make_weights(1, 16, 3),
        make_weights(1, 16, 4),
        activations=["Sine"] * 3,
        message="Sine",
    ),
)
def test_rejection_message_names_the_cause(op, inputs, settings):
    message = settings.pop("message")
    model, _ = make_op_model(op, *inputs, **settings)
    assert re.search(message, get_rejection_message(model.SerializeToString(), "onnx"))
