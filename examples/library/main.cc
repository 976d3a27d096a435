// ferry MODEL OUTPUT [FLAG...]: converts a model with the command's flags, and a timeout of one minute.
#include <tensorferry/tensorferry.h>

#include <chrono>
#include <iostream>

int main(int argc, char** argv) {
  if (argc < 3) return tensorferry::Result::kWrongUsage;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  const auto has_time_left = [&](std::string_view, double) { return std::chrono::steady_clock::now() < deadline; };

  const tensorferry::Result result = tensorferry::convert(argv[1], argv[2], {argv + 3, argv + argc}, has_time_left);
  (result ? std::cout : std::cerr) << result.text;
  return result.status;
}
