// State shared by all graphs and functions of one ONNX model during import.
#pragma once

#include <map>

#include "frontends/common/import_context.h"
#include "frontends/onnx/sequence.h"
#include "onnx.pb.h"

namespace tensorferry::onnx {

template <class T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

inline bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

class ModelContext {
 public:
  ModelContext(const ModelProto& model, ImportContext& import_context);

  ImportContext& import_context;
  const int64_t opset;
  std::deque<Sequence> sequences;
  // Optional callback, invoked for each imported tensor, including those of subgraphs.
  std::function<void(std::string_view name, const ValueInfo&)> on_value_imported;

  // Returns the version of the default domain in `opset_imports`, or `fallback`.
  static int64_t get_opset_version(const Repeated<OperatorSetIdProto>& opset_imports, int64_t fallback);
  // Returns the model-local function that `node` calls, or null.
  const FunctionProto* find_function(const NodeProto& node) const;

  Tensor load_tensor(const TensorProto& tensor);
  Tensor load_tensor(const SparseTensorProto& tensor);

 private:
  Tensor load_external_tensor(const TensorProto& tensor, DType dtype, const Ints& dims);

  std::map<std::array<std::string_view, 3>, const FunctionProto*> functions_;
  std::unordered_map<std::string, FilePtr> external_files_;
};

const ModelProto& parse_model(const MappedFile& file, google::protobuf::Arena& arena);
void import_model(const ModelProto& model, ModelContext& model_context);

}  // namespace tensorferry::onnx
