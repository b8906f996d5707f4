#include "cluster/claims.hpp"

#include "base/codec.hpp"
#include "base/error.hpp"

namespace railyard {
namespace {

// Some tasks rightly show no progress for long, so each new holder gets twice the time of the last.
constexpr std::uint32_t max_doublings = 10;

}  // namespace

std::string worker_heartbeat_key(const std::string& launch_folder, std::uint32_t rank) {
  // The modulus bounds the number of subfolders for workers whose ids are random.
  return fmt::format("{}hearts/{}{}", launch_folder, subfolder_for(rank % 65536), rank);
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
    const auto heartbeat = heartbeats_.read(worker_heartbeat_key(folder_, *watched.holder));
    const Duration max_silence = scaled_for(workers_, heartbeat_timeout);
    const bool dead = std::min(heartbeat.silence, held) >= max_silence;
    const bool hung =
        std::min(heartbeat.stall, held) >=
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
  std::unique_lock lock(mutex_);
  const bool is_held = watched_.contains(task);
  lock.unlock();
  return !is_held && store_.create(key_of(task, 0), to_frame(encode(rank_))) ? token_ : take(task);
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

void Claims::send_heartbeat(Heartbeat& heartbeat) {
  if (holds_any()) heartbeat.send(store_, worker_heartbeat_key(folder_, rank_));
}

bool Claims::is_lost(std::uint32_t rank, Duration wait) {
  const auto heartbeat = heartbeats_.read(worker_heartbeat_key(folder_, rank));
  const Duration max_silence = scaled_for(workers_, heartbeat_timeout);
  return heartbeat.silence >= std::max(wait, 2 * max_silence) ||
         heartbeat.stall >= wait + std::max(stall_timeout, max_silence);
}

}  // namespace railyard
