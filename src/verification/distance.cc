#include "verification/distance.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tensorferry {
namespace {

constexpr double kMinMagnitude = 1e-6;
constexpr int64_t kMaxRowCount = 20'000;
// A channel's scale is 1 to 2 times this multiple of its magnitude, and at most the tensor's magnitude.
constexpr double kChannelSlack = 5;
// A channel counts as at least this fraction of the tensor's magnitude, or of 1 if that is smaller.
constexpr double kMinChannelFraction = 1e-3;
// A channel with fewer elements may be near zero by chance.
constexpr int64_t kMinChannelSize = 16;
// A mask value is below -kMinMask, and larger in magnitude than all other elements by the factor kMaskRatio.
constexpr double kMinMask = 4096;
constexpr double kMaskRatio = 512;

// Float32 tensors may be large, so they are not converted to double.
template <class F>
auto visit_elements(const Tensor& tensor, DType dtype, F f) {
  const Tensor elements = tensor.materialize().cast(dtype == DType::f32 ? dtype : DType::f64);
  return dtype == DType::f32 ? f(std::span(elements.data<float>(), elements.size()))
                             : f(std::span(elements.data<double>(), elements.size()));
}

double compute_absolute_error(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a - b) ? std::abs(a - b) : INFINITY;
}

// Negative elements above this magnitude are mask values.
template <class T>
double find_mask_threshold(std::span<const T> elements) {
  double largest = 0;
  for (const double x : elements)
    largest = x > -kMinMask && std::abs(x) > largest && x < INFINITY ? std::abs(x) : largest;
  return std::max(kMinMask, kMaskRatio * largest);
}

// Calls `visit(offset, index)` for each row along the last axis. `index` has an entry for each of the other axes.
template <class Visit>
void for_each_row(const Ints& dims, Visit visit) {
  Ints index(dims.size() - 1, 0);
  for (int64_t offset = 0, size = product(dims); offset < size; offset += dims.back()) {
    visit(offset, index);
    for (int64_t axis = std::ssize(index) - 1; axis >= 0 && ++index[axis] == dims[axis]; --axis) index[axis] = 0;
  }
}

// The scale of each element of a float tensor, as a level: the scale is the tensor's magnitude divided by 2^level.
template <class T>
class ChannelScales {
 public:
  ChannelScales(std::span<const T> elements, Ints dims, Arithmetic arithmetic)
      : numbers_(elements), dims_(std::move(dims)), mask_threshold_(find_mask_threshold(elements)) {
    std::erase(dims_, 1);
    if (dims_.empty() || elements.empty()) dims_ = {std::ssize(elements)};
    std::vector<std::vector<double>> magnitudes;
    for (const int64_t length : dims_) magnitudes.emplace_back(length, 0.0);
    for_each_row(dims_, [&](int64_t offset, const Ints& index) {
      const T* row = elements.data() + offset;
      double* columns = magnitudes.back().data();
      double largest = 0;
      for (int64_t i = 0, length = dims_.back(); i < length; ++i) {
        const double x = row[i] > -mask_threshold_ && row[i] < INFINITY ? std::abs(row[i]) : 0;
        columns[i] = x > columns[i] ? x : columns[i];
        largest = x > largest ? x : largest;
      }
      for (size_t axis = 0; axis < index.size(); ++axis)
        magnitudes[axis][index[axis]] = std::max(magnitudes[axis][index[axis]], largest);
      magnitude_ = std::max(magnitude_, largest);
    });
    for (const std::vector<double>& channels : magnitudes) levels_.push_back(compute_levels(channels, arithmetic));
  }

  // Calls `visit(offset, level, scale)` for each element. A mask value is its own scale.
  template <class Visit>
  void for_each_element(Visit visit) const {
    std::vector<double> scales{magnitude_};
    while (scales.back() > kMinMagnitude) scales.push_back(scales.back() / 2);
    for_each_row(dims_, [&](int64_t offset, const Ints& index) {
      int row_level = 0;
      for (size_t axis = 0; axis < index.size(); ++axis) row_level = std::max(row_level, levels_[axis][index[axis]]);
      const T* row = numbers_.data() + offset;
      const int* columns = levels_.back().data();
      for (int64_t i = 0, length = dims_.back(); i < length; ++i) {
        const int level = columns[i] > row_level ? columns[i] : row_level;
        if (row[i] <= -mask_threshold_ && std::isfinite(row[i]))
          visit(offset + i, 0, -static_cast<double>(row[i]));
        else
          visit(offset + i, level, scales[level]);
      }
    });
  }

 private:
  std::vector<int> compute_levels(const std::vector<double>& channels, Arithmetic arithmetic) const {
    double floor = std::max(kMinChannelFraction * std::min(magnitude_, 1.0), kMinMagnitude);
    if (std::ssize(numbers_) < kMinChannelSize * std::ssize(channels)) {
      std::vector<double> nonzero = channels;
      std::erase(nonzero, 0.0);
      const auto median = nonzero.begin() + std::ssize(nonzero) / 2;
      std::ranges::nth_element(nonzero, median);
      if (!nonzero.empty()) floor = std::max(floor, *median * (arithmetic == Arithmetic::kFloat32 ? 2e-3 : 1));
    }
    std::vector<int> levels;
    for (const double channel : channels)
      levels.push_back(std::max(0, std::ilogb(magnitude_ / std::max(channel, floor) / kChannelSlack)));
    return levels;
  }

  std::span<const T> numbers_;
  Ints dims_;
  double mask_threshold_;
  double magnitude_ = kMinMagnitude;
  std::vector<std::vector<int>> levels_;  // by axis and index
};

using Row = std::vector<double>;

// The scale of each element: 1 for integers.
Tensor compute_scales(const Tensor& tensor, Arithmetic arithmetic) {
  Tensor scales = Tensor::make_splat(DType::f64, tensor.dims(), 1);
  if (!is_float(tensor.dtype())) return scales;
  visit_elements(tensor, tensor.dtype(), [&](auto elements) {
    ChannelScales(elements, tensor.dims(), arithmetic).for_each_element([&](int64_t i, int /*level*/, double scale) {
      scales.mutable_data<double>()[i] = scale;
    });
  });
  return scales;
}

// Concatenates `columns` along the last axis, into `count` rows.
std::vector<Row> to_rows(const Tensors& columns, int64_t count) {
  std::vector<Row> rows(count);
  for (const Tensor& column : columns) {
    const std::vector<double> elements = column.to_double_vector();
    for (int64_t i = 0; i < column.size(); ++i) rows[i / (column.size() / count)].push_back(elements[i]);
  }
  return rows;
}

}  // namespace

double compute_magnitude(const Tensor& tensor) {
  return visit_elements(tensor, tensor.dtype(), [](auto elements) {
    const double mask_threshold = find_mask_threshold(elements);
    double largest = kMinMagnitude;
    for (const double x : elements)
      largest = std::abs(x) > largest && x > -mask_threshold && x < INFINITY ? std::abs(x) : largest;
    return largest;
  });
}

Distance compute_distance(const Tensor& expected, const Tensor& actual, Arithmetic arithmetic) {
  if (expected.dims() != actual.dims()) return {Distance::kShapeMismatch, INFINITY};
  if (!is_float(expected.dtype())) {
    // As int64, since a double would hide a difference in the low bits of a large value.
    const bool is_exact = !is_float(actual.dtype());
    const auto count_differing = [](const auto& a, const auto& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(), std::not_equal_to());
    };
    const double count = is_exact ? count_differing(expected.to_int_vector(), actual.to_int_vector())
                                  : count_differing(expected.to_double_vector(), actual.to_double_vector());
    return {Distance::kDifferingValues, count / static_cast<double>(std::max<int64_t>(expected.size(), 1))};
  }
  std::vector<double> errors(1, 0.0);
  visit_elements(expected, expected.dtype(), [&](auto expected_elements) {
    visit_elements(actual, expected.dtype(), [&](auto actual_elements) {
      ChannelScales(expected_elements, expected.dims(), arithmetic)
          .for_each_element([&](int64_t i, int level, double scale) {
            if (expected_elements.data()[i] == actual_elements.data()[i]) return;
            if (level >= std::ssize(errors)) errors.resize(level + 1);
            errors[level] =
                std::max(errors[level], compute_absolute_error(expected_elements[i], actual_elements[i]) / scale);
          });
    });
  });
  return {Distance::kRelativeError, std::ranges::max(errors), errors};
}

Distance compute_row_distance(const Tensors& expected, const Tensors& actual, double tolerance, Arithmetic arithmetic) {
  const auto have_equal_leading_dims = [&](int64_t axes) {
    return std::ranges::all_of(expected, [&](const Tensor& x) {
      return x.rank() >= axes && slice_vector(x.dims(), 0, axes) == slice_vector(expected[0].dims(), 0, axes);
    });
  };
  const bool has_batch =
      have_equal_leading_dims(2) && (expected.size() > 1 || expected[0].rank() > 2 || expected[0].dim(0) == 1);
  if (!have_equal_leading_dims(1) || !std::ranges::equal(expected, actual, {}, &Tensor::dims, &Tensor::dims))
    return {Distance::kShapeMismatch, INFINITY};
  const int64_t length = expected[0].dim(has_batch ? 1 : 0);
  const int64_t count = length * (has_batch ? expected[0].dim(0) : 1);
  if (count == 0 || length > kMaxRowCount) return {Distance::kUnmatchedRows, count == 0 ? 0 : INFINITY};

  Tensors scales;
  for (const Tensor& column : expected) scales.push_back(compute_scales(column, arithmetic));
  const std::vector<Row> row_scales = to_rows(scales, count);
  const std::vector<Row> expected_rows = to_rows(expected, count);
  std::vector<Row> actual_rows = to_rows(actual, count);
  double unmatched = 0;
  for (int64_t i = 0; i < count; ++i) {
    const std::span candidates(actual_rows.begin() + i / length * length, length);
    const auto match = std::ranges::find_if(candidates, [&](const Row& row) {
      size_t field = 0;
      while (field < row.size() &&
             compute_absolute_error(row[field], expected_rows[i][field]) <= tolerance * row_scales[i][field])
        ++field;
      return field == expected_rows[i].size();
    });
    if (match == candidates.end())
      ++unmatched;
    else
      match->clear();
  }
  return {Distance::kUnmatchedRows, unmatched / static_cast<double>(count)};
}

bool is_non_degenerate(const Tensor& output) {
  return visit_elements(output, output.dtype(), [&](auto elements) {
    if (elements.size() == 1) return std::isfinite(elements[0]) && elements[0] != 0;
    return std::ranges::any_of(elements, [&](double x) { return std::isfinite(x) && x != elements[0]; });
  });
}

}  // namespace tensorferry
