#include "progress_bar.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "console.hpp"
#include "format.hpp"
#include "railyard/text.hpp"

namespace railyard::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds redraw_interval{100};
constexpr std::size_t min_bar_columns = 8;
constexpr std::size_t max_bar_columns = 40;

// Measures speed over a sliding window, so that the time left reacts to a rail failing or healing.
class Speedometer {
 public:
  double bytes_per_second(std::uint64_t moved_bytes) {
    samples_.push_back({Clock::now(), static_cast<double>(moved_bytes)});
    if (samples_.size() > max_samples) samples_.pop_front();
    const std::chrono::duration<double> span = samples_.back().time - samples_.front().time;
    const double bytes = samples_.back().bytes - samples_.front().bytes;
    return bytes > 0 && span.count() > 0 ? bytes / span.count() : 0;
  }

 private:
  struct Sample {
    Clock::time_point time;
    double bytes;
  };

  static constexpr std::size_t max_samples = std::chrono::seconds(5) / redraw_interval;
  std::deque<Sample> samples_;
};

double ratio(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

std::string time_left(std::uint64_t bytes, double bytes_per_second) {
  constexpr double max_seconds = 100 * 3600;
  if (static_cast<double>(bytes) >= bytes_per_second * max_seconds) return "-:--";
  const auto seconds = std::lround(std::ceil(static_cast<double>(bytes) / bytes_per_second));
  if (seconds < 3600) return fmt::format("{}:{:02}", seconds / 60, seconds % 60);
  return fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

struct RailShares {
  std::string named;  // "  ib0 52% ib1 48%"
  std::string brief;  // "  rails 52/48%"
};

RailShares shares_of(const std::vector<Share>& rails) {
  std::uint64_t total = 0;
  for (const Share& rail : rails) total += rail.bytes;
  if (total == 0) return {};

  RailShares shares{.named = " ", .brief = "  rails "};
  for (const Share& rail : rails) {
    const long percent = std::lround(100 * ratio(rail.bytes, total));
    shares.named += fmt::format(" {} {}%", printable(rail.name), percent);
    shares.brief += fmt::format("{}/", percent);
  }
  shares.brief.back() = '%';
  return shares;
}

std::string bar(double fraction, std::size_t width) {
  const std::size_t cells = width - std::string_view("[] ").size();
  const auto filled = static_cast<std::size_t>(fraction * static_cast<double>(cells));
  return fmt::format("[{:<{}}] ", std::string(filled, '#'), cells);
}

std::string describe(const Progress& progress, double bytes_per_second, std::size_t width) {
  if (!progress.planned) return fmt::format("planning: {}", format_amount(progress));

  const std::uint64_t done =
      std::min(progress.moved_bytes + progress.skipped_bytes, progress.bytes);
  const double fraction = ratio(done, progress.bytes);
  const std::string percent = fmt::format("{:3}%", static_cast<int>(100 * fraction));
  const std::string size = " of " + format_size(progress.bytes);
  const std::string pace = fmt::format("  {}  {} left", format_speed(bytes_per_second),
                                       time_left(progress.bytes - done, bytes_per_second));
  const RailShares rails = shares_of(progress.rails);

  // Use the longest text that leaves room for a bar.
  for (const std::string& text : {percent + size + pace + rails.named, percent + pace + rails.named,
                                  percent + pace + rails.brief, percent + pace}) {
    if (text.size() + min_bar_columns > width) continue;
    return bar(fraction, std::min(width - text.size(), max_bar_columns)) + text;
  }
  return percent + pace;
}

void paint(const std::stop_token& stop, const Monitor& monitor) {
  Speedometer speedometer;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any pause;
  while (!stop.stop_requested()) {
    const Progress progress = monitor.progress();
    const double speed = speedometer.bytes_per_second(progress.moved_bytes);
    const std::size_t width = console::status_width();
    console::show_status(describe(progress, speed, width).substr(0, width));
    pause.wait_for(lock, stop, redraw_interval, [] { return false; });
  }
  console::show_status({});
}

}  // namespace

std::jthread start_progress_bar(const Monitor& monitor) { return std::jthread(paint, monitor); }

}  // namespace railyard::cli
