#include "verification/localization.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ops/ops.h"
#include "verification/output_comparison.h"
#include "verification/rounding.h"

namespace tensorferry {
namespace {

// Fractions of the tolerance. An error that fails an output is rarely much smaller at its origin.
constexpr double kMatchToleranceFraction = 0.02;
constexpr double kMismatchToleranceFraction = 0.1;

constexpr double kRoundingMargin = 8;
constexpr double kMaxCloseError = 0.1;

using ValueSet = std::unordered_set<const Value*>;

// The operands that `value` depends on, including those through branches and loop-carried values.
Values get_predecessors(const Value* value) {
  if (value->is_literal()) return {};
  const Node* node = value->producer ? value->producer : value->region->owner;
  if (!node || node->regions.empty()) return node ? node->operands() : Values();
  const Values& siblings = value->producer ? node->results : value->region->parameters;
  const int64_t index = std::ranges::find(siblings, value) - siblings.begin();
  if (node->as<If>()) return {node->operand(0), node->regions[0]->results()[index], node->regions[1]->results()[index]};
  const int64_t carried = index + (value->producer ? 1 : 0);
  return {node->operand(0), node->operand(carried + 1), node->regions[0]->results()[carried]};
}

// `values` and their transitive predecessors, excluding `boundary`.
ValueSet compute_backward_slice(Values values, const ValueSet& boundary) {
  ValueSet reached;
  while (!values.empty()) {
    const Value* value = values.back();
    values.pop_back();
    if (!value->is_literal() && !boundary.contains(value) && reached.insert(value).second)
      values.append_range(get_predecessors(value));
  }
  return reached;
}

Values filter_computed_values(const Trace& trace, const ValueSet& set) {
  Values values;
  std::ranges::copy_if(trace.values, std::back_inserter(values),
                       [&](const Value* value) { return value->producer && set.contains(value); });
  return values;
}

bool is_any_defined_by(const Values& values, bool (*predicate)(const Node&)) {
  return std::ranges::any_of(values, [&](const Value* value) { return predicate(*value->producer); });
}

bool is_computed_arithmetically(const Value* value) {
  const Node& node = *value->producer;
  return !node.op.traits().is_data_movement && !node.as<Cast>() && !node.as<Dequantize>() && !node.as<Pad>() &&
         !node.as<ShapeOf>();
}

// Bounds the relative error that rounding causes in `segment`. Arithmetic after a rounding can amplify it without
// bound.
double compute_max_rounding_error(const Values& segment) {
  double max_error = 0;
  for (const Value* value : segment) {
    if (max_error > 0 && is_computed_arithmetically(value)) return INFINITY;
    if (!value->producer->op.traits().is_data_movement)
      max_error = std::max(max_error, get_rounding_error_bound(*value->producer));
  }
  return max_error;
}

std::string describe_node(const Node& node) {
  const std::string attributes = node.op.format_attributes();
  return fmt::format("{}{} -> {}", node.op.get_qualified_name(), attributes.empty() ? "" : " {" + attributes + "}",
                     format_display_type(*node.result()));
}

bool is_contraction(const Node& node) { return node.op.traits().is_contraction; }

// Converters replace one kind of contraction with another.
bool are_equivalent_ops(const Node& a, const Node& b) {
  return a.op.kind() == b.op.kind() || (is_contraction(a) && is_contraction(b));
}

// Whether `node` is a window op on a matching value. No converter emits one as part of another op's decomposition.
bool is_window_op_on_matching_input(const Node& node, const ValueSet& matching_values) {
  if (!node.as<Conv>() && !node.as<ConvTranspose>() && !node.as<Pool>() && !node.as<Resize>()) return false;
  const Value* input = node.operand(0);
  while (!matching_values.contains(input) && input->producer &&
         (!is_computed_arithmetically(input) || input->get_defining_op<Quantize>()))
    input = input->producer->operand(0);
  return matching_values.contains(input);
}

// Dissimilar values still correspond if equivalent ops with the same name or the same input define them.
bool are_counterparts(const Node& a, const Node& b, const ValueSet& matching_values) {
  return are_equivalent_ops(a, b) && (a.source == b.source || (is_window_op_on_matching_input(a, matching_values) &&
                                                               is_window_op_on_matching_input(b, matching_values)));
}

// The node of `segment` to report: the first with an equivalent op in `others`, or else the first arithmetic one.
const Node& select_representative_node(const Values& segment, const Values& others) {
  const auto is_shared = [&](const Value* value) {
    return is_computed_arithmetically(value) && std::ranges::any_of(others, [&](const Value* other) {
             return are_equivalent_ops(*other->producer, *value->producer);
           });
  };
  auto found = std::ranges::find_if(segment, is_shared);
  if (found == segment.end()) found = std::ranges::find_if(segment, is_computed_arithmetically);
  return *(found == segment.end() ? segment.back() : *found)->producer;
}

// The scales and biases after `value` that may have been folded into `layer`. If one has a large error, `value` is the
// nearer match.
Values collect_foldable_users(const Node& layer, const Value* value) {
  Values folded;
  if (!is_contraction(layer)) return folded;
  for (const Node* user = value->get_single_user(); user && user->results.size() == 1;
       user = user->result()->get_single_user()) {
    if (user->op.traits().is_data_movement) continue;
    if (!user->as<Binary>() || std::ranges::none_of(user->operands(), &Value::is_literal)) break;
    folded.push_back(user->result());
  }
  return folded;
}

}  // namespace

void append_folded_nodes(Divergence& divergence, const Graph& source) {
  for (const Node* node : source.body().collect_nodes_recursively()) {
    if (node->source != divergence.nodes[0] || !is_contraction(*node)) continue;
    for (const Value* value : collect_foldable_users(*node, node->result())) {
      if (!std::ranges::contains(divergence.nodes, value->producer->source))
        divergence.nodes.emplace_back(value->producer->source);
    }
  }
}

TraceComparison::TraceComparison(const Trace& source, const Trace& converted, Options options)
    : source_(source), converted_(converted), options_(std::move(options)) {
  const double min_error = std::max(options_.tolerance, kDefaultTolerance / 10) * kMatchToleranceFraction;
  const NearestValueIndex others(converted, converted.values);
  for (Value* value : source.values) {
    const Trace::Snapshots snapshots = source.get_snapshots(value, options_.max_iteration_count);
    const double limit =
        std::max(min_error, std::min(kRoundingMargin * compute_rounding_sensitivity(value), kMaxCloseError));
    const ValueMatch& nearest = matches_[value] = others.find_nearest(snapshots);
    if (nearest.error >= limit || std::ranges::contains(options_.mismatched_outputs, value)) continue;
    matching_values_.insert(value);
    for (const Value* other : others.find_within(snapshots, limit)) matching_values_.insert(other);
  }
  // Selection ops and low-precision rounding can hide a mismatch from later values, so their operands are roots too.
  const bool has_low_precision_op = has_node(source.run.graph, is_low_precision_op);
  Values roots = concat_vectors(source.run.graph.outputs(), converted.run.graph.outputs());
  for (const Node* node : concat_vectors(source.run.graph.body().collect_nodes_recursively(),
                                         converted.run.graph.body().collect_nodes_recursively())) {
    if (is_selection_op(*node) || (has_low_precision_op && is_contraction(*node))) roots.append_range(node->operands());
  }
  suspects_ = compute_backward_slice(roots, matching_values_);
}

double TraceComparison::compute_rounding_sensitivity(Value* value) const {
  if (!options_.perturbed) return 0;
  const double error = NearestValueIndex(*options_.perturbed, {value})
                           .find_nearest(source_.get_snapshots(value, options_.max_iteration_count))
                           .error;
  return std::isfinite(error) ? error : 0;
}

std::optional<std::pair<Value*, ValueMatch>> TraceComparison::find_first_mismatched_pair() const {
  const Values source_suspects = filter_computed_values(source_, suspects_);
  for (Value* other : filter_computed_values(converted_, suspects_)) {
    const NearestValueIndex index(converted_, {other});
    std::optional<std::pair<Value*, ValueMatch>> best;
    for (Value* value : source_suspects) {
      // The quantized form of the same value may be nearer by chance.
      if (best && value->get_defining_op<Quantize>()) break;
      // An unrolled loop has a separate value for each iteration.
      const Trace::Snapshots iterations = source_.get_snapshots(value, options_.max_iteration_count);
      const ValueMatch match = index.find_nearest(
          options_.max_iteration_count <= Trace::kTracedIterationCount ? iterations.last(1) : iterations);
      const bool is_similar = match.is_similar() && is_float(value->dtype) == is_float(other->dtype);
      const bool is_counterpart = match.value && are_counterparts(*value->producer, *other->producer, matching_values_);
      if ((is_similar || is_counterpart) && (!best || match.error < best->second.error)) best = {value, match};
    }
    if (best) return best;
  }
  return std::nullopt;
}

std::optional<TraceComparison::DivergenceCandidate> TraceComparison::find_divergence() const {
  const bool has_loop = has_node(source_.run.graph, [](const Node& node) { return node.as<While>() != nullptr; });
  Options early_options = options_;
  for (early_options.max_iteration_count = 1;
       has_loop && early_options.max_iteration_count <= Trace::kTracedIterationCount;
       ++early_options.max_iteration_count) {
    auto candidate = TraceComparison(source_, converted_, early_options).find_divergence_in_traced_iterations();
    if (candidate && candidate->is_in_loop) return candidate;
  }
  return find_divergence_in_traced_iterations();
}

std::optional<TraceComparison::DivergenceCandidate> TraceComparison::find_divergence_in_traced_iterations() const {
  const auto pair = find_first_mismatched_pair();
  const Values segment = filter_computed_values(
      source_, compute_backward_slice(pair ? Values{pair->first} : options_.mismatched_outputs, matching_values_));
  const Values others = filter_computed_values(
      converted_,
      compute_backward_slice(pair ? Values{pair->second.value} : converted_.run.graph.outputs(), matching_values_));
  if (segment.empty()) return std::nullopt;
  const Node& node = select_representative_node(segment, others);
  DivergenceCandidate candidate{{{std::string(node.source)}, describe_node(node)}};
  Divergence& divergence = candidate.divergence;
  std::unordered_set<std::string_view> named{node.source};
  const Values folded = pair ? collect_foldable_users(*pair->second.value->producer, pair->first) : Values();
  for (const Value* value : concat_vectors(segment, folded)) {
    if (named.insert(value->producer->source).second) divergence.nodes.emplace_back(value->producer->source);
  }
  if (!others.empty()) {
    const Values results{node.result()};
    const Node& other = select_representative_node(others, results);
    divergence.converted_node = other.source;
    divergence.converted_op = describe_node(other);
  }
  if (!pair) return candidate;
  divergence.error = pair->second.error;
  const bool may_round = options_.perturbed
                             ? divergence.error <= kRoundingMargin * compute_rounding_sensitivity(pair->first)
                             : divergence.error <= kRoundingMargin * compute_max_rounding_error(segment);
  candidate.is_rounding = may_round || divergence.error <= kMismatchToleranceFraction * options_.tolerance;
  // Either contraction may have later nodes folded into it. One whose result has another scale counts as another op.
  const bool has_same_last_op =
      pair->first->producer->op.get_qualified_name() == pair->second.value->producer->op.get_qualified_name() ||
      (is_any_defined_by(segment, is_contraction) && is_any_defined_by(others, is_contraction));
  const bool has_same_scale = std::abs(std::log2(pair->second.norm_ratio)) < 1;
  candidate.is_same_op =
      has_same_last_op && has_same_scale && !candidate.is_rounding && !is_any_defined_by(segment, is_discontinuous_op);
  candidate.is_close = divergence.error < kMaxCloseError * pair->second.centered_norm_ratio;
  candidate.is_in_loop = source_.get_snapshots(pair->first).size() > 1;
  return candidate;
}

// Lists a value only if it is the nearest to its match, which excludes values that the converted model has fused.
std::vector<LayerError> TraceComparison::compute_layer_errors() const {
  std::unordered_map<const Value*, double> min_errors;
  for (const auto& [value, match] : matches_) {
    double& error = min_errors.try_emplace(match.value, match.error).first->second;
    error = std::min(error, match.error);
  }
  std::vector<LayerError> layer_errors;
  for (const Value* value : source_.values) {
    const ValueMatch& match = matches_.at(value);
    if (!value->producer || value->producer->op.traits().is_data_movement || !is_float(value->dtype)) continue;
    const bool is_fused = !matching_values_.contains(value) && !suspects_.contains(value);
    if (match.is_similar() && match.error <= min_errors[match.value] && !is_fused)
      layer_errors.push_back(
          {std::string(value->producer->source), value->producer->op.get_qualified_name(), match.error});
  }
  return layer_errors;
}

bool TraceComparison::has_discontinuous_suspect() const {
  return is_any_defined_by(filter_computed_values(source_, suspects_), is_discontinuous_op);
}

bool TraceComparison::are_suspects_degenerate() const {
  // A node in a branch that was not taken has no snapshots either.
  return std::ranges::all_of(source_.run.graph.body().collect_nodes_recursively(), [&](const Node* node) {
    if (node->results.empty() || !suspects_.contains(node->result())) return true;
    const Value* value = node->result();
    const bool is_degenerate = std::ranges::all_of(source_.get_snapshots(value), &Trace::Snapshot::empty);
    // Converters rearrange index arithmetic freely, and it has no weights.
    if (!is_float(value->dtype) || !is_computed_arithmetically(value)) return true;
    // A single weight is a scalar factor, like that of an elementwise op.
    const bool has_weights = is_contraction(*node) && !is_provably_at_least(1, node->operand(1)->size());
    return is_degenerate && !has_weights;
  });
}

Values TraceComparison::get_last_matching_values() const {
  Values values;
  for (const Value* suspect : suspects_) {
    for (const Value* value : get_predecessors(suspect)) {
      if (matching_values_.contains(value) && matches_.contains(value) && is_float(value->dtype))
        values.push_back(matches_.at(value).value);
    }
  }
  return values;
}

}  // namespace tensorferry
