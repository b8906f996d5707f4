#include "container/ops/replica_order.hpp"

#include <algorithm>
#include <map>

#include "container/format/tombstone.hpp"

namespace railyard {
namespace {

// From the original's sequence to the replica's. Removed replicas count, or else an old version
// would become newer than those that have displaced its successors.
std::map<std::uint64_t, std::uint64_t> places_of_replicas(const std::string& container,
                                                          const Record& record,
                                                          Catalogue& catalogue) {
  const std::uint64_t destroyed = number_in(record, destroyed_through_property).value_or(0);
  std::map<std::uint64_t, std::uint64_t> places;
  const auto add = [&](const PendingVersion& replica) {
    if (replica.original && replica.original->container == container &&
        replica.sequence > destroyed)
      places[replica.original->sequence] = replica.sequence;
  };
  std::ranges::for_each(catalogue.removed(), add);
  std::ranges::for_each(record.transfers, add);
  for (const VersionRecord& version : catalogue.versions()) add(version.transfer);
  return places;
}

// An unfinished copy of the same original is no obstacle: whichever commits last replaces the
// other.
bool is_free(std::uint64_t sequence, const PendingVersion& replica, const Record& record,
             Catalogue& catalogue) {
  return !catalogue.by_sequence(sequence) &&
         std::ranges::none_of(record.transfers, [&](const PendingVersion& open) {
           return open.sequence == sequence &&
                  !(open.name == replica.name && have_one_original(open, replica));
         });
}

// Never above a later version, which `keep` would then remove in the replica's stead.
std::optional<std::uint64_t> free_sequence_near(std::uint64_t place, const PendingVersion& replica,
                                                Record& next, Catalogue& catalogue) {
  std::uint64_t sequence = place;
  while (sequence > 0 && !is_free(sequence, replica, next, catalogue)) --sequence;
  if (sequence == 0) {
    // It may follow itself, where it is under another name.
    const auto holder = catalogue.by_sequence(place);
    const bool is_itself = holder && (holder->transfer.id == replica.original.value().id ||
                                      have_one_original(holder->transfer, replica));
    if (!is_itself || !is_free(place + 1, replica, next, catalogue)) return std::nullopt;
    sequence = place + 1;
  }
  next.last_sequence = std::max(next.last_sequence, sequence);
  return sequence;
}

}  // namespace

bool have_one_original(const PendingVersion& left, const PendingVersion& right) {
  return left.original && right.original && left.original->container == right.original->container &&
         left.original->sequence == right.original->sequence;
}

std::optional<std::uint64_t> sequence_for_replica(const PendingVersion& replica, Record& next,
                                                  Catalogue& catalogue) {
  const Original& original = replica.original.value();
  if (original.container == next.container)
    return free_sequence_near(std::max<std::uint64_t>(original.sequence, 1), replica, next,
                              catalogue);
  const auto places = places_of_replicas(original.container, next, catalogue);
  const auto later = places.lower_bound(original.sequence);
  if (later != places.end()) {
    const auto [later_original, later_place] = *later;
    const std::uint64_t distance = std::min(later_place - 1, later_original - original.sequence);
    return free_sequence_near(later_place - distance, replica, next, catalogue);
  }
  const std::uint64_t earlier = later == places.begin() ? 0 : std::prev(later)->first;
  return next.last_sequence += original.sequence - earlier;
}

}  // namespace railyard
