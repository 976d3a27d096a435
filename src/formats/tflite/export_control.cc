// IF and WHILE. TFLite subgraphs cannot capture values, so a region's captures become arguments.
#include <algorithm>

#include "formats/tflite/emitter.h"

namespace tensorferry::tflite {
namespace {

// Runtimes require each subgraph output to be a distinct tensor that an op of the subgraph writes.
Indices emit_region_results(const Region& region, Emitter& e) {
  Indices indices;
  for (const Value* value : region.results()) {
    const bool is_distinct_local =
        value->producer && value->region == &region && !std::ranges::contains(indices, e[value]);
    indices.push_back(is_distinct_local ? e[value] : e.emit_copy(e[value]));
  }
  return indices;
}

Values deduplicate_captures(const Values& values) {
  Values unique_values;
  std::unordered_set<const Value*> seen;
  std::ranges::copy_if(values, std::back_inserter(unique_values),
                       [&](const Value* value) { return !value->is_literal() && seen.insert(value).second; });
  return unique_values;
}

}  // namespace

void export_if(Match<If> branch, Emitter& e) {
  const std::vector<Region*>& branches = branch.node().regions;
  const Values captures =
      deduplicate_captures(concat_vectors(branches[0]->collect_captures(), branches[1]->collect_captures()));
  Indices subgraphs;
  for (const Region* region : branches) {
    Emitter inner(e.tables);
    const Indices inputs = inner[captures];
    inner.emit_nodes(*region);
    subgraphs.push_back(inner.finish_subgraph(inputs, emit_region_results(*region, inner)));
  }
  e.emit_result(OpCode::IF, e[concat_vectors({branch[0]}, captures)],
                CreateIfOptions(e.builder, subgraphs[0], subgraphs[1]));
}

// The loop state is the condition, the loop-carried values, the iteration index and the loop-invariant captures.
void export_while(Match<While> loop, Emitter& e) {
  const Region& region = *loop.node().regions[0];
  const Values captures = deduplicate_captures(concat_vectors(region.collect_captures(), {loop[0]}));
  Value* iteration = region.parameters[0];
  const Values state_values = concat_vectors(concat_vectors(drop_front(region.parameters, 1), {iteration}), captures);
  const ValueInfo bool_type{DType::boolean, {}};

  Emitter condition_emitter(e.tables);
  const Indices condition_inputs =
      concat_vectors({condition_emitter.add_temporary(bool_type)}, condition_emitter[state_values]);
  const int32_t below_limit = condition_emitter.emit_intermediate(
      OpCode::LESS, {condition_emitter[iteration], condition_emitter[loop[0]]}, bool_type);
  const int32_t condition = condition_emitter.finish_subgraph(
      condition_inputs,
      {condition_emitter.emit_intermediate(OpCode::LOGICAL_AND, {condition_inputs[0], below_limit}, bool_type)});

  Emitter body(e.tables);
  const Indices state = concat_vectors({body.add_temporary(bool_type)}, body[state_values]);
  body.emit_nodes(region);
  // Runtimes treat a leading dimension that grows from 0 to 1 as static, unless the body has a dynamic tensor.
  if (std::ranges::any_of(region.parameters,
                          [](const Value* x) { return x->rank() > 0 && x->dim(0).depends_on_data(); }))
    body.emit_intermediate(OpCode::RANGE, {body[iteration], body[iteration], body.add_scalar(DType::i32, 1)},
                           {DType::i32, {0}});
  Indices next = emit_region_results(region, body);
  next.push_back(body.emit_intermediate(OpCode::ADD, {body[iteration], body.add_scalar(DType::i32, 1)}, *iteration));
  const int32_t body_index = body.finish_subgraph(state, concat_vectors(next, body[captures]));

  Indices initial_state = e[drop_front(loop.operands(), 1)];
  initial_state.push_back(e.add_scalar(DType::i32, 0));
  Indices final_state = concat_vectors({e.add_temporary(bool_type)}, e[loop.node().results]);
  for (const Value* value : concat_vectors({iteration}, captures)) final_state.push_back(e.add_temporary(*value));
  e.add_operator(OpCode::WHILE, concat_vectors(initial_state, e[captures]), final_state,
                 CreateWhileOptions(e.builder, condition, body_index));
}

}  // namespace tensorferry::tflite
