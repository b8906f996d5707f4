#include "front/axl/failure.hpp"

#include <cstdio>

#include "railyard/text.hpp"

namespace railyard::axl {
namespace {

struct AlreadyTold : std::exception {};

}  // namespace

void tell(std::string_view line) noexcept {
  try {
    std::fputs(fmt::format("railyard: {}\n", printable(line)).c_str(), stderr);
  } catch (const std::bad_alloc&) {
    std::fputs("railyard: out of memory\n", stderr);
  }
}

bool attempt(const std::function<void()>& step) noexcept {
  try {
    step();
    return true;
  } catch (const AlreadyTold&) {
    return false;
  } catch (const std::exception& error) {
    tell(error.what());
    return false;
  }
}

void agree(const Group& group, const std::function<void()>& step) {
  if (!group.all(attempt(step))) throw AlreadyTold();
}

}  // namespace railyard::axl
