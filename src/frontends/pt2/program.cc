#include "frontends/pt2/program.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "frontends/pt2/weights.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

using Json = nlohmann::json;

constexpr int64_t kSchemaVersion = 8;
constexpr int kMaxNestingDepth = 32;
constexpr const char* kResaveInstructions =
    "load it with torch.export.load and save it again with PyTorch 2.9 or later";

DType to_dtype(int64_t code) {
  using enum DType;
  static const std::map<int64_t, DType> kByCode{{1, u8},   {2, i8},   {3, i16}, {4, i32},      {5, i64},
                                                {6, f16},  {7, f32},  {8, f64}, {12, boolean}, {13, bf16},
                                                {28, u16}, {34, u32}, {35, u64}};
  return kByCode.contains(code) ? kByCode.at(code) : none;
}

// The schema serializes a union as an object with one key.
std::pair<std::string_view, const Json&> get_union_member(const Json& json) {
  require(json.is_object() && json.size() == 1, kMalformedFile,
          "the program in the archive is malformed: a union must have exactly one member");
  return {json.begin().key(), json.front()};
}

int64_t to_integer(const Json& json) {
  require(json.is_number_integer(), kMalformedFile,
          "the program in the archive is malformed: expected an integer, found {}", json.type_name());
  return json.get<int64_t>();
}

double to_double(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  return json == "Infinity" ? HUGE_VAL : (json == "-Infinity" ? -HUGE_VAL : NAN);
}

Variable::Size to_size(const Json& json) {
  if (json.contains("as_int")) return {to_integer(json.at("as_int"))};
  const Json& hint = json.at("as_expr").at("hint");
  return {hint.is_null() ? -1 : to_integer(hint.at("as_int")), json.at("as_expr").at("expr_str")};
}

Ints get_size_hints(const Json& sizes) {
  Ints hints;
  for (const Json& size : sizes) hints.push_back(to_size(size).hint);
  return hints;
}

// `torch.ops.aten.add.Tensor` is `add`, and `_operator.add` is `operator.add`.
std::string get_op_name(std::string_view target) {
  constexpr std::string_view kOps = "torch.ops.";
  if (!target.starts_with(kOps)) return std::string(target.substr(target.starts_with('_') ? 1 : 0));
  target.remove_prefix(kOps.size());
  target = target.substr(0, target.find('.', target.find('.') + 1));
  return std::string(target.substr(target.starts_with("aten.") ? target.find('.') + 1 : 0));
}

// Parses one graph. Each graph has its own namespace.
class GraphParser {
 public:
  GraphParser(const Json& graph, Program& program, int depth = 0) : graph_(graph), program_(program), depth_(depth) {
    if (depth > kMaxNestingDepth)
      fail(kLimitExceeded, "subgraphs are nested more than {} levels deep", kMaxNestingDepth);
  }

  // Declares the variables that `argument` names.
  Variables declare_variables(const Json& json) { return parse_items(json, true); }
  Variables resolve_variables(const Json& json) { return parse_items(json, false); }

  const Variable* get_variable(const std::string& name) const {
    const auto found = variables_by_name_.find(name);
    if (found == variables_by_name_.end()) fail(kMalformedFile, "the value {} is used but never defined", name);
    return found->second;
  }

  Variable& declare_tensor(const std::string& name) {
    const Json& meta = graph_.at("tensor_values").at(name);
    Variable& tensor = declare_variable(name, to_dtype(to_integer(meta.at("dtype"))));
    tensor.is_tensor = true;
    for (const Json& size : meta.at("sizes")) tensor.sizes.push_back(to_size(size));
    tensor.layout = compute_layout(get_size_hints(meta.at("sizes")), get_size_hints(meta.at("strides")));
    tensor.has_zero_storage_offset = to_size(meta.at("storage_offset")).hint == 0;
    return tensor;
  }

  void append_calls(std::vector<Call>& calls) {
    for (const Json& node : graph_.at("nodes")) {
      Call call{.op = get_op_name(node.at("target").get_ref<const std::string&>())};
      if (call.op == "higher_order.wrap_with_set_grad_enabled" || call.op == "higher_order.wrap_with_autocast") {
        inline_wrapped_graph(node, calls);
        continue;
      }
      for (const Json& input : node.at("inputs")) call.arguments.push_back(parse_argument(input));
      for (const Json& output : node.at("outputs")) call.results.append_range(declare_variables(output));
      call.name = call.results.empty() || !call.results[0] ? call.op : call.results[0]->name;
      if (call.op == "_assert_scalar") add_assertion(call);
      calls.push_back(std::move(call));
    }
  }

 private:
  void add_assertion(const Call& call) {
    const Variable* condition = call.arguments.at(0).items.at(0);
    if (condition && !condition->expression.empty()) program_.guards.push_back(condition->expression);
  }

  // `kind` is as_sym_int, as_sym_bool or as_sym_float.
  const Variable* declare_symbolic(std::string_view kind, const std::string& name, DType dtype) {
    Variable& variable = declare_variable(name, dtype);
    const auto values = graph_.find(fmt::format("{}_values", kind.substr(3)));
    if (values != graph_.end() && values->contains(name) && values->at(name).contains("as_expr"))
      variable.expression = values->at(name).at("as_expr").at("expr_str");
    return &variable;
  }

  Variable& declare_variable(const std::string& name, DType dtype) {
    Variable& variable = program_.variables.emplace_back(Variable{name, dtype});
    variables_by_name_[name] = &variable;
    return variable;
  }

  const Variable* add_literal(const Tensor& number) {
    return &program_.variables.emplace_back(Variable{.dtype = number.dtype(), .load = [number] { return number; }});
  }

  // `kind` is the singular union tag, such as "as_int" for an element of "as_ints".
  const Variable* parse_item(std::string_view kind, const Json& json, bool declares) {
    if (kind == "as_tensor") return declares ? &declare_tensor(json.at("name")) : get_variable(json.at("name"));
    if (kind == "as_int") return add_literal(Tensor::from_ints({to_integer(json)}, DType::i64).reshape({}));
    if (kind == "as_float") return add_literal(Tensor::make_scalar(DType::f64, to_double(json)));
    if (kind == "as_bool") return add_literal(Tensor::make_scalar(DType::boolean, json.get<bool>() ? 1 : 0));
    if (kind == "as_complex") return &program_.variables.emplace_back();
    if (kind != "as_optional_tensor" && !kind.starts_with("as_sym_")) return nullptr;
    const auto [inner, value] = get_union_member(json);
    if (inner == "as_optional_tensor" || inner.starts_with("as_sym_")) return nullptr;
    if (inner != "as_name") return parse_item(inner, value, declares);
    const DType dtype = kind == "as_sym_int" ? DType::i64 : (kind == "as_sym_bool" ? DType::boolean : DType::f64);
    return declares ? declare_symbolic(kind, value, dtype) : get_variable(value);
  }

  Variables parse_items(const Json& json, bool declares) {
    const auto [kind, value] = get_union_member(json);
    if (!value.is_array()) return {parse_item(kind, value, declares)};
    Variables list;
    for (const Json& element : value) list.push_back(parse_item(kind.substr(0, kind.size() - 1), element, declares));
    return list;
  }

  Argument parse_argument(const Json& input) {
    const auto [kind, value] = get_union_member(input.at("arg"));
    Argument parsed{input.at("name"), resolve_variables(input.at("arg"))};
    if (kind == "as_string") parsed.text = value;
    if (kind == "as_scalar_type") parsed.text = get_dtype_name(to_dtype(to_integer(value)));
    if (kind == "as_graph") {
      GraphParser inner(value.at("graph"), program_, depth_ + 1);
      const auto block = std::make_shared<Block>();
      for (const Json& entry : inner.graph_.at("inputs")) block->inputs.push_back(inner.declare_variables(entry).at(0));
      inner.append_calls(block->calls);
      block->outputs = inner.parse_outputs();
      parsed.block = block;
    }
    return parsed;
  }

  Variables parse_outputs() {
    Variables variables;
    for (const Json& output : graph_.at("outputs")) variables.append_range(resolve_variables(output));
    return variables;
  }

  // `arguments` contains no literal.
  void bind_names(const Json& arguments, const Variables& variables) {
    std::vector<std::string> names;
    for (const Json& argument : arguments) {
      const Json& value = get_union_member(argument).second;
      for (const Json& entry : value.is_array() ? value : Json::array({value}))
        names.push_back(entry.is_object() ? entry.value("name", entry.value("as_name", "")) : "");
    }
    require(names.size() == variables.size(), kMalformedFile, "a subgraph call binds {} values to {} names",
            variables.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i) variables_by_name_[names[i]] = variables[i];
  }

  // Inlines the body of `with torch.no_grad()` or `torch.autocast`, since it may mutate tensors of the enclosing graph.
  // The arguments after the subgraph are its operands.
  void inline_wrapped_graph(const Json& node, std::vector<Call>& calls) {
    std::optional<GraphParser> inner;
    Variables operands;
    for (const Json& input : node.at("inputs")) {
      const Json& json = input.at("arg");
      if (inner) {
        operands.append_range(resolve_variables(json));
      } else if (json.contains("as_graph")) {
        inner.emplace(json.at("as_graph").at("graph"), program_, depth_ + 1);
      }
    }
    if (!inner) fail(kMalformedFile, "a no_grad or autocast call has no subgraph");
    inner->bind_names(inner->graph_.at("inputs"), operands);
    inner->append_calls(calls);
    if (const Variables results = inner->parse_outputs(); !results.empty()) bind_names(node.at("outputs"), results);
  }

  const Json& graph_;
  Program& program_;
  int depth_;
  std::unordered_map<std::string, const Variable*> variables_by_name_;
};

// Parses the archive's signature, weights and shape constraints, and its main graph.
class ArchiveParser {
 public:
  ArchiveParser(const ZipArchive& archive, Program& program) : archive_(archive), program_(program) {
    std::vector<std::string> models;
    for (const std::string& name : archive.names()) {
      const Path path(name);
      if (path.parent_path().filename() == "models" && path.extension() == ".json") models.push_back(name);
      if (name.ends_with("serialized_exported_program.json"))
        fail(kUnsupportedFormat, "the archive's weights are pickled; {}", kResaveInstructions);
    }
    require(!models.empty(), kUnsupportedFormat,
            "the archive has no exported program, only compiled code; write one with torch.export.save");
    if (models.size() > 1)
      fail(kUnsupportedFormat, "the archive has {} programs; save a single one with torch.export.save", models.size());
    model_ = models[0];
    const std::string byte_order_path = model_.parent_path().parent_path() / "byteorder";
    require(!archive.contains(byte_order_path) || as_text(archive.read(byte_order_path).bytes) != "big",
            kUnsupportedFormat, "the archive was saved on a big-endian machine, which is not supported");
  }

  void parse() {
    const Json exported = read_json(model_);
    if (const int64_t major = to_integer(exported.at("schema_version").at("major")); major != kSchemaVersion)
      fail(kUnsupportedFormat, "the archive has torch.export schema version {}; only {} is supported", major,
           kSchemaVersion);
    program_.torch_version = exported.value("torch_version", "");
    program_.guards = exported.value("guards_code", std::vector<std::string>());
    const Json& module = exported.at("graph_module");
    GraphParser graph(module.at("graph"), program_);
    read_weight_index("weights");
    read_weight_index("constants");
    for (const Json& spec : module.at("signature").at("input_specs")) add_input(spec, graph);
    graph.append_calls(program_.main.calls);
    for (const Json& spec : module.at("signature").at("output_specs")) add_output(spec, graph);
    assign_input_paths(module.at("module_call_graph"));
    assign_output_names(module.at("module_call_graph"));
    for (const auto& [symbol, range] : exported.at("range_constraints").items()) {
      Interval& interval = program_.ranges[symbol];
      if (!range.at("min_val").is_null()) interval.low = to_integer(range.at("min_val"));
      if (!range.at("max_val").is_null()) interval.high = to_integer(range.at("max_val"));
    }
  }

 private:
  Json read_json(const std::string& member) const { return Json::parse(as_text(archive_.read(member).bytes)); }

  void read_weight_index(const std::string& kind) {
    const Path directory = model_.parent_path().parent_path() / "data" / kind;
    const Path index = directory / fmt::format("{}_{}_config.json", model_.stem().string(), kind);
    if (!archive_.contains(index.string()))
      fail(kUnsupportedFormat, "the archive's {} are pickled; {}", kind, kResaveInstructions);
    const Json config = read_json(index);
    for (const auto& [name, entry] : config.at("config").items()) {
      WeightEntry& weight_entry = weight_entries_[name];
      weight_entry.name = name;
      weight_entry.member = directory / entry.at("path_name").get<std::string>();
      weight_entry.is_pickled = entry.at("use_pickle");
      if (weight_entry.is_pickled) continue;
      const Json& meta = entry.at("tensor_meta");
      weight_entry.dtype = to_dtype(to_integer(meta.at("dtype")));
      weight_entry.dims = get_size_hints(meta.at("sizes"));
      weight_entry.strides = get_size_hints(meta.at("strides"));
      weight_entry.offset = to_size(meta.at("storage_offset")).hint;
    }
  }

  void add_input(const Json& spec, GraphParser& graph) {
    const auto [kind, body] = get_union_member(spec);
    if (kind == "constant_input") {
      arguments_.push_back(nullptr);
    } else if (kind == "user_input") {
      const Variable* input = arguments_.emplace_back(graph.declare_variables(body.at("arg")).at(0));
      if (!input || input->load) return;
      program_.main.inputs.push_back(state_[input->name] = input);
    } else if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      const std::string name = body.at(std::string(kind) + "_name");
      if (!weight_entries_.contains(name)) fail(kMalformedFile, "the weight {} is missing from the archive", name);
      Variable& weight = graph.declare_tensor(body.at("arg").at("name"));
      weight.load = [&archive = archive_, weight_entry = weight_entries_.at(name)] {
        return weight_entry.read_tensor(archive);
      };
      state_[name] = &weight;
    }
  }

  // A functionalized program returns its mutations as extra outputs.
  void add_output(const Json& spec, GraphParser& graph) {
    const auto [kind, body] = get_union_member(spec);
    if (kind == "user_output") {
      program_.main.outputs.push_back(graph.resolve_variables(body.at("arg")).at(0));
    } else if (kind.ends_with("_mutation")) {
      const Variable* state = state_.at(body.at(std::string(kind.substr(0, kind.rfind('_'))) + "_name"));
      const Variable* update = graph.get_variable(body.at("arg").at("name"));
      program_.main.calls.push_back({state->name, "copy_", {{"self", {state}}, {"src", {update}}}});
    }
  }

  // Argument names correspond to inputs only if no argument is a container of several.
  void assign_input_paths(const Json& modules) {
    for (size_t i = 0; i < arguments_.size(); ++i)
      program_.inputs_by_path[fmt::format("flat_args_{}", i)] = arguments_[i];
    if (modules.empty() || modules.at(0).at("signature").is_null()) return;
    const Json names = modules.at(0).at("signature").value("forward_arg_names", Json());
    for (size_t i = 0; names.size() == arguments_.size() && i < names.size(); ++i)
      program_.inputs_by_path[names.at(i)] = arguments_[i];
  }

  // If the model returns a dictionary of tensors, its keys name the outputs.
  void assign_output_names(const Json& modules) {
    const Variables& outputs = program_.main.outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const bool is_named = outputs[i] && !outputs[i]->name.empty();
      program_.output_names.push_back(is_named ? outputs[i]->name : fmt::format("output_{}", i));
    }
    if (modules.empty() || modules.at(0).at("signature").is_null()) return;
    const Json spec = Json::parse(modules.at(0).at("signature").at("out_spec").get<std::string>());
    const Json& tree = spec.at(1);
    if (!tree.at("context").is_string()) return;
    const Json keys = Json::parse(tree.at("context").get<std::string>(), nullptr, /*allow_exceptions=*/false);
    const bool is_flat =
        std::ranges::all_of(tree.at("children_spec"), [](const Json& child) { return child.at("type").is_null(); });
    if (!is_flat || !keys.is_array() || keys.size() != outputs.size()) return;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (keys[i].is_string() && !keys[i].get<std::string>().empty()) program_.output_names[i] = keys[i];
    }
  }

  const ZipArchive& archive_;
  Program& program_;
  Path model_;
  Variables arguments_;  // of `forward`, flattened
  std::unordered_map<std::string, WeightEntry> weight_entries_;
  std::unordered_map<std::string, const Variable*> state_;  // inputs and weights, by signature name
};

}  // namespace

const Argument* Call::find_argument(std::string_view key) const {
  const auto found = std::ranges::find(arguments, key, &Argument::name);
  return found == arguments.end() ? nullptr : &*found;
}

Program::Program(const ZipArchive& archive) {
  try {
    ArchiveParser(archive, *this).parse();
  } catch (const Json::exception& error) {
    fail(kMalformedFile, "the program in the archive is malformed: {}", error.what());
  } catch (const std::out_of_range&) {
    fail(kMalformedFile, "the program in the archive is malformed: its signature does not match its graph");
  }
}

}  // namespace tensorferry::pt2
