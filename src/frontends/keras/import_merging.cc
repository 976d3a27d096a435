#include <algorithm>

#include "decompositions/normalization.h"
#include "frontends/keras/call.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

// From this version, merged masks are combined with OR, and Multiply, Minimum and Maximum ignore masked steps.
constexpr Version kMaskUnionVersion{3, 4};

// Keras 3 releases before kMaskUnionVersion drop the masks at a merge layer.
Values get_merge_input_masks(const LayerCall& n) {
  return n.version >= kKeras3 && n.version < kMaskUnionVersion ? Values() : n.get_input_masks();
}

Values get_promoted_inputs(const LayerCall& n, Builder& b) {
  Values inputs = n.get_inputs();
  const DType dtype = n.get_argument(0, "inputs").infer_dtype();
  for (Value*& x : inputs) x = b.cast(x, is_float(dtype) ? n.dtype : dtype);
  return inputs;
}

// Inserts unit axes after the batch axis of lower-rank inputs.
Values get_rank_aligned_inputs(const LayerCall& n, Builder& b) {
  Values inputs = get_promoted_inputs(n, b);
  const int64_t rank = std::ranges::max(inputs, {}, &Value::rank)->rank();
  for (Value*& x : inputs) {
    if (x->rank() > 0) x = b.unsqueeze(x, iota(1, 1 + rank - x->rank()));
  }
  return inputs;
}

Value* merge_masks(const LayerCall& n, Builder& b) {
  const bool is_union = n.version >= kMaskUnionVersion;
  Value* merged = nullptr;
  for (Value* mask : get_merge_input_masks(n)) {
    if (!mask && is_union) return nullptr;
    if (mask) merged = merged ? b.binary(is_union ? Binary::kOr : Binary::kAnd, merged, mask) : mask;
  }
  return merged;
}

// Replaces the masked steps of each input with the identity element of the product, minimum or maximum.
void fill_masked_steps(Binary::Kind kind, Values& inputs, const Values& masks, Value* merged, Builder& b) {
  const double identity_value = kind == Binary::kMul ? 1 : (kind == Binary::kMin ? INFINITY : -INFINITY);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!masks[i]) continue;
    // Where all inputs are masked, the product is zero, and the minimum or maximum is the first input.
    Value* is_valid = i == 0 && merged && kind != Binary::kMul ? b.logical_or(masks[0], b.negate(merged)) : masks[i];
    inputs[i] = b.select(b.unsqueeze(is_valid, {-1}), inputs[i], identity_value);
  }
  if (merged && kind == Binary::kMul) inputs[0] = b.select(b.unsqueeze(merged, {-1}), inputs[0], 0);
}

Importer make_merge_importer(Binary::Kind kind, bool is_average = false) {
  return [=](LayerCall& n, Builder& b) {
    Values inputs = get_rank_aligned_inputs(n, b);
    n.masks = {merge_masks(n, b)};
    if (n.version >= kMaskUnionVersion && kind != Binary::kAdd && kind != Binary::kSub) {
      fill_masked_steps(kind, inputs, n.get_input_masks(), n.masks[0], b);
    }
    Value* result = inputs[0];
    for (Value* x : drop_front(inputs, 1)) result = b.binary(kind, result, x);
    return is_average ? b.div(b.cast(result, n.dtype), std::ssize(inputs)) : result;
  };
}

Results import_concatenate(LayerCall& n, Builder& b) {
  const Values inputs = get_promoted_inputs(n, b);
  const int64_t axis = normalize_axis(n.get_required_config("axis").get_int(), inputs[0]->rank());
  Values masks = get_merge_input_masks(n);
  if (std::ranges::count(masks, nullptr) == std::ssize(masks)) return b.concat(inputs, axis);
  for (size_t i = 0; i < masks.size(); ++i) {
    const Shape mask_shape = slice_vector(inputs[i]->shape, 0, inputs[i]->rank() - 1);
    if (!masks[i]) masks[i] = b.fill(DType::boolean, mask_shape, 1, {inputs[i]});
    if (masks[i]->rank() < inputs[i]->rank()) masks[i] = b.unsqueeze(masks[i], {-1});
  }
  n.masks = {
      b.reduce(n.version >= kMaskUnionVersion ? Reduce::kMax : Reduce::kMin, b.concat(masks, axis), {-1}, false)};
  return b.concat(inputs, axis);
}

Results import_dot(LayerCall& n, Builder& b) {
  Values operands = get_promoted_inputs(n, b);
  require(operands.size() == 2, kInvalidOperand, "Dot has {} inputs; expected 2", operands.size());
  const Ints axes = n.get_required_config("axes").get_ints(2);
  Shape shape{operands[0]->dim(0)};
  for (const int i : {0, 1}) {
    Value* x = n["normalize"].get_bool()
                   ? build_l2_normalization(b, operands[i], {axes[i]}, n.version >= kKeras3 ? 1e-7 : 1e-6)
                   : operands[i];
    require(normalize_axis(axes[i], x->rank()) > 0, kInvalidAttribute,
            "'axes' contains {}, the batch axis, which Dot cannot contract", axes[i]);
    x = b.transpose(x, make_move_axis_permutation(x->rank(), axes[i], -1));
    const Shape free_dims = slice_vector(x->shape, 1, x->rank() - 1);
    operands[i] = b.reshape(x, {x->dim(0), product(free_dims), x->dim(-1)});
    shape = concat_vectors(shape, free_dims);
  }
  if (shape.size() == 1) shape.emplace_back(1);
  return b.reshape(build_matmul(b, operands[0], operands[1], false, true), shape);
}

}  // namespace

LayerTypes get_merging_layers() {
  return {
      {"Add", make_merge_importer(Binary::kAdd)},
      {"Subtract", make_merge_importer(Binary::kSub)},
      {"Multiply", make_merge_importer(Binary::kMul)},
      {"Average", make_merge_importer(Binary::kAdd, true)},
      {"Maximum", make_merge_importer(Binary::kMax)},
      {"Minimum", make_merge_importer(Binary::kMin)},
      {"Concatenate", import_concatenate},
      {"Dot", import_dot},
  };
}

}  // namespace tensorferry::keras
