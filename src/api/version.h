#pragma once

namespace tensorferry {

inline constexpr const char* kVersion = TENSORFERRY_VERSION;

}  // namespace tensorferry
