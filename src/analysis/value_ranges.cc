#include "analysis/value_ranges.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ops/ops.h"
#include "rewrite/pattern.h"

namespace tensorferry {
namespace {

constexpr int kMaxSearchDepth = 6;
// Larger float constants are weights, which are not worth loading.
constexpr int64_t kMaxScannedFloatCount = 4096;
// A loop-carried range that has grown this often is widened, so that the iteration terminates.
constexpr int kMaxUpdateCount = 4;

using RangeLookup = std::function<ValueRange(const Value*)>;

ValueRange get_type_range(DType dtype) { return {get_lowest_value(dtype), get_highest_value(dtype)}; }
ValueRange unite(ValueRange a, ValueRange b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
ValueRange negate(ValueRange a) { return {-a.high, -a.low}; }
ValueRange add(ValueRange a, ValueRange b) { return {a.low + b.low, a.high + b.high}; }
double get_magnitude(ValueRange a) { return std::max(-a.low, a.high); }

ValueRange multiply(ValueRange a, ValueRange b) {
  const auto multiply_bounds = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax({multiply_bounds(a.low, b.low), multiply_bounds(a.low, b.high),
                                        multiply_bounds(a.high, b.low), multiply_bounds(a.high, b.high)});
  return {low, high};
}

// Accounts for overflow in `dtype`, and for the rounding of bounds beyond 2^53 in this analysis.
ValueRange clamp_to_type(ValueRange range, DType dtype) {
  const ValueRange limits = get_type_range(dtype);
  if (!limits.contains(range)) return limits;
  if (is_float(dtype)) return range;
  return {range.low <= -0x1p53 ? limits.low : std::min(range.low, 0x1p52),
          range.high >= 0x1p53 ? limits.high : std::max(range.high, -0x1p52)};
}

ValueRange add_rounding_error(ValueRange range, DType dtype) {
  if (!is_float(dtype)) return range;
  const double error = get_element_size(dtype) == 2 ? 0x1p-7 : 0x1p-20;
  return multiply(range, {1 - error, 1 + error});
}

ValueRange get_dimension_range(const Dim& dim) {
  const auto convert = [](int64_t bound) {
    const auto number = static_cast<double>(bound);
    return std::abs(number) >= 0x1p62 ? std::copysign(kMaxDynamicDimension, number) : number;
  };
  if (dim.is_static()) return {static_cast<double>(dim.value()), static_cast<double>(dim.value())};
  const Interval interval = compute_range(dim);
  return {convert(interval.low), std::max(convert(interval.low), convert(interval.high))};
}

ValueRange get_dimensions_range(const Shape& dims) {
  return std::ranges::fold_left_first(dims | std::views::transform(get_dimension_range), unite)
      .value_or(ValueRange{0, 0});
}

ValueRange get_length_range(const Dim& length) { return {0, std::max(get_dimension_range(length).high, 0.0)}; }
ValueRange get_index_range(const Dim& length) { return {0, std::max(get_dimension_range(length).high - 1, 0.0)}; }

ValueRange get_literal_range(const Value* literal) {
  if (!literal->constant) return clamp_to_type(get_dimensions_range(literal->elements), literal->dtype);
  if (literal->constant.size() == 0) return {0, 0};
  if (is_float(literal->dtype) && literal->constant.size() > kMaxScannedFloatCount) return {};
  const auto [low, high] = std::ranges::minmax(literal->constant.to_double_vector());
  return clamp_to_type({low, high}, literal->dtype);
}

ValueRange infer_unary(Unary::Kind kind, ValueRange x) {
  switch (kind) {
    case Unary::kNeg: return negate(x);
    case Unary::kAbs: return {std::max({x.low, -x.high, 0.0}), get_magnitude(x)};
    case Unary::kFloor:
    case Unary::kCeil:
    case Unary::kRound: return {std::floor(x.low), std::ceil(x.high)};
    case Unary::kSqrt: return {0, std::max(x.high, 1.0)};
    case Unary::kExp: return {0, 2 * std::exp(x.high)};
    case Unary::kLog: return {-746, 710};  // of a positive, finite float64
    case Unary::kSigmoid: return {0, 1};
    case Unary::kSign:
    case Unary::kSin:
    case Unary::kCos:
    case Unary::kTanh:
    case Unary::kErf: return {-1, 1};
    default: return {};
  }
}

ValueRange infer_quotient(ValueRange x, ValueRange y, bool rounds, DType dtype) {
  // Integer division by zero is an error.
  if (!is_float(dtype) && y.low == 0) y.low = 1;
  const ValueRange reciprocal = y.low > 0 || y.high < 0 ? ValueRange{1 / y.high, 1 / y.low}
                                : is_float(dtype)       ? ValueRange{}
                                                        : ValueRange{-1, 1};
  const ValueRange quotient = add_rounding_error(multiply(x, reciprocal), dtype);
  return rounds ? ValueRange{std::floor(quotient.low), std::ceil(quotient.high)} : quotient;
}

ValueRange infer_binary(Binary::Kind kind, ValueRange x, ValueRange y, DType dtype) {
  switch (kind) {
    case Binary::kAdd: return add_rounding_error(add(x, y), dtype);
    case Binary::kSub: return add_rounding_error(add(x, negate(y)), dtype);
    case Binary::kMul: return add_rounding_error(multiply(x, y), dtype);
    case Binary::kDiv:
    case Binary::kFloorDiv: return infer_quotient(x, y, kind == Binary::kFloorDiv || !is_float(dtype), dtype);
    case Binary::kFloorMod: return unite(y, {0, 0});
    case Binary::kMin: return {std::min(x.low, y.low), std::min(x.high, y.high)};
    case Binary::kMax: return {std::max(x.low, y.low), std::max(x.high, y.high)};
    case Binary::kPow: {
      if (is_float(dtype) && y.low < 0) return {};
      const double bound = std::pow(std::max(get_magnitude(x), 1.0), std::max(y.high, 0.0));
      return add_rounding_error({x.low < 0 ? -bound : 0, bound}, dtype);
    }
    default: return {};
  }
}

// Constant weights bound each output channel by their L1 norm, which is far below `count` times their maximum.
ValueRange infer_weighted_sum(const Node& node, const RangeLookup& get_range) {
  const Value* weights = node.operand(1);
  if (is_float(weights->dtype)) return {};
  const ValueRange x = get_range(node.operand(0));
  const ValueRange bias = node.as<MatMul>() ? ValueRange{0, 0} : get_range(node.operand(2));
  if (weights->constant && weights->constant.size() > 0 && (node.as<Dense>() || node.as<Conv>())) {
    const std::vector<double> numbers = weights->constant.to_double_vector();
    double norm = 0;
    for (const auto& row : numbers | std::views::chunk(std::ssize(numbers) / weights->constant.dim(0))) {
      norm = std::max(norm, std::ranges::fold_left(row, 0.0, [](double sum, double w) { return sum + std::abs(w); }));
    }
    return add(multiply(x, {-norm, norm}), bias);
  }
  const Dim count = node.as<MatMul>()          ? node.operand(0)->dim(-1)
                    : node.as<ConvTranspose>() ? weights->size()
                                               : product(drop_front(weights->shape, 1));
  return add(multiply(multiply(x, get_range(weights)), get_length_range(count)), bias);
}

// Matches x - x / y * y on integers, which interval arithmetic alone would bound by the product.
bool is_remainder(Node* node) {
  const Match<Binary> difference(node);
  if (!difference || difference->kind != Binary::kSub || is_float(difference[0]->dtype)) return false;
  const auto product = match_producer(difference[1], Binary::kMul);
  return product && std::ranges::any_of(std::array{0, 1}, [&](int side) {
           const auto quotient = match_producer(product[side], Binary::kDiv);
           return quotient && quotient[0] == difference[0] && quotient[1] == product[1 - side];
         });
}

// The range of a result in unbounded arithmetic.
ValueRange infer_unbounded(const Node& node, const Value* result, const RangeLookup& get_range) {
  const DType dtype = result->dtype;
  const auto operand = [&](int64_t index) { return get_range(node.operand(index)); };
  const auto get_reduced_count = [&] { return product(select_elements(node.operand(0)->shape, node.op.axes())); };
  const auto sum = [&] {
    return is_float(dtype) ? ValueRange{} : multiply(operand(0), get_length_range(get_reduced_count()));
  };

  if (node.as<Concat>())
    return *std::ranges::fold_left_first(node.operands() | std::views::transform(get_range), unite);
  if (node.op.traits().is_data_movement || node.as<SpaceToDepth>()) return operand(0);
  if (node.as<SpaceToBatch>()) return unite(operand(0), {0, 0});
  if (node.as<Pad>()) return unite(operand(0), operand(3));
  if (node.as<Select>()) return unite(operand(1), operand(2));
  if (node.as<ShapeOf>()) return get_dimensions_range(node.operand(0)->shape);
  if (node.as<Iota>()) return get_index_range(result->shape[0]);
  if (node.as<NonZero>()) return get_index_range(node.operand(0)->shape[0]);
  if (node.as<Nms>() || node.as<PaddedNms>()) return unite(get_dimensions_range(node.operand(1)->shape), {0, 0});
  if (node.as<TopK>() && result == node.result(0)) return operand(0);
  if (node.as<TopK>() || node.as<ArgReduce>()) return get_index_range(get_reduced_count());
  if (node.as<CumSum>()) return sum();
  if (is_remainder(result->producer)) return unite(operand(0), {0, 0});
  if (node.op.traits().is_contraction) return infer_weighted_sum(node, get_range);
  if (node.as<Pool>() || node.as<Resize>()) return is_float(dtype) ? ValueRange{} : unite(operand(0), {0, 0});
  if (const auto* softmax = node.as<Softmax>()) return softmax->log ? ValueRange{} : ValueRange{0, 1};
  if (const auto* unary = node.as<Unary>()) return infer_unary(unary->kind, operand(0));
  if (const auto* binary = node.as<Binary>()) return infer_binary(binary->kind, operand(0), operand(1), dtype);
  if (const auto* clamp = node.as<Clamp>()) {
    const ValueRange above = infer_binary(Binary::kMax, operand(0), {clamp->low, clamp->low}, dtype);
    return infer_binary(Binary::kMin, above, {clamp->high, clamp->high}, dtype);
  }
  if (node.as<Cast>()) {
    const ValueRange x = operand(0);
    if (!is_float(dtype)) return {std::trunc(x.low), std::trunc(x.high)};
    const DType from = node.operand(0)->dtype;
    const bool is_exact =
        can_cast_losslessly(dtype, from) || (!is_float(from) && get_exact_integer_range(dtype).contains(x));
    return is_exact ? x : add_rounding_error(x, dtype);
  }
  if (const auto* scatter = node.as<Scatter>()) {
    if (scatter->kind == Scatter::kMul || (scatter->kind == Scatter::kAdd && is_float(dtype))) return {};
    if (scatter->kind != Scatter::kAdd) return unite(operand(0), operand(2));
    return add(operand(0), multiply(operand(2), get_length_range(node.operand(1)->size())));
  }
  if (const auto* reduce = node.as<Reduce>()) {
    if (reduce->kind == Reduce::kSum) return sum();
    if (reduce->kind == Reduce::kProduct)
      return infer_binary(Binary::kPow, operand(0), get_length_range(get_reduced_count()), dtype);
    // The extreme of no elements is the type's limit, which stands for infinity and is left out.
    return add_rounding_error(operand(0), dtype);
  }
  return {};
}

ValueRange infer_range(const Value* result, const RangeLookup& get_range) {
  if (!result->producer || result->dtype == DType::boolean) return get_type_range(result->dtype);
  return clamp_to_type(infer_unbounded(*result->producer, result, get_range), result->dtype);
}

// The bounds that a gather or scatter, if it always runs, imposes on all elements of `input`.
ValueRange get_input_range(const Value* input) {
  ValueRange range = get_type_range(input->dtype);
  if (!is_integer(input->dtype)) return range;
  std::unordered_set<const Node*> visited;
  for (std::vector<Use> pending = input->uses; !pending.empty();) {
    const auto [node, operand] = pending.back();
    pending.pop_back();
    if (node->parent() != input->region) continue;
    const auto* gather = node->as<Gather>();
    if (operand == 1 && (gather || node->as<Scatter>())) {
      const double length = get_length_range(node->operand(0)->shape[gather ? gather->axis : 0]).high;
      range = {std::max(range.low, -length), std::min(range.high, length)};
    }
    // Importers cast indices to int32.
    const bool preserves_elements = node->as<Cast>()
                                        ? is_index(node->result()->dtype)
                                        : node->op.traits().is_data_movement && !gather && !node->as<Slice>();
    if (preserves_elements && node->op.is_data(operand) && visited.insert(node).second)
      pending.append_range(node->result()->uses);
  }
  return range;
}

// The amount that each iteration adds to `parameter`, if `next` is such a sum.
const Value* match_increment(const Value* parameter, const Value* next) {
  const auto* binary = next->get_defining_op<Binary>();
  if (!binary || is_float(next->dtype) || (binary->kind != Binary::kAdd && binary->kind != Binary::kSub))
    return nullptr;
  const Values& operands = next->producer->operands();
  if (operands[0] == parameter) return operands[1];
  return binary->is_commutative() && operands[1] == parameter ? operands[0] : nullptr;
}

// Moves each bound that has grown to 0, or else to the limit of `dtype`.
ValueRange widen(ValueRange before, ValueRange after, DType dtype) {
  if (after.low < before.low) after.low = after.low >= 0 ? 0 : get_lowest_value(dtype);
  if (after.high > before.high) after.high = after.high <= 0 ? 0 : get_highest_value(dtype);
  return after;
}

ValueRange search_range(const Value* value, int depth) {
  if (value->is_literal()) return get_literal_range(value);
  if (depth == kMaxSearchDepth) return get_type_range(value->dtype);
  return infer_range(value, [&](const Value* operand) { return search_range(operand, depth + 1); });
}

}  // namespace

ValueRange get_exact_integer_range(DType dtype) {
  if (!is_float(dtype)) return get_type_range(dtype);
  const double limit = dtype == DType::f64   ? 0x1p53
                       : dtype == DType::f32 ? 0x1p24
                       : dtype == DType::f16 ? 0x1p11
                                             : 0x1p8;
  return {-limit, limit};
}

ValueRange estimate_value_range(const Value* value) { return search_range(value, 0); }

ValueRanges::ValueRanges(const Graph& graph, Map assumed_ranges) : assumed_ranges_(std::move(assumed_ranges)) {
  for (const Value* input : graph.inputs()) set_range(input, get_input_range(input));
  analyze_region(graph.body());
}

ValueRange ValueRanges::get(const Value* value) const {
  if (const auto found = ranges_.find(value); found != ranges_.end()) return found->second;
  return value->is_literal() ? ranges_[value] = get_literal_range(value) : get_type_range(value->dtype);
}

void ValueRanges::set_range(const Value* value, ValueRange range) {
  if (const auto assumed = assumed_ranges_.find(value); assumed != assumed_ranges_.end()) {
    const auto [low, high] = assumed->second;
    range = {std::clamp(range.low, low, high), std::clamp(range.high, low, high)};
  }
  ranges_[value] = range;
}

void ValueRanges::analyze_region(const Region& region) {
  const RangeLookup get_range = [this](const Value* value) { return get(value); };
  for (const Node* node : region.nodes()) {
    if (node->as<While>()) {
      analyze_loop(*node);
      continue;
    }
    for (const Region* branch : node->regions) analyze_region(*branch);
    for (size_t i = 0; i < node->results.size(); ++i) {
      set_range(node->results[i], node->as<If>()
                                      ? unite(get(node->regions[0]->results()[i]), get(node->regions[1]->results()[i]))
                                      : infer_range(node->results[i], get_range));
    }
  }
}

// Parameters keep their ranges between the visits of an enclosing loop, so nesting does not cost exponential time.
void ValueRanges::analyze_loop(const Node& loop) {
  const Region& body = *loop.regions[0];
  const double limit = get(loop.operand(0)).high;
  const ValueRange iterations{0, limit >= While::kNoLimit ? kMaxDynamicDimension : std::max(limit, 0.0)};
  ranges_[body.parameters[0]] = iterations;
  for (int64_t i = 1; i < std::ssize(body.parameters); ++i)
    ranges_.try_emplace(body.parameters[i], get(loop.operand(i + 1)));
  for (bool changed = true; std::exchange(changed, false);) {
    analyze_region(body);
    for (int64_t i = 1; i < std::ssize(body.parameters); ++i) {
      const Value* parameter = body.parameters[i];
      const Value* next = body.results()[i];
      const ValueRange initial = get(loop.operand(i + 1));
      ValueRange range = unite(initial, get(next));
      if (const Value* increment = match_increment(parameter, next)) {
        const ValueRange total = multiply(get(increment), iterations);
        range = add(initial, next->get_defining_op<Binary>()->kind == Binary::kSub ? negate(total) : total);
      }
      range = unite(get(parameter), clamp_to_type(range, parameter->dtype));
      if (range != get(parameter)) {
        if (++update_counts_[parameter] > kMaxUpdateCount) range = widen(get(parameter), range, parameter->dtype);
        changed = true;
      }
      ranges_[parameter] = ranges_[loop.result(i - 1)] = range;
    }
  }
}

}  // namespace tensorferry
