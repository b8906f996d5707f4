#include "scavenge_merge.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>

#include "base/text.hpp"
#include "json.hpp"

namespace railyard::cli {
namespace {

using Fate = ScavengedDataset::Fate;

// Which fate wins when workers disagree. `saved` beats `incomplete`, as a late worker may finish
// what an early one gave up. `saved_before` does not, as it may refer to an older dataset of the
// same name.
constexpr std::array best_first{Fate::saved, Fate::incomplete, Fate::saved_before, Fate::would_save,
                                Fate::not_needed};

std::string union_of_ranges(std::string_view left, std::string_view right) {
  if (left == right || right.empty()) return std::string(left);
  std::set<std::pair<std::uint64_t, std::uint64_t>> ranges;
  const std::string both = fmt::format("{},{}", left, right);
  for (const std::string_view range : split(both, ',')) {
    const auto bounds = split(range, '-');
    const auto first = parse_unsigned(bounds.front());
    if (first) ranges.emplace(*first, parse_unsigned(bounds.back()).value_or(*first));
  }
  std::vector<std::string> pieces;
  for (auto next = ranges.begin(); next != ranges.end();) {
    auto [first, last] = *next;
    for (; next != ranges.end() && next->first <= last + 1; ++next) {
      last = std::max(last, next->second);
    }
    pieces.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return join(pieces, ",");
}

void merge_dataset(ScavengedDataset& known, ScavengedDataset seen) {
  seen.rebuilt_ranks = known.rebuilt_ranks =
      union_of_ranges(known.rebuilt_ranks, seen.rebuilt_ranks);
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

void add_shares(std::vector<Share>& sums, const std::vector<Share>& shares) {
  for (const Share& share : shares) {
    auto sum = std::ranges::find(sums, share.name, &Share::name);
    if (sum == sums.end()) sum = sums.insert(sum, {share.name});
    sum->bytes += share.bytes;
  }
}

bool is_written(const ScavengedDataset& dataset) {
  return dataset.fate == Fate::saved || dataset.fate == Fate::would_save;
}

bool has_no_cache(const launch::HostReport& host) {
  return host.state == launch::HostState::ended &&
         host.exit_code == static_cast<int>(ErrorKind::not_found);
}

Error failure_of(const launch::HostReport& host, std::string_view meaning) {
  return {launch::kind_of_exit(host.exit_code).value_or(ErrorKind::unavailable),
          printable(fmt::format("{}: {}: {}", meaning, host.host, host.error()))};
}

}  // namespace

Scavenging merge_scavengings(const std::vector<launch::HostReport>& hosts) {
  Scavenging merged;
  for (const launch::HostReport& host : hosts) {
    const auto own = scavenging_from_json(host.output);
    if (!own) continue;
    add_datasets(merged.datasets, own->datasets);
    merged.totals.moved_bytes += own->totals.moved_bytes;
    add_shares(merged.totals.rails, own->totals.rails);
    add_shares(merged.totals.endpoints, own->totals.endpoints);
  }
  for (const ScavengedDataset& dataset : merged.datasets) {
    if (!is_written(dataset)) continue;
    merged.totals.files += dataset.files;
    merged.totals.bytes += dataset.bytes;
  }
  return merged;
}

std::optional<Error> error_if_inconclusive(const std::vector<launch::HostReport>& hosts,
                                           const Scavenging& merged) {
  const launch::HostReport* failed = nullptr;  // A host whose worker exited with an error.
  const launch::HostReport* absent = nullptr;
  bool any_finished = false;
  for (const launch::HostReport& host : hosts) {
    if (scavenging_from_json(host.output)) {
      any_finished = true;
    } else if (!has_no_cache(host)) {
      const launch::HostReport*& first = host.state == launch::HostState::ended ? failed : absent;
      if (first == nullptr) first = &host;
    }
  }
  const launch::HostReport* failed_host = failed != nullptr ? failed : absent;
  if (!any_finished) {
    return failure_of(failed_host != nullptr ? *failed_host : hosts.front(), "no worker finished");
  }
  // Each node's cache describes the whole job, so a dataset's fate covers the absent nodes too.
  const bool covered = failed != nullptr ? std::ranges::any_of(merged.datasets, is_written)
                                         : !merged.datasets.empty();
  if (failed_host == nullptr || covered) return std::nullopt;
  return failure_of(*failed_host, "the other hosts had nothing to save, but this one may have");
}

}  // namespace railyard::cli
