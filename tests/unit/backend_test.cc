#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "backends/registry.h"
#include "ir/parser.h"
#include "rewrite/pass_manager.h"
#include "support/error.h"
#include "toy_backend/toy_backend.h"

namespace tensorferry {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Graph parse_single_op(std::string_view op, std::string_view dtype = "f32") {
  return parse_graph(fmt::format("x: {}[2,3]\ny = {}\nreturn y\n", dtype, op));
}

// Returns the error messages.
std::vector<std::string> legalize_for_target(Graph& graph, std::string_view target) {
  Report report;
  PassManager(report).run(graph, create_backend(target)->build_pipeline());
  std::vector<std::string> messages;
  for (const Diagnostic& error : report.errors) {
    EXPECT_EQ(error.code, kIllegalOp);
    messages.push_back(error.message);
  }
  return messages;
}

class ToyBackendTest : public testing::Test {
  ScopedBackendRegistration registration_{"toy", make_backend<toy::ToyBackend>};
};

TEST_F(ToyBackendTest, LowersAndSerializes) {
  Graph graph = parse_single_op("unary.neg x");
  EXPECT_THAT(legalize_for_target(graph, "toy"), IsEmpty());

  OutputFile file(Path(testing::TempDir()) / "toy.ir");
  Diagnostics notes;
  find_backend_for_extension(".ir")->serialize(graph, file, /*quantizes_dynamically=*/false, notes);
  const MappedFile written(file.flush_temporary_file());
  EXPECT_EQ(as_text(written.bytes()), to_string(parse_single_op("binary.mul x -1.0")));
}

TEST_F(ToyBackendTest, RejectsAnUnlistedOpOrKind) {
  Graph softmax = parse_single_op("softmax x {axis=1}");
  EXPECT_THAT(legalize_for_target(softmax, "toy"), ElementsAre("the target toy does not support softmax"));
  Graph sine = parse_single_op("unary.sin x");
  EXPECT_THAT(legalize_for_target(sine, "toy"), ElementsAre("the target toy does not support unary.sin"));
}

TEST_F(ToyBackendTest, RejectsAListedOpThatViolatesARule) {
  Graph graph = parse_single_op("binary.mul x x", "i32");
  EXPECT_THAT(legalize_for_target(graph, "toy"), ElementsAre(HasSubstr("only in float32")));
}

TEST_F(ToyBackendTest, RejectsOptionsOfOtherBackends) {
  EXPECT_THROW(create_backend("toy", {.opset = 17}), UsageError);
  EXPECT_THROW(create_backend("toy", {.nms_plugin = true}), UsageError);
}

TEST(BackendRegistry, SuggestsNames) {
  EXPECT_EQ(find_nearest_backend_name("TFLite"), "litert");
  EXPECT_EQ(find_nearest_backend_name("trt"), "tensorrt");
  EXPECT_EQ(find_nearest_backend_name("tensorrt-8.4"), "tensorrt-8.2");
  EXPECT_EQ(find_nearest_backend_name("trt6"), "tensorrt-7.2");
  EXPECT_THAT(get_alternative_backend_names(*create_backend("tensorrt-8.2")), ElementsAre("tensorrt-8.6", "tensorrt"));
  EXPECT_THAT(get_alternative_backend_names(*create_backend("onnx")), IsEmpty());
}

}  // namespace
}  // namespace tensorferry
