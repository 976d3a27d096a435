#include "frontends/pt2/node.h"

#include <algorithm>

#include "decompositions/numpy.h"
#include "frontends/pt2/scope.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

int get_dtype_category(DType dtype) { return is_float(dtype) ? 2 : (is_integer(dtype) ? 1 : 0); }

}  // namespace

SourceNode::SourceNode(const Call& source_call, std::vector<Values> arguments, Scope& scope)
    : context(scope.context), call_(source_call), arguments_(std::move(arguments)), scope_(scope) {}

int64_t SourceNode::find_argument(ArgumentKey key) const {
  if (key.index >= 0) return key.index < std::ssize(arguments_) ? key.index : -1;
  const Argument* argument = call_.find_argument(key.name);
  return argument ? argument - call_.arguments.data() : -1;
}

int64_t SourceNode::get_argument_index(ArgumentKey key) const {
  const int64_t index = find_argument(key);
  if (index < 0)
    fail(kInvalidAttribute, "{} is missing its argument {}", call_.op,
         key.name.empty() ? std::to_string(key.index) : key.name);
  return index;
}

void SourceNode::fail_on_argument(ArgumentKey key, DiagnosticCode code, std::string_view reason) const {
  fail(code, "the argument '{}' of {} {}", call_.arguments[get_argument_index(key)].name, call_.op, reason);
}

bool SourceNode::has_argument(ArgumentKey key) const {
  const int64_t index = find_argument(key);
  if (index < 0) return false;
  return !call_.arguments[index].text.empty() || (!arguments_[index].empty() && arguments_[index][0]);
}

const Values& SourceNode::get_optional_input_list(ArgumentKey key) const { return arguments_[get_argument_index(key)]; }

Values SourceNode::get_input_list(ArgumentKey key) const {
  const Values& values = get_optional_input_list(key);
  if (std::ranges::contains(values, nullptr)) fail_on_argument(key, kInvalidOperand, "is not numeric");
  return values;
}

Value* SourceNode::operator[](ArgumentKey key) const {
  const Values values = get_input_list(key);
  if (values.size() != 1)
    fail_on_argument(key, kInvalidOperand, fmt::format("has {} values; expected 1", values.size()));
  return values[0];
}

const Variable& SourceNode::get_variable(ArgumentKey key) const {
  (*this)[key];
  return *call_.arguments[find_argument(key)].items[0];
}

// PyTorch's promotion priority: tensors of rank > 0, then rank-0 tensors, then Python scalars. The operand of lower
// priority determines the dtype only if its category is higher (float > integer > boolean).
DType SourceNode::get_common_dtype(ArgumentKey left, ArgumentKey right) const {
  const auto get_priority = [](const Variable& x) { return x.is_tensor ? (x.sizes.empty() ? 1 : 2) : 0; };
  const auto [low_priority, high_priority] =
      std::ranges::minmax(get_variable(left), get_variable(right), {}, get_priority);
  if (get_priority(low_priority) == get_priority(high_priority))
    return tensorferry::promote_types(low_priority.dtype, high_priority.dtype);
  if (get_dtype_category(low_priority.dtype) <= get_dtype_category(high_priority.dtype)) return high_priority.dtype;
  return !low_priority.is_tensor && is_float(low_priority.dtype) ? DType::f32 : low_priority.dtype;
}

int64_t SourceNode::get_int_attribute(ArgumentKey key, int64_t fallback) const {
  const Ints numbers = get_ints_attribute(key, {fallback});
  if (numbers.size() != 1)
    fail_on_argument(key, kInvalidAttribute, fmt::format("has {} elements; expected 1", numbers.size()));
  return numbers[0];
}

double SourceNode::get_float_attribute(ArgumentKey key, double fallback) const {
  if (!has_argument(key)) return fallback;
  return get_constant_scalar(
      (*this)[key], fmt::format("the argument '{}' of {}", call_.arguments[find_argument(key)].name, call_.op));
}

std::string SourceNode::get_string_attribute(ArgumentKey key, std::string_view fallback) const {
  return has_argument(key) ? call_.arguments[find_argument(key)].text : std::string(fallback);
}

Ints SourceNode::get_ints_attribute(ArgumentKey key, const Ints& fallback) const {
  if (!has_argument(key)) return fallback;
  Ints numbers;
  for (const Value* value : get_input_list(key)) {
    if (!value->constant) fail_on_argument(key, kNonConstantOperand, "must be constant; give the inputs static shapes");
    numbers.push_back(value->constant.to_int());
  }
  return numbers;
}

Ints SourceNode::get_repeated_ints_attribute(ArgumentKey key, int64_t count, int64_t fallback) const {
  Ints numbers = get_ints_attribute(key, {fallback});
  if (numbers.size() == 1 && count >= 0) return Ints(count, numbers[0]);
  if (std::ssize(numbers) != count)
    fail_on_argument(key, kInvalidAttribute, fmt::format("has {} elements; expected 1 or {}", numbers.size(), count));
  return numbers;
}

Value* SourceNode::get_index_vector(ArgumentKey key, Builder& b) const {
  if (Shape dims = get_dims(key); !depends_on_data(dims)) {
    for (Dim& dim : dims) dim = dim.is_static() ? std::clamp(dim.value(), -Slice::kMaxBound, Slice::kMaxBound) : dim;
    return b.materialize_shape(dims);
  }
  Values parts = get_input_list(key);
  for (Value*& part : parts) part = b.cast(b.flatten(part), DType::i32);
  return b.concat(parts, 0);
}

Shape SourceNode::get_dims(ArgumentKey key) const {
  Shape dims;
  for (const Value* value : get_input_list(key)) dims.append_range(get_symbolic_elements(value));
  return dims;
}

Dim SourceNode::get_dim(ArgumentKey key) const {
  const Shape dims = get_dims(key);
  if (dims.size() != 1)
    fail_on_argument(key, kInvalidAttribute, fmt::format("has {} elements; expected 1", dims.size()));
  return dims[0];
}

DType SourceNode::get_result_dtype() const {
  return call_.results.empty() || !call_.results[0] ? (*this)[0]->dtype : call_.results[0]->dtype;
}

bool SourceNode::is_result_rank_independent() const {
  return call_.results.size() == 1 && call_.results[0] && call_.results[0]->is_rank_independent;
}

int64_t SourceNode::get_result_count() const { return std::ssize(call_.results); }

Values SourceNode::import_subgraph(ArgumentKey key, const Values& arguments, Builder& b) const {
  const auto& block = call_.arguments[get_argument_index(key)].block;
  require(block && block->inputs.size() == arguments.size(), kMalformedFile,
          "the subgraph is missing or does not take the {} arguments of its call", arguments.size());
  Scope inner(context, scope_.has_exported_shapes);
  for (size_t i = 0; i < arguments.size(); ++i) inner.define_variable(block->inputs[i], arguments[i]);
  Builder nested = b;
  Values results = inner.import_block(*block, nested);
  if (std::ranges::contains(results, nullptr)) throw OperandImportFailed();
  return results;
}

void SourceNode::add_note(DiagnosticCode code, std::string_view message) const {
  context.report.notes.add(code, message, call_.name);
}

}  // namespace tensorferry::pt2
