#include "support/strided.h"

#include <algorithm>
#include <cstring>

#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kTileSize = 32;
constexpr int64_t kBlockSize = 4;

// Moves an element without assuming alignment, so mapped weights need no copy first.
template <size_t kSize>
struct ElementBytes {
  std::byte bytes[kSize];
};

template <class F>
void dispatch_element_size(DType dtype, F f) {
  switch (get_element_size(dtype)) {
    case 1: return f(ElementBytes<1>{});
    case 2: return f(ElementBytes<2>{});
    case 4: return f(ElementBytes<4>{});
    case 8: return f(ElementBytes<8>{});
    default: return;
  }
}

// Transposes a 4x4 block of 32-bit elements with vector shuffles.
void transpose_block(const ElementBytes<4>* from, int64_t from_stride, ElementBytes<4>* to, int64_t to_stride) {
  using Vector = uint32_t __attribute__((vector_size(16)));
  const auto row = [=](int64_t i) {
    Vector elements;
    std::memcpy(&elements, from + i * from_stride, sizeof elements);
    return elements;
  };
  const auto put = [=](int64_t i, Vector elements) { std::memcpy(to + i * to_stride, &elements, sizeof elements); };
  const auto front = [](Vector a, Vector b) -> Vector { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto back = [](Vector a, Vector b) -> Vector { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const Vector mixed[]{front(row(0), row(2)), front(row(1), row(3)), back(row(0), row(2)), back(row(1), row(3))};
  for (int64_t i = 0; i < kBlockSize; i += 2) {
    put(i, front(mixed[i], mixed[i + 1]));
    put(i + 1, back(mixed[i], mixed[i + 1]));
  }
}

template <class T>
void transpose_tile(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int64_t columns) {
  const int64_t even_rows = rows - rows % kBlockSize;
  const int64_t even_columns = sizeof(T) == 4 ? columns - columns % kBlockSize : 0;
  if constexpr (sizeof(T) == 4) {
    for (int64_t c = 0; c < even_columns; c += kBlockSize) {
      for (int64_t r = 0; r < even_rows; r += kBlockSize)
        transpose_block(from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
    }
  }
  for (int64_t c = 0; c < columns; ++c) {
    for (int64_t r = c < even_columns ? even_rows : 0; r < rows; ++r) to[c * to_stride + r] = from[r * from_stride + c];
  }
}

// Swaps the last two axes of [batch, rows, columns] in tiles that stay in cache.
template <class T>
void transpose_planes(const T* from, T* to, int64_t batch, int64_t rows, int64_t columns) {
  const int64_t bands = ceil_div(columns, kTileSize);
  parallel_for(batch * bands, rows * kTileSize, [=](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t plane = task / bands * rows * columns;
      const int64_t left = task % bands * kTileSize;
      for (int64_t top = 0; top < rows; top += kTileSize) {
        transpose_tile(from + plane + top * columns + left, columns, to + plane + left * rows + top, rows,
                       std::min(kTileSize, rows - top), std::min(kTileSize, columns - left));
      }
    }
  });
}

}  // namespace

RowIterator::RowIterator(const Ints& dims, const std::vector<Ints>& strides) : strides_(strides.size()) {
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) continue;
    bool merges = !dims_.empty();
    for (size_t k = 0; merges && k < strides.size(); ++k) merges = strides_[k].back() == strides[k][axis] * dims[axis];
    if (merges) {
      dims_.back() *= dims[axis];
    } else {
      dims_.push_back(dims[axis]);
    }
    for (size_t k = 0; k < strides.size(); ++k) {
      if (merges) strides_[k].pop_back();
      strides_[k].push_back(strides[k][axis]);
    }
  }
  if (dims_.empty()) {
    dims_ = {1};
    strides_.assign(strides.size(), {1});
  }
}

void RowIterator::run(const std::function<void(const int64_t*)>& row, bool in_parallel) const {
  if (product(dims_) == 0) return;
  const int64_t outer_rank = std::ssize(dims_) - 1;
  const auto walk = [&](int64_t begin, int64_t end) {
    Ints index(outer_rank);
    Ints offsets(strides_.size());
    const auto advance = [&](int64_t axis, int64_t by) {
      index[axis] += by;
      for (size_t k = 0; k < offsets.size(); ++k) offsets[k] += by * strides_[k][axis];
    };
    for (int64_t axis = outer_rank - 1, rest = begin; axis >= 0; rest /= dims_[axis--])
      advance(axis, rest % dims_[axis]);
    for (int64_t i = begin; i < end; ++i) {
      row(offsets.data());
      int64_t axis = outer_rank - 1;
      for (; axis >= 0 && index[axis] + 1 == dims_[axis]; --axis) advance(axis, -index[axis]);
      if (axis >= 0) advance(axis, 1);
    }
  };
  const int64_t rows = product(dims_) / row_length();
  in_parallel ? parallel_for(rows, row_length(), walk) : walk(0, rows);
}

Ints compute_broadcast_strides(const Ints& dims, int64_t rank) {
  Ints strides = compute_row_major_strides(dims);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) strides[axis] = 0;
  }
  return concat_vectors(Ints(rank - dims.size()), strides);
}

void copy_strided(const Ints& dims, const Tensor& from, const StridedLayout& source, Tensor& to,
                  const StridedLayout& destination) {
  const RowIterator walk(dims, {source.strides, destination.strides});
  dispatch_element_size(from.dtype(), [&]<class T>(T) {
    walk.run(
        [&, length = walk.row_length(), read = walk.get_stride(0), write = walk.get_stride(1)](const int64_t* offsets) {
          const T* in = from.data<T>() + source.offset + offsets[0];
          T* out = to.mutable_data<T>() + destination.offset + offsets[1];
          if (read == 1 && write == 1) {
            std::copy_n(in, length, out);
          } else {
            for (int64_t i = 0; i < length; ++i) out[i * write] = in[i * read];
          }
        });
  });
}

Tensor read_strided(const Ints& dims, const Tensor& from, const StridedLayout& source) {
  Tensor box = Tensor::allocate(from.dtype(), dims);
  copy_strided(dims, from, source, box, {compute_row_major_strides(dims)});
  return box;
}

Tensor transpose_tensor(const Tensor& x, const Ints& permutation) {
  const Ints dims = select_elements(x.dims(), permutation);
  if (permutation == iota(x.rank()) || x.size() == 0) return x.reshape(dims);

  // Most permutations keep some leading axes and rotate the rest, which is a batch of matrix transposes.
  int64_t kept = 0;
  while (permutation[kept] == kept) ++kept;
  const int64_t split = permutation[kept];
  if (drop_front(permutation, kept) != concat_vectors(iota(split, x.rank()), iota(kept, split))) {
    return read_strided(dims, x, {select_elements(compute_row_major_strides(x.dims()), permutation)});
  }
  Tensor result = Tensor::allocate(x.dtype(), dims);
  dispatch_element_size(x.dtype(), [&]<class T>(T) {
    transpose_planes(x.data<T>(), result.mutable_data<T>(), product(slice_vector(x.dims(), 0, kept)),
                     product(slice_vector(x.dims(), kept, split)), product(drop_front(x.dims(), split)));
  });
  return result;
}

Tensor gather_tensor(const Tensor& x, int64_t axis, const Ints& indices) {
  const AxisSplit in(x.dims(), axis);
  for (const int64_t index : indices) {
    if (index < 0 || index >= in.length)
      fail(kInvalidOperand, "index {} is out of range for a dimension of {}", index, in.length);
  }
  Ints dims = x.dims();
  dims[axis] = std::ssize(indices);
  Tensor result = Tensor::allocate(x.dtype(), dims);
  dispatch_element_size(x.dtype(), [&]<class T>(T) {
    T* out = result.mutable_data<T>();
    for (int64_t o = 0; o < in.outer; ++o) {
      const T* block = x.data<T>() + o * in.length * in.inner;
      if (in.inner == 1) {
        for (const int64_t index : indices) *out++ = block[index];
      } else {
        for (const int64_t index : indices) out = std::copy_n(block + index * in.inner, in.inner, out);
      }
    }
  });
  return result;
}

AxisSplit::AxisSplit(const Ints& dims, int64_t axis)
    : outer(product(slice_vector(dims, 0, axis))), length(dims[axis]), inner(product(drop_front(dims, axis + 1))) {}

}  // namespace tensorferry
