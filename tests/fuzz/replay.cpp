// fuzz_replay FOLDER: gives each FOLDER/TARGET/INPUT to its target, with no fuzzer. An input must
// be accepted if its name starts with "good", and refused otherwise.

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <iterator>

#include "targets.hpp"

namespace {

bool behaves(const std::filesystem::path& input) {
  std::ifstream file(input, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  const auto target = railyard::fuzz::target_named(input.parent_path().filename());
  return railyard::fuzz::accepts(target, bytes) == input.filename().native().starts_with("good");
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): that fails the test too.
  int inputs = 0;
  int faults = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(argv[argc - 1])) {
    if (!entry.is_regular_file()) continue;
    ++inputs;
    fmt::print(stderr, "{}\n", entry.path().native());
    if (behaves(entry.path())) continue;
    ++faults;
    fmt::print(stderr, "  FAILED: its name says otherwise\n");
  }
  return inputs > 0 && faults == 0 ? 0 : 1;
}
