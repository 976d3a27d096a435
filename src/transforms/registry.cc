#include "transforms/registry.h"

#include "transforms/passes.h"
#include "transforms/patterns.h"

namespace tensorferry {
namespace {

Pass make_padding_pass(std::string_view name, bool includes_outputs) {
  return {name, [=](Graph& graph, PassContext& context) { pad_dynamic_dims(graph, context, includes_outputs); }};
}

Pass make_interface_layout_pass(std::string_view name, bool channels_last) {
  return {name, [=](Graph& graph, PassContext& context) {
            transpose_interface(graph, compute_interface_permutations(graph, channels_last), context.report.notes);
          }};
}

}  // namespace

Pipeline get_transform_passes() {
  const auto is_pinned = [](const Node&) { return false; };
  return {make_pattern_pass("fold", {}),
          {"remove_dropout", remove_dropout, get_dropout_patterns()},
          make_simplify_pass(),
          make_padding_pass("pad_dynamic_dims", /*includes_outputs=*/false),
          make_padding_pass("pad_dynamic_outputs", /*includes_outputs=*/true),
          {"batch_nms", batch_nms},
          make_horizontal_fusion_pass(),
          make_interface_layout_pass("make_interface_channels_last", /*channels_last=*/true),
          make_interface_layout_pass("make_interface_channels_first", /*channels_last=*/false),
          {"optimize_layout", [=](Graph& graph, PassContext& context) { optimize_layout(graph, context, is_pinned); },
           get_transpose_sinking_patterns()},
          make_pattern_pass("remove_trivial_transposes", get_trivial_transpose_patterns()),
          make_pattern_pass("fuse_instance_norms", get_instance_norm_patterns()),
          make_pattern_pass("simplify_decomposed_norms", get_decomposed_norm_patterns())};
}

}  // namespace tensorferry
