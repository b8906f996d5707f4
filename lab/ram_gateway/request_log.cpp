#include "request_log.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace lab {

RequestLog::RequestLog(const std::string& trace_path) {
  if (trace_path.empty()) return;
  trace_.reset(std::fopen(trace_path.c_str(), "w"));
  check_errno(trace_ != nullptr, trace_path);
  // The gateway ends by a signal, so no line may wait in a buffer.
  std::setvbuf(trace_.get(), nullptr, _IOLBF, BUFSIZ);
  fmt::print(trace_.get(), "start\tend\tmethod\ttarget\tstatus\tbytes_in\tbytes_out\n");
}

RequestLog::Entry RequestLog::begin() {
  const std::lock_guard lock(mutex_);
  ++counters_.requests;
  counters_.max_at_once = std::max(counters_.max_at_once, ++active_);
  return {.start = Clock::now(), .period = period_, .sequence_length = counters_.in_sequence + 1};
}

void RequestLog::end(const Entry& entry, const Request& request) {
  if (trace_) {
    const auto seconds = [&](Clock::time_point time) {
      return std::chrono::duration<double>(time - origin_).count();
    };
    fmt::print(trace_.get(), "{:.6f}\t{:.6f}\t{}\t{}\t{}\t{}\t{}\n", seconds(entry.start),
               seconds(Clock::now()), request.method, request.target, entry.status, entry.bytes_in,
               entry.bytes_out);
  }
  const std::lock_guard lock(mutex_);
  --active_;
  counters_.bytes_in += entry.bytes_in;
  counters_.bytes_out += entry.bytes_out;
  if (entry.period == period_) {
    counters_.in_sequence = std::max(counters_.in_sequence, entry.sequence_length);
  }
}

std::string RequestLog::take_counters() {
  const std::lock_guard lock(mutex_);
  ++period_;
  const Counters taken = std::exchange(counters_, {});
  return fmt::format(
      R"({{"requests": {}, "bytes_in": {}, "bytes_out": {}, "most_at_once": {}, "in_sequence": {}}})",
      taken.requests, taken.bytes_in, taken.bytes_out, taken.max_at_once, taken.in_sequence);
}

}  // namespace lab
