"""Compares every supported TFLite op with its LiteRT kernel."""

import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers
from harness import ConvertedModel, assert_outputs_close, get_rejection_message, make_floats, make_ints, run_tensorferry
from tflite_models import (
    OP_NAMES,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    TANH,
    VALID,
    ModelBuilder,
    TensorSpec,
    check_tflite,
    compute_expected_outputs,
    list_ops,
    make_constant,
    make_input,
    make_op_model,
    make_options,
    make_table,
    make_variable,
    schema,
)

CASES = {}


def add_case(name, model):
    CASES[f"{name}-{sum(key.startswith(name + '-') for key in CASES)}"] = model


def add_op_case(name, *inputs, **keywords):
    add_case(name, make_op_model(name, *inputs, **keywords))


def make_float_input(*shape, **keywords):
    return make_input(make_floats(*shape, **keywords))


def make_int_input(*shape, **keywords):
    return make_input(make_ints(*shape, **keywords))


def make_bool_input(*shape, seed=0):
    return make_input(make_floats(*shape, seed=seed) > 0)


def make_weights(*shape, seed=0):
    return make_floats(*shape, low=-0.6, high=0.6, seed=seed + 7)


def add_elementwise_cases():
    for name in [
        "ABS",
        "NEG",
        "SIGN",
        "FLOOR",
        "CEIL",
        "EXP",
        "SIN",
        "COS",
        "TANH",
        "LOGISTIC",
        "ELU",
        "HARD_SWISH",
        "SQUARE",
        "ZEROS_LIKE",
    ]:
        add_op_case(name, make_float_input(2, 7, low=-5, high=5))
    for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
        add_op_case(name, make_float_input(3, 9, low=-8, high=8))
    for name in ("SQRT", "RSQRT", "LOG"):
        add_op_case(name, make_float_input(2, 5, low=0.1))
    for name in ("ABS", "NEG", "SIGN"):
        add_op_case(name, make_int_input(9))
    add_op_case("ROUND", make_input([-2.5, -0.5, 0.5, 1.5, 2.4, 2.6]))
    add_op_case("LOGICAL_NOT", make_bool_input(7))
    add_op_case("LEAKY_RELU", make_float_input(9), options=make_options("LeakyRelu", alpha=1.5))
    for approximate in (False, True):
        add_op_case("GELU", make_float_input(9), options=make_options("Gelu", approximate=approximate))
    for name in ("ADD", "SUB", "MUL", "DIV"):
        for activation in (0, RELU, RELU_N1_TO_1, RELU6):
            fused = make_options(name.title(), fused_activation_function=activation)
            add_op_case(name, make_float_input(2, 1, 4, low=-6, high=6), make_float_input(3, 1), options=fused)
        add_op_case(
            name,
            make_int_input(3, 4),
            make_int_input(4, low=1),
            options=make_options(name.title(), fused_activation_function=RELU6),
        )
    for name in ("FLOOR_DIV", "FLOOR_MOD", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE"):
        add_op_case(name, make_float_input(2, 1, 4), make_float_input(3, 1))
        add_op_case(name, make_int_input(3, 4), make_input([-3, 2, -1, 5]))
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        add_op_case(name, make_input([[0.0], [1.0], [np.nan]]), make_input([0.0, 1.0, np.nan]), out="bool")
        add_op_case(
            name,
            make_int_input(4, 5, low=0, high=3, dtype="int64"),
            make_int_input(5, low=0, high=3, dtype="int64"),
            out="bool",
        )
    for name in ("LOGICAL_AND", "LOGICAL_OR"):
        add_op_case(name, make_bool_input(3, 5), make_bool_input(5))
    add_op_case("POW", make_float_input(3, 4, low=0.1), make_float_input(4))
    add_op_case("ATAN2", make_float_input(3, 4), make_float_input(3, 4, seed=1))
    add_op_case("PRELU", make_float_input(1, 2, 3, 4), make_weights(1, 1, 4))
    add_op_case("ADD_N", make_float_input(5), make_float_input(5, seed=1), make_float_input(5, seed=2))
    add_op_case("SELECT", make_bool_input(3), make_float_input(3, 3), make_float_input(3, 3, seed=1), out="float32")
    add_op_case("SELECT", make_bool_input(3, 3), make_int_input(3, 3), make_int_input(3, 3, seed=1), out="int32")
    add_op_case("SELECT_V2", make_bool_input(3), make_float_input(3, 3), make_float_input(3, 1), out="float32")
    add_op_case("BITWISE_XOR", make_int_input(8, low=-(2**31), high=2**31), make_int_input(8, seed=1))
    add_op_case(
        "BITWISE_XOR",
        make_int_input(8, low=0, high=256, dtype="uint8"),
        make_int_input(8, low=0, high=256, seed=1, dtype="uint8"),
    )
    add_op_case("RIGHT_SHIFT", make_int_input(6, low=-(2**31), high=2**31), make_input([0, 1, 5, 31, 40, -2]))
    add_op_case(
        "BUCKETIZE",
        make_input([-1.0, 0.0, 0.5, 1.0, 7.0]),
        out="int32",
        options=make_options("Bucketize", boundaries=[0, 1, 5]),
    )
    add_op_case("BITCAST", make_int_input(8, dtype="int8"), out="uint8")
    for to in ("int32", "int64", "bool", "uint8", "int8", "int16"):
        add_op_case("CAST", make_input([-300.5, -1.5, 0.0, 0.9, 200.2, 70000.0]), out=to)
    add_op_case("CAST", make_int_input(9, low=-999, high=999), out="uint8")
    add_op_case("CAST", make_input(make_ints(9, dtype="int8"), 0.5, 3), out="float32")
    add_op_case("FAKE_QUANT", make_float_input(40), options=make_options("FakeQuant", min=-0.7, max=1.3, num_bits=4))
    add_op_case("QUANTIZE", make_float_input(40), out=TensorSpec("int8", 0.013, -5))
    add_op_case("QUANTIZE", make_float_input(40), out=TensorSpec("int16", 1e-4))
    add_op_case(
        "QUANTIZE",
        make_input(make_ints(40, low=0, high=256, dtype="uint8"), 0.02, 128),
        out=TensorSpec("int8", 0.02, 0),
    )
    add_op_case("DEQUANTIZE", make_input(make_ints(9, low=0, high=256, dtype="uint8"), 0.1, 100), out="float32")
    add_op_case("DEQUANTIZE", make_input(make_ints(9, dtype="int16"), 0.1), out="float32")
    add_op_case("DEQUANTIZE", make_input(make_floats(9).astype("float16")), out="float32")


def add_reduction_cases():
    for name in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MIN", "REDUCE_MAX"):
        add_op_case(name, make_float_input(2, 3, 4), [-1, 0, 2], options=make_options("Reducer", keep_dims=True))
        add_op_case(name, make_int_input(2, 3, 4), 1, options=make_options("Reducer"))
    for name in ("REDUCE_ALL", "REDUCE_ANY"):
        add_op_case(name, make_bool_input(8, 2), [1], options=make_options("Reducer"))
    for name, kind in (("ARG_MAX", "ArgMax"), ("ARG_MIN", "ArgMin")):
        add_op_case(
            name, make_int_input(4, 6, low=0, high=3), [-1], out="int64", options=make_options(kind, output_type=4)
        )
        add_op_case(name, make_float_input(4, 6), 0, out="int32", options=make_options(kind, output_type=2))
    for exclusive, reverse in np.ndindex(2, 2):
        add_op_case(
            "CUMSUM", make_float_input(3, 4), -2, options=make_options("Cumsum", exclusive=exclusive, reverse=reverse)
        )
    add_op_case("SOFTMAX", make_float_input(2, 5), options=make_options("Softmax", beta=0.3))
    add_op_case("LOG_SOFTMAX", make_float_input(2, 3, 5))
    add_op_case(
        "L2_NORMALIZATION",
        make_input(make_floats(3, 5) * np.float32([[1], [0], [1e-8]])),
        options=make_options("L2Norm"),
    )
    norm = make_options("LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.7)
    add_op_case("LOCAL_RESPONSE_NORMALIZATION", make_float_input(1, 2, 2, 7), options=norm)
    for adj_x, adj_y in np.ndindex(2, 2):
        add_op_case(
            "BATCH_MATMUL",
            make_float_input(2, 1, 3, 3),
            make_float_input(4, 3, 3),
            options=make_options("BatchMatMul", adj_x=adj_x, adj_y=adj_y),
        )


def add_array_cases():
    add_op_case("SHAPE", make_float_input(2, 3), out="int64", options=make_options("Shape", out_type=4))
    add_op_case("RANK", make_float_input(2, 3), out="int32")
    add_op_case("RESHAPE", make_float_input(2, 6), [3, -1])
    add_op_case("RESHAPE", make_float_input(2, 6), options=make_options("Reshape", new_shape=[4, 3]))
    add_op_case("RESHAPE", make_float_input(1, 1), options=make_options("Reshape", new_shape=[0]))
    add_op_case("SQUEEZE", make_float_input(1, 3, 1), options=make_options("Squeeze", squeeze_dims=[-1]))
    add_op_case("SQUEEZE", make_float_input(1, 3, 1), options=make_options("Squeeze"))
    add_op_case("EXPAND_DIMS", make_float_input(2, 3), -2)
    add_op_case("TRANSPOSE", make_float_input(2, 3, 3), [2, 0, -2])
    add_op_case("BROADCAST_TO", make_float_input(3, 1), [2, 3, 4])
    add_op_case("BROADCAST_ARGS", make_input([3, 1, 0]), make_input([2, 1, 5, 1]))
    add_op_case("FILL", [2, 3], make_input(1.5), out="float32")
    add_op_case("RANGE", make_input(7), make_input(-2), make_input(-3))
    add_op_case("RANGE", make_input(0.5), 3.0, 0.75)
    add_op_case(
        "CONCATENATION", make_float_input(2, 3), make_float_input(2, 1), options=make_options("Concatenation", axis=-1)
    )
    add_op_case(
        "PACK",
        make_float_input(2, 3),
        make_float_input(2, 3, seed=1),
        options=make_options("Pack", values_count=2, axis=-2),
    )
    add_op_case(
        "UNPACK", make_float_input(2, 3, 3), out=["float32"] * 3, options=make_options("Unpack", num=3, axis=-2)
    )
    add_op_case("SPLIT", -1, make_float_input(2, 6), out=["float32"] * 3, options=make_options("Split", num_splits=3))
    add_op_case(
        "SPLIT_V",
        make_float_input(7, 2),
        [2, -1, 1],
        0,
        out=["float32"] * 3,
        options=make_options("SplitV", num_splits=3),
    )
    add_op_case("SLICE", make_float_input(4, 5), [1, 2], [-1, 2])
    add_op_case("SLICE", make_float_input(4, 5), make_input([1, 2]), make_input([-1, 2]))
    masks = make_options("StridedSlice", begin_mask=8, ellipsis_mask=2, new_axis_mask=4, shrink_axis_mask=1)
    add_op_case("STRIDED_SLICE", make_float_input(3, 4, 5), [-1, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, -2], options=masks)
    add_op_case("STRIDED_SLICE", make_float_input(9), [2], [5], [2], options=make_options("StridedSlice", offset=True))
    add_op_case("TILE", make_float_input(2, 3), [2, 3])
    add_op_case("REVERSE_V2", make_float_input(2, 3, 4), [-1])
    add_op_case("REVERSE_V2", make_float_input(2, 3, 4), [0, 1])
    add_op_case("PAD", make_float_input(2, 3), [[0, 1], [2, 1]])
    add_op_case("PADV2", make_int_input(2, 3), np.int64([[0, 1], [2, 1]]), [7])
    for mode in (0, 1):
        add_op_case(
            "MIRROR_PAD", make_float_input(3, 4), [[0, 2], [3, 1]], options=make_options("MirrorPad", mode=mode)
        )
    add_op_case("DILATE", make_float_input(3, 2), [2, 3], 0.5, options=make_options("Dilate"))
    add_op_case("SPACE_TO_BATCH_ND", make_float_input(2, 3, 5, 2), [2, 3], [[1, 0], [0, 1]])
    add_op_case("BATCH_TO_SPACE_ND", make_float_input(12, 2, 2, 2), [2, 3], [[1, 0], [0, 1]])
    add_op_case("BATCH_TO_SPACE_ND", make_float_input(4, 3, 2), [2], [[1, 1]])
    add_op_case("SPACE_TO_DEPTH", make_float_input(1, 4, 6, 2), options=make_options("SpaceToDepth", block_size=2))
    add_op_case("DEPTH_TO_SPACE", make_float_input(1, 2, 3, 8), options=make_options("DepthToSpace", block_size=2))


def add_indexing_cases():
    add_op_case(
        "GATHER",
        make_float_input(3, 4, 2),
        make_int_input(2, 2, low=0, high=4),
        options=make_options("Gather", axis=-2),
    )
    add_op_case(
        "GATHER",
        make_float_input(2, 3, 4),
        make_int_input(2, 5, low=0, high=4),
        options=make_options("Gather", axis=2, batch_dims=1),
    )
    add_op_case("GATHER_ND", make_float_input(3, 4, 2), make_int_input(5, 2, low=0, high=3, dtype="int64"))
    add_op_case("EMBEDDING_LOOKUP", make_int_input(6, low=0, high=5), make_weights(5, 3), out="float32")
    sequence = make_options("ReverseSequence", seq_dim=0, batch_dim=2)
    add_op_case("REVERSE_SEQUENCE", make_float_input(4, 2, 3), make_input([0, 4, 2]), options=sequence)
    add_op_case("WHERE", make_bool_input(3, 4), out="int64")
    add_op_case("WHERE", make_int_input(9, low=0, high=2), out="int64")
    add_op_case("TOPK_V2", make_int_input(2, 9, low=0, high=4), 4, out=["int32", "int32"])
    add_op_case("UNIQUE", make_int_input(12, low=0, high=6), out=["int32", "int32"], options=make_options("Unique"))
    add_op_case("DYNAMIC_UPDATE_SLICE", make_float_input(4, 5), make_float_input(2, 3), make_input([3, 1]))
    add_op_case("SCATTER_ND", make_input([[0, 1], [2, 0], [0, 1]]), make_float_input(3, 2), [3, 2, 2], out="float32")
    dense = make_options("SparseToDense")
    add_op_case(
        "SPARSE_TO_DENSE", make_input([[0, 1], [2, 0]]), [3, 2], make_float_input(2), -1.0, out="float32", options=dense
    )
    add_op_case("SPARSE_TO_DENSE", make_input([1, 3]), [5], make_input(4), 0, options=dense)
    for axis in (-1, 0):
        add_op_case(
            "ONE_HOT",
            make_input([[0, 2, -1], [3, 1, 9]]),
            4,
            2.0,
            -1.0,
            out="float32",
            options=make_options("OneHot", axis=axis),
        )
    add_op_case("MATRIX_DIAG", make_float_input(2, 3))
    add_op_case("MATRIX_SET_DIAG", make_float_input(2, 4, 3), make_float_input(2, 3))
    add_op_case("MATRIX_SET_DIAG", make_float_input(2, 4), make_float_input(2))
    add_op_case("SEGMENT_SUM", make_float_input(5, 2), make_input([0, 0, 1, 2, 2]))
    for kind in ("SUM", "PROD", "MIN", "MAX"):
        add_op_case(f"UNSORTED_SEGMENT_{kind}", make_float_input(5, 2), make_input([2, 0, -1, 2, 1]), 3)
        add_op_case(f"UNSORTED_SEGMENT_{kind}", make_int_input(2, 2, 3), make_input([[3, 0], [3, -1]]), 4)


def add_layer_cases():
    for padding in (SAME, VALID):
        window = {"padding": padding, "stride_h": 2, "stride_w": 1, "fused_activation_function": RELU_N1_TO_1}
        dilated = window | {"dilation_w_factor": 2}
        add_op_case(
            "CONV_2D",
            make_float_input(2, 6, 7, 3),
            make_weights(4, 3, 2, 3),
            make_weights(4),
            options=make_options("Conv2D", **dilated),
        )
        add_op_case(
            "CONV_2D",
            make_float_input(1, 6, 7, 4),
            make_weights(6, 3, 2, 2),
            make_weights(6),
            options=make_options("Conv2D", **window),
        )
        depthwise = make_options("DepthwiseConv2D", depth_multiplier=2, **dilated)
        add_op_case(
            "DEPTHWISE_CONV_2D",
            make_float_input(1, 6, 7, 3),
            make_weights(1, 3, 2, 6),
            make_weights(6),
            options=depthwise,
        )
        shape, transposed = [1, 6 + padding, 4 + padding, 5], make_options("TransposeConv", **window)
        add_op_case(
            "TRANSPOSE_CONV",
            shape,
            make_weights(5, 3, 2, 2),
            make_float_input(1, 3, 4, 2),
            make_weights(5),
            out="float32",
            options=transposed,
        )
        conv3d_options = make_options("Conv3D", stride_d=1, dilation_d_factor=2, **window)
        add_op_case(
            "CONV_3D",
            make_float_input(1, 4, 5, 4, 2),
            make_weights(2, 3, 2, 2, 3),
            make_weights(3),
            options=conv3d_options,
        )
        shape = [1, 2 + 2 * padding, 6 + padding, 4 + padding, 5]
        add_op_case(
            "CONV_3D_TRANSPOSE",
            shape,
            make_weights(2, 3, 2, 5, 2),
            make_float_input(1, 2, 3, 4, 2),
            make_weights(5),
            out="float32",
            options=conv3d_options,
        )
        for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
            add_op_case(
                name,
                make_float_input(1, 6, 5, 2),
                options=make_options("Pool2D", filter_height=3, filter_width=2, **window),
            )
    add_op_case(
        "FULLY_CONNECTED", make_float_input(2, 3, 4), make_weights(5, 6), None, options=make_options("FullyConnected")
    )
    kept = make_options("FullyConnected", keep_num_dims=True, fused_activation_function=RELU)
    add_op_case("FULLY_CONNECTED", make_float_input(2, 3, 4), make_float_input(5, 4), make_weights(5), options=kept)
    for name, kind in (("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")):
        for corners, centers in ((0, 0), (1, 0), (0, 1)):
            add_op_case(
                name,
                make_float_input(1, 3, 7, 2),
                [5, 4],
                options=make_options(kind, align_corners=corners, half_pixel_centers=centers),
            )
    corners = make_floats(30, 2, low=0, high=1)
    boxes = np.concatenate([corners, corners + make_floats(30, 2, low=0.3, high=0.6, seed=1)], 1)
    add_op_case(
        "NON_MAX_SUPPRESSION_V4", make_input(boxes), make_float_input(30), 20, 0.3, -1.0, out=["int32", "int32"]
    )
    add_op_case(
        "NON_MAX_SUPPRESSION_V5",
        make_input(boxes),
        make_float_input(30),
        20,
        0.3,
        -1.0,
        0.0,
        out=["int32", "float32", "int32"],
    )


def make_lstm_weights(inputs, *, coupled=False, peepholes=False, projection=0, seed=0):
    """Returns the weight operands of an LSTM with 4 units."""
    outputs = projection or 4

    def make_gate_weights(*shape, count=4, offset=0):
        return [None if coupled and k == 0 else make_weights(*shape, seed=seed + offset + k) for k in range(count)]

    return [
        *make_gate_weights(4, inputs),
        *make_gate_weights(4, outputs, offset=4),
        *(make_gate_weights(4, count=3, offset=8) if peepholes else [None] * 3),
        *make_gate_weights(4, offset=12),
        *([make_weights(outputs, 4, seed=seed), make_weights(outputs, seed=seed)] if projection else [None] * 2),
    ]


def add_recurrent_cases():
    def make_rnn_operands(inputs, seed=0):
        return (
            make_weights(4, inputs, seed=seed),
            make_weights(4, 4, seed=seed + 1),
            make_weights(4, seed=seed),
            make_variable(2, 4),
        )

    def make_sequence(time_major, width=3, seed=0):
        return make_float_input(5, 2, width, seed=seed) if time_major else make_float_input(2, 5, width, seed=seed)

    def add_lstm_case(name, data, kind, *, norm=False, time=None, activation=TANH, clips=(0, 0), **layout):
        scales = (
            [None if layout.get("coupled") and k == 0 else make_weights(4, seed=30 + k) for k in range(4)]
            if norm
            else []
        )
        fields = {"fused_activation_function": activation, "cell_clip": clips[0], "proj_clip": clips[1], **(time or {})}
        states = make_variable(2, layout.get("projection") or 4), make_variable(2, 4)
        add_op_case(name, data, *make_lstm_weights(3, **layout), *states, *scales, options=make_options(kind, **fields))

    add_op_case(
        "RNN",
        make_float_input(2, 3),
        *make_rnn_operands(3),
        options=make_options("RNN", fused_activation_function=RELU),
    )
    add_lstm_case("LSTM", make_float_input(2, 3), "LSTM", peepholes=True)
    basic = make_options("LSTM", fused_activation_function=TANH, kernel_type=1)
    model = ModelBuilder()
    outputs = model.add_op(
        "LSTM",
        make_float_input(2, 3),
        make_float_input(2, 4),
        make_weights(16, 7),
        make_weights(16),
        make_float_input(2, 4, seed=1),
        out=["float32"] * 4,
        options=basic,
    )
    add_case("LSTM", model.set_outputs(*outputs[:2]))
    for major in (False, True):
        time = {"time_major": major}
        plain = make_options("SequenceRNN", fused_activation_function=TANH if major else 0, **time)
        add_op_case("UNIDIRECTIONAL_SEQUENCE_RNN", make_sequence(major), *make_rnn_operands(3), options=plain)
        for variant in (
            {"clips": (10, 0)},
            {"clips": (0.3, 0.2), "projection": 2, "peepholes": True},
            {"coupled": True, "peepholes": True, "norm": True},
            {"activation": RELU, "norm": True},
        ):
            add_lstm_case(
                "UNIDIRECTIONAL_SEQUENCE_LSTM", make_sequence(major), "UnidirectionalSequenceLSTM", time=time, **variant
            )
        for has_auxiliary_input, weighted in ((False, False), (True, False), (True, True)):
            bidirectional_options = {"fused_activation_function": TANH, "merge_outputs": major, **time}
            out = ["float32"] * (1 if major else 2)
            second = make_sequence(major, seed=1) if has_auxiliary_input else None
            extra = [make_weights(4, 3, seed=40 + k) if weighted else None for k in range(8)]
            inputs = make_sequence(major), *make_rnn_operands(3), *make_rnn_operands(3, seed=5), second, *extra[:2]
            add_op_case(
                "BIDIRECTIONAL_SEQUENCE_RNN",
                *inputs,
                out=out,
                options=make_options("BidirectionalSequenceRNN", **bidirectional_options),
            )
            weights = *make_lstm_weights(3), *make_lstm_weights(3, peepholes=True, seed=20)
            inputs = make_sequence(major), *weights, *(make_variable(2, 4) for _ in range(4)), second, *extra
            add_op_case(
                "BIDIRECTIONAL_SEQUENCE_LSTM",
                *inputs,
                out=out,
                options=make_options("BidirectionalSequenceLSTM", **bidirectional_options),
            )
    diagonal = make_lstm_weights(3)
    diagonal[4:8] = [make_weights(4, seed=50 + k) for k in range(4)]
    op_options = make_options(
        "UnidirectionalSequenceLSTM", fused_activation_function=TANH, diagonal_recurrent_tensors=True
    )
    add_op_case(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        make_sequence(False),
        *diagonal,
        make_variable(2, 4),
        make_variable(2, 4),
        options=op_options,
    )

    # The second op reads the state that the first op wrote.
    for name, weights, op_options in (
        (
            "SVDF",
            (make_weights(6, 3), make_weights(6, 4), make_weights(3), make_variable(2, 24)),
            make_options("SVDF", rank=2, fused_activation_function=TANH),
        ),
        ("RNN", make_rnn_operands(3), make_options("RNN", fused_activation_function=TANH)),
    ):
        model = ModelBuilder()
        model.add_op(name, make_float_input(2, 3), *weights, options=op_options)
        add_case(
            name, model.set_outputs(model.add_op(name, make_float_input(2, 3, seed=1), *weights, options=op_options))
        )


def add_complex_cases():
    for lengths in ([1, 8], [4, 4]):
        model = ModelBuilder()
        spectrum = model.add_op("RFFT2D", make_float_input(2, 3, 6), lengths, out="complex64")
        spectrum = model.add_op("RESHAPE", spectrum, [2, -1])
        add_case(
            "RFFT2D",
            model.set_outputs(
                *(model.add_op(name, spectrum, out="float32") for name in ("REAL", "IMAG", "COMPLEX_ABS"))
            ),
        )


def make_sparse_constant(dense, order, block_map=(), block=()):
    """Encodes `dense` as a sparse tensor: the last axis in `order` is CSR, and the other axes are dense."""
    outer = list(dense.shape)
    for axis, size in zip(block_map, block, strict=True):
        outer[axis] //= size
    split = [part for axis, n in enumerate(outer) for part in (n, dense.shape[axis] // n)]
    tiles = dense.reshape(split).transpose([2 * axis for axis in order] + list(range(1, len(split), 2)))
    rows = tiles.reshape(-1, outer[order[-1]], int(np.prod(block)))
    kept = rows.any(-1)
    axes = [make_table("DimensionMetadata", dense_size=outer[axis]) for axis in order[:-1]]
    compressed = make_table(
        "DimensionMetadata",
        format=1,
        array_segments_type=schema.SparseIndexVector.Int32Vector,
        array_segments=make_table("Int32Vector", values=np.cumsum([0, *kept.sum(1)]).astype("int32")),
        array_indices_type=schema.SparseIndexVector.Uint8Vector,
        array_indices=make_table("Uint8Vector", values=kept.nonzero()[1].astype("uint8")),
    )
    axes += [compressed, *(make_table("DimensionMetadata", dense_size=size) for size in block)]
    order = [*order, *range(dense.ndim, dense.ndim + len(block))]
    sparsity = make_table("SparsityParameters", traversal_order=order, block_map=list(block_map), dim_metadata=axes)
    return make_constant(rows[kept], shape=list(dense.shape), sparsity=sparsity)


def add_sparse_cases():
    dense = make_weights(4, 6) * (make_floats(4, 6) > 1)
    for sparse_tensor in (
        make_sparse_constant(dense, [0, 1]),
        make_sparse_constant(dense, [1, 0]),
        make_sparse_constant(dense, [0, 1], [0, 1], [2, 3]),
    ):
        model = ModelBuilder()
        add_case(
            "DENSIFY",
            model.set_outputs(model.add_op("ADD", make_float_input(4, 6), model.add_op("DENSIFY", sparse_tensor))),
        )


def add_control_cases():
    for condition in (False, True):
        model, data = ModelBuilder(), make_float_input(2, 3)
        branches = [model.add_subgraph(lambda m, y, name=name: [m.add_op(name, y)], data) for name in ("TANH", "NEG")]
        op_options = make_options("If", then_subgraph_index=branches[0], else_subgraph_index=branches[1])
        add_case(
            "IF",
            model.set_outputs(model.add_op("IF", make_input([condition]), data, out="float32", options=op_options)),
        )
    for start in (0, 9):
        model, carried = ModelBuilder(), [make_input(start), make_float_input(3)]
        cond = model.add_subgraph(lambda m, k, y: [m.add_op("LESS", k, 4, out="bool")], *carried)
        body = model.add_subgraph(lambda m, k, y: [m.add_op("ADD", k, 1), m.add_op("SIN", y)], *carried)
        op_options = make_options("While", cond_subgraph_index=cond, body_subgraph_index=body)
        add_case(
            "WHILE", model.set_outputs(*model.add_op("WHILE", *carried, out=["int32", "float32"], options=op_options))
        )

    model, data = ModelBuilder(), make_float_input(2, 3)
    inner = model.add_subgraph(lambda m, y: [m.add_op("MUL", y, m.add_op("LOGISTIC", y))], data)
    op_options = make_options("StableHLOComposite", name="example.swish", decomposition_subgraph_index=inner)
    op_options.compositeAttributes = list(flexbuffers.Dumps({}))
    add_case("STABLEHLO_COMPOSITE", model.set_outputs(model.add_op("STABLEHLO_COMPOSITE", data, options=op_options)))

    def add_variable_handle(m):
        return m.add_op(
            "VAR_HANDLE", out="resource", options=make_options("VarHandle", container="", shared_name="total")
        )

    model = ModelBuilder()
    first = model.add_subgraph(lambda m: m.add_op("ASSIGN_VARIABLE", add_variable_handle(m), make_weights(3), out=[]))
    model.add_op("CALL_ONCE", out=[], options=make_options("CallOnce", init_subgraph_index=first))
    variable = add_variable_handle(model)
    before = model.add_op("READ_VARIABLE", variable, out=TensorSpec(shape=(3,)))
    model.add_op("ASSIGN_VARIABLE", variable, model.add_op("ADD", before, make_float_input(3)), out=[])
    add_case(
        "VAR_HANDLE",
        model.set_outputs(
            model.add_op("MUL", model.add_op("READ_VARIABLE", variable, out=TensorSpec(shape=(3,))), before)
        ),
    )


def make_detector(**op_options):
    anchors = np.concatenate([make_floats(40, 2, low=0.2, high=0.8), make_floats(40, 2, low=0.2, high=0.4, seed=1)], 1)
    fields = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "nms_score_threshold": 0.3}
    fields |= {"nms_iou_threshold": 0.3, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs = make_float_input(1, 40, 4), make_float_input(1, 40, 4, low=0, high=1, seed=1), anchors
    return make_op_model(
        "TFLite_Detection_PostProcess", *inputs, out=["float32"] * 4, options=flexbuffers.Dumps(fields | op_options)
    )


def add_custom_cases():
    add_case("DETECTION", make_detector())
    add_case("DETECTION", make_detector(num_classes=4, max_classes_per_detection=2))
    add_case("DETECTION", make_detector(use_regular_nms=True, detections_per_class=3))
    add_case("DETECTION", make_detector(use_regular_nms=True, nms_score_threshold=0.99))
    for padding, kernel, shape in ((1, 2, (1, 6, 8, 5)), (2, 3, (1, 7, 9, 5))):
        inputs = make_float_input(1, 3, 4, 2), make_weights(5, kernel, kernel, 2), make_weights(5)
        add_op_case(
            "Convolution2DTransposeBias", *inputs, out=TensorSpec(shape=shape), options=struct.pack("3i", padding, 2, 2)
        )
    model, window = ModelBuilder(), struct.pack("10i", 2, 2, 2, 2, 2, 0, 0, 0, 0, 0)
    pooled = [TensorSpec(shape=(1, 2, 3, 2)), TensorSpec(shape=(1, 2, 3, 2))]
    model.add_op("MaxPoolingWithArgmax2D", make_float_input(1, 4, 6, 2), out=pooled, options=window)
    add_case(
        "MaxUnpooling2D",
        model.set_outputs(model.add_op("MaxUnpooling2D", *pooled, out=TensorSpec(shape=(1, 4, 6, 2)), options=window)),
    )


for add_cases in (
    add_elementwise_cases,
    add_reduction_cases,
    add_array_cases,
    add_indexing_cases,
    add_layer_cases,
    add_recurrent_cases,
):
    add_cases()
for add_cases in (add_complex_cases, add_sparse_cases, add_control_cases, add_custom_cases):
    add_cases()


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    check_tflite(CASES[name])


def test_every_supported_op_has_a_case(tmp_path):
    compared = {op[0] for model in CASES.values() for op in list_ops(model.bytes)}
    assert len(compared) >= 135
    source = (Path(__file__).parents[2] / "src/frontends/tflite/import_custom.cc").read_text()
    assert set(re.findall(r'{"(\w+)", import_', source)) == compared - set(OP_NAMES.values())

    model, data = ModelBuilder(), make_float_input(1)
    others = sorted(set(OP_NAMES.values()) - compared)
    outputs = [model.add_op(name, data, out=TensorSpec(fields={"name": name})) for name in others]
    (tmp_path / "model").write_bytes(model.set_outputs(*outputs).bytes)
    errors = json.loads(run_tensorferry("inspect", tmp_path / "model", "--json").stdout)["obstacles"]
    unknown = [error["nodes"] for error in errors if re.search(r"TFLite op \w* is not supported", error["text"])]
    assert sorted(node for nodes in unknown for node in nodes) == others


def test_detections_past_the_count_are_zero():
    model = make_detector(nms_score_threshold=0.98)
    *rows, count = compute_expected_outputs(model)
    assert 0 < count[0] < 6
    for item in rows:
        item[:, int(count[0]) :] = 0
    for target in ("litert", "onnx"):
        assert_outputs_close(ConvertedModel(model.bytes, target).run(model.feeds), [*rows, count])


def test_state_is_reported_and_batch_can_be_made_dynamic():
    model = CASES["UNIDIRECTIONAL_SEQUENCE_LSTM-0"]
    converted = ConvertedModel(model.bytes, "litert", "--input=t0=batch,5,3")
    assert "starts from zero on every run" in json.dumps(converted.report)
    assert_outputs_close(converted.run({"t0": model.feeds["t0"][:1]}), [compute_expected_outputs(model)[0][:1]])


def test_input_selection_excludes_upstream_subgraphs():
    model, data = ModelBuilder(), make_float_input(3)

    def add_composite(name, y):
        inner = model.add_subgraph(lambda m, z: [m.add_op(name, z)], data)
        op_options = make_options("StableHLOComposite", name=name, decomposition_subgraph_index=inner)
        return model.add_op("STABLEHLO_COMPOSITE", y, out=TensorSpec(shape=(3,)), options=op_options)

    model.set_outputs(add_composite("NEG", add_composite("Unheard", data)))
    assert_outputs_close(ConvertedModel(model.bytes, "onnx", "--input=t1").run({"t1": data.data}), [-data.data])


def make_model_with_signatures():
    model, data = ModelBuilder(), make_float_input(3)
    model.set_outputs(model.add_op("NEG", data))
    second = model.add_subgraph(lambda m, y: [m.add_op("EXP", y)], data)
    model.file.signatureDefs = [
        make_table(
            "SignatureDef",
            signature_key=key,
            subgraph_index=index,
            inputs=[make_table("TensorMap", name="values", tensor_index=0)],
            outputs=[make_table("TensorMap", name=key + "d", tensor_index=1)],
        )
        for key, index in (("negate", 0), ("raise", second))
    ]
    return model.bytes, data.data


def test_signatures():
    file, data = make_model_with_signatures()
    first = ConvertedModel(file, "onnx")
    assert "--signature" in json.dumps(first.report)
    assert_outputs_close(first.run({"t0": data}), [-data])
    assert_outputs_close(
        ConvertedModel(file, "onnx", "--input=values", "--output=negated").run({"values": data}), [-data]
    )
    assert_outputs_close(ConvertedModel(file, "litert", "--signature=raise").run({"values": data}), [np.exp(data)])


def test_unnamed_inputs_and_duplicate_output_names():
    model = ModelBuilder()
    left, right = (make_input(make_floats(3, seed=seed), name="") for seed in (0, 1))
    model.set_outputs(
        *(model.add_op(name, left, right, out=TensorSpec(fields={"name": "y"})) for name in ("SUB", "MUL"))
    )
    actual = ConvertedModel(model.bytes, "onnx").run({"tensor_0": left.data, "tensor_1": right.data})
    assert_outputs_close(actual, [left.data - right.data, left.data * right.data])


def make_corrupt_sparse_model():
    sparse_tensor = make_sparse_constant(make_weights(4, 6), [0, 1])
    sparse_tensor.fields["sparsity"].dimMetadata[1].arrayIndices.values[3] = 200
    return make_op_model("DENSIFY", sparse_tensor)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (make_corrupt_sparse_model(), "sparse index 200 is out of range"),
        (
            make_op_model(
                "TFLite_Detection_PostProcess", make_float_input(1), out=["float32"] * 4, options=b"\xff\x24\x01"
            ),
            "FlexBuffer",
        ),
        (
            make_op_model("MaxUnpooling2D", make_float_input(1), make_float_input(1), options=b"\x01"),
            "1 bytes; expected at least 24",
        ),
        (
            make_op_model("DEQUANTIZE", make_constant(make_ints(3, 4, dtype="int8"), [0.1, 0.2]), out="float32"),
            "scales do not match",
        ),
        (make_op_model("FlexErf", make_float_input(1)), "FlexErf is not supported"),
        (
            make_op_model(
                "NON_MAX_SUPPRESSION_V5",
                make_float_input(3, 4),
                make_float_input(3),
                2,
                0.5,
                0.0,
                0.5,
                out=["int32"] * 3,
            ),
            "Soft-NMS",
        ),
    ],
)
def test_unsupported_models_are_rejected(model, cause):
    assert cause in get_rejection_message(model.bytes, "onnx")
