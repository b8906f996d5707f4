#pragma once

#include <chrono>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>

#include "http.hpp"

namespace lab {

using Clock = std::chrono::steady_clock;

/// Counts requests, and may write a line for each to a trace. Safe for any thread.
class RequestLog {
 public:
  /// What is known of one request, between begin() and end().
  struct Entry {
    Clock::time_point start;
    size_t period = 0;
    size_t sequence_length = 0;  // Of the longest chain that ends with this request.
    int status = 0;              // Stays 0 if the request is cut off before its reply.
    size_t bytes_in = 0;
    size_t bytes_out = 0;
  };

  /// Writes no trace if the path is empty.
  explicit RequestLog(const std::string& trace_path);

  Entry begin();
  void end(const Entry& entry, const Request& request);
  /// The counters as JSON, which then start a new period. A request counts in the period in which
  /// it began, and its bytes in that in which it ended.
  std::string take_counters();

 private:
  struct Counters {
    size_t requests = 0;
    size_t bytes_in = 0;
    size_t bytes_out = 0;
    size_t max_at_once = 0;
    /// The longest chain of ended requests in which each began after the one before had ended.
    size_t in_sequence = 0;
  };

  const Clock::time_point origin_ = Clock::now();
  std::unique_ptr<FILE, int (*)(FILE*)> trace_{nullptr, std::fclose};
  std::mutex mutex_;
  Counters counters_;
  size_t period_ = 0;
  size_t active_ = 0;
};

}  // namespace lab
