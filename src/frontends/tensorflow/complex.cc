#include "frontends/tensorflow/complex.h"

#include <algorithm>

#include "frontends/tensorflow/body.h"

namespace tensorferry::tf {
namespace {

bool is_complex(int type) { return type == DT_COMPLEX64 || type == DT_COMPLEX128; }

bool has_complex_attribute(const Vertex& vertex, std::initializer_list<std::string_view> keys) {
  return std::ranges::any_of(keys, [&](std::string_view key) {
    return vertex.find_attribute(key) && is_complex(vertex.find_attribute(key)->type());
  });
}

Complex emit_conjugate(const Complex& x, Builder& b) { return {x.real, b.negate(x.imaginary)}; }

Value* emit_complex_mul(const Complex& x, const Complex& y, Builder& b) {
  return pack_complex({b.sub(b.mul(x.real, y.real), b.mul(x.imaginary, y.imaginary)),
                       b.add(b.mul(x.real, y.imaginary), b.mul(x.imaginary, y.real))},
                      b);
}

Results import_divide(N n, Builder& b) {
  const Complex divisor = unpack_complex(n[1], b);
  return b.div(emit_complex_mul(unpack_complex(n[0], b), emit_conjugate(divisor, b), b),
               b.unsqueeze(emit_squared_magnitude(divisor, b), {-1}));
}

Results import_exp(N n, Builder& b) {
  const Complex x = unpack_complex(n[0], b);
  Value* magnitude = b.unary(Unary::kExp, x.real);
  return pack_complex(
      {b.mul(magnitude, b.unary(Unary::kCos, x.imaginary)), b.mul(magnitude, b.unary(Unary::kSin, x.imaginary))}, b);
}

Results import_cast(N n, Builder& b) {
  const bool from_complex = has_complex_attribute(n.vertex, {"SrcT"});
  if (!has_complex_attribute(n.vertex, {"DstT"}))
    return b.cast(b.select_index(n[0], -1, 0), n.get_dtype_attribute("DstT"));
  Value* x = b.cast(n[0], n.vertex.find_attribute("DstT")->type() == DT_COMPLEX64 ? DType::f32 : DType::f64);
  return from_complex ? x : b.pad(b.unsqueeze(x, {-1}), {-1}, {0}, {1});
}

// Applies the op to the real and imaginary components separately. The complex operands start at index `first`: there
// are `count` of them, or if `count` <= 0, they extend to all but the last -`count` operands.
Importer make_componentwise_importer(int64_t first = 0, int64_t count = 1) {
  return [=](N n, Builder& b) {
    std::array<Values, 2> components;
    for (const int component : {0, 1}) {
      Values inputs = n.inputs;
      const int64_t end = count > 0 ? first + count : std::ssize(inputs) + count;
      for (int64_t i = first; i < end; ++i) inputs[i] = b.select_index(n[i], -1, component);
      components[component] = (*find_importer(n.op()))(n.replace_inputs(inputs), b);
    }
    for (size_t i = 0; i < components[0].size(); ++i)
      components[0][i] = pack_complex({components[0][i], components[1][i]}, b);
    return components[0];
  };
}

Results import_on_real_part(N n, Builder& b) {
  return (*find_importer(n.op()))(n.replace_inputs({b.select_index(n[0], -1, 0)}), b);
}

Results import_as_real(N n, Builder& b) { return (*find_importer(n.op()))(n, b); }

const Importers& get_complex_overloads() {
  static const Importers kOverloads = [] {
    Importers overloads{
        {"Cast", import_cast},
        {"Mul", [](N n, Builder& b) { return emit_complex_mul(unpack_complex(n[0], b), unpack_complex(n[1], b), b); }},
        {"RealDiv", import_divide},
        {"Exp", import_exp},
        {"Pack", make_componentwise_importer(0, 0)},
        {"ConcatV2", make_componentwise_importer(0, -1)},
        {"Split", make_componentwise_importer(1)},
        {"Fill", make_componentwise_importer(1)},
    };
    for (const char* op : {"Shape", "Size", "Rank"}) overloads[op] = import_on_real_part;
    for (const char* op : {"Identity", "StopGradient", "EnsureShape", "Add", "AddV2", "AddN", "Sub", "Neg", "ZerosLike",
                           "Real", "Imag", "Conj", "ComplexAbs", "Angle"})
      overloads[op] = import_as_real;
    for (const char* op : {"Reshape", "Squeeze", "ExpandDims", "Transpose", "Slice", "StridedSlice", "SplitV", "Unpack",
                           "Pad", "Tile", "BroadcastTo", "ReverseV2", "Roll", "GatherV2", "Sum", "Mean"})
      overloads[op] = make_componentwise_importer();
    return overloads;
  }();
  return kOverloads;
}

}  // namespace

Complex unpack_complex(Value* x, Builder& b) { return {b.select_index(x, -1, 0), b.select_index(x, -1, 1)}; }
Value* pack_complex(const Complex& x, Builder& b) { return b.stack({x.real, x.imaginary}, -1); }

Value* emit_squared_magnitude(const Complex& x, Builder& b) {
  return b.add(b.mul(x.real, x.real), b.mul(x.imaginary, x.imaginary));
}

bool has_complex_input(const Vertex& vertex) {
  return has_complex_attribute(vertex, {"T", "Tparams", "SrcT", "DstT", "Ta", "Tb"}) ||
         (has_complex_attribute(vertex, {"dtype", "element_dtype"}) && vertex.op() != "Const");
}

bool has_complex_output(const Vertex& vertex, int port) {
  const std::string_view op = vertex.op();
  for (const std::string_view key : {"Tout", "T"}) {
    const AttrValue* types = vertex.find_attribute(key);
    if (types && types->has_list()) return port < types->list().type_size() && is_complex(types->list().type(port));
  }
  if (op.contains("FFT")) return !op.starts_with("IRFFT");
  if (op == "Complex" || op == "Conj") return true;
  const bool has_real_output = op == "Real" || op == "Imag" || op == "ComplexAbs" || op == "Angle" || op == "Shape" ||
                               op == "Size" || op == "Rank";
  return !has_real_output && has_complex_attribute(vertex, {"T", "Tparams", "DstT", "dtype"});
}

const Importer* find_complex_importer(std::string_view op) {
  const auto found = get_complex_overloads().find(op);
  return found == get_complex_overloads().end() ? nullptr : &found->second;
}

Importers get_complex_importers() {
  return {
      {"Complex",
       [](N n, Builder& b) {
         const Shape shape = b.add(n[0], n[1])->shape;
         return pack_complex({b.broadcast(n[0], shape, n.inputs), b.broadcast(n[1], shape, n.inputs)}, b);
       }},
      {"Real", [](N n, Builder& b) { return b.select_index(n[0], -1, 0); }},
      {"Imag", [](N n, Builder& b) { return b.select_index(n[0], -1, 1); }},
      {"Conj", [](N n, Builder& b) { return pack_complex(emit_conjugate(unpack_complex(n[0], b), b), b); }},
      {"ComplexAbs",
       [](N n, Builder& b) { return b.unary(Unary::kSqrt, emit_squared_magnitude(unpack_complex(n[0], b), b)); }},
      {"Angle",
       [](N n, Builder& b) {
         return b.binary(Binary::kAtan2, b.select_index(n[0], -1, 1), b.select_index(n[0], -1, 0));
       }},
  };
}

}  // namespace tensorferry::tf
