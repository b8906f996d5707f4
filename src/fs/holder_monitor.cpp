#include "fs/holder_monitor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cluster/heartbeat.hpp"

namespace railyard::fs {
namespace {

constexpr std::string_view heartbeat_folder = ".railyard/work/locks/";
constexpr int min_beats_in_a_timeout = 8;
constexpr int readings_in_an_interval = 5;
// Of a longer gap between two readings only this much counts as silence. The store may have been
// away, for the holder too.
constexpr Duration max_counted_gap = 1s;
// A sign of life is good for so many of the holder's intervals.
constexpr int trusted_intervals = 4;
constexpr Duration abandoned_after = 3600s;

}  // namespace

std::string heartbeat_key_of(std::uint64_t holder) {
  return fmt::format("{}{:016x}", heartbeat_folder, holder);
}

Duration beat_interval_for(Duration timeout, std::size_t holders) {
  return scaled_for(
      static_cast<std::uint32_t>(holders),
      std::clamp<Duration>(timeout / min_beats_in_a_timeout, 1ms, heartbeat_interval));
}

HolderMonitor::Verdict HolderMonitor::judge(const LockHolder& holder, std::size_t holders) {
  const Duration interval = beat_interval_for(Duration(holder.timeout_ns), holders);
  const Instant asked = runtime_.now();
  std::unique_lock lock(mutex_);
  const auto known = watched_.find(holder.id);
  const bool is_due =
      known == watched_.end() || asked - known->second.asked >= interval / readings_in_an_interval;
  if (is_due) {
    lock.unlock();
    auto beat = store_.get(heartbeat_key_of(holder.id));
    lock.lock();
    const auto [place, is_new] = watched_.try_emplace(holder.id);
    Watched& last = place->second;
    // Readings that overlap say nothing about each other.
    if (is_new || asked >= last.answered) {
      if (!is_new && beat == last.beat) {
        last.silence += std::min(asked - last.asked, max_counted_gap);
      } else if (!is_new) {
        last.silence = {};
        last.alive_at = last.asked;
      }
      last.beat = std::move(beat);
      last.asked = asked;
      last.answered = runtime_.now();
    }
  }
  const Watched& watched = watched_.at(holder.id);
  if (watched.silence >= std::max(Duration(holder.timeout_ns), min_beats_in_a_timeout * interval))
    return Verdict::dead;
  return watched.alive_at && asked - *watched.alive_at < trusted_intervals * interval
             ? Verdict::alive
             : Verdict::unknown;
}

// Age is measured by the store's own clock, against the newest heartbeat, which the caller sends.
std::set<std::uint64_t> HolderMonitor::long_dead(const LockTable& table) {
  std::vector<ObjectInfo> beats;
  std::int64_t newest_ns = 0;
  store_.list(heartbeat_folder, Listing::folder, [&](const ObjectInfo& info) {
    newest_ns = std::max(newest_ns, beats.emplace_back(info).attributes.modified_ns);
    return true;
  });
  std::map<std::string, Duration> ages;
  for (const ObjectInfo& beat : beats) {
    if (beat.attributes.modified_ns != Attributes::unknown_time)
      ages[beat.key] = Duration(newest_ns - beat.attributes.modified_ns);
  }
  std::set<std::uint64_t> dead;
  for (const LockHolder& holder : table) {
    const auto age = ages.extract(heartbeat_key_of(holder.id));
    if (age && age.mapped() > std::max(abandoned_after, Duration(holder.timeout_ns)))
      dead.insert(holder.id);
  }
  std::vector<std::string> unlisted;
  for (const auto& [key, age] : ages) {
    if (age > abandoned_after) unlisted.push_back(key);
  }
  if (!unlisted.empty()) store_.remove(unlisted);
  return dead;
}

void HolderMonitor::keep_only(const LockTable& table) {
  const std::lock_guard lock(mutex_);
  std::erase_if(watched_, [&](const auto& watched) {
    return std::ranges::count(table, watched.first, &LockHolder::id) == 0;
  });
}

}  // namespace railyard::fs
