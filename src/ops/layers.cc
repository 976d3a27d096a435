#include "ops/layers.h"

#include <algorithm>
#include <cmath>

#include "ops/matmul.h"
#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

float compute_sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

Tensors cast_to_float32(Tensors tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.cast(DType::f32);
  return tensors;
}

// Advances one sequence by one time step. `input_projections` holds the gates' products with the input.
struct CellKernel {
  const Recurrent& op;
  int64_t units;
  const float* weights;
  const float* bias;

  std::vector<float> compute_recurrent_projections(const float* state, int64_t first_gate, int64_t gates) const {
    std::vector<float> sums(bias + first_gate * units, bias + (first_gate + gates) * units);
    Gemm{1, gates * units, units, true}.accumulate_into(sums.data(), gates * units, state, units,
                                                        weights + first_gate * units * units);
    return sums;
  }

  void run_step(const float* input_projections, float* h, float* c) const {
    const std::vector<float> recurrent_projections =
        compute_recurrent_projections(h, 0, op.kind == Recurrent::kGru ? 2 : std::ssize(op.get_gate_order()));
    const auto gate = [&](int64_t k, int64_t i) {
      return input_projections[k * units + i] + recurrent_projections[k * units + i];
    };
    if (op.kind != Recurrent::kGru) {
      for (int64_t i = 0; i < units; ++i) {
        if (c) c[i] = compute_sigmoid(gate(2, i)) * c[i] + compute_sigmoid(gate(0, i)) * std::tanh(gate(3, i));
        h[i] = c ? compute_sigmoid(gate(1, i)) * std::tanh(c[i]) : std::tanh(gate(0, i));
      }
      return;
    }
    std::vector<float> reset_hidden(h, h + units);
    for (int64_t i = 0; !op.reset_after && i < units; ++i) reset_hidden[i] *= compute_sigmoid(gate(1, i));
    const std::vector<float> recurrent_term = compute_recurrent_projections(reset_hidden.data(), 2, 1);
    for (int64_t i = 0; i < units; ++i) {
      const float candidate = std::tanh(input_projections[2 * units + i] +
                                        recurrent_term[i] * (op.reset_after ? compute_sigmoid(gate(1, i)) : 1));
      h[i] = candidate + compute_sigmoid(gate(0, i)) * (h[i] - candidate);
    }
  }
};

}  // namespace

ValueInfos LayerNorm::infer_types(const InferContext& c) const {
  c.expect_floats(0);
  c.expect_axes({first_axis});
  for (const int64_t operand : {1, 2}) {
    c.expect_same_dtype(0, operand);
    if (!std::ranges::equal(c[operand].shape, drop_front(c[0].shape, first_axis), std::not_fn(is_provably_unequal)))
      fail(kInvalidOperand, "the scale or bias is {}; expected the normalized shape {}", format_type(c[operand]),
           to_string(drop_front(c[0].shape, first_axis)));
  }
  return {{c[0].dtype, c[0].shape}};
}

Tensors LayerNorm::evaluate(const EvalContext& c) const {
  const Tensors in = cast_to_float32(c.operands);
  const int64_t width = in[1].size();
  Tensor y = Tensor::allocate(DType::f32, in[0].dims());
  parallel_for(y.size() / std::max<int64_t>(width, 1), 4 * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const std::span x(in[0].data<float>() + row * width, width);
      double mean = 0;
      double variance = 0;
      for (const float value : x) mean += value;
      mean /= static_cast<double>(width);
      for (const float value : x) variance += (value - mean) * (value - mean);
      const double gain = 1 / std::sqrt(variance / static_cast<double>(width) + epsilon);
      float* out = y.mutable_data<float>() + row * width;
      for (int64_t i = 0; i < width; ++i)
        out[i] = static_cast<float>((x[i] - mean) * gain) * in[1].data<float>()[i] + in[2].data<float>()[i];
    }
  });
  return {y.cast(c[0].dtype())};
}

ValueInfos Recurrent::infer_types(const InferContext& c) const {
  c.expect_operands(kind == kLstm ? 7 : 6);
  c.expect_floats(0);
  c.expect_rank(0, 3);
  c.expect_rank(2, 2);
  const Dim& units = c[2].shape[1];
  const Dim rows = units * std::ssize(get_gate_order());
  const Shape state{c[0].shape[1], units};
  const std::vector<Shape> expected{c[0].shape, {rows, c[0].shape[2]}, {rows, units}, {rows}, {rows}, state, state};
  for (int64_t i = 1; i < c.count(); ++i) {
    c.expect_same_dtype(0, i);
    if (!std::ranges::equal(c[i].shape, expected[i], std::not_fn(is_provably_unequal))) {
      fail(kInvalidOperand, "operand {} of a recurrent layer is {}; expected the shape {}", i, format_type(c[i]),
           to_string(expected[i]));
    }
  }
  return concat_vectors({{c[0].dtype, concat_vectors({c[0].shape[0]}, state)}},
                        ValueInfos(c.count() - 5, {c[0].dtype, state}));
}

Tensors Recurrent::evaluate(const EvalContext& c) const {
  const Tensors in = cast_to_float32(c.operands);
  const int64_t steps = in[0].dim(0);
  const int64_t batch = in[0].dim(1);
  const CellKernel cell{*this, in[2].dim(1), in[2].data<float>(), in[4].data<float>()};
  const Tensor sums = run_op(Dense{}, {in[0], in[1], in[3]})[0];
  Tensors results{Tensor::allocate(DType::f32, c.get_result_dims())};
  for (const Tensor& first : drop_front(in, 5)) {
    results.push_back(Tensor::allocate(DType::f32, first.dims()));
    std::copy_n(first.data<float>(), first.size(), results.back().mutable_data<float>());
  }
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    float* h = results[1].mutable_data<float>() + sequence * cell.units;
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t row = (reverse ? steps - 1 - i : i) * batch + sequence;
      cell.run_step(sums.data<float>() + row * sums.dim(2), h,
                    kind == kLstm ? results[2].mutable_data<float>() + sequence * cell.units : nullptr);
      std::copy_n(h, cell.units, results[0].mutable_data<float>() + row * cell.units);
    }
  }
  for (Tensor& result : results) result = result.cast(c[0].dtype());
  return results;
}

}  // namespace tensorferry
