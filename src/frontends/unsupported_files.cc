#include "frontends/unsupported_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/strings.h"
#include "support/zip.h"

namespace tensorferry {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kTorchExportInstructions =
    "build the model in Python, and save it with torch.export.save(torch.export.export(model.eval(), (example,)), "
    "\"model.pt2\")";

// `bytes` is in lower case. In `description`, {0} is the file name, {1} the PyTorch export instructions and {2} the
// command that decompresses a gzip file.
struct FileSignature {
  size_t offset;
  std::string_view bytes;
  std::string_view description;
};

constexpr std::string_view kPickle = "a Python pickle, which holds code to run and no graph; if it is PyTorch's, {1}";
constexpr std::string_view kTar = "an archive; unpack it with `tar -xf {0}`, and convert the model in it";
constexpr std::string_view kEngine =
    "a TensorRT engine, which is compiled for one GPU; convert the model that it was built from";
constexpr std::string_view kWebPage = "a web page; download the raw file instead";
constexpr std::string_view kUtf16Text = "UTF-16 text; save it as UTF-8";

constexpr FileSignature kFileSignatures[]{
    {0, "version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull` in its repository"},
    {0, "<!doctype", kWebPage},
    {0, "<html", kWebPage},
    {0, "<?xml", "XML, such as OpenVINO's; convert the model that it was made from"},
    {257, "ustar", kTar},
    {0, "\x1f\x8b", "a gzip archive; unpack it with `{2}`, and convert the model in it"},
    {0, "bzh", kTar},
    {0,
     "\xfd"
     "7zxz",
     kTar},
    {0, "\x80\x02", kPickle},
    {0, "\x80\x03", kPickle},
    {0, "\x80\x04", kPickle},
    {0, "\x80\x05", kPickle},
    {8, "{\"", "a safetensors file, which holds weights and no graph; {1}"},
    {0, "gguf", "a GGUF file, which holds weights and no graph; convert the model that it was made from"},
    {0, "ftrt", kEngine},
    {0, "ptrt", kEngine},
    {4, "ortm", "ONNX Runtime's own format; convert the .onnx file that it was made from"},
    {0, "\x93numpy", "an array; pass it with <option:data>, in addition to the model"},
    {0, "\x89png", "an image; pass it with <option:data>, in addition to the model"},
    {0, "\xff\xd8\xff", "an image; pass it with <option:data>, in addition to the model"},
    {0, "\xff\xfe", kUtf16Text},
    {0, "\xfe\xff", kUtf16Text},
};

std::string_view describe_zip_archive(const FilePtr& file) {
  const ZipArchive archive(file);
  const auto has_member = [&](std::string_view end) {
    return std::ranges::any_of(archive.names(), [&](const std::string& name) { return name.ends_with(end); });
  };
  if (has_member("/constants.pkl"))
    return "a TorchScript file, which current PyTorch releases cannot load; {1}. Without the model's code, export it "
           "to ONNX with the PyTorch release that wrote it";
  if (has_member("/data.pkl")) return "a pickled PyTorch file, which holds weights and no graph; {1}";
  if (has_member(".npy")) return "a set of arrays; pass it with <option:data>, in addition to the model";
  return "a zip archive; unpack it with `unzip {0}`, and convert the model in it";
}

std::string_view find_description(const FilePtr& file) {
  const std::string_view bytes = as_text(file->bytes());
  if (is_zip(bytes)) return describe_zip_archive(file);
  const std::string start = to_lower(bytes.substr(0, 512));
  for (const auto& [offset, magic, description] : kFileSignatures) {
    const size_t magic_offset = offset == 0 ? start.find_first_not_of(" \r\n") : offset;
    if (magic_offset < start.size() && std::string_view(start).substr(magic_offset).starts_with(magic))
      return description;
  }
  const std::string extension = to_lower(file->path().extension().string());
  if (extension == ".uff")
    return "a UFF file, which NVIDIA no longer supports; convert the TensorFlow graph that it was made from";
  return extension == ".engine" || extension == ".plan" ? kEngine : ""sv;
}

}  // namespace

std::string describe_unsupported_file(const FilePtr& file) {
  const std::string name = quote_for_shell(file->path().string());
  const bool is_tar = name.contains(".tar") || name.contains(".tgz");
  return fmt::format(fmt::runtime(find_description(file)), name, kTorchExportInstructions,
                     (is_tar ? "tar -xf " : "gunzip -k ") + name);
}

}  // namespace tensorferry
