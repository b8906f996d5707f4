// The steps of a check:
// 1. Send a first request on every path at once. Silent paths cost one short wait, and take no
//    further part.
// 2. Compare the endpoints' clocks with this host's. An error reply has a date too.
// 3. Check that the endpoints serve the same objects, and probe the store's capabilities.
// 4. Measure the paths, several at a time where they share no link.
// 5. See where each rail's replies arrive, and look at the host's settings.

#include "store/s3/path_check.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>

#include "io/parallel.hpp"
#include "net/host_check.hpp"
#include "net/path_table.hpp"
#include "net/receiving_nic.hpp"
#include "store/s3/path_benchmark.hpp"
#include "store/s3/scratch.hpp"
#include "store/s3/store_check.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t paths_greeted_at_once = 64;
// Outlasts a lost SYN, and a server that takes two seconds to reply.
constexpr Duration time_to_greet = 2500ms;
constexpr Duration time_to_connect = 300ms;
// One measurement should take this long, or less if there are so many that all would exceed that.
constexpr Duration time_to_measure_one = 100ms;
constexpr Duration time_to_measure_all = 2s;
constexpr double notable_skew_seconds = 60;
constexpr double refused_skew_seconds = 15 * 60;

/// The result of the first request on a path.
struct Greeting {
  bool answered = false;
  bool refused = false;
  std::optional<double> skew_seconds;  ///< This host's clock, less the server's.
  std::optional<Finding> obstacle;     ///< An error that no other path would avoid.
};

std::optional<double> skew_of(const Reply& reply, const Runtime& runtime) {
  const std::time_t date = curl_getdate(std::string(reply.header("date")).c_str(), nullptr);
  if (date < 0) return std::nullopt;
  const auto now = std::chrono::floor<std::chrono::seconds>(Duration(runtime.wall_time_ns()));
  return static_cast<double>(now.count() - date);
}

// AWS has other addresses in each region, so the paths are known only once the bucket is found.
std::shared_ptr<Transport> find_transport(Session& session) {
  if (session.bucket()->is_aws) {
    try {
      session.send({.method = "HEAD", .verb = "find", .demand = {.timeout = time_to_greet}});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unavailable) throw;
    }
  }
  return session.bucket()->transport;
}

class Survey {
 public:
  Survey(Session& session, const std::string& prefix, const Fabric& fabric)
      : session_(session), prefix_(prefix), fabric_(fabric), greetings_(fabric.paths.size()) {
    for (const Path& path : fabric.paths) {
      check_.paths.push_back({fabric.rails[path.rail].name, fabric.endpoints[path.endpoint].name});
    }
  }

  NetworkCheck run() {
    parallel_for(greetings_.size(), paths_greeted_at_once, [&](std::size_t path) { greet(path); });
    const auto hindered = std::ranges::find_if(
        greetings_, [](const Greeting& greeting) { return greeting.obstacle.has_value(); });
    if (hindered != greetings_.end()) add(hindered->obstacle);
    compare_clocks();
    check_store(session_, prefix_, one_for_each(&Path::endpoint, working_paths()), check_);
    measure();
    inspect_host();

    blame_failed_paths();
    for (Finding& finding : find_slow_parts(fabric_, check_.paths)) add(std::move(finding));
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
    const auto end_of = [&](std::size_t path) { return fabric_.paths[path].*end; };
    std::ranges::stable_sort(paths, {}, end_of);
    paths.erase(std::ranges::unique(paths, {}, end_of).begin(), paths.end());
    return paths;
  }

  void greet(std::size_t path) {
    Greeting& greeting = greetings_[path];
    Request request = Scratch(session_, prefix_, path).request("GET");
    request.demand.timeout = std::min(time_to_greet, session_.config().policy.transaction_timeout);
    const auto failure = attempt(path, [&] {
      const Reply reply = session_.send(request);
      greeting = {true, reply.status == 403, skew_of(reply, session_.context().runtime)};
    });
    if (failure && failure->fatal) greeting.obstacle = failure;
    if (failure && !is_link_up(check_.paths[path].rail))
      check_.paths[path].error = "its link is down";
  }

  void compare_clocks() {
    const auto size_of_skew = [](const Greeting& greeting) {
      return greeting.skew_seconds ? std::abs(*greeting.skew_seconds) : -1;
    };
    const auto worst = std::ranges::max_element(greetings_, {}, size_of_skew);
    check_.clock_skew_seconds = worst->skew_seconds;
    const double skew = size_of_skew(*worst);
    if (skew < notable_skew_seconds) return;
    add(Finding{.fatal = worst->refused && skew >= refused_skew_seconds,
                .problem = fmt::format(
                    "this host's clock is {:.0f} s {} that of {}; S3 allows {:.0f} s", skew,
                    worst->skew_seconds > 0 ? "ahead of" : "behind",
                    check_.paths[worst - greetings_.begin()].endpoint, refused_skew_seconds),
                .fix = "on whichever is wrong: sudo timedatectl set-ntp true"});
  }

  void measure() {
    const auto rounds = in_rounds(fabric_, working_paths());
    for (const Paths& round : rounds) {
      const Duration long_enough =
          std::min(time_to_measure_one, time_to_measure_all / std::ssize(rounds));
      parallel_for(round.size(), round.size(), [&](std::size_t index) {
        const std::size_t path = round[index];
        attempt(path,
                [&] { gauge_path(session_, prefix_, path, long_enough, check_.paths[path]); });
      });
    }
  }

  void inspect_host() {
    misled_.resize(fabric_.rails.size());
    for (const std::size_t path : one_for_each(&Path::rail, working_paths())) {
      const Path& ends = fabric_.paths[path];
      if (!ends.source || ends.source->is_loopback()) continue;
      attempt(path, [&] {
        if (const auto receiver =
                trace_download(session_, prefix_, path, check_.paths[path].rail)) {
          misled_[ends.rail] = wrong_nic_finding(fabric_, ends, *receiver);
        }
      });
    }
    const Paths silent = one_for_each(&Path::rail, silent_paths_to_live_endpoints());
    parallel_for(silent.size(), silent.size(), [&](std::size_t index) {
      const Path& ends = fabric_.paths[silent[index]];
      if (!misled_[ends.rail] && answers_only_elsewhere(fabric_, ends, time_to_connect)) {
        misled_[ends.rail] = wrong_nic_finding(fabric_, ends, "");
      }
    });

    for (const auto& finding : misled_) add(finding);
    add(check_arp(fabric_, list_interfaces(), read_sysctl));
    add(check_rp_filter(fabric_, read_sysctl));
    add(check_loopback(fabric_, session_.config().policy.launch));
  }

  // If no endpoint has answered at all, any may be alive.
  [[nodiscard]] Paths silent_paths_to_live_endpoints() const {
    std::vector<bool> live(fabric_.endpoints.size(),
                           std::ranges::none_of(greetings_, &Greeting::answered));
    Paths paths;
    for (std::size_t path = 0; path < greetings_.size(); ++path) {
      if (greetings_[path].answered) {
        live[fabric_.paths[path].endpoint] = true;
      } else {
        paths.push_back(path);
      }
    }
    std::erase_if(paths, [&](std::size_t path) { return !live[fabric_.paths[path].endpoint]; });
    return paths;
  }

  void blame_failed_paths() {
    // A failure that an earlier finding explains is not reported as a dead path as well.
    const bool explained = std::ranges::any_of(check_.findings, &Finding::fatal);
    const bool some_work = !working_paths().empty();
    std::vector<PathCheck> table = check_.paths;
    for (std::size_t path = 0; path < table.size(); ++path) {
      const Greeting& greeting = greetings_[path];
      if (explained && (greeting.answered || greeting.obstacle)) table[path].error.clear();
      if (some_work && misled_[fabric_.paths[path].rail]) table[path].error.clear();
    }
    for (Finding& finding : find_dead_parts(fabric_, table)) add(std::move(finding));
  }

  Session& session_;
  const std::string& prefix_;
  const Fabric& fabric_;
  std::vector<Greeting> greetings_;
  std::vector<std::optional<Finding>> misled_;  ///< By rail: its replies use another NIC.
  NetworkCheck check_;
};

}  // namespace

NetworkCheck check_paths(Session& session, const std::string& prefix) {
  const std::shared_ptr<Transport> transport = find_transport(session);
  return Survey(session, prefix, transport->fabric()).run();
}

}  // namespace railyard::s3
