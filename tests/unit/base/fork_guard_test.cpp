#include "base/fork_guard.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace railyard {
namespace {

TEST(ForkGuard, AChildNeverSeesAThreadHalfwayThroughGuardedWork) {
  std::atomic<bool> halfway = false;
  const std::jthread worker([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const ForkGuard outer;
      {
        const ForkGuard::Pause pause;
      }
      const ForkGuard inner;
      halfway = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      halfway = false;
    }
  });
  for (int round = 0; round < 5; ++round) {
    while (!halfway) std::this_thread::yield();
    const pid_t child = ::fork();
    if (child == 0) {
      const ForkGuard own;
      ::_exit(halfway ? 1 : 0);
    }
    int status = -1;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace railyard
