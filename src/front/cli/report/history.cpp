#include "history.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "../process.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace railyard::cli::report {
namespace {

using Json = nlohmann::json;

constexpr std::size_t max_line_bytes = mib;
constexpr double max_seconds = 1e9;

std::optional<double> parse_time(const std::string& text) {
  std::tm parts{};
  const char* fraction = ::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (fraction == nullptr || !text.ends_with('Z')) return std::nullopt;
  const double rest = *fraction == '.' ? std::strtod(fraction, nullptr) : 0;
  return static_cast<double>(::timegm(&parts)) + std::min(rest, 1.0);
}

// The nodes of a job each log their share of a flush or a transfer.
std::vector<Span> merge_shares(const std::vector<Span>& spans) {
  std::vector<Span> merged;
  std::map<std::string, std::size_t> latest;
  for (const Span& span : spans) {
    const auto known = latest.find(span.name);
    if (known == latest.end() || span.start > merged[known->second].end) {
      latest[span.name] = merged.size();
      merged.push_back(span);
      continue;
    }
    Span& whole = merged[known->second];
    whole.bytes += span.bytes;
    if (whole.error.empty()) whole.error = span.error;
    // The last to finish has held up the whole, unless it only waited, and so has no verdict.
    if (!span.cause.empty() && (span.end > whole.end || whole.cause.empty()))
      whole.cause = span.cause;
    whole.end = std::max(whole.end, span.end);
  }
  return merged;
}

class Reader {
 public:
  void read(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) fail_errno(errno, "read", path);
    const std::uint64_t events_before = events_;
    const std::uint64_t unreadable_before = history_.unreadable_lines;
    std::string line(max_line_bytes, '\0');
    while (file.getline(line.data(), std::ssize(line))) {
      if (stop_signal() != 0) fail_cancelled();
      const std::string_view text = trim({line.data(), file.gcount() - (file.eof() ? 0UL : 1UL)});
      if (text.empty()) continue;
      const bool is_event = add(Json::parse(text, nullptr, false));
      ++(is_event ? events_ : history_.unreadable_lines);
    }
    if (file.bad()) fail_errno(errno, "read", path);
    if (!file.eof() ||
        (events_ == events_before && history_.unreadable_lines > unreadable_before)) {
      fail(ErrorKind::invalid,
           "{} is not a log; give a file as --log-file wrote it, uncompressed and in UTF-8", path);
    }
  }

  History finish() && {
    if (events_ == 0) fail(ErrorKind::invalid, "the logs are empty; run the job with --log-file");
    add_runs();
    for (auto& [kind, spans] : history_.spans) {
      std::ranges::stable_sort(spans, {}, &Span::start);
      if (kind == "flush" || kind == "transfer") spans = merge_shares(spans);
    }
    return std::move(history_);
  }

 private:
  struct Process {
    std::vector<Span> beginnings;
    std::vector<double> times;
  };

  bool add(const Json& event) try {
    const auto end = parse_time(event.at("time"));
    const std::string kind = event.at("event");
    if (!end) return false;
    Span span{.start = *end - std::clamp(event.value("seconds", 0.0), 0.0, max_seconds),
              .end = *end,
              .name = event.value("name", ""),
              .bytes = event.value("bytes", std::uint64_t{0}),
              .cause = event.value("cause", event.value("bottleneck", "")),
              .error = event.value("error", ""),
              .node = event.value("node", ""),
              .message = event.value("message", "")};
    history_.start = events_ == 0 ? span.start : std::min(history_.start, span.start);
    history_.end = events_ == 0 ? span.end : std::max(history_.end, span.end);
    if (kind == "traffic") {
      const Json rails = event.value("rails", Json::object());
      for (const auto& [rail, bytes] : rails.items())
        history_.rails[rail].push_back({span.start, span.end, std::max(bytes.get<double>(), 0.0)});
      return true;
    }
    Process& process = processes_[{span.node, event.value("pid", 0)}];
    process.times.push_back(span.end);
    if (kind == "transfer") {
      span.name = fmt::format("{} {}", event.value("operation", ""),
                              span.name.empty() ? event.value("source", "") : span.name);
    }
    if (kind != "job") {
      history_.spans[kind].push_back(std::move(span));
    } else if (event.value("state", "") == "begun") {
      span.name = event.value("destination", "");
      process.beginnings.push_back(std::move(span));
    }
    return true;
  } catch (const Json::exception&) {
    return false;
  }

  // A run that was killed has no event for its end.
  void add_runs() {
    for (auto& [id, process] : processes_) {
      std::ranges::sort(process.beginnings, std::greater(), &Span::start);
      std::ranges::sort(process.times);
      auto next = process.times.end();
      for (Span& run : process.beginnings) {
        if (next != process.times.begin()) run.end = std::max(run.end, *std::prev(next));
        next = std::ranges::lower_bound(process.times, run.start);
        history_.spans["job"].push_back(run);
      }
    }
  }

  History history_;
  std::uint64_t events_ = 0;
  std::map<std::pair<std::string, int>, Process> processes_;
};

}  // namespace

const std::vector<Span>& History::of(std::string_view kind) const {
  static const std::vector<Span> none;
  const auto found = spans.find(kind);
  return found != spans.end() ? found->second : none;
}

History read_history(const std::vector<std::string>& paths) {
  Reader reader;
  for (const std::string& path : paths) reader.read(path);
  return std::move(reader).finish();
}

}  // namespace railyard::cli::report
