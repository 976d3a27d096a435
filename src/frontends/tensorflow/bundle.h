// Reads a checkpoint's TensorBundle: an index in SSTable format and the data shards that it references.
#pragma once

#include <map>

#include "support/file.h"
#include "support/tensor.h"

namespace tensorferry::tf {

class Bundle {
 public:
  Bundle(Path model, Path prefix);

  // Returns a view into the shard, or nullopt if `name` is missing. `slice` is the slice spec of a partitioned
  // variable, as in `10 4 0,5:-`.
  std::optional<Tensor> find_tensor(const std::string& name, const std::string& slice);

 private:
  const FilePtr& get_shard(int index);

  Path model_;
  Path prefix_;
  std::map<std::string, std::string> entries_;
  int shard_count_ = 0;
  std::map<int, FilePtr> shards_;
};

}  // namespace tensorferry::tf
