#include "io/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <vector>

#include "base/thread.hpp"

namespace railyard {

void repeat_in_parallel(std::size_t concurrency, const std::function<bool()>& step,
                        const std::function<void()>& interrupt) {
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto work = [&](const std::stop_token& /*unused*/) {
    try {
      while (!failed && step()) {
      }
    } catch (...) {
      if (failed.exchange(true)) return;
      failure = std::current_exception();
      if (interrupt) interrupt();
    }
  };

  {
    std::vector<std::jthread> threads;
    try {
      while (threads.size() + 1 < concurrency) threads.push_back(start_thread(work));
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // Login nodes limit threads. Those that did start do all the work.
    }
    work({});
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
