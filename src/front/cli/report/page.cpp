#include "page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "../format.hpp"
#include "markup.hpp"
#include "railyard/text.hpp"
#include "timeline.hpp"

namespace railyard::cli::report {
namespace {

constexpr std::size_t max_rows = 100;

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>Railyard report</title>
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { max-width: 1000px; margin: 2em auto; padding: 0 1em }
h2 { font-size: 1.15em; margin: 1.6em 0 .4em }
dl { display: flex; flex-wrap: wrap; gap: 1em 3em }
dd { margin: 0; font-size: 1.6em }
dt, .note { opacity: .7 }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .25em 1em .25em 0 }
td { border-top: 1px solid #8884; overflow-wrap: anywhere; min-width: 5em }
svg { font-size: 13px; fill: currentColor }
svg .note { font-size: 11px }
.grid { stroke: #8884 }
.job { fill: #999 } .stall { fill: #e69f00 } .restart { fill: #cc79a7 } .failed { fill: #d7191c }
.flush, .transfer { fill: #0072b2 } .health { fill: #009e73 } .rail { fill: #56b4e9 }
</style>
<h1>Railyard report</h1>
)";

double seconds_of(const std::vector<Span>& spans) {
  return std::transform_reduce(spans.begin(), spans.end(), 0.0, std::plus(),
                               std::mem_fn(&Span::seconds));
}

std::string figure(std::string_view title, std::string_view value) {
  return fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", title, value);
}

// The first row is the heading. A long table keeps its last rows.
std::string table(std::string_view title, const std::vector<Row>& rows) {
  if (rows.size() == 1) return "";
  const auto line = [](const Row& row, std::string_view tag) {
    std::string cells;
    for (const std::string& cell : row) cells += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
    return fmt::format("<tr>{}</tr>\n", cells);
  };
  const std::size_t shown = std::min(rows.size() - 1, max_rows);
  std::string html = fmt::format("<h2>{}</h2>\n", title);
  if (shown < rows.size() - 1)
    html += fmt::format("<p class=\"note\">The last {} of {}.</p>\n", shown, rows.size() - 1);
  html += "<table>\n" + line(rows.front(), "th");
  for (const Row& row : std::span(rows).last(shown)) html += line(row, "td");
  return html + "</table>\n";
}

std::string stalls_by_cause(const History& history) {
  std::map<std::string, std::vector<Span>> by_cause;
  for (const Span& stall : history.of("stall")) by_cause[stall.cause].push_back(stall);
  std::vector<Row> rows{{"For", "Times", "In all", "Longest"}};
  for (const auto& [cause, stalls] : by_cause) {
    rows.push_back({cause, std::to_string(stalls.size()), format_seconds(seconds_of(stalls)),
                    format_seconds(std::ranges::max(stalls, {}, &Span::seconds).seconds())});
  }
  return table("Stalls", rows);
}

std::string movements(const History& history, std::string_view kind, std::string_view title) {
  std::vector<Row> rows{{"At", "Name", "Size", "Time", "Speed", "Held back by", "Error"}};
  for (const Span& span : history.of(kind)) {
    rows.push_back({format_seconds(span.start - history.start), span.name, format_size(span.bytes),
                    format_seconds(span.seconds()),
                    format_speed(static_cast<double>(span.bytes) / std::max(span.seconds(), 1e-3)),
                    or_dash(span.cause), or_dash(span.error)});
  }
  return table(title, rows);
}

std::string messages(const History& history, std::string_view kind, std::string_view title) {
  std::vector<Row> rows{{"At", "Node", "Message"}};
  for (const Span& span : history.of(kind))
    rows.push_back({format_seconds(span.end - history.start), span.node, span.message});
  return table(title, rows);
}

}  // namespace

Totals totals_of(const History& history) {
  return {seconds_of(history.of("job")), seconds_of(history.of("stall"))};
}

std::string write_page(const History& history) {
  const auto [run_seconds, stall_seconds] = totals_of(history);
  const auto count = [&](std::string_view kind, bool failed) {
    return std::to_string(std::ranges::count_if(
        history.of(kind), [&](const Span& span) { return span.error.empty() != failed; }));
  };
  std::string figures;
  if (run_seconds > 0) {
    figures =
        figure("Checkpoints cost", fmt::format("{:.1f}%", 100 * stall_seconds / run_seconds)) +
        figure("Stalled", format_seconds(stall_seconds)) +
        figure("Ran", format_seconds(run_seconds)) +
        figure("Checkpoints", count("checkpoint", false)) +
        figure("Restarts", count("restart", false));
  }
  figures += figure("Faults", count("health", true));
  const Timestamp start(std::chrono::seconds(static_cast<std::int64_t>(history.start)));
  return fmt::format("{}<p class=\"note\">{} from {}</p>\n<dl>{}</dl>\n<h2>Timeline</h2>\n{}\n",
                     head, format_seconds(history.end - history.start), format_time(start), figures,
                     draw_timeline(history)) +
         stalls_by_cause(history) + movements(history, "flush", "Flushes") +
         movements(history, "transfer", "Transfers") + messages(history, "restart", "Restarts") +
         messages(history, "health", "Faults") + messages(history, "notice", "Notices") +
         "</html>\n";
}

}  // namespace railyard::cli::report
