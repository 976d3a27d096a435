// TensorRT's rules for ONNX nodes as any tool may write them. legality.cc has those for the IR.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "ir/value_info.h"

namespace tensorferry::onnx {
class AttributeProto;
class NodeProto;
}  // namespace tensorferry::onnx

namespace tensorferry::tensorrt {

// The value infos of a file's tensors, by name.
struct OnnxValueInfoMap {
  int64_t opset = 0;
  std::unordered_map<std::string, ValueInfo> value_infos;
  // Initializers and Constant nodes. The parser folds nothing else.
  std::unordered_set<std::string> constants;
  std::unordered_set<std::string> dequantized;
  std::unordered_set<std::string> io_names;
  std::unordered_set<std::string> functions;  // those that the file defines

  // A tensor that was not imported has no element type, and violates no rule about types or shapes.
  const ValueInfo& get_value_info(const std::string& name) const;
};

struct AuditedNode {
  const onnx::NodeProto& proto;
  const OnnxValueInfoMap& file_info;
  int version;

  std::string get_input_name(int index) const;
  bool has_input(int index) const { return !get_input_name(index).empty(); }
  bool has_output(int index) const;
  bool is_computed(int index) const { return has_input(index) && !file_info.constants.contains(get_input_name(index)); }
  const ValueInfo& get_input(int index) const { return file_info.get_value_info(get_input_name(index)); }
  const ValueInfo& get_output() const;
  // The elements of a small constant input; otherwise empty.
  std::vector<double> get_constant_elements(int index) const;

  const onnx::AttributeProto* find_attribute(std::string_view name) const;
  int64_t get_int_attribute(std::string_view name, int64_t fallback) const;
  std::string get_string_attribute(std::string_view name, std::string_view fallback) const;
  Ints get_ints_attribute(std::string_view name) const;
};

// One message for each rule that the node violates.
std::vector<std::string> find_violations(const AuditedNode& node);

}  // namespace tensorferry::tensorrt
