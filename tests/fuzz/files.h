// A fuzzer input is one file, or several files that each follow a header line `==> NAME <==`, with the model file
// first. Unlike an archive, this format has no offsets or checksums that a mutation could invalidate.
#pragma once

#include <string>
#include <vector>

#include "support/file.h"

namespace tensorferry::fuzz {

struct File {
  std::string name;  // empty for a single-file input
  std::string content;
};

using Files = std::vector<File>;

Files unpack_files(std::string_view input);
std::string pack_files(const Files& files);

// Both return the path of the model.
Path write_files(const Files& files, const Path& directory);
Path write_zip_archive(const Files& files, const Path& directory);

}  // namespace tensorferry::fuzz
