#include "support/file.h"

#include <gtest/gtest.h>

#include <fstream>

#include "support/error.h"

namespace tensorferry {
namespace {

// An older model with its weights, and a newer pair that is about to replace them.
class OutputWithExternalData : public testing::Test {
 protected:
  OutputWithExternalData() {
    std::ofstream(directory_ / "m") << "older model";
    std::ofstream(directory_ / "m.data") << "older weights";
    file_.emplace(directory_ / "m");
    file_->write(as_bytes("newer model"));
    file_->add_external_data_file(".data").write(as_bytes("newer weights"));
  }
  ~OutputWithExternalData() override { std::filesystem::remove_all(directory_); }

  static Path create_temporary_directory() {
    std::string name = testing::TempDir() + "tensorferry-XXXXXX";
    return mkdtemp(name.data());
  }

  void expect_only_version(const std::string& version) {
    file_.reset();
    EXPECT_EQ(as_text(MappedFile(directory_ / "m").bytes()), version + " model");
    EXPECT_EQ(as_text(MappedFile(directory_ / "m.data").bytes()), version + " weights");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory_), {}), 2);
  }

  const Path directory_ = create_temporary_directory();
  std::optional<OutputFile> file_;
};

TEST_F(OutputWithExternalData, ReplacesBoth) {
  file_->commit();
  expect_only_version("newer");
}

TEST_F(OutputWithExternalData, ReplacesNeitherWithoutACommit) {
  file_->flush_temporary_file();
  expect_only_version("older");
}

TEST_F(OutputWithExternalData, RestoresBothIfTheLastRenameFails) {
  std::filesystem::remove(file_->flush_temporary_file());
  EXPECT_THROW(file_->commit(), Error);
  expect_only_version("older");
}

}  // namespace
}  // namespace tensorferry
