#include <algorithm>

#include "frontends/onnx/node.h"
#include "frontends/onnx/sequence.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

constexpr int64_t kMaxUnrolledIterations = 256;

// Runs `callback` in a temporary region to infer types, then discards the nodes that it built.
void dry_run_region(const Values& arguments, Builder& b, const std::function<void(Builder&, const Values&)>& callback) {
  Graph& graph = b.graph();
  const std::unique_ptr<Region, std::function<void(Region*)>> region(
      graph.create_region(), [&](Region* temporary) { graph.discard(temporary); });
  Values parameters;
  for (Value* x : arguments)
    parameters.push_back(as_sequence(x) ? x : graph.add_parameter(*region, x->dtype, x->shape));
  Builder inner = b.make_region_builder(*region);
  callback(inner, parameters);
}

// Returns a tensor of the type of `rows` with dimension 0 along `axis`.
Value* make_empty_list(ValueInfo rows, int64_t axis, Builder& b) {
  std::ranges::replace_if(rows.shape, &Dim::depends_on_data, 1);
  rows.shape[axis] = 0;
  return b.fill(rows.dtype, rows.shape, 0);
}

// Packs each sequence into one tensor to pass it across a region boundary, and unpacks it on the other side.
class SequencePacker {
 public:
  explicit SequencePacker(N n) : n_(n) {}

  // Infers the packed layout of each sequence in `values`.
  void infer_layouts(const Values& values, Builder& b) {
    layouts_.resize(std::max(layouts_.size(), values.size()));
    for (size_t i = 0; i < values.size(); ++i) {
      const Sequence* sequence = as_sequence(values[i]);
      if (!sequence || (!sequence->packed && sequence->elements.empty())) continue;
      const Value* sample = sequence->packed ? sequence->packed : sequence->elements.back();
      const bool is_stacked = sequence->packed && !sequence->axis;
      const bool may_be_ragged =
          sequence->axis || depends_on_data(drop_front(sample->shape, is_stacked ? 1 : 0)) ||
          std::ranges::any_of(sequence->elements, [&](Value* x) { return !x->has_same_type(*sample); });
      PackedLayout& layout = layouts_[i];
      if (const auto axis = n_.find_concat_axis(static_cast<int64_t>(i)); axis && may_be_ragged)
        layout.axis = normalize_axis(*axis, sample->rank() - (is_stacked ? 1 : 0));
      const Value* packed = sequence->pack_elements(layout.axis, b);
      layout.type = {packed->dtype, packed->shape};
    }
  }

  Values pack_sequences(Values values, Builder& b) {
    layouts_.resize(std::max(layouts_.size(), values.size()));
    for (size_t i = 0; i < values.size(); ++i) {
      const Sequence* sequence = as_sequence(values[i]);
      if (!sequence) continue;
      PackedLayout& layout = layouts_[i];
      layout.is_sequence = true;
      values[i] = sequence->pack_elements(layout.axis, b);
      require(values[i] || layout.type.rank() > 0, kUnsupportedFeature,
              "a sequence that is always empty cannot pass through If or Loop: its element type is unknown");
      if (!values[i]) values[i] = make_empty_list(layout.type, layout.axis.value_or(0), b);
    }
    return values;
  }

  Values unpack_sequences(Values tensors) const {
    for (size_t i = 0; i < std::min(tensors.size(), layouts_.size()); ++i) {
      if (layouts_[i].is_sequence) tensors[i] = n_.add_sequence(Sequence::from_packed(tensors[i], layouts_[i].axis));
    }
    return tensors;
  }

 private:
  struct PackedLayout {
    bool is_sequence = false;
    std::optional<int64_t> axis;
    ValueInfo type;
  };
  N n_;
  std::vector<PackedLayout> layouts_;
};

Results import_if(N n, Builder& b) {
  if (n[0]->constant) return n.import_subgraph(n[0]->constant.to_int() != 0 ? "then_branch" : "else_branch", {}, b);
  SequencePacker packer(n);
  for (const char* key : {"then_branch", "else_branch"}) {
    if (n.uses_sequences())
      dry_run_region({}, b, [&](Builder& inner, const Values&) {
        packer.infer_layouts(n.import_subgraph(key, {}, inner), inner);
      });
  }
  const auto make_branch = [&](std::string_view key) {
    return [&, key](Builder& inner, const Values&) {
      return packer.pack_sequences(n.import_subgraph(key, {}, inner), inner);
    };
  };
  try {
    return packer.unpack_sequences(b.branch(n[0], make_branch("then_branch"), make_branch("else_branch")));
  } catch (const Error& error) {
    // For example, the branches differ in rank, as in PyTorch's export of squeeze.
    n.fail_non_constant(fmt::format("{}, so the condition of If", error.what()), n[0]);
  }
}

// Unrolling keeps sequence elements as separate tensors, so their shapes may differ. Returns no values if the trip
// count is data-dependent.
Values unroll_loop(int64_t limit, Values state, const LoopBody& loop_body, Builder& b) {
  const int64_t count = std::ssize(state);
  std::vector<Values> rows;
  for (int64_t iteration = 0; iteration < limit && state[0]->get_splat_value() != 0; ++iteration) {
    if (!state[0]->constant) return {};
    const Values results = loop_body(b, b.materialize_dim(iteration), drop_front(state, 1));
    state = slice_vector(results, 0, count);
    rows.resize(results.size() - count);
    for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(results[count + i]);
  }
  for (const Values& temporary : rows) state.push_back(b.stack(temporary, 0));
  return drop_front(state, 1);
}

Results import_loop(N n, Builder& b) {
  Values initial_state;
  for (int64_t i = 2; i < std::ssize(n.inputs); ++i) initial_state.push_back(n.get_tensor_or_sequence_input(i));
  const int64_t count = std::ssize(initial_state);
  Value* true_value = b.scalar(DType::boolean, 1);
  Value* limit = n.get_optional_input(0);
  Value* initial_condition = n.get_optional_input(1) ? n[1] : true_value;
  const LoopBody loop_body = [&](Builder& inner, Value* iteration, const Values& carried) {
    const auto match_declared_rank = [&](Value* x, int index) {
      return n.get_subgraph_input_rank("body", index) == 1 ? inner.flatten(x) : x;
    };
    Values results = n.import_subgraph(
        "body",
        concat_vectors({match_declared_rank(inner.cast(iteration, DType::i64), 0), match_declared_rank(true_value, 1)},
                       carried),
        inner);
    require(std::ssize(results) > count && !as_sequence(results[0]) &&
                std::ranges::none_of(drop_front(results, count + 1), as_sequence),
            kInvalidAttribute,
            "the loop body returns {} values; expected a condition, {} loop-carried values, and scan outputs that are "
            "tensors",
            results.size(), count);
    return results;
  };
  if (!n.uses_sequences()) return build_loop(limit, initial_condition, initial_state, loop_body, b);

  if (limit && limit->constant && limit->constant.to_int() <= kMaxUnrolledIterations) {
    const Values results =
        unroll_loop(limit->constant.to_int(), concat_vectors({initial_condition}, initial_state), loop_body, b);
    if (std::ssize(results) >= n.get_output_count()) return results;
  }
  SequencePacker packer(n);
  dry_run_region(concat_vectors({b.materialize_dim(0)}, initial_state), b, [&](Builder& inner, const Values& state) {
    packer.infer_layouts(initial_state, inner);
    packer.infer_layouts(slice_vector(loop_body(inner, state[0], drop_front(state, 1)), 1, count + 1), inner);
  });
  const LoopBody packed_body = [&](Builder& inner, Value* iteration, const Values& carried) {
    const Values results = loop_body(inner, iteration, packer.unpack_sequences(carried));
    return concat_vectors({results[0]}, packer.pack_sequences(drop_front(results, 1), inner));
  };
  return packer.unpack_sequences(
      build_loop(limit, initial_condition, packer.pack_sequences(initial_state, b), packed_body, b));
}

Values import_unbatched_scan(N n, const Values& inputs, Builder& b) {
  const int64_t count = std::ssize(inputs) - n.get_int_attribute("num_scan_inputs");
  require(count >= 0 && count < std::ssize(inputs), kInvalidAttribute,
          "attribute 'num_scan_inputs' is {}; expected 1 to {}", n.get_int_attribute("num_scan_inputs"), inputs.size());
  const auto get_list_element = [&](std::string_view key, size_t i) {
    return i < n.get_ints_attribute(key).size() ? n.get_ints_attribute(key)[i] : 0;
  };
  Values scanned = drop_front(inputs, count);
  for (size_t i = 0; i < scanned.size(); ++i) {
    const int64_t rank = scanned[i]->rank();
    scanned[i] = b.transpose(
        scanned[i], make_move_axis_permutation(rank, normalize_axis(get_list_element("scan_input_axes", i), rank), 0));
    if (get_list_element(n.opset < 9 ? "directions" : "scan_input_directions", i) != 0)
      scanned[i] = b.reverse(scanned[i], 0);
  }
  Values results = build_scan(
      slice_vector(inputs, 0, count), scanned,
      [&](Builder& inner, const Values& xs) { return n.import_subgraph("body", xs, inner); }, b);
  for (size_t i = 0; count + i < results.size(); ++i) {
    Value*& rows = results[count + i];
    if (get_list_element("scan_output_directions", i) != 0) rows = b.reverse(rows, 0);
    rows =
        b.transpose(rows, make_move_axis_permutation(
                              rows->rank(), 0, normalize_axis(get_list_element("scan_output_axes", i), rows->rank())));
  }
  return results;
}

// In opset 8, all inputs and outputs have a leading batch axis.
Results import_scan(N n, Builder& b) {
  if (n.opset >= 9) return import_unbatched_scan(n, n.get_tensor_inputs(), b);
  require(!n.get_optional_input(0), kUnsupportedFeature, "Scan with the input 'sequence_lens' is not supported");
  Values batches{n[1]};
  for (int64_t i = 2; i < std::ssize(n.inputs); ++i) batches.push_back(n[i]);
  return build_scan(
      {}, batches, [&](Builder& inner, const Values& xs) { return import_unbatched_scan(n, xs, inner); }, b);
}

}  // namespace

Values build_loop(Value* limit, Value* condition, const Values& initial_state, const LoopBody& loop_body, Builder& b) {
  const int64_t count = std::ssize(initial_state);
  bool is_counted = false;
  ValueInfos rows;
  dry_run_region(concat_vectors({b.materialize_dim(0)}, initial_state), b, [&](Builder& inner, const Values& state) {
    const Values results = loop_body(inner, state[0], drop_front(state, 1));
    require(std::ssize(results) > count && std::ranges::none_of(results, as_sequence), kInvalidAttribute,
            "the loop body returns {} values; expected a condition, {} loop-carried values, and scan outputs that are "
            "tensors",
            results.size(), count);
    is_counted = limit && results[0]->get_splat_value() == 1;
    for (const Value* row : drop_front(results, count + 1))
      rows.push_back({row->dtype, concat_vectors({1}, row->shape)});
  });
  // A scan output of known length is preallocated and written in place, so that the loop can be vectorized. Others grow
  // by concatenation.
  const auto is_in_place = [&](const ValueInfo& row) { return is_counted && !depends_on_data(row.shape); };
  if (is_counted && !rows.empty()) {
    limit = b.reshape(limit, {});
    limit =
        b.cast(b.max(limit->is_literal() && !limit->constant ? limit : b.min(limit, While::kNoLimit), 0), DType::i32);
    limit = b.select(b.reshape(condition, {}), limit, 0);
  }
  Values state = initial_state;
  for (const ValueInfo& row : rows) {
    Value* shape =
        is_in_place(row) ? b.concat({b.flatten(limit), b.materialize_shape(drop_front(row.shape, 1))}, 0) : nullptr;
    state.push_back(shape ? b.apply(Broadcast{}, {b.scalar(row.dtype, 0), shape}) : make_empty_list(row, 0, b));
  }
  return b.loop(limit, condition, state, [&](Builder& inner, const Values& parameters) {
    Values results = loop_body(inner, parameters[0], slice_vector(parameters, 1, count + 1));
    for (size_t i = count + 1; i < results.size(); ++i) {
      Value* row = inner.unsqueeze(results[i], {0});
      results[i] = is_in_place(rows[i - count - 1]) ? inner.write_rows(parameters[i], inner.flatten(parameters[0]), row)
                                                    : append_rows(parameters[i], row, 0, inner);
    }
    return results;
  });
}

Values build_scan(const Values& initial_state, const Values& scanned, const Builder::Body& body, Builder& b) {
  Value* true_value = b.scalar(DType::boolean, 1);
  const LoopBody loop_body = [&](Builder& inner, Value* iteration, Values arguments) {
    for (Value* x : scanned) arguments.push_back(inner.gather(x, iteration));
    return concat_vectors({true_value}, body(inner, arguments));
  };
  return build_loop(b.materialize_axis_dim(scanned[0], 0), true_value, initial_state, loop_body, b);
}

Importers get_control_importers() { return {{"If", import_if}, {"Loop", import_loop}, {"Scan", import_scan}}; }

}  // namespace tensorferry::onnx
