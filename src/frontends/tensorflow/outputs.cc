#include "frontends/tensorflow/outputs.h"

#include <algorithm>
#include <set>

#include "frontends/tensorflow/library.h"
#include "frontends/unsupported_files.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry::tf {
namespace {

using VertexMask = std::vector<bool>;
using VertexPredicate = std::function<bool(int index)>;

bool starts_with_any(std::string_view op, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return op.starts_with(prefix); });
}

bool contains_any(std::string_view name, std::initializer_list<std::string_view> substrings) {
  return std::ranges::any_of(substrings, [&](std::string_view substring) { return name.contains(substring); });
}

// Whether an unused op of this type is a side effect or dead code, and therefore not a graph output.
bool is_non_output_op(std::string_view op) {
  return updates_variable(op) || op.ends_with("Summary") ||
         starts_with_any(op, {"NoOp", "Assert", "Const", "Placeholder", "Switch", "Save", "Restore", "Queue", "Print",
                              "MakeIterator", "Iterator", "Var", "IsVariable", "MergeV2", "ReadVariableOp"});
}

class OutputSearch {
 public:
  explicit OutputSearch(const Body& body) : body_(body), users_(body.vertices.size()) {
    for (int index = 0; index < std::ssize(body.vertices); ++index) {
      for (const Edge input : body.vertices[index].inputs) users_[input.vertex].push_back(index);
    }
  }

  // The outputs of an inference graph are the nodes that depend on an input and have no users.
  std::vector<int> find_inference_outputs(const std::vector<Edge>& sources) const {
    const VertexMask depends_on_input = mark_descendants(std::set(sources.begin(), sources.end()));
    const auto candidates =
        find_vertices([&](int i) { return depends_on_input[i] && is_unused(i) && !is_non_output_op(get_op(i)); });
    // A loop has an Exit for every loop variable, including unused ones.
    const auto non_exits = filter_indices(candidates, [&](int i) { return get_op(i) != "Exit"; });
    return non_exits.empty() ? candidates : non_exits;
  }

  // The outputs of a training graph are the last nodes that depend on the weights but not on the labels.
  std::vector<int> find_training_predictions(const std::vector<Edge>& sources) const {
    const VertexMask gradient =
        mark_descendants(find_vertices([&](int i) { return is_gradient(body_.vertices[i].name()); }));
    const VertexMask depends_on_weights =
        mark_descendants(find_vertices([&](int i) { return starts_with_any(get_op(i), {"Variable", "VarHandleOp"}); }));
    const std::set<Edge> weighted_op_ancestors = collect_ancestor_edges(
        [&](int i) { return depends_on_weights[i] && !gradient[i] && is_weighted_op(get_op(i)); });
    std::set<Edge> features;
    std::set<Edge> labels;
    for (const Edge source : sources) (weighted_op_ancestors.contains(source) ? features : labels).insert(source);
    const VertexMask depends_on_input = mark_descendants(features);
    const VertexMask depends_on_labels = mark_descendants(labels);
    const std::set<Edge> loss_ancestors =
        collect_ancestor_edges([&](int i) { return depends_on_labels[i] && !gradient[i]; });
    const std::set<Edge> side_effect_ancestors =
        collect_ancestor_edges([&](int i) { return is_non_output_op(get_op(i)) && get_op(i) != "Switch"; });
    const auto is_prediction = [&](int i) {
      return depends_on_input[i] && depends_on_weights[i] && !depends_on_labels[i] && !gradient[i] &&
             !is_non_output_op(get_op(i)) && !starts_with_any(get_op(i), {"Shape", "Size", "Rank"}) &&
             (loss_ancestors.contains({i}) || !side_effect_ancestors.contains({i}));
    };
    const std::set<Edge> prediction_ancestors = collect_ancestor_edges(is_prediction);
    const auto candidates = find_vertices([&](int i) {
      return is_prediction(i) && body_.vertices[i].context == body_.get_root_context() &&
             !prediction_ancestors.contains({i});
    });
    const auto unused =
        filter_indices(candidates, [&](int i) { return is_unused(i) && get_op(i) != "Exit" && get_op(i) != "Merge"; });
    return unused.empty() ? candidates : unused;
  }

  // Sort keys, in order: not a loss or metric, follows a weighted op, produces scores or classes, has an output-like
  // name.
  std::vector<int> rank_candidates(std::vector<int> nodes) const {
    const VertexMask follows_weighted_op =
        mark_descendants(find_vertices([&](int i) { return is_weighted_op(get_op(i)); }));
    std::ranges::stable_sort(nodes, std::greater(), [&](int i) {
      const std::string name = to_lower(body_.vertices[i].name());
      const std::string_view defining_op = body_[body_.skip_identities({i})].op();
      return std::tuple(!contains_any(name, {"loss", "entropy", "cost", "accuracy", "metric"}),
                        bool{follows_weighted_op[i]},
                        starts_with_any(defining_op, {"Softmax", "Sigmoid", "ArgMax", "TopK"}),
                        contains_any(name, {"output", "pred", "prob", "logit", "score", "detection"}));
    });
    return nodes;
  }

 private:
  // tf.gradients creates all its nodes in a name scope that starts with `gradients`.
  static bool is_gradient(const std::string& name) { return ("/" + name).contains("/gradients"); }
  static bool is_weighted_op(std::string_view op) {
    return starts_with_any(op, {"Conv", "DepthwiseConv", "MatMul", "BatchMatMul", "Einsum", "BlockLSTM"});
  }
  static std::vector<int> filter_indices(std::vector<int> indices, const VertexPredicate& predicate) {
    std::erase_if(indices, std::not_fn(predicate));
    return indices;
  }

  std::string_view get_op(int index) const { return body_.vertices[index].op(); }
  bool is_unused(int index) const {
    return !body_.vertices[index].has_users && body_.vertices[index].context == body_.get_root_context();
  }

  std::vector<int> find_vertices(const VertexPredicate& predicate) const {
    const Ints all = iota(std::ssize(body_.vertices));
    return filter_indices({all.begin(), all.end()}, predicate);
  }

  VertexMask mark_descendants(std::vector<int> worklist) const {
    VertexMask reached(body_.vertices.size());
    while (!worklist.empty()) {
      const int index = worklist.back();
      worklist.pop_back();
      if (!reached[index]) worklist.append_range(users_[index]);
      reached[index] = true;
    }
    return reached;
  }

  VertexMask mark_descendants(const std::set<Edge>& edges) const {
    return mark_descendants(find_vertices([&](int i) {
      return std::ranges::any_of(body_.vertices[i].inputs, [&](Edge input) { return edges.contains(input); });
    }));
  }

  std::set<Edge> collect_ancestor_edges(const VertexPredicate& predicate) const {
    std::vector<Edge> candidates;
    for (const int index : find_vertices(predicate)) candidates.append_range(body_.vertices[index].inputs);
    const std::vector<Edge> edges = body_.collect_dependencies(candidates);
    return {edges.begin(), edges.end()};
  }

  const Body& body_;
  std::vector<std::vector<int>> users_;
};

}  // namespace

std::vector<std::string> find_outputs(const Body& body, const std::vector<Edge>& sources,
                                      std::vector<std::string>& ranked_names) {
  require(!body.find_edge("saver_filename") || !body.find_edge("StatefulPartitionedCall"), kUnsupportedFormat,
          "the SavedModel has no signature to convert; save it with tf.saved_model.save(model, path, signatures=...)");
  const OutputSearch search(body);
  const bool is_training =
      std::ranges::any_of(body.vertices, [](const Vertex& vertex) { return vertex.op().contains("Apply"); });
  const std::vector<int> found =
      is_training ? search.find_training_predictions(sources) : search.find_inference_outputs(sources);
  require(!found.empty(), kUnknownTensor, "cannot infer the graph's outputs; specify one with <option:output>");
  const auto get_names = [&](const std::vector<int>& nodes) {
    std::vector<std::string> names;
    for (const int index : nodes) names.push_back(body.vertices[index].name());
    return names;
  };
  ranked_names = get_names(search.rank_candidates(found));
  if (is_training && ranked_names.size() > 1) {
    throw AmbiguousOutputError(kInvalidOption,
                               "the training graph has several candidate outputs: " + join(ranked_names, ", "), "",
                               {ranked_names[0]});
  }
  return get_names(found);
}

}  // namespace tensorferry::tf
