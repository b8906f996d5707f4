#include "base/progress_counters.hpp"

#include <algorithm>

namespace railyard {

void add_share(std::vector<Share>& shares, std::string_view name, std::uint64_t count) {
  auto place = std::ranges::lower_bound(shares, name, std::less<>(), &Share::name);
  if (place == shares.end() || place->name != name)
    place = shares.insert(place, {std::string(name)});
  place->bytes += count;
}

void ProgressCounters::add_traffic(std::string_view rail, std::string_view endpoint,
                                   std::uint64_t count) {
  const std::lock_guard lock(mutex_);
  add_share(rails_, rail, count);
  add_share(endpoints_, endpoint, count);
}

Progress ProgressCounters::progress() const {
  const std::lock_guard lock(mutex_);
  return {planned, files, bytes, moved_bytes, skipped_bytes, rails_, endpoints_};
}

}  // namespace railyard
