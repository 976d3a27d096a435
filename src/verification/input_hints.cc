#include "verification/input_hints.h"

#include <algorithm>

#include "ops/ops.h"

namespace tensorferry {
namespace {

constexpr int kMaxDepth = 12;
constexpr int64_t kMaxVisitedUses = 10'000;
constexpr int64_t kMaxConstantSize = 1 << 20;

// A value as `scale * input + offset`, where the offset may differ between elements.
struct AffineMap {
  double scale = 1;
  ValueRange offset{0, 0};

  AffineMap multiply(double factor) const {
    const auto [low, high] = std::minmax({offset.low * factor, offset.high * factor});
    return {scale * factor, {low, high}};
  }
  AffineMap add(double low, double high) const { return {scale, {offset.low + low, offset.high + high}}; }
  // The integer inputs that map into `range` with every offset. Empty if its `low` is above its `high`.
  ValueRange invert(ValueRange range) const {
    const double first = (range.low - offset.low) / scale;
    const double last = (range.high - offset.high) / scale;
    return {std::ceil(scale > 0 ? first : last), std::floor(scale > 0 ? last : first)};
  }
};

class HintCollector {
 public:
  explicit HintCollector(const Value& input) : input_(input) { visit(input, {}, 0); }

  InputHints hints;

 private:
  void visit(const Value& value, const AffineMap& map, int depth) {
    for (const auto& [node, operand] : value.uses) {
      if (depth > kMaxDepth || ++visited_count_ > kMaxVisitedUses) return;
      if (operand == 1) {
        if (const auto* gather = node->as<Gather>()) restrict_index(map, 0, node->operand(0)->dim(gather->axis));
        if (const auto* top_k = node->as<TopK>()) restrict_index(map, 1, node->operand(0)->dim(top_k->axis));
        if (node->as<Broadcast>()) hints.is_broadcast_shape = true;
        if (node->as<Scatter>()) restrict_index(map, 0, node->operand(0)->dim(0));
        if (node->as<Reshape>() && value.shape == input_.shape && node->operand(0)->is_static())
          hints.element_count = node->operand(0)->size().value();
      }
      if (const auto* binary = node->as<Binary>()) {
        visit_binary(*node, binary->kind, operand, map, depth);
      } else if (node->as<Cast>() || (node->as<Select>() && operand > 0) ||
                 (node->op.traits().is_data_movement && node->op.is_data(operand))) {
        visit(*node->result(), map, depth + 1);
      }
    }
  }

  void visit_binary(const Node& node, Binary::Kind kind, int64_t operand, const AffineMap& map, int depth) {
    const Tensor& constant = node.operand(1 - operand)->constant;
    if (!constant || constant.size() == 0 || constant.size() > kMaxConstantSize) return;
    const std::vector<double> values = constant.to_double_vector();
    const auto [low, high] = std::ranges::minmax(values);
    const auto visit_result = [&](const AffineMap& next) { visit(*node.result(), next, depth + 1); };
    const auto append_preimage = [&](std::vector<double>& list, double value, double margin) {
      const ValueRange range = map.invert({value, value});
      if (range.low == range.high && std::isfinite(value)) list.push_back(range.low + margin);
    };
    const bool is_factor = low == high && low != 0 && std::isfinite(low);
    const Node* user = node.result()->get_single_user();
    switch (kind) {
      case Binary::kAdd:
        // select(i < 0, i + n, i) adds n to negative indices only.
        if (!user || !user->as<Select>()) visit_result(map.add(low, high));
        break;
      case Binary::kSub: visit_result(operand == 0 ? map.add(-high, -low) : map.multiply(-1).add(low, high)); break;
      case Binary::kMul:
        if (is_factor) visit_result(map.multiply(low));
        break;
      case Binary::kDiv:
      case Binary::kFloorDiv:
        if (is_factor && operand == 0) visit_result(map.multiply(1 / low));
        break;
      case Binary::kMin:
      case Binary::kMax:
        if (!is_float(node.result()->dtype)) visit_result(map);
        break;
      case Binary::kEqual:
        for (const double value : values) append_preimage(hints.keys, value, 0);
        break;
      case Binary::kLess:
      case Binary::kLessEqual:
        for (const double margin : {-1, 0, 1}) {
          for (const double value : {low, high}) append_preimage(hints.boundaries, value, margin);
        }
        break;
      default: break;
    }
  }

  // The value has to be among the `count` integers from `first` on. The first of two conflicting uses decides.
  void restrict_index(const AffineMap& map, double first, const Dim& count) {
    if (!count.is_static()) return;
    ValueRange range = map.invert({first, first + static_cast<double>(count.value()) - 1});
    const ValueRange known =
        hints.index_range.value_or(ValueRange{get_lowest_value(input_.dtype), get_highest_value(input_.dtype)});
    range = {std::max(range.low, known.low), std::min(range.high, known.high)};
    if (range.low <= range.high && std::isfinite(range.high - range.low)) hints.index_range = range;
  }

  const Value& input_;
  int64_t visited_count_ = 0;
};

}  // namespace

InputHints derive_input_hints(const Value& input) {
  InputHints hints = HintCollector(input).hints;
  const ValueRange valid =
      hints.index_range.value_or(ValueRange{get_lowest_value(input.dtype), get_highest_value(input.dtype)});
  for (std::vector<double>* list : {&hints.keys, &hints.boundaries}) {
    std::erase_if(*list,
                  [&](double value) { return is_float(input.dtype) || value < valid.low || value > valid.high; });
    std::ranges::sort(*list);
    list->erase(std::unique(list->begin(), list->end()), list->end());
  }
  return hints;
}

}  // namespace tensorferry
