// Finds the nodes whose results may change because TensorRT computes them in a narrower type.
//
// A narrowed integer whose range fits is exact. One that may not fit is still usable in two cases:
// - Sums and products keep their low bits, which is all that an index or a cast to a narrow type needs.
// - Inputs, constants and casts from floats saturate, which keeps their order relative to a value that fits.
// A narrowed float64 is either exact or rounded. A rounded one may pass through ops that keep its relative error small,
// until the source casts it to float32 too.
#include <algorithm>

#include "analysis/masks.h"
#include "analysis/value_ranges.h"
#include "backends/tensorrt/lowerings.h"
#include "backends/tensorrt/passes.h"
#include "backends/tensorrt/versions.h"
#include "support/error.h"

namespace tensorferry::tensorrt {
namespace {

// A 64-bit or unsigned value is stored in a narrower type, and its range does not prove that exact.
constexpr DiagnosticCode kUnsafeNarrowing{"unsafe-narrowing"};

// Models write numbers this large for "no limit".
constexpr double kNoLimit = 0x1p62;
// The largest factor that is taken for an image size, and not for a conversion to fixed point.
constexpr double kMaxScale = 0x1p16;

template <class T>
bool has_kind(const Node& node, std::initializer_list<typename T::Kind> kinds) {
  return node.as<T>() && std::ranges::contains(kinds, node.as<T>()->kind);
}

bool forwards_elements(const Node& node) {
  return copies_elements(node) || node.as<Select>() || has_kind<Scatter>(node, {Scatter::kReplace});
}

bool selects_extreme(const Node& node) {
  return has_kind<Binary>(node, {Binary::kMin, Binary::kMax}) || has_kind<Reduce>(node, {Reduce::kMin, Reduce::kMax}) ||
         node.as<Clamp>();
}

// Whether the low bits of the result depend only on the low bits of the operands.
bool is_modular(const Node& node) {
  return has_kind<Binary>(node, {Binary::kAdd, Binary::kSub, Binary::kMul}) || has_kind<Unary>(node, {Unary::kNeg}) ||
         has_kind<Reduce>(node, {Reduce::kSum, Reduce::kProduct}) || node.as<CumSum>() || node.as<MatMul>() ||
         node.as<Dense>() || has_kind<Scatter>(node, {Scatter::kReplace, Scatter::kAdd, Scatter::kMul});
}

Values get_data_operands(const Node& node) {
  Values operands;
  for (int64_t i = 0; i < std::ssize(node.operands()); ++i) {
    if (!is_shape_or_index_operand(node, i) && !node.as<ShapeOf>()) operands.push_back(node.operand(i));
  }
  return operands;
}

// Detectors cast their coordinates to int64, and nothing bounds what a network computes. Such a float is assumed to
// be within 2^24, beyond which float32 no longer resolves integers. That is not assumed of a graph input, of a product
// with a large constant, or of a float whose range is known.
bool is_coordinate_cast(const Node& node) {
  if (!node.as<Cast>() || !is_integer(node.result()->dtype) || !is_float(node.operand(0)->dtype)) return false;
  const Value* x = node.operand(0);
  const ValueRange range = estimate_value_range(x);
  if (x->dtype == DType::f64 || std::isfinite(range.high - range.low)) return false;
  const auto is_large = [](const Value* factor) {
    return factor->constant && !ValueRange{-kMaxScale, kMaxScale}.contains(estimate_value_range(factor));
  };
  for (; x->producer; x = x->producer->operand(0)) {
    const Node& op = *x->producer;
    if (has_kind<Binary>(op, {Binary::kMul})) return std::ranges::none_of(op.operands(), is_large);
    const bool has_constant = op.as<Binary>() && op.operand(1)->constant;
    if (has_kind<Binary>(op, {Binary::kDiv}) && has_constant &&
        std::abs(op.operand(1)->get_splat_value().value_or(1)) < 1 / kMaxScale)
      return false;
    const bool keeps_scale =
        op.op.traits().is_data_movement || op.as<Cast>() || has_constant ||
        has_kind<Unary>(op, {Unary::kFloor, Unary::kCeil, Unary::kRound, Unary::kAbs, Unary::kNeg});
    if (!keeps_scale) return true;
  }
  return false;
}

class NarrowingChecker {
 public:
  NarrowingChecker(const Graph& graph, int version, bool allow_narrowing, Report& report)
      : graph_(graph),
        version_(version),
        allow_narrowing_(allow_narrowing),
        report_(report),
        ranges_(graph, get_assumed_ranges(graph)) {}

  void run() {
    for (const Value* input : graph_.inputs()) {
      saturated_.insert(input);
      if (input->dtype == DType::f64) rounded_.insert(input);
    }
    for (const Node* node : graph_.body().collect_nodes_recursively()) {
      if (node == graph_.body().terminator()) continue;
      const Values operands = get_data_operands(*node);
      check_integers(*node, operands);
      check_doubles(*node, operands);
      check_float_kernel(*node, operands);
    }
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const Value* output = graph_.outputs()[i];
      // An output without a name marks where a failed import stopped.
      if (!graph_.output_names[i].empty() && (!fits_storage_type(output) || is_rounded(output)))
        report_type(output->dtype, graph_.output_names[i]);
    }
  }

 private:
  static ValueRanges::Map get_assumed_ranges(const Graph& graph) {
    ValueRanges::Map ranges;
    for (const Value* input : graph.inputs()) {
      if (is_used_as_mask(input)) ranges[input] = {0, 1};
    }
    for (const Node* node : graph.body().collect_nodes_recursively()) {
      if (is_coordinate_cast(*node)) ranges[node->result()] = get_exact_integer_range(DType::f32);
    }
    return ranges;
  }

  DType get_storage_type(DType dtype) const { return tensorrt::get_storage_type(dtype, version_); }

  // `margin` excludes the limits of the storage type, which a saturated value can equal.
  bool fits_storage_type(const Value* value, double margin = 0) const {
    if (is_float(value->dtype) || can_cast_losslessly(get_storage_type(value->dtype), value->dtype)) return true;
    const ValueRange limits = get_exact_integer_range(get_storage_type(value->dtype));
    return ValueRange{limits.low + margin, limits.high - margin}.contains(ranges_.get(value));
  }

  bool keeps_order(const Value* value) const {
    return fits_storage_type(value) || value->constant || saturated_.contains(value);
  }

  // Whether a constant overflows its storage type, other than by standing for "no limit".
  bool overflows(const Value* constant) const {
    const ValueRange limits = get_exact_integer_range(get_storage_type(constant->dtype));
    return std::ranges::any_of(constant->constant.to_double_vector(),
                               [&](double x) { return !limits.contains({x, x}) && std::abs(x) < kNoLimit; });
  }

  void check_integers(const Node& node, const Values& operands) {
    if (node.as<Cast>() && is_float(operands[0]->dtype)) saturated_.insert(node.result());
    const auto wide = std::ranges::find_if(operands, [&](const Value* x) { return !fits_storage_type(x); });
    if (wide == operands.end() || node.as<Nms>()) return;
    const bool is_ordered = std::ranges::all_of(operands, [&](const Value* x) { return keeps_order(x); });
    const auto is_wide_constant = [&](const Value* x) { return x->constant && !fits_storage_type(x); };
    bool is_exact = false;
    if (selects_extreme(node)) {
      is_exact = is_ordered;
    } else if (forwards_elements(node) || !node.op.is_pure()) {
      is_exact = std::ranges::none_of(operands, [&](const Value* x) { return is_wide_constant(x) && overflows(x); });
    } else if (node.as<Binary>() && node.as<Binary>()->is_comparison()) {
      is_exact = is_ordered && (fits_storage_type(operands[0], 1) || fits_storage_type(operands[1], 1));
    } else if (const auto* cast = node.as<Cast>()) {
      const bool keeps_low_bits = is_integer(cast->to) && get_element_size(get_storage_type(cast->to)) <=
                                                              get_element_size(get_storage_type(operands[0]->dtype));
      is_exact = keeps_low_bits || (cast->to == DType::boolean && is_ordered);
    } else {
      is_exact = is_modular(node) && std::ranges::none_of(operands, is_wide_constant);
    }
    if (!is_exact) report_type((*wide)->dtype, node.source);
    if (is_ordered && (selects_extreme(node) || forwards_elements(node))) saturated_.insert(node.result());
  }

  bool is_rounded(const Value* value) const {
    if (value->dtype != DType::f64) return false;
    if (value->constant) return !value->constant.cast(DType::f32).cast(DType::f64).is_bitwise_equal(value->constant);
    return rounded_.contains(value);
  }

  // Whether a small relative error in the operands stays one in the result.
  bool is_well_conditioned(const Node& node, const Values& operands) const {
    const bool is_nonnegative = std::ranges::all_of(operands, [&](const Value* x) { return ranges_.get(x).low >= 0; });
    return has_kind<Binary>(node, {Binary::kMul, Binary::kDiv}) ||
           has_kind<Unary>(node, {Unary::kSqrt, Unary::kRsqrt}) ||
           (is_nonnegative && has_kind<Binary>(node, {Binary::kAdd}));
  }

  void check_doubles(const Node& node, const Values& operands) {
    const auto is_double = [](const Value* x) { return x->dtype == DType::f64; };
    const auto* cast = node.as<Cast>();
    if (cast && cast->to == DType::f64) {
      if (!is_float(operands[0]->dtype) && !fits_float32(operands[0])) rounded_.insert(node.result());
      return;
    }
    if (std::ranges::none_of(operands, is_double)) return;
    const bool has_rounded = std::ranges::any_of(operands, [&](const Value* x) { return is_rounded(x); });
    const bool keeps_magnitudes =
        forwards_elements(node) || selects_extreme(node) || has_kind<Unary>(node, {Unary::kNeg, Unary::kAbs});
    // These round their result once at most.
    const bool is_single_operation = node.op.axis_trait() == AxisTrait::kElementwise || !node.op.is_pure() ||
                                     node.as<ArgReduce>() || node.as<TopK>();
    const bool is_accurate = keeps_magnitudes || (cast && is_float(cast->to)) || is_well_conditioned(node, operands) ||
                             (!has_rounded && is_single_operation);
    if (!is_accurate) return report_type(DType::f64, node.source);
    const bool rounds = node.op.axis_trait() == AxisTrait::kElementwise && !keeps_magnitudes &&
                        !has_kind<Unary>(node, {Unary::kFloor, Unary::kCeil, Unary::kRound, Unary::kSign});
    if (has_rounded || rounds) rounded_.insert(node.result());
  }

  bool fits_float32(const Value* integers) const {
    return get_exact_integer_range(DType::f32).contains(ranges_.get(integers));
  }

  void check_float_kernel(const Node& node, const Values& operands) {
    const bool sorts = node.as<TopK>() && version_ < kV10;
    if (!(sorts || get_window(node)) || !is_integer(get_data_dtype(node))) return;
    if (fits_float32(node.result()) && std::ranges::all_of(operands, [&](const Value* x) { return fits_float32(x); }))
      return;
    report_narrowing(fmt::format("this TensorRT {} integers as f32, and their value range may exceed 2^24",
                                 sorts ? "sorts" : "convolves and pools"),
                     node.source);
  }

  void report_type(DType dtype, std::string_view source) {
    report_narrowing(
        fmt::format("this TensorRT has no {}, and in {} these values may {}", get_dtype_name(dtype),
                    get_dtype_name(get_storage_type(dtype)), is_float(dtype) ? "lose precision" : "overflow"),
        source);
  }

  void report_narrowing(const std::string& message, std::string_view source) {
    if (allow_narrowing_) return report_.notes.add(kUnsafeNarrowing, message, source);
    report_.errors.add(kUnsafeNarrowing, message + "; <option:allow-narrowing> accepts that results may change",
                       source);
  }

  const Graph& graph_;
  int version_;
  bool allow_narrowing_;
  Report& report_;
  const ValueRanges ranges_;
  std::unordered_set<const Value*> saturated_;
  std::unordered_set<const Value*> rounded_;
};

}  // namespace

Pass make_narrowing_check_pass(int version, bool allow_narrowing) {
  return {"check_narrowing", [=](Graph& graph, PassContext& context) {
            NarrowingChecker(graph, version, allow_narrowing, context.report).run();
          }};
}

}  // namespace tensorferry::tensorrt
