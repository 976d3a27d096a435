// The interface of a conversion target. Code outside src/backends uses a target only through it.
#pragma once

#include <string>

#include "backends/legality.h"
#include "frontends/model.h"
#include "quantization/scheme.h"

namespace tensorferry {

struct BackendOptions {
  std::optional<int64_t> opset;  // the backend's default if empty
  bool nms_plugin = false;
  bool allow_narrowing = false;  // to 32 bits, even where value range analysis cannot prove it exact
};

class Backend {
 public:
  Backend(std::string_view name, const BackendOptions& options) : name_(name), options_(options) {}
  virtual ~Backend() = default;

  // The value of the option `target`.
  const std::string& get_name() const { return name_; }
  const BackendOptions& get_options() const { return options_; }
  // Backends that share a runtime are suggested as alternatives to each other.
  virtual std::string_view get_runtime_name() const = 0;
  // As `Model::get_format_name` returns it for a serialized file.
  virtual std::string_view get_format_name() const = 0;
  virtual std::string_view get_file_extension() const = 0;
  // Whether to suggest this backend for an unknown target `name`, whose nearest registered name is `nearest_name`.
  virtual bool matches_informal_name(std::string_view /*name*/, std::string_view /*nearest_name*/) const {
    return false;
  }

  // Throws a UsageError for options that do not apply to this backend.
  virtual void validate_options() const;

  // A node is legal if its op is in the allow list and it violates no rule.
  virtual AllowList get_allowed_ops() const = 0;
  // In the order in which their lowerings are tried.
  virtual LegalityRules get_legality_rules() const { return {}; }
  // Legalizes and optimizes one simplified graph, and reports the nodes that remain illegal as errors.
  virtual Pipeline build_pipeline() const;
  virtual QuantizationScheme get_quantization_scheme() const = 0;

  // Writes a legal graph. With `quantizes_dynamically`, ops with int8 weights may quantize their inputs at run time.
  virtual void serialize(const Graph& graph, OutputFile& file, bool quantizes_dynamically,
                         Diagnostics& notes) const = 0;
  // The shell command that compiles `file`, which holds `graph`. Empty if the runtime loads the file directly.
  virtual std::string format_build_command(const Graph& /*graph*/, const Path& /*file*/) const { return {}; }
  // If `extension` belongs to a file of this runtime that no backend writes, says what to write instead.
  virtual std::string explain_unsupported_extension(std::string_view /*extension*/) const { return {}; }

  // What the runtime would reject or miscompute in `source` without conversion. `errors` are those of the conversion.
  virtual Diagnostics audit_source(const Model& /*source*/, const Selection&, const Diagnostics& /*errors*/) const {
    return {};
  }

  // Whether the runtime computes a quantized source in float, so that rounding differences may exceed any tolerance.
  virtual bool dequantizes_source() const { return false; }
  // Whether the runtime would quantize float activations at run time in a model that was imported with `report`.
  virtual bool has_dynamic_quantization(const Graph&, const Report& /*report*/) const { return false; }
  // Inserts that quantization, which the file does not show, into a graph for verification.
  virtual void simulate_dynamic_quantization(Graph&) const {}

 protected:
  // Whether the options of these names apply.
  virtual bool has_opset() const { return false; }
  virtual bool has_nms_plugin() const { return false; }

 private:
  std::string name_;
  BackendOptions options_;
};

}  // namespace tensorferry
