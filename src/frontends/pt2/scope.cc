#include "frontends/pt2/scope.h"

#include <algorithm>
#include <unordered_set>

#include "frontends/pt2/pt2.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

struct ImporterTables {
  ImporterTables() {
    for (const auto group : {get_activation_importers, get_array_importers, get_control_flow_importers,
                             get_image_importers, get_indexing_importers, get_layer_importers, get_math_importers,
                             get_norm_importers, get_reduction_importers, get_window_importers}) {
      importers.merge(group());
    }
  }
  ViewImporters views = get_view_importers();
  Importers importers;
};

const ImporterTables& get_importer_tables() {
  static const ImporterTables kTables;
  return kTables;
}

bool is_aten(std::string_view op) { return !op.contains('.'); }

// Maps an in-place op to its functional variant: `add_` to `add`, and `__iand__` to `__and__`.
std::string get_functional_op_name(const std::string& op) {
  if (op.starts_with("__i") && get_importer_tables().importers.contains("__" + op.substr(3)))
    return "__" + op.substr(3);
  return op.ends_with('_') && !op.ends_with("__") && !op.starts_with("operator.") ? op.substr(0, op.size() - 1) : op;
}

const ViewImporter* find_view_importer(std::string_view op) {
  const auto found = get_importer_tables().views.find(op);
  return found == get_importer_tables().views.end() ? nullptr : &found->second;
}

const Variable* get_first_item(const Argument* argument) {
  return argument && !argument->items.empty() ? argument->items[0] : nullptr;
}

// These ops return a view if the dtype and the layout allow it, and a copy otherwise.
bool may_copy(std::string_view op) {
  constexpr std::array kOps{"reshape", "reshape_as", "flatten", "ravel", "contiguous", "to", "type_as"};
  return std::ranges::contains(kOps, op);
}

// Returns the tensor that the results of `call` alias, or null.
const Variable* get_view_base(const Call& call) {
  if (call.arguments.empty() || call.results.empty() || !find_view_importer(get_functional_op_name(call.op)))
    return nullptr;
  const Variable* base = get_first_item(call.arguments.data());
  const Variable* result = call.results[0];
  if (!base || !result || !may_copy(call.op)) return base;
  const Variable* copy = get_first_item(call.find_argument("copy"));
  const bool is_forced = copy && copy->load && copy->load().to_int() != 0;
  return !is_forced && base->dtype == result->dtype && base->layout == result->layout ? base : nullptr;
}

// Returns the tensors that `call` mutates. A custom op may mutate any tensor argument.
Variables get_mutated_tensors(const Call& call) {
  const std::string op = get_functional_op_name(call.op);
  if (const Argument* out = call.find_argument("out")) return out->items;
  if (op != call.op && !find_view_importer(op) && !call.arguments.empty()) return call.arguments[0].items;
  Variables written;
  if (is_aten(op) || get_importer_tables().importers.contains(op)) return written;
  for (const Argument& argument : call.arguments) {
    std::ranges::copy_if(argument.items, std::back_inserter(written),
                         [](const Variable* x) { return x && x->is_tensor; });
  }
  return written;
}

// The converted model keeps no state between runs.
void note_dropped_mutation(const Variable& storage, const Block& block, Diagnostics& notes) {
  if (storage.load)
    notes.add(kStateReset, "the model mutates this buffer, which is now reset to its saved value on every run",
              storage.name);
  if (std::ranges::count(block.inputs, &storage) > 0)
    notes.add(kInterfaceChanged, "the source model mutates this input; the converted model does not", storage.name);
}

// Each view op has a copying variant, such as `permute_copy`. Some have a functional write, such as `slice_scatter`.
Importer get_importer(const std::string& op) {
  if (const auto found = get_importer_tables().importers.find(op); found != get_importer_tables().importers.end())
    return found->second;
  const bool scatters = op.ends_with("_scatter");
  const ViewImporter* view_importer =
      find_view_importer(scatters || op.ends_with("_copy") ? op.substr(0, op.rfind('_')) : op);
  if (!view_importer) fail(kUnsupportedOp, "{}{} is not supported", is_aten(op) ? "aten." : "", op);
  return [view_importer, scatters](const SourceNode& n, Builder& b) {
    Values results;
    for (const ViewAccessor& accessor : (*view_importer)(n, b))
      results.push_back(scatters ? accessor.write(b, n[0], n.get_promoted_input(1, b)) : accessor.read(b, n[0]));
    return results;
  };
}

}  // namespace

std::vector<std::string> get_supported_op_names() {
  std::vector<std::string> names{"as_strided_scatter", "diagonal_scatter", "select_scatter", "slice_scatter"};
  for (const auto& entry : get_importer_tables().views) names.emplace_back(entry.first);
  for (const auto& entry : get_importer_tables().importers) names.emplace_back(entry.first);
  std::ranges::sort(names);
  return names;
}

Scope::TensorState& Scope::create_state(Value* value) {
  TensorState& state = storage_.emplace_back(TensorState{value});
  state.owner = &state;
  return state;
}

void Scope::define_variable(const Variable* variable, Value* value) {
  states_.try_emplace(variable, &create_state(value));
}

Scope::TensorState& Scope::get_state(const Variable* variable) {
  if (!is_defined(variable)) {
    if (!variable->load) {
      if (variable->name.empty()) fail(kUnsupportedType, "complex numbers are not supported");
      fail(kUnsupportedFeature, "{} is a secondary result, such as the indices of max_pool, which is not supported",
           variable->name);
    }
    define_variable(variable, context.graph.get_literal(ValueInfo::from_constant(variable->load())));
  }
  return *states_.at(variable);
}

Value* Scope::read_value(TensorState& state, Builder& b) {
  std::vector<TensorState*> stale;
  for (TensorState* current = &state; current->version != state.owner->version; current = current->base)
    stale.push_back(current);
  for (; !stale.empty(); stale.pop_back()) {
    TensorState& view = *stale.back();
    view.value = view.base->value ? view.accessor.read(b, view.base->value) : nullptr;
    view.version = state.owner->version;
  }
  return state.value;
}

void Scope::write_value(TensorState& state, Value* value, Builder& b) {
  std::vector<std::pair<TensorState*, Value*>> updates{{&state, value}};
  for (TensorState* view = &state; view->base; view = view->base) {
    value = value ? view->accessor.write(b, read_value(*view->base, b), value) : nullptr;
    updates.emplace_back(view->base, value);
  }
  const int64_t version = state.owner->version + 1;
  for (const auto& [current, updated] : updates) {
    current->value = updated;
    current->version = version;
  }
}

std::vector<const Call*> Scope::find_live_calls(const Block& block) {
  std::unordered_map<const Variable*, const Variable*> owners;
  const auto get_owner = [&](const Variable* x) { return owners.contains(x) ? owners.at(x) : x; };
  std::vector<Variables> written;
  for (const Call& call : block.calls) {
    written.push_back(get_mutated_tensors(call));
    const Variable* aliased = written.back().size() == 1 ? written.back()[0] : get_view_base(call);
    for (const Variable* result : call.results) {
      if (aliased && result && !is_defined(result)) owners[result] = get_owner(aliased);
    }
  }

  std::unordered_set<const Variable*> live_values;
  std::unordered_set<const Variable*> live_storage;
  const auto mark_live = [&](const Variables& variables) {
    for (const Variable* x : variables) {
      if (x && !is_defined(x)) live_values.insert(x);
      if (x) live_storage.insert(get_owner(x));
    }
  };
  mark_live(block.outputs);
  std::vector<const Call*> live_calls;
  for (int64_t i = std::ssize(block.calls) - 1; i >= 0; --i) {
    const Call& call = block.calls[i];
    if (std::ranges::none_of(call.results, [&](const Variable* x) { return live_values.contains(x); }) &&
        std::ranges::none_of(written[i], [&](const Variable* x) { return live_storage.contains(get_owner(x)); }))
      continue;
    live_calls.push_back(&call);
    for (const Argument& argument : call.arguments) mark_live(argument.items);
  }
  std::ranges::reverse(live_calls);

  for (size_t i = 0; i < written.size(); ++i) {
    if (written[i].size() != 1 || !is_aten(block.calls[i].op)) continue;
    const Variable* storage = get_owner(written[i][0]);
    if (live_storage.contains(storage)) note_dropped_mutation(*storage, block, context.report.notes);
  }
  return live_calls;
}

Value* Scope::check_and_cast_result(Value* value, const Variable* recorded, Builder& b) const {
  if (!recorded) return value;
  Shape saved;
  for (const Variable::Size& size : recorded->sizes) saved.push_back(size.expression.empty() ? size.hint : -1);
  const auto is_compatible = [&](const Dim& inferred, const Dim& expected) {
    return !has_exported_shapes || expected == -1 || !is_provably_unequal(inferred, expected);
  };
  if (!std::ranges::equal(value->shape, saved, is_compatible))
    fail(kInvalidOperand, "the inferred result shape {} differs from {}, which PyTorch recorded",
         to_string(value->shape), to_string(saved));
  return b.cast(value, recorded->dtype);
}

Values Scope::add_views(const Call& call, std::vector<ViewAccessor> accessors, Builder& b) {
  require(accessors.size() == call.results.size(), kMalformedFile, "{} has {} results, but PyTorch recorded {}",
          call.op, accessors.size(), call.results.size());
  TensorState& base = get_state(get_view_base(call));
  Values views;
  for (size_t i = 0; i < accessors.size(); ++i) {
    if (may_copy(call.op) && !call.results[i]->layout) {
      accessors[i].write = [](Builder&, Value*, Value*) -> Value* {
        fail(kUnsupportedFeature,
             "an in-place write to a reshaped tensor with a data-dependent shape is ambiguous: it may be a view or a "
             "copy");
      };
    }
    views.push_back(check_and_cast_result(accessors[i].read(b, read_value(base, b)), call.results[i], b));
    TensorState& view = storage_.emplace_back(
        TensorState{views.back(), base.owner, &base, std::move(accessors[i]), base.owner->version});
    states_.try_emplace(call.results[i], &view);
  }
  return views;
}

Values Scope::run_importer(const Call& call, const SourceNode& node, Builder& b) {
  const std::string op = get_functional_op_name(call.op);
  if (get_view_base(call) && call.results[0]) return add_views(call, (*find_view_importer(op))(node, b), b);
  Values results = get_importer(op)(node, b);
  const Variables written = get_mutated_tensors(call);
  if (results.empty() || written.size() > 1 || (written.size() == 1 && (!written[0] || results.size() > 1)))
    fail(kUnsupportedFeature, "this overload of {} is not supported", call.op);
  const size_t count = std::min(results.size(), call.results.size());
  for (size_t i = 0; i < count; ++i) results[i] = check_and_cast_result(results[i], call.results[i], b);
  if (!written.empty()) {
    TensorState& target = get_state(written[0]);
    write_value(target, b.cast(results[0], written[0]->dtype), b);
    if (!call.results.empty()) states_.try_emplace(call.results[0], &target);
  }
  for (size_t i = 0; i < count; ++i) define_variable(call.results[i], results[i]);
  return results;
}

void Scope::import_call(const Call& call, Builder& b) {
  b.source = context.graph.intern(call.name);
  Values operands;
  const Values results = context.try_import(b, operands, [&] {
    std::vector<Values> arguments;
    bool blocked = false;
    for (const Argument& argument : call.arguments) {
      Values& values = arguments.emplace_back();
      for (const Variable* item : argument.items) {
        values.push_back(item ? read_value(get_state(item), b) : nullptr);
        blocked |= item && !values.back();
        if (item && item->is_tensor) operands.push_back(values.back());
      }
    }
    get_importer(get_functional_op_name(call.op));  // Reports an unsupported op even if an operand failed to import.
    if (blocked) throw OperandImportFailed();
    if (std::ranges::any_of(call.results, [](const Variable* x) { return x && x->dtype == DType::none; }))
      fail(kUnsupportedType, "{} returns complex numbers or 8-bit floats, which is not supported", call.op);
    return run_importer(call, SourceNode(call, std::move(arguments), *this), b);
  });
  if (!results.empty()) return;
  for (const Variable* written : get_mutated_tensors(call)) {
    if (written && is_defined(written)) write_value(get_state(written), nullptr, b);
  }
  for (const Variable* result : call.results) define_variable(result, nullptr);
}

Values Scope::import_block(const Block& block, Builder& b) {
  for (const Call* call : find_live_calls(block)) import_call(*call, b);
  Values outputs;
  for (const Variable* output : block.outputs) {
    require(output != nullptr, kUnsupportedFeature, "a subgraph returns None");
    b.source = context.graph.intern(output->name);
    const Values value = context.try_import(b, {}, [&] { return Values{read_value(get_state(output), b)}; });
    outputs.push_back(value.empty() ? nullptr : value[0]);
  }
  return outputs;
}

}  // namespace tensorferry::pt2
