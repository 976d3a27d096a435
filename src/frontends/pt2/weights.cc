#include "frontends/pt2/weights.h"

#include <algorithm>

#include "support/error.h"
#include "support/strided.h"

namespace tensorferry::pt2 {
namespace {

// The maximum number of elements that zero strides may add.
constexpr int64_t kMaxRepeatedElements = 1 << 24;

struct StridedCopy final : LazyTensor {
  StridedCopy(Tensor storage, Ints dims, StridedLayout placement)
      : storage(std::move(storage)), dims(std::move(dims)), placement(std::move(placement)) {}
  Tensor compute() const override { return read_strided(dims, storage.materialize(), placement); }

  Tensor storage;
  Ints dims;
  StridedLayout placement;
};

bool has_negative(const Ints& numbers) {
  return std::ranges::any_of(numbers, [](int64_t number) { return number < 0; });
}

}  // namespace

Tensor WeightEntry::read_tensor(const ZipArchive& archive) const {
  if (is_pickled)
    fail(kUnsupportedFormat, "the weight {} is a pickled Tensor subclass; pickles are never loaded", name);
  if (dtype == DType::none) fail(kUnsupportedType, "the weight {} has an unsupported element type", name);
  const int64_t span = compute_storage_size(dims, strides, offset);
  if (span == 0) return Tensor::allocate(dtype, dims);
  const SharedBytes storage = archive.read(member);
  if (storage.bytes.empty())
    fail(kMalformedFile, "the weight {} was saved without its data; it may be a fake or meta tensor", name);
  const int64_t width = get_element_size(dtype);
  if (checked_mul(span, width) > std::ssize(storage.bytes))
    fail(kMalformedFile, "the weight {} extends past its storage of {} bytes", name, storage.bytes.size());
  const Bytes bytes = storage.bytes.subspan(offset * width, (span - offset) * width);
  if (is_row_major(compute_layout(dims, strides).value())) return Tensor::make_view(dtype, dims, bytes, storage.owner);
  if (product(dims) > span + kMaxRepeatedElements)
    fail(kLimitExceeded, "the weight {} expands {} stored elements to {}; save a contiguous tensor", name, span,
         product(dims));
  const Tensor flat = Tensor::make_view(dtype, {span - offset}, bytes, storage.owner);
  return Tensor::make_lazy(dtype, dims, std::make_shared<const StridedCopy>(flat, dims, StridedLayout{strides}));
}

std::optional<Ints> compute_layout(const Ints& dims, const Ints& strides) {
  if (dims.size() != strides.size() || has_negative(dims) || has_negative(strides)) return std::nullopt;
  Ints runs;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) continue;
    int64_t length = dims[axis];
    if (!runs.empty() && runs.back() == checked_mul(length, strides[axis])) {
      length = checked_mul(length, runs[runs.size() - 2]);
      runs.resize(runs.size() - 2);
    }
    runs.insert(runs.end(), {length, strides[axis]});
  }
  return runs;
}

bool is_row_major(const Ints& layout) { return layout.empty() || (layout.size() == 2 && layout[1] == 1); }

int64_t compute_storage_size(const Ints& dims, const Ints& strides, int64_t offset) {
  if (dims.size() != strides.size() || has_negative(dims) || has_negative(strides) || offset < 0)
    fail(kMalformedFile, "invalid tensor layout: shape {}, strides {}, offset {}", to_string(dims), to_string(strides),
         offset);
  if (product(dims) == 0) return 0;
  int64_t last = offset;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    last = checked_add(last, checked_mul(dims[axis] - 1, strides[axis]));
  return checked_add(last, 1);
}

}  // namespace tensorferry::pt2
