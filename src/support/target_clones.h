#pragma once

// Also compiles a function for AVX2, and dispatches at load time. The results are bit-identical.
#if defined(__x86_64__) && !defined(__clang__)
#define TENSORFERRY_WIDE_VECTORS __attribute__((target_clones("avx2", "default"), flatten))
#else
#define TENSORFERRY_WIDE_VECTORS
#endif
