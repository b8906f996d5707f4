// The steps of a check:
// 1. Send a first request on every path at once. Silent paths cost one short wait, and take no
//    further part.
// 2. Compare the endpoints' clocks with this host's. An error reply has a date too.
// 3. Check that the endpoints serve the same objects, and probe the store's capabilities.
// 4. Measure the paths, several at a time where they share no link.
// 5. See where each rail's replies arrive, and look at the host's settings.

#include "store/s3/path_check.hpp"

#include <algorithm>
#include <cmath>

#include "io/parallel.hpp"
#include "net/host_check.hpp"
#include "net/path_table.hpp"
#include "net/receiving_nic.hpp"
#include "store/s3/path_benchmark.hpp"
#include "store/s3/scratch.hpp"
#include "store/s3/store_check.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t first_requests_at_once = 64;
// Outlasts a lost SYN, and a server that takes two seconds to reply.
constexpr Duration first_request_timeout = 2500ms;
constexpr Duration time_to_connect = 300ms;
// One measurement should take this long, or less if there are so many that all would exceed that.
constexpr Duration time_to_measure_one = 100ms;
constexpr Duration time_to_measure_all = 2s;
constexpr double notable_skew_seconds = 60;
constexpr double refused_skew_seconds = 15 * 60;

/// The result of the first request on a path.
struct FirstReply {
  bool answered = false;
  bool refused = false;
  std::optional<double> skew_seconds;  ///< This host's clock, less the server's.
  std::optional<Finding> fatal_error;  ///< An error that no other path would avoid.
};

std::optional<double> skew_of(const Reply& reply, const Runtime& runtime) {
  const auto date_ns = parse_http_date(reply.header("date"));
  if (!date_ns) return std::nullopt;
  const auto now = std::chrono::floor<std::chrono::seconds>(Duration(runtime.wall_time_ns()));
  return to_seconds(now) - to_seconds(Duration(*date_ns));
}

// AWS has other addresses in each region, so the paths are known only once the bucket is found.
std::shared_ptr<Transport> find_transport(Session& session) {
  if (session.bucket()->is_aws) {
    try {
      session.send(
          {.method = "HEAD", .verb = "find", .options = {.timeout = first_request_timeout}});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unavailable) throw;
    }
  }
  return session.bucket()->transport;
}

class PathChecker {
 public:
  PathChecker(Session& session, const std::string& prefix, const PathSet& path_set)
      : session_(session),
        prefix_(prefix),
        path_set_(path_set),
        first_replies_(path_set.paths.size()) {
    for (const Path& path : path_set.paths) {
      check_.paths.push_back(
          {path_set.rails[path.rail].name, path_set.endpoints[path.endpoint].name});
    }
  }

  NetworkCheck run() {
    parallel_for(first_replies_.size(), first_requests_at_once,
                 [&](std::size_t path) { send_first_request(path); });
    const auto first_fatal = std::ranges::find_if(
        first_replies_,
        [](const FirstReply& first_reply) { return first_reply.fatal_error.has_value(); });
    if (first_fatal != first_replies_.end()) add(first_fatal->fatal_error);
    compare_clocks();
    check_store(session_, prefix_, one_for_each(&Path::endpoint, working_paths()), check_);
    measure();
    inspect_host();

    diagnose_failed_paths();
    for (Finding& finding : find_slow_parts(path_set_, check_.paths)) add(std::move(finding));
    std::ranges::stable_partition(check_.findings, &Finding::fatal);
    return std::move(check_);
  }

 private:
  using Paths = std::vector<std::size_t>;

  void add(std::optional<Finding> finding) {
    if (finding) check_.findings.push_back(std::move(*finding));
  }

  // Runs a step on one path. An error is recorded against the path and returned, and the check goes
  // on.
  std::optional<Finding> attempt(std::size_t path, const auto& step) {
    try {
      step();
      return std::nullopt;
    } catch (const Error& error) {
      Finding finding = finding_from(error);
      check_.paths[path].error = finding.problem;
      return finding;
    }
  }

  [[nodiscard]] Paths working_paths() const {
    Paths paths;
    for (std::size_t path = 0; path < check_.paths.size(); ++path) {
      if (check_.paths[path].error.empty()) paths.push_back(path);
    }
    return paths;
  }

  [[nodiscard]] Paths one_for_each(std::size_t Path::* end, Paths paths) const {
    const auto end_of = [&](std::size_t path) { return path_set_.paths[path].*end; };
    std::ranges::stable_sort(paths, {}, end_of);
    paths.erase(std::ranges::unique(paths, {}, end_of).begin(), paths.end());
    return paths;
  }

  void send_first_request(std::size_t path) {
    FirstReply& first_reply = first_replies_[path];
    Request request = Scratch(session_, prefix_, path).request("GET");
    request.options.timeout =
        std::min(first_request_timeout, session_.config().policy.transaction_timeout);
    const auto failure = attempt(path, [&] {
      const Reply reply = session_.send(request);
      first_reply = {true, reply.status == 403, skew_of(reply, session_.context().runtime)};
    });
    if (failure && failure->fatal) first_reply.fatal_error = failure;
    if (failure && !is_link_up(check_.paths[path].rail))
      check_.paths[path].error = "its link is down";
  }

  void compare_clocks() {
    const auto size_of_skew = [](const FirstReply& first_reply) {
      return first_reply.skew_seconds ? std::abs(*first_reply.skew_seconds) : -1;
    };
    const auto worst = std::ranges::max_element(first_replies_, {}, size_of_skew);
    check_.clock_skew_seconds = worst->skew_seconds;
    const double skew = size_of_skew(*worst);
    if (skew < notable_skew_seconds) return;
    add(Finding{.fatal = worst->refused && skew >= refused_skew_seconds,
                .problem = fmt::format(
                    "this host's clock is {:.0f} s {} that of {}; S3 allows {:.0f} s", skew,
                    worst->skew_seconds > 0 ? "ahead of" : "behind",
                    check_.paths[worst - first_replies_.begin()].endpoint, refused_skew_seconds),
                .fix = "on whichever is wrong: sudo timedatectl set-ntp true"});
  }

  void measure() {
    const auto rounds = in_rounds(path_set_, working_paths());
    for (const Paths& round : rounds) {
      const Duration long_enough =
          std::min(time_to_measure_one, time_to_measure_all / std::ssize(rounds));
      parallel_for(round.size(), round.size(), [&](std::size_t index) {
        const std::size_t path = round[index];
        attempt(path,
                [&] { benchmark_path(session_, prefix_, path, long_enough, check_.paths[path]); });
      });
    }
  }

  void inspect_host() {
    wrong_nic_findings_.resize(path_set_.rails.size());
    for (const std::size_t path : one_for_each(&Path::rail, working_paths())) {
      const Path& ends = path_set_.paths[path];
      if (!ends.source || ends.source->is_loopback()) continue;
      attempt(path, [&] {
        if (const auto receiver =
                trace_download(session_, prefix_, path, check_.paths[path].rail)) {
          wrong_nic_findings_[ends.rail] = wrong_nic_finding(path_set_, ends, *receiver);
        }
      });
    }
    const Paths silent = one_for_each(&Path::rail, silent_paths_to_live_endpoints());
    parallel_for(silent.size(), silent.size(), [&](std::size_t index) {
      const Path& ends = path_set_.paths[silent[index]];
      if (!wrong_nic_findings_[ends.rail] &&
          answers_only_elsewhere(path_set_, ends, time_to_connect)) {
        wrong_nic_findings_[ends.rail] = wrong_nic_finding(path_set_, ends, "");
      }
    });

    for (const auto& finding : wrong_nic_findings_) add(finding);
    add(check_arp(path_set_, list_interfaces(), read_sysctl));
    add(check_rp_filter(path_set_, read_sysctl));
    add(check_loopback(path_set_, session_.config().policy.launch));
  }

  // If no endpoint has answered at all, any may be alive.
  [[nodiscard]] Paths silent_paths_to_live_endpoints() const {
    std::vector<bool> live(path_set_.endpoints.size(),
                           std::ranges::none_of(first_replies_, &FirstReply::answered));
    Paths paths;
    for (std::size_t path = 0; path < first_replies_.size(); ++path) {
      if (first_replies_[path].answered) {
        live[path_set_.paths[path].endpoint] = true;
      } else {
        paths.push_back(path);
      }
    }
    std::erase_if(paths, [&](std::size_t path) { return !live[path_set_.paths[path].endpoint]; });
    return paths;
  }

  void diagnose_failed_paths() {
    // A failure that an earlier finding explains is not reported as a dead path as well.
    const bool explained = std::ranges::any_of(check_.findings, &Finding::fatal);
    const bool some_work = !working_paths().empty();
    std::vector<PathCheck> table = check_.paths;
    for (std::size_t path = 0; path < table.size(); ++path) {
      const FirstReply& first_reply = first_replies_[path];
      if (explained && (first_reply.answered || first_reply.fatal_error)) table[path].error.clear();
      if (some_work && wrong_nic_findings_[path_set_.paths[path].rail]) table[path].error.clear();
    }
    for (Finding& finding : find_dead_parts(path_set_, table)) add(std::move(finding));
  }

  Session& session_;
  const std::string& prefix_;
  const PathSet& path_set_;
  std::vector<FirstReply> first_replies_;
  /// By rail: its replies use another NIC.
  std::vector<std::optional<Finding>> wrong_nic_findings_;
  NetworkCheck check_;
};

}  // namespace

NetworkCheck check_paths(Session& session, const std::string& prefix) {
  const std::shared_ptr<Transport> transport = find_transport(session);
  return PathChecker(session, prefix, transport->path_set()).run();
}

}  // namespace railyard::s3
