// TensorRT's whole-graph passes. `version` is as in versions.h.
#pragma once

#include "rewrite/pass.h"

namespace tensorferry::tensorrt {

// Unrolls loops whose carried shapes change and whose condition is a constant in each iteration.
Pass make_loop_unrolling_pass();

// Replaces each NMS by NVIDIA's plugin, and notes how their results differ.
void use_nms_plugin(Graph& graph, int version, PassContext& context);

// Reports where narrowing may change results: as errors, or as notes with `allow_narrowing`. Runs before lowering.
Pass make_narrowing_check_pass(int version, bool allow_narrowing);

// The element type in which TensorRT stores `dtype`.
DType get_storage_type(DType dtype, int version);

// Gives each tensor its storage type. Arithmetic on narrow integers must be lowered already.
void convert_to_storage_types(Graph& graph, int version, PassContext& context);

// Makes the edits that canonicalization would undo, and notes what may still fail to build.
void apply_parser_workarounds(Graph& graph, int version, PassContext& context);

}  // namespace tensorferry::tensorrt
