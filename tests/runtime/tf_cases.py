"""Small graphs that together cover every supported TensorFlow op."""

import itertools

import numpy as np
import tensorflow as tf2
from harness import make_floats, make_ints
from tf_models import tf

raw = tf.raw_ops
CASES = {}

X, Y = make_floats(3, 5), make_floats(3, 5, seed=1)
CUBE, IMAGE, VOLUME = make_floats(2, 4, 5), make_floats(2, 7, 6, 3), make_floats(1, 5, 4, 6, 2)
POSITIVE = make_floats(3, 5, low=0.1)
INTEGERS, DIVISOR = make_ints(3, 5), np.int32([3, -2, 5, -4, 1])
WITH_ZEROS = np.where(Y > 0.5, 0, Y)
SPECIAL = np.float32([0, -1.5, np.inf, -np.inf, np.nan, 2.5])
BOOLEANS = (False, True)


def register_case(*inputs, **options):
    """Registers a function from placeholders for `inputs` to outputs. The options are those of `check_tf`."""

    def register_function(function):
        CASES[function.__name__.removeprefix("build_")] = (function, inputs, options)
        return function

    return register_function


def call_each(names, **arguments):
    return [getattr(raw, name)(**arguments) for name in names.split()]


def make_combinations(**choices):
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


@register_case(X, POSITIVE)
def build_unary(x, positive):
    return [
        call_each("Abs Ceil Cos Erf Erfc Exp Expm1 Floor Neg Round Rint Sigmoid Sign Sin Tanh Square", x=x),
        call_each("Sinh Cosh Asinh Atan", x=x),
        call_each("Asin Acos Atanh Tan", x=x * 0.45),
        call_each("Log Log1p Sqrt Rsqrt Reciprocal Inv", x=positive),
        raw.Acosh(x=positive + 1),
        call_each("Relu Relu6 Elu Selu Softplus Softsign LeakyRelu", features=x * 4),
        raw.LeakyRelu(features=x, alpha=1.5),
        call_each("Softmax LogSoftmax", logits=x),
    ]


@register_case(SPECIAL)
def build_special_values(x):
    return [
        call_each("IsNan IsInf IsFinite", x=x),
        call_each("MulNoNan", x=x, y=[0.0]),
        call_each("Xdivy Xlogy Xlog1py", x=0.0, y=x),
    ]


@register_case(X, Y[0], WITH_ZEROS, POSITIVE)
def build_binary(x, y, zeros, positive):
    return [
        call_each("Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateMod TruncateDiv Atan2", x=x, y=y),
        call_each("Minimum Maximum SquaredDifference Less LessEqual Greater GreaterEqual", x=x, y=y),
        call_each("Equal NotEqual DivNoNan MulNoNan", x=y, y=zeros),
        call_each("Xdivy Xlogy Xlog1py", x=zeros, y=positive),
        raw.Pow(x=positive, y=y),
        raw.ApproximateEqual(x=x, y=zeros, tolerance=0.7),
        raw.AddN(inputs=[x, zeros, positive]),
        raw.AccumulateNV2(inputs=[x, zeros], shape=[3, 5]),
        raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=1.0),
        raw.ReluGrad(gradients=x, features=zeros),
        call_each("SigmoidGrad TanhGrad", y=x, dy=zeros),
    ]


@register_case(INTEGERS, DIVISOR)
def build_integer_ops(x, y):
    return [
        call_each("Div FloorDiv FloorMod Mod TruncateMod TruncateDiv BitwiseAnd BitwiseOr BitwiseXor", x=x, y=y),
        call_each("LeftShift RightShift", x=x, y=tf.abs(y)),
        call_each("Invert Round Sign", x=x),
        tf.cast(tf.bitcast(tf.cast(x, "int8"), "uint8"), "int32"),
    ]


@register_case(X, Y)
def build_logical_ops(x, y):
    return [
        call_each("LogicalAnd LogicalOr", x=x > 0, y=y > 0),
        raw.LogicalNot(x=x > 0),
        raw.Select(condition=x[:, 0] > 0, x=x, y=y),
        raw.SelectV2(condition=x[0] > 0, t=x, e=1.0),
        call_each("All Any", input=x > -1, axis=1),
        call_each("ToBool", input=x[0, 0]),
    ]


@register_case(CUBE, shapes=[[None, 4, 5]], extra_inputs=[[make_floats(3, 4, 5)]])
def build_reductions(x):
    return [
        [
            call_each("Sum Mean Prod Min Max EuclideanNorm", input=x, **a)
            for a in make_combinations(axis=[-1, [0, 2]], keep_dims=BOOLEANS)
        ],
        call_each("ArgMax ArgMin", input=x, dimension=1, output_type="int32"),
        raw.L2Loss(t=x),
        [
            call_each("Cumsum Cumprod", x=x, axis=2, **a)
            for a in make_combinations(exclusive=BOOLEANS, reverse=BOOLEANS)
        ],
        [
            raw.CumulativeLogsumexp(x=x * 90, axis=1, **a)
            for a in make_combinations(exclusive=[False], reverse=BOOLEANS)
        ],
    ]


@register_case(X, Y, CUBE)
def build_matmuls(x, y, cube):
    return [
        call_each("MatMul SparseMatMul", a=x, b=y, transpose_a=True),
        raw.BatchMatMul(x=cube, y=cube, adj_y=True),
        raw.BatchMatMulV2(x=cube, y=x, adj_y=True),
        raw.BatchMatMulV3(x=tf.cast(cube * 9, "int32"), y=tf.cast(x * 9, "int32"), adj_y=True, Tout="int32"),
        raw.Einsum(inputs=[cube, x], equation="...k,jk->j..."),
        raw.Cross(a=x[:, :3], b=y[:, 2:]),
    ]


@register_case(X, np.int32([4, 0, 2]))
def build_losses(x, labels):
    return [
        raw.SoftmaxCrossEntropyWithLogits(features=x, labels=tf.nn.softmax(Y)),
        raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=labels),
        call_each("InTopK InTopKV2", predictions=tf.round(x), targets=labels, k=2),
    ]


@register_case(CUBE, shapes=[[None, 4, 5]], extra_inputs=[[make_floats(1, 4, 5)]])
def build_shape_ops(x):
    size = tf.shape(x)
    return [
        call_each("Identity StopGradient Snapshot PreventGradient GuaranteeConst DebugGradientIdentity", input=x),
        call_each("Rank Size Shape", input=x),
        call_each("DeepCopy ZerosLike OnesLike", x=x),
        call_each("IdentityN ShapeN", input=[x, x[0]]),
        call_each("Transpose ConjugateTranspose", x=x, perm=[2, 0, 1]),
        tf.check_numerics(tf.ensure_shape(tf.placeholder_with_default(x, None), [None, 4, 5]), ""),
        raw.Print(input=x, data=[tf.constant("")], first_n=0),
        tf.squeeze(tf.expand_dims(tf.reshape(x, [-1, 2]), -1), [2]),
        raw.BroadcastTo(input=x[:, :1], shape=raw.BroadcastArgs(s0=size, s1=[3, 1, 1, 5])),
        tf.fill(size, x[0, 0, 0]),
        raw.Empty(shape=size, dtype="float32", init=True),
        tf.range(size[0], 9, 2),
        raw.LinSpace(start=x[0, 0, 0], stop=3.0, num=size[0]),
        raw.DataFormatDimMap(x=size - 2),
        raw.DataFormatVecPermute(x=tf.concat([size, [9]], 0)),
    ]


@register_case(CUBE)
def build_slice_and_concat_ops(x):
    pairs = [[0, 1], [2, 0], [1, 3]]
    bounds = {"begin": [0, 3, 1], "end": [0, 0, 0], "strides": [1, -2, 1], "ellipsis_mask": 1, "shrink_axis_mask": 4}
    return [
        raw.Concat(concat_dim=1, values=[x, -x]),
        raw.ConcatV2(values=[x, -x], axis=-1),
        tf.stack(tf.unstack(x, axis=1)[::-1], -1),
        tf.split(x, 2, 1),
        tf.split(x, [1, -1, 2], 2),
        tf.slice(x, [1, 0, 2], [1, -1, 2]),
        raw.StridedSlice(input=x, **bounds),
        raw.TensorStridedSliceUpdate(input=x, value=x[:, :2, 0], **bounds),
        raw.Reverse(tensor=x, dims=[True, False, True]),
        raw.ReverseV2(tensor=x, axis=[-2]),
        raw.Roll(input=x, shift=[7, -1, 1], axis=[2, 1, -1]),
        tf.tile(x, [1, 2, 3]),
        raw.Pad(input=x, paddings=pairs),
        raw.PadV2(input=x, paddings=pairs, constant_values=7.0),
        [raw.MirrorPad(input=x, paddings=pairs, mode=mode) for mode in ("REFLECT", "SYMMETRIC")],
    ]


@register_case(CUBE, np.int32([[1, 3], [0, 2]]))
def build_gathers(x, indices):
    return [
        raw.Gather(params=x[0], indices=indices),
        raw.GatherV2(params=x, indices=indices, axis=2, batch_dims=1),
        raw.GatherNd(params=x, indices=indices),
        [tf.one_hot(indices * 2 - 1, 4, 5.0, -1.0, axis) for axis in (0, 1, -1)],
        raw.ReverseSequence(input=x, seq_lengths=indices[0], seq_dim=2),
        raw.ReverseSequence(input=tf.transpose(x, [1, 2, 0]), seq_lengths=indices[1], seq_dim=0, batch_dim=2),
        raw.InvertPermutation(x=tf.reshape(indices, [-1])),
        raw.UnravelIndex(indices=indices[0] * 7, dims=[2, 3, 4]),
        raw.TopKV2(input=x, k=3),
        [raw.NthElement(input=x, n=1, reverse=reverse) for reverse in BOOLEANS],
    ]


@register_case(CUBE, np.int32([[1, 3], [0, 2], [1, 0]]), X)
def build_scatters(x, indices, rows):
    duplicate_updates = {"indices": tf.concat([indices, indices], 0), "updates": tf.concat([rows, -rows * 0.5], 0)}
    return [
        raw.TensorScatterUpdate(tensor=x, indices=indices, updates=rows),
        call_each("TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax", tensor=x, **duplicate_updates),
        raw.ScatterNd(shape=[2, 4, 5], **duplicate_updates),
        tf.sparse_to_dense(indices, [2, 4], rows[:, 0], -1.0, validate_indices=False),
        tf.sparse_to_dense(indices[:, 1], [4], 2.0, validate_indices=False),
        call_each("DynamicStitch ParallelDynamicStitch", indices=[indices[:, 1], 1], data=[rows, x[0, 0]]),
    ]


@register_case(make_floats(6, 2), np.int32([0, 0, 2, 2, 2, 3]), np.int32([3, -1, 0, 3, 1, 0]))
def build_segment_ops(x, ids, unsorted):
    sparse = {"data": x, "indices": unsorted + 1, "segment_ids": ids}
    counted = {"data": x, "segment_ids": unsorted, "num_segments": 5}
    extremes = call_each("UnsortedSegmentMin UnsortedSegmentMax", **counted)
    return [
        call_each("SegmentSum SegmentMean SegmentProd SegmentMin SegmentMax", data=x, segment_ids=ids),
        call_each("UnsortedSegmentSum UnsortedSegmentProd", **counted),
        [(y / 1e30, tf.clip_by_value(y, -9, 9)) for y in extremes],
        call_each("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", **sparse),
        call_each("SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments", num_segments=6, **sparse),
        raw.SparseSegmentSqrtNWithNumSegments(num_segments=6, **sparse),
    ]


@register_case(make_ints(9, low=0, high=5), make_floats(9), extra_inputs=[[np.full(9, 7, "int32"), make_floats(9)]])
def build_sets_and_bins(ids, x):
    rows = tf.reshape(ids, [3, 3])
    return [
        tf.where(rows > 2),
        call_each("Unique UniqueWithCounts", x=ids, out_idx="int64"),
        raw.ListDiff(x=ids, y=[1, 4]),
        tf.dynamic_partition(x, ids % 3, 3),
        [raw.Bincount(arr=ids, size=4, weights=weights) for weights in (x, tf.zeros([0], "int32"))],
        [raw.DenseBincount(input=rows, size=4, weights=tf.zeros([0]), binary_output=binary) for binary in BOOLEANS],
        raw.HistogramFixedWidth(values=x, value_range=[-1.0, 1.5], nbins=4),
        raw.Bucketize(input=ids, boundaries=[1, 2.5, 4]),
        call_each("LowerBound UpperBound", sorted_inputs=tf.cumsum(rows, 1), values=rows[:, :2] * 2),
    ]


@register_case(CUBE, shapes=[[2, None, 5]], extra_inputs=[[make_floats(2, 6, 5)]])
def build_diagonals(x):
    results = [
        raw.Diag(diagonal=x[0, :2]),
        raw.DiagPart(input=x[0, :4, :4]),
        raw.MatrixDiag(diagonal=x),
        raw.MatrixSetDiag(input=-x, diagonal=raw.MatrixDiagPart(input=x)),
        [raw.MatrixBandPart(input=x, num_lower=low, num_upper=high) for low, high in [(1, -1), (-1, 0), (0, 2)]],
    ]
    unranked = tf.placeholder_with_default(-x, None)
    aligned = [("V3", {"align": align}) for align in ("RIGHT_LEFT", "LEFT_RIGHT")]
    for (version, align), k in itertools.product([("V2", {}), *aligned], [2, [-2, 1]]):
        band = getattr(raw, "MatrixDiagPart" + version)(input=x, k=k, padding_value=9.0, **align)
        square = {"num_rows": -1, "num_cols": -1, "padding_value": 7.0}
        results.append(getattr(raw, "MatrixDiag" + version)(diagonal=band, k=k, **square, **align))
        results += [band, getattr(raw, "MatrixSetDiag" + version)(input=unranked, diagonal=band, k=k, **align)]
    return results


@register_case(IMAGE, VOLUME)
def build_convolutions(x, volume):
    filter, cube, strides = make_floats(3, 2, 3, 4), make_floats(2, 3, 2, 2, 3), [1, 2, 1, 1]
    fused = {"filter": filter, "paddings": [[0, 0], [1, 2], [2, 0], [0, 0]], "mode": "REFLECT", "strides": strides}
    results = []
    for padding in ("SAME", "VALID"):
        y = raw.Conv2D(input=x, filter=filter, strides=strides, padding=padding)
        z = raw.Conv3D(input=volume, filter=cube, strides=[*strides, 1], padding=padding)
        results += [
            raw.DepthwiseConv2dNative(input=x, filter=filter, strides=[1, 2, 2, 1], padding=padding),
            [tf.nn.conv2d_backprop_input(size, filter, y, strides, padding) for size in (IMAGE.shape, [7, 6])],
            raw.Conv3DBackpropInputV2(
                input_sizes=VOLUME.shape, filter=cube, out_backprop=z, strides=[*strides, 1], padding=padding
            ),
            # TensorFlow's fused kernels return incorrect results for batch indices above 0.
            raw.FusedPadConv2D(input=x[:1], padding=padding, **fused),
            raw.FusedResizeAndPadConv2D(input=x[:1], size=[9, 4], resize_align_corners=True, padding=padding, **fused),
        ]
    return results


@register_case(
    IMAGE, VOLUME, shapes=[[None, None, 6, 3], VOLUME.shape], extra_inputs=[[make_floats(1, 8, 6, 3), VOLUME]]
)
def build_window_ops(x, volume):
    results = []
    for padding in ("SAME", "VALID"):
        flat = {"strides": [1, 2, 1, 1], "padding": padding}
        deep = {"strides": [1, 2, 1, 2, 1], "padding": padding}
        results += [
            call_each("MaxPool MaxPoolV2", input=x, ksize=[1, 3, 2, 1], **flat),
            raw.AvgPool(value=x, ksize=[1, 3, 2, 1], **flat),
            [raw.MaxPoolWithArgmax(input=x, ksize=[1, 3, 2, 1], include_batch_in_index=b, **flat) for b in BOOLEANS],
            raw.Dilation2D(input=x, filter=make_floats(2, 3, 3), rates=[1, 1, 2, 1], **flat),
            raw.ExtractImagePatches(images=x, ksizes=[1, 2, 3, 1], rates=[1, 2, 1, 1], **flat),
            call_each("MaxPool3D AvgPool3D", input=volume, ksize=[1, 2, 3, 3, 1], **deep),
            raw.ExtractVolumePatches(input=volume, ksizes=[1, 2, 3, 1, 1], **deep),
        ]
    return results


@register_case(IMAGE)
def build_normalizations(x):
    vectors = {
        "scale": make_floats(3),
        "offset": make_floats(3, seed=1),
        "mean": make_floats(3, seed=2),
        "variance": POSITIVE[:, 0],
    }
    norms = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
    return [
        call_each("BiasAdd BiasAddV1", value=x, bias=make_floats(3)),
        [
            y[:3]
            for a in make_combinations(is_training=BOOLEANS, exponential_avg_factor=[1, 0.3])
            for y in call_each(norms, x=x, **vectors, **a)
        ],
        raw.LRN(input=x),
        raw.LRN(input=x, depth_radius=1, bias=2, alpha=0.3, beta=0.75),
    ]


@register_case(make_floats(4, 4, 6, 4))
def build_space_to_batch_ops(x):
    pairs = [[1, 1], [0, 2]]
    return [
        call_each("SpaceToDepth DepthToSpace", input=x, block_size=2),
        raw.SpaceToBatch(input=x, paddings=pairs, block_size=2),
        raw.BatchToSpace(input=x, crops=pairs, block_size=2),
        raw.SpaceToBatchND(input=x, paddings=pairs, block_shape=[3, 2]),
        raw.BatchToSpaceND(input=x, crops=pairs, block_shape=[1, 2]),
    ]


@register_case(IMAGE, tolerance=1e-3)
def build_resizes(x):
    coordinate_modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    results = []
    for size in ([3, 11], [10, 4]):
        results += [
            call_each("ResizeBilinear ResizeNearestNeighbor ResizeBicubic", images=x, size=size, **a)
            for a in coordinate_modes
        ]
        results += [raw.ResizeArea(images=x, size=size, align_corners=corners) for corners in BOOLEANS]
    kernels = ["lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
    for a in make_combinations(kernel_type=kernels, antialias=BOOLEANS):
        results.append(raw.ScaleAndTranslate(images=x, size=[4, 9], scale=[0.45, 1.7], translation=[0.3, -2], **a))
    return results


@register_case(IMAGE, make_floats(5, 4, low=-0.2, high=1.2), np.int32([1, 0, 0, 1, 1]))
def build_crops(x, boxes, images):
    choices = make_combinations(method=["bilinear", "nearest"], crop_size=[[3, 4], [1, 2]], extrapolation_value=[0.5])
    return [raw.CropAndResize(image=x, boxes=boxes, box_ind=images, **a) for a in choices]


@register_case(
    np.concatenate([make_floats(4, 3, low=0, high=1), np.float32([[0, 0, 0], [0.5, 0.5, 0.5]])]).reshape(2, 3, 3)
)
def build_color_ops(x):
    return [
        call_each("RGBToHSV HSVToRGB", images=x),
        raw.AdjustHue(images=x, delta=-0.3),
        raw.AdjustSaturation(images=x, scale=1.6),
        raw.AdjustContrastv2(images=x, contrast_factor=0.4),
    ]


@register_case(make_floats(2, 12, 3, 4, low=-0.2, high=1.2), make_floats(2, 12, 3))
def build_nms(boxes, scores):
    nms_arguments = {"boxes": boxes[0, :, 0], "scores": scores[0, :, 0], "max_output_size": 9, "iou_threshold": 0.2}
    combined = {"scores": scores, "max_output_size_per_class": 3, "iou_threshold": 0.2, "score_threshold": 0.9}
    corners = tf.concat([tf.minimum(boxes[..., :2], boxes[..., 2:]), tf.maximum(boxes[..., :2], boxes[..., 2:])], -1)
    return [
        call_each("NonMaxSuppression NonMaxSuppressionV2", **nms_arguments),
        call_each("NonMaxSuppressionV3 NonMaxSuppressionV4", score_threshold=0.0, **nms_arguments),
        raw.NonMaxSuppressionV5(score_threshold=0.0, soft_nms_sigma=0.0, pad_to_max_output_size=True, **nms_arguments),
        raw.CombinedNonMaxSuppression(boxes=corners[:, :, :1], max_total_size=5, **combined),
        raw.CombinedNonMaxSuppression(boxes=corners, max_total_size=11, clip_boxes=False, **combined),
        raw.CombinedNonMaxSuppression(boxes=corners, max_total_size=11, pad_per_class=True, **combined),
    ]


@register_case(
    make_floats(14, 4),
    make_floats(14, low=0),
    np.float32(0.3),
    extra_inputs=[[make_floats(14, 4), make_floats(14, low=0), np.float32(1.2)]],
)
def build_soft_nms_and_dynamic_thresholds(boxes, scores, limit):
    nms_arguments = {"boxes": boxes, "scores": scores, "max_output_size": 11, "iou_threshold": 0.1}
    return [
        raw.NonMaxSuppressionV3(score_threshold=limit, **nms_arguments),
        raw.NonMaxSuppressionV5(score_threshold=0.4, soft_nms_sigma=0.05, **nms_arguments),
        raw.NonMaxSuppressionV5(score_threshold=-9.0, soft_nms_sigma=0.05, **nms_arguments | {"scores": scores - 2}),
        raw.NonMaxSuppressionV5(
            score_threshold=limit, soft_nms_sigma=limit, pad_to_max_output_size=True, **nms_arguments
        ),
    ]


@register_case(make_floats(4, 2, 3), make_floats(2, 5), make_floats(2, 5, seed=1) * 3)
def build_rnn_cells(x, hidden, cell):
    lstm = {"cs_prev": cell, "h_prev": hidden, "w": make_floats(8, 20), "b": make_floats(20)}
    lstm |= {name: make_floats(5, seed=i) for i, name in enumerate(["wci", "wcf", "wco"])}
    gru = {"w_ru": make_floats(8, 10), "w_c": make_floats(8, 5), "b_ru": make_floats(10), "b_c": make_floats(5)}
    short = raw.BlockLSTM(seq_len_max=3, x=x, cell_clip=-1, forget_bias=0.5, **lstm)
    return [
        [raw.LSTMBlockCell(x=x[0], use_peephole=peephole, **lstm) for peephole in BOOLEANS],
        call_each("BlockLSTM BlockLSTMV2", seq_len_max=4, x=x, use_peephole=True, **lstm),
        [short.cs, short.h],
        raw.GRUBlockCell(x=x[0], h_prev=hidden, **gru),
    ]


@register_case(make_floats(8, 3))
def build_fake_quantization(x):
    limits = {"input_min": -1.3, "input_max": 1.1}
    low, high = np.float32([-1.3, 0.2, 0]), np.float32([1.1, 1.7, 0.4])
    results = [raw.FakeQuantWithMinMaxArgs(inputs=x), raw.FakeQuantWithMinMaxVars(inputs=x, min=0.0, max=0.0)]
    for a in make_combinations(num_bits=[4, 8, 16], narrow_range=BOOLEANS):
        results += [
            call_each("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars", inputs=x, min=-1.3, max=0.7, **a),
            raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=low, max=high, **a),
            call_each(
                "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", input=x, **limits, **a
            ),
            raw.QuantizeAndDequantizeV3(input=x, input_min=low, input_max=high, axis=1, **a),
        ]
    unsigned = {"signed_input": False, "round_mode": "HALF_UP", "range_given": True}
    return [results, raw.QuantizeAndDequantizeV2(input=x, **limits, **unsigned)]


@register_case(make_floats(8, 3))
def build_quantization(x):
    results = []
    for a in make_combinations(mode=["MIN_COMBINED", "MIN_FIRST", "SCALED"], T=[tf.qint8, tf.quint8]):
        quantized = raw.QuantizeV2(input=x, min_range=-1.3, max_range=1.7, **a)
        results += [quantized[1:], tf.dequantize(*quantized, mode=a["mode"])]
        weights = tf.bitcast(make_ints(8, 3, low=0, high=256, dtype="uint8"), a["T"])
        results.append(x + tf.dequantize(weights, -0.7, 0.4, mode=a["mode"]))
    a = {"mode": "SCALED", "axis": 1, "narrow_range": True}
    quantized = tf.quantize(x, [-1.0, -2, 0], [1.0, 0.5, 3], tf.qint8, round_mode="HALF_TO_EVEN", **a)
    return [results, tf.dequantize(*quantized, **a)]


@register_case(make_floats(900, 2), shapes=[[None, 2]], extra_inputs=[[make_floats(500, 2)]])
def build_audio_ops(x):
    power = raw.AudioSpectrogram(input=x, window_size=200, stride=90, magnitude_squared=True)
    bands = {"lower_frequency_limit": 300, "upper_frequency_limit": 3000, "filterbank_channel_count": 12}
    return [
        raw.AudioSpectrogram(input=x, window_size=64, stride=100),
        raw.Mfcc(spectrogram=power, sample_rate=16000),
        raw.Mfcc(spectrogram=power, sample_rate=8000, dct_coefficient_count=7, **bands),
    ]


def split_complex(z):
    return [tf.real(z), tf.imag(z)]


@register_case(make_floats(2, 6, 8), make_floats(8))
def build_fft_ops(x, y):
    z = tf.complex(x, y)
    spectra = [
        call_each("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", input=z),
        [tf.signal.rfft(x, [size]) for size in (5, 8, 12)],
        tf.signal.rfft2d(x, [4, 8]),
        tf.signal.rfft3d(x),
        tf.signal.stft(tf.reshape(x, [2, -1]), 16, 5),
    ]
    return [
        [split_complex(tensor) for tensor in tf.nest.flatten(spectra)],
        [tf.signal.irfft(z, [size]) for size in (9, 14)],
        tf.signal.irfft2d(tf.signal.rfft2d(x)),
        tf.signal.irfft3d(tf.signal.rfft3d(x)),
    ]


@register_case(X, Y)
def build_complex_ops(x, y):
    z, w = tf.complex(x, y), tf.cast(y[0], "complex64") + tf.constant(1 - 2j, "complex64", [5])
    moved = [z[1:, ::-2], tf.transpose(z), tf.stack([z, -z], -1), tf.concat([z, z], -1), tf.reduce_sum(z, -1)]
    results = [z * w, z / w, tf.conj(z) - w, tf.exp(z), tf.reshape(z, [-1]), tf.zeros(tf.shape(z), "complex64"), *moved]
    return [list(map(split_complex, results)), tf.abs(z), tf.angle(z)]


def build_tensor_arrays(x, count):
    def run_iteration(i, total, array):
        return i + 1, total + x[i], array.write(i, tf.cond(total[0] > 0, lambda: total, lambda: -x[i]))

    growing = tf.TensorArray("float32", 0, dynamic_size=True)
    _, total, grown = tf.while_loop(lambda i, *_: i < count, run_iteration, [0, x[0], growing])
    fixed = tf.TensorArray("float32", 4, clear_after_read=False).unstack(x)
    halves = tf.TensorArray("float32", 2).split(x, [2, 2])
    return [
        total,
        grown.stack(),
        grown.size(),
        fixed.read(count - 1),
        fixed.gather([2, 0]),
        fixed.concat(),
        halves.read(1),
    ]


@register_case(X, np.int32(3), extra_inputs=[[X, np.int32(1)]], frames=True)
def build_ragged_tensor_array(x, count):
    def run_iteration(i, array):
        return i + 1, array.write(i, tf.boolean_mask(x[i], x[i] > 0))

    array = tf.TensorArray("float32", 0, dynamic_size=True, infer_shape=False)
    return tf.while_loop(lambda i, _: i < count, run_iteration, [0, array])[1].concat()


@register_case(IMAGE, extra_inputs=[[IMAGE - 9]], frames=True)
def build_condition_with_several_results(x):
    selected = tf.boolean_mask(x, x[:, 0, 0, 0] > -5)

    def compute_features():
        features = tf.nn.conv2d(selected, make_floats(3, 3, 3, 4), 1, "VALID")
        return features * make_floats(4), tf.reduce_max(features, 3)

    return tf.cond(tf.size(selected) > 0, compute_features, lambda: (tf.ones([1, 5, 4, 4]), tf.ones([1, 5, 4])))


def build_conditional_writes(x):
    def run_iteration(i, fixed, growing):
        def write_element():
            return fixed.write(i, x[i]), growing.write(growing.size(), x[i])

        return i + 1, *tf.cond(x[i, 0] > 0, write_element, lambda: (fixed, growing))

    first = [0, tf.TensorArray("float32", 4), tf.TensorArray("float32", 0, dynamic_size=True)]
    return [array.stack() for array in tf.while_loop(lambda i, *_: i < 4, run_iteration, first)[1:]]


ARRAYS = (make_floats(4, 3), np.int32(3))
CASES["conditional_writes"] = (build_conditional_writes, ARRAYS[:1], {"extra_inputs": [[-ARRAYS[0]]]})
CASES["arrays_in_frames"] = (build_tensor_arrays, ARRAYS, {"frames": True, "extra_inputs": [[ARRAYS[0], np.int32(1)]]})
CASES["arrays_in_functions"] = (build_tensor_arrays, ARRAYS, {"extra_inputs": [[ARRAYS[0], np.int32(1)]]})


@register_case(*ARRAYS, extra_inputs=[[ARRAYS[0], np.int32(0)]])
def build_tensor_lists(x, count):
    typed = {"element_dtype": "float32"}
    empty = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, **typed)
    push = [lambda i, _: i < count, lambda i, stack: (i + 1, raw.TensorListPushBack(input_handle=stack, tensor=x[i]))]
    full_list = raw.TensorListFromTensor(tensor=x, element_shape=[3])
    rest, last = raw.TensorListPopBack(input_handle=full_list, element_shape=[3], **typed)
    scattered = {"tensor": x, "indices": [5, 0, 2, 1]}
    lists = [
        tf.while_loop(*push, [0, empty])[1],
        rest,
        raw.TensorListReserve(element_shape=-1, num_elements=2, **typed),
        [raw.TensorListResize(input_handle=full_list, size=size) for size in (2, 6)],
        raw.TensorListScatter(element_shape=[3], **scattered),
        raw.TensorListScatterV2(element_shape=[3], num_elements=8, **scattered),
        raw.TensorListScatterIntoExistingList(input_handle=rest, tensor=x[:2], indices=[3, 0]),
    ]
    return [
        [raw.TensorListStack(input_handle=tensor, element_shape=[3], **typed) for tensor in tf.nest.flatten(lists)],
        raw.TensorListConcat(input_handle=full_list, element_shape=[3], **typed),
        raw.TensorListElementShape(input_handle=full_list, shape_type="int32"),
        last,
    ]


@register_case(X, np.int32(1), extra_inputs=[[X, np.int32(i)] for i in (-1, 0, 2, 3)])
def build_calls(x, index):
    def add_side_effect(y):
        with tf.control_dependencies([raw.Assert(condition=True, data=[0])]):
            return tf.identity(y)

    results = []
    for wrap in (lambda y: y, add_side_effect):
        results += [
            tf2.function(lambda x, wrap=wrap: wrap(tf.sin(x)), autograph=False)(x),
            tf.cond(index > 0, lambda wrap=wrap: wrap(x), lambda: -x),
            tf2.switch_case(index, [lambda wrap=wrap: wrap(x), lambda: tf.exp(x), lambda: x * 2]),
            tf.while_loop(lambda i, _: i < index, lambda i, y, wrap=wrap: (i + 1, wrap(y * 2)), [0, x]),
        ]
    return results


@register_case(X)
def build_zero_rate_dropout(x):
    return tf.floor(1.0 + tf.random_uniform([3, 5])) * (x / 1.0)
