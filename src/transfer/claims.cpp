#include "transfer/claims.hpp"

#include "base/codec.hpp"
#include "base/error.hpp"

namespace railyard {
namespace {

constexpr Duration beat_keeps_for = 200ms;

}  // namespace

std::string heart_key(const std::string& launch_folder, std::uint32_t rank) {
  return fmt::format("{}hearts/{}", launch_folder, rank);
}

Claims::Claim Claims::take(const std::string& task, std::optional<Duration> patience) {
  std::unique_lock lock(mutex_);
  Watched watched = watched_[task];
  lock.unlock();

  for (;;) {
    if (!watched.holder) {
      watched.holder = holder_of(task, watched.generation);
      watched.since = context_.runtime.now();
    }
    if (*watched.holder == rank_) break;
    // A heart beats only under a claim, so its silence before the claim means nothing.
    const Duration held = context_.runtime.now() - watched.since;
    const bool dead = std::min(silence_of(*watched.holder), held) >= silence_of_the_dead;
    const bool outpaced = (*watched.holder & ~rank_ & leisurely) != 0;
    if (!dead && !outpaced && held < patience.value_or(Duration::max())) break;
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

std::uint32_t Claims::holder_of(const std::string& task, std::uint32_t generation) {
  const std::string key = fmt::format("{}claims/{}.{}/claim", folder_, task, generation);
  auto holder = read_elected(store_, key);
  if (!holder) holder = elect(store_, key, encode(rank_));
  if (!holder) throw StartOver(store_.locate(key));
  return decode<std::uint32_t>(*holder, store_.locate(key));
}

void Claims::beat() { store_.put_note(heart_key(folder_, rank_), std::to_string(++beats_)); }

Duration Claims::silence_of(std::uint32_t rank) {
  std::unique_lock lock(mutex_);
  const auto known = hearts_.find(rank);
  if (known != hearts_.end() && context_.runtime.now() - known->second.read < beat_keeps_for) {
    return known->second.read - known->second.changed;
  }
  lock.unlock();

  // Measured between readings, so that time in which this worker was itself stopped is no proof.
  const Instant asked = context_.runtime.now();
  auto beat = store_.get(heart_key(folder_, rank));
  const Instant answered = context_.runtime.now();
  lock.lock();
  const auto [place, first] = hearts_.try_emplace(rank);
  Heart& heart = place->second;
  if (first || heart.beat != beat) heart = {std::move(beat), answered};
  heart.read = std::max(asked, heart.changed);
  return heart.read - heart.changed;
}

}  // namespace railyard
