// The frontend for PyTorch programs written by torch.export.save.
#pragma once

#include <string>
#include <vector>

namespace tensorferry {

class ImportContext;

bool is_pt2(std::string_view bytes);
void read_pt2(ImportContext& context);

namespace pt2 {

// Sorted. A name without a namespace is an ATen op, and covers its overloads and in-place variants.
std::vector<std::string> get_supported_op_names();

}  // namespace pt2
}  // namespace tensorferry
