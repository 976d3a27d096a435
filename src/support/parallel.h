#pragma once

#include <cstdint>
#include <functional>

namespace tensorferry {

// Calls `body(begin, end)` on chunks of [0, count), on all cores if the total cost justifies it. `cost` is the number
// of elements that one index touches. An exception from any chunk is rethrown on the calling thread.
void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body);

}  // namespace tensorferry
