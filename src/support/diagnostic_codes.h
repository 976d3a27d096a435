// The codes that several layers report. A code that one layer alone reports is declared there. docs/diagnostics.md
// lists them all, and users' scripts rely on their names.
#pragma once

#include <string_view>

namespace tensorferry {

struct DiagnosticCode {
  std::string_view name;
  bool operator==(const DiagnosticCode&) const = default;
};

// Files.
inline constexpr DiagnosticCode kIoError{"io-error"};                      // missing, unreadable or unwritable
inline constexpr DiagnosticCode kUnsupportedFormat{"unsupported-format"};  // a kind or version of file that is not read
inline constexpr DiagnosticCode kMalformedFile{"malformed-file"};          // corrupt, truncated or inconsistent
inline constexpr DiagnosticCode kChecksumMismatch{"checksum-mismatch"};
inline constexpr DiagnosticCode kUnsafePath{"unsafe-path"};  // leaves the model's directory

// Nodes.
inline constexpr DiagnosticCode kInvalidOperand{"invalid-operand"};      // count, type, shape or value breaks the spec
inline constexpr DiagnosticCode kInvalidAttribute{"invalid-attribute"};  // missing, or its value breaks the spec
inline constexpr DiagnosticCode kUnsupportedOp{"unsupported-op"};        // no importer for this op type or layer class
inline constexpr DiagnosticCode kUnsupportedFeature{"unsupported-feature"};  // a valid attribute or form of a known op
inline constexpr DiagnosticCode kUnsupportedType{"unsupported-type"};        // strings, complex numbers, resources
inline constexpr DiagnosticCode kNonConstantOperand{"non-constant-operand"};
inline constexpr DiagnosticCode kStaticShapeRequired{"static-shape-required"};
inline constexpr DiagnosticCode kMissingInputShape{"missing-input-shape"};
inline constexpr DiagnosticCode kIllegalOp{"illegal-op"};  // the target does not accept it, and no lowering applies

// Options and data.
inline constexpr DiagnosticCode kInvalidOption{"invalid-option"};
inline constexpr DiagnosticCode kUnknownTensor{"unknown-tensor"};
inline constexpr DiagnosticCode kInvalidSamples{"invalid-samples"};

// Resources, and bugs.
inline constexpr DiagnosticCode kLimitExceeded{"limit-exceeded"};
inline constexpr DiagnosticCode kOutOfMemory{"out-of-memory"};
inline constexpr DiagnosticCode kInternalError{"internal-error"};

// Notes.
inline constexpr DiagnosticCode kTrainingOpRemoved{"training-op-removed"};
inline constexpr DiagnosticCode kBatchStatistics{"batch-statistics"};  // a batch norm in training mode is kept as such
inline constexpr DiagnosticCode kInterfaceChanged{
    "interface-changed"};  // an input or output is added, removed or retyped
inline constexpr DiagnosticCode kStateReset{"state-reset"};
inline constexpr DiagnosticCode kPrecisionChanged{"precision-changed"};
inline constexpr DiagnosticCode kAssumption{"assumption"};  // the source leaves a choice open, such as a signature
inline constexpr DiagnosticCode kPerformance{"performance"};

}  // namespace tensorferry
