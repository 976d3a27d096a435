#pragma once

#include <string>
#include <vector>

namespace tensorferry::cli {

struct FlagSyntax {
  std::string name;
  std::string help;
  bool takes_value = false;
  std::vector<std::string> choices;
};

struct CommandSyntax {
  std::string name;
  std::string help;
  std::vector<FlagSyntax> flags;
  std::vector<std::string> choices;  // for its positional argument
};

// A script for bash, zsh or fish.
std::string make_completion_script(std::string_view shell, const std::vector<CommandSyntax>& commands);

}  // namespace tensorferry::cli
