#include "cluster/claims.hpp"

#include "base/codec.hpp"
#include "base/error.hpp"
#include "cluster/stall_detector.hpp"

namespace railyard {
namespace {

constexpr Duration heartbeat_cache_time = 200ms;
// Some tasks rightly show no progress for long, so each new holder gets twice the time of the last.
constexpr std::uint32_t max_doublings = 10;

std::string_view progress_in(const std::optional<std::string>& heartbeat) {
  return heartbeat ? std::string_view(*heartbeat).substr(heartbeat->find(' ') + 1) : "";
}

}  // namespace

std::string worker_heartbeat_key(const std::string& launch_folder, std::uint32_t rank) {
  return fmt::format("{}hearts/{}", launch_folder, rank);
}

Claims::Claim Claims::take(const std::string& task, std::optional<Duration> timeout) {
  std::unique_lock lock(mutex_);
  Watched watched = watched_[task];
  lock.unlock();

  for (;;) {
    if (!watched.holder) {
      watched.holder = holder_of(task, watched.generation);
      watched.since = context_.runtime.now();
    }
    if (*watched.holder == rank_) break;
    // A worker sends heartbeats only while it holds a claim, so silence before the claim does not
    // count.
    const Duration held = context_.runtime.now() - watched.since;
    const HeartbeatState state = read_heartbeat(*watched.holder);
    const Duration max_silence = scaled_for(workers_, heartbeat_timeout);
    const bool dead = std::min(state.read - state.changed, held) >= max_silence;
    const bool hung =
        std::min(state.read - state.advanced, held) >=
        std::max(stall_timeout, max_silence) * (1 << std::min(watched.generation, max_doublings));
    const bool holder_is_throttled = (*watched.holder & ~rank_ & throttled) != 0;
    if (!dead && !hung && !holder_is_throttled && held < timeout.value_or(Duration::max())) break;
    watched = {watched.generation + 1};
  }

  lock.lock();
  if (watched.holder != rank_) {
    watched_[task] = watched;
    return nullptr;
  }
  watched_.erase(task);
  return token_;
}

Claims::Claim Claims::take_own(const std::string& task) {
  return store_.create(key_of(task, 0), to_frame(encode(rank_))) ? token_ : take(task);
}

std::string Claims::key_of(const std::string& task, std::uint32_t generation) const {
  return fmt::format("{}claims/{}.{}/claim", folder_, task, generation);
}

std::uint32_t Claims::holder_of(const std::string& task, std::uint32_t generation) {
  const std::string key = key_of(task, generation);
  auto holder = read_framed(store_, key);
  if (!holder) holder = put_if_absent(store_, key, encode(rank_));
  if (!holder) throw TransferStateLost(store_.url(key));
  return decode<std::uint32_t>(*holder, store_.url(key));
}

void Claims::send_heartbeat() {
  store_.put_unsynced(worker_heartbeat_key(folder_, rank_),
                      fmt::format("{} {:x}", ++heartbeats_sent_, progress_of(context_.counters)));
}

bool Claims::is_lost(std::uint32_t rank, Duration wait) {
  const HeartbeatState state = read_heartbeat(rank);
  const Duration max_silence = scaled_for(workers_, heartbeat_timeout);
  return state.read - state.changed >= std::max(wait, 2 * max_silence) ||
         state.read - state.advanced >= wait + std::max(stall_timeout, max_silence);
}

Claims::HeartbeatState Claims::read_heartbeat(std::uint32_t rank) {
  std::unique_lock lock(mutex_);
  const auto known = heartbeats_.find(rank);
  if (known != heartbeats_.end() &&
      context_.runtime.now() - known->second.read < heartbeat_cache_time) {
    return known->second;
  }
  lock.unlock();

  // Silence is measured between readings, so that time in which this worker was itself suspended
  // does not count against the other.
  const Instant asked = context_.runtime.now();
  auto heartbeat = store_.get(worker_heartbeat_key(folder_, rank));
  const Instant answered = context_.runtime.now();
  lock.lock();
  const auto [place, first] = heartbeats_.try_emplace(rank);
  HeartbeatState& state = place->second;
  if (first || progress_in(state.heartbeat) != progress_in(heartbeat)) state.advanced = answered;
  if (first || state.heartbeat != heartbeat) state.changed = answered;
  state.heartbeat = std::move(heartbeat);
  state.read = std::max(asked, state.changed);
  return state;
}

}  // namespace railyard
