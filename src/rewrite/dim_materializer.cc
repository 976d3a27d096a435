#include "rewrite/dim_materializer.h"

#include <algorithm>

#include "support/error.h"

namespace tensorferry {

DimMaterializer::DimMaterializer(const Values& inputs) {
  for (Value* input : inputs) record_shape(input);
}

void DimMaterializer::record_shape(Value* tensor) {
  for (int64_t axis = 0; axis < tensor->rank(); ++axis) {
    const Dim& dim = tensor->shape[axis];
    if (dim.is_static()) continue;
    sources_.try_emplace(dim.hash(), Source{tensor, axis, true});
    sources_.try_emplace((dim - dim.constant()).hash(), Source{tensor, axis, true, dim.constant()});
  }
}

void DimMaterializer::record_elements(const Value* tensor, Value* holder) {
  if (!is_index(tensor->dtype)) return;
  const Shape symbols = tensor->get_symbolic_elements();
  for (int64_t i = 0; i < std::ssize(symbols); ++i) {
    if (symbols[i].depends_on_data()) sources_.try_emplace(symbols[i].hash(), Source{holder, i, false});
  }
}

Value* DimMaterializer::materialize(const Shape& dims, Builder& b) {
  Values parts;
  for (const Dim& dim : dims) parts.push_back(materialize_vector(dim, b));
  return parts.empty() ? b.ints({}) : b.concat(parts, 0);
}

Value* DimMaterializer::materialize_vector(const Dim& dim, Builder& b) {
  if (dim.is_static()) return b.ints({std::clamp<int64_t>(dim.value(), -INT32_MAX, INT32_MAX)});
  if (Value* literal = b.fold_to_literal({DType::i32, {1}, {}, {dim}})) return literal;
  if (const auto found = sources_.find(dim.hash()); found != sources_.end()) {
    const auto [tensor, index, in_shape, offset] = found->second;
    Value* size = b.slice(in_shape ? b.shape_of(tensor) : b.flatten(tensor), 0, index, index + 1);
    return b.cast(offset == 0 ? size : b.sub(size, offset), DType::i32);
  }
  Value* sum = nullptr;
  if (const Atom* atom = dim.as_atom()) {
    sum = materialize_vector(*atom, b);
  } else if (dim.constant() != 0) {
    sum = b.add(materialize_vector(dim - dim.constant(), b), dim.constant());
  } else {
    for (const Term& term : dim.terms()) {
      Value* value = term.coefficient == 1 ? nullptr : b.ints({term.coefficient});
      for (const auto& factor : term.factors) {
        Value* next = materialize_vector(Dim(0, {{1, {factor}}}), b);
        value = value ? b.mul(next, value) : next;
      }
      sum = sum ? b.add(sum, value) : value;
    }
  }
  record_dim(dim, sum);
  return sum;
}

Value* DimMaterializer::materialize_vector(const Atom& atom, Builder& b) {
  switch (atom.kind) {
    case Atom::kRamp: return b.max(materialize_vector(atom.a, b), 0);
    case Atom::kStep: return b.cast(b.less(-1, materialize_vector(atom.a, b)), DType::i32);
    case Atom::kFloorDiv: {
      // Rounding toward zero is the same here, and every target has it.
      const bool positive = is_provably_at_least(atom.a, 0) && is_provably_at_least(atom.b, 0);
      Value* dividend = materialize_vector(atom.a, b);
      return b.binary(positive ? Binary::kDiv : Binary::kFloorDiv, dividend, materialize_vector(atom.b, b));
    }
    default: break;
  }
  // A dimension may be an affine function of the symbol.
  for (const auto& [hash, source] : sources_) {
    const Dim dim = source.in_shape ? source.tensor->shape[source.index] : Dim();
    if (dim.terms().size() != 1 || dim.terms()[0].factors.size() != 1 || dim.terms()[0].factors[0]->hash != atom.hash)
      continue;
    return b.div(b.sub(materialize_vector(dim, b), dim.constant()), dim.terms()[0].coefficient);
  }
  fail<UnknownDimError>(kStaticShapeRequired, "a data-dependent dimension cannot be computed at this node");
}

void materialize_symbolic_literals(Graph& graph) {
  graph.dims_are_literals = false;
  DimMaterializer sizes(graph.inputs());
  Builder b(graph, graph.body().terminator()->next());
  std::unordered_map<const Value*, Value*> computed;
  for (Node* node : graph.body().collect_nodes_recursively()) {
    b.source = node->source;
    for (int64_t i = 0; i < std::ssize(node->operands()); ++i) {
      const Value* literal = node->operand(i);
      if (!literal->is_literal() || literal->constant) continue;
      Value*& value = computed[literal];
      if (!value) value = b.cast(b.reshape(sizes.materialize(literal->elements, b), literal->shape), literal->dtype);
      graph.set_operand(node, i, value);
    }
  }
}

}  // namespace tensorferry
