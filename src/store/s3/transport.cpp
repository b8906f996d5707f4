#include "store/s3/transport.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/thread.hpp"
#include "store/s3/http_attempt.hpp"

namespace railyard::s3 {
namespace {

constexpr Duration tick = 30ms;
constexpr Duration link_check_interval = 50ms;
constexpr Duration watch_after_work = 2s;
constexpr Duration longest_settling = 50ms;
constexpr std::size_t requests_kept_ready = 2;
constexpr Duration time_to_get_ready = 4ms;
constexpr std::size_t most_idle_connections = 256;

}  // namespace

/// Carries out a HedgedRequest's decisions. The transport's mutex is held only to decide.
class Transport::Call {
 public:
  Call(Transport& transport, const HttpCall& call, const Context& context)
      : transport_(transport), call_(call), context_(context) {
    const std::lock_guard lock(transport_.mutex_);
    ++transport_.calls_;
    errand_.emplace(transport_.yard_, call.demand);
    if (!transport_.idle_drivers_.empty()) {
      driver_ = std::move(transport_.idle_drivers_.back());
      transport_.idle_drivers_.pop_back();
    }
  }

  Call(const Call&) = delete;

  ~Call() {
    for (Slot& slot : slots_) slot.exchange.reset();
    const std::lock_guard lock(transport_.mutex_);
    errand_.reset();
    --transport_.calls_;
    if (driver_) transport_.idle_drivers_.push_back(std::move(driver_));
    wake_queue();
  }

  Response run() {
    if (!driver_) driver_ = std::make_unique<Driver>();
    for (;;) {
      throw_if_stopped(context_.stop);
      while (decide()) {
      }
      const Instant until = transport_.runtime_.now() + tick;
      while (is_flying()) {
        driver_->work();
        if (const auto ending = driver_->next_ending()) {
          if (auto response = land(*ending)) return std::move(*response);
          break;
        }
        const Duration left = until - transport_.runtime_.now();
        if (left <= 0s) break;
        driver_->wait(left);
      }
    }
  }

 private:
  struct Slot {
    std::optional<Exchange> exchange;
    std::size_t path = 0;
    std::uint64_t counted_bytes = 0;
  };

  [[nodiscard]] bool is_flying() const { return slots_[0].exchange || slots_[1].exchange; }

  // Carries out the request's next step. Returns false if that step is to wait.
  bool decide() {
    std::unique_lock lock(transport_.mutex_);
    transport_.note_work();
    report_progress();
    const Errand::Step step = errand_->next();
    if (step.kind == Errand::Step::Kind::give_up) {
      fail(ErrorKind::unavailable,
           "cannot {}: {}; check the endpoints and the network, then run the same command again",
           call_.subject, errand_->post_mortem());
    }
    const std::vector<std::string> news = transport_.yard_.selector.health().take_news();
    std::unique_ptr<Connection> connection;
    if (step.kind == Errand::Step::Kind::launch) {
      connection = take_idle_connection(step.path);
      wake_queue();
    } else if (step.kind == Errand::Step::Kind::wait && !is_flying()) {
      transport_.changed_.wait_for(lock, tick);
    }
    lock.unlock();

    for (const std::string& line : news) context_.notify(line);
    if (step.kind == Errand::Step::Kind::wait) return false;
    Slot& slot = slots_[step.slot];
    slot.exchange.reset();
    if (step.kind == Errand::Step::Kind::launch) {
      if (!connection) {
        connection =
            std::make_unique<Connection>(transport_.fabric_, step.path, transport_.access_);
      }
      slot.path = step.path;
      slot.counted_bytes = 0;
      slot.exchange.emplace(call_, step.slot, std::move(connection), *driver_);
    }
    return true;
  }

  std::optional<Response> land(const Driver::Ending& ending) {
    const std::size_t index =
        slots_[0].exchange && slots_[0].exchange->handle() == ending.handle ? 0 : 1;
    Slot& slot = slots_[index];
    Exchange& exchange = slot.exchange.value();
    Verdict verdict = exchange.finish(ending.code);
    Response response = exchange.take_response();
    response.endpoint = transport_.fabric_.paths[slot.path].endpoint;

    std::unique_lock lock(transport_.mutex_);
    report_progress();
    errand_->end(index, verdict.outcome, std::move(verdict.cause));
    const bool reusable = verdict.outcome == Outcome::answered || verdict.outcome == Outcome::busy;
    if (reusable && transport_.idle_count_ < most_idle_connections) {
      transport_.idle_connections_[slot.path].push_back(exchange.take_connection());
      ++transport_.idle_count_;
    }
    lock.unlock();

    slot.exchange.reset();
    if (verdict.outcome != Outcome::answered) return std::nullopt;
    return response;
  }

  void report_progress() {
    for (std::size_t index = 0; index < slots_.size(); ++index) {
      Slot& slot = slots_[index];
      if (!slot.exchange) continue;
      const std::uint64_t moved = std::max(slot.exchange->moved_bytes(), slot.counted_bytes);
      errand_->advance(index, moved);
      if (moved == slot.counted_bytes) continue;
      const Fabric& fabric = transport_.fabric_;
      const Path& path = fabric.paths[slot.path];
      context_.tally.carried(fabric.rails[path.rail].name, fabric.endpoints[path.endpoint].name,
                             moved - std::exchange(slot.counted_bytes, moved));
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
    const auto& [up, down] = transport_.yard_.queues;
    if (!up.empty() || !down.empty()) transport_.changed_.notify_all();
  }

  Transport& transport_;
  const HttpCall& call_;
  const Context& context_;
  std::optional<Errand> errand_;
  std::unique_ptr<Driver> driver_;
  std::array<Slot, Errand::slots> slots_;
};

Transport::Transport(Fabric fabric, Access access, const PathPolicy& policy, Runtime& runtime)
    : fabric_(std::move(fabric)),
      access_(std::move(access)),
      runtime_(runtime),
      yard_(fabric_, policy, runtime),
      idle_connections_(fabric_.paths.size()),
      prober_(fabric_, access_, runtime) {}

Response Transport::perform(const HttpCall& call, const Context& context) {
  return Call(*this, call, context).run();
}

void Transport::await_room(Direction direction, const Context& context) {
  const auto& queue = yard_.queues[static_cast<std::size_t>(direction)];
  auto& recent = let_through_[static_cast<std::size_t>(direction)];
  for (std::unique_lock lock(mutex_);;) {
    throw_if_stopped(context.stop);
    const Instant now = runtime_.now();
    while (!recent.empty() && now - recent.front() >= time_to_get_ready) recent.pop_front();
    const std::size_t ready = requests_kept_ready + calls_ / 8;
    if (queue.size() + recent.size() < ready) return recent.push_back(now);
    changed_.wait_for(lock,
                      queue.size() >= ready ? tick : recent.front() + time_to_get_ready - now);
  }
}

std::vector<bool> Transport::live_endpoints(bool settle) {
  std::unique_lock lock(mutex_);
  note_work();
  const auto with_reach = [&](Reach reach) {
    std::vector<bool> found(fabric_.endpoints.size());
    for (std::size_t path = 0; path < fabric_.paths.size(); ++path) {
      if (yard_.selector.health().reach(path) == reach) found[fabric_.paths[path].endpoint] = true;
    }
    return found;
  };
  const auto is_settled = [&] {
    const std::vector<bool> live = with_reach(Reach::alive);
    const std::vector<bool> doubted = with_reach(Reach::doubted);
    return std::ranges::equal(live, doubted,
                              [](bool alive, bool doubt) { return alive || !doubt; });
  };
  if (settle) changed_.wait_for(lock, longest_settling, is_settled);
  return with_reach(Reach::alive);
}

void Transport::note_work() {
  const Instant now = runtime_.now();
  if (now - std::exchange(last_work_, now) > watch_after_work / 2) changed_.notify_all();
  if (!watcher_.joinable()) {
    watcher_ = start_thread([this](const std::stop_token& stop) { watch(stop); });
  }
}

void Transport::rest() {
  std::jthread watcher;
  {
    const std::lock_guard lock(mutex_);
    watcher = std::move(watcher_);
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
    Health& health = yard_.selector.health();
    for (const auto& [probe, took, failure] : results) health.probe_ended(probe, took, failure);
    if (!results.empty()) changed_.notify_all();
    changed_.wait(lock, stop, [&] { return runtime_.now() - last_work_ < watch_after_work; });
    const std::vector<Probe> probes = health.tick();
    for (std::size_t path = 0; path < fabric_.paths.size(); ++path) {
      // Whatever killed the path may have silently broken its idle connections too.
      if (health.reach(path) != Reach::dead) continue;
      idle_count_ -= idle_connections_[path].size();
      idle_connections_[path].clear();
    }
    lock.unlock();

    try {
      for (const Probe& probe : probes) prober_.start(probe);
      results = prober_.collect(tick);
    } catch (const std::exception& error) {
      results.clear();
      for (const Probe& probe : probes) results.push_back({probe, 0s, error.what()});
      std::this_thread::sleep_for(tick);
    }
  }
  const std::lock_guard lock(mutex_);
  for (const auto& [probe, took, failure] : results) {
    yard_.selector.health().probe_ended(probe, took, failure);
  }
}

void Transport::watch_links() {
  for (std::size_t rail = 0; rail < fabric_.rails.size(); ++rail) {
    const bool up = is_link_up(fabric_.rails[rail].name);
    const std::lock_guard lock(mutex_);
    yard_.selector.health().set_link(rail, up);
  }
}

}  // namespace railyard::s3
