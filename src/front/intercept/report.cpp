#include "front/intercept/report.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "front/intercept/identity.hpp"

namespace railyard::intercept {
namespace {

struct CallCounters {
  std::atomic<std::size_t> calls = 0;
  std::atomic<std::size_t> bytes = 0;
};

constinit CallCounters reads;
constinit CallCounters writes;
constinit std::atomic<std::size_t> left_to_mount = 0;

// Many programs close standard error before they exit.
constinit OwnDescriptor standard_error;

void reset_counters() {
  reads.calls = reads.bytes = writes.calls = writes.bytes = left_to_mount = 0;
}

[[gnu::constructor]] void prepare_report() {
  const char* wanted = std::getenv("RAILYARD_IL_REPORT");
  if (wanted == nullptr || *wanted == '\0' || std::string_view(wanted) == "0") return;
  standard_error = OwnDescriptor::copy_of(STDERR_FILENO);
  pthread_atfork(nullptr, nullptr, reset_counters);
}

[[gnu::destructor]] void print_report() {
  const int descriptor = standard_error.get();
  if (descriptor < 0 || reads.calls + writes.calls + left_to_mount == 0) return;
  ::dprintf(descriptor,
            "railyard: %s[%d] intercepted %zu reads of %zu bytes and %zu writes of %zu bytes, and "
            "left %zu calls to the mount\n",
            program_invocation_short_name, ::getpid(), reads.calls.load(), reads.bytes.load(),
            writes.calls.load(), writes.bytes.load(), left_to_mount.load());
}

}  // namespace

void count_direct_call(Direction direction, std::size_t bytes) {
  CallCounters& counters = direction == Direction::read ? reads : writes;
  ++counters.calls;
  counters.bytes += bytes;
}

void count_call_left_to_mount() { ++left_to_mount; }

}  // namespace railyard::intercept
