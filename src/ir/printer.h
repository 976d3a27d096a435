// Prints the text form of docs/ir.md:
//
//   x: f32[N,3]
//   %1: f32[N,3] = binary.add x 0.5
//   %2: f32[N,1] = reduce.max %1 {axes=[1]}
//   return %2
#pragma once

#include <string>

#include "ir/graph.h"

namespace tensorferry {

std::string to_string(const Graph& graph);

}  // namespace tensorferry
