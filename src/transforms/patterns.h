// The pattern groups that only passes and backends use.
#pragma once

#include "rewrite/pattern.h"

namespace tensorferry {

RewritePatterns get_activation_patterns();         // fuses GELU, hard swish and PReLU
RewritePatterns get_layer_norm_patterns();         // fuses layer norms
RewritePatterns get_instance_norm_patterns();      // fuses channels-first instance norms
RewritePatterns get_decomposed_norm_patterns();    // simplifies norms that stay decomposed
RewritePatterns get_slice_pushdown_patterns();     // avoids computing elements that are sliced away
RewritePatterns get_index_sign_patterns();         // removes the wrapping of indices that are never negative
RewritePatterns get_nms_patterns();                // lowers max_output_boxes to the number of boxes that are used
RewritePatterns get_reordering_patterns();         // moves ops to the smaller side of a resize, pool or matmul
RewritePatterns get_trivial_transpose_patterns();  // converts transposes that keep the element order to reshapes
RewritePatterns get_transpose_patterns();          // merges transposes, and the reshapes around one
RewritePatterns get_transpose_sinking_patterns();  // sinks transposes into weights and past reshapes; may raise ranks

}  // namespace tensorferry
