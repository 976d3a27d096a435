#include <algorithm>
#include <unordered_set>

#include "frontends/pt2/guards.h"
#include "frontends/pt2/pt2.h"
#include "frontends/pt2/scope.h"
#include "support/error.h"

namespace tensorferry {
namespace pt2 {
namespace {

// Python floats are float64, which few targets support. Those that only feed narrower tensors become float32.
void narrow_python_floats(Program& program) {
  std::unordered_set<const Variable*> needs_float64(program.main.outputs.begin(), program.main.outputs.end());
  std::unordered_set<const Variable*> narrowed;
  for (auto call = program.main.calls.rbegin(); call != program.main.calls.rend(); ++call) {
    const Variable* result = call->results.empty() ? nullptr : call->results[0];
    if (!result) continue;
    const bool is_double = result->dtype == DType::f64;
    if (!result->is_tensor && is_double && !needs_float64.contains(result)) {
      narrowed.insert(result);
    } else if (!result->is_tensor || is_double) {
      for (const Argument& argument : call->arguments) needs_float64.insert_range(argument.items);
    }
  }
  for (Variable& variable : program.variables)
    variable.dtype = narrowed.contains(&variable) ? DType::f32 : variable.dtype;
}

// The rank of a tensor does not matter if all its users reshape it.
void mark_rank_independent(Program& program) {
  std::unordered_set<const Variable*> reshaped;
  std::unordered_set<const Variable*> used(program.main.outputs.begin(), program.main.outputs.end());
  for (const Call& call : program.main.calls) {
    for (const Argument& argument : call.arguments)
      (call.op == "view" || call.op == "reshape" ? reshaped : used).insert_range(argument.items);
  }
  for (Variable& variable : program.variables)
    variable.is_rank_independent = reshaped.contains(&variable) && !used.contains(&variable);
}

const Variable* get_variable(const Program& program, const std::string& name) {
  const std::vector<std::string>& outputs = program.output_names;
  if (const auto found = std::ranges::find(outputs, name); found != outputs.end()) {
    if (const Variable* output = program.main.outputs[found - outputs.begin()]) return output;
  }
  Variables visible = program.main.inputs;
  for (const Call& call : program.main.calls) {
    for (const Argument& argument : call.arguments) visible.append_range(argument.items);
    visible.append_range(call.results);
  }
  std::vector<std::string> names = outputs;
  for (const Variable* variable : visible) {
    if (!variable || variable->name.empty()) continue;
    if (variable->name == name) return variable;
    names.push_back(variable->name);
  }
  fail_on_unknown_tensor(name, names);
}

// Clones an intermediate tensor directly after its producer, before later ops mutate it.
const Variable* clone_before_mutation(Program& program, const Variable* variable) {
  std::vector<Call>& calls = program.main.calls;
  const auto producer =
      std::ranges::find_if(calls, [&](const Call& call) { return std::ranges::count(call.results, variable) > 0; });
  if (producer == calls.end() || std::ranges::count(program.main.outputs, variable) > 0) return variable;
  const Variable* copy = &program.variables.emplace_back(*variable);
  calls.insert(producer + 1, {variable->name, "clone", {{"self", {variable}}}, {copy}});
  return copy;
}

// Equal expressions are the same dimension, so making it static in one input makes it static in all.
void add_input(const Variable& variable, const InputRequest* request, Scope& scope, Guards& guards) {
  const std::string& name = request ? request->name : variable.name;
  if (variable.dtype == DType::none) fail(kUnsupportedType, "the input {} has an unsupported element type", name);
  Shape declared;
  for (const Variable::Size& size : variable.sizes) declared.push_back(guards.get_declared_dim(size));
  Value* input = scope.context.add_input(name, variable.dtype, declared, request);
  for (int64_t axis = 0; axis < input->rank(); ++axis) {
    if (variable.sizes[axis].expression.empty() && input->shape[axis] != declared[axis])
      scope.has_exported_shapes = false;
  }
  guards.bind_input(variable, input);
  scope.define_variable(&variable, input);
}

// Applies the selected inputs and constants to the program.
void add_inputs(Program& program, Scope& scope) {
  ImportContext& context = scope.context;
  Guards guards(program, context);
  for (const ConstantRequest& request : context.selection.constants) {
    const Variable* variable = get_variable(program, request.name);
    Value* constant = context.add_constant(request, variable->dtype);
    scope.define_variable(variable, constant);
    if (std::ranges::contains(program.main.inputs, variable)) guards.bind_input(*variable, constant);
    scope.has_exported_shapes = false;
  }
  for (const InputRequest& request : context.selection.inputs) {
    const Variable* variable = get_variable(program, request.name);
    if (scope.is_defined(variable)) fail<UsageError>(kInvalidOption, "the input {} is specified twice", request.name);
    add_input(*variable, &request, scope, guards);
  }
  for (const Variable* input : program.main.inputs) {
    if (!scope.is_defined(input)) add_input(*input, nullptr, scope, guards);
  }
  guards.add_constraints();
}

// Sets the outputs of the main block and returns their names.
std::vector<std::string> select_outputs(Program& program, const ImportContext& context) {
  const std::vector<std::string>& requested = context.selection.outputs;
  std::vector<std::string> names;
  Variables outputs;
  for (const std::string& name : requested)
    outputs.push_back(clone_before_mutation(program, get_variable(program, name)));
  std::unordered_set<std::string> used_names(context.graph.input_names.begin(), context.graph.input_names.end());
  for (size_t i = 0; requested.empty() && i < program.main.outputs.size(); ++i) {
    if (!program.main.outputs[i]) continue;
    outputs.push_back(program.main.outputs[i]);
    names.push_back(program.output_names[i]);
    while (!used_names.insert(names.back()).second) names.back() += fmt::format("_{}", i);
  }
  require(!outputs.empty(), kMalformedFile, "the model has no outputs");
  program.main.outputs = outputs;
  return requested.empty() ? names : requested;
}

void count_ops(const Block& block, Report& report) {
  for (const Call& call : block.calls) {
    ++report.source_ops[call.op];
    for (const Argument& argument : call.arguments) {
      if (argument.block) count_ops(*argument.block, report);
    }
  }
}

}  // namespace
}  // namespace pt2

// The member names are in the central directory, at the end of a zip archive.
bool is_pt2(std::string_view bytes) {
  constexpr size_t kMaxCentralDirectoryBytes = 4 << 20;
  const auto has_member = [&](std::string_view member) {
    return bytes.find(member, bytes.size() - std::min(bytes.size(), kMaxCentralDirectoryBytes)) !=
           std::string_view::npos;
  };
  return is_zip(bytes) && (has_member("archive_format") || has_member("serialized_exported_program.json"));
}

void read_pt2(ImportContext& context) {
  const ZipArchive archive(context.file);
  pt2::Program program(archive);
  context.report.producer = "torch.export " + program.torch_version;
  pt2::count_ops(program.main, context.report);
  pt2::narrow_python_floats(program);
  if (context.selection.outputs.empty()) pt2::mark_rank_independent(program);
  pt2::Scope scope(context, true);
  pt2::add_inputs(program, scope);
  const std::vector<std::string> names = pt2::select_outputs(program, context);
  Builder b(context.graph);
  context.finalize_graph(names, scope.import_block(program.main, b));
}

}  // namespace tensorferry
