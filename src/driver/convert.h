// Runs a validated request. The messages in the results are not rendered yet.
#pragma once

#include "driver/request.h"

namespace tensorferry {

// These throw an Error for a file that cannot be read or written, and a UsageError for invalid options.
api::InspectionResult run_inspection(const Request& request);
api::ConversionResult run_conversion(const Request& request);
api::VerificationResult run_verification(const Request& request);

}  // namespace tensorferry
