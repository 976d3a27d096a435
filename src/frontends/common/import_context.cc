#include "frontends/common/import_context.h"

#include <algorithm>
#include <cctype>

#include "frontends/common/recursion_guard.h"
#include "frontends/common/selection_error.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxInputRank = 16;

std::string format_shape(const Shape& shape) {
  std::vector<std::string> dims;
  for (const Dim& dim : shape) dims.push_back(dim == -1 ? "?" : to_string(dim));
  return join(dims, ",");
}

bool is_compatible_shape(const Shape& requested, const Shape& declared) {
  return std::ranges::equal(requested, declared,
                            [](const Dim& a, const Dim& b) { return a == b || b == -1 || !b.is_static(); });
}

[[noreturn]] void fail_on_rank_mismatch(const std::string& name, const Shape& requested, const Shape& declared) {
  std::optional<Shape> suggested_shape;
  const int64_t rank = std::ssize(requested) + 1;
  const Shape batched = concat_vectors(
      {declared.empty() || !declared[0].is_static() || declared[0] == -1 ? Dim(1) : declared[0]}, requested);
  for (const Ints& permutation : {iota(rank), make_move_axis_permutation(rank, std::min<int64_t>(1, rank - 1), -1),
                                  make_move_axis_permutation(rank, -1, std::min<int64_t>(1, rank - 1))}) {
    if (!suggested_shape && is_compatible_shape(select_elements(batched, permutation), declared))
      suggested_shape = select_elements(batched, permutation);
  }
  const std::string hint =
      suggested_shape ? fmt::format("; did you mean <option:input={}={}>?", name, format_shape(*suggested_shape)) : "";
  throw SelectionError(
      kInvalidOption,
      fmt::format("the input {} has the shape [{}], but the requested shape [{}] has a different rank{}", name,
                  format_shape(declared), format_shape(requested), hint),
      name, {name, suggested_shape});
}

std::string make_dynamic_dim_name(std::string input, int64_t axis) {
  std::ranges::replace_if(input, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return fmt::format("{}_dim{}", input, axis);
}

}  // namespace

Value* ImportContext::add_input(const std::string& name, DType dtype, const std::optional<Shape>& declared,
                                const InputRequest* request) {
  const std::optional<Shape> requested = request ? request->shape : std::nullopt;
  if (!declared && !requested) unranked_inputs.push_back(name);
  if (declared && requested && declared->size() != requested->size())
    fail_on_rank_mismatch(name, *requested, *declared);
  Shape shape = requested.value_or(declared.value_or(Shape()));
  if (std::ssize(shape) > kMaxInputRank)
    fail(kLimitExceeded, "the input {} has rank {}; the maximum is {}", name, shape.size(), kMaxInputRank);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Dim saved = declared ? (*declared)[axis] : Dim(-1);
    Dim& dim = shape[axis];
    if (is_provably_at_least(dim, int64_t{INT32_MAX} + 1))
      fail(kLimitExceeded, "dimension {} of the input {} exceeds {}", axis, name, INT32_MAX);
    if (dim.is_static() && dim.value() < 0)
      dim = saved.is_static() ? Dim::make_dynamic(make_dynamic_dim_name(name, axis)) : saved;
    if (!saved.is_static() || saved.value() < 1 || saved == dim) continue;
    report.notes.add(kInterfaceChanged,
                     fmt::format("dimension {} is now {}; it was saved as {}", axis, to_string(dim), saved.value()),
                     name);
    if (axis == 0) batch_ = {saved.value(), dim};
  }
  return graph.add_input(name, dtype, shape);
}

Value* ImportContext::add_cut_input(const InputRequest& request, std::optional<DType> dtype) {
  const auto uncut_type = dtype && request.shape ? std::nullopt : probe_type(request.name);
  if (!uncut_type && !dtype)
    fail(kUnsupportedType, "the type of {} is unknown, so the graph cannot be cut there", request.name);
  std::optional<Shape> shape;
  if (uncut_type && !request.shape) {
    shape = uncut_type->shape;
    std::ranges::replace_if(*shape, [](const Dim& dim) { return !dim.is_static(); }, -1);
  }
  return add_input(request.name, uncut_type ? uncut_type->dtype : *dtype, shape, &request);
}

Value* ImportContext::add_constant(const ConstantRequest& request, std::optional<DType> dtype) {
  if (const auto uncut_type = dtype ? std::nullopt : probe_type(request.name)) dtype = uncut_type->dtype;
  if (!dtype) fail(kUnsupportedType, "the type of {} is unknown, so it cannot be set", request.name);
  const Tensor value = request.value.cast(*dtype);
  if (!is_float(*dtype) && value.to_double_vector() != request.value.to_double_vector()) {
    fail<UsageError>(kInvalidOption, "{} has the type {}, which cannot represent the value given by <option:set>",
                     request.name, get_dtype_name(*dtype));
  }
  return Builder(graph).constant(value);
}

Value* ImportContext::replace_batch_size(Value* shape, const Value* x, Builder& b) {
  if (!batch_ || !shape->constant || shape->rank() != 1 || shape->size() == 0) return shape;
  Shape sizes = to_shape(shape->constant.to_int_vector());
  const int64_t first = sizes[0].value();
  if (first <= 0 || first % batch_->saved != 0) return shape;
  const bool has_inferred_dim = std::ranges::count(sizes, Dim(-1)) > 0;
  const bool is_already_valid = x && product(sizes) == x->size();
  sizes[0] = batch_->requested * (first / batch_->saved);
  const bool follows_batch =
      !x || (has_inferred_dim ? x->rank() > 0 && x->shape[0] == sizes[0] : product(sizes) == x->size());
  return follows_batch && !is_already_valid && (x || first == batch_->saved) ? b.materialize_shape(sizes) : shape;
}

Values ImportContext::try_import(Builder& b, const Values& operands, const std::function<Values()>& import_node) {
  const std::string_view source = b.source;
  try {
    const RecursionGuard recursion_guard;
    return import_node();
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    report.errors.add(error.code(), error.what(), source);
  } catch (const std::logic_error&) {
    // std::out_of_range from at(), or std::length_error from a container whose size the file determines.
    report.errors.add(kInvalidOperand,
                      "the operand list, a shape or a list attribute has an invalid length for this op", source);
  } catch (const OperandImportFailed&) {
    // The cause is already in the report.
  }
  for (Value* operand : operands) {
    if (operand && operand->region == &graph.body() && operand->dtype != DType::none) frontier_.push_back(operand);
  }
  return {};
}

void ImportContext::finalize_graph(const std::vector<std::string>& names, const Values& outputs) {
  Values results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] && outputs[i]->dtype == DType::none)
      report.errors.add(kUnsupportedType, "an output is not a numeric tensor", names[i]);
    if (!outputs[i] || outputs[i]->dtype == DType::none) continue;
    results.push_back(outputs[i]);
    graph.output_names.push_back(names[i]);
  }
  if (!report.errors.empty()) results.append_range(frontier_);
  graph.output_names.resize(results.size());
  graph.set_operands(graph.body().terminator(), results);
  graph.erase_unused();

  const auto get_request_index = [&](int64_t input) {
    return std::ranges::find(selection.inputs, graph.input_names[input], &InputRequest::name) -
           selection.inputs.begin();
  };
  Ints permutation = iota(std::ssize(graph.input_names));
  std::ranges::stable_sort(permutation, {}, get_request_index);
  graph.body().parameters = select_elements(graph.inputs(), permutation);
  graph.input_names = select_elements(graph.input_names, permutation);
}

void fail_on_unknown_tensor(const std::string& name, const std::vector<std::string>& names) {
  const std::string closest = find_nearest_match(name, names);
  const std::string hint = closest.empty() ? "" : "; did you mean " + closest + "?";
  throw SelectionError(kUnknownTensor, "the model has no tensor named " + name + hint, name, {closest});
}

}  // namespace tensorferry
