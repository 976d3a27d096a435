#include "support/parallel.h"

#include <algorithm>
#include <exception>

namespace tensorferry {

void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body) {
  constexpr int64_t kElementsPerTask = 1 << 17;
  const int64_t chunk = std::max<int64_t>(kElementsPerTask / std::max<int64_t>(cost, 1), 1);
  if (count < 4 * chunk) return body(0, count);
  // An exception may not leave its thread, and any allocation can throw one.
  std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic)
  for (int64_t begin = 0; begin < count; begin += chunk) {
    try {
      body(begin, std::min(begin + chunk, count));
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tensorferry
