#include "front/axl/failure.hpp"

#include "base/log.hpp"

namespace railyard::axl {
namespace {

struct ReportedError : std::exception {};

}  // namespace

bool attempt(const std::function<void()>& step) noexcept {
  try {
    step();
    return true;
  } catch (const ReportedError&) {
    return false;
  } catch (const std::exception& error) {
    log_stderr(error.what());
    return false;
  }
}

void agree(const Group& group, const std::function<void()>& step) {
  if (!group.all(attempt(step))) throw ReportedError();
}

}  // namespace railyard::axl
