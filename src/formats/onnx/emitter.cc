#include "formats/onnx/emitter.h"

#include <algorithm>

#include "formats/common/exporters.h"
#include "formats/onnx/export_quantized.h"
#include "formats/onnx/op_mapping.h"
#include "onnx.pb.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

// AttributeProto.AttributeType, for each alternative of Attribute::value.
constexpr std::array kAttributeTypes{2, 1, 3, 7, 5};

void set_value_info(ValueInfoProto& info, const std::string& name, const ValueInfo& value_type) {
  info.set_name(name);
  TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(to_onnx_type(value_type.dtype));
  TensorShapeProto& shape = *type.mutable_shape();
  for (const Dim& dim : value_type.shape) {
    TensorShapeProto::Dimension& dimension = *shape.add_dim();
    if (dim.is_static()) dimension.set_dim_value(dim.value());
    if (const Atom* atom = dim.as_atom(); atom && atom->kind == Atom::kDynamic) dimension.set_dim_param(atom->name);
  }
}

}  // namespace

int to_onnx_type(DType dtype) { return static_cast<int>(std::ranges::find(kDTypes, dtype) - kDTypes.begin()); }

std::string Emitter::operator[](const Value* value) {
  if (value->constant.get_lazy_tensor()) {
    const auto [entry, is_new] = quantized_literals_.try_emplace(value);
    if (is_new) entry->second = add_quantized_constant(value->constant, *this);
    if (entry->second) return emit_dequantize(*entry->second, *this);
  }
  if (!value->is_literal()) {
    unused_casts_.erase(names_.get_name(value));
  } else if (get_deduplication_key(value->constant)) {
    return add_constant(value->constant);
  } else if (written_literals_.insert(value).second) {
    initializers.push_back({names_.get_name(value), value->constant});
  }
  return names_.get_name(value);
}

Strings Emitter::operator[](const Values& values) {
  Strings names;
  for (const Value* value : values) names.push_back((*this)[value]);
  return names;
}

std::string Emitter::get_int64_name(const Value* value) {
  if (value->dtype == DType::i64) return (*this)[value];
  if (value->constant) return add_constant(value->constant.cast(DType::i64));
  if (const auto found = int64_names_.find(value); found != int64_names_.end()) return found->second;
  return emit_intermediate("Cast", {(*this)[value]}, {{"to", to_onnx_type(DType::i64)}});
}

std::string Emitter::add_constant(const Tensor& tensor) {
  if (const auto stored = add_quantized_constant(tensor, *this)) return emit_dequantize(*stored, *this);
  std::string unshared;
  const auto key = get_deduplication_key(tensor);
  std::string& name = key ? small_constants_[*key] : unshared;
  if (name.empty()) initializers.push_back({name = names_.make_unique_name("constant"), tensor});
  return name;
}

void Emitter::add_node(std::string_view type, const Strings& inputs, const Strings& outputs,
                       const Attributes& attributes) {
  NodeProto& node = *proto_->add_node();
  const size_t dot = type.rfind('.');
  if (dot != std::string_view::npos) node.set_domain(*domains.emplace(type.substr(0, dot)).first);
  node.set_op_type(std::string(type.substr(dot + 1)));
  node.set_name(outputs[0]);
  for (const std::string& input : inputs) node.add_input(input);
  for (const std::string& output : outputs) node.add_output(output);
  for (const auto& [name, value] : attributes) {
    AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(std::string(name));
    attribute.set_type(kAttributeTypes[value.index()]);
    if (const auto* number = std::get_if<int64_t>(&value)) attribute.set_i(*number);
    if (const auto* number = std::get_if<float>(&value)) attribute.set_f(*number);
    if (const auto* text = std::get_if<std::string_view>(&value)) attribute.set_s(std::string(*text));
    if (const auto* list = std::get_if<Ints>(&value)) attribute.mutable_ints()->Add(list->begin(), list->end());
    if (const auto* region = std::get_if<const Region*>(&value)) emit_region(**region, *attribute.mutable_g());
  }
}

void Emitter::emit_result(std::string_view type, const Strings& inputs, const Attributes& attributes) {
  add_node(type, inputs, (*this)[node_->results], attributes);
}

std::string Emitter::emit_intermediate(std::string_view type, const Strings& inputs, const Attributes& attributes) {
  return emit_intermediates(type, inputs, 1, attributes)[0];
}

Strings Emitter::emit_intermediates(std::string_view type, const Strings& inputs, size_t output_count,
                                    const Attributes& attributes) {
  Strings outputs(output_count);
  for (std::string& output : outputs) output = names_.make_unique_name(node_->source);
  add_node(type, inputs, outputs, attributes);
  return outputs;
}

void Emitter::emit_int64_result(std::string_view type, const Strings& inputs, const Attributes& attributes,
                                size_t first_int64) {
  const Values& results = node_->results;
  const auto needs_cast = [&](size_t i) { return i >= first_int64 && results[i]->dtype != DType::i64; };
  Strings outputs = (*this)[results];
  for (size_t i = 0; i < results.size(); ++i)
    outputs[i] = needs_cast(i) ? names_.make_unique_name(node_->source) : outputs[i];
  add_node(type, inputs, outputs, attributes);
  for (size_t i = 0; i < results.size(); ++i) {
    if (needs_cast(i)) define_from_int64(results[i], outputs[i]);
  }
}

void Emitter::define_from_int64(const Value* result, const std::string& name) {
  int64_names_[result] = name;
  add_node("Cast", {name}, {names_.get_name(result)}, {{"to", to_onnx_type(result->dtype)}});
  unused_casts_.insert(names_.get_name(result));
}

void Emitter::emit_nodes(const Region& region, GraphProto& proto, const std::function<void()>& finish_outputs) {
  GraphProto* const outer_proto = std::exchange(proto_, &proto);
  const Node* const outer_node = node_;
  if (!region.parameters.empty() && region.owner) define_from_int64(region.parameters[0], proto.input(0).name());
  for (Node* node : region.nodes()) {
    node_ = node;
    export_node(*node, *this);
  }
  node_ = region.terminator();
  finish_outputs();

  auto& nodes = *proto.mutable_node();
  const auto removed_begin =
      std::stable_partition(nodes.pointer_begin(), nodes.pointer_end(),
                            [&](const NodeProto* node) { return !unused_casts_.contains(node->output(0)); });
  nodes.DeleteSubrange(static_cast<int>(removed_begin - nodes.pointer_begin()),
                       static_cast<int>(nodes.pointer_end() - removed_begin));
  for (const Node* node : region.nodes()) {
    for (Value* result : node->results) {
      const std::string& name = names_.get_name(result);
      const bool is_intermediate = !result->uses.empty() && !std::ranges::contains(region.results(), result);
      if (is_intermediate && !unused_casts_.contains(name)) set_value_info(*proto.add_value_info(), name, *result);
    }
  }
  proto_ = outer_proto;
  node_ = outer_node;
}

void Emitter::emit_region(const Region& region, GraphProto& proto) {
  proto.set_name(names_.make_unique_name("graph"));
  if (!region.parameters.empty()) {
    set_value_info(*proto.add_input(), names_.make_unique_name("trip"), {DType::i64, {}});
    set_value_info(*proto.add_input(), names_.make_unique_name("condition"), {DType::boolean, {}});
    for (const Value* state : drop_front(region.parameters, 1))
      set_value_info(*proto.add_input(), names_.get_name(state), *state);
  }
  emit_nodes(region, proto, [&] {
    std::unordered_set<const Value*> seen_results;
    for (const Value* result : region.results()) {
      const bool is_local = result->producer && result->region == &region && seen_results.insert(result).second;
      // Forwarding the condition input tells runtimes that the loop has a fixed trip count.
      const bool forwards_condition =
          proto.input_size() > 0 && proto.output_size() == 0 && result->get_splat_value() == 1;
      const std::string name = forwards_condition ? proto.input(1).name() : (*this)[result];
      set_value_info(*proto.add_output(), is_local ? name : emit_intermediate("Identity", {name}), *result);
    }
  });
}

void Emitter::emit_graph(GraphProto& proto) {
  proto.set_name("main");
  for (const Value* input : graph_.inputs()) set_value_info(*proto.add_input(), names_.get_name(input), *input);
  emit_nodes(graph_.body(), proto, [&] {
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const std::string& output_name = graph_.output_names[i];
      if (const std::string name = (*this)[graph_.outputs()[i]]; name != output_name)
        add_node("Identity", {name}, {output_name}, {});
      set_value_info(*proto.add_output(), output_name, *graph_.outputs()[i]);
    }
  });
}

}  // namespace tensorferry::onnx
