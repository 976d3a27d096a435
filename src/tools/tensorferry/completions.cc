#include "tools/tensorferry/completions.h"

#include <fmt/core.h>

#include <map>

#include "support/strings.h"

namespace tensorferry::cli {
namespace {

// Without candidates, the shell completes file names.
constexpr std::string_view kBash = R"(_tensorferry() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} offers=
  if [[ $COMP_CWORD == 1 ]]; then
    offers='{}'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  else
    case ${{COMP_WORDS[COMP_CWORD-1]}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$offers" -- "$word"))
}}
complete -o default -F _tensorferry tensorferry
)";

constexpr std::string_view kBashInZsh = R"(autoload -U +X compinit bashcompinit
(( $+functions[compdef] )) || compinit -i
bashcompinit
)";

std::string make_bash_script(const std::vector<CommandSyntax>& commands) {
  const auto format_case = [](const std::string& context, const std::vector<std::string>& candidates) {
    return fmt::format("      {}) offers='{}' ;;\n", context, join(candidates, " "));
  };
  std::vector<std::string> names;
  std::string flag_cases;
  std::map<std::string, std::vector<std::string>> choices;
  for (const CommandSyntax& command : commands) {
    names.push_back(command.name);
    if (!command.choices.empty()) choices[command.name] = command.choices;
    std::vector<std::string> flags;
    for (const FlagSyntax& flag : command.flags) {
      flags.push_back(flag.name);
      if (!flag.choices.empty()) choices[flag.name] = flag.choices;
    }
    flag_cases += format_case(command.name, flags);
  }
  std::string choice_cases;
  for (const auto& [flag, candidates] : choices) choice_cases += format_case(flag, candidates);
  return fmt::format(kBash, join(names, " "), flag_cases, choice_cases);
}

std::string format_fish_candidates(const std::vector<std::string>& candidates) {
  return " -x -a " + quote_for_shell(join(candidates, " "));
}

std::string make_fish_script(const std::vector<CommandSyntax>& commands) {
  std::string script;
  for (const CommandSyntax& command : commands) {
    script += fmt::format("complete -c tensorferry -n __fish_use_subcommand -f -a {} -d {}\n", command.name,
                          quote_for_shell(command.help));
    const std::string context =
        fmt::format("complete -c tensorferry -n '__fish_seen_subcommand_from {}'", command.name);
    if (!command.choices.empty()) script += context + format_fish_candidates(command.choices) + "\n";
    for (const FlagSyntax& flag : command.flags) {
      const bool is_long = flag.name.starts_with("--");
      const std::string value = flag.choices.empty() ? " -r" : format_fish_candidates(flag.choices);
      script += fmt::format("{} {} {}{} -d {}\n", context, is_long ? "-l" : "-s", flag.name.substr(is_long ? 2 : 1),
                            flag.takes_value ? value : "", quote_for_shell(flag.help));
    }
  }
  return script;
}

}  // namespace

std::string make_completion_script(std::string_view shell, const std::vector<CommandSyntax>& commands) {
  if (shell == "fish") return make_fish_script(commands);
  return std::string(shell == "zsh" ? kBashInZsh : "") + make_bash_script(commands);
}

}  // namespace tensorferry::cli
