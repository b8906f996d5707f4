// libFuzzer's entry. RAILYARD_FUZZ_TARGET names the target.

#include <cstdint>
#include <cstdlib>

#include "targets.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  static const char* const name = std::getenv("RAILYARD_FUZZ_TARGET");  // NOLINT(*-mt-unsafe)
  static const auto target = railyard::fuzz::target_named(name != nullptr ? name : "");
  railyard::fuzz::accepts(target, {reinterpret_cast<const char*>(bytes), size});
  return 0;
}
