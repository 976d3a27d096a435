// The Python values that Keras serializes as JSON: layer configs and call arguments.
#pragma once

#include <functional>

#include "rewrite/builder.h"

namespace tensorferry::keras {

struct ConfigValue {
  enum Kind {
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kDict,  // items are sorted by key, the order in which Keras flattens them
    kEllipsis,
    kTensorRef,  // result `output_index` of call `call_index` of the layer named `text`
    kTensor,     // a resolved kTensorRef
  };
  Kind kind = kNone;
  std::string key;  // in the enclosing dict
  double number = 0;
  std::string text;
  std::vector<ConfigValue> items;
  DType dtype = DType::none;  // of a serialized array
  int64_t call_index = 0, output_index = 0;
  Value* value = nullptr;
  Value* mask = nullptr;    // the tensor's Keras mask, which is false at padded steps
  bool is_float16 = false;  // in Keras, by a mixed precision policy; `value` is float32

  static const ConfigValue& get_none();
  static ConfigValue parse_json(std::string_view json);
  static ConfigValue from_tensor(Value* value, Value* mask = nullptr) {
    return {.kind = kTensor, .value = value, .mask = mask};
  }
  static ConfigValue make_list(std::vector<ConfigValue> items) { return {.kind = kList, .items = std::move(items)}; }
  // Parses a list that starts with [layer name, call index, output index].
  static std::optional<ConfigValue> parse_tensor_ref(const ConfigValue& item);

  explicit operator bool() const { return kind != kNone; }
  // These return None for a missing key or index.
  const ConfigValue& operator[](std::string_view name) const;
  const ConfigValue& operator[](size_t index) const;
  bool contains(std::string_view name) const;

  // These throw on a type mismatch, and on None if there is no fallback.
  bool get_bool(bool fallback = false) const;
  double get_float(std::optional<double> fallback = std::nullopt) const;
  int64_t get_int(std::optional<int64_t> fallback = std::nullopt) const;
  std::string get_string(std::optional<std::string_view> fallback = std::nullopt) const;
  // Flattens nested lists of integers.
  Ints get_ints() const;
  // Like get_ints(), but broadcasts a scalar to `count` elements.
  Ints get_ints(int64_t count, std::optional<int64_t> fallback = std::nullopt) const;

  // Recursively collects the values of kind `expected_kind`.
  std::vector<const ConfigValue*> find_all(Kind expected_kind) const;
  void replace_all(Kind expected_kind, const std::function<ConfigValue(const ConfigValue&)>& replace);
  // Returns the promoted dtype of the nested tensors, or DType::none if there are none.
  DType get_tensor_dtype() const;
  // Infers the dtype as NumPy does, but with 32-bit defaults.
  DType infer_dtype() const;
  // Converts nested lists of scalars and tensors to one tensor.
  Value* to_tensor(Builder& b, DType target_dtype) const;
  Value* to_tensor(Builder& b) const { return to_tensor(b, infer_dtype()); }
};

// Returns DType::none for a non-numeric type.
DType to_dtype(std::string_view name);

}  // namespace tensorferry::keras
