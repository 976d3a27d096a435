#include "transforms/passes.h"
#include "transforms/patterns.h"
#include "transforms/quantized.h"

namespace tensorferry {

RewritePatterns get_canonicalization_patterns() {
  return concat_vectors(get_reshape_patterns(), get_weight_folding_patterns());
}

Pass make_simplify_pass() {
  RewritePatterns patterns;
  for (const auto get_patterns :
       {get_arithmetic_patterns, get_activation_patterns, get_layer_norm_patterns, get_data_movement_patterns,
        get_canonicalization_patterns, get_indexing_patterns, get_fusion_patterns, get_if_patterns, get_loop_patterns,
        get_slice_pushdown_patterns, get_reordering_patterns, get_index_sign_patterns, get_nms_patterns,
        get_qdq_patterns}) {
    patterns.append_range(get_patterns());
  }
  return make_pattern_pass("simplify", patterns);
}

}  // namespace tensorferry
