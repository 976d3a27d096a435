// The builder's branches, loops and copies of regions.
#include "ops/control.h"
#include "rewrite/builder.h"
#include "support/error.h"

namespace tensorferry {

Region* Builder::build_region(const ValueInfos& parameters, const Body& body) {
  Region* region = graph_->create_region();
  for (const ValueInfo& parameter : parameters) graph_->add_parameter(*region, parameter.dtype, parameter.shape);
  Builder inner = make_region_builder(*region);
  try {
    graph_->set_operands(region->terminator(), body(inner, region->parameters));
  } catch (...) {
    graph_->discard(region);
    throw;
  }
  return region;
}

Values Builder::branch(Value* condition, const Body& if_true, const Body& if_false) {
  if (condition->constant) return (condition->constant.to_int() != 0 ? if_true : if_false)(*this, {});
  condition = reshape(condition, {});
  std::vector<Region*> regions;
  try {
    for (const Body* body : {&if_true, &if_false}) regions.push_back(build_region({}, *body));
    // A tensor list that only one branch writes is zeros in the other.
    for (const int side : {0, 1}) {
      const Values own = regions[side]->results();
      const Values& other = regions[1 - side]->results();
      for (int64_t i = 0; i < std::ssize(own) && own.size() == other.size(); ++i) {
        if (own[i]->dtype == DType::none && other[i]->dtype != DType::none)
          graph_->set_operand(regions[side]->terminator(), i,
                              make_region_builder(*regions[side]).make_zero_list(own[i], other[i]));
      }
    }
    return apply_all(If{}, {condition}, regions);
  } catch (...) {
    for (Region* region : regions) graph_->discard(region);
    throw;
  }
}

Values Builder::loop(Value* limit, Value* condition, Values first, const Body& body) {
  condition = reshape(condition, {});
  limit = reshape(limit ? limit : scalar(DType::i32, While::kNoLimit), {});
  limit = cast(limit->dtype == DType::i32 ? limit : min(limit, While::kNoLimit), DType::i32);
  ValueInfos parameters{{DType::i32, {}}};
  for (const Value* value : first) parameters.push_back({value->dtype, value->shape});

  // This terminates, since each pass gives a tensor list its element type or makes a dimension dynamic.
  for (;;) {
    Region* region = build_region(parameters, [&](Builder& inner, const Values& arguments) {
      Values results = body(inner, arguments);
      require(results.size() == arguments.size(), kInvalidOperand, "a loop body has {} results; expected {}",
              results.size(), arguments.size());
      results[0] = inner.reshape(results[0], {});
      return results;
    });
    try {
      bool steady = true;
      for (size_t i = 1; i < parameters.size(); ++i) {
        const Value* next = region->results()[i];
        if (parameters[i].dtype == DType::none && next->dtype != DType::none) {
          first[i - 1] = make_zero_list(first[i - 1], next);
          parameters[i] = {next->dtype, first[i - 1]->shape};
          steady = false;
        }
        for (int64_t axis = 0; next->rank() == parameters[i].rank() && axis < next->rank(); ++axis) {
          Dim& dim = parameters[i].shape[axis];
          if (next->shape[axis] == dim || dim != first[i - 1]->shape[axis]) continue;
          dim = InferContext({}, {}, graph_->allocate_id()).make_data_dependent_dim(0);
          steady = false;
        }
      }
      if (steady) return apply_all(While{}, concat_vectors({limit, condition}, first), {region});
    } catch (...) {
      graph_->discard(region);
      throw;
    }
    graph_->discard(region);
  }
}

Values Builder::clone_region(const Region& region, const Values& arguments) {
  ValueMapping copies;
  return clone_region(region, arguments, copies);
}

Values Builder::clone_region(const Region& region, const Values& arguments, ValueMapping& mapping) {
  const auto copied = [&](Values values) {
    for (Value*& value : values) {
      if (const auto found = mapping.find(value); found != mapping.end()) value = found->second;
    }
    return values;
  };
  const auto body = [&](const Region* inner) -> Body {
    return
        [&mapping, inner](Builder& b, const Values& parameters) { return b.clone_region(*inner, parameters, mapping); };
  };
  const std::string_view own_source = source;
  for (size_t i = 0; i < arguments.size(); ++i) mapping[region.parameters[i]] = arguments[i];
  for (const Node* node : region.nodes()) {
    source = node->source;
    const Values operands = copied(node->operands());
    const Values results = node->as<If>() ? branch(operands[0], body(node->regions[0]), body(node->regions[1]))
                           : node->as<While>()
                               ? loop(operands[0], operands[1], drop_front(operands, 2), body(node->regions[0]))
                               : apply_all(node->op, operands);
    for (size_t i = 0; i < results.size(); ++i) mapping[node->results[i]] = results[i];
  }
  source = own_source;
  return copied(region.results());
}

}  // namespace tensorferry
