// Determines a graph's inputs and outputs from a signature, or infers them from the graph structure.
#pragma once

#include "frontends/tensorflow/translator.h"

namespace tensorferry::tf {

class GraphInterface {
 public:
  // `signature` may be empty.
  GraphInterface(const Body& body, const SignatureDef& signature, ImportContext& import_context, Library& library,
                 int producer_version);

  std::vector<std::string> output_names;
  std::vector<Edge> outputs;

  // Returns the lazily created graph input or constant that replaces `edge`, or nullopt if the edge is not fed.
  std::optional<Value*> get_feed(Edge edge);
  // If there is no signature, sorts the graph inputs by node order instead of discovery order.
  void sort_inputs() const;

 private:
  using SignatureKeys = std::map<std::string, const TensorInfo*>;

  // Resolves a signature key or a tensor name.
  Edge resolve_tensor_name(const std::string& name, bool is_output) const;
  std::optional<DType> get_edge_dtype(Edge edge) const;
  std::optional<Shape> get_edge_shape(Edge edge) const;
  Value* add_input(Edge edge, const InputRequest* request);
  void add_signature_inputs();
  void detect_training_flags(Library& library);
  std::vector<Edge> collect_source_edges() const;

  const Body& body_;
  ImportContext& import_context_;
  bool empty_shape_is_unknown_;
  SignatureKeys input_keys_;
  SignatureKeys output_keys_;
  std::map<Edge, std::string> input_key_by_edge_;
  std::map<Edge, Value*> feeds_;
  std::map<Edge, bool> training_flags_;
};

}  // namespace tensorferry::tf
