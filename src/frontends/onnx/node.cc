#include "frontends/onnx/node.h"

#include <algorithm>
#include <ranges>

#include "frontends/onnx/scope.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry::onnx {
namespace {

const Importers& get_all_importers() {
  static const Importers kImporters = [] {
    Importers result;  // on duplicate op types, the first table takes precedence
    for (const auto get_importers :
         {get_activation_importers, get_math_importers, get_reduction_importers, get_array_importers,
          get_indexing_importers, get_window_importers, get_normalization_importers, get_recurrent_importers,
          get_attention_importers, get_resize_importers, get_image_importers, get_signal_importers, get_ml_importers,
          get_control_importers, get_sequence_importers, get_quantized_importers, get_plugin_importers}) {
      result.merge(get_importers());
    }
    return result;
  }();
  return kImporters;
}

// Returns a message suffix that suggests how to make `value` constant.
std::string suggest_constant_fix(Value* value, const Graph& graph) {
  std::unordered_set<const Value*> visited;
  bool depends_on_shapes = false;
  for (Values worklist{value}; !worklist.empty();) {
    const Value* next = worklist.back();
    worklist.pop_back();
    depends_on_shapes |= next->is_literal() && !next->constant;
    if (visited.insert(next).second && next->producer) worklist.append_range(next->producer->get_dependencies());
  }
  std::vector<std::string> options;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    if (visited.contains(graph.inputs()[i]))
      options.push_back(fmt::format("<option:set={}=VALUE>", graph.input_names[i]));
  }
  if (options.empty()) return depends_on_shapes ? "; give the inputs static shapes" : "";
  return "; bind the inputs that it depends on with " + join(options, " ");
}

bool has_nested_sequence_ops(const NodeProto& node) {
  for (const AttributeProto& attribute : node.attribute()) {
    for (const NodeProto& inner : attribute.g().node()) {
      if (inner.op_type().contains("Sequence") || has_nested_sequence_ops(inner)) return true;
    }
  }
  return false;
}

}  // namespace

SourceNode::SourceNode(const NodeProto& proto, Values inputs, Scope& scope)
    : inputs(std::move(inputs)),
      context(scope.model_context.import_context),
      opset(scope.opset),
      proto_(proto),
      scope_(scope) {}

std::string_view SourceNode::get_op_type() const { return proto_.op_type(); }
int64_t SourceNode::get_output_count() const { return proto_.output_size(); }

bool SourceNode::has_output(int64_t index) const {
  return index < get_output_count() && !proto_.output(static_cast<int>(index)).empty();
}

Value* SourceNode::get_tensor_or_sequence_input(int64_t index) const {
  if (index >= std::ssize(inputs) || !inputs[index])
    fail(kInvalidOperand, "input {} of {} is missing", index, get_op_type());
  return inputs[index];
}

Value* SourceNode::operator[](int64_t index) const {
  if (as_sequence(get_tensor_or_sequence_input(index)))
    fail(kInvalidOperand, "input {} of {} is not a tensor", index, get_op_type());
  return inputs[index];
}

Value* SourceNode::get_optional_input(int64_t index) const {
  return index < std::ssize(inputs) && inputs[index] ? (*this)[index] : nullptr;
}

Values SourceNode::get_tensor_inputs() const {
  Values result{(*this)[0]};
  for (int64_t i = 1; i < std::ssize(inputs); ++i) result.push_back((*this)[i]);
  return result;
}

const std::string& SourceNode::get_input_name(int index) const { return proto_.input(index); }

const Tensor& SourceNode::get_constant_input(int64_t index, std::string_view description) const {
  Value* value = (*this)[index];
  if (!value->constant) fail_non_constant(fmt::format("the {} of {}", description, get_op_type()), value);
  return value->constant;
}

void SourceNode::fail_non_constant(std::string_view description, Value* value) const {
  fail(kNonConstantOperand, "{} must be constant{}", description, suggest_constant_fix(value, context.graph));
}

const AttributeProto* SourceNode::find_attribute(std::string_view key) const {
  return scope_.find_attribute(proto_, key);
}

const AttributeProto& SourceNode::get_required_attribute(std::string_view key) const {
  if (!has_attribute(key)) fail(kInvalidAttribute, "required attribute '{}' of {} is missing", key, get_op_type());
  return *find_attribute(key);
}

int64_t SourceNode::get_int_attribute(std::string_view key) const { return get_required_attribute(key).i(); }
float SourceNode::get_float_attribute(std::string_view key, float fallback) const {
  return has_attribute(key) ? find_attribute(key)->f() : fallback;
}

std::string SourceNode::get_string_attribute(std::string_view key, std::string_view fallback) const {
  return has_attribute(key) ? find_attribute(key)->s() : std::string(fallback);
}

Ints SourceNode::get_ints_attribute(std::string_view key, const Ints& fallback) const {
  return has_attribute(key) ? Ints(find_attribute(key)->ints().begin(), find_attribute(key)->ints().end()) : fallback;
}

std::vector<double> SourceNode::get_floats_attribute(std::string_view key) const {
  if (!has_attribute(key)) return {};
  return {find_attribute(key)->floats().begin(), find_attribute(key)->floats().end()};
}

std::vector<std::string> SourceNode::get_strings_attribute(std::string_view key) const {
  if (!has_attribute(key)) return {};
  return {find_attribute(key)->strings().begin(), find_attribute(key)->strings().end()};
}

Tensor SourceNode::get_tensor_attribute(std::string_view key) const {
  const AttributeProto& attribute = get_required_attribute(key);
  ModelContext& model_context = scope_.model_context;
  return attribute.has_sparse_tensor() ? model_context.load_tensor(attribute.sparse_tensor())
                                       : model_context.load_tensor(attribute.t());
}

int SourceNode::get_enum_attribute(std::string_view key, std::string_view fallback,
                                   std::span<const std::string_view> choices) const {
  const std::string value = get_string_attribute(key, fallback);
  const auto found = std::ranges::find(choices, value.empty() ? fallback : value);
  if (found == choices.end())
    fail(kUnsupportedFeature, "{} with attribute '{}' = '{}' is not supported", get_op_type(), key, value);
  return static_cast<int>(found - choices.begin());
}

Ints SourceNode::get_ints_attribute_or_input(std::string_view key, int64_t index, const Ints& fallback) const {
  if (!get_optional_input(index)) return get_ints_attribute(key, fallback);
  return inputs[index]->size() == 0 ? Ints() : get_constant_input(index, key).to_int_vector();
}

Results SourceNode::import_as(std::string_view op_type, Values new_inputs, Builder& b) const {
  return get_all_importers().at(op_type)(SourceNode(proto_, std::move(new_inputs), scope_), b);
}

Values SourceNode::import_subgraph(std::string_view key, const Values& arguments, Builder& b) const {
  return scope_.inline_call(get_required_attribute(key).g(), arguments, b);
}

int64_t SourceNode::get_subgraph_input_rank(std::string_view key, int index) const {
  const GraphProto& graph = get_required_attribute(key).g();
  return index < graph.input_size() ? graph.input(index).type().tensor_type().shape().dim_size() : 0;
}

bool SourceNode::uses_sequences() const {
  return has_nested_sequence_ops(proto_) ||
         std::ranges::any_of(inputs, [](const Value* x) { return x && as_sequence(x); });
}

std::optional<int64_t> SourceNode::find_concat_axis(int64_t output) const {
  if (!has_output(output)) return std::nullopt;
  const NodeProto* user = scope_.find_user(proto_.output(static_cast<int>(output)), "ConcatFromSequence");
  if (!user) return std::nullopt;
  const SourceNode concat(*user, {}, scope_);
  return concat.get_bool_attribute("new_axis") ? std::nullopt : std::optional(concat.get_int_attribute("axis"));
}

Value* SourceNode::add_sequence(Sequence sequence) const {
  sequence.dtype = DType::none;
  return &scope_.model_context.sequences.emplace_back(std::move(sequence));
}

const Importer& get_importer(const NodeProto& node) {
  const std::string name = is_default_domain(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
  const auto found = get_all_importers().find(name);
  if (found != get_all_importers().end()) return found->second;
  if (name.starts_with("Random") || name == "Bernoulli" || name == "Multinomial")
    fail(kUnsupportedOp, "{} generates random numbers; replace its output with a graph input, using <option:input>",
         name);
  fail(kUnsupportedOp, "the ONNX op {} is not supported", name);
}

std::vector<std::string> get_supported_op_names() {
  auto names = get_all_importers() | std::views::keys | std::ranges::to<std::vector<std::string>>();
  std::ranges::sort(names);
  return names;
}

}  // namespace tensorferry::onnx
