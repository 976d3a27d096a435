// Checks that docs/ops.md matches the code. To regenerate it, run the unit tests with UPDATE_DOCS=1.
#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "backends/registry.h"
#include "frontends/keras/read.h"
#include "frontends/onnx/node.h"
#include "frontends/pt2/pt2.h"
#include "frontends/tensorflow/node.h"
#include "frontends/tflite/node.h"
#include "support/option_spelling.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

constexpr size_t kLineWidth = 120;

std::string format_name_list(const std::vector<std::string>& names) {
  std::vector<std::string> lines{""};
  for (const std::string& name : names) {
    if (lines.back().size() + name.size() + 3 > kLineWidth) lines.emplace_back();
    lines.back() += (lines.back().empty() ? "`" : " `") + name + "`";
  }
  return join(lines, "\n") + "\n";
}

// One row for each legality rule without a lowering.
std::string format_rejection_table() {
  std::vector<std::string_view> reasons;
  std::map<std::string_view, std::vector<std::string>> targets_by_reason;
  for (const BackendPtr& backend : get_backends()) {
    for (const LegalityRule& rule : backend->get_legality_rules()) {
      if (rule.lowering.apply) continue;
      std::vector<std::string>& targets = targets_by_reason[rule.reason];
      if (targets.empty()) reasons.push_back(rule.reason);
      if (!std::ranges::contains(targets, backend->get_name())) targets.push_back(backend->get_name());
    }
  }
  std::string table = "| Reason | Targets |\n|---|---|\n";
  for (const std::string_view reason : reasons) {
    table += "| " + render_options(reason, OptionSpelling::kCommandLine) + " | " +
             join(targets_by_reason[reason], ", ") + " |\n";
  }
  return table;
}

std::string generate_ops_page() {
  std::string page = R"(# Supported ops

This page is generated from the code by `UPDATE_DOCS=1 build/bin/unit_tests`. Each op is imported according to its
specification, and a form of it that cannot be converted is rejected by name. To test one model, run
`tensorferry inspect MODEL --target TARGET`.
)";
  const std::pair<std::string, std::vector<std::string>> formats[]{
      {"TensorFlow", tf::get_supported_op_names()}, {"ONNX", onnx::get_supported_op_names()},
      {"TFLite", tflite::get_supported_op_names()}, {"PyTorch", pt2::get_supported_op_names()},
      {"Keras", keras::get_supported_op_names()},
  };
  for (const auto& [format, names] : formats)
    page += "\n## " + format + " (" + std::to_string(names.size()) + ")\n\n" + format_name_list(names);
  page += R"(
## Unsupported cases by target

Any of these ops converts for any target: an op that the target lacks is lowered to ops that it has. The cases below have
no lowering, and are rejected with the code `illegal-op`.

)";
  return page + format_rejection_table();
}

TEST(Docs, OpsPageMatchesTheCode) {
  const std::string path = TENSORFERRY_SOURCE_DIR "/docs/ops.md";
  if (std::getenv("UPDATE_DOCS")) std::ofstream(path) << generate_ops_page();
  std::ifstream file(path);
  EXPECT_EQ(std::string(std::istreambuf_iterator<char>(file), {}), generate_ops_page());
}

}  // namespace
}  // namespace tensorferry
