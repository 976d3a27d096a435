#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "support/diagnostic_codes.h"

namespace tensorferry {

enum class Severity { kNote, kError };

struct Diagnostic {
  DiagnosticCode code;
  Severity severity;
  std::string message;             // names options as in support/option_spelling.h
  std::vector<std::string> nodes;  // by their names in the source model
};

// Diagnostics of one severity, in the order of emission. Those with equal messages are merged.
class Diagnostics {
 public:
  Diagnostics() = default;
  explicit Diagnostics(Severity severity) : severity_(severity) {}

  void add(DiagnosticCode code, std::string_view message, std::string_view node = {});
  bool empty() const { return list_.empty(); }
  auto begin() const { return list_.begin(); }
  auto end() const { return list_.end(); }

 private:
  Severity severity_ = Severity::kError;
  std::vector<Diagnostic> list_;
};

// What importing and converting a model has found.
struct Report {
  std::string producer;                  // the tool that wrote the model, if the file names it
  Diagnostics notes{Severity::kNote};    // changes that the user should know of
  Diagnostics errors{Severity::kError};  // reasons why the model cannot be converted

  std::map<std::string, int64_t> source_ops;  // op counts, by the source format's op names
  std::vector<std::string> likely_outputs;    // if the file declares no outputs; the most likely first
  bool has_dynamic_quantization = false;      // the source has ops with dynamic range quantization
};

}  // namespace tensorferry
