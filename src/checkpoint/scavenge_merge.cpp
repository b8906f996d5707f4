// Combines the results of many scavenge workers into one.

#include <algorithm>
#include <array>
#include <iterator>

#include "base/shares.hpp"
#include "cluster/membership.hpp"
#include "railyard/client.hpp"

namespace railyard {
namespace {

using Fate = ScavengedDataset::Fate;

// Which fate wins when workers disagree. `saved` beats `incomplete`, as a late worker may finish
// what an early one gave up. `saved_before` does not, as it may refer to an older dataset of the
// same name.
constexpr std::array best_first{Fate::saved, Fate::incomplete, Fate::saved_before, Fate::would_save,
                                Fate::not_needed};

void merge_dataset(ScavengedDataset& known, ScavengedDataset seen) {
  std::vector<std::uint32_t> rebuilt;
  std::ranges::set_union(known.rebuilt, seen.rebuilt, std::back_inserter(rebuilt));
  seen.rebuilt = known.rebuilt = rebuilt;
  seen.rebuilt_ranks = known.rebuilt_ranks = format_ranks(rebuilt);
  seen.cleaned = known.cleaned = known.cleaned || seen.cleaned;
  if (std::ranges::find(best_first, seen.fate) < std::ranges::find(best_first, known.fate)) {
    known = std::move(seen);
  }
}

// Merges `seen` into `known`. Both lists are ordered oldest first.
void add_datasets(std::vector<ScavengedDataset>& known, const std::vector<ScavengedDataset>& seen) {
  auto next = known.begin();
  for (const ScavengedDataset& dataset : seen) {
    const auto same = std::find_if(
        next, known.end(), [&](const ScavengedDataset& other) { return other.id == dataset.id; });
    if (same != known.end()) merge_dataset(*same, dataset);
    next = std::next(same != known.end() ? same : known.insert(next, dataset));
  }
}

}  // namespace

Scavenging merge_scavengings(const std::vector<Scavenging>& workers) {
  Scavenging merged;
  for (const Scavenging& worker : workers) {
    add_datasets(merged.datasets, worker.datasets);
    merged.totals.moved_bytes += worker.totals.moved_bytes;
    add_shares(merged.totals.rails, worker.totals.rails);
    add_shares(merged.totals.endpoints, worker.totals.endpoints);
  }
  for (const ScavengedDataset& dataset : merged.datasets) {
    if (dataset.fate != Fate::saved && dataset.fate != Fate::would_save) continue;
    merged.totals.files += dataset.files;
    merged.totals.bytes += dataset.bytes;
  }
  return merged;
}

}  // namespace railyard
