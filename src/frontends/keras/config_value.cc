#include "frontends/keras/config_value.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "decompositions/numpy.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

using Json = nlohmann::json;

constexpr int kMaxNestingDepth = 200;
constexpr double kMaxInteger = 0x1p62;

// Python's json module writes Infinity and NaN literals, which are invalid JSON.
std::string escape_non_finite_floats(std::string_view json) {
  std::string result;
  bool in_string = false;
  for (size_t i = 0; i < json.size();) {
    size_t length = in_string && json[i] == '\\' ? 2 : 1;
    std::string_view token = json.substr(i, length);
    if (json[i] == '"') in_string = !in_string;
    for (const std::string_view literal : {"-Infinity", "Infinity", "NaN"}) {
      if (in_string || !json.substr(i).starts_with(literal)) continue;
      result += fmt::format(R"({{"class_name":"__float__","config":"{}"}})", literal);
      length = literal.size();
      token = {};
    }
    result += token;
    i += length;
  }
  return result;
}

// Keras serializes non-JSON types as a dict with a class_name entry.
ConfigValue unwrap_serialized_object(ConfigValue dict) {
  const std::string& name = dict["class_name"].text;
  const ConfigValue& config = dict["config"];
  if (name == "__float__") return {.kind = ConfigValue::kFloat, .number = std::strtod(config.text.c_str(), nullptr)};
  if (name == "__ellipsis__") return {ConfigValue::kEllipsis};
  if (name == "__slice__") return config;
  if (name == "__keras_tensor__") return ConfigValue::parse_tensor_ref(config["keras_history"]).value_or(dict);
  if (name != "__tuple__" && name != "TensorShape" && name != "__numpy__" && name != "__tensor__") return dict;
  ConfigValue content = dict.contains("items") ? dict["items"] : (config.contains("value") ? config["value"] : config);
  content.dtype = to_dtype(config["dtype"].text);
  return content;
}

ConfigValue to_config_value(const Json& json, int depth) {
  require(depth < kMaxNestingDepth, kLimitExceeded, "the model config is nested more than {} levels deep",
          kMaxNestingDepth);
  if (json.is_null()) return {};
  if (json.is_boolean()) return {.kind = ConfigValue::kBool, .number = json.get<bool>() ? 1.0 : 0.0};
  if (json.is_number())
    return {.kind = json.is_number_float() ? ConfigValue::kFloat : ConfigValue::kInt, .number = json};
  if (json.is_string()) return {.kind = ConfigValue::kString, .text = json};
  ConfigValue item{json.is_object() ? ConfigValue::kDict : ConfigValue::kList};
  item.items.reserve(json.size());
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    item.items.push_back(to_config_value(*entry, depth + 1));
    if (json.is_object()) item.items.back().key = entry.key();
  }
  return json.is_object() ? unwrap_serialized_object(std::move(item)) : std::move(item);
}

[[noreturn]] void fail_type_mismatch(const ConfigValue& item, std::string_view expected_kind) {
  fail(kInvalidAttribute, "{} must be {}", item.key.empty() ? "an argument" : item.key, expected_kind);
}

bool is_number(const ConfigValue& item) {
  return is_one_of(item.kind, ConfigValue::kBool, ConfigValue::kInt, ConfigValue::kFloat);
}

}  // namespace

const ConfigValue& ConfigValue::get_none() {
  static const ConfigValue item;
  return item;
}

ConfigValue ConfigValue::parse_json(std::string_view json) {
  const Json parsed = Json::parse(escape_non_finite_floats(json), nullptr, false);
  require(!parsed.is_discarded(), kMalformedFile, "the model config is not valid JSON");
  return to_config_value(parsed, 0);
}

std::optional<ConfigValue> ConfigValue::parse_tensor_ref(const ConfigValue& item) {
  if (item.kind != kList || item[0].kind != kString || item[1].kind != kInt || item[2].kind != kInt) return {};
  return ConfigValue{.kind = kTensorRef,
                     .key = item.key,
                     .text = item[0].text,
                     .call_index = item[1].get_int(),
                     .output_index = item[2].get_int()};
}

const ConfigValue& ConfigValue::operator[](std::string_view name) const {
  const auto found = std::ranges::find(items, name, &ConfigValue::key);
  return found == items.end() ? get_none() : *found;
}

const ConfigValue& ConfigValue::operator[](size_t index) const {
  return index < items.size() ? items[index] : get_none();
}

bool ConfigValue::contains(std::string_view name) const { return &(*this)[name] != &get_none(); }

bool ConfigValue::get_bool(bool fallback) const { return get_float(fallback ? 1 : 0) != 0; }

double ConfigValue::get_float(std::optional<double> fallback) const {
  if (kind == kNone && fallback) return *fallback;
  if (value && value->constant && value->constant.size() == 1) return value->constant.to_double();
  if (!is_number(*this)) fail_type_mismatch(*this, "a constant scalar");
  return number;
}

int64_t ConfigValue::get_int(std::optional<int64_t> fallback) const {
  if (kind == kNone && fallback) return *fallback;
  const double parsed_value = get_float();
  if (parsed_value != std::trunc(parsed_value)) fail_type_mismatch(*this, "an integer");
  return static_cast<int64_t>(std::clamp(parsed_value, -kMaxInteger, kMaxInteger));
}

std::string ConfigValue::get_string(std::optional<std::string_view> fallback) const {
  if (kind == kNone && fallback) return std::string(*fallback);
  if (kind != kString) fail_type_mismatch(*this, "a string");
  return text;
}

Ints ConfigValue::get_ints() const {
  if (value) return value->get_constant_ints(key.empty() ? "an argument" : key);
  if (kind != kList) return {get_int()};
  Ints numbers;
  for (const ConfigValue& item : items) numbers.append_range(item.get_ints());
  return numbers;
}

Ints ConfigValue::get_ints(int64_t count, std::optional<int64_t> fallback) const {
  const Ints parsed_value = kind == kNone ? Ints{get_int(fallback)} : get_ints();
  if (parsed_value.size() != 1 && std::ssize(parsed_value) != count)
    fail_type_mismatch(*this, fmt::format("1 or {} integers", count));
  return parsed_value.size() == 1 ? Ints(std::max<int64_t>(count, 0), parsed_value[0]) : parsed_value;
}

std::vector<const ConfigValue*> ConfigValue::find_all(Kind expected_kind) const {
  if (kind == expected_kind) return {this};
  std::vector<const ConfigValue*> found;
  for (const ConfigValue& item : items) found.append_range(item.find_all(expected_kind));
  return found;
}

void ConfigValue::replace_all(Kind expected_kind, const std::function<ConfigValue(const ConfigValue&)>& replace) {
  if (kind != expected_kind) {
    for (ConfigValue& item : items) item.replace_all(expected_kind, replace);
    return;
  }
  ConfigValue replacement = replace(*this);
  replacement.key = key;
  *this = std::move(replacement);
}

DType ConfigValue::get_tensor_dtype() const {
  DType widest = DType::none;
  for (const ConfigValue* item : find_all(kTensor)) widest = promote_types(widest, item->value->dtype);
  return widest;
}

DType ConfigValue::infer_dtype() const {
  const DType operand_dtype = get_tensor_dtype();
  if (!is_float(operand_dtype) && !find_all(kFloat).empty()) return DType::f32;
  if (operand_dtype != DType::none) return operand_dtype;
  if (dtype != DType::none) return is_float(dtype) ? DType::f32 : dtype;
  return find_all(kBool).empty() ? DType::i32 : DType::boolean;
}

Value* ConfigValue::to_tensor(Builder& b, DType target_dtype) const {
  if (value) return b.cast(value, target_dtype);
  if (is_number(*this)) return b.scalar(target_dtype, number);
  if (kind != kList) fail_type_mismatch(*this, "a tensor, a scalar or a list");
  if (std::ranges::all_of(items, is_number)) {
    std::vector<double> numbers;
    for (const ConfigValue& item : items) numbers.push_back(item.number);
    return b.constant(Tensor::from_doubles(numbers, target_dtype));
  }
  Values rows;
  for (const ConfigValue& item : items) rows.push_back(item.to_tensor(b, target_dtype));
  return b.stack(rows, 0);
}

DType to_dtype(std::string_view name) {
  static constexpr std::pair<std::string_view, DType> kNames[]{
      {"bool", DType::boolean}, {"int8", DType::i8},       {"uint8", DType::u8},    {"int16", DType::i16},
      {"uint16", DType::u16},   {"int32", DType::i32},     {"uint32", DType::u32},  {"int64", DType::i64},
      {"uint64", DType::u64},   {"bfloat16", DType::bf16}, {"float16", DType::f16}, {"float32", DType::f32},
      {"float64", DType::f64},
  };
  const auto* found = std::ranges::find(kNames, name, [](const auto& entry) { return entry.first; });
  return found == std::end(kNames) ? DType::none : found->second;
}

}  // namespace tensorferry::keras
