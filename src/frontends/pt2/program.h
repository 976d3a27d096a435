// The parsed form of a torch.export program.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>

#include "ir/dim.h"
#include "support/tensor.h"
#include "support/zip.h"

namespace tensorferry::pt2 {

// A tensor or a Python scalar, with the metadata that PyTorch recorded.
struct Variable {
  struct Size {
    int64_t hint = -1;       // the value during tracing, or -1 if it is data-dependent
    std::string expression;  // empty for a static dimension
  };

  std::string name;
  DType dtype = DType::none;  // none for an unsupported dtype, such as complex64
  bool is_tensor = false;
  std::vector<Size> sizes;
  // The (length, stride) pairs of the axes after merging contiguous ones, outermost first, if known.
  // A reshape is a view if and only if it preserves them.
  std::optional<Ints> layout;
  bool has_zero_storage_offset = true;
  bool is_rank_independent = false;  // its users depend only on its elements and their order
  std::string expression;            // of a symbolic integer or boolean
  std::function<Tensor()> load;      // set for a weight or a literal
};

using Variables = std::vector<const Variable*>;  // null is None

struct Block;

struct Argument {
  std::string name;
  Variables items;  // one element, unless the argument is a list
  std::string text;
  std::shared_ptr<const Block> block;
};

struct Call {
  std::string name;
  std::string op;  // as in `add_` for aten.add_.Tensor, `torchvision.nms` or `operator.mul`
  std::vector<Argument> arguments;
  Variables results;

  const Argument* find_argument(std::string_view key) const;
};

struct Block {
  Variables inputs;
  std::vector<Call> calls;
  Variables outputs;
};

struct Program {
  // Never unpickles. Weights are loaded lazily from `archive`, so it must outlive the program.
  explicit Program(const ZipArchive& archive);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  std::string torch_version;
  std::deque<Variable> variables;
  Block main;  // has only the user inputs and outputs
  std::vector<std::string> output_names;
  std::vector<std::string> guards;         // conditions on dynamic dimensions, from tracing and from assertion nodes
  std::map<std::string, Interval> ranges;  // by expression
  std::map<std::string, const Variable*> inputs_by_path;  // by argument name, and by `flat_args_INDEX`
};

}  // namespace tensorferry::pt2
