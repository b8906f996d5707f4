#pragma once

#include <fmt/core.h>

#include <stdexcept>

#include "front/axl/group.hpp"
#include "front/mpi/reporting.hpp"

namespace railyard::axl {

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// Collective. Runs a step that makes no collective call. If it fails on any rank, all ranks throw,
/// so that none is left waiting in the next exchange. Each rank that failed prints its error.
inline void agree(const Group& group, const mpi::Step& step) {
  if (!group.all(mpi::attempt(step) == 0)) throw mpi::ReportedError();
}

}  // namespace railyard::axl
