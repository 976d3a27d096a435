// The arguments of the typed API. Include <tensorferry/tensorferry.h>, which makes these names members of
// `tensorferry`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#pragma GCC visibility push(default)

namespace tensorferry::api {
inline namespace v0 {

// A serialized model that has no external data files. The caller owns the bytes.
struct ModelBytes {
  const void* data = nullptr;
  std::size_t size = 0;
};

// A path names a model file, a SavedModel directory or a checkpoint prefix.
using ModelSource = std::variant<std::filesystem::path, ModelBytes>;

// A row-major array. The caller owns the elements, and keeps them unchanged until the call returns.
struct ArrayView {
  std::string name;   // of a graph input; if empty, the array's index in its set selects the input
  std::string dtype;  // bool, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32 or f64
  std::vector<std::int64_t> shape;
  const void* data = nullptr;
};

// One array for each graph input, with one or more samples along its leading axis, as in a .npz file.
using ArraySet = std::vector<ArrayView>;

// A path names an image, a .npy or .npz file, or a directory of those. The default, an empty path, has no samples.
using SampleSource = std::variant<std::filesystem::path, std::vector<ArraySet>>;

// A static size, the name of a dynamic dimension, or kUnknownDimension.
using Dimension = std::variant<std::int64_t, std::string>;
inline constexpr std::int64_t kUnknownDimension = -1;

// A graph input, or an intermediate tensor at which to cut the graph.
struct InputSpec {
  std::string name;
  std::optional<std::vector<Dimension>> shape = {};
};

// A tensor to replace with a constant, which is cast to the tensor's element type.
struct ConstantSpec {
  std::string name;
  std::vector<double> values;  // row-major
  std::vector<std::int64_t> shape = {};
};

enum class Layout { kKeep, kNhwc, kNchw };
enum class NmsMode { kExact, kPlugin };
enum class QuantizationMode { kNone, kFp16, kDynamic, kInt8 };
enum class IoType { kFloat, kInt8, kUint8 };

// How messages name an option: as --quantize int8, or as quantize="int8".
enum class MessageSyntax { kCommandLine, kPython };

// Each member is the flag of the same name. A function ignores the groups that do not name it.
struct ConvertOptions {
  // The subgraph, for all functions. An empty member is inferred from the model.
  std::vector<InputSpec> inputs;        // --input
  std::vector<std::string> outputs;     // --output
  std::vector<ConstantSpec> constants;  // --set
  std::string signature;
  std::vector<std::string> tags;  // --tag

  // The target, for convert_model and inspect_model.
  std::string target;  // if empty, convert_model infers it from the output's extension
  std::optional<std::int64_t> opset;
  Layout layout = Layout::kKeep;
  NmsMode nms = NmsMode::kExact;
  bool allow_narrowing = false;
  std::filesystem::path repro;  // where to write a minimal reproducer after a failure

  // For convert_model.
  QuantizationMode quantize = QuantizationMode::kNone;
  SampleSource calibrate;
  IoType io_type = IoType::kFloat;
  std::optional<double> max_error;  // the largest relative RMS error of an output
  bool verify = true;               // false is --no-verify

  // Verification, for convert_model and verify_model.
  double tolerance = 1e-3;
  SampleSource data;  // in place of synthetic inputs
  bool real = false;  // also run both models in the frameworks of the python3 on PATH

  // A float input gets (pixel * image_scale - image_mean) / image_std from the images in `data` and `calibrate`.
  std::optional<double> image_scale;
  std::vector<double> image_mean;  // one value, or one for each channel
  std::vector<double> image_std;
  bool image_bgr = false;

  // For inspect_model.
  bool ir = false;

  // For all functions.
  std::filesystem::path report;  // where to write an HTML report
  MessageSyntax message_syntax = MessageSyntax::kCommandLine;
};

// Receives the current stage and its completed fraction, on the caller's thread. Returning false cancels the call.
using Watcher = std::function<bool(std::string_view stage, double fraction)>;

}  // namespace v0
}  // namespace tensorferry::api

#pragma GCC visibility pop
