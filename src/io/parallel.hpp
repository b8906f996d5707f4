#pragma once

#include <cstddef>
#include <functional>

namespace railyard {

/// Calls `step` repeatedly on up to `concurrency` threads, the caller's and the Executor's. Each
/// goes on until `step` returns false, which must mean that no step is left to begin. After an
/// exception no new step begins, and `interrupt` is called to hurry the running steps; the first
/// exception is rethrown when all have ended. A concurrency of 1 uses only the caller's thread.
void repeat_in_parallel(std::size_t concurrency, const std::function<bool()>& step,
                        const std::function<void()>& interrupt = {});

/// Calls `body` for each index below `count`, starting them in order.
void parallel_for(std::size_t count, std::size_t concurrency,
                  const std::function<void(std::size_t)>& body);

}  // namespace railyard
