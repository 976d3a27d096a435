// A complete backend for an imaginary runtime that only adds, multiplies and takes tanh, and reads the IR's text form.
#pragma once

#include "backends/backend.h"
#include "ir/printer.h"

namespace tensorferry::toy {

inline RewriteResult lower_neg_to_mul(Match<Unary> op, Builder& b) { return b.mul(op[0], -1); }

class ToyBackend final : public Backend {
 public:
  using Backend::Backend;

  std::string_view get_runtime_name() const override { return "Toy"; }
  std::string_view get_format_name() const override { return "IR"; }
  std::string_view get_file_extension() const override { return ".ir"; }

  AllowList get_allowed_ops() const override {
    return AllowList().add_kinds({Unary::kTanh}).add_kinds({Binary::kAdd, Binary::kMul});
  }

  LegalityRules get_legality_rules() const override {
    return {
        make_rule<Unary>(
            "Toy has no negation", [](auto op) { return op->kind == Unary::kNeg; }, PATTERN(lower_neg_to_mul)),
        make_rule<Binary>("Toy computes only in float32", [](auto op) { return op[0]->dtype != DType::f32; }),
    };
  }

  QuantizationScheme get_quantization_scheme() const override { return {}; }

  void serialize(const Graph& graph, OutputFile& file, bool, Diagnostics&) const override {
    const std::string text = to_string(graph);
    file.write(std::as_bytes(std::span(text)));
  }
};

}  // namespace tensorferry::toy
