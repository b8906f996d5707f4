#include "front/axl/failure.hpp"

#include "base/log.hpp"

namespace railyard::axl {
namespace {

struct AlreadyTold : std::exception {};

}  // namespace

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
