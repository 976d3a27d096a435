#include "report/html_report.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "support/strings.h"
#include "verification/result.h"

namespace tensorferry {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kHead =
#include "page.html.inc"
    ;
constexpr std::string_view kScripts[]{
#include "dagre.min.js.inc"
    ,
#include "graph.js.inc"
    ,
#include "page.js.inc"
};

std::string serialize_json(const Json& json) { return json.dump(-1, ' ', true, Json::error_handler_t::replace); }

// Serializes a graph in execution order, each node as [name, op, attributes, type, predecessor indices, constants].
class GraphSerializer {
 public:
  explicit GraphSerializer(const Graph& graph) {
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      indices_[graph.inputs()[i]] = {std::ssize(nodes)};
      add_node(graph.input_names[i], "input", "", {graph.inputs()[i]}, {});
    }
    add_nodes(graph.body());
    Values unimported;
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      Value* output = graph.outputs()[i];
      graph.output_names[i].empty() ? unimported.push_back(output)
                                    : add_node(graph.output_names[i], "output", "", {output}, {output});
    }
    if (!unimported.empty()) add_node("", "not imported", "", {}, unimported);
  }

  Json nodes = Json::array();

 private:
  Ints get_indices(const Values& values) {
    Ints indices;
    for (const Value* value : values) indices.append_range(indices_[value]);
    return indices;
  }

  void add_node(std::string_view name, const std::string& op, const std::string& attributes, const Values& results,
                const Values& operands) {
    std::vector<std::string> types, constants;
    for (const Value* result : results) types.push_back(format_display_type(*result));
    for (const Value* operand : operands) {
      if (operand->constant) constants.push_back(format_display_type(*operand));
    }
    nodes.push_back({name, op, attributes, join(types, ", "), get_indices(operands), join(constants, ", ")});
  }

  // The nodes of a region precede the node that owns it, and its results count as operands of that node.
  void add_nodes(const Region& region) {
    for (const Node* node : region.nodes()) {
      Values operands = node->operands();
      for (const Region* inner : node->regions) {
        for (size_t i = 1; i < inner->parameters.size(); ++i)
          indices_[inner->parameters[i]] = get_indices({operands.at(i + 1)});
        add_nodes(*inner);
        operands.append_range(inner->results());
      }
      for (const Value* result : node->results) indices_[result] = {std::ssize(nodes)};
      add_node(node->source, node->op.get_qualified_name(), node->op.format_attributes(), node->results, operands);
    }
  }

  std::unordered_map<const Value*, Ints> indices_;
};

// In JSON, `<` occurs only in strings, where escaping it prevents it from closing the script element.
std::string escape_for_script(std::string_view json) {
  std::string escaped;
  for (const char c : json) c == '<' ? escaped.append("\\u003c") : escaped.append(1, c);
  return escaped;
}

}  // namespace

void HtmlReport::set_source_graph(const Graph& graph) { source_ = serialize_json(GraphSerializer(graph).nodes); }
void HtmlReport::set_converted_graph(const Graph& graph) { converted_ = serialize_json(GraphSerializer(graph).nodes); }

void HtmlReport::record_step(const RewriteStep& step) {
  if (!step.node || step.node->results.empty()) return;
  const Value* value = step.values->at(0);
  const std::string replacement =
      !value ? "nothing" : (value->producer ? value->producer->op.get_qualified_name() : "a constant or an input");
  const Change change{std::string(step.pattern ? step.pattern->name : step.pass),
                      fmt::format("{} → {}", step.node->op.get_qualified_name(), replacement),
                      std::string(step.pattern ? step.pattern->reason : "")};
  changes_[change].emplace_back(step.node->source);
}

void HtmlReport::write(const std::string& model_name, const std::string& command, const api::CallResult& result) {
  Json changes = Json::array();
  for (const auto& [change, nodes] : changes_)
    changes.push_back(
        {{"pattern", change.pattern}, {"rewrite", change.rewrite}, {"reason", change.reason}, {"nodes", nodes}});
  const std::string data =
      fmt::format(R"({{"name":{},"command":{},"text":{},"result":{},"changes":{},"source":{},"converted":{}}})",
                  serialize_json(model_name), serialize_json(command), serialize_json(result.text), result.json,
                  serialize_json(changes), source_, converted_);
  file_.write(as_bytes(kHead));
  file_.write(as_bytes(R"(<script id="data" type="application/json">)" + escape_for_script(data) + "</script>\n"));
  for (const std::string_view script : kScripts) file_.write(as_bytes(fmt::format("<script>{}</script>\n", script)));
  file_.commit();
}

}  // namespace tensorferry
