// Results as text and as JSON. Each ends with a line break.
#pragma once

#include "tensorferry/results.h"

namespace tensorferry {

enum class ColorMode { kNone, kTerminal };

// A CallResult, or any result of a call that ended early, is rendered as its errors.
std::string to_text(const api::CallResult& result, ColorMode color = ColorMode::kNone);
std::string to_text(const api::InspectionResult& result, ColorMode color = ColorMode::kNone);
std::string to_text(const api::ConversionResult& result, ColorMode color = ColorMode::kNone);
std::string to_text(const api::VerificationResult& result, ColorMode color = ColorMode::kNone);

std::string to_json(const api::CallResult& result);
std::string to_json(const api::InspectionResult& result);
std::string to_json(const api::ConversionResult& result);
std::string to_json(const api::VerificationResult& result);

}  // namespace tensorferry
