#include "base/metrics_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <filesystem>
#include <thread>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

struct Family {
  std::string_view name;
  std::string_view help;
};

constexpr Family events{"railyard_events_total", "Events, by their kind and result."};
constexpr Family bytes{"railyard_event_bytes_total", "The bytes of those events."};
constexpr Family seconds{"railyard_event_seconds_total", "The time that those events took."};
constexpr Family last_success{"railyard_last_success_timestamp_seconds",
                              "When such an event last ended well."};
constexpr Family bottlenecks{"railyard_bottleneck_seconds_total",
                             "The time of transfers and flushes, by what held them back."};
constexpr Family rail_bytes{"railyard_rail_bytes_total", "Bytes that a rail has carried."};
constexpr Family endpoint_bytes{"railyard_endpoint_bytes_total",
                                "Bytes that an endpoint has carried."};
constexpr Family faults{"railyard_faults_total",
                        "Times that a rail, an endpoint or a path has become sick."};
constexpr std::array families{events,      bytes,      seconds,        last_success,
                              bottlenecks, rail_bytes, endpoint_bytes, faults};

constexpr std::string_view first_words = "# HELP railyard_";
constexpr std::uint64_t max_file_bytes = 16 * mib;
constexpr int lock_tries = 50;
constexpr Duration lock_pause = 2ms;

std::string label(std::string_view name, std::string_view value) {
  std::string escaped;
  for (const char letter : printable(value)) {
    if (letter == '\\' || letter == '"') escaped += '\\';
    escaped += letter;
  }
  return fmt::format("{}=\"{}\"", name, escaped);
}

std::string series_of(const Family& family, std::string_view labels) {
  return fmt::format("{}{{{}}}", family.name, labels);
}

bool is_in(const Family& family, std::string_view series) {
  return series.substr(0, series.find('{')) == family.name;
}

// The lock is on the folder, as the file is replaced. Where folders have no locks, it goes without.
bool lock(const Descriptor& folder) {
  for (int tries = 0; tries < lock_tries; ++tries) {
    if (::flock(folder.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return true;
    std::this_thread::sleep_for(lock_pause);
  }
  return false;
}

struct OldFile {
  std::string text;
  std::optional<mode_t> mode;
};

OldFile read_old(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!file && errno == ENOENT) return {};
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) fail_errno(errno, "read the metrics file", path);
  if (S_ISREG(status.st_mode) && std::cmp_less_equal(status.st_size, max_file_bytes)) {
    std::string text(status.st_size, '\0');
    text.resize(file.read_at(0, text, path));
    if (text.empty() || text.starts_with(first_words)) return {text, status.st_mode & ACCESSPERMS};
  }
  fail(ErrorKind::invalid, "{} is something other than Railyard's metrics; name a new file", path);
}

void replace(const std::filesystem::path& path, std::string_view text, std::optional<mode_t> mode) {
  // The node exporter reads only names that end in ".prom".
  const std::string temporary = fmt::format("{}.{}.tmp", path.native(), ::getpid());
  ::unlink(temporary.c_str());
  Descriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) fail_errno(errno, "write the metrics file", path.native());
  try {
    if (mode) ::fchmod(file.get(), *mode);
    file.write_at(0, text, path.native());
    file.close(path.native());
    if (::rename(temporary.c_str(), path.c_str()) != 0) fail_errno(errno, "replace", path.native());
  } catch (const Error&) {
    ::unlink(temporary.c_str());
    throw;
  }
}

}  // namespace

void Metrics::add(const std::string& series, double value) {
  double& total = series_[series];
  total = is_in(last_success, series) ? std::max(total, value) : total + value;
}

void Metrics::add(const Metrics& other) {
  for (const auto& [series, value] : other.series_) add(series, value);
}

void Metrics::count(const Event& event, double unix_time) {
  if (event.kind == "traffic") {
    for (const auto& [name, count] : event.rails)
      add(series_of(rail_bytes, label("rail", name)), static_cast<double>(count));
    for (const auto& [name, count] : event.endpoints)
      add(series_of(endpoint_bytes, label("endpoint", name)), static_cast<double>(count));
    return;
  }
  const std::string kind = label("event", event.kind);
  const bool has_failed = event.details.contains("error");
  add(series_of(events, kind + ',' + label("result", has_failed ? "failed" : "ok")), 1);
  if (event.kind == "health" && has_failed)
    add(series_of(faults, label("component", event.name)), 1);
  if (event.bytes) add(series_of(bytes, kind), static_cast<double>(*event.bytes));
  if (!event.duration) return;
  add(series_of(seconds, kind), to_seconds(*event.duration));
  if (!has_failed) add(series_of(last_success, kind), unix_time);
  if (const auto cause = event.details.find("bottleneck"); cause != event.details.end())
    add(series_of(bottlenecks, label("cause", cause->second)), to_seconds(*event.duration));
}

void Metrics::parse(std::string_view text) {
  for (const std::string_view line : split(text, '\n')) {
    const std::size_t space = line.rfind(' ');
    double value = 0;
    if (line.starts_with('#') || space == std::string_view::npos) continue;
    std::from_chars(line.data() + space + 1, line.data() + line.size(), value);
    add(std::string(line.substr(0, space)), value);
  }
}

std::string Metrics::to_text() const {
  std::string text;
  for (const Family& family : families) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", family.name, family.help,
                        family.name.ends_with("_total") ? "counter" : "gauge");
    for (const auto& [series, value] : series_) {
      if (is_in(family, series)) text += fmt::format("{} {}\n", series, value);
    }
  }
  return text;
}

bool Metrics::add_to_file(const std::string& path) const {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::weakly_canonical(path, error);
  const Descriptor folder(::open(real.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder) fail_errno(error ? error.value() : errno, "write the metrics file", path);
  if (!lock(folder)) return false;
  // Closing would not release the lock while a forked child has the descriptor.
  const auto unlock = [](const Descriptor* locked) { ::flock(locked->get(), LOCK_UN); };
  const std::unique_ptr<const Descriptor, decltype(unlock)> at_exit(&folder, unlock);

  const OldFile old = read_old(real);
  Metrics totals = *this;
  totals.parse(old.text);
  replace(real, totals.to_text(), old.mode);
  return true;
}

}  // namespace railyard
