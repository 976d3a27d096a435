#include "backends/tensorrt/audit.h"

#include <algorithm>

#include "backends/tensorrt/audit_rules.h"
#include "backends/tensorrt/versions.h"
#include "formats/onnx/op_mapping.h"
#include "frontends/onnx/model_context.h"
#include "support/error.h"

namespace tensorferry::tensorrt {
namespace {

// The target's runtime rejects or miscomputes this part of the source file unless it is converted.
constexpr DiagnosticCode kSourceIncompatibility{"source-incompatibility"};

constexpr int64_t kMaxInspectedElements = 64;

class Auditor {
 public:
  Auditor(OnnxValueInfoMap file_info, int version, const Diagnostics& errors)
      : file_info_(std::move(file_info)), version_(version), errors_(errors) {}

  Diagnostics run(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions()) file_info_.functions.insert(function.name());
    check_opset(model);
    collect_constants(model.graph());
    for (const auto& io_value : model.graph().input()) check_io_value(io_value);
    for (const auto& io_value : model.graph().output()) check_io_value(io_value);
    check_nodes(model.graph());
    return std::move(findings_);
  }

 private:
  void collect_constants(const onnx::GraphProto& graph) {
    for (const auto& initializer : graph.initializer()) file_info_.constants.insert(initializer.name());
    for (const onnx::NodeProto& node : graph.node()) {
      if (node.op_type() == "Constant") file_info_.constants.insert_range(node.output());
      if (node.op_type() == "DequantizeLinear") file_info_.dequantized.insert_range(node.output());
      for (const auto& attribute : node.attribute()) collect_constants(attribute.g());
    }
  }

  void check_opset(const onnx::ModelProto& model) {
    for (const auto& set : model.opset_import()) {
      if (onnx::is_default_domain(set.domain())) file_info_.opset = set.version();
    }
    const int64_t min_opset = version_ < kV10 ? 7 : 9;
    if (file_info_.opset >= min_opset && file_info_.opset <= get_max_opset(version_)) return;
    add(fmt::format("the file has opset {}, and {} supports {} to {} and may misinterpret the nodes of others",
                    file_info_.opset, version_ < kV10 ? "this TensorRT" : "TensorRT 10.0", min_opset,
                    get_max_opset(version_)),
        "", true);
  }

  void check_io_value(const onnx::ValueInfoProto& io_value) {
    if (file_info_.constants.contains(io_value.name())) return;
    file_info_.io_names.insert(io_value.name());
    const int code = io_value.type().tensor_type().elem_type();
    if (!io_value.has_type()) return;
    const DType dtype = code >= 0 && code < std::ssize(onnx::kDTypes) ? onnx::kDTypes.at(code) : DType::none;
    const bool is_imported = file_info_.value_infos.contains(io_value.name());
    if (dtype == DType::i64 && version_ < kV9) {
      add("this TensorRT silently binds int64 inputs and outputs as int32", io_value.name(), is_imported);
    } else if (dtype == DType::f64 && version_ >= kV8) {
      add("TensorRT silently binds double inputs and outputs as float", io_value.name(), is_imported);
    } else if (!is_bindable(dtype)) {
      add(fmt::format("this TensorRT has no inputs or outputs of {}",
                      dtype == DType::none ? "strings, sequences and the like" : get_dtype_name(dtype)),
          io_value.name(), is_imported);
    }
  }

  bool is_bindable(DType dtype) const {
    if (dtype == DType::u8) return version_ >= kV8_5;
    if (dtype == DType::bf16) return version_ >= kV9;
    return is_index(dtype) || is_one_of(dtype, DType::boolean, DType::i8, DType::f16, DType::f32);
  }

  void check_nodes(const onnx::GraphProto& graph) {
    for (const onnx::NodeProto& node : graph.node()) {
      if (node.output().empty()) continue;
      const bool is_imported = file_info_.value_infos.contains(node.output(0));
      for (const std::string& violation : find_violations({node, file_info_, version_})) {
        add(violation, node.name().empty() ? node.output(0) : node.name(), is_imported);
      }
      for (const auto& attribute : node.attribute()) check_nodes(attribute.g());
    }
  }

  void add(const std::string& violation, const std::string& node_name, bool is_imported) {
    const auto names_node = [&](const Diagnostic& error) { return std::ranges::count(error.nodes, node_name) > 0; };
    const auto has_nodes = [](const Diagnostic& error) { return !error.nodes.empty(); };
    std::string_view outcome = "convert fixes this";
    if (std::ranges::any_of(errors_, names_node)) {
      outcome = "convert cannot fix this";
    } else if (!errors_.empty() && !(is_imported && std::ranges::all_of(errors_, has_nodes))) {
      outcome = "whether convert fixes this shows once the errors are resolved";
    }
    findings_.add(kSourceIncompatibility, fmt::format("{}; {}", violation, outcome), node_name);
  }

  OnnxValueInfoMap file_info_;
  int version_;
  const Diagnostics& errors_;
  Diagnostics findings_;
};

}  // namespace

const ValueInfo& OnnxValueInfoMap::get_value_info(const std::string& name) const {
  static const ValueInfo kUnknown{DType::none};
  const auto found = value_infos.find(name);
  return found == value_infos.end() ? kUnknown : found->second;
}

std::string AuditedNode::get_input_name(int index) const {
  return index < proto.input_size() ? proto.input(index) : "";
}
bool AuditedNode::has_output(int index) const { return index < proto.output_size() && !proto.output(index).empty(); }
const ValueInfo& AuditedNode::get_output() const { return file_info.get_value_info(proto.output(0)); }

std::vector<double> AuditedNode::get_constant_elements(int index) const {
  const Tensor& constant = get_input(index).constant;
  return constant && constant.size() <= kMaxInspectedElements ? constant.to_double_vector() : std::vector<double>();
}

const onnx::AttributeProto* AuditedNode::find_attribute(std::string_view name) const {
  const auto found = std::ranges::find(proto.attribute(), name, &onnx::AttributeProto::name);
  return found == proto.attribute().end() ? nullptr : &*found;
}

int64_t AuditedNode::get_int_attribute(std::string_view name, int64_t fallback) const {
  return find_attribute(name) ? find_attribute(name)->i() : fallback;
}

std::string AuditedNode::get_string_attribute(std::string_view name, std::string_view fallback) const {
  return find_attribute(name) ? find_attribute(name)->s() : std::string(fallback);
}

Ints AuditedNode::get_ints_attribute(std::string_view name) const {
  return find_attribute(name) ? Ints(find_attribute(name)->ints().begin(), find_attribute(name)->ints().end()) : Ints();
}

Diagnostics audit_onnx_file(const Path& file, const Selection& selection, int version, const Diagnostics& errors) {
  Report ignored;
  ImportContext import_context(std::make_shared<const MappedFile>(file), selection, ignored,
                               [](auto&) { return std::nullopt; });
  google::protobuf::Arena arena;
  const onnx::ModelProto& model = onnx::parse_model(*import_context.file, arena);
  // The importer infers more types, shapes and constants than a file declares.
  OnnxValueInfoMap file_info;
  try {
    onnx::ModelContext model_context(model, import_context);
    model_context.on_value_imported = [&](std::string_view name, const ValueInfo& info) {
      file_info.value_infos[std::string(name)] = info;
    };
    onnx::import_model(model, model_context);
  } catch (const Error&) {
    // The conversion has reported it, and the rules that need no types still apply.
  }
  return Auditor(std::move(file_info), version, errors).run(model);
}

}  // namespace tensorferry::tensorrt
