#include "store/s3/transport.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/per_process.hpp"
#include "base/stages.hpp"
#include "base/thread.hpp"
#include "io/executor.hpp"
#include "store/s3/http_attempt.hpp"

namespace railyard::s3 {
namespace {

constexpr Duration tick = 30ms;
constexpr Duration link_check_interval = 50ms;
constexpr Duration watch_after_work = 2s;
constexpr Duration max_probe_wait = 50ms;
constexpr Duration name_check_interval = 1s;

// A body may be read from a store, within the call that sends it.
thread_local int calls_on_this_thread = 0;

}  // namespace

/// Carries out a HedgedRequest's decisions. The transport's mutex is held only to decide.
class Transport::Call {
 public:
  Call(Transport& transport, const HttpCall& call, const Context& context)
      : transport_(transport), call_(call), context_(context) {
    std::unique_lock lock(transport_.mutex_);
    if (!transport_.call_ended_.wait(lock, context.stop.token(), [&] {
          return calls_on_this_thread > 0 || transport_.calls_ < transport_.max_calls_;
        })) {
      fail_cancelled();
    }
    request_.emplace(transport_.scheduler_, call.options);
    ++transport_.calls_;
    ++calls_on_this_thread;
    if (!transport_.idle_multis_.empty()) {
      multi_ = std::move(transport_.idle_multis_.back());
      transport_.idle_multis_.pop_back();
    }
  }

  Call(const Call&) = delete;

  ~Call() {
    for (Slot& slot : slots_) slot.attempt.reset();
    const std::lock_guard lock(transport_.mutex_);
    request_.reset();
    --calls_on_this_thread;
    --transport_.calls_;
    transport_.call_ended_.notify_one();
    if (multi_) transport_.idle_multis_.push_back(std::move(multi_));
    wake_queue();
  }

  Response run() {
    if (!multi_) multi_ = std::make_unique<CurlMulti>();
    for (;;) {
      throw_if_stopped(context_.stop);
      while (decide()) {
      }
      const Instant until = transport_.runtime_.now() + tick;
      while (has_attempts()) {
        const StageScope stage(Stage::links);
        multi_->perform();
        if (const auto completion = multi_->next_completion()) {
          if (auto response = finish_attempt(*completion)) return std::move(*response);
          break;
        }
        const Duration left = until - transport_.runtime_.now();
        if (left <= 0s) break;
        wait(left);
      }
    }
  }

 private:
  struct Slot {
    std::optional<HttpAttempt> attempt;
    std::size_t path = 0;
    std::uint64_t counted_bytes = 0;
    Instant started;
  };

  [[nodiscard]] bool has_attempts() const { return slots_[0].attempt || slots_[1].attempt; }

  void wait(Duration timeout) {
    const StageScope stage(Stage::latency);
    multi_->wait(timeout);
    // Asked after the wait: an upload that has been acknowledged by now was waiting for its reply.
    if (StageClock::is_running() && std::ranges::any_of(slots_, [&](const Slot& slot) {
          if (!slot.attempt) return false;
          const std::uint64_t moved = slot.attempt->moved_bytes();
          return call_.body != nullptr ? moved < call_.body->size() : moved > 0;
        })) {
      stage.turns_out(Stage::links);
    }
  }

  // Only the subject and the path are told, as a request's URL and headers may hold secrets.
  void tell(const Slot& slot, std::string_view what) const {
    const PathSet& paths = transport_.path_set_;
    const Path& path = paths.paths[slot.path];
    context_.log.tell(LogLevel::requests, fmt::format("{} to {}, on {} to {}: {}", call_.method,
                                                      call_.subject, paths.rails[path.rail].name,
                                                      paths.endpoints[path.endpoint].name, what));
  }

  // Carries out the request's next step. Returns false if that step is to wait.
  bool decide() {
    std::unique_lock lock(transport_.mutex_);
    transport_.note_work();
    report_progress();
    const HedgedRequest::Step step = request_->next();
    if (step.kind == HedgedRequest::Step::Kind::give_up) {
      fail(ErrorKind::unavailable,
           "cannot {}: {}; check the endpoints and the network, then run the same command again",
           call_.subject, request_->failure_summary());
    }
    const std::vector<Event> events = transport_.scheduler_.selector.health().take_events();
    std::unique_ptr<Connection> connection;
    if (step.kind == HedgedRequest::Step::Kind::launch) {
      if (!call_.needs_new_connection) connection = take_idle_connection(step.path);
      wake_queue();
    } else if (step.kind == HedgedRequest::Step::Kind::wait && !has_attempts()) {
      const StageScope stage(request_->is_queued() ? Stage::queued : Stage::latency);
      transport_.changed_.wait_for(lock, tick);
    }
    lock.unlock();

    for (const Event& event : events) context_.log.record(event, LogLevel::notices);
    context_.log.record_traffic();
    if (step.kind == HedgedRequest::Step::Kind::wait) return false;
    Slot& slot = slots_[step.slot];
    slot.attempt.reset();
    if (step.kind == HedgedRequest::Step::Kind::launch) {
      // A hedge runs on the thread of the first attempt, and a small request gains nothing.
      if (!has_attempts() && call_.options.bytes >= mib) {
        const PathSet& paths = transport_.path_set_;
        Executor::stay_on(paths.rails[paths.paths[step.path].rail].near_cpus);
      }
      const auto current = transport_.addresses_.current();
      if (!connection ||
          !connection->leads_to(current->endpoints[current->paths[step.path].endpoint]))
        connection = std::make_unique<Connection>(*current, step.path, transport_.options_);
      slot.path = step.path;
      slot.counted_bytes = 0;
      slot.started = transport_.runtime_.now();
      if (attempts_++ > 0 && context_.log.tells(LogLevel::requests))
        tell(slot, has_attempts() ? "hedging" : "retrying");
      slot.attempt.emplace(call_, step.slot, std::move(connection), *multi_);
    }
    return true;
  }

  std::optional<Response> finish_attempt(const CurlMulti::Completion& completion) {
    const std::size_t index =
        slots_[0].attempt && slots_[0].attempt->handle() == completion.handle ? 0 : 1;
    Slot& slot = slots_[index];
    HttpAttempt& attempt = slot.attempt.value();
    RetryDecision decision = attempt.finish(completion.code);
    Response response = attempt.take_response();
    response.endpoint = transport_.path_set_.paths[slot.path].endpoint;

    std::unique_lock lock(transport_.mutex_);
    report_progress();
    request_->end(index, decision.outcome, decision.cause);
    const bool reusable =
        decision.outcome != Outcome::failed && decision.outcome != Outcome::unreachable;
    if (reusable && transport_.idle_count_ < transport_.max_calls_) {
      transport_.idle_connections_[slot.path].push_back(attempt.take_connection());
      ++transport_.idle_count_;
    }
    lock.unlock();

    slot.attempt.reset();
    if (context_.log.tells(LogLevel::requests)) {
      tell(slot, fmt::format(
                     "{}, {}",
                     decision.outcome == Outcome::answered ? fmt::format("HTTP {}", response.status)
                                                           : decision.cause,
                     format_rate(slot.counted_bytes, transport_.runtime_.now() - slot.started)));
    }
    if (decision.outcome != Outcome::answered) return std::nullopt;
    return response;
  }

  void report_progress() {
    for (std::size_t index = 0; index < slots_.size(); ++index) {
      Slot& slot = slots_[index];
      if (!slot.attempt) continue;
      const std::uint64_t moved = std::max(slot.attempt->moved_bytes(), slot.counted_bytes);
      if (call_.body != nullptr && CongestionWindow::is_bulk(call_.options.bytes))
        transport_.scheduler_.selector.note_loss(slot.path,
                                                 slot.attempt->take_retransmitted_bytes());
      request_->advance(index, moved);
      if (moved == slot.counted_bytes) continue;
      const PathSet& path_set = transport_.path_set_;
      const Path& path = path_set.paths[slot.path];
      const std::string& rail = path_set.rails[path.rail].name;
      const std::string& endpoint = path_set.endpoints[path.endpoint].name;
      const std::uint64_t bytes = moved - std::exchange(slot.counted_bytes, moved);
      context_.counters.add_traffic(rail, endpoint, bytes);
      context_.log.add_traffic(rail, endpoint, bytes);
    }
  }

  std::unique_ptr<Connection> take_idle_connection(std::size_t path) {
    auto& idle = transport_.idle_connections_[path];
    if (idle.empty()) return nullptr;
    auto connection = std::move(idle.back());
    idle.pop_back();
    --transport_.idle_count_;
    return connection;
  }

  void wake_queue() {
    const auto& [up, down] = transport_.scheduler_.queues;
    if (!up.empty() || !down.empty()) transport_.changed_.notify_all();
  }

  Transport& transport_;
  const HttpCall& call_;
  const Context& context_;
  std::optional<HedgedRequest> request_;
  std::unique_ptr<CurlMulti> multi_;
  std::array<Slot, HedgedRequest::slots> slots_;
  unsigned attempts_ = 0;
};

Transport::Transport(PathSet path_set, AddressRefresher::LookUp look_up, ConnectionOptions options,
                     const PathPolicy& policy, Runtime& runtime)
    : path_set_(std::move(path_set)),
      options_(std::move(options)),
      runtime_(runtime),
      addresses_(path_set_, std::move(look_up), runtime),
      scheduler_(path_set_, policy, process_wide<RailLoads>(), runtime),
      idle_connections_(path_set_.paths.size()),
      prober_(options_, runtime) {}

// A call holds a socket, a file and libcurl's pair of descriptors. Half of the process's
// descriptors are left to the application.
std::size_t Transport::max_calls() {
  constexpr rlim_t descriptors_each = 4;
  rlimit descriptors{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::clamp<std::size_t>(descriptors.rlim_cur / 2 / descriptors_each, 40, 1280);
}

Response Transport::perform(const HttpCall& call, const Context& context) {
  return Call(*this, call, context).run();
}

std::size_t Transport::request_window(Direction direction) {
  const std::lock_guard lock(mutex_);
  return scheduler_.selector.request_window(direction);
}

std::vector<bool> Transport::live_endpoints(bool wait_for_probes) {
  std::unique_lock lock(mutex_);
  note_work();
  const auto with_liveness = [&](Liveness liveness) {
    std::vector<bool> found(path_set_.endpoints.size());
    for (std::size_t path = 0; path < path_set_.paths.size(); ++path) {
      if (scheduler_.selector.health().liveness(path) == liveness)
        found[path_set_.paths[path].endpoint] = true;
    }
    return found;
  };
  const auto probes_finished = [&] {
    const std::vector<bool> live = with_liveness(Liveness::alive);
    const std::vector<bool> suspect = with_liveness(Liveness::suspect);
    return std::ranges::equal(live, suspect,
                              [](bool alive, bool is_suspect) { return alive || !is_suspect; });
  };
  if (wait_for_probes) changed_.wait_for(lock, max_probe_wait, probes_finished);
  return with_liveness(Liveness::alive);
}

std::vector<bool> Transport::healthy_endpoints() {
  const std::lock_guard lock(mutex_);
  std::vector<bool> healthy(path_set_.endpoints.size());
  const Health& health = scheduler_.selector.health();
  for (std::size_t path = 0; path < path_set_.paths.size(); ++path) {
    if (health.liveness(path) != Liveness::dead && health.of_path(path) == Health::full)
      healthy[path_set_.paths[path].endpoint] = true;
  }
  return healthy;
}

void Transport::note_work() {
  const Instant now = runtime_.now();
  if (now - std::exchange(last_work_, now) > watch_after_work / 2) changed_.notify_all();
  if (!watcher_.joinable()) {
    watcher_ = start_thread([this](const std::stop_token& stop) { watch(stop); });
    // A thread of its own, because a resolver that is away would hold up the probes.
    if (addresses_.has_names())
      refresher_ = runtime_.start([this](const std::stop_token& stop) { refresh_addresses(stop); });
  }
}

void Transport::stop_watcher() {
  std::jthread watcher;
  std::unique_ptr<Runtime::Task> refresher;
  {
    const std::lock_guard lock(mutex_);
    watcher = std::move(watcher_);
    refresher = std::move(refresher_);
  }
  watcher.request_stop();
  prober_.wake();
}

void Transport::watch(const std::stop_token& stop) {
  Instant next_link_check;
  std::vector<Prober::Result> results;
  while (!stop.stop_requested()) {
    if (runtime_.now() >= next_link_check) {
      watch_links();
      next_link_check = runtime_.now() + link_check_interval;
    }

    std::unique_lock lock(mutex_);
    Health& health = scheduler_.selector.health();
    for (const auto& [probe, took, failure] : results) health.probe_ended(probe, took, failure);
    if (!results.empty()) changed_.notify_all();
    changed_.wait(lock, stop, [&] { return runtime_.now() - last_work_ < watch_after_work; });
    const std::vector<Probe> probes = health.tick();
    for (std::size_t path = 0; path < path_set_.paths.size(); ++path) {
      // Whatever killed the path may have silently broken its idle connections too.
      if (health.liveness(path) != Liveness::dead) continue;
      idle_count_ -= idle_connections_[path].size();
      idle_connections_[path].clear();
    }
    lock.unlock();

    try {
      for (const Probe& probe : probes) prober_.start(probe, *addresses_.current());
      results = prober_.collect(tick);
    } catch (const std::exception& error) {
      results.clear();
      for (const Probe& probe : probes) results.push_back({probe, 0s, error.what()});
      std::this_thread::sleep_for(tick);
    }
  }
  const std::lock_guard lock(mutex_);
  for (const auto& [probe, took, failure] : results) {
    scheduler_.selector.health().probe_ended(probe, took, failure);
  }
}

void Transport::refresh_addresses(const std::stop_token& stop) {
  for (;; runtime_.sleep(name_check_interval, stop)) {
    std::vector<bool> sick = healthy_endpoints();
    sick.flip();
    std::unique_lock lock(mutex_);
    // Without work there are no probes, so health says nothing about the present.
    if (runtime_.now() - last_work_ >= watch_after_work) sick.assign(sick.size(), false);
    lock.unlock();
    addresses_.refresh(sick, stop);
  }
}

void Transport::watch_links() {
  for (std::size_t rail = 0; rail < path_set_.rails.size(); ++rail) {
    const bool up = is_link_up(path_set_.rails[rail].name);
    const std::lock_guard lock(mutex_);
    scheduler_.selector.health().set_link(rail, up);
  }
}

}  // namespace railyard::s3
