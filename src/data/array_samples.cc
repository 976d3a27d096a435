// Samples along the leading axis of NumPy arrays.
#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "data/npy.h"
#include "data/sources.h"
#include "support/error.h"
#include "support/strided.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxSampleCount = INT32_MAX / 16;

bool is_compatible_shape(const Shape& shape, const Ints& dims) {
  return std::ranges::equal(shape, dims, [](const Dim& dim, int64_t size) { return !is_provably_unequal(dim, size); });
}

// An array that is split along axis 0 into the values of one graph input.
struct InputArray {
  NpyArray array;
  DType dtype;
  Ints dims;
  int64_t rows_per_sample = 1;

  int64_t get_sample_count() const { return array.dims().empty() ? 1 : ceil_div(array.dims()[0], rows_per_sample); }
  Tensor operator[](int64_t sample) const {
    // The last batch repeats its own rows.
    const int64_t row_count =
        array.dims().empty() ? 1 : std::min(rows_per_sample, array.dims()[0] - sample * rows_per_sample);
    Tensor stored = array.read_rows(sample * rows_per_sample, row_count);
    Ints indices = iota(rows_per_sample);
    for (int64_t& index : indices) index %= row_count;
    stored = (row_count < rows_per_sample ? gather_tensor(stored, 0, indices) : stored).reshape(dims);
    Tensor converted = stored.cast(dtype);
    require(is_float(dtype) || converted.cast(stored.dtype()).is_bitwise_equal(stored), kInvalidSamples,
            "a sample does not fit its input's type, {}", get_dtype_name(dtype));
    return converted;
  }
};

InputArray bind_array_to_input(const NpyArray& array, const InputSpec& input) {
  const Shape& shape = input.type.shape;
  const Ints& dims = array.dims();
  const auto fail_mismatch = [&](std::string_view advice) {
    fail(kInvalidSamples, "the array is {} and the input {} is {}; {}", format_type({array.dtype(), to_shape(dims)}),
         input.name, format_type(input.type), advice);
  };
  if (is_float(array.dtype()) != is_float(input.type.dtype)) fail_mismatch("save the values as the model takes them");

  InputArray input_array{array, input.type.dtype, dims.empty() ? dims : drop_front(dims, 1)};
  if (is_compatible_shape(shape, input_array.dims)) return input_array;
  // Otherwise axis 0 is the input's batch axis.
  if (!dims.empty() && !shape.empty()) {
    input_array.rows_per_sample = shape[0].is_static() ? std::max<int64_t>(shape[0].value(), 1) : 1;
    input_array.dims.insert(input_array.dims.begin(), input_array.rows_per_sample);
  }
  if (!is_compatible_shape(shape, input_array.dims))
    fail_mismatch("the samples must lie along the leading axis, each in the input's shape");
  if (dims[0] < input_array.rows_per_sample) fail_mismatch("it does not fill one batch");
  return input_array;
}

// The arrays of a .npz file or of a NamedArrays, read on demand.
struct ArrayCollection {
  std::vector<std::string> names;
  std::function<NpyArray(const std::string&)> read;
};

// Matches by the input's name, or else by its index among numpy.savez's unnamed arrays.
std::string find_array_name(const std::vector<std::string>& names, const std::vector<InputSpec>& inputs, size_t index) {
  std::string name = inputs[index].name;
  if (name.ends_with(":0")) name.resize(name.size() - 2);
  std::vector<std::string> candidates{name, name + ":0", fmt::format("arr_{}", index)};
  if (inputs.size() == 1) candidates.insert(candidates.end(), {"calibration", "x"});
  if (const auto found = std::ranges::find_first_of(candidates, names); found != candidates.end()) return *found;
  if (inputs.size() == 1 && names.size() == 1) return names[0];
  fail(kInvalidSamples, "no array is named after the input {}; the arrays are {}", inputs[index].name,
       join(names, ", "));
}

// Each set has an array for each input. There are several if numpy.savez(file, *samples) wrote them for one input.
using ArraySets = std::vector<std::vector<InputArray>>;

ArraySets bind_arrays(const ArrayCollection& arrays, const std::vector<InputSpec>& inputs) {
  ArraySets sets(1);
  for (const auto [i, input] : std::views::enumerate(inputs))
    sets[0].push_back(bind_array_to_input(arrays.read(find_array_name(arrays.names, inputs, i)), input));
  if (find_array_name(arrays.names, inputs, 0) != "arr_0") return sets;
  const std::set names(std::from_range, arrays.names);
  for (size_t i = inputs.size(); names.contains(fmt::format("arr_{}", i)); ++i) {
    try {
      require(inputs.size() == 1, kInvalidSamples, "the model has no input for it");
      sets.push_back({bind_array_to_input(arrays.read(fmt::format("arr_{}", i)), inputs[0])});
    } catch (const Error& error) {
      fail(error.code(), "arr_{} would be ignored, so name the arrays after the inputs: {}", i, error.what());
    }
  }
  return sets;
}

ArraySets bind_file(const Path& path, const std::vector<InputSpec>& inputs) {
  const auto file = std::make_shared<const MappedFile>(path);
  if (is_npy(as_text(file->bytes()))) {
    require(inputs.size() == 1, kInvalidSamples, "the model has {} inputs; save a .npz with an array named after each",
            inputs.size());
    return {{bind_array_to_input(NpyArray({file->bytes(), file}), inputs[0])}};
  }
  const ZipArchive archive(file);
  std::vector<std::string> names;
  for (const std::string& member : archive.names()) names.push_back(member.substr(0, member.rfind(".npy")));
  const auto read_member = [&](const std::string& name) {
    return NpyArray(archive.read(archive.contains(name + ".npy") ? name + ".npy" : name));
  };
  return bind_arrays({names, read_member}, inputs);
}

// An array with one sample is broadcast to all samples.
int64_t get_common_sample_count(const std::vector<InputArray>& input_arrays, const std::vector<InputSpec>& inputs) {
  const auto longest = std::ranges::max_element(input_arrays, {}, &InputArray::get_sample_count);
  for (size_t i = 0; i < input_arrays.size(); ++i) {
    if (is_one_of(input_arrays[i].get_sample_count(), 1, longest->get_sample_count())) continue;
    fail(kInvalidSamples, "there are {} samples for {} and {} for {}", longest->get_sample_count(),
         inputs[longest - input_arrays.begin()].name, input_arrays[i].get_sample_count(), inputs[i].name);
  }
  return longest->get_sample_count();
}

}  // namespace

SampleSource make_array_source(const std::vector<Path>& files, const std::vector<NamedArrays>& arrays,
                               const std::vector<InputSpec>& inputs) {
  const auto by_first_sample = std::make_shared<std::map<int64_t, std::vector<InputArray>>>();
  int64_t count = 0;
  const auto add_samples = [&](const std::string& origin, const std::function<ArraySets()>& bind) {
    try {
      for (const std::vector<InputArray>& input_arrays : bind()) {
        (*by_first_sample)[count] = input_arrays;
        count = checked_add(count, get_common_sample_count(input_arrays, inputs));
      }
      require(count <= kMaxSampleCount, kLimitExceeded, "there are too many samples: {}; the limit is {}", count,
              kMaxSampleCount);
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", origin, error.what());
    }
  };
  for (const Path& path : files) add_samples(path.string(), [&] { return bind_file(path, inputs); });
  for (const auto [index, named] : std::views::enumerate(arrays)) {
    const ArrayCollection collection{std::views::keys(named) | std::ranges::to<std::vector>(),
                                     [&](const std::string& name) { return named.at(name); }};
    add_samples(fmt::format("sample set {}", index), [&] { return bind_arrays(collection, inputs); });
  }
  const auto read = [by_first_sample](int64_t index) {
    const auto& [first, input_arrays] = *std::prev(by_first_sample->upper_bound(index));
    Tensors sample;
    for (const InputArray& input_array : input_arrays)
      sample.push_back(input_array[input_array.get_sample_count() == 1 ? 0 : index - first]);
    return sample;
  };
  return {count, read, fmt::format("{} sample{}", count, count == 1 ? "" : "s")};
}

}  // namespace tensorferry
