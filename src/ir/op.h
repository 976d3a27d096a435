// The op interface. Each op is a plain struct in ops/, listed once in ops/registry.cc:
//
//   static constexpr std::string_view kName;
//   ValueInfos infer_types(const InferContext&) const;  checks the operands and infers the result types
//   Tensors evaluate(const EvalContext&) const;         serves folding and verification
//   void visit_attributes(AttributeVisitor&);           if it has attributes; drives printing, parsing and equality
//   static constexpr AxisTrait kAxisTrait;              if it is agnostic to the position of most axes
//   static constexpr OpTraits kTraits;                  if it has any
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "ir/value_info.h"

namespace tensorferry {

class Region;
struct Value;

// How an op treats the axes of its data. Layout optimization, loop vectorization and dynamic padding rely on this.
enum class AxisTrait {
  kOpaque,
  kElementwise,   // all operands are data and broadcast together
  kAlongAxes,     // operand 0 is data; its rank is kept, and so is every axis but the member `axis` or `axes`
  kAllAlongAxes,  // likewise, but all operands are data
};

// Properties that passes test in place of lists of ops.
struct OpTraits {
  bool is_data_movement = false;  // it only rearranges the elements of its data operands
  bool is_contraction = false;    // it sums products of operands 0 and 1: convolutions and matrix products
  bool is_ranking = false;        // it selects or orders elements by their scores: top-k and NMS
};

// Visits an op's attributes.
class AttributeVisitor {
 public:
  virtual ~AttributeVisitor() = default;
  virtual AttributeVisitor& operator()(std::string_view name, int64_t& value) = 0;
  virtual AttributeVisitor& operator()(std::string_view name, float& value) = 0;
  virtual AttributeVisitor& operator()(std::string_view name, bool& value) = 0;
  virtual AttributeVisitor& operator()(std::string_view name, DType& value) = 0;
  virtual AttributeVisitor& operator()(std::string_view name, Ints& value) = 0;
  virtual AttributeVisitor& operator()(std::string_view name, std::vector<float>& value) = 0;

  // `choices` has the enumerators' names in order, separated by spaces.
  template <class Enum>
  AttributeVisitor& operator()(std::string_view name, Enum& value, std::string_view choices) {
    value = static_cast<Enum>(visit_enum(name, static_cast<int>(value), choices));
    return *this;
  }

 protected:
  virtual int visit_enum(std::string_view name, int value, std::string_view choices) = 0;
};

class InferContext {
 public:
  InferContext(std::span<const ValueInfo* const> operands, std::span<const uint64_t> ids, uint64_t node_id,
               std::span<Region* const> regions = {})
      : operands_(operands), ids_(ids), node_id_(node_id), regions_(regions) {}

  int64_t count() const { return std::ssize(operands_); }
  const ValueInfo& operator[](int64_t index) const;
  const Region& region(int64_t index) const { return *regions_[index]; }

  // The elements of a small integer-valued operand, with a symbol for each unknown one.
  std::optional<Shape> try_get_elements(int64_t index) const;
  // The same, but throws unless the operand has `count` integers. -1 accepts any count.
  Shape get_elements(int64_t index, int64_t count = -1) const;
  // A data-dependent dimension that this node defines. `slot` distinguishes several of one node.
  Dim make_data_dependent_dim(int64_t slot, std::optional<Dim> limit = std::nullopt) const;

  void expect_operands(int64_t count) const;
  void expect_rank(int64_t index, int64_t rank) const;
  void expect_same_dtype(int64_t a, int64_t b) const;
  void expect_integers(int64_t index) const;
  void expect_floats(int64_t index) const;
  // `axes` are distinct axes of operand 0.
  void expect_axes(const Ints& axes) const;

 private:
  std::span<const ValueInfo* const> operands_;
  std::span<const uint64_t> ids_;
  uint64_t node_id_;
  std::span<Region* const> regions_;
};

// Materialized operands, and the result types inferred from them.
struct EvalContext {
  const Tensors& operands;
  const ValueInfos& results;

  const Tensor& operator[](int64_t index) const { return operands[index]; }
  Ints get_result_dims(int64_t index = 0) const { return to_ints(results[index].shape); }
  Tensor allocate(int64_t index = 0) const { return Tensor::allocate(results[index].dtype, get_result_dims(index)); }
};

template <class T>
concept IsOp = !T::kName.empty();

// A type-erased op with value semantics.
class Op {
 public:
  template <IsOp T>
  Op(const T& op);  // NOLINT(google-explicit-constructor)

  static std::optional<Op> find_by_name(std::string_view name);

  std::string_view name() const { return *kind_; }
  // Identifies the op's type.
  const std::string_view* kind() const { return kind_; }
  template <class T>
  const T* as() const {
    return kind_ == &T::kName ? static_cast<const T*>(self_->address()) : nullptr;
  }

  ValueInfos infer_types(const InferContext& context) const { return self_->infer_types(context); }
  Tensors evaluate(const EvalContext& context) const { return self_->evaluate(context); }
  // False for control flow and random numbers, which can be neither folded nor merged.
  bool is_pure() const { return self_->is_pure(); }

  AxisTrait axis_trait() const { return self_->axis_trait(); }
  OpTraits traits() const { return self_->traits(); }
  bool is_data(int64_t operand) const {
    return operand == 0 || axis_trait() == AxisTrait::kElementwise || axis_trait() == AxisTrait::kAllAlongAxes;
  }
  // The axes that it operates on, and a copy that operates on others.
  Ints axes() const { return self_->axes(); }
  Op with_axes(const Ints& axes) const { return self_->with_axes(axes); }

  // Returns a copy with the attribute values that the visitor has set.
  Op visit_attributes(AttributeVisitor& visitor) const { return self_->visit_attributes(visitor); }
  // The name with the attribute `kind`, if there is one, as in `binary.add`.
  std::string get_qualified_name() const;
  // The other attributes, where they differ from their defaults, as in `axis=1 reverse=true`.
  std::string format_attributes() const;
  // The attributes as bytes, so that floats compare bit by bit.
  std::string serialize_attributes() const;
  uint64_t hash() const { return std::hash<std::string>{}(serialize_attributes()); }
  bool operator==(const Op& other) const {
    return kind_ == other.kind_ && serialize_attributes() == other.serialize_attributes();
  }

 private:
  struct Concept {
    virtual ~Concept() = default;
    virtual const void* address() const = 0;
    virtual ValueInfos infer_types(const InferContext& context) const = 0;
    virtual Tensors evaluate(const EvalContext& context) const = 0;
    virtual bool is_pure() const = 0;
    virtual AxisTrait axis_trait() const = 0;
    virtual OpTraits traits() const = 0;
    virtual Ints axes() const = 0;
    virtual Op with_axes(const Ints& axes) const = 0;
    virtual Op visit_attributes(AttributeVisitor& visitor) const = 0;
  };
  template <class T>
  struct Model;

  const std::string_view* kind_;
  std::shared_ptr<const Concept> self_;
};

// Runs a pure op on concrete operands.
Tensors run_op(const Op& op, Tensors operands);

}  // namespace tensorferry
