#include "io/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>

#include "io/task_group.hpp"

namespace railyard {

void repeat_in_parallel(std::size_t concurrency, const std::function<bool()>& step,
                        const std::function<void()>& interrupt) {
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      while (!failed && step()) {
      }
    } catch (...) {
      if (failed.exchange(true)) return;
      failure = std::current_exception();
      if (interrupt) interrupt();
    }
  };

  if (concurrency <= 1) {
    work();
  } else {
    TaskGroup others(concurrency - 1);
    for (std::size_t count = 1; count < concurrency; ++count) others.try_post(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

void parallel_for(std::size_t count, std::size_t concurrency,
                  const std::function<void(std::size_t)>& body) {
  std::atomic<std::size_t> next = 0;
  repeat_in_parallel(std::min(count, concurrency), [&] {
    const std::size_t index = next++;
    if (index < count) body(index);
    return index < count;
  });
}

}  // namespace railyard
