// Optimizations of float models for XNNPACK, LiteRT's CPU delegate. They expect the NHWC layout.
#pragma once

#include "rewrite/pass.h"

namespace tensorferry {

// Rewrites convolutions and pooling to shapes for which XNNPACK has fast kernels.
RewritePatterns get_xnnpack_window_patterns();
// Decomposes the data movement ops that XNNPACK lacks, since LiteRT's builtin kernels for them are slow.
RewritePatterns get_xnnpack_data_movement_patterns();

// Corrects the kernels that mishandle extreme inputs, where such an input can reach them. Takes any layout.
void guard_xnnpack_kernels(Graph& graph, PassContext& context);

}  // namespace tensorferry
