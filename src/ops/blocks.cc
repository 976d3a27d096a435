#include "ops/blocks.h"

#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

Dim count_blocks(const Dim& size, int64_t block) {
  require(block >= 1, kInvalidAttribute, "the block size is {}; expected at least 1", block);
  if (size.is_static() && size.value() % block != 0)
    fail(kInvalidOperand, "the dimension {} is not a multiple of the block size {}", size.value(), block);
  return floor_div(size, block);
}

Tensors apply_shuffle(const Tensor& x, const Shuffle& shuffle) {
  return {transpose_tensor(x.reshape(to_ints(shuffle.split)), shuffle.permutation).reshape(to_ints(shuffle.result))};
}

}  // namespace

Shuffle SpaceToBatch::get_shuffle(const Shape& shape) const {
  const int64_t count = std::ssize(block);
  require(std::ssize(shape) > count, kInvalidOperand,
          "the input has rank {}; expected more than {}, the length of 'block'", shape.size(), count);
  Shape result = shape;
  result[0] = inverse ? count_blocks(shape[0], product(block)) : shape[0] * product(block);
  Shape spatial{inverse ? result[0] : shape[0]};  // batch, then (block count, block size) for each axis
  Ints block_axes;
  for (int64_t i = 0; i < count; ++i) {
    result[i + 1] = inverse ? shape[i + 1] * block[i] : count_blocks(shape[i + 1], block[i]);
    spatial.insert(spatial.end(), {inverse ? shape[i + 1] : result[i + 1], block[i]});
    block_axes.push_back(2 * i + 2);
  }
  spatial.push_back(product(drop_front(shape, count + 1)));
  const Ints permutation = concat_vectors(block_axes, get_complement_axes(block_axes, std::ssize(spatial)));
  return inverse ? Shuffle{select_elements(spatial, permutation), tensorferry::invert_permutation(permutation), result}
                 : Shuffle{spatial, permutation, result};
}

Tensors SpaceToBatch::evaluate(const EvalContext& c) const {
  return apply_shuffle(c[0], get_shuffle(to_shape(c[0].dims())));
}

Shuffle SpaceToDepth::get_shuffle(const Shape& shape) const {
  require(shape.size() == 4, kInvalidOperand, "the input has rank {}; expected 4", shape.size());
  const int64_t y = channels_last ? 1 : 2;
  const int64_t c = channels_last ? 3 : 1;
  Shape result = shape;
  result[c] = inverse ? count_blocks(shape[c], checked_mul(block, block)) : shape[c] * block * block;
  for (const int64_t axis : {y, y + 1}) result[axis] = inverse ? shape[axis] * block : count_blocks(shape[axis], block);
  const Shape& depth_shape = inverse ? shape : result;
  Shape spatial{shape[0], depth_shape[y], block, depth_shape[y + 1], block};
  spatial.insert(channels_last ? spatial.end() : spatial.begin() + 1, (inverse ? result : shape)[c]);
  const Ints permutation = channels_last ? Ints{0, 1, 3, 2, 4, 5} : Ints{0, 3, 5, 1, 2, 4};
  return inverse ? Shuffle{select_elements(spatial, permutation), tensorferry::invert_permutation(permutation), result}
                 : Shuffle{spatial, permutation, result};
}

Tensors SpaceToDepth::evaluate(const EvalContext& c) const {
  return apply_shuffle(c[0], get_shuffle(to_shape(c[0].dims())));
}

}  // namespace tensorferry
