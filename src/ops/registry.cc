// Registers the ops, and implements the type-erased `Op` interface for each.
#include "ir/graph.h"
#include "ops/instance_norm.h"
#include "ops/nms_plugin.h"
#include "ops/ops.h"
#include "support/error.h"

// clang-format off
#define TENSORFERRY_OPS(X) \
  X(Unary) X(Binary) X(Select) X(Cast) X(Clamp) X(Quantize) X(Dequantize) \
  X(ShapeOf) X(Reshape) X(Transpose) X(Broadcast) X(Iota) X(EmptyList) X(RandomUniform) \
  X(Concat) X(Slice) X(Pad) X(Tile) X(SpaceToBatch) X(SpaceToDepth) \
  X(Gather) X(Scatter) X(NonZero) X(TopK) X(Nms) X(PaddedNms) X(NmsPlugin) X(InstanceNorm) \
  X(Reduce) X(ArgReduce) X(CumSum) X(Softmax) \
  X(MatMul) X(Dense) X(Conv) X(ConvTranspose) X(Pool) X(Resize) X(LayerNorm) X(Recurrent) \
  X(If) X(While) X(Yield)
// clang-format on

namespace tensorferry {

template <class T>
struct Op::Model final : Concept {
  static constexpr bool kIsPure = requires { &T::evaluate; };

  explicit Model(T op) : op(std::move(op)) {}

  const void* address() const override { return &op; }
  ValueInfos infer_types(const InferContext& context) const override { return op.infer_types(context); }
  bool is_pure() const override { return kIsPure; }
  OpTraits traits() const override {
    if constexpr (requires { T::kTraits; }) return T::kTraits;
    return {};
  }

  Tensors evaluate(const EvalContext& context) const override {
    // A kernel would still iterate over the other axes of an empty tensor, which may be arbitrarily large.
    if (context.results.size() == 1 && context.results[0].size() == 0) return {context.allocate()};
    if constexpr (kIsPure) return op.evaluate(context);
    fail(kUnsupportedOp, "{} cannot be evaluated", T::kName);
  }

  AxisTrait axis_trait() const override {
    if constexpr (requires { T::kAxisTrait; }) return T::kAxisTrait;
    return AxisTrait::kOpaque;
  }

  Ints axes() const override {
    if constexpr (requires { op.axes; }) return op.axes;
    if constexpr (requires { op.axis; }) return {op.axis};
    return {};
  }

  Op with_axes(const Ints& axes) const override {
    T changed = op;
    if constexpr (requires { op.axes; }) changed.axes = axes;
    if constexpr (requires { op.axis; }) changed.axis = axes.at(0);
    return changed;
  }

  Op visit_attributes(AttributeVisitor& visitor) const override {
    T changed = op;
    if constexpr (requires { &T::visit_attributes; }) changed.visit_attributes(visitor);
    return changed;
  }

  T op;
};

template <IsOp T>
Op::Op(const T& op) : kind_(&T::kName), self_(std::make_shared<const Model<T>>(op)) {}

#define TENSORFERRY_INSTANTIATE(T) template Op::Op(const T&);
TENSORFERRY_OPS(TENSORFERRY_INSTANTIATE)

std::optional<Op> Op::find_by_name(std::string_view name) {
#define TENSORFERRY_DEFAULT(T) T(),
  static const std::vector<Op> kDefaults{TENSORFERRY_OPS(TENSORFERRY_DEFAULT)};
  for (const Op& op : kDefaults) {
    if (op.name() == name) return op;
  }
  return std::nullopt;
}

}  // namespace tensorferry
