#pragma once

#include <cstddef>
#include <functional>

namespace railyard {

/// Calls `step` repeatedly on `concurrency` threads, the caller's among them, until it has returned
/// false on each. After an exception no new step begins, and `interrupt` is called to hurry the
/// running steps; the first exception is rethrown when all have ended. A concurrency of 1 starts no
/// thread.
void repeat_in_parallel(std::size_t concurrency, const std::function<bool()>& step,
                        const std::function<void()>& interrupt = {});

/// Calls `body` for each index below `count`, starting them in order.
void parallel_for(std::size_t count, std::size_t concurrency,
                  const std::function<void(std::size_t)>& body);

}  // namespace railyard
