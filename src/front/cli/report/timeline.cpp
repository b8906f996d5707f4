#include "timeline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "../format.hpp"
#include "markup.hpp"
#include "railyard/text.hpp"

namespace railyard::cli::report {
namespace {

// In the SVG's units, which are pixels at its full width.
constexpr double left = 130;
constexpr double width = 840;
constexpr double right_margin = 30;
constexpr double lane_height = 26;
constexpr double bar_height = 16;
constexpr double min_bar_width = 2;
constexpr double rail_height = 56;
constexpr double axis_height = 24;
constexpr std::size_t columns = 420;
constexpr std::size_t max_rails = 16;
constexpr int ticks = 6;

struct Lane {
  std::string_view kind;
  std::string_view title;
};

constexpr auto lanes = std::to_array<Lane>({{"job", "Runs"},
                                            {"restart", "Restarts"},
                                            {"stall", "Stalls"},
                                            {"flush", "Flushes"},
                                            {"transfer", "Transfers"},
                                            {"health", "Faults"}});

std::string tooltip_of(const Span& span) {
  if (span.seconds() == 0) return fmt::format("{}: {}", span.node, span.message);
  std::string text = fmt::format("{}: {}", or_dash(span.name), format_seconds(span.seconds()));
  if (span.bytes > 0) text += ", " + format_size(span.bytes);
  for (const std::string& more : {span.cause, span.error}) text += more.empty() ? "" : "; " + more;
  return text;
}

class Timeline {
 public:
  explicit Timeline(const History& history)
      : history_(history), seconds_(std::max(history.end - history.start, 1e-3)) {}

  std::string draw() && {
    for (const Lane& lane : lanes) draw_lane(lane);
    draw_rails();
    std::string axis;
    for (int tick = 0; tick <= ticks; ++tick) {
      axis += fmt::format(
          R"(<path class="grid" d="M{0:.1f} 0V{1}"/><text x="{0:.1f}" y="{2}" text-anchor="middle">{3}</text>)",
          left + width * tick / ticks, top_, top_ + 16,
          tick == 0 ? "0" : format_seconds(seconds_ * tick / ticks));
    }
    return fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="Timeline">{}{}</svg>)",
                       left + width + right_margin, top_ + axis_height, axis, shapes_);
  }

 private:
  [[nodiscard]] double share_at(double time) const { return (time - history_.start) / seconds_; }

  void label(std::string_view text, double y, std::string_view style = "") {
    shapes_ += fmt::format(R"(<text class="{}" x="{}" y="{}" text-anchor="end">{}</text>)", style,
                           left - 10, y, escaped(text));
  }

  void draw_lane(const Lane& lane) {
    const std::vector<Span>& spans = history_.of(lane.kind);
    if (spans.empty()) return;
    label(lane.title, top_ + lane_height / 2 + 4);
    // Failures are drawn last, so that nothing hides them.
    for (const bool failed : {false, true}) {
      double drawn_to = -width;
      for (const Span& span : spans) {
        const double x = left + width * share_at(span.start);
        const double end = std::max(left + width * share_at(span.end), x + min_bar_width);
        if (span.error.empty() == failed || end < drawn_to + min_bar_width / 2) continue;
        drawn_to = end;
        shapes_ += fmt::format(
            R"(<rect class="{}" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>)",
            failed ? "failed" : lane.kind, x, top_ + (lane_height - bar_height) / 2, end - x,
            bar_height, escaped(tooltip_of(span)));
      }
    }
    top_ += lane_height;
  }

  [[nodiscard]] std::vector<double> speeds_of(const std::vector<Traffic>& samples) const {
    std::vector<double> speeds(columns);
    for (const auto& [start, end, bytes] : samples) {
      const double from = std::min(share_at(start) * columns, columns - 1e-6);
      const double to = std::max(share_at(end) * columns, from + 1e-6);
      for (double edge = std::floor(from); edge < std::min<double>(to, columns); ++edge) {
        const double share = (std::min(edge + 1, to) - std::max(edge, from)) / (to - from);
        speeds.at(static_cast<std::size_t>(edge)) += bytes * share / (seconds_ / columns);
      }
    }
    return speeds;
  }

  // All rails have one scale, so that a slow one looks slow.
  void draw_rails() {
    std::map<std::string, std::vector<double>> rails;
    double peak = 1;
    for (const auto& [name, samples] : history_.rails) {
      if (rails.size() == max_rails) break;
      peak = std::max(peak, std::ranges::max(rails[name] = speeds_of(samples)));
    }
    for (const auto& [name, speeds] : rails) {
      label(name, top_ + rail_height / 2);
      label("up to " + format_speed(std::ranges::max(speeds)), top_ + rail_height / 2 + 15, "note");
      top_ += rail_height;
      std::string path = fmt::format("M{} {}", left, top_);
      for (const double speed : speeds)
        path += fmt::format("V{:.1f}h{}", top_ - (rail_height - 8) * speed / peak, width / columns);
      shapes_ += fmt::format(R"(<path class="rail" d="{}V{}z"/>)", path, top_);
    }
  }

  const History& history_;
  double seconds_;
  double top_ = 0;
  std::string shapes_;
};

}  // namespace

std::string draw_timeline(const History& history) { return Timeline(history).draw(); }

}  // namespace railyard::cli::report
