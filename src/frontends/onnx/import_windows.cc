#include <algorithm>

#include "decompositions/math.h"
#include "decompositions/sampling.h"
#include "formats/onnx/op_mapping.h"
#include "frontends/common/torch_decompositions.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

constexpr int64_t kMaxKernelSize = 4096;

Window get_window_attributes(N n, int64_t rank) {
  Window window = Window::make_default(rank, false);
  window.strides = n.get_ints_attribute("strides", window.strides);
  window.dilations = n.get_ints_attribute("dilations", window.dilations);
  if (n.get_string_attribute("auto_pad") == "VALID") return window;
  window.padding = static_cast<Window::Padding>(n.get_enum_attribute("auto_pad", "NOTSET", kAutoPads));
  if (window.padding != Window::kExplicit) return window;
  const Ints pads = n.get_ints_attribute("pads", Ints(2 * rank));
  require(std::ssize(pads) == 2 * rank, kInvalidAttribute,
          "attribute 'pads' has {} elements; expected {}, twice the spatial rank", pads.size(), 2 * rank);
  window.before = slice_vector(pads, 0, rank);
  window.after = drop_front(pads, rank);
  return window;
}

Window get_window_attributes(N n) { return get_window_attributes(n, n[0]->rank() - 2); }

Ints get_kernel_shape(N n) {
  require(n[1]->rank() == n[0]->rank(), kInvalidOperand, "the weights have rank {}; expected {}, the rank of input 0",
          n[1]->rank(), n[0]->rank());
  return to_ints(drop_front(n[1]->shape, 2));
}

Value* get_bias(N n, const Value* weights, Builder& b, int64_t index = 2) {
  return n.get_optional_input(index) ? n[index] : b.fill(weights->dtype, {weights->dim(0)}, 0);
}

// Enforces a limit for decompositions that need one node or channel per kernel element.
int64_t get_checked_kernel_size(N n, const Ints& kernel) {
  if (product(kernel) > kMaxKernelSize)
    fail(kLimitExceeded, "{} with kernel shape {} is not supported; the maximum is {} elements", n.get_op_type(),
         to_string(kernel), kMaxKernelSize);
  return product(kernel);
}

Value* import_conv(N n, Builder& b) {
  return b.apply(Conv{get_window_attributes(n), n.get_int_attribute("group", 1)}, {n[0], n[1], get_bias(n, n[1], b)});
}

Results import_fused_conv(N n, Builder& b) {
  Value* y = n.get_optional_input(3) ? b.add(import_conv(n, b), n[3]) : import_conv(n, b);
  const std::vector<double> parameters = n.get_floats_attribute("activation_params");
  const auto parameter = [&](int index, double fallback) {
    return index < std::ssize(parameters) ? parameters[index] : fallback;
  };
  return n.get_string_attribute("activation").empty()
             ? y
             : make_activation(n.get_string_attribute("activation"), parameter)(b, y);
}

Results import_causal_conv(N n, Builder& b) {
  Conv op{Window::make_default(1, false), n[1]->dim(0).value()};
  op.window.dilations = {n.get_int_attribute("dilation", 1)};
  const int64_t history = op.window.get_kernel_extent({n[1]->dim(2).value()}, 0) - 1;
  Value* padded_input = n.get_optional_input(3) ? b.concat({n[3], n[0]}, 2) : b.pad(n[0], {2}, {history}, {0});
  Value* y = n[0]->dim(2) == 0 ? n[0] : b.apply(op, {padded_input, n[1], get_bias(n, n[1], b)});
  if (n.get_enum_attribute("activation", "none", {"none", "silu", "swish"}) != 0) y = build_swish(b, y);
  return Values{y, b.slice(padded_input, 2, n[0]->dim(2), padded_input->dim(2))};
}

// Returns the coordinate along `axis` of each element of shape `dims`, flattened.
Value* build_coordinates(const Shape& dims, int64_t axis, Value* like, Builder& b) {
  return b.flatten(b.broadcast(b.reshape_to_axis(b.iota(dims[axis], {like}), axis, std::ssize(dims)), dims, {like}));
}

// Samples the input at each kernel offset, then applies a pointwise convolution with the samples as channels.
Results import_deform_conv(N n, Builder& b) {
  const Window window = get_window_attributes(n);
  const int64_t rank = window.get_spatial_rank();
  const Ints kernel = get_kernel_shape(n);
  const Shape outputs = drop_front(window.infer_result_shape(*n[0], kernel), 2);
  const int64_t groups = n.get_int_attribute("offset_group", 1);
  require(groups >= 1, kInvalidAttribute, "attribute 'offset_group' is {}; expected at least 1", groups);
  const Dim batch = n[0]->dim(0);
  const Dim group_channels = floor_div(n[0]->dim(1), groups);
  const Dim kernel_size = product(kernel);
  const Dim points = product(outputs);

  Value* offsets = b.reshape(b.cast(n[2], DType::f32), {batch * groups, kernel_size, rank, points}, {n[0]});
  Values sample_coordinates;
  for (int64_t i = 0; i < rank; ++i) {
    Value* corners = b.sub(b.mul(build_coordinates(outputs, i, n[0], b), window.strides[i]), window.before[i]);
    Value* steps = b.reshape_to_axis(b.mul(build_coordinates(to_shape(kernel), i, n[0], b), window.dilations[i]), 0, 2);
    sample_coordinates.push_back(b.add(b.select_index(offsets, 2, i), b.cast(b.add(corners, steps), DType::f32)));
  }
  Value* x = b.reshape(n[0], concat_vectors({batch * groups, group_channels}, drop_front(n[0]->shape, 2)));
  Value* samples =
      build_pixel_sample(b, b.transpose(x, make_move_axis_permutation(x->rank(), 1, -1)), sample_coordinates, {});
  if (n.get_optional_input(4))
    samples = b.mul(samples, b.reshape(n[4], {batch * groups, kernel_size, points, 1}, {n[0]}));
  samples = b.reshape(b.transpose(samples, {0, 3, 1, 2}), concat_vectors({batch, n[0]->dim(1) * kernel_size}, outputs),
                      {n[0]});
  Value* weights = b.reshape(n[1], concat_vectors({n[1]->dim(0), n[1]->dim(1) * kernel_size}, Shape(rank, 1)));
  return b.apply(Conv{Window::make_default(rank, false), n.get_int_attribute("group", 1)},
                 {samples, weights, get_bias(n, weights, b, 3)});
}

Results import_conv_transpose(N n, Builder& b) {
  ConvTranspose op{{get_window_attributes(n), n.get_int_attribute("group", 1)}};
  Window& window = op.window;
  Value* weights = swap_group_channels(b, n[1], op.groups);
  const Ints kernel = get_kernel_shape(n);
  window.check_attributes(*n[0], kernel);
  const Ints output_padding = n.get_ints_attribute("output_padding", Ints(kernel.size()));
  const Ints output_shape = n.get_ints_attribute("output_shape");
  require(output_padding.size() == kernel.size() && (output_shape.empty() || output_shape.size() >= kernel.size()),
          kInvalidAttribute,
          "attributes 'output_padding' and 'output_shape' have {} and {} elements; expected {}, the spatial rank",
          output_padding.size(), output_shape.size(), kernel.size());
  for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
    if (!output_shape.empty() || window.padding != Window::kExplicit) {
      const Dim size = n[0]->shape[i + 2] * window.strides[i];
      const Dim full = size - window.strides[i] + window.get_kernel_extent(kernel, i) + output_padding[i];
      const int64_t total_padding =
          (full - (output_shape.empty() ? size : Dim(output_shape[output_shape.size() - kernel.size() + i]))).value();
      window.before[i] = (std::max<int64_t>(total_padding, 0) + (window.padding == Window::kSame ? 0 : 1)) / 2;
      window.after[i] = (output_shape.empty() ? std::max<int64_t>(total_padding, 0) : total_padding) - window.before[i];
    }
    window.after[i] -= output_padding[i];
  }
  window.padding = Window::kExplicit;
  return b.apply(op, {n[0], weights, get_bias(n, weights, b)});
}

// Sums the overlapping blocks with a transposed convolution whose one-hot weights map each channel to one kernel
// element.
Results import_col2im(N n, Builder& b) {
  const Shape image = get_symbolic_elements(n[1]);
  const Ints block = n.get_constant_input(2, "block_shape").to_int_vector();
  const Window window = get_window_attributes(n, std::ssize(image));
  const Shape blocks = drop_front(window.infer_result_shape({DType::f32, concat_vectors({1, 1}, image)}, block), 2);
  const int64_t kernel_size = get_checked_kernel_size(n, block);
  const Dim channels = floor_div(n[0]->dim(1), kernel_size);
  if (depends_on_data(image)) n.fail_non_constant("the image_shape of Col2Im", n[1]);
  Value* x = b.reshape(is_float(n[0]->dtype) ? n[0] : b.cast(n[0], DType::f32),
                       concat_vectors({n[0]->dim(0) * channels, kernel_size}, blocks));
  Value* one_hot_weights = b.cast(b.equal(b.reshape_to_axis(b.iota(kernel_size), 0, 2), b.iota(kernel_size)), x->dtype);
  Value* y = b.apply(
      ConvTranspose{{window.remove_padding()}},
      {x, b.reshape(one_hot_weights, to_shape(concat_vectors({1, kernel_size}, block))), b.fill(x->dtype, {1}, 0)});
  for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
    const Dim end = image[i] + window.before[i];
    y = b.slice(b.pad(y, {i + 2}, {0}, {max(end - y->shape[i + 2], 0)}), i + 2, window.before[i], end);
  }
  return b.cast(b.reshape(y, concat_vectors({n[0]->dim(0), channels}, image), {n[0]}), n[0]->dtype);
}

Pool get_pool_attributes(N n, Pool::Kind kind) {
  return {kind, n.get_ints_attribute("kernel_shape"), get_window_attributes(n)};
}

// Expresses ceil_mode as additional end padding.
Pool get_padded_pool_attributes(N n, Pool::Kind kind) {
  Pool pool = get_pool_attributes(n, kind);
  pool.window.check_attributes(*n[0], pool.kernel_shape);
  if (n.get_bool_attribute("ceil_mode") && pool.window.padding == Window::kExplicit)
    std::ranges::transform(pool.window.after, compute_ceil_mode_padding(pool, n[0]->shape), pool.window.after.begin(),
                           std::plus<>());
  return pool;
}

Results import_average_pool(N n, Builder& b) {
  return build_pool(b, get_pool_attributes(n, Pool::kAverage), n[0], n.get_bool_attribute("ceil_mode"),
                    n.get_bool_attribute("count_include_pad"));
}

// Computes the p-norm, with `sum` as the reduction.
Value* build_p_norm(N n, const std::function<Value*(Value*)>& sum, Builder& b) {
  const int64_t p = n.get_int_attribute("p", 2);
  require(p >= 1, kInvalidAttribute, "attribute 'p' is {}; expected at least 1", p);
  if (p == 2) return b.unary(Unary::kSqrt, sum(b.mul(n[0], n[0])));
  return b.binary(Binary::kPow, sum(b.binary(Binary::kPow, b.unary(Unary::kAbs, n[0]), p)), 1 / static_cast<double>(p));
}

Results import_lp_pool(N n, Builder& b) {
  const Pool pool = get_padded_pool_attributes(n, Pool::kAverage);
  const auto sum = [&](Value* x) { return b.mul(build_pool(b, pool, x, false, true), product(pool.kernel_shape)); };
  return build_p_norm(n, sum, b);
}

Ints get_spatial_axes(N n) {
  require(n[0]->rank() >= 2, kInvalidOperand, "input 0 has rank {}; expected at least 2", n[0]->rank());
  return iota(2, n[0]->rank());
}

// Returns the index, in the flattened input, of the first maximum in each window.
Value* build_max_pool_indices(N n, const Pool& pool, Value* x, Value* maxima, Builder& b) {
  const Window& window = pool.window;
  const Ints axes = window.get_spatial_axes();
  const Window::Pads margins = window.compute_pads(x->shape, pool.kernel_shape);
  const Shape plane = drop_front(x->shape, 2);
  Value* values = b.pad(x, axes, margins.before, margins.after, -INFINITY);
  Value* flat_indices = b.reshape(b.iota(product(plane), {x}), concat_vectors({1, 1}, plane), {x});
  flat_indices = b.pad(flat_indices, axes, margins.before, margins.after, Slice::kMaxBound);
  const Ints kernel_strides = compute_row_major_strides(pool.kernel_shape);
  Value* first = b.materialize_dim(Slice::kMaxBound);
  for (int64_t k = 0; k < get_checked_kernel_size(n, pool.kernel_shape); ++k) {
    const auto tap = [&](Value* padded) {
      for (size_t i = 0; i < axes.size(); ++i) {
        const int64_t begin = k / kernel_strides[i] % pool.kernel_shape[i] * window.dilations[i];
        const Dim end = (maxima->shape[axes[i]] - 1) * window.strides[i] + begin + 1;
        padded = b.slice(padded, axes[i], begin, end, window.strides[i]);
      }
      return padded;
    };
    Value* is_maximum = b.negate(b.less(tap(values), maxima));
    first = b.min(first, b.select(is_maximum, tap(flat_indices), Slice::kMaxBound));
  }
  if (n.get_bool_attribute("storage_order")) {
    Ints reversed = iota(window.get_spatial_rank());
    std::ranges::reverse(reversed);
    first = b.gather(
        b.flatten(b.transpose(b.reshape(b.iota(product(plane), {x}), select_elements(plane, reversed), {x}), reversed)),
        first);
  }
  Value* planes = b.reshape(b.iota(x->shape[0] * x->shape[1], {x}),
                            concat_vectors(slice_vector(x->shape, 0, 2), Shape(axes.size(), 1)), {x});
  return b.cast(b.add(first, b.mul(planes, b.materialize_dim(product(plane), {x}))), DType::i64);
}

Results import_max_pool(N n, Builder& b) {
  const Pool pool = get_padded_pool_attributes(n, Pool::kMax);
  Value* x = is_float(n[0]->dtype) ? n[0] : b.cast(n[0], DType::f32);
  Value* y = b.apply(pool, {x});
  return Values{b.cast(y, n[0]->dtype), n.has_output(1) ? build_max_pool_indices(n, pool, x, y, b) : nullptr};
}

Results import_max_unpool(N n, Builder& b) {
  const Window window = get_window_attributes(n);
  const Ints kernel = n.get_ints_attribute("kernel_shape");
  window.check_attributes(*n[0], kernel);
  Shape shape = n[0]->shape;
  for (size_t i = 0; i < kernel.size(); ++i)
    shape[i + 2] = (shape[i + 2] - 1) * window.strides[i] + kernel[i] - window.before[i] - window.after[i];
  Value* zeros = b.apply(
      Broadcast{}, {b.scalar(n[0]->dtype, 0), n.get_optional_input(2) ? n[2] : b.materialize_shape(shape, {n[0]})});
  return b.reshape(b.apply(Scatter{}, {b.flatten(zeros), b.flatten(n[1]), b.flatten(n[0])}), zeros->shape, {zeros});
}

}  // namespace

Importers get_window_importers() {
  return {
      {"Conv", import_conv},
      {"com.microsoft.FusedConv", import_fused_conv},
      {"CausalConvWithState", import_causal_conv},
      {"DeformConv", import_deform_conv},
      {"ConvTranspose", import_conv_transpose},
      {"Col2Im", import_col2im},
      {"MaxPool", import_max_pool},
      {"AveragePool", import_average_pool},
      {"LpPool", import_lp_pool},
      {"MaxUnpool", import_max_unpool},
      {"GlobalMaxPool", [](N n, Builder& b) { return b.reduce(Reduce::kMax, n[0], get_spatial_axes(n)); }},
      {"GlobalAveragePool", [](N n, Builder& b) { return b.reduce(Reduce::kMean, n[0], get_spatial_axes(n)); }},
      {"GlobalLpPool",
       [](N n, Builder& b) {
         return build_p_norm(n, [&](Value* x) { return b.reduce(Reduce::kSum, x, get_spatial_axes(n)); }, b);
       }},
  };
}

}  // namespace tensorferry::onnx
