#include "cluster/claims.hpp"

#include "base/codec.hpp"
#include "base/error.hpp"
#include "cluster/stall_detector.hpp"

namespace railyard {
namespace {

constexpr Duration beat_keeps_for = 200ms;
// Some tasks rightly show no progress for long, so each new holder gets twice the time of the last.
constexpr std::uint32_t most_doublings = 10;

std::string_view progress_in(const std::optional<std::string>& beat) {
  return beat ? std::string_view(*beat).substr(beat->find(' ') + 1) : "";
}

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
    // A worker sends heartbeats only while it holds a claim, so silence before the claim does not
    // count.
    const Duration held = context_.runtime.now() - watched.since;
    const Heart heart = listen_to(*watched.holder);
    const bool dead = std::min(heart.read - heart.changed, held) >= silence_of_the_dead;
    const bool hung = std::min(heart.read - heart.advanced, held) >=
                      stillness_of_the_hung * (1 << std::min(watched.generation, most_doublings));
    const bool outpaced = (*watched.holder & ~rank_ & leisurely) != 0;
    if (!dead && !hung && !outpaced && held < patience.value_or(Duration::max())) break;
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

void Claims::beat() {
  store_.put_note(heart_key(folder_, rank_),
                  fmt::format("{} {:x}", ++beats_, progress_of(context_.tally)));
}

bool Claims::is_lost(std::uint32_t rank, Duration wait) {
  const Heart heart = listen_to(rank);
  return heart.read - heart.changed >= std::max(wait, 2 * silence_of_the_dead) ||
         heart.read - heart.advanced >= wait + stillness_of_the_hung;
}

Claims::Heart Claims::listen_to(std::uint32_t rank) {
  std::unique_lock lock(mutex_);
  const auto known = hearts_.find(rank);
  if (known != hearts_.end() && context_.runtime.now() - known->second.read < beat_keeps_for) {
    return known->second;
  }
  lock.unlock();

  // Silence is measured between readings, so that time in which this worker was itself suspended
  // does not count against the other.
  const Instant asked = context_.runtime.now();
  auto beat = store_.get(heart_key(folder_, rank));
  const Instant answered = context_.runtime.now();
  lock.lock();
  const auto [place, first] = hearts_.try_emplace(rank);
  Heart& heart = place->second;
  if (first || progress_in(heart.beat) != progress_in(beat)) heart.advanced = answered;
  if (first || heart.beat != beat) heart.changed = answered;
  heart.beat = std::move(beat);
  heart.read = std::max(asked, heart.changed);
  return heart;
}

}  // namespace railyard
