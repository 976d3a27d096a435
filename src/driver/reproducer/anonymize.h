// Writes parts of a model with its ops, attributes, shapes and small constants, and none of its names or weights.
#pragma once

#include "driver/subgraph.h"
#include "frontends/model.h"
#include "verification/synthetic_inputs.h"

namespace tensorferry {

inline constexpr std::string_view kReproducerExtension = ".onnx";

// Random values of a similar magnitude, unless the constant is small enough to be a hyperparameter.
Tensor randomize_constant(const Tensor& constant, RandomGenerator& random);

// Reduces `graph` to `subgraph`, and writes that as ONNX. Throws if ONNX cannot express it.
void write_subgraph(Graph& graph, const NodeSet& subgraph, OutputFile& file);

// Writes one node of an ONNX model or a TensorFlow GraphDef in that format, so that it need not be a supported op.
// Throws if there is no such node, or if its attributes may hold weights.
void write_single_node(const Model& model, const Selection& selection, const std::string& name, OutputFile& file);

}  // namespace tensorferry
