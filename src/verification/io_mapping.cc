#include "verification/io_mapping.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "quantization/integer_io.h"
#include "support/error.h"
#include "support/strided.h"
#include "support/strings.h"
#include "verification/distance.h"

namespace tensorferry {
namespace {

// Removes the prefixes, suffixes, punctuation and case that converters change.
std::string normalize_name(std::string_view name) {
  if (name.ends_with(":0")) name.remove_suffix(2);
  if (constexpr std::string_view kPrefix = "serving_default_"; name.starts_with(kPrefix))
    name.remove_prefix(kPrefix.size());
  std::string normalized = to_lower(name);
  std::erase_if(normalized, [](unsigned char c) { return c < 128 && std::isalnum(c) == 0; });
  return normalized;
}

std::optional<int64_t> find_name(const std::string& name, const std::vector<std::string>& others) {
  auto found = std::ranges::find(others, name);
  if (found == others.end() && std::ranges::count(others, normalize_name(name), normalize_name) == 1)
    found = std::ranges::find(others, normalize_name(name), normalize_name);
  return found == others.end() ? std::nullopt : std::optional(found - others.begin());
}

// The channel axis of each input and then each output, as inferred from the graph's convolutions.
class ChannelLayouts {
 public:
  explicit ChannelLayouts(const Graph& graph)
      : to_last_(compute_interface_permutations(graph, true)),
        to_first_(compute_interface_permutations(graph, false)) {}

  // The permutation from an input or output of this graph to one of `other`, if both layouts are known.
  std::optional<Ints> find_permutation(size_t io_index, const ChannelLayouts& other, size_t other_io_index) const {
    const auto is_last = is_channels_last(io_index);
    const auto is_other_last = other.is_channels_last(other_io_index);
    if (!is_last || !is_other_last) return std::nullopt;
    return is_last == is_other_last ? iota(std::ssize(to_last_[io_index]))
                                    : (*is_other_last ? to_last_ : to_first_)[io_index];
  }

 private:
  std::optional<bool> is_channels_last(size_t io_index) const {
    if (!std::ranges::is_sorted(to_last_[io_index])) return false;
    return std::ranges::is_sorted(to_first_[io_index]) ? std::nullopt : std::optional(true);
  }

  Permutations to_last_, to_first_;
};

// The permutations under which the most static dimensions of the two shapes are equal, and none differs.
std::vector<Ints> find_compatible_permutations(const Shape& source, const Shape& converted,
                                               const std::optional<Ints>& inferred) {
  std::vector<Ints> best;
  int64_t max_equal_count = 0;
  for (const Ints& permutation :
       source.size() == converted.size() ? get_layout_permutations(std::ssize(source)) : Permutations()) {
    const Shape permuted = select_elements(source, permutation);
    int64_t equal_count = 0;
    for (size_t axis = 0; axis < permuted.size() && equal_count >= 0; ++axis) {
      if (permuted[axis].is_static() && converted[axis].is_static())
        equal_count = permuted[axis] == converted[axis] ? equal_count + 1 : -1;
    }
    if (equal_count >= 0 && permutation == inferred) return {permutation};
    if (equal_count > max_equal_count) best.clear();
    if (equal_count >= max_equal_count) best.push_back(permutation);
    max_equal_count = std::max(max_equal_count, equal_count);
  }
  return best;
}

}  // namespace

Tensor transpose_if_needed(const Tensor& x, const Ints& permutation) {
  return std::ranges::is_sorted(permutation) || x.rank() != std::ssize(permutation)
             ? x
             : transpose_tensor(x.materialize(), permutation);
}

bool contains_all_names(const std::vector<std::string>& names, const std::vector<std::string>& others) {
  return std::ranges::all_of(names, [&](const std::string& name) { return find_name(name, others).has_value(); });
}

std::vector<Ints> get_layout_permutations(int64_t rank) {
  if (rank < 3) return {iota(rank)};
  if (rank == 3) return {iota(rank), make_move_axis_permutation(rank, 1, -1)};
  return {iota(rank), make_move_axis_permutation(rank, 1, -1), make_move_axis_permutation(rank, -1, 1)};
}

IoMapping IoMapping::make_positional(const Graph& source, const Graph& converted, const Permutations& permutations) {
  const int64_t inputs = std::ssize(source.inputs());
  require(std::ssize(converted.inputs()) == inputs && converted.outputs().size() == source.outputs().size(),
          kInterfaceMismatch, "the converted model has {} inputs and {} outputs; expected {} and {}",
          converted.inputs().size(), converted.outputs().size(), inputs, source.outputs().size());
  const auto get_permutation = [&](int64_t io_index) {
    return permutations.empty() ? Ints() : permutations.at(io_index);
  };
  IoMapping mapping(source, converted);
  for (int64_t i = 0; i < inputs; ++i) mapping.inputs_.push_back({i, get_permutation(i)});
  for (int64_t i = 0; i < std::ssize(source.outputs()); ++i)
    mapping.outputs_.push_back({{i, get_permutation(inputs + i)}});
  return mapping;
}

std::vector<IoMapping> IoMapping::infer_candidates(const Graph& source, const Graph& converted,
                                                   const std::vector<ConstantRequest>& constants) {
  const ChannelLayouts source_layouts(source);
  const ChannelLayouts converted_layouts(converted);
  const auto constant_names =
      constants | std::views::transform(&ConstantRequest::name) | std::ranges::to<std::vector>();
  Ints unnamed = iota(std::ssize(source.inputs()));
  for (const std::string& name : converted.input_names) std::erase(unnamed, find_name(name, source.input_names));

  std::vector<IoMapping> mappings(1, IoMapping(source, converted));
  for (size_t k = 0; k < converted.inputs().size(); ++k) {
    const std::string& name = converted.input_names[k];
    const auto find_permutations = [&](int64_t i) {
      return find_compatible_permutations(source.inputs()[i]->shape, converted.inputs()[k]->shape,
                                          source_layouts.find_permutation(i, converted_layouts, k));
    };
    if (const auto constant = find_name(name, constant_names)) {
      for (IoMapping& mapping : mappings) mapping.inputs_.push_back({-1, {}, constants[*constant].value});
      continue;
    }
    const auto first_compatible =
        std::ranges::find_if(unnamed, [&](int64_t i) { return !find_permutations(i).empty(); });
    const int64_t index =
        find_name(name, source.input_names).value_or(first_compatible == unnamed.end() ? -1 : *first_compatible);
    const std::vector<Ints> permutations = index < 0 ? Permutations() : find_permutations(index);
    if (permutations.empty()) {
      fail(kInterfaceMismatch,
           "the converted model's input {}: {} matches no input of the source; give it a constant value with "
           "<option:set>",
           name, format_type(*converted.inputs()[k]));
    }
    std::erase(unnamed, index);
    // A converter applies the same layout change to all inputs.
    mappings.resize(std::max(mappings.size(), permutations.size()), IoMapping(mappings[0]));
    for (size_t g = 0; g < mappings.size(); ++g)
      mappings[g].inputs_.push_back({index, permutations[g < permutations.size() ? g : 0]});
  }

  if (converted.outputs().size() < source.outputs().size()) {
    fail(kInterfaceMismatch,
         "the source has the outputs {}, and the converted model only {}; select those to compare with <option:output>",
         join(source.output_names, ", "), join(converted.output_names, ", "));
  }
  const bool keeps_names = contains_all_names(source.output_names, converted.output_names);
  std::vector<std::vector<Binding>> outputs(source.outputs().size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Ints all = iota(std::ssize(converted.outputs()));
    for (const int64_t k : keeps_names ? Ints{*find_name(source.output_names[i], converted.output_names)} : all) {
      const auto inferred =
          source_layouts.find_permutation(source.inputs().size() + i, converted_layouts, converted.inputs().size() + k);
      for (const Ints& permutation :
           inferred ? Permutations{*inferred} : get_layout_permutations(source.outputs()[i]->rank()))
        outputs[i].push_back({k, permutation});
    }
  }
  for (IoMapping& mapping : mappings) {
    mapping.outputs_ = outputs;
    mapping.is_inferred_ = true;
  }
  return mappings;
}

std::vector<Shape> IoMapping::get_required_input_shapes() const {
  std::vector<Shape> shapes(source_->inputs().size());
  for (size_t k = 0; is_inferred_ && k < inputs_.size(); ++k) {
    if (inputs_[k].index >= 0)
      shapes[inputs_[k].index] =
          select_elements(converted_->inputs()[k]->shape, invert_permutation(inputs_[k].permutation));
  }
  return shapes;
}

Tensors IoMapping::map_inputs(const Tensors& source_inputs) const {
  Tensors inputs;
  for (size_t k = 0; k < inputs_.size(); ++k) {
    const Binding& binding = inputs_[k];
    const Value& input = *converted_->inputs()[k];
    Tensor x =
        binding.constant ? binding.constant : transpose_if_needed(source_inputs[binding.index], binding.permutation);
    if (binding.constant && input.size() == x.size()) x = x.reshape(to_ints(input.shape));
    const auto may_equal = [](const Dim& dim, int64_t size) { return !is_provably_unequal(dim, size); };
    if (!std::ranges::equal(input.shape, x.dims(), may_equal)) {
      fail(kInterfaceMismatch, "input {} is {}, but the source's is {}", converted_->input_names[k], format_type(input),
           format_type(ValueInfo::from_constant(x)));
    }
    inputs.push_back(x);
  }
  inputs = quantize_inputs(*converted_, inputs);
  for (size_t k = 0; k < inputs.size(); ++k) inputs[k] = inputs[k].cast(converted_->inputs()[k]->dtype);
  return inputs;
}

Tensors IoMapping::map_outputs(const Tensors& converted_outputs, const Tensors& expected, Remarks& remarks) const {
  struct Candidate {
    double distance;
    size_t output;
    const Binding* binding;
    Tensor value;
  };
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Tensors typed =
        dequantize_outputs(*converted_, converted_outputs, Tensors(converted_outputs.size(), expected[i]));
    for (const Binding& binding : outputs_[i]) {
      const Tensor y = transpose_if_needed(typed.at(binding.index), invert_permutation(binding.permutation));
      candidates.push_back({is_inferred_ ? compute_distance(expected[i], y).value : 0, i, &binding, y});
    }
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::distance);
  Tensors outputs(expected.size());
  Ints taken;
  const auto add_permutation_remark = [&](const Ints& permutation, const std::string& name) {
    if (is_inferred_ && !std::ranges::is_sorted(permutation))
      remarks.add(
          fmt::format("the converted model transposes {} with the permutation {}", name, to_string(permutation)));
  };
  for (const Binding& binding : inputs_)
    add_permutation_remark(binding.permutation, binding.constant ? "" : source_->input_names[binding.index]);
  for (const auto& [distance, i, binding, value] : candidates) {
    const bool has_choice = outputs_[i].front().index != outputs_[i].back().index;
    if (outputs[i] || (has_choice && contains(taken, binding->index))) continue;
    outputs[i] = value;
    taken.push_back(binding->index);
    add_permutation_remark(binding->permutation, source_->output_names[i]);
    if (has_choice)
      remarks.add(
          fmt::format("{} corresponds to {}", converted_->output_names[binding->index], source_->output_names[i]));
  }
  return outputs;
}

}  // namespace tensorferry
