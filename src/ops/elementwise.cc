#include "ops/elementwise.h"

#include <algorithm>
#include <bit>
#include <numbers>

#include "ops/kernel.h"
#include "support/error.h"
#include "support/strided.h"
#include "support/target_clones.h"

namespace tensorferry {
namespace {

Shape broadcast_operand_shapes(const InferContext& c) {
  std::vector<Shape> shapes;
  for (int64_t i = 0; i < c.count(); ++i) shapes.push_back(c[i].shape);
  return broadcast_shapes(shapes, c);
}

template <class T, class F>
TENSORFERRY_WIDE_VECTORS void map_range(const T* in, int64_t count, T* out, F f) {
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(f(in[i]));
}

template <class T, class F>
Tensor map_elements(const Tensor& input, F f) {
  const Tensor x = input.cast(kDTypeOf<T>);
  Tensor y = Tensor::allocate(x.dtype(), x.dims());
  parallel_for(x.size(), 2, [f, in = x.data<T>(), out = y.mutable_data<T>()](int64_t begin, int64_t end) {
    map_range(in + begin, end - begin, out + begin, f);
  });
  return y.cast(input.dtype());
}

double compute_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Avoids std::exp so that it vectorizes: exp(-x) = 2^n * exp(r), with a Taylor series for exp(r). Accurate to 2 ULP.
inline float compute_sigmoid(float x) {
  constexpr float kMaxExponent = 87;
  constexpr float kRoundingBias = 0x1.8p23F;
  const float exponent = x < -kMaxExponent ? kMaxExponent : (x > kMaxExponent ? -kMaxExponent : -x);
  const float shifted = exponent * std::numbers::log2e_v<float> + kRoundingBias;
  const float n = shifted - kRoundingBias;
  const float r = exponent - n * 0.693359375F + n * 2.12194440e-4F;
  const float series =
      1 +
      r * (1 + r * (1 / 2.F + r * (1 / 6.F + r * (1 / 24.F + r * (1 / 120.F + r * (1 / 720.F + r * (1 / 5040.F)))))));
  const float y = 1 / (1 + series * std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23));
  return x < -kMaxExponent ? 0 : y;
}

template <class T>
Tensor evaluate_float_unary(Unary::Kind kind, const Tensor& input) {
  const auto map = [&](auto f) { return map_elements<T>(input, f); };
  constexpr T kHalf = 0.5;
  constexpr T kRootHalf = std::numbers::sqrt2_v<T> / 2;
  constexpr T kRootTwoOverPi = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
  switch (kind) {
    case Unary::kFloor: return map([](T x) { return std::floor(x); });
    case Unary::kCeil: return map([](T x) { return std::ceil(x); });
    case Unary::kRound: return map([](T x) { return std::nearbyint(x); });
    case Unary::kSqrt: return map([](T x) { return std::sqrt(x); });
    case Unary::kRsqrt: return map([](T x) { return 1 / std::sqrt(x); });
    case Unary::kExp: return map([](T x) { return std::exp(x); });
    case Unary::kLog: return map([](T x) { return std::log(x); });
    case Unary::kSin: return map([](T x) { return std::sin(x); });
    case Unary::kCos: return map([](T x) { return std::cos(x); });
    case Unary::kTanh: return map([](T x) { return std::tanh(x); });
    case Unary::kSigmoid: return map([](T x) { return compute_sigmoid(x); });
    case Unary::kErf: return map([](T x) { return std::erf(x); });
    case Unary::kTan: return map([](T x) { return std::tan(x); });
    case Unary::kAsin: return map([](T x) { return std::asin(x); });
    case Unary::kAcos: return map([](T x) { return std::acos(x); });
    case Unary::kAtan: return map([](T x) { return std::atan(x); });
    case Unary::kSinh: return map([](T x) { return std::sinh(x); });
    case Unary::kCosh: return map([](T x) { return std::cosh(x); });
    case Unary::kAsinh: return map([](T x) { return std::asinh(x); });
    case Unary::kAcosh: return map([](T x) { return std::acosh(x); });
    case Unary::kAtanh: return map([](T x) { return std::atanh(x); });
    case Unary::kElu: return map([](T x) { return x < 0 ? std::expm1(x) : x; });
    case Unary::kSoftplus: return map([](T x) { return std::max<T>(x, 0) + std::log1p(std::exp(-std::abs(x))); });
    case Unary::kHardSwish: return map([](T x) { return x * std::clamp<T>(x + 3, 0, 6) / 6; });
    case Unary::kGelu: return map([](T x) { return kHalf * x * std::erfc(-x * kRootHalf); });
    default: return map([](T x) { return x * compute_sigmoid(2 * kRootTwoOverPi * (x + T(0.044715) * x * x * x)); });
  }
}

template <class T, class F>
Tensor map_binary(const Tensor& a, const Tensor& b, const Ints& dims, F f) {
  using Result = decltype(f(T{}, T{}));
  Tensor result = Tensor::allocate(kDTypeOf<Result>, dims);
  const RowIterator walk(dims, {compute_broadcast_strides(a.dims(), result.rank()),
                                compute_broadcast_strides(b.dims(), result.rank()), compute_row_major_strides(dims)});
  walk.run([&](const int64_t* offsets) {
    const T* x = a.data<T>() + offsets[0];
    const T* y = b.data<T>() + offsets[1];
    Result* __restrict out = result.mutable_data<Result>() + offsets[2];
    const int64_t length = walk.row_length();
    if (walk.get_stride(1) == 0) {
      for (int64_t i = 0; i < length; ++i) out[i] = f(x[i], *y);
    } else if (walk.get_stride(0) == 0) {
      for (int64_t i = 0; i < length; ++i) out[i] = f(*x, y[i]);
    } else {
      for (int64_t i = 0; i < length; ++i) out[i] = f(x[i], y[i]);
    }
  });
  return result;
}

template <class T>
T compute_quotient(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    if (y == -1) return -x;  // dividing the minimum integer by -1 would trap
  }
  return x / y;
}

template <class T>
T compute_floor_mod(T x, T y) {
  T remainder;
  if constexpr (std::is_integral_v<T>) {
    remainder = x - compute_quotient(x, y) * y;
  } else {
    remainder = std::fmod(x, y);
  }
  return remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

template <class T>
T compute_floor_quotient(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    return compute_quotient(x, y) - static_cast<T>(compute_floor_mod(x, y) != 0 && (x < 0) != (y < 0));
  } else {
    // As in Python, NumPy and PyTorch. TensorFlow's floor(x / y) is imported as those two ops.
    if (y == 0) return x / y;
    const T remainder = std::fmod(x, y);
    const T multiple = (x - remainder) / y - static_cast<T>(remainder != 0 && (remainder < 0) != (y < 0));
    const T floor = std::floor(multiple);
    return multiple - floor > T(0.5) ? floor + 1 : floor;
  }
}

template <class T>
T compute_power(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    if (y < 0) return x == 1 || x == -1 ? compute_power<T>(x, y & 1) : 0;
    T result = 1;
    for (; y > 0; y >>= 1, x *= x) result *= (y & 1) != 0 ? x : 1;
    return result;
  } else {
    return std::pow(x, y);
  }
}

template <class T>
Tensor evaluate_binary(Binary::Kind kind, const Tensor& a, const Tensor& b, const Ints& dims) {
  const auto run = [&](auto f) { return map_binary<T>(a, b, dims, f); };
  if (Binary{kind}.may_fail(b.dtype())) {
    require(std::count(b.data<T>(), b.data<T>() + b.size(), 0) == 0, kInvalidOperand, "integer division by zero");
  }
  switch (kind) {
    case Binary::kAdd: return run([](T x, T y) { return x + y; });
    case Binary::kSub: return run([](T x, T y) { return x - y; });
    case Binary::kMul: return run([](T x, T y) { return x * y; });
    case Binary::kDiv: return run([](T x, T y) { return compute_quotient(x, y); });
    case Binary::kFloorDiv: return run([](T x, T y) { return compute_floor_quotient(x, y); });
    case Binary::kFloorMod: return run([](T x, T y) { return compute_floor_mod(x, y); });
    case Binary::kPow: return run([](T x, T y) { return compute_power(x, y); });
    case Binary::kAtan2: return run([](T x, T y) { return static_cast<T>(std::atan2(x, y)); });
    case Binary::kMin: return run([](T x, T y) { return y < x || std::isnan(y) ? y : x; });
    case Binary::kMax: return run([](T x, T y) { return x < y || std::isnan(y) ? y : x; });
    case Binary::kPrelu: return run([](T x, T y) { return x < 0 ? x * y : x; });
    case Binary::kEqual: return run([](T x, T y) { return x == y; });
    case Binary::kLess: return run([](T x, T y) { return x < y; });
    default: return run([](T x, T y) { return x <= y; });
  }
}

template <class T>
void evaluate_select(const EvalContext& c, Tensor& result) {
  std::vector<Ints> strides;
  for (const Tensor& operand : c.operands) strides.push_back(compute_broadcast_strides(operand.dims(), result.rank()));
  const RowIterator walk(result.dims(), concat_vectors(strides, {compute_row_major_strides(result.dims())}));
  walk.run([&, length = walk.row_length(), i0 = walk.get_stride(0), i1 = walk.get_stride(1),
            i2 = walk.get_stride(2)](const int64_t* offsets) {
    const uint8_t* condition = c[0].data<uint8_t>() + offsets[0];
    const T* a = c[1].data<T>() + offsets[1];
    const T* b = c[2].data<T>() + offsets[2];
    T* __restrict out = result.mutable_data<T>() + offsets[3];
    for (int64_t i = 0; i < length; ++i) out[i] = condition[i * i0] != 0 ? a[i * i1] : b[i * i2];
  });
}

}  // namespace

Shape broadcast_shapes(const std::vector<Shape>& shapes, const InferContext& c) {
  Shape common;
  for (const Shape& shape : shapes) {
    if (shape.size() > common.size()) common.insert(common.begin(), shape.size() - common.size(), 1);
    for (size_t i = 0, axis = common.size() - shape.size(); i < shape.size(); ++i, ++axis) {
      Dim& dim = common[axis];
      const Dim& other = shape[i];
      if (other == 1 || other == dim) continue;
      if (dim == 1 || (other.is_static() && !dim.is_static())) {
        dim = other;
      } else if (other.is_static()) {
        fail(kInvalidOperand, "the shapes {} and {} do not broadcast", to_string(common), to_string(shape));
      } else if (!dim.is_static()) {
        // Either may be 1. A data-dependent or sliced dimension may also be 0, and 0 broadcast with 1 is 0.
        const auto is_sliced = [](const Dim& size) { return size.as_atom() && size.as_atom()->kind == Atom::kRamp; };
        const Dim larger = max(dim, other);
        if (larger.depends_on_data()) {
          dim = c.make_data_dependent_dim(static_cast<int64_t>(axis), larger);
        } else {
          dim = is_sliced(dim) || is_sliced(other) ? larger * make_greater_equal(min(dim, other), 1) : larger;
        }
      }
    }
  }
  return common;
}

ValueInfos Unary::infer_types(const InferContext& c) const {
  if (!accepts_integers()) c.expect_floats(0);
  require((kind == kNot) == (c[0].dtype == DType::boolean), kInvalidOperand,
          "the operand is {}, but logical not requires booleans and other unary ops reject them",
          get_dtype_name(c[0].dtype));
  return {{c[0].dtype, c[0].shape}};
}

Tensors Unary::evaluate(const EvalContext& c) const {
  if (!accepts_integers())
    return {c[0].dtype() == DType::f64 ? evaluate_float_unary<double>(kind, c[0])
                                       : evaluate_float_unary<float>(kind, c[0])};
  return {dispatch_compute_type(c[0].dtype(), [&]<class T>(T) {
    if (kind == kNot) return map_elements<T>(c[0], [](T x) { return x == 0; });
    if (kind == kAbs) return map_elements<T>(c[0], [](T x) { return std::abs(x); });
    if (kind == kNeg) return map_elements<T>(c[0], [](T x) { return -x; });
    return map_elements<T>(c[0], [](T x) { return x > 0 ? 1 : (x < 0 ? -1 : x); });
  })};
}

ValueInfos Binary::infer_types(const InferContext& c) const {
  c.expect_operands(2);
  c.expect_same_dtype(0, 1);
  require(kind == kEqual || is_logical() == (c[0].dtype == DType::boolean), kInvalidOperand,
          "the operands are {}, but logical ops require booleans and arithmetic ops reject them",
          get_dtype_name(c[0].dtype));
  return {{is_comparison() ? DType::boolean : c[0].dtype, broadcast_operand_shapes(c)}};
}

Tensors Binary::evaluate(const EvalContext& c) const {
  const Ints dims = c.get_result_dims();
  if (kind == kAnd)
    return {map_binary<uint8_t>(c[0], c[1], dims, [](uint8_t x, uint8_t y) { return std::min(x, y) != 0; })};
  if (kind == kOr) return {map_binary<uint8_t>(c[0], c[1], dims, [](uint8_t x, uint8_t y) { return (x | y) != 0; })};
  return {dispatch_compute_type(c[0].dtype(), [&]<class T>(T) {
    return evaluate_binary<T>(kind, c[0].cast(kDTypeOf<T>), c[1].cast(kDTypeOf<T>), dims).cast(c.results[0].dtype);
  })};
}

ValueInfos Select::infer_types(const InferContext& c) const {
  c.expect_operands(3);
  c.expect_same_dtype(1, 2);
  require(c[0].dtype == DType::boolean, kInvalidOperand, "the select condition is {}; expected boolean",
          get_dtype_name(c[0].dtype));
  return {{c[1].dtype, broadcast_operand_shapes(c)}};
}

Tensors Select::evaluate(const EvalContext& c) const {
  Tensor result = c.allocate();
  switch (get_element_size(result.dtype())) {
    case 1: evaluate_select<uint8_t>(c, result); break;
    case 2: evaluate_select<uint16_t>(c, result); break;
    case 4: evaluate_select<uint32_t>(c, result); break;
    case 8: evaluate_select<uint64_t>(c, result); break;
    default: break;
  }
  return {result};
}

ValueInfos Clamp::infer_types(const InferContext& c) const {
  c.expect_floats(0);
  return {{c[0].dtype, c[0].shape}};
}

Tensors Clamp::evaluate(const EvalContext& c) const {
  const auto clamp = [lower = low, upper = high]<class T>(T x) { return std::min<T>(std::max<T>(x, lower), upper); };
  return {c[0].dtype() == DType::f64 ? map_elements<double>(c[0], clamp) : map_elements<float>(c[0], clamp)};
}

}  // namespace tensorferry
