"""Compares every supported ATen op with PyTorch. Ops are exported in groups, since exporting dominates the time."""

import functools
import math

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # noqa: F401
import torch.nn.functional as F
from harness import make_floats, make_ints
from torch import nn
from torch_models import assert_program_matches, export_program

aten = torch.ops.aten
GROUPS = {}


def register_group(*arrays):
    def register_model(model):
        GROUPS[model.__name__.removeprefix("compute_")] = (model, arrays)
        return model

    return register_model


def call_each(names, *arguments, module=torch):
    return [getattr(module, name)(*arguments) for name in names.split()]


def make_int64s(*shape, **options):
    return make_ints(*shape, dtype="int64", **options)


@functools.cache
def export_group(name):
    model, arrays = GROUPS[name]
    torch.manual_seed(0)
    model = model().eval() if isinstance(model, type) else model
    return model, export_program(model, *arrays)


@register_group(make_floats(3, 7), make_floats(3, 7, low=0.05, high=0.95), make_ints(3, 7))
def compute_unary_ops(x, p, i):
    return [
        *call_each("abs absolute neg negative positive sign sgn floor ceil round trunc fix frac square", x),
        *call_each("exp exp2 expm1 sin cos atan arctan sinh cosh tanh asinh sigmoid erf erfc deg2rad rad2deg", x),
        *call_each("sqrt rsqrt reciprocal log log2 log10 log1p logit tan asin arcsin acos arccos atanh", p),
        *call_each("erf expit logit", p, module=torch.special),
        *call_each("abs neg sign floor ceil round square sin sigmoid isnan isfinite", i),
        *(torch.acosh(p + 1), torch.logit(x, eps=0.1), torch.round(x, decimals=1)),
    ]


@register_group(np.array([1, np.nan, np.inf, -np.inf, -2], "float32"))
def compute_special_values(x):
    return [
        *call_each("isnan isinf isfinite isposinf isneginf nan_to_num", x),
        *(torch.nan_to_num(x, 1, 2, 3), torch.isclose(x, x), torch.isclose(x, x + 1e-7, equal_nan=True)),
    ]


@register_group(make_floats(2, 3, 5), make_floats(3, 1, low=0.5), make_ints(2, 3, 5), make_ints(5, low=1, high=4))
def compute_operators(x, y, i, j):
    return [
        *call_each("add sub subtract rsub mul multiply div divide true_divide floor_divide remainder fmod", x, y),
        *call_each("atan2 arctan2 maximum minimum max min hypot logaddexp xlogy", x, y),
        *call_each("add sub mul div floor_divide remainder fmod maximum minimum", i, j),
        *call_each("eq ne lt le gt ge not_equal less less_equal greater greater_equal", i, j),
        *call_each("add mul lt", i, 0.5),
        *call_each("add mul ge", i, x),
        *(torch.add(x, y, alpha=3), torch.sub(i, j, alpha=2), 1 - x, 2 / y, i + j.long(), (i > 0) + (j > 1)),
        *(torch.div(i, j, rounding_mode=mode) for mode in ("floor", "trunc")),
        *(torch.div(x, y, rounding_mode=mode) for mode in ("floor", "trunc")),
        *(x**2, x**3, y**0.5, y**x, 2**x, i**2, (i > 0) * (j > 1), (i > 0) < (j > 1)),
        *(torch.lerp(x, y, 0.3), torch.lerp(x, y, x), torch.addcmul(x, x, y, value=2), torch.addcdiv(x, x, y)),
        *(x.clamp(-1, 0.5), x.clip(max=0), x.clamp(-y, y), x.clamp_min(0.1), i.clamp_max(3), i.clamp(-0.5, 2.5)),
        *(torch.where(x > 0, x, y), torch.where(i > 0, 1.5, x), torch.where(i > 0, 1, 0), x.masked_fill(j > 1, -9)),
    ]


@register_group(
    make_ints(3, 4, low=0, high=2).astype(bool),
    make_ints(4, low=0, high=2).astype(bool),
    make_ints(3, 4),
    make_ints(4, low=0, high=4),
)
def compute_logical_ops(p, q, i, j):
    return [
        *call_each("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", p, q),
        *call_each("logical_and bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", i, j),
        *(p & q, p | q, p ^ q, ~p, ~i, i << 2, i >> j, torch.logical_not(i)),
    ]


@register_group(make_floats(2, 4, 6, low=-7, high=7), make_floats(4))
def compute_activations(x, slopes):
    hidden = x.masked_fill(slopes[:, None] > 0, -math.inf)
    return [
        *call_each("relu relu6 hardtanh leaky_relu rrelu elu celu selu gelu silu mish hardswish", x, module=F),
        *call_each("hardsigmoid softplus logsigmoid softshrink hardshrink glu softsign tanhshrink", x, module=F),
        *(F.hardtanh(x, -2, 3), F.leaky_relu(x, 0.3), F.prelu(x, slopes), F.elu(x, 0.4), F.celu(x, 2)),
        *(F.gelu(x, approximate="tanh"), F.softplus(x, 2, 1), F.threshold(x, 0.5, -3), F.glu(x, 1)),
        *(x.softmax(1), x.log_softmax(-1), aten._softmax(x, 0, False), aten._log_softmax(x, 1, False)),
        aten._safe_softmax(hidden, -1),
        *(dropout(x, 0.5, False) for dropout in (F.dropout, F.dropout1d, F.alpha_dropout, F.feature_alpha_dropout)),
    ]


@register_group(make_floats(2, 3, 5), make_ints(2, 3, 5, low=-2, high=3))
def compute_reductions(x, i):
    return [
        *call_each("sum mean prod amax amin max min argmax argmin var std var_mean std_mean aminmax norm", x),
        *call_each("sum mean prod amax amin max min argmax argmin logsumexp var std cumsum cumprod", x, 1),
        *call_each("sum any all count_nonzero", i),
        *call_each("sum prod any all count_nonzero max min cumsum sort argsort", i, -1),
        *(x.sum((0, 2), keepdim=True), x.max(0, keepdim=True), x.argmax(keepdim=True), (i > 0).sum(1)),
        *(x.var((0, 1), unbiased=False), x.std(2, correction=2, keepdim=True), x.cummax(2)[0], x.cummin(1)[0]),
        *(torch.linalg.vector_norm(x, order, dim=(1, 2)) for order in (0, 1, 2, 3, math.inf, -math.inf)),
        *(torch.linalg.norm(x, dim=1), torch.linalg.norm(x, 1, dim=2), aten.norm(x, 3, [1]), F.normalize(x)),
        *(F.cosine_similarity(x, x[:1].exp()), torch.cdist(x, x.sin()), F.pairwise_distance(x, x.cos())),
        *(aten._cdist_forward(x, x.cos(), 1, None), torch._weight_norm(x, x[:, :1, :1])),
        *(x.topk(2), x.topk(2, 1, largest=False), x.sort(1, descending=True), x.kthvalue(2)),
    ]


@register_group(make_floats(2, 3, 4), make_ints(2, 3, 4))
def compute_creation_ops(x, i):
    return [
        *call_each("zeros ones", (2, 3)),
        *call_each("zeros_like ones_like", i),
        *(torch.full((3,), 7), torch.full_like(x, 2.5), torch.eye(3), torch.eye(2, 4), torch.scalar_tensor(3.0)),
        *(x.new_zeros(2), x.new_ones(1, 2), i.new_full((2,), 4), torch.tensor([1.0, 2.0]) + x[0, 0, :2]),
        *(torch.empty(3).fill_(2), torch.empty_like(x).zero_(), x.new_empty(4).copy_(x[0, 0])),
        *(torch.empty_strided((2,), (1,)).fill_(x[0, 0, 0]), torch.empty_permuted((2, 3), (1, 0)).fill_(1)),
        *(torch.arange(5), torch.arange(9, 1, -3), torch.arange(0, 1, 0.3), torch.linspace(-1, 2, 7)),
        *(F.one_hot(i.long().abs(), 10), x.clone(), x.int(), x.type_as(i), i.float(), i.bool(), aten._to_copy(x)),
    ]


@register_group(make_floats(2, 3, 4), make_floats(1, 6, 1))
def compute_views(x, y):
    return [
        *(x.view(4, -1), x.reshape(6, 4), aten._unsafe_view(x, [24]), y.view_as(x[..., 0]), y.reshape_as(x[..., 0])),
        *(x.flatten(), x.flatten(1), x.ravel(), x.unflatten(2, (2, -1)), x.unsqueeze(-2)),
        *(y.squeeze(), y.squeeze(0), y.squeeze(1), y.squeeze((0, 2)), x.detach(), aten.alias(x)),
        *(x.resolve_conj(), x.resolve_neg(), x.permute(2, 0, 1).contiguous(), x.mT, x[0].t(), x[0].T),
        *call_each("transpose swapaxes swapdims movedim moveaxis", x, 0, -1),
        *(x.movedim((0, 1), (2, 0)), y.expand(2, -1, 3), y.broadcast_to(2, 1, 6, 2), x[:1].expand_as(x)),
        *(x[:, 1:], x[..., ::3], x[:, -2:9, :-1], x[-1], x[:, 1], x.narrow(2, -3, 2)),
        *(x.split(3, 2), x.split([1, 2], 1), x.unsafe_split(2, 1), x.chunk(2, 1), x.unsafe_chunk(3, 2), x.unbind(1)),
        *(x.tensor_split(3, 2), x.tensor_split([1], 2), x.tensor_split([1, 3], 2), x.split_with_sizes([4], 2)),
        *(x.unfold(2, 2, 1), x.unfold(1, 2, 2), x.diagonal(), x.diagonal(1, 1, 2), x.diagonal(-1, 2, 0)),
        *(x.as_strided((3, 2), (5, 2), 1), aten.permute_copy(x, [1, 0, 2]), aten.slice_copy(x, 1, 1)),
        *(x.slice_scatter(x[:, :2].exp(), 1, 1), x.slice_scatter(-x[..., :2], 2, step=2)),
        *(x.select_scatter(-x[0], 0, 1), x.diagonal_scatter(x[:, 0].T), x.as_strided_scatter(y[0, :2], (2, 1), (3, 1))),
    ]


@register_group(make_floats(2, 3, 4), make_ints(2, 3, 4), np.array([2, 0, 3], "int64"))
def compute_array_ops(x, i, counts):
    image, volume = x[None], x[None, None]
    return [
        *call_each("cat concat concatenate stack hstack vstack", [x, i]),
        *(torch.cat([x, x.new_zeros(0), x], -1), torch.stack([x, x], -1), torch.broadcast_tensors(x[0], x[:, :1])),
        *(torch.meshgrid(x[0, 0], x[0, :, 0], indexing=order) for order in ("ij", "xy")),
        *(x.repeat(2, 1, 2, 1), x.tile(2), x.flip(0, 2), x.roll(5), x.roll((1, -1), (1, 2))),
        *(x.repeat_interleave(2), x.repeat_interleave(3, 1), x.repeat_interleave(counts, 1, output_size=5)),
        *(x.tril(), x.triu(1), (i > 0).tril(-1), x.diff(), x.diff(2, 1, prepend=x[:, :1])),
        *(F.pad(image, (1, 2, 2, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")),
        *(F.pad(x, (-1, 2, 1, -1), value=3), aten.constant_pad_nd(i, [1, 0], 5)),
        *call_each("reflection_pad1d replication_pad1d", x, [2, 1], module=aten),
        *call_each("reflection_pad2d replication_pad2d", image, [2, 1, 0, 1], module=aten),
        *call_each("reflection_pad3d replication_pad3d", volume, [2, 1, 0, 1, 1, 0], module=aten),
    ]


@register_group(
    make_floats(3, 4, 5), np.array([2, -3], "int64"), make_int64s(3, 4, 2, low=0, high=5), make_floats(3, 4, 2)
)
def compute_indexing(x, i, k, y):
    rows, mask, ordered = i.abs() - 1, x > 0, x[0, 0].sort()[0]
    distinct = torch.cat([k[..., :1], (k[..., :1] + 2) % 5], -1)
    return [
        *(x[i], x[:, i], x[i, i], x[:, i[:, None], i], x[i, :, i], x[i[:, None], :, i], aten._unsafe_index(x, [i])),
        *(x.index_select(2, rows), F.embedding(k, x[0].T), x.gather(2, k), x.take(k - 3), x.take_along_dim(k[:1], 2)),
        *(x.index_put((i,), x[0]), x.index_put((i, i), y[0, 0, 0]), x.index_put((k[0, 0] % 3,), x[:2], True)),
        *(aten.index_put(x, [None, i], y[:, :2, :1]), aten.index_put(x, [i, None, i], y[:2, :, 0])),
        *(x.index_put((mask,), y[0, 0, 0]), x.index_put((mask[..., 0],), x[0, 0]), x.masked_scatter(mask, -x)),
        *(x.index_add(2, rows, y, alpha=2), x.index_copy(2, rows, y), x.index_fill(1, rows, 8)),
        *(x.scatter(2, distinct, y), x.scatter(2, k, 7.0), x.scatter_add(2, k, x)),
        *(x.scatter_reduce(2, k, y, reduction) for reduction in ("sum", "prod", "mean", "amax")),
        *(x.scatter_reduce(2, k, y, reduction, include_self=False) for reduction in ("mean", "amin")),
        *(torch.bucketize(x, ordered), torch.bucketize(x, ordered, right=True), torch.searchsorted(x.sort()[0], y)),
        *(torch.isin(k, i), torch.isin(k, 3, invert=True)),
    ]


@register_group(make_floats(3, 4), np.array([2, 0, 3], "int64"))
def compute_data_dependent_shapes(x, counts):
    doubled = x.clone()
    doubled[x > 0] *= 2
    return [
        *(x[x > 0], x[x[:, 0] > 0], x.masked_select(x[0] < 1), (x > 1).nonzero(), torch.where(x < 0), doubled),
        *((x > 0).nonzero(as_tuple=True), x.repeat_interleave(counts, 0), x * counts[0].item()),
    ]


@register_group(make_floats(2, 3, 4), make_floats(4, 4), make_floats(4))
def compute_matmuls(x, w, v):
    heads = x.view(1, 2, 3, 4)
    attention_mask = torch.tensor([[True, False, True], [False, False, False], [True, True, False]]) & (v[:3] > -9)
    attend = F.scaled_dot_product_attention
    return [
        *(F.linear(x, w), F.linear(x, w, v), F.linear(v, w, v), F.linear(x, v), x @ w, v @ x.mT, x @ v),
        *(w.mm(w), x.bmm(x.mT), w.mv(v), v.dot(v), v.outer(v[:2]), F.bilinear(x, x, w.expand(4, 4, 4), v)),
        *(torch.addmm(v, w, w), torch.addmv(v, w, v, beta=0), torch.baddbmm(v[:3], x, x.mT, beta=2, alpha=3)),
        *(torch.einsum("bij,bkj->bik", x, x), torch.einsum("...j,jj", x, w), torch.tensordot(x, x, ([0, 2], [0, 2]))),
        torch.linalg.cross(x, x.exp(), dim=1),
        *(attend(heads, heads, -heads), attend(x, x, x, is_causal=True, scale=0.3), attend(x, x, x, w[:3, :3])),
        *(attend(heads, heads, heads, attention_mask), attend(heads, heads[:, :1], heads[:, 1:], enable_gqa=True)),
    ]


@register_group(make_floats(1, 4, 7, 8), make_floats(6, 2, 3, 2), make_floats(6))
def compute_convolutions(x, w, bias):
    transposed_weights = w[:4]
    return [
        *(F.conv2d(x, w, bias, 2, (1, 0), groups=2), F.conv2d(x[0, :2], w, dilation=2)),
        *(F.conv2d(x, w, padding=padding, groups=2) for padding in ("same", "valid")),
        *(F.conv1d(x[0, :, :2], w[..., 0], bias, 2, 1), F.conv3d(x[:, None], w[:, None], bias, (1, 2, 1), 1)),
        *(
            F.conv_transpose2d(x, transposed_weights, bias[:4], 2, 1, 1, groups=2),
            F.conv_transpose2d(x, transposed_weights, dilation=2),
        ),
        *(
            F.conv_transpose1d(x[:, :, 0], transposed_weights[..., 0], stride=3),
            F.conv_transpose3d(x[:, :, None], transposed_weights[:, :, None]),
        ),
        torch.convolution(x, transposed_weights, None, [2, 1], [0, 0], [1, 1], True, [1, 0], 1),
        torch._convolution(x, w, bias, [1, 1], [1, 1], [1, 1], False, [0, 0], 2, False, False, False, False),
        *(F.unfold(x, (2, 3), 2, 1, (1, 2)), F.fold(x[0].view(4, 8, 7)[..., :6], (3, 5), 2, stride=2, padding=1)),
    ]


@register_group(make_floats(1, 4, 7, 8))
def compute_pooling(x):
    line, volume = x[0], x[None]
    return [
        *(pool(y, 2) for pool, y in ((F.max_pool1d, line), (F.max_pool2d, line), (F.max_pool3d, volume))),
        *(pool(y, 3, 2, 1) for pool, y in ((F.avg_pool1d, line), (F.avg_pool2d, x), (F.avg_pool3d, volume))),
        *(F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x, 2, 1, dilation=2)),
        *(aten.max_pool2d_with_indices(x, [3, 2])[0], aten.max_pool3d_with_indices(volume, [2, 2, 2])[0]),
        *(F.avg_pool2d(x, 3, 2, 1, True, counts) for counts in (True, False)),
        F.avg_pool2d(x, 2, 2, 1, divisor_override=3),
        *(pool(x, size) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d) for size in (1, (3, 4), (9, 5))),
        *(pool(line, 3) for pool in (F.adaptive_avg_pool1d, F.adaptive_max_pool1d)),
        *(pool(volume, (2, 3, 1)) for pool in (F.adaptive_avg_pool3d, F.adaptive_max_pool3d)),
        *(aten._adaptive_avg_pool2d(x, [7, 2]), aten._adaptive_avg_pool3d(volume, [1, 2, 2])),
    ]


@register_group(make_floats(2, 4, 3, 5), make_floats(4), make_floats(4, low=0.5), make_floats(3, 5))
def compute_norms(x, shift, scale, gain):
    statistics = (scale, shift, shift, scale)
    return [
        *(F.batch_norm(x, shift, scale), F.batch_norm(x, shift, scale, scale, shift, eps=0.1)),
        F.batch_norm(x, None, None, scale, shift, training=True),
        aten.native_batch_norm(x, *statistics, False, 0.1, 1e-3)[0],
        aten._native_batch_norm_legit(x, scale, shift, True, 0.1, 1e-3)[0],
        aten._native_batch_norm_legit_no_training(x, *statistics, 0.1, 1e-3)[0],
        *(F.instance_norm(x, weight=scale, bias=shift), F.instance_norm(x, shift, scale, use_input_stats=False)),
        *(F.group_norm(x, 2), aten.native_group_norm(x, scale, shift, 2, 4, 15, 2, 1e-3)[0]),
        *(
            F.layer_norm(x, (5,)),
            F.layer_norm(x, (3, 5), gain, -gain),
            aten.native_layer_norm(x, [5], None, None, 1)[0],
        ),
        *(F.rms_norm(x, (5,)), F.rms_norm(x, (3, 5), gain, 0.1), F.local_response_norm(x, 3)),
    ]


@register_group(make_floats(3, 8))
def compute_quantization(x):
    ops, scales, zeros = torch.ops.quantized_decomposed, torch.tensor([0.01, 0.02, 0.005]), torch.zeros(3).int()
    per_tensor_parameters, rows = (0.013, 3, -127, 127, torch.int8), (scales, zeros, 0, -128, 127, torch.int8)
    return [
        torch.fake_quantize_per_tensor_affine(x, 0.1, 7, 0, 15),
        torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -128, 127),
        ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *per_tensor_parameters), *per_tensor_parameters),
        ops.dequantize_per_channel(ops.quantize_per_channel(x, *rows), *rows),
    ]


@register_group(make_floats(1, 2, 7, 10))
def compute_interpolation(x):
    line, volume = x[0], x[None]
    sizes = [{"size": (3, 23)}, {"size": (14, 1)}, {"scale_factor": 2}, {"scale_factor": (1.7, 0.35)}]
    sizes.append({"scale_factor": 1.3, "recompute_scale_factor": True})
    filter_variants = [
        {"align_corners": corners, "antialias": antialias} for corners in (False, True) for antialias in (False, True)
    ]
    return [
        *(F.interpolate(x, mode=mode, **size) for mode in ("nearest", "nearest-exact", "area") for size in sizes),
        *(
            F.interpolate(x, mode=m, **size, **filter_options)
            for m in ("bilinear", "bicubic")
            for size in sizes
            for filter_options in filter_variants
        ),
        *(F.interpolate(x, mode="lanczos", antialias=True, **size) for size in sizes),
        *(F.interpolate(line, 23, mode=mode) for mode in ("nearest", "nearest-exact", "linear", "area")),
        *(F.interpolate(volume, (3, 5, 12), mode=m) for m in ("nearest", "nearest-exact", "trilinear", "area")),
        *(F.interpolate(line, scale_factor=2.55, mode="linear"), aten.upsample_nearest2d(x, [11, 17], 1.7, 1.7)),
    ]


@register_group(make_floats(2, 4, 4, 6), make_floats(2, 3, 3, 3, low=-1.3, high=1.3), make_floats(2, 3, 4))
def compute_image_ops(x, grid, theta):
    flat, modes = grid[..., :2], (("bilinear", "zeros"), ("nearest", "border"), ("bicubic", "reflection"))
    return [
        *(F.grid_sample(x, flat, *mode, corners) for mode in modes for corners in (False, True)),
        *(aten.grid_sampler_2d(x, flat, 0, 1, False), aten.grid_sampler_3d(x[:, None], grid[:, None], 0, 0, True)),
        *(F.affine_grid(theta[:, :2, :3], [2, 1, 3, 4], False), F.affine_grid(theta, [2, 1, 2, 3, 4], True)),
        *(F.pixel_shuffle(x, 2), F.pixel_shuffle(x[0], 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)),
    ]


@register_group(make_floats(3, 2, 4), make_floats(2, 5))
class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.stacks = nn.ModuleList(
            [
                *(nn.LSTM(4, 5, 2, bidirectional=True), nn.LSTM(4, 5, proj_size=3, bias=False)),
                *(nn.GRU(4, 5, batch_first=True), nn.RNN(4, 5, bidirectional=True), nn.RNN(4, 5, 2, "relu")),
            ]
        )
        self.cells = nn.ModuleList([nn.GRUCell(4, 5), nn.RNNCell(4, 5), nn.RNNCell(4, 5, False, "relu")])
        self.lstm_cell = nn.LSTMCell(4, 5)

    def forward(self, x, h):
        stacks = [stack(x) for stack in self.stacks]
        return stacks, [cell(x[0], h) for cell in self.cells], self.lstm_cell(x[0], (h, -h))


@pytest.mark.parametrize("name", GROUPS)
def test_ops_match_pytorch(name):
    model, program = export_group(name)
    assert_program_matches(program, model, GROUPS[name][1])


@pytest.mark.parametrize("name", ["activations", "views", "norms"])
def test_decomposed_ops_match_pytorch(name):
    model, program = export_group(name)
    assert_program_matches(program.run_decompositions(), model, GROUPS[name][1])


def test_groups_cover_over_350_aten_ops():
    targets = {str(node.target) for name in GROUPS for node in export_group(name)[1].graph.nodes}
    assert len({target.split(".")[1].rstrip("_") for target in targets if target.startswith("aten.")}) > 350
