// Complex tensors are represented as real tensors with a trailing dimension of 2, so they need separate importers.
#pragma once

#include "decompositions/signal.h"
#include "frontends/tensorflow/node.h"

namespace tensorferry::tf {

Complex unpack_complex(Value* x, Builder& b);
Value* pack_complex(const Complex& x, Builder& b);
Value* emit_squared_magnitude(const Complex& x, Builder& b);

bool has_complex_input(const Vertex& vertex);
bool has_complex_output(const Vertex& vertex, int port);
// Returns null if the op is supported only for real types.
const Importer* find_complex_importer(std::string_view op);

}  // namespace tensorferry::tf
