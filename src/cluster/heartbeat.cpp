#include "cluster/heartbeat.hpp"

#include <utility>

#include "base/error.hpp"

namespace railyard {
namespace {

constexpr Duration max_reading_age = 200ms;

// Changes whenever the worker walks, checks or sends anything.
std::uint64_t progress_of(const ProgressCounters& counters) {
  return counters.files + counters.moved_bytes + counters.skipped_bytes + counters.listing_steps;
}

std::string_view progress_in(const std::optional<std::string>& value) {
  return value ? std::string_view(*value).substr(value->find(' ') + 1) : "";
}

}  // namespace

Heartbeat::Heartbeat(const Context& context, Duration first_delay,
                     std::function<Duration()> interval, Beat beat)
    : context_(context),
      progress_(progress_of(context.counters)),
      progressed_(context.runtime.now()),
      task_(context.runtime.start([this, first_delay, interval = std::move(interval),
                                   beat = std::move(beat)](const std::stop_token& stop) {
        // A task is waited for by the thread that started it.
        const auto end_sender = [](Heartbeat* self) { self->sender_.reset(); };
        const std::unique_ptr<Heartbeat, decltype(end_sender)> at_exit(this, end_sender);
        for (Duration pause = first_delay;; pause = interval()) {
          context_.runtime.sleep(pause, stop);
          try {
            beat(*this);
          } catch (const Error&) {  // NOLINT(bugprone-empty-catch): see the header.
          }
        }
      })) {}

std::string Heartbeat::next_value() const {
  return fmt::format("{:x} {:x}", context_.runtime.random(), progress_of(context_.counters));
}

void Heartbeat::send(Store& store, const std::string& key) {
  store.put_unsynced(key, next_value());
}

void Heartbeat::send_in_background(Store& store, std::string key) {
  if (is_sending_) return;
  sender_.reset();
  sender_ = context_.runtime.start([this, &store, key = std::move(key)](const std::stop_token&) {
    is_sending_ = true;
    try {
      send(store, key);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): as for a beat.
    }
    is_sending_ = false;
  });
}

void Heartbeat::send_shared(Store& store, const std::string& key) {
  const std::uint64_t progress = progress_of(context_.counters);
  if (std::exchange(progress_, progress) != progress) progressed_ = context_.runtime.now();
  if (context_.runtime.now() - progressed_ >= stall_timeout) return;
  const auto value = store.get(key);
  if (std::exchange(shared_value_, value) == value)
    store.put_unsynced(key, shared_value_.emplace(next_value()));
}

HeartbeatMonitor::Reading HeartbeatMonitor::read(const std::string& key) {
  std::unique_lock lock(mutex_);
  const auto known = states_.find(key);
  if (known != states_.end() && runtime_.now() - known->second.read < max_reading_age)
    return known->second.reading();
  lock.unlock();

  // Silence is measured between readings, so that time in which this worker was itself suspended
  // does not count against the other.
  const Instant asked = runtime_.now();
  auto value = store_.get(key);
  const Instant answered = runtime_.now();
  lock.lock();
  const auto [place, first] = states_.try_emplace(key);
  State& state = place->second;
  if (first || progress_in(state.value) != progress_in(value)) state.progressed = answered;
  if (first || state.value != value) state.changed = answered;
  state.value = std::move(value);
  state.read = std::max(asked, state.changed);
  return state.reading();
}

}  // namespace railyard
