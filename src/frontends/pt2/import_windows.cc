// Convolution and pooling. Each op also accepts an unbatched input.
#include <algorithm>

#include "frontends/common/torch_decompositions.h"
#include "frontends/pt2/node.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

Value* apply_with_batch_axis(Builder& b, Value* x, int64_t spatial_rank,
                             const std::function<Value*(Value*)>& build_op) {
  return x->rank() == spatial_rank + 1 ? b.squeeze(build_op(b.unsqueeze(x, {0})), {0}) : build_op(x);
}

Window get_window_attributes(N n, int64_t rank, const Ints& strides) {
  Window window = Window::make_default(rank, false);
  window.strides = n.has_argument("stride") ? n.get_repeated_ints_attribute("stride", rank) : strides;
  window.dilations = n.get_repeated_ints_attribute("dilation", rank, 1);
  if (n.get_string_attribute("padding") == "same") window.padding = Window::kSame;
  if (n.get_string_attribute("padding").empty())
    window.before = window.after = n.get_repeated_ints_attribute("padding", rank);
  return window;
}

Importer make_conv_importer(bool is_transposed) {
  return [=](N n, Builder& b) {
    const int64_t rank = n[1]->rank() - 2;
    require(rank > 0, kInvalidOperand, "the convolution weights have rank {}; expected at least 3", n[1]->rank());
    Conv conv{get_window_attributes(n, rank, Ints(rank, 1)), n.get_int_attribute("groups", 1)};
    const bool transposes = n.get_bool_attribute("transposed", is_transposed);
    Value* weights =
        transposes ? swap_group_channels(b, n.get_promoted_input(1, b), conv.groups) : n.get_promoted_input(1, b);
    Value* bias =
        n.has_argument("bias") ? n.get_promoted_input("bias", b) : b.fill(n.get_result_dtype(), {weights->dim(0)}, 0);
    Ints& after = conv.window.after;
    if (transposes)
      std::ranges::transform(after, n.get_repeated_ints_attribute("output_padding", rank), after.begin(),
                             std::minus<>());
    return apply_with_batch_axis(b, n.get_promoted_input(0, b), rank, [&](Value* x) {
      return b.apply(transposes ? Op(ConvTranspose{conv}) : Op(conv), {x, weights, bias});
    });
  };
}

Importer make_pool_importer(Pool::Kind kind, int64_t rank) {
  return [=](N n, Builder& b) {
    const Ints size = n.get_repeated_ints_attribute("kernel_size", rank);
    const bool has_divisor = n.has_argument("divisor_override");
    require(!has_divisor || !n.get_bool_attribute("ceil_mode"), kUnsupportedFeature,
            "divisor_override with ceil_mode is not supported");
    const bool count_include_pad =
        kind == Pool::kAverage && (has_divisor || n.get_bool_attribute("count_include_pad", true));
    Value* y = apply_with_batch_axis(b, n[0], rank, [&](Value* x) {
      return build_pool(b, {kind, size, get_window_attributes(n, rank, size)}, x, n.get_bool_attribute("ceil_mode"),
                        count_include_pad);
    });
    return has_divisor ? b.mul(y, static_cast<double>(product(size)) / n.get_float_attribute("divisor_override")) : y;
  };
}

// Bin i of `count` covers the indices from floor(i * length / count) to ceil((i + 1) * length / count).
Value* build_uneven_pool(Builder& b, Pool::Kind kind, Value* x, int64_t axis, const Dim& count) {
  const Ints permutation = make_move_axis_permutation(x->rank(), axis, -1);
  Value* length = b.materialize_axis_dim(x, axis);
  Value* scaled_indices = b.mul(b.reshape_to_axis(b.iota(x->dim(axis), {x}), 0, 2), b.materialize_dim(count));
  Value* starts = b.mul(b.iota(count), length);
  Value* is_in_bin = b.logical_and(b.less(starts, b.add(scaled_indices, b.materialize_dim(count))),
                                   b.less(scaled_indices, b.add(starts, length)));
  x = b.transpose(x, permutation);
  if (kind == Pool::kMax) {
    x = b.reduce(Reduce::kMax, b.select(is_in_bin, b.unsqueeze(x, {-1}), -INFINITY), {-2}, false);
  } else {
    Value* membership = b.cast(is_in_bin, x->dtype);
    x = build_matmul(b, x, b.div(membership, b.reduce(Reduce::kSum, membership, {0})));
  }
  return b.transpose(x, invert_permutation(permutation));
}

Importer make_adaptive_pool_importer(Pool::Kind kind, int64_t rank) {
  return [=](N n, Builder& b) {
    Shape counts = n.get_dims(1);
    if (counts.size() == 1) counts.resize(rank, Dim(counts[0]));
    require(std::ssize(counts) == rank, kInvalidAttribute, "'output_size' has {} elements; expected {}", counts.size(),
            rank);
    return apply_with_batch_axis(b, n[0], rank, [&](Value* x) {
      Pool uniform_pool{kind, Ints(rank, 1), Window::make_default(rank, false)};
      Ints global_axes;
      for (int64_t i = 0; i < rank; ++i) {
        require(!is_provably_at_least(0, counts[i]), kInvalidAttribute, "element {} of 'output_size' is not positive",
                i);
        const auto size = exact_div(x->dim(i + 2), counts[i]);
        if (counts[i] == 1) {
          global_axes.push_back(i + 2);
        } else if (size && size->is_static()) {
          uniform_pool.kernel_shape[i] = uniform_pool.window.strides[i] = size->value();
        } else {
          x = build_uneven_pool(b, kind, x, i + 2, counts[i]);
        }
      }
      x = b.reduce(kind == Pool::kMax ? Reduce::kMax : Reduce::kMean, x, global_axes);
      return all_equal(uniform_pool.kernel_shape, 1) ? x : b.apply(uniform_pool, {x});
    });
  };
}

// The windows of im2col and col2im, as indices[kernel elements, windows] into the padded, flattened image.
struct PatchIndices {
  PatchIndices(N n, const Shape& image, Builder& b) : padding(to_shape(n.get_repeated_ints_attribute("padding", 2))) {
    const Ints kernel = n.get_repeated_ints_attribute("kernel_size", 2);
    const Window window = get_window_attributes(n, 2, {1, 1});
    const Shape counts = drop_front(window.infer_result_shape({DType::f32, concat_vectors({1, 1}, image)}, kernel), 2);
    indices = b.materialize_dim(0);
    for (int64_t i = 0; i < 2; ++i) {
      padded_shape.push_back(image[i] + padding[i] * 2);
      Value* taps = b.reshape_to_axis(b.mul(b.iota(kernel[i]), window.dilations[i]), i, 4);
      Value* starts = b.reshape_to_axis(b.mul(b.iota(counts[i]), window.strides[i]), i + 2, 4);
      indices = b.add(b.mul(indices, b.materialize_dim(padded_shape[i])), b.add(taps, starts));
    }
    indices = b.reshape(indices, {product(kernel), product(counts)});
  }

  Shape padding;
  Shape padded_shape;
  Value* indices;
};

Results import_im2col(N n, Builder& b) {
  return apply_with_batch_axis(b, n[0], 2, [&](Value* x) {
    const PatchIndices patches(n, {x->dim(2), x->dim(3)}, b);
    x = b.pad(x, {2, 3}, patches.padding, patches.padding);
    Value* columns = b.gather(b.reshape(x, {x->dim(0), x->dim(1), product(patches.padded_shape)}), patches.indices, 2);
    return b.reshape(columns, {x->dim(0), x->dim(1) * columns->dim(2), columns->dim(3)});
  });
}

Results import_col2im(N n, Builder& b) {
  const Shape image = n.get_dims("output_size");
  require(image.size() == 2, kInvalidAttribute, "'output_size' has {} elements; expected 2", image.size());
  return apply_with_batch_axis(b, n[0], 1, [&](Value* x) {
    const PatchIndices patches(n, image, b);
    const Shape planes{x->dim(0), floor_div(x->dim(1), patches.indices->dim(0))};
    Value* rows = b.transpose(b.reshape(x, {product(planes), patches.indices->size()}), {1, 0});
    Value* zeros = b.fill(x->dtype, {product(patches.padded_shape), product(planes)}, 0);
    Value* y = b.transpose(b.apply(Scatter{Scatter::kAdd}, {zeros, b.flatten(patches.indices), rows}), {1, 0});
    y = b.reshape(y, concat_vectors(planes, patches.padded_shape));
    for (int64_t i = 0; i < 2; ++i) y = b.slice(y, i + 2, patches.padding[i], patches.padding[i] + image[i]);
    return y;
  });
}

}  // namespace

Importers get_window_importers() {
  return {
      {"conv1d", make_conv_importer(false)},
      {"conv2d", make_conv_importer(false)},
      {"conv3d", make_conv_importer(false)},
      {"convolution", make_conv_importer(false)},
      {"_convolution", make_conv_importer(false)},
      {"conv_transpose1d", make_conv_importer(true)},
      {"conv_transpose2d", make_conv_importer(true)},
      {"conv_transpose3d", make_conv_importer(true)},

      {"max_pool1d", make_pool_importer(Pool::kMax, 1)},
      {"max_pool2d", make_pool_importer(Pool::kMax, 2)},
      {"max_pool3d", make_pool_importer(Pool::kMax, 3)},
      {"max_pool2d_with_indices", make_pool_importer(Pool::kMax, 2)},
      {"max_pool3d_with_indices", make_pool_importer(Pool::kMax, 3)},
      {"avg_pool1d", make_pool_importer(Pool::kAverage, 1)},
      {"avg_pool2d", make_pool_importer(Pool::kAverage, 2)},
      {"avg_pool3d", make_pool_importer(Pool::kAverage, 3)},
      {"adaptive_avg_pool1d", make_adaptive_pool_importer(Pool::kAverage, 1)},
      {"adaptive_avg_pool2d", make_adaptive_pool_importer(Pool::kAverage, 2)},
      {"adaptive_avg_pool3d", make_adaptive_pool_importer(Pool::kAverage, 3)},
      {"_adaptive_avg_pool2d", make_adaptive_pool_importer(Pool::kAverage, 2)},
      {"_adaptive_avg_pool3d", make_adaptive_pool_importer(Pool::kAverage, 3)},
      {"adaptive_max_pool1d", make_adaptive_pool_importer(Pool::kMax, 1)},
      {"adaptive_max_pool2d", make_adaptive_pool_importer(Pool::kMax, 2)},
      {"adaptive_max_pool3d", make_adaptive_pool_importer(Pool::kMax, 3)},

      {"im2col", import_im2col},
      {"col2im", import_col2im},
  };
}

}  // namespace tensorferry::pt2
