#include "ir/graph.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/lazy_op.h"
#include "support/error.h"
#include "support/file.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxUniquedLiteralBytes = 256;
constexpr size_t kMaxNodeCount = 20'000'000;

// Equal for small tensors with equal contents, views of one buffer, and lazy tensors with the same computation.
std::string make_identity_key(const Tensor& tensor) {
  std::string key = std::string(get_dtype_name(tensor.dtype())) + to_string(tensor.dims());
  if (const LazyOp* recipe = LazyOp::from_tensor(tensor)) {
    key += fmt::format("{} {}(", recipe->op.name(), recipe->op.serialize_attributes());
    for (const Tensor& operand : recipe->operands) key += make_identity_key(operand);
    return key + ")";
  }
  if (!tensor.get_lazy_tensor() && tensor.byte_size() <= kMaxUniquedLiteralBytes)
    return key.append("=").append(as_text(tensor.bytes()));
  return key + fmt::format("@{};", tensor.get_lazy_tensor() ? fmt::ptr(tensor.get_lazy_tensor())
                                                            : fmt::ptr(tensor.bytes().data()));
}

void collect_nodes(const Region& region, std::vector<Node*>& nodes) {
  for (Node* node : region.nodes()) {
    for (const Region* inner : node->regions) collect_nodes(*inner, nodes);
    nodes.push_back(node);
  }
  nodes.push_back(region.terminator());
}

}  // namespace

Node* Value::get_single_user() const {
  const bool one = !uses.empty() && std::ranges::all_of(uses, [&](const Use& use) { return use.node == uses[0].node; });
  return one ? uses[0].node : nullptr;
}

Shape Value::get_symbolic_elements() const {
  const ValueInfo* info = this;
  return InferContext({&info, 1}, {&id, 1}, 0).try_get_elements(0).value_or(Shape());
}

Values Node::get_operands_with(int64_t index, Value* value) const {
  Values changed = operands_;
  changed.at(index) = value;
  return changed;
}

Values Node::get_dependencies() const {
  Values all = operands_;
  for (const Region* region : regions) all = concat_vectors(std::move(all), region->collect_captures());
  return all;
}

bool Node::is_unused() const {
  return !as<Yield>() && std::ranges::all_of(results, [](const Value* result) { return result->uses.empty(); });
}

std::vector<Node*> Region::nodes() const {
  std::vector<Node*> nodes;
  for (Node* node = terminator_->next_; node != terminator_; node = node->next_) nodes.push_back(node);
  return nodes;
}

std::vector<Node*> Region::collect_nodes_recursively() const {
  std::vector<Node*> nodes;
  collect_nodes(*this, nodes);
  return nodes;
}

bool Region::defines(const Value* value) const {
  const Region* region = value->region;
  while (region && region != this) region = region->owner ? region->owner->parent() : nullptr;
  return region != nullptr;
}

Values Region::collect_captures() const {
  Values captured;
  std::unordered_set<const Value*> seen;
  for (const Node* node : collect_nodes_recursively()) {
    for (Value* operand : node->operands()) {
      if (!operand->is_literal() && !defines(operand) && seen.insert(operand).second) captured.push_back(operand);
    }
  }
  return captured;
}

Graph::Graph() { body_ = create_region(); }

Value* Graph::add_input(std::string name, DType dtype, Shape shape) {
  input_names.push_back(std::move(name));
  return add_parameter(*body_, dtype, std::move(shape));
}

void Graph::remove_input(int64_t index) {
  input_names.erase(input_names.begin() + index);
  body_->parameters.erase(body_->parameters.begin() + index);
}

Region* Graph::create_region() {
  Region& region = regions_.emplace_back();
  Node& end = nodes_.emplace_back(Yield{});
  end.parent_ = &region;
  region.terminator_ = end.previous_ = end.next_ = &end;
  return &region;
}

Value* Graph::add_parameter(Region& region, DType dtype, Shape shape) {
  Value* parameter = region.parameters.emplace_back(create_value({dtype, std::move(shape)}));
  parameter->region = &region;
  return parameter;
}

Value* Graph::get_literal(ValueInfo info) {
  const Tensor& tensor = info.constant;
  if (tensor && !tensor.get_lazy_tensor() && tensor.byte_size() <= kMaxUniquedLiteralBytes)
    info.constant = tensor.materialize();
  std::string key = tensor ? make_identity_key(tensor) : format_type(info);
  for (const Dim& element : info.elements) key.append(" ").append(std::to_string(element.hash()));
  Value*& value = small_literals_[std::move(key)];
  if (!value) value = create_value(std::move(info));
  return value;
}

std::string_view Graph::intern(std::string_view name) { return *names_.emplace(name).first; }

Node* Graph::insert(Node* before, uint64_t id, Op op, const Values& operands, std::vector<Region*> regions,
                    ValueInfos results) {
  require(nodes_.size() < kMaxNodeCount, kLimitExceeded, "the graph has grown past the limit of 20 million nodes");
  Node* node = &nodes_.emplace_back(std::move(op));
  node->id_ = id;
  node->regions = std::move(regions);
  for (Region* region : node->regions) region->owner = node;
  link(node, before);
  for (ValueInfo& info : results) add_result(node, std::move(info));
  set_operands(node, operands);
  node->stale_ = false;
  return node;
}

Value* Graph::add_result(Node* node, ValueInfo info) {
  Value* result = node->results.emplace_back(create_value(std::move(info)));
  result->producer = node;
  result->region = node->parent_;
  return result;
}

void Graph::move(Node* node, Node* before) {
  unlink(node);
  link(node, before);
}

void Graph::set_operand(Node* node, int64_t index, Value* value) {
  remove_use(node, index);
  node->operands_[index] = value;
  add_use(node, index);
}

void Graph::set_operands(Node* node, const Values& operands) {
  for (int64_t i = 0; i < std::ssize(node->operands_); ++i) remove_use(node, i);
  node->operands_ = operands;
  node->use_indices_.resize(operands.size());
  for (int64_t i = 0; i < std::ssize(operands); ++i) add_use(node, i);
}

void Graph::replace_uses(Value* old_value, Value* new_value) {
  while (old_value != new_value && !old_value->uses.empty()) {
    const Use use = old_value->uses.back();
    set_operand(use.node, use.operand, new_value);
  }
}

void Graph::update(Node* node, ValueInfos results) {
  node->stale_ = false;
  for (size_t i = 0; i < results.size(); ++i) {
    Value& value = *node->results[i];
    if (value.has_same_type(results[i]) && value.elements == results[i].elements) continue;
    static_cast<ValueInfo&>(value) = std::move(results[i]);
    for (const Use& use : value.uses) use.node->stale_ = true;
  }
}

void Graph::erase(Node* node) {
  std::vector<Node*> pending{node};
  const auto release = [&](Node* dead_node) {
    for (const Value* operand : dead_node->operands_) {
      if (operand->producer) pending.push_back(operand->producer);
    }
    set_operands(dead_node, {});
  };
  while (!pending.empty()) {
    Node* next = pending.back();
    pending.pop_back();
    if (!next->parent_ || !next->is_unused()) continue;
    for (const Region* region : next->regions) {
      for (Node* inner : region->collect_nodes_recursively()) {
        release(inner);
        inner->parent_ = nullptr;
      }
    }
    release(next);
    unlink(next);
  }
}

void Graph::discard(Region* region) {
  for (Node* node : region->collect_nodes_recursively()) {
    set_operands(node, {});
    node->parent_ = nullptr;
  }
}

void Graph::erase_unused() {
  for (Node* node : body_->collect_nodes_recursively()) erase(node);
}

Value* Graph::create_value(ValueInfo info) {
  Value& value = values_.emplace_back();
  static_cast<ValueInfo&>(value) = std::move(info);
  value.id = allocate_id();
  return &value;
}

void Graph::link(Node* node, Node* before) {
  node->parent_ = before->parent_;
  node->next_ = before;
  node->previous_ = before->previous_;
  node->previous_->next_ = before->previous_ = node;
  for (Value* result : node->results) result->region = node->parent_;
}

void Graph::unlink(Node* node) {
  node->previous_->next_ = node->next_;
  node->next_->previous_ = node->previous_;
  node->parent_ = nullptr;
}

void Graph::add_use(Node* node, int64_t index) {
  node->stale_ = true;
  Value& value = *node->operands_[index];
  if (value.is_literal()) return;
  node->use_indices_[index] = value.uses.size();
  value.uses.push_back({node, index});
}

void Graph::remove_use(Node* node, int64_t index) {
  Value& value = *node->operands_[index];
  if (value.is_literal()) return;
  const size_t position = node->use_indices_[index];
  const Use last = value.uses[position] = value.uses.back();
  last.node->use_indices_[last.operand] = position;
  value.uses.pop_back();
}

ValueInfos infer_node_types(const Op& op, const Values& operands, uint64_t node_id, std::span<Region* const> regions) {
  const std::vector<const ValueInfo*> infos(std::from_range, operands);
  std::vector<uint64_t> ids;
  for (const Value* operand : operands) ids.push_back(operand->id);
  return op.infer_types(InferContext(infos, ids, node_id, regions));
}

}  // namespace tensorferry
