#include "cluster/claims.hpp"

#include "base/codec.hpp"
#include "base/error.hpp"
#include "store/file_system_calls.hpp"

namespace railyard {
namespace {

// Some tasks rightly show no progress for long, so each new holder gets twice the time of the last.
constexpr std::uint32_t max_doublings = 10;

// Losing a claim costs only work, and syncing it would sync folders that all workers share.
bool create_claim(Store& store, const std::string& key, std::uint32_t rank) {
  const std::string frame = to_frame(encode(rank));
  FileSystemCalls* const calls = store.file_system_calls();
  return calls != nullptr ? calls->create_unsynced(key, frame) : store.create(key, frame);
}

}  // namespace

std::string worker_heartbeats_folder(const std::string& launch_folder) {
  return launch_folder + "hearts/";
}

// Each beat creates and renames a file, which locks its folder, so no two workers share one.
std::string worker_heartbeat_key(const std::string& launch_folder, std::uint32_t rank) {
  // The modulus bounds the number of subfolders for workers whose ids are random.
  return fmt::format("{}{}{}/heart", worker_heartbeats_folder(launch_folder),
                     subfolder_for(rank % 65536), rank);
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
    if (!watched.holder) {
      watched = {watched.generation + 1};
      continue;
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
  return !is_held && create_claim(store_, key_of(task, 0), rank_) ? token_ : take(task);
}

std::string Claims::key_of(const std::string& task, std::uint32_t generation) const {
  return fmt::format("{}claims/{}.{}/claim", folder_, task, generation);
}

// Nothing if the claim is torn, as a crash of its holder's machine may leave it.
std::optional<std::uint32_t> Claims::holder_of(const std::string& task,
                                               std::uint32_t generation) try {
  const std::string key = key_of(task, generation);
  auto holder = read_framed(store_, key);
  if (!holder && create_claim(store_, key, rank_)) return rank_;
  if (!holder) holder = read_framed(store_, key);
  if (!holder) throw TransferStateLost(store_.url(key));
  return decode<std::uint32_t>(*holder, store_.url(key));
} catch (const Error& error) {
  if (error.kind() != ErrorKind::damaged || !store_.traits().file_system) throw;
  return std::nullopt;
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
