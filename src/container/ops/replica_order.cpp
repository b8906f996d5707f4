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

bool is_free(std::uint64_t sequence, const Record& record, Catalogue& catalogue) {
  return !catalogue.by_sequence(sequence) &&
         std::ranges::count(record.transfers, sequence, &PendingVersion::sequence) == 0;
}

}  // namespace

bool have_one_original(const PendingVersion& left, const PendingVersion& right) {
  return left.original && right.original && left.original->container == right.original->container &&
         left.original->sequence == right.original->sequence;
}

std::uint64_t sequence_for_replica(const Original& original, Record& next, Catalogue& catalogue) {
  if (original.container == next.container) {
    std::uint64_t sequence = std::max<std::uint64_t>(original.sequence, 1);
    while (!is_free(sequence, next, catalogue)) ++sequence;
    next.last_sequence = std::max(next.last_sequence, sequence);
    return sequence;
  }
  const auto places = places_of_replicas(original.container, next, catalogue);
  const auto later = places.lower_bound(original.sequence);
  if (later != places.end()) {
    const auto [later_original, later_place] = *later;
    const std::uint64_t distance = std::min(later_place - 1, later_original - original.sequence);
    for (std::uint64_t sequence = later_place - distance; sequence > 0; --sequence) {
      if (is_free(sequence, next, catalogue)) return sequence;
    }
  }
  const std::uint64_t earlier = later == places.begin() ? 0 : std::prev(later)->first;
  return next.last_sequence += original.sequence - earlier;
}

}  // namespace railyard
