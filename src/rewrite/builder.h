// Adds nodes to a graph. Result types are inferred on insertion, and a node with known results is folded to literals.
#pragma once

#include <functional>

#include "ir/graph.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace tensorferry {

// A value, or a scalar that takes the element type of the other operand.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Value* value) : value(value) {}
  Operand(double number) : number(number) {}
  Operand(int number) : number(number) {}
  Operand(int64_t number) : number(static_cast<double>(number)) {}
  // NOLINTEND(google-explicit-constructor)
  Value* value = nullptr;
  double number = 0;
};

class Builder {
 public:
  explicit Builder(Graph& graph) : Builder(graph, graph.body().terminator()) {}
  Builder(Graph& graph, Node* before) : source(before->source), graph_(&graph), before_(before) {}

  std::string_view source;                // the source node name that new nodes get
  std::vector<Node*>* created = nullptr;  // if set, collects the nodes added at this insertion point

  Graph& graph() const { return *graph_; }
  // A builder at the end of `region`.
  Builder make_region_builder(Region& region) const;
  bool is_at_top_level() const { return before_->parent() == &graph_->body(); }

  Values apply_all(const Op& op, Values operands, std::vector<Region*> regions = {});
  Value* apply(const Op& op, Values operands) { return apply_all(op, std::move(operands))[0]; }
  // A literal for `info`, or null if its elements are not known well enough.
  Value* fold_to_literal(const ValueInfo& info);

  // Literals and dimensions. A data-dependent dimension is read from the shapes of the values in `like`.
  Value* constant(const Tensor& tensor) { return graph_->get_literal(ValueInfo::from_constant(tensor)); }
  Value* scalar(DType dtype, double number) { return constant(Tensor::make_scalar(dtype, number)); }
  Value* ints(const Ints& numbers, DType dtype = DType::i32) { return constant(Tensor::from_ints(numbers, dtype)); }
  Value* materialize_shape(const Shape& dims, const Values& like = {});
  Value* materialize_dim(const Dim& dim, const Values& like = {}) {
    return reshape(materialize_shape({dim}, like), {});
  }
  Value* materialize_axis_dim(Value* x, int64_t axis) { return materialize_dim(x->dim(axis), {x}); }

  // Elementwise, with NumPy's broadcasting.
  Value* unary(Unary::Kind kind, Value* x) { return apply(Unary{kind}, {x}); }
  Value* binary(Binary::Kind kind, Operand a, Operand b);
  Value* add(Operand a, Operand b) { return binary(Binary::kAdd, a, b); }
  Value* sub(Operand a, Operand b) { return binary(Binary::kSub, a, b); }
  Value* mul(Operand a, Operand b) { return binary(Binary::kMul, a, b); }
  Value* div(Operand a, Operand b) { return binary(Binary::kDiv, a, b); }
  Value* min(Operand a, Operand b) { return binary(Binary::kMin, a, b); }
  Value* max(Operand a, Operand b) { return binary(Binary::kMax, a, b); }
  Value* less(Operand a, Operand b) { return binary(Binary::kLess, a, b); }
  Value* less_equal(Operand a, Operand b) { return binary(Binary::kLessEqual, a, b); }
  Value* equal(Operand a, Operand b) { return binary(Binary::kEqual, a, b); }
  Value* logical_and(Value* a, Value* b) { return binary(Binary::kAnd, a, b); }
  Value* logical_or(Value* a, Value* b) { return binary(Binary::kOr, a, b); }
  Value* negate(Value* x) { return unary(x->dtype == DType::boolean ? Unary::kNot : Unary::kNeg, x); }
  Value* select(Value* condition, Operand if_true, Operand if_false);
  Value* cast(Value* x, DType to) { return x->dtype == to ? x : apply(Cast{to}, {x}); }
  Value* clamp(Value* x, float low, float high);

  // Shapes. Axes may count from the end.
  Value* shape_of(Value* x, DType index = DType::i32);
  Value* reshape(Value* x, const Shape& shape, const Values& like = {});
  Value* flatten(Value* x) { return reshape(x, {x->size()}); }
  Value* squeeze(Value* x, const Ints& axes);
  Value* unsqueeze(Value* x, const Ints& axes);
  // Adds leading axes.
  Value* expand_rank(Value* x, int64_t rank) { return unsqueeze(x, tensorferry::iota(rank - x->rank())); }
  // Reshapes a vector to `rank`, with all dimensions 1 but `axis`.
  Value* reshape_to_axis(Value* vector, int64_t axis, int64_t rank);
  Value* transpose(Value* x, const Ints& permutation);
  Value* broadcast(Value* x, const Shape& shape, const Values& like = {});
  Value* fill(DType dtype, const Shape& shape, double number, const Values& like = {});
  Value* iota(const Dim& count, const Values& like = {});
  Value* range(Value* start, Value* limit, Value* step);

  // Slicing and concatenation.
  Value* concat(const Values& parts, int64_t axis);
  Value* stack(Values parts, int64_t axis);
  Value* slice(Value* x, int64_t axis, const Dim& begin, const Dim& end, int64_t step = 1);
  Value* reverse(Value* x, int64_t axis);
  // Selects one index along `axis`, and removes that axis.
  Value* select_index(Value* x, int64_t axis, int64_t index);
  // `lengths_tensor` holds the lengths if they are data-dependent.
  Values split(Value* x, int64_t axis, const Shape& lengths, Value* lengths_tensor = nullptr);
  Value* pad(Value* x, const Ints& axes, const Shape& before, const Shape& after, Operand value = 0);
  Value* reduce(Reduce::Kind kind, Value* x, const Ints& axes, bool keep_axes = true);

  // Indexing.
  Value* gather(Value* x, Value* indices, int64_t axis = 0);
  // The last axis of `indices` holds coordinates in the leading axes of `x`, after `batch_axes` that both share.
  Value* gather_nd(Value* x, Value* indices, int64_t batch_axes = 0);
  // Linear indices into `dims`, from coordinates in the last axis of `indices`.
  Value* compute_linear_indices(Value* indices, const Shape& dims, const Values& like);
  // `indices` has the rank of `x`, and holds each element's index along `axis`.
  Value* take_along_axis(Value* x, Value* indices, int64_t axis) {
    return gather(flatten(x), compute_linear_indices_along_axis(x, indices, axis));
  }
  // The linear indices into `x` that `take_along_axis` reads.
  Value* compute_linear_indices_along_axis(Value* x, Value* indices, int64_t axis);
  // Makes negative indices count from the end of an axis of `length`.
  Value* wrap_negative_indices(Value* indices, Value* length);
  // The coordinates of the elements that are not zero, a vector for each axis.
  Values nonzero(Value* x);
  // `list` may be an empty list.
  Value* write_rows(Value* list, Value* indices, Value* rows);

  // Control flow. A loop body takes the iteration number and the loop-carried values, and returns the condition and
  // their next values. It is rebuilt until the loop-carried shapes reach a fixed point.
  using Body = std::function<Values(Builder&, const Values& parameters)>;
  Values branch(Value* condition, const Body& if_true, const Body& if_false);
  Values loop(Value* limit, Value* condition, Values first, const Body& body);
  // Copies the nodes of `region`, with `arguments` for its parameters, and returns its results.
  Values clone_region(const Region& region, const Values& arguments);

 private:
  using ValueMapping = std::unordered_map<const Value*, Value*>;
  Values clone_region(const Region& region, const Values& arguments, ValueMapping& mapping);
  Value* materialize_operand(Operand operand, Operand other);
  Value* make_zero_list(Value* list, const Value* rows);
  Region* build_region(const ValueInfos& parameters, const Body& body);

  Graph* graph_;
  Node* before_;
};

}  // namespace tensorferry
