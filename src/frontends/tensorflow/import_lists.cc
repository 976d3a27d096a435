// Importers for TensorArray and TensorList ops. A list, or an array's flow, is one tensor with a row per element.
#include <algorithm>

#include "frontends/tensorflow/body.h"
#include "frontends/tensorflow/node.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

bool is_typed(const Value* list) { return list->dtype != DType::none; }

Value* make_untyped_list(Value* length, Builder& b) {
  return b.apply(EmptyList{}, {b.cast(b.flatten(length), DType::i32)});
}

// Returns zeros if operand `element_shape` is fully defined. Otherwise the first write determines the element shape.
Value* make_list(N n, Value* length, int64_t element_shape, Builder& b) {
  Value* element = n[element_shape];
  if (element->rank() != 1 || !element->constant || contains(element->constant.to_int_vector(), -1))
    return make_untyped_list(length, b);
  Value* shape = b.concat({b.cast(b.flatten(length), DType::i32), b.cast(element, DType::i32)}, 0);
  return b.apply(Broadcast{}, {b.scalar(n.get_dtype_attribute("element_dtype"), 0), shape});
}

// An element that was never written reads as zeros.
Value* materialize_list(N n, int64_t element_shape, Builder& b) {
  if (is_typed(n[0])) return n[0];
  const Shape element = n[element_shape]->rank() == 1 ? get_symbolic_elements(n[element_shape]) : Shape{-1};
  if (std::ranges::contains(element, Dim(-1)) || depends_on_data(element)) return n[0];
  return b.fill(n.get_dtype_attribute("element_dtype"), concat_vectors({n[0]->dim(0)}, element), 0, {n[0]});
}

Value* grow_list(Value* list, Value* length, Builder& b) {
  Value* old_length = b.materialize_axis_dim(list, 0);
  length = b.max(b.reshape(length, {}), old_length);
  if (!is_typed(list)) return make_untyped_list(length, b);
  return b.apply(Pad{{0}}, {list, b.ints({0}), b.flatten(b.sub(length, old_length)), b.scalar(list->dtype, 0)});
}

Value* scatter_elements(Value* list, Value* indices, Value* rows, bool grows, Builder& b) {
  if (grows) {
    Value* last = indices->size() == 1 ? indices : b.reduce(Reduce::kMax, indices, {0});
    list = grow_list(list, b.add(last, 1), b);
  }
  return b.write_rows(list, indices, rows);
}

Value* write_element(Value* list, Value* index, Value* element, bool grows, Builder& b) {
  return scatter_elements(list, b.flatten(index), b.unsqueeze(element, {0}), grows, b);
}

Values concat_elements(Value* list, Builder& b) {
  require(is_typed(list), kUnsupportedFeature, "a tensor list of unknown element shape is read before its first write");
  return {b.reshape(list, concat_vectors({list->dim(0) * list->dim(1)}, drop_front(list->shape, 2))),
          b.broadcast(b.cast(b.materialize_axis_dim(list, 1), DType::i64), {list->dim(0)}, {list})};
}

Value* split_into_elements(Value* x, const Value* lengths, Builder& b) {
  require(lengths->get_splat_value().has_value(), kUnsupportedFeature,
          "operand 'lengths' must be a constant whose elements are all equal");
  return b.reshape(x, concat_vectors({lengths->size(), lengths->constant.to_int_vector()[0]}, drop_front(x->shape, 1)));
}

// A TensorArray handle has no data; its rank encodes the ArrayKind. An array that is only read by concatenation is
// stored concatenated, so its elements may differ in length.
enum ArrayKind { kFixedSize, kDynamicSize, kConcatenated };

// Whether the value increases on every iteration of a loop nested directly in `outer`.
bool is_induction_variable(const Body& body, Edge edge, const ControlFlowContext* outer) {
  const Edge counter = body.skip_identities(edge);
  if (body[counter].op() != "Switch") return false;
  const Vertex& variable = body[body.skip_identities(body[counter].inputs[0])];
  if (!body.is_loop_variable(variable) || variable.context->parent != outer) return false;
  const Vertex& next = body[body.skip_identities(body[variable.inputs.back()].inputs.at(0))];
  if ((next.op() != "Add" && next.op() != "AddV2") || next.inputs.size() != 2) return false;
  return body.skip_identities(next.inputs[0]) == counter && body[next.inputs[1]].get_constant_int() > 0;
}

// Appending preserves element order if the only write is indexed by a loop's induction variable.
bool is_concat_only(const Vertex& array, const Body& body) {
  int write_count = 0;
  int concat_count = 0;
  for (const Vertex& user : body.vertices) {
    if (!user.op().starts_with("TensorArray") || user.inputs.size() < 2 ||
        &body[body.resolve_handle(user.inputs[0])] != &array)
      continue;
    const bool concatenates = user.op() == "TensorArrayConcatV3";
    if (!concatenates &&
        !(user.op() == "TensorArrayWriteV3" && is_induction_variable(body, user.inputs[1], array.context)))
      return false;
    ++(concatenates ? concat_count : write_count);
  }
  return write_count == 1 && concat_count > 0;
}

Results import_tensor_array(N n, Builder& b) {
  const ArrayKind kind = is_concat_only(n.vertex, n.body)
                             ? kConcatenated
                             : (n.get_bool_attribute("dynamic_size") ? kDynamicSize : kFixedSize);
  // The element shape is inferred from the first write, which replaces the untyped list.
  return Values{b.constant(Tensor::allocate(DType::none, Ints(kind, 1))),
                make_untyped_list(kind == kConcatenated ? b.materialize_dim(0) : n[0], b)};
}

Results import_array_write(N n, Builder& b) {
  if (n[0]->rank() != kConcatenated) return write_element(n[3], n[1], n[2], n[0]->rank() == kDynamicSize, b);
  return is_typed(n[3]) ? b.concat({n[3], n[2]}, 0) : n[2];
}

Results import_push_back(N n, Builder& b) {
  if (is_typed(n[0])) return b.concat({n[0], b.unsqueeze(n[1], {0})}, 0);
  return write_element(n[0], b.materialize_axis_dim(n[0], 0), n[1], true, b);
}

Results import_scatter(N n, Builder& b) {
  Value* length = n.inputs.size() > 3 ? b.max(n[3], 0) : b.materialize_dim(0);
  return scatter_elements(make_untyped_list(length, b), n[1], n[0], true, b);
}

Results import_resize(N n, Builder& b) {
  if (!is_typed(n[0])) return make_untyped_list(n[1], b);
  return b.apply(Slice{{0}, {1}}, {grow_list(n[0], n[1], b), b.ints({0}), b.flatten(n[1])});
}

Results import_element_shape(N n, Builder& b) {
  require(is_typed(n[0]), kUnsupportedFeature, "a tensor list of unknown element shape is read before its first write");
  return b.cast(b.materialize_shape(drop_front(n[0]->shape, 1), {n[0]}), n.get_dtype_attribute("shape_type"));
}

}  // namespace

Importers get_list_importers() {
  return {
      {"TensorArrayV3", import_tensor_array},
      {"TensorArrayWriteV3", import_array_write},
      {"TensorArrayScatterV3",
       [](N n, Builder& b) { return scatter_elements(n[3], n[1], n[2], n[0]->rank() == kDynamicSize, b); }},
      {"TensorArrayReadV3", [](N n, Builder& b) { return b.gather(n[2], n[1]); }},
      {"TensorArrayGatherV3", [](N n, Builder& b) { return b.gather(n[2], n[1]); }},
      {"TensorArraySizeV3", [](N n, Builder& b) { return b.materialize_axis_dim(n[1], 0); }},
      {"TensorArrayConcatV3",
       [](N n, Builder& b) { return n[0]->rank() == kConcatenated ? Values{n[1]} : concat_elements(n[1], b); }},
      {"TensorArraySplitV3", [](N n, Builder& b) { return split_into_elements(n[1], n[2], b); }},

      {"EmptyTensorList", [](N n, Builder& b) { return make_list(n, b.materialize_dim(0), 0, b); }},
      {"TensorListReserve", [](N n, Builder& b) { return make_list(n, n[1], 0, b); }},
      {"TensorListFromTensor", [](N n, Builder&) { return n[0]; }},
      {"TensorListSplit", [](N n, Builder& b) { return split_into_elements(n[0], n[2], b); }},
      {"TensorListScatter", import_scatter},
      {"TensorListScatterV2", import_scatter},
      {"TensorListScatterIntoExistingList",
       [](N n, Builder& b) { return scatter_elements(n[0], n[2], n[1], true, b); }},
      {"TensorListSetItem",
       [](N n, Builder& b) {
         return write_element(n[0], n[1], n[2], n.get_bool_attribute("resize_if_index_out_of_bounds"), b);
       }},
      {"TensorListPushBack", import_push_back},
      {"TensorListPopBack",
       [](N n, Builder& b) { return Values{b.slice(n[0], 0, 0, -1), b.select_index(n[0], 0, -1)}; }},
      {"TensorListResize", import_resize},
      {"TensorListGetItem", [](N n, Builder& b) { return b.gather(materialize_list(n, 2, b), n[1]); }},
      {"TensorListGather", [](N n, Builder& b) { return b.gather(materialize_list(n, 2, b), n[1]); }},
      {"TensorListStack", [](N n, Builder& b) { return materialize_list(n, 1, b); }},
      {"TensorListConcat", [](N n, Builder& b) { return concat_elements(n[0], b); }},
      {"TensorListConcatV2", [](N n, Builder& b) { return concat_elements(materialize_list(n, 1, b), b); }},
      {"TensorListLength", [](N n, Builder& b) { return b.materialize_axis_dim(n[0], 0); }},
      {"TensorListElementShape", import_element_shape},
  };
}

}  // namespace tensorferry::tf
