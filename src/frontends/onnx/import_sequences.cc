#include <algorithm>

#include "frontends/onnx/node.h"
#include "frontends/onnx/sequence.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

constexpr int64_t kMaxUnpackedElements = 1024;

const Sequence& get_sequence_input(N n, int64_t index = 0) {
  const Sequence* sequence = as_sequence(n.get_tensor_or_sequence_input(index));
  if (!sequence || sequence->is_absent)
    fail(kInvalidOperand, "input {} of {} is not a sequence", index, n.get_op_type());
  return *sequence;
}

Value* stack_elements(const Sequence& sequence, Builder& b) {
  Value* stacked_elements = sequence.pack_elements(std::nullopt, b);
  require(stacked_elements != nullptr, kInvalidOperand, "the input sequence is empty; expected at least one element");
  return stacked_elements;
}

// Returns an int32 scalar.
Value* build_sequence_length(const Sequence& sequence, Builder& b) {
  if (!sequence.packed) return b.materialize_dim(std::ssize(sequence.elements));
  if (!sequence.lengths) return b.materialize_axis_dim(stack_elements(sequence, b), 0);
  if (sequence.lengths->rank() == 1) return b.materialize_axis_dim(sequence.lengths, 0);
  return b.div(b.add(b.materialize_axis_dim(sequence.packed, sequence.axis.value_or(0)), b.sub(sequence.lengths, 1)),
               sequence.lengths);
}

// Returns the normalized index in input `index`, or the sequence length minus `from_end` if that input is omitted.
Value* get_element_index(N n, int64_t index, int from_end, Builder& b) {
  Value* count = build_sequence_length(get_sequence_input(n), b);
  return n.get_optional_input(index) ? b.wrap_negative_indices(b.cast(b.reshape(n[index], {}), DType::i32), count)
                                     : b.sub(count, from_end);
}

int64_t get_checked_index(const Value* element_index, int64_t count) {
  const int64_t number = element_index->constant.to_int();
  require(number >= 0 && number < count, kInvalidOperand, "sequence index {} is out of range [0, {})", number, count);
  return number;
}

Value* build_slice(Value* x, int64_t axis, Value* begin, Value* end, Builder& b) {
  return b.apply(Slice{{axis}, {1}}, {x, b.flatten(begin), b.flatten(end)});
}

Results import_sequence_at(N n, Builder& b) {
  const Sequence& sequence = get_sequence_input(n);
  Value* element_index = get_element_index(n, 1, 0, b);
  if (!sequence.packed && element_index->constant)
    return sequence.elements[get_checked_index(element_index, std::ssize(sequence.elements))];
  if (!sequence.lengths) return b.gather(stack_elements(sequence, b), element_index);
  const bool has_equal_lengths = sequence.lengths->rank() == 0;
  Value* length = has_equal_lengths ? sequence.lengths : b.gather(sequence.lengths, element_index);
  Value* begin = has_equal_lengths ? b.mul(element_index, length)
                                   : b.gather(b.apply(CumSum{0, true}, {sequence.lengths}), element_index);
  return build_slice(sequence.packed, sequence.axis.value_or(0), begin, b.add(begin, length), b);
}

Results import_sequence_insert(N n, Builder& b) {
  const Sequence& sequence = get_sequence_input(n);
  if (sequence.packed && !n.get_optional_input(2)) {
    Value* rows = sequence.axis ? n[1] : b.unsqueeze(n[1], {0});
    return n.add_sequence(
        Sequence::from_packed(append_rows(sequence.packed, rows, sequence.axis.value_or(0), b), sequence.axis));
  }
  if (!sequence.packed && sequence.elements.empty()) return n.add_sequence(Sequence::from_elements({n[1]}));
  Value* element_index = get_element_index(n, 2, 0, b);
  if (!sequence.packed && element_index->constant) {
    Values elements = sequence.elements;
    elements.insert(elements.begin() + get_checked_index(element_index, std::ssize(elements) + 1), n[1]);
    return n.add_sequence(Sequence::from_elements(elements));
  }
  Value* stacked_elements = b.concat({stack_elements(sequence, b), b.unsqueeze(n[1], {0})}, 0);
  Value* indices = b.iota(stacked_elements->dim(0), {stacked_elements});
  Value* source_indices = b.select(b.less(indices, element_index), indices, b.sub(indices, 1));
  return n.add_sequence(
      Sequence::from_packed(b.gather(stacked_elements, b.select(b.equal(indices, element_index),
                                                                build_sequence_length(sequence, b), source_indices))));
}

Results import_sequence_erase(N n, Builder& b) {
  const Sequence& sequence = get_sequence_input(n);
  Value* element_index = get_element_index(n, 1, 1, b);
  if (!sequence.packed && element_index->constant) {
    Values elements = sequence.elements;
    elements.erase(elements.begin() + get_checked_index(element_index, std::ssize(elements)));
    return n.add_sequence(Sequence::from_elements(elements));
  }
  Value* stacked_elements = stack_elements(sequence, b);
  Value* indices = b.iota(stacked_elements->dim(0) - 1, {stacked_elements});
  return n.add_sequence(Sequence::from_packed(
      b.gather(stacked_elements, b.select(b.less(indices, element_index), indices, b.add(indices, 1)))));
}

Results import_split_to_sequence(N n, Builder& b) {
  const int64_t axis = n.get_axis_attribute(0);
  const Dim& size = n[0]->shape[axis];
  Value* split = n.get_optional_input(1) ? n[1] : b.materialize_dim(1);
  if (split->get_defining_op<Broadcast>() && split->producer->operand(0)->size() == 1)
    split = b.reshape(split->producer->operand(0), {});
  Value* lengths = b.cast(split, DType::i32);
  require(lengths->rank() <= 1 && (lengths->rank() == 1 || !lengths->constant || lengths->constant.to_int() > 0),
          kInvalidOperand, "input 'split' of SplitToSequence must be a positive scalar or have rank 1");
  if (lengths->rank() == 1 && (lengths->constant || lengths->is_small()))
    return n.add_sequence(Sequence::from_elements(b.split(n[0], axis, get_symbolic_elements(lengths), lengths)));

  const bool keeps_axis = n.get_optional_input(1) || n.get_bool_attribute("keepdims", true);
  if (lengths->constant && size.is_static() &&
      ceil_div(size.value(), lengths->constant.to_int()) <= kMaxUnpackedElements) {
    Values elements;
    for (int64_t begin = 0, step = lengths->constant.to_int(); begin < size.value(); begin += step)
      elements.push_back(keeps_axis ? b.slice(n[0], axis, begin, begin + step) : b.select_index(n[0], axis, begin));
    return n.add_sequence(Sequence::from_elements(elements));
  }
  if (lengths->get_splat_value() == 1) {
    Value* x = keeps_axis ? b.unsqueeze(n[0], {axis + 1}) : n[0];
    return n.add_sequence(Sequence::from_packed(b.transpose(x, make_move_axis_permutation(x->rank(), axis, 0))));
  }
  Sequence sequence = Sequence::from_packed(n[0], axis);
  sequence.lengths = lengths;
  return n.add_sequence(sequence);
}

Results import_concat_from_sequence(N n, Builder& b) {
  const Sequence& sequence = get_sequence_input(n);
  const int64_t axis = n.get_int_attribute("axis");
  require(sequence.packed || !sequence.elements.empty(), kInvalidOperand,
          "the input of ConcatFromSequence is an empty sequence");
  if (!n.get_bool_attribute("new_axis")) return sequence.pack_elements(axis, b);
  if (!sequence.packed) return b.stack(sequence.elements, axis);
  Value* stacked_elements = stack_elements(sequence, b);
  return b.transpose(stacked_elements, make_move_axis_permutation(stacked_elements->rank(), 0,
                                                                  normalize_axis(axis, stacked_elements->rank())));
}

// Tensor inputs are passed unchanged to every call of the body.
Results import_sequence_map(N n, Builder& b) {
  const auto call = [&](const std::function<Value*(const Sequence&)>& element, Builder& inner) {
    Values arguments;
    for (int64_t i = 0; i < std::ssize(n.inputs); ++i)
      arguments.push_back(as_sequence(n.get_tensor_or_sequence_input(i)) ? element(get_sequence_input(n, i)) : n[i]);
    Values results = n.import_subgraph("body", arguments, inner);
    require(std::ssize(results) == n.get_output_count() && std::ranges::none_of(results, as_sequence),
            kInvalidAttribute, "the body of SequenceMap returns {} values; expected {} tensors", results.size(),
            n.get_output_count());
    return results;
  };
  std::vector<Sequence> mapped(n.get_output_count());
  const Sequence& first_sequence = get_sequence_input(n);
  if (first_sequence.packed) {
    Value* true_value = b.scalar(DType::boolean, 1);
    const LoopBody loop_body = [&](Builder& inner, Value* iteration, const Values&) {
      return concat_vectors(
          {true_value},
          call([&](const Sequence& sequence) { return inner.gather(stack_elements(sequence, inner), iteration); },
               inner));
    };
    std::ranges::transform(build_loop(build_sequence_length(first_sequence, b), true_value, {}, loop_body, b),
                           mapped.begin(), [](Value* rows) { return Sequence::from_packed(rows); });
  }
  for (int64_t k = 0; k < std::ssize(first_sequence.elements); ++k) {
    const auto item = [&](const Sequence& sequence) {
      require(sequence.packed || sequence.elements.size() == first_sequence.elements.size(), kInvalidOperand,
              "the input sequences have lengths {} and {}; expected equal lengths", first_sequence.elements.size(),
              sequence.elements.size());
      return sequence.packed ? b.select_index(stack_elements(sequence, b), 0, k) : sequence.elements[k];
    };
    const Values results = call(item, b);
    for (size_t i = 0; i < results.size(); ++i) mapped[i].elements.push_back(results[i]);
  }
  Values outputs;
  for (const Sequence& sequence : mapped) outputs.push_back(n.add_sequence(sequence));
  return outputs;
}

bool has_optional_element(N n) {
  if (n.inputs.empty() || !n.inputs[0]) return false;
  return !as_sequence(n.inputs[0]) || !as_sequence(n.inputs[0])->is_absent;
}

Results import_optional(N n, Builder& /*b*/) {
  Sequence empty_optional;
  empty_optional.is_absent = true;
  return has_optional_element(n) ? n.get_tensor_or_sequence_input(0) : n.add_sequence(empty_optional);
}

Results import_optional_element(N n, Builder& /*b*/) {
  require(has_optional_element(n), kInvalidOperand, "the input of OptionalGetElement is an empty optional");
  return n.get_tensor_or_sequence_input(0);
}

}  // namespace

Value* Sequence::pack_elements(std::optional<int64_t> concat_axis, Builder& b) const {
  require(!is_absent, kUnsupportedFeature, "an empty optional cannot pass through If or Loop");
  if (!packed)
    return elements.empty() ? nullptr : (concat_axis ? b.concat(elements, *concat_axis) : b.stack(elements, 0));
  if (axis) {
    require(concat_axis && normalize_axis(*concat_axis, packed->rank()) == *axis, kUnsupportedFeature,
            "a sequence of dynamic length whose elements may differ in shape can only be concatenated along axis {}",
            *axis);
    return packed;
  }
  if (!concat_axis) return packed;
  const int64_t target = normalize_axis(*concat_axis, packed->rank() - 1);
  Shape shape = drop_front(packed->shape, 1);
  shape[target] = shape[target] * packed->shape[0];
  return b.reshape(b.transpose(packed, make_move_axis_permutation(packed->rank(), 0, target)), shape, {packed});
}

Value* append_rows(Value* list, Value* rows, int64_t axis, Builder& b) {
  const Builder::Body concat_body = [&](Builder& inner, const Values&) {
    return Values{inner.concat({list, rows}, axis)};
  };
  if (!depends_on_data(select_elements(rows->shape, get_complement_axes({axis}, rows->rank()))))
    return concat_body(b, {})[0];
  return b.branch(
      b.equal(b.materialize_axis_dim(list, axis), 0), [&](Builder&, const Values&) { return Values{rows}; },
      concat_body)[0];
}

Importers get_sequence_importers() {
  return {
      {"SequenceEmpty", [](N n, Builder&) { return n.add_sequence({}); }},
      {"SequenceConstruct",
       [](N n, Builder&) { return n.add_sequence(Sequence::from_elements(n.get_tensor_inputs())); }},
      {"SequenceLength",
       [](N n, Builder& b) { return b.cast(build_sequence_length(get_sequence_input(n), b), DType::i64); }},
      {"SequenceAt", import_sequence_at},
      {"SequenceInsert", import_sequence_insert},
      {"SequenceErase", import_sequence_erase},
      {"SequenceMap", import_sequence_map},
      {"SplitToSequence", import_split_to_sequence},
      {"ConcatFromSequence", import_concat_from_sequence},
      {"Optional", import_optional},
      {"OptionalHasElement", [](N n, Builder& b) { return b.scalar(DType::boolean, has_optional_element(n) ? 1 : 0); }},
      {"OptionalGetElement", import_optional_element},
  };
}

}  // namespace tensorferry::onnx
