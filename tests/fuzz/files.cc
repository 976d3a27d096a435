#include "files.h"

#include <minizip/zip.h>

#include <fstream>

namespace tensorferry::fuzz {
namespace {

constexpr std::string_view kHeaderPrefix = "\n==> ";
constexpr std::string_view kHeaderSuffix = " <==\n";

// Returns the prefix of `text` before `delimiter`, and removes both from `text`.
std::string consume_until(std::string_view& text, std::string_view delimiter) {
  const std::string_view prefix = text.substr(0, text.find(delimiter));
  text.remove_prefix(std::min(text.size(), prefix.size() + delimiter.size()));
  return std::string(prefix);
}

bool is_safe_relative_path(const std::string& name) {
  return !name.empty() && !name.starts_with('/') && name.find("..") == name.npos;
}

}  // namespace

Files unpack_files(std::string_view input) {
  if (!input.starts_with(kHeaderPrefix)) return {{"", std::string(input)}};
  input.remove_prefix(kHeaderPrefix.size());
  Files files;
  do {
    files.push_back({consume_until(input, kHeaderSuffix), consume_until(input, kHeaderPrefix)});
  } while (!input.empty());
  return files;
}

std::string pack_files(const Files& files) {
  std::string input;
  for (const File& file : files) {
    if (!file.name.empty()) input.append(kHeaderPrefix).append(file.name).append(kHeaderSuffix);
    input += file.content;
  }
  return input;
}

Path write_files(const Files& files, const Path& directory) {
  const auto get_path = [&](const File& file) {
    return directory / (is_safe_relative_path(file.name) ? file.name : "model");
  };
  for (const File& file : files) {
    std::error_code ignored;
    std::filesystem::create_directories(get_path(file).parent_path(), ignored);
    std::ofstream(get_path(file), std::ios::binary) << file.content;
  }
  return get_path(files[0]);
}

Path write_zip_archive(const Files& files, const Path& directory) {
  if (files[0].name.empty()) return write_files(files, directory);
  Path path = directory / "model";
  zipFile zip = zipOpen(path.c_str(), APPEND_STATUS_CREATE);
  for (const File& file : files) {
    zipOpenNewFileInZip(zip, file.name.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, 0, 0);
    zipWriteInFileInZip(zip, file.content.data(), file.content.size());
  }
  zipClose(zip, nullptr);
  return path;
}

}  // namespace tensorferry::fuzz
