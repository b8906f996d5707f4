#include "io/operation.hpp"

#include <fmt/core.h>

#include "base/stages.hpp"

namespace railyard {

void run_logged(const Context& context, Event event, const std::function<void(Event&)>& work) {
  if (!context.log.is_on()) return work(event);
  context.log.tell(LogLevel::phases, event.message + " begins");
  const Instant began = context.runtime.now();
  StageTimes times;
  const auto record = [&](const char* error) {
    const Progress totals = context.counters.progress();
    const Stage bottleneck = times.longest();
    event.bytes = totals.moved_bytes;
    event.duration = context.runtime.now() - began;
    event.rails = totals.rails;
    event.endpoints = totals.endpoints;
    event.message += fmt::format(" {} {}", error != nullptr ? "has failed after" : "has moved",
                                 format_rate(*event.bytes, *event.duration));
    // What has failed before it moved anything was not slow.
    if (bottleneck != Stage::other && (error == nullptr || totals.moved_bytes > 0)) {
      event.details["bottleneck"] = name_of(bottleneck);
      event.message += fmt::format(", held back by {}", describe(bottleneck));
    }
    if (error != nullptr) event.details["error"] = error;
    context.log.record(event);
  };
  try {
    const StageClock clock(&times);
    work(event);
  } catch (const std::exception& error) {
    record(error.what());
    throw;
  }
  record(nullptr);
}

}  // namespace railyard
