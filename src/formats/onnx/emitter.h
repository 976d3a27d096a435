// Converts a graph that is legalized for ONNX to a GraphProto. Initializers are only collected, for the writer to
// stream.
#pragma once

#include <set>
#include <variant>

#include "formats/common/value_namer.h"
#include "rewrite/pattern.h"

namespace tensorferry::onnx {

class GraphProto;

using Strings = std::vector<std::string>;

struct Attribute {
  std::string_view name;
  std::variant<int64_t, float, std::string_view, Ints, const Region*> value;
};
using Attributes = std::vector<Attribute>;

struct Initializer {
  std::string name;
  Tensor tensor;
};

// The inputs and attributes of the DequantizeLinear node that produces a quantized constant.
struct DequantizeArguments {
  Strings inputs;
  Attributes attributes;
};

int to_onnx_type(DType dtype);

class Emitter {
 public:
  Emitter(const Graph& graph, int64_t opset) : opset(opset), graph_(graph), names_(graph) {}

  const int64_t opset;
  bool stores_integers = true;
  std::vector<Initializer> initializers;
  std::set<std::string> domains;  // prefixes of op types, as in trt.plugins.EfficientNMS_TRT

  void emit_graph(GraphProto& proto);

  // Return the ONNX name of an operand, in its own type or cast to int64, which ONNX requires for shapes.
  std::string operator[](const Value* value);
  Strings operator[](const Values& values);
  std::string get_int64_name(const Value* value);
  bool has_int64_name(const Value* value) const { return int64_names_.contains(value); }
  std::string add_constant(const Tensor& tensor);
  std::string add_int64_constant(const Ints& values) { return add_constant(Tensor::from_ints(values, DType::i64)); }

  void add_node(std::string_view type, const Strings& inputs, const Strings& outputs,
                const Attributes& attributes = {});
  // Adds the op that produces the current node's results.
  void emit_result(std::string_view type, const Strings& inputs, const Attributes& attributes = {});
  // Adds an intermediate op and returns the name of its output.
  std::string emit_intermediate(std::string_view type, const Strings& inputs, const Attributes& attributes = {});
  Strings emit_intermediates(std::string_view type, const Strings& inputs, size_t output_count,
                             const Attributes& attributes = {});
  // Adds the op that produces the current node's results, and casts its outputs from index `first_int64` on from int64
  // to the result types.
  void emit_int64_result(std::string_view type, const Strings& inputs, const Attributes& attributes = {},
                         size_t first_int64 = 0);
  // Registers `name` as the int64 version of `result`, and adds the Cast that defines `result`.
  void define_from_int64(const Value* result, const std::string& name);

 private:
  void emit_nodes(const Region& region, GraphProto& proto, const std::function<void()>& finish_outputs);
  void emit_region(const Region& region, GraphProto& proto);

  const Graph& graph_;
  ValueNamer names_;
  GraphProto* proto_ = nullptr;
  const Node* node_ = nullptr;
  std::unordered_map<const Value*, std::string> int64_names_;
  std::unordered_map<std::string, std::string> small_constants_;
  std::unordered_set<const Value*> written_literals_;
  std::unordered_map<const Value*, std::optional<DequantizeArguments>> quantized_literals_;
  std::unordered_set<std::string> unused_casts_;  // casts from int64 that have no user yet
};

// Emits the ONNX ops for `node`.
void export_node(Node& node, Emitter& e);

}  // namespace tensorferry::onnx
