#include "checkpoint/redundancy_layout.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/error.hpp"

namespace railyard::checkpoint {
namespace {

using Groups = std::vector<std::vector<Rank>>;

// Groups the ranks that have equal keys. The groups are ordered by their lowest ranks.
template <class Key>
Groups group_by(std::size_t ranks, const Key& key_of) {
  Groups groups;
  std::map<decltype(key_of(0)), std::size_t> numbers;
  for (Rank rank = 0; rank < ranks; ++rank) {
    const auto [number, first] = numbers.emplace(key_of(rank), groups.size());
    if (first) groups.emplace_back();
    groups[number->second].push_back(rank);
  }
  return groups;
}

// Groups the ranks that may fail together: those of a named group or else of a node, merged with
// all that share a cache with them. If merging would leave a single group, caches are ignored.
Groups failure_groups(const std::vector<RankLocation>& ranks, const Groups& caches) {
  const Groups named = group_by(ranks.size(), [&](Rank rank) {
    return ranks[rank].failure_group.empty() ? ranks[rank].node : ranks[rank].failure_group;
  });
  std::vector<Rank> above(ranks.size());
  std::iota(above.begin(), above.end(), 0);
  const auto top = [&](Rank rank) {
    while (above[rank] != rank) rank = above[rank] = above[above[rank]];
    return rank;
  };
  for (const Groups* groups : {&named, &caches}) {
    for (const auto& group : *groups) {
      for (const Rank rank : group) above[top(rank)] = top(group.front());
    }
  }
  const Groups merged = group_by(ranks.size(), top);
  return merged.size() > 1 ? merged : named;
}

std::string_view name_of(Redundancy redundancy) {
  if (redundancy == Redundancy::partner) return "PARTNER";
  return redundancy == Redundancy::xor_parity ? "XOR" : "RS";
}

// Assigns ranks to sets round-robin, group after group, so that no set has two ranks of one group.
std::vector<ParitySet> form_sets(const Groups& groups, std::size_t ranks, std::uint32_t failures,
                                 const CacheLevel& level) {
  const std::size_t wanted_size = std::max(level.set_size, failures + 1);
  std::size_t count = std::max(ranks / wanted_size, divide_up(ranks, ErasureCode::max_fragments));
  for (const auto& group : groups) count = std::max(count, group.size());

  std::vector<ParitySet> sets(count);
  std::vector<std::set<std::size_t>> groups_in(count);
  std::size_t dealt = 0;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const Rank rank : groups[group]) {
      sets[dealt % count].members.push_back({rank});
      groups_in[dealt++ % count].insert(group);
    }
  }
  for (std::uint32_t number = 0; number < count; ++number) {
    ParitySet& set = sets[number];
    for (std::size_t turn = number; set.members.size() <= failures; ++turn) {
      const auto& group = groups[turn % groups.size()];
      if (groups_in[number].contains(turn % groups.size())) continue;
      set.parity_only_members.push_back(group[number % group.size()]);
      set.members.push_back({set.parity_only_members.back()});
    }
    const auto size = static_cast<std::uint32_t>(set.members.size());
    set.number = number;
    set.code = {level.redundancy == Redundancy::partner ? 1 : size - failures, failures};
  }
  return sets;
}

void assign_parity_sets(RedundancyLayout& redundancy_layout, const Groups& groups,
                        const CacheLevel& level) {
  const Redundancy redundancy = level.redundancy.value_or(Redundancy::xor_parity);
  if (redundancy == Redundancy::single) return;
  const std::uint32_t asked = redundancy == Redundancy::reed_solomon ? level.set_failures : 1;
  const auto failures = static_cast<std::uint32_t>(std::min<std::size_t>(asked, groups.size() - 1));
  if (failures < asked && level.redundancy) {
    redundancy_layout.warning = fmt::format(
        "too few nodes for {}: it needs {} failure groups, and the job has {}; cached files {}",
        name_of(redundancy), asked + 1, groups.size(),
        failures == 0 ? "are not protected, as with SINGLE"
                      : fmt::format("outlive the loss of only {}", failures));
  }
  if (failures == 0) return;
  for (const ParitySet& set : form_sets(groups, redundancy_layout.roles.size(), failures, level)) {
    for (const RankFiles& member : set.members)
      redundancy_layout.roles[member.rank].sets.push_back(set);
  }
}

}  // namespace

RedundancyLayout make_redundancy_layout(const std::vector<RankLocation>& ranks,
                                        const CacheLevel& level) {
  RedundancyLayout redundancy_layout{std::vector<std::uint32_t>(ranks.size()),
                                     std::vector<RankRole>(ranks.size())};
  const Groups caches = group_by(ranks.size(), [&](Rank rank) { return ranks[rank].cache; });
  std::uint32_t all_flushers = 0;
  for (std::uint32_t part = 0; part < caches.size(); ++part) {
    std::set<std::string_view> nodes;
    std::uint32_t index_in_cache = 0;
    for (const Rank rank : caches[part]) {
      RankRole& role = redundancy_layout.roles[rank];
      redundancy_layout.part_of_rank[rank] = part;
      role.index_in_cache = index_in_cache++;
      role.flusher_index = static_cast<std::uint32_t>(nodes.size());
      role.flushes = nodes.insert(ranks[rank].node).second;
    }
    for (const Rank rank : caches[part]) {
      redundancy_layout.roles[rank].cache_ranks = index_in_cache;
      redundancy_layout.roles[rank].cache_flushers = static_cast<std::uint32_t>(nodes.size());
    }
    all_flushers += static_cast<std::uint32_t>(nodes.size());
  }
  for (const auto& node : group_by(ranks.size(), [&](Rank rank) { return ranks[rank].node; })) {
    for (const Rank rank : node) {
      redundancy_layout.roles[rank].node_ranks = static_cast<std::uint32_t>(node.size());
      redundancy_layout.roles[rank].all_flushers = all_flushers;
    }
  }
  assign_parity_sets(redundancy_layout, failure_groups(ranks, caches), level);
  return redundancy_layout;
}

}  // namespace railyard::checkpoint
