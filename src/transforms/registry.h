#pragma once

#include "rewrite/pass.h"

namespace tensorferry {

// The target-independent passes, with every pattern of this directory, for tensorferry-opt.
Pipeline get_transform_passes();

}  // namespace tensorferry
