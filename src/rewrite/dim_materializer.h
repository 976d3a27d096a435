// Materializes symbolic dimensions as nodes that compute them.
#pragma once

#include "rewrite/builder.h"
#include "support/error.h"

namespace tensorferry {

class UnknownDimError : public Error {
 public:
  using Error::Error;
};

// Records where each symbol can be read at run time. Results are cached, so use an instance only where its earlier
// nodes dominate the insertion point.
class DimMaterializer {
 public:
  explicit DimMaterializer(const Values& inputs);

  void record_shape(Value* tensor);
  // Records that `holder` has the elements of the small integer tensor `tensor`.
  void record_elements(const Value* tensor, Value* holder);
  // `value` is one int32.
  void record_dim(const Dim& dim, Value* value) { sources_[dim.hash()] = {value, 0, false}; }

  // An int32 vector. Throws UnknownDimError if a symbol has no recorded source.
  Value* materialize(const Shape& dims, Builder& b);
  Value* materialize_scalar(const Dim& dim, Builder& b) { return b.reshape(materialize({dim}, b), {}); }

 private:
  struct Source {
    Value* tensor;
    int64_t index;
    bool in_shape;
    int64_t offset = 0;  // the value that is read, minus the dimension
  };
  Value* materialize_vector(const Dim& dim, Builder& b);
  Value* materialize_vector(const Atom& atom, Builder& b);

  std::unordered_map<uint64_t, Source> sources_;
};

// Replaces every symbolic literal by nodes, and keeps the builder from making new ones.
void materialize_symbolic_literals(Graph& graph);

}  // namespace tensorferry
