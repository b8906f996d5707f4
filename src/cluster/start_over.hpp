#pragma once

#include <exception>
#include <functional>
#include <variant>

#include "store/store.hpp"

namespace railyard {

/// What an attempt at a transfer returns to ask for another.
struct StartOver {
  /// The error with which the attempt lost its stored work. Null if it lost nothing, and only
  /// follows other workers to a new transfer or launch, which it may do any number of times.
  std::exception_ptr loss;
};

template <class Result>
using AttemptResult = std::variant<Result, StartOver>;

/// Calls `attempt`, with the number of earlier attempts, until it returns a result or throws. A
/// loss after max_fresh_starts earlier attempts is thrown.
template <class Result>
Result run_attempts(const std::function<AttemptResult<Result>(int starts)>& attempt) {
  for (int starts = 0;; ++starts) {
    AttemptResult<Result> result = attempt(starts);
    const auto* again = std::get_if<StartOver>(&result);
    if (again == nullptr) return std::get<Result>(std::move(result));
    if (again->loss && starts >= max_fresh_starts) std::rethrow_exception(again->loss);
  }
}

}  // namespace railyard
