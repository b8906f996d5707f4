#include "base/logger.hpp"

#include <fmt/core.h>

#include <array>
#include <ctime>
#include <mutex>
#include <set>
#include <utility>

#include "base/config.hpp"
#include "base/log_file.hpp"
#include "base/metrics_file.hpp"
#include "base/per_process.hpp"
#include "base/progress_counters.hpp"
#include "base/runtime.hpp"
#include "base/text.hpp"
#include "railyard/log.hpp"

namespace railyard {
namespace {

constexpr Duration traffic_interval = 1s;
// Less waits for more, so that a mount which only polls its container fills no log.
constexpr std::uint64_t min_traffic_bytes = mib;
constexpr std::size_t max_failures_told = 8;

struct Handler {
  std::mutex mutex;
  LogHandler function;
};

// "2025-01-31T09:30:00.123456Z".
std::string time_now() {
  constexpr std::int64_t us_per_s = 1'000'000;
  const std::int64_t time_us = system_runtime().wall_time_ns() / 1000;
  const std::time_t seconds = time_us / us_per_s;
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", ::gmtime_r(&seconds, &parts));
  return fmt::format("{}.{:06}Z", text.data(), time_us % us_per_s);
}

std::string with_value(std::string path, std::string_view placeholder, std::string_view value) {
  for (auto at = path.find(placeholder); at != std::string::npos;
       at = path.find(placeholder, at + value.size()))
    path.replace(at, placeholder.size(), value);
  return path;
}

Event traffic_event(std::vector<Share> rails, std::vector<Share> endpoints, Duration duration) {
  std::uint64_t bytes = 0;
  std::vector<std::string> shares;
  for (const Share& rail : rails) {
    bytes += rail.bytes;
    shares.push_back(fmt::format("{} {}", rail.name, format_size(rail.bytes)));
  }
  return {
      .kind = "traffic",
      .message = fmt::format("traffic: {}; {}", format_rate(bytes, duration), join(shares, ", ")),
      .bytes = bytes,
      .duration = duration,
      .rails = std::move(rails),
      .endpoints = std::move(endpoints)};
}

}  // namespace

/// What the calls of a process share if they name the same files. Either path may be empty.
struct Logger::Files {
  std::string log;
  std::string metrics;

  std::mutex mutex;
  std::set<std::string> failures;
  Metrics unwritten;
  std::vector<Share> rails;
  std::vector<Share> endpoints;
  std::uint64_t traffic_bytes = 0;
  std::optional<Instant> traffic_since;
  /// The part of that traffic which the metrics have yet to count.
  std::vector<Share> uncounted_rails;
  std::vector<Share> uncounted_endpoints;

  static Files& named(const std::string& log, const std::string& metrics) {
    struct All {
      std::mutex mutex;
      std::map<std::pair<std::string, std::string>, Files> by_paths;
    };
    All& all = process_wide<All>();
    const std::lock_guard lock(all.mutex);
    const auto [place, is_new] = all.by_paths.try_emplace({log, metrics});
    if (is_new) std::tie(place->second.log, place->second.metrics) = place->first;
    return place->second;
  }
};

void set_log_handler(LogHandler handler) {
  auto& own = process_wide<Handler>();
  const std::lock_guard lock(own.mutex);
  own.function = std::move(handler);
}

const Logger& Logger::none() {
  static const Logger* const silent = new Logger;
  return *silent;
}

Logger::Logger(const Config& config, Notify notify)
    : config_(&config), notify_(std::move(notify)), level_(static_cast<LogLevel>(config.verbose)) {
  if (config.verbose == 0 && config.log_file.empty() && config.metrics_file.empty()) return;
  const auto own = [&](const std::string& path) {
    return with_value(with_value(path, "{rank}", std::to_string(rank())), "{node}", node());
  };
  files_ = &Files::named(own(config.log_file), own(config.metrics_file));
}

Logger::~Logger() {
  try {
    flush_traffic();
  } catch (...) {  // NOLINT(bugprone-empty-catch): only the application's handler can have thrown.
  }
}

std::string Logger::node() const { return config_ != nullptr ? node_name(config_->settings) : ""; }

std::uint32_t Logger::rank() const { return config_ != nullptr ? config_->policy.launch.rank : 0; }

void Logger::tell(LogLevel level, std::string_view line) const {
  if (!tells(level) || !notify_) return;
  if (level == LogLevel::notices) return notify_(line);
  auto& handler = process_wide<Handler>();
  std::unique_lock lock(handler.mutex);
  const LogHandler function = handler.function;
  lock.unlock();
  if (function) return function(static_cast<int>(level), printable(line));
  notify_(fmt::format("{} {}", time_now().substr(std::size("YYYY-MM-DD"), 12), line));
}

void Logger::record(const Event& event, LogLevel level) const {
  tell(level, event.message);
  append(event);
  count(event);
}

void Logger::notice(std::string_view line) const {
  record({.kind = "notice", .message = std::string(line)}, LogLevel::notices);
}

void Logger::append(const Event& event) const {
  if (files_ == nullptr || files_->log.empty()) return;
  tolerating_failure([&] { append_to_log(files_->log, {time_now(), node(), rank()}, event); });
}

// What cannot be written now goes with the next event.
void Logger::count(const Event& event) const {
  if (files_ == nullptr || files_->metrics.empty()) return;
  std::unique_lock lock(files_->mutex);
  Metrics changes = std::exchange(files_->unwritten, {});
  lock.unlock();
  changes.count(event, to_seconds(Duration(system_runtime().wall_time_ns())));
  bool is_written = false;
  tolerating_failure([&] { is_written = changes.add_to_file(files_->metrics); });
  lock.lock();
  if (!is_written) files_->unwritten.add(changes);
}

void Logger::tolerating_failure(const std::function<void()>& write) const {
  try {
    write();
  } catch (const std::exception& error) {
    std::unique_lock lock(files_->mutex);
    const bool is_new =
        files_->failures.size() < max_failures_told && files_->failures.insert(error.what()).second;
    lock.unlock();
    if (is_new) tell(LogLevel::notices, fmt::format("going on without a record: {}", error.what()));
  }
}

void Logger::add_traffic(std::string_view rail, std::string_view endpoint,
                         std::uint64_t bytes) const {
  if (files_ == nullptr) return;
  const std::lock_guard lock(files_->mutex);
  for (auto* shares : {&files_->rails, &files_->uncounted_rails}) add_share(*shares, rail, bytes);
  for (auto* shares : {&files_->endpoints, &files_->uncounted_endpoints})
    add_share(*shares, endpoint, bytes);
  files_->traffic_bytes += bytes;
}

// The metrics get all traffic by the end of a call, and the log only what is worth a line.
void Logger::record_traffic(bool is_last) const {
  if (files_ == nullptr) return;
  Files& files = *files_;
  std::unique_lock lock(files.mutex);
  const Instant now = system_runtime().now();
  files.traffic_since = files.traffic_since.value_or(now);
  const Duration duration = now - *files.traffic_since;
  if (!is_last && duration < traffic_interval) return;
  files.traffic_since = is_last ? std::nullopt : std::optional(now);
  const Event uncounted = traffic_event(std::exchange(files.uncounted_rails, {}),
                                        std::exchange(files.uncounted_endpoints, {}), duration);
  std::optional<Event> sample;
  if (files.traffic_bytes >= min_traffic_bytes) {
    files.traffic_bytes = 0;
    sample =
        traffic_event(std::exchange(files.rails, {}), std::exchange(files.endpoints, {}), duration);
  }
  lock.unlock();

  if (uncounted.bytes > 0U) count(uncounted);
  if (!sample) return;
  tell(LogLevel::phases, sample->message);
  append(*sample);
}

}  // namespace railyard
