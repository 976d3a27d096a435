// For each node with a data-dependent dimension, builds the same computation on padded tensors, as XLA's DynamicPadder
// does. A result without such a dimension replaces the original result, and the original nodes become dead. An op that
// has no padded form keeps its data-dependent shapes.
#include <algorithm>

#include "ops/ops.h"
#include "support/error.h"
#include "transforms/padded.h"
#include "transforms/passes.h"

namespace tensorferry {
namespace {

using PaddedTensors = std::vector<PaddedTensor>;

bool has_data_dependent_dim(const Value* value) { return depends_on_data(value->shape); }

int64_t get_data_dependent_axis(const Value* value) {
  require_paddable(std::ranges::count_if(value->shape, &Dim::depends_on_data) == 1,
                   "more than one dimension is data-dependent");
  return std::ranges::find_if(value->shape, &Dim::depends_on_data) - value->shape.begin();
}

Shape replace_dim(Shape shape, int64_t axis, const Dim& dim) {
  shape[axis] = dim;
  return shape;
}

// Pads the nodes of one region. A nested region gets a copy of the padder, since its values dominate nothing outside.
class DynamicPadder {
 public:
  explicit DynamicPadder(Graph& graph) : b_(graph), padding_(graph) {}

  void pad_region(const Region& region) {
    for (Value* parameter : region.parameters) padding_.materializer.record_elements(parameter, parameter);
    for (Node* node : region.nodes()) {
      b_ = Builder(b_.graph(), node->as<If>() ? node->next() : node);
      b_.source = node->source;
      try {
        pad_node(*node);
      } catch (const Error&) {
        // Also catches operands that are invalid once padded. The node keeps its data-dependent shapes.
      }
      for (Value* result : node->results) padding_.materializer.record_elements(result, result);
    }
  }

  // Gathers each output's valid elements from its padded form, so that no earlier node has a data-dependent shape.
  void unpad_outputs() {
    Graph& graph = b_.graph();
    for (int64_t i = 0; i < std::ssize(graph.outputs()); ++i) {
      const Value* output = graph.outputs()[i];
      if (!has_data_dependent_dim(output) || !padded_values_->contains(output)) continue;
      b_ = Builder(graph);
      b_.source = graph.intern(graph.output_names[i]);
      const PaddedTensor x = normalize_indices(padded_values_->at(output), b_);
      graph.set_operand(graph.body().terminator(), i, b_.gather(x.data, b_.apply(NonZero{}, {x.dim->mask}), x.axis));
    }
  }

 private:
  void pad_node(Node& node) {
    if (node.as<While>()) return DynamicPadder(*this).pad_region(*node.regions[0]);
    if (node.as<If>()) return pad_if(node);
    if (std::ranges::none_of(concat_vectors(node.operands(), node.results), has_data_dependent_dim)) return;
    PaddedTensors operands;
    for (Value* operand : node.operands()) operands.push_back(get_padded_value(operand));
    const PaddedTensors results = pad_node(node, operands);
    for (size_t i = 0; i < results.size(); ++i) {
      Value* result = node.results[i];
      if (has_data_dependent_dim(result)) {
        require_paddable(results[i].dim && results[i].axis == get_data_dependent_axis(result),
                         "the result is not padded along its data-dependent axis");
        (*padded_values_)[result] = results[i];
      } else {
        Value* static_result = to_static_tensor(results[i], result->shape);
        padding_.materializer.record_elements(result, static_result);
        b_.graph().replace_uses(result, static_result);
      }
    }
  }

  PaddedTensor get_padded_value(Value* value) const {
    if (!has_data_dependent_dim(value)) return {value};
    require_paddable(padded_values_->contains(value), "an operand has no padded form");
    return padded_values_->at(value);
  }

  Value* to_static_tensor(const PaddedTensor& x, const Shape& shape) {
    return x.dim ? compact_padded_axis(normalize_indices(x, b_), shape[x.axis], b_) : normalize_indices(x, b_).data;
  }

  // Compacts `x` to `capacity`, and marks the first `length` elements as valid.
  PaddedTensor resize_padded_axis(const PaddedTensor& x, const Dim& length, const Dim& capacity) {
    PaddedTensor result = x.with_data(compact_padded_axis(x, capacity, b_), x.axis);
    result.dim = length.depends_on_data() ? padding_.get_prefix_dim(length, capacity, b_) : nullptr;
    return result;
  }

  PaddedTensors pad_node(const Node& node, PaddedTensors& xs) {
    if (const auto* shape = node.as<ShapeOf>())
      return {{b_.cast(padding_.materializer.materialize(node.operand(0)->shape, b_), shape->index)}};
    if (node.as<NonZero>()) return {pad_nonzero(node, xs[0])};
    if (node.as<Iota>()) return {pad_iota(node.result()->shape[0])};
    if (node.as<Broadcast>()) return {pad_broadcast(node, xs[0])};
    if (node.as<Reshape>()) return {pad_reshape(node, xs[0])};
    if (node.as<Gather>()) return {pad_gather(node, xs[0], xs[1])};
    if (node.as<Nms>()) return pad_nms(node, xs);
    if (const auto* op = node.as<Transpose>())
      return {xs[0].with_data(b_.apply(*op, {xs[0].data}), invert_permutation(op->permutation)[xs[0].axis])};
    if (const auto* op = node.as<Cast>(); op && is_index(op->to))
      return {xs[0].with_data(b_.apply(*op, {xs[0].data}), xs[0].axis)};

    const int64_t axis = xs[0].dim ? xs[0].axis : get_data_dependent_axis(node.result());
    if (contains(node.op.axes(), axis)) return pad_along_axis(node, xs, axis);
    const bool is_batch_axis = axis == 0 && (node.as<Conv>() || node.as<ConvTranspose>() || node.as<Pool>());
    const bool is_row_axis =
        axis + 1 < node.result()->rank() && (node.as<Dense>() || (node.as<MatMul>() && xs[1].data->rank() == 2));
    require_paddable(node.op.axis_trait() != AxisTrait::kOpaque || is_batch_axis || is_row_axis,
                     "the op combines elements along the padded axis");
    return pad_independent_elements(node, xs);
  }

  // The op computes each index of the padded axis independently, so it can run on the padding too.
  PaddedTensors pad_independent_elements(const Node& node, PaddedTensors& xs) {
    const bool keeps_indices = xs.size() > 1 && node.as<Slice>();
    for (int64_t i = 0; i < std::ssize(xs); ++i) {
      require_paddable(node.op.is_data(i) || !xs[i].dim, "a padded operand is not a data operand");
      if (!keeps_indices) xs[i] = normalize_indices(xs[i], b_);
    }
    const PaddedTensor reference = padding_.unify_dims(xs, b_);
    const auto* binary = node.as<Binary>();
    if (binary && binary->may_fail(xs[1].data->dtype)) {
      xs[1].data = fill_padding(xs[1], 1, b_);
    }
    Values operands;
    for (const PaddedTensor& x : xs) operands.push_back(x.data);
    PaddedTensors results;
    for (Value* result : b_.apply_all(node.op, operands)) {
      require_paddable(!has_data_dependent_dim(result) && node.result()->shape[reference.axis] == reference.dim->length,
                       "the result has a different data-dependent dimension");
      results.push_back(keeps_indices ? reference.with_data(result, reference.axis)
                                      : PaddedTensor{result, reference.dim, reference.axis});
    }
    return results;
  }

  PaddedTensors pad_along_axis(const Node& node, PaddedTensors& xs, int64_t axis) {
    if (node.as<Concat>()) return {pad_concat(node, xs, axis)};
    xs[0].axis = axis;
    if (node.as<Slice>()) return {pad_slice(node, xs[0])};
    const PaddedTensor x = normalize_indices(xs[0], b_);
    if (node.as<Pad>()) return {pad_constant_pad(node, x)};
    if (node.as<TopK>()) return pad_top_k(node, x);
    if (node.as<CumSum>()) return {{b_.apply(node.op, {fill_padding(x, 0, b_)}), x.dim, axis}};
    if (node.as<Softmax>()) return {{b_.apply(node.op, {fill_padding(x, -INFINITY, b_)}), x.dim, axis}};
    const auto* reduce = node.as<Reduce>();
    require_paddable(reduce != nullptr, "the op has no padded form");
    Value* data = fill_padding(x, reduce->get_identity(x.data->dtype), b_);
    if (reduce->kind != Reduce::kMean) return {{b_.apply(*reduce, {data})}};
    Value* count =
        padding_.materializer.materialize_scalar(product(select_elements(node.operand(0)->shape, reduce->axes)), b_);
    return {{b_.div(b_.reduce(Reduce::kSum, data, reduce->axes), b_.cast(count, data->dtype))}};
  }

  PaddedTensor pad_nonzero(const Node& node, const PaddedTensor& condition) {
    const PaddedDimPtr& outer = condition.dim;
    const PaddedDimPtr dim = padding_.get_masked_dim(
        node.result()->shape[0], outer ? b_.logical_and(condition.data, outer->mask) : condition.data, b_);
    return {b_.iota(dim->capacity), dim, 0, outer && outer->has_holes ? outer : nullptr, dim->capacity};
  }

  PaddedTensor pad_iota(const Dim& length) {
    const PaddedDimPtr dim = padding_.get_prefix_dim(length, compute_capacity(length), b_);
    return {b_.iota(dim->capacity), dim, 0, nullptr, dim->capacity};
  }

  PaddedTensor pad_broadcast(const Node& node, const PaddedTensor& x) {
    const Value* result = node.result();
    const int64_t axis = get_data_dependent_axis(result);
    const int64_t own_axis = axis - (result->rank() - x.data->rank());
    require_paddable(x.dim ? x.dim->length == result->shape[axis] : own_axis < 0 || x.data->shape[own_axis] == 1,
                     "two dimensions are not provably equal");
    const PaddedDimPtr dim = x.dim ? x.dim : padding_.get_any_dim(result->shape[axis], b_);
    return {b_.broadcast(normalize_indices(x, b_).data, replace_dim(result->shape, axis, dim->capacity)), dim, axis};
  }

  PaddedTensor pad_reshape(const Node& node, PaddedTensor x) {
    const Value* result = node.result();
    require_paddable(x.dim != nullptr, "an unpadded tensor is reshaped to a data-dependent shape");
    const int64_t axis = get_data_dependent_axis(result);
    const Dim& length = result->shape[axis];
    require_paddable(product(slice_vector(x.data->shape, 0, x.axis)) == product(slice_vector(result->shape, 0, axis)),
                     "the padded axis is merged with a preceding axis");
    if (length == x.dim->length)
      return x.with_data(b_.reshape(x.data, replace_dim(result->shape, axis, x.dim->capacity)), axis);

    const Dim from = product(drop_front(x.data->shape, x.axis + 1));
    const Dim to = product(drop_front(result->shape, axis + 1));
    const auto split_factor = exact_div(from, to);
    if (split_factor && x.dim->has_holes) {
      Value* mask = b_.broadcast(b_.unsqueeze(x.dim->mask, {1}), {x.dim->capacity, *split_factor});
      x.dim = padding_.get_masked_dim(length, b_.flatten(mask), b_);
    } else {
      const Dim capacity = split_factor ? x.dim->capacity : ceil_div(x.dim->capacity, to) * to;
      x.data = compact_padded_axis(x, capacity, b_);
      x.dim = padding_.get_prefix_dim(length, floor_div(capacity * from, to), b_);
    }
    return x.with_data(b_.reshape(x.data, replace_dim(result->shape, axis, x.dim->capacity)), axis);
  }

  PaddedTensor pad_gather(const Node& node, const PaddedTensor& x, PaddedTensor indices) {
    const Gather& op = *node.as<Gather>();
    const PaddedDimPtr gathered_dim = x.dim && x.axis == op.axis ? x.dim : nullptr;
    Value* padded_indices = indices.data;
    if (!gathered_dim || indices.indexed_dim != gathered_dim) {
      indices = normalize_indices(indices, b_);
      const Dim& capacity = x.data->shape[op.axis];
      const bool is_in_bounds =
          indices.index_bound &&
          is_provably_at_least(
              gathered_dim && gathered_dim->has_holes ? compute_capacity(gathered_dim->length, capacity) : capacity,
              *indices.index_bound);
      padded_indices = is_in_bounds ? indices.data : fill_padding(indices, 0, b_);
      if (op.wraps_negative_indices && !indices.index_bound)
        padded_indices =
            b_.wrap_negative_indices(padded_indices, gathered_dim ? gathered_dim->count : b_.materialize_dim(capacity));
      if (gathered_dim) padded_indices = map_to_padded_indices(*gathered_dim, padded_indices, b_);
    }
    PaddedTensor result = x.with_data(b_.gather(x.data, padded_indices, op.axis),
                                      x.axis + (x.axis > op.axis ? padded_indices->rank() - 1 : 0));
    if (gathered_dim || indices.dim) {
      require_paddable(gathered_dim || !x.dim, "more than one dimension is data-dependent");
      result.dim = indices.dim;
      result.axis = op.axis + indices.axis;
    }
    return result;
  }

  PaddedTensor pad_concat(const Node& node, PaddedTensors& xs, int64_t axis) {
    const Dim& length = node.result()->shape[axis];
    const auto fill = match_producer<Broadcast>(node.operands().back());
    if (xs.size() == 2 && fill && fill[0]->rank() == 0 && xs[0].dim)
      return extend_with_value(normalize_indices(xs[0], b_), length, fill[0]);
    Values parts;
    Values masks;
    for (const PaddedTensor& x : xs) {
      require_paddable(!x.dim || x.axis == axis, "more than one dimension is data-dependent");
      parts.push_back(normalize_indices(x, b_).data);
      masks.push_back(x.dim ? x.dim->mask : b_.fill(DType::boolean, {x.data->shape[axis]}, 1));
    }
    return {b_.concat(parts, axis), padding_.get_masked_dim(length, b_.concat(masks, 0), b_), axis};
  }

  // Appends copies of `value` to `x`, up to `length` elements.
  PaddedTensor extend_with_value(const PaddedTensor& x, const Dim& length, Value* value) {
    const Dim capacity = compute_capacity(length);
    const Dim current_length = x.dim ? x.dim->length : x.data->shape[x.axis];
    const PaddedTensor compacted{compact_padded_axis(x, capacity, b_),
                                 padding_.get_prefix_dim(current_length, capacity, b_), x.axis};
    return resize_padded_axis({fill_padding(compacted, value, b_), nullptr, x.axis}, length, capacity);
  }

  // Applies a slice or pad to the unpadded axes of `x`. Also returns the index of `x.axis` among the op's axes.
  std::pair<int64_t, PaddedTensor> apply_to_other_axes(const Node& node, const PaddedTensor& x) {
    const Ints axes = node.op.axes();
    const int64_t axis_index = std::ranges::find(axes, x.axis) - axes.begin();
    const Ints others = get_complement_axes({axis_index}, std::ssize(axes));
    if (others.empty()) return {axis_index, x};
    Values operands = node.get_operands_with(0, x.data);
    for (const int64_t i : {1, 2}) operands[i] = b_.gather(operands[i], b_.ints(others));
    const auto* slice = node.as<Slice>();
    Value* data = b_.apply(slice ? Op(Slice{select_elements(axes, others), select_elements(slice->steps, others)})
                                 : node.op.with_axes(select_elements(axes, others)),
                           operands);
    require_paddable(!has_data_dependent_dim(data), "more than one dimension is data-dependent");
    return {axis_index, x.with_data(data, x.axis)};
  }

  PaddedTensor pad_slice(const Node& node, const PaddedTensor& input) {
    auto [axis_index, x] = apply_to_other_axes(node, input);
    const int64_t step = node.as<Slice>()->steps[axis_index];
    const Dim& length = node.result()->shape[x.axis];
    const Dim& size = node.operand(0)->shape[x.axis];
    const Slice::Extent span = Slice::compute_extent(size, node.operand(1)->get_symbolic_elements()[axis_index],
                                                     node.operand(2)->get_symbolic_elements()[axis_index], step);
    if (length != span.length)
      padding_.materializer.record_dim(length, padding_.materializer.materialize_scalar(span.length, b_));
    const Dim capacity = compute_capacity(span.length, x.data->shape[x.axis]);
    if (span.first == 0 && step == 1)
      return resize_padded_axis(x, length, length.depends_on_data() ? capacity : length);

    const PaddedDimPtr dim = padding_.get_prefix_dim(length, capacity, b_);
    Value* indices = b_.add(b_.mul(b_.iota(capacity), step), padding_.materializer.materialize_scalar(span.first, b_));
    indices = b_.select(dim->mask, indices, 0);
    x.data = b_.gather(x.data, x.dim ? map_to_padded_indices(*x.dim, indices, b_) : indices, x.axis);
    x.dim = dim;
    return x;
  }

  PaddedTensor pad_constant_pad(const Node& node, const PaddedTensor& input) {
    const auto [axis_index, x] = apply_to_other_axes(node, input);
    require_paddable(
        node.as<Pad>()->mode == Pad::kConstant && node.operand(1)->get_symbolic_elements()[axis_index] == 0,
        "the padding is not at the end");
    return extend_with_value(x, node.result()->shape[x.axis], node.operand(3));
  }

  PaddedTensors pad_top_k(const Node& node, const PaddedTensor& x) {
    require_paddable(x.data->dtype == DType::f32, "top_k needs float32 data, to pad with -inf");
    const Dim& k = node.result()->shape[x.axis];
    const Dim& input_capacity = x.data->shape[x.axis];
    const Dim capacity = k.depends_on_data() ? compute_capacity(k, input_capacity) : k;
    // A valid -inf must still sort before the padding.
    Value* keys = x.dim ? fill_padding(x.with_data(b_.max(x.data, -0x1.fffffep127), x.axis), -INFINITY, b_) : x.data;
    Value* indices = b_.apply_all(node.op, {keys, b_.materialize_dim(capacity)})[1];
    const PaddedDimPtr dim = k.depends_on_data() ? padding_.get_prefix_dim(k, capacity, b_) : nullptr;
    return {{b_.take_along_axis(x.data, indices, x.axis), dim, x.axis},
            {indices, dim, x.axis, x.dim && x.dim->has_holes ? x.dim : nullptr, input_capacity}};
  }

  PaddedTensors pad_nms(const Node& node, PaddedTensors& xs) {
    require_paddable((xs[0].dim != nullptr) == (xs[1].dim != nullptr), "two dimensions are not provably equal");
    const PaddedDimPtr candidates = xs[0].dim ? padding_.unify_dims(xs, b_).dim : nullptr;
    require_paddable(!candidates || (xs[0].axis == 1 && xs[1].axis == 2),
                     "the batch size or class count is data-dependent");
    const Dim count = xs[1].data->shape[2];
    const Dim requested_count = node.operand(2)->get_symbolic_elements()[0];
    const Interval count_range = compute_range(min(requested_count, count));
    require_paddable(count_range.high < While::kNoLimit, "max_output_boxes has no static upper bound");
    const int64_t max_output_boxes = std::max<int64_t>(count_range.high, 1);
    const Values selected = b_.apply_all(PaddedNms{node.as<Nms>()->thresholds, max_output_boxes},
                                         {xs[0].data, fill_padding(xs[1], -INFINITY, b_)});
    const bool needs_no_limit = is_provably_at_least(requested_count, min(node.operand(1)->shape[2], max_output_boxes));
    Value* counts = needs_no_limit
                        ? selected[1]
                        : b_.max(b_.min(selected[1], b_.cast(b_.reshape(node.operand(2), {}), DType::i32)), 0);

    const Shape indices_shape = selected[0]->shape;
    const Dim& length = node.result()->shape[0];
    if (counts->size() == 1) padding_.materializer.record_dim(length, counts);
    const PaddedDimPtr dim =
        counts->size() == 1
            ? padding_.get_prefix_dim(length, max_output_boxes, b_)
            : padding_.get_masked_dim(length, b_.flatten(b_.less(b_.iota(max_output_boxes), b_.unsqueeze(counts, {2}))),
                                      b_);
    const auto make_axis_indices = [&](int64_t axis) {
      return PaddedTensor{
          b_.flatten(b_.broadcast(b_.reshape_to_axis(b_.iota(indices_shape[axis]), axis, 3), indices_shape)), dim, 0,
          nullptr, indices_shape[axis]};
    };
    return {make_axis_indices(0),
            make_axis_indices(1),
            {b_.flatten(selected[0]), dim, 0, candidates && candidates->has_holes ? candidates : nullptr, count}};
  }

  // For each result with a data-dependent dimension, adds two results: its compacted data and its length.
  void pad_if(Node& node) {
    Graph& graph = b_.graph();
    std::vector<DynamicPadder> branches(2, *this);
    for (const int branch : {0, 1}) {
      branches[branch].pad_region(*node.regions[branch]);
      branches[branch].b_ = b_.make_region_builder(*node.regions[branch]);
    }
    const int64_t count = std::ssize(node.results);
    for (int64_t i = 0; i < count; ++i) {
      const auto get_branch_result = [&](int branch) { return node.regions[branch]->results()[i]; };
      PaddedTensors xs{branches[0].get_padded_value(get_branch_result(0)),
                       branches[1].get_padded_value(get_branch_result(1))};
      Value* result = node.results[i];
      if (!has_data_dependent_dim(result)) {
        for (const int branch : {0, 1})
          graph.set_operand(node.regions[branch]->terminator(), i,
                            branches[branch].to_static_tensor(xs[branch], result->shape));
        continue;
      }
      const int64_t axis = get_data_dependent_axis(result);
      const Dim capacity = compute_capacity(result->shape[axis], max(xs[0].data->shape[axis], xs[1].data->shape[axis]));
      std::vector<Values> extra;
      for (const int branch : {0, 1}) {
        Builder& inner = branches[branch].b_;
        xs[branch].axis = axis;
        extra.push_back(
            {compact_padded_axis(normalize_indices(xs[branch], inner), capacity, inner),
             branches[branch].padding_.materializer.materialize_scalar(get_branch_result(branch)->shape[axis], inner)});
      }
      for (const int branch : {0, 1})
        graph.set_operands(node.regions[branch]->terminator(),
                           concat_vectors(node.regions[branch]->results(), extra[branch]));
      Value* data = graph.add_result(&node, {result->dtype, replace_dim(result->shape, axis, capacity)});
      padding_.materializer.record_dim(result->shape[axis], graph.add_result(&node, {DType::i32, {}}));
      (*padded_values_)[result] = {data, padding_.get_prefix_dim(result->shape[axis], capacity, b_), axis};
    }
  }

  Builder b_;
  PaddingBuilder padding_;
  std::shared_ptr<std::unordered_map<const Value*, PaddedTensor>> padded_values_ =
      std::make_shared<std::unordered_map<const Value*, PaddedTensor>>();
};

}  // namespace

void pad_dynamic_dims(Graph& graph, PassContext& context, bool includes_outputs) {
  const std::vector<Node*> nodes = graph.body().collect_nodes_recursively();
  if (std::ranges::none_of(nodes,
                           [](const Node* node) { return std::ranges::any_of(node->results, has_data_dependent_dim); }))
    return;
  DynamicPadder padder(graph);
  padder.pad_region(graph.body());
  if (includes_outputs) padder.unpad_outputs();
  make_simplify_pass().run(graph, context);
}

}  // namespace tensorferry
